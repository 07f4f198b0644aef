"""Stefanski and Carroll's efficient conditional score, with the fitted law as its working model.

Given a sufficient statistic for x, the residual has mean zero whatever the law of x given z. The
working model only supplies the instrument, E[x | that statistic], so it affects precision alone.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import brentq

from skdsmle.measurement_error.components import Law, Predictor, View
from skdsmle.measurement_error.likelihood import Regressors
from skdsmle.measurement_error.outcomes import LEAST_VARIANCE
from skdsmle.smoothing.gaussians import normalise
from skdsmle.smoothing.rows import slices
from skdsmle.smoothing.stacks import of_rows, times
from skdsmle.solvers.threads import map_blocks

_NUDGE = 1e-6
_SOLVED = 1e-6  # the score statistic at which the root is a thousandth of a standard error away
_MAX_STEPS = 25


@dataclass(frozen=True)
class Refinement:
    coefficients: np.ndarray
    residual_variance: float
    covariance: np.ndarray
    statistic: float
    n_steps: int


@dataclass(frozen=True)
class ConditionalScore:
    """The estimating equations: one for each coefficient, and one for a free residual variance.

    `blur` is the rows' covariance about a component, less their errors. `y_blur` is its like for y.
    """

    rows: Regressors
    law: Law
    blur: np.ndarray
    y_blur: float
    n_noisy: int
    fixed_variance: float | None
    n_threads: int

    def terms(
        self, predictor: np.ndarray, slopes: np.ndarray, variance: float
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Each row's terms, a block at a time, given the predictor at the observed covariates."""
        blocks = list(slices(len(predictor), self.law.means.size + 4))

        def of_block(block: slice) -> tuple[slice, np.ndarray]:
            return block, self._block_terms(block, predictor[block], slopes, variance)

        return map_blocks(of_block, blocks, self.n_threads)

    def _block_terms(
        self, block: slice, predictor: np.ndarray, slopes: np.ndarray, variance: float
    ) -> np.ndarray:
        rows = self.rows[block]
        outcomes, response = rows.outcomes, rows.outcomes.response
        spread, own = np.tensordot(slopes, rows.errors, 1), outcomes.own_variances(variance)
        total = slopes @ spread + own
        residuals = response.residual(outcomes.y, predictor, total)
        y, moves = outcomes.y, np.zeros((1, 1))
        if response.has_variance:
            # The row's projection onto the fitted plane is sufficient even if the variance is 0.
            moves = spread * residuals
            y = predictor = predictor + slopes @ moves
            own = own + self.y_blur
        view = View.of(self.law, rows.points + moves, rows.errors + of_rows(self.blur, block))
        normal = Predictor.of(view, predictor, spread, slopes @ spread)
        density = response.marginal(y, normal.mean, normal.variance + own)
        responsibilities = view.log_terms + density.value
        normalise(responsibilities, least=-100)
        in_mean = responsibilities * density.slope
        pulls = (responsibilities * view.pulls + in_mean * normal.direction).sum(axis=1)
        moves = moves + spread * in_mean.sum(axis=0) - times(rows.errors, pulls)
        terms = (rows.design + rows.lift @ moves) * residuals
        if self.fixed_variance is not None:
            return terms
        return np.vstack([terms, residuals**2 - self._dof_share / total])

    @cached_property
    def _dof_share(self) -> float:
        return 1 - len(self.rows.design) / self.rows.outcomes.weights.sum()

    def best_variance(self, predictor: np.ndarray, slopes: np.ndarray) -> float:
        """Solve the residual variance's own equation, or else stop at zero."""
        if self.fixed_variance is not None:
            return self.fixed_variance
        outcomes = self.rows.outcomes
        known = slopes @ np.tensordot(slopes, self.rows.errors, 1) + outcomes.variances
        squares = (outcomes.y - predictor) ** 2 / self._dof_share
        if np.ptp(known) == 0:
            return max(float(np.average(squares, weights=outcomes.weights) - known[0]), 0.0)

        def excess(log_variance: float) -> float:
            precisions = 1 / (known + np.exp(log_variance))
            return outcomes.weights @ (precisions * (squares * precisions - 1))

        # From above, since rows with almost no error can make further roots near zero.
        for upper in np.arange(np.log(squares.max() + LEAST_VARIANCE), np.log(LEAST_VARIANCE), -2):
            if excess(upper - 2) > 0:
                return float(np.exp(brentq(excess, upper - 2, upper + 1e-9)))
        return 0.0


class _Point:
    """The equations at one value of the coefficients."""

    def __init__(self, score: ConditionalScore, coefficients: np.ndarray) -> None:
        rows = score.rows
        self.score, self.coefficients, self.weights = score, coefficients, rows.outcomes.weights
        self.predictor = coefficients @ rows.design + rows.outcomes.offsets
        self.slopes = coefficients @ rows.lift
        self.variance = score.best_variance(self.predictor, self.slopes)
        self.terms = self._terms(score, self.predictor, self.slopes, self.variance)
        self.sums = self.terms @ self.weights
        self.values = self.sums[: len(coefficients)] + rows.outcomes.penalty(coefficients)[1]

    def _terms(
        self, score: ConditionalScore, predictor: np.ndarray, slopes: np.ndarray, variance: float
    ) -> np.ndarray:
        return np.hstack([terms for _, terms in score.terms(predictor, slopes, variance)])

    def change(
        self, score: ConditionalScore, slope: np.ndarray | float = 0.0, variance: float = 0.0
    ) -> np.ndarray:
        """How the sums change under another score, or with the slopes or the variance nudged."""
        blocks = score.terms(self.predictor, self.slopes + slope, self.variance + variance)
        return sum(terms @ self.weights[block] for block, terms in blocks) - self.sums

    @cached_property
    def step(self) -> np.ndarray:
        return self.inverse(hold_variance=not self.variance)[:, : len(self.values)] @ self.values

    @cached_property
    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """The Jacobian of the sums, and the slope of each row's terms in its predictor."""
        score, rows, n_coefficients = self.score, self.score.rows, len(self.coefficients)
        nudge = _NUDGE * np.sqrt(self.variance + score.y_blur or 1)
        along = self._terms(score, self.predictor + nudge, self.slopes, self.variance)
        along -= self.terms
        along /= nudge
        jacobian = along * self.weights @ rows.design.T
        for axis, direction in enumerate(np.eye(len(self.slopes))[: score.n_noisy]):
            jacobian += np.outer(self.change(score, nudge * direction) / nudge, rows.lift[:, axis])
        pull = rows.outcomes.penalty(self.coefficients)[1]
        nudged = self.coefficients + _NUDGE * np.eye(n_coefficients)
        jacobian[:n_coefficients] += [
            (rows.outcomes.penalty(each)[1] - pull) / _NUDGE for each in nudged
        ]
        if len(jacobian) > n_coefficients:
            step = _NUDGE * (self.variance + score.y_blur)
            jacobian = np.c_[jacobian, self.change(score, variance=step) / step]
        return jacobian, along

    def inverse(self, *, hold_variance: bool) -> np.ndarray:
        """The map from the sums to the error in the coefficients."""
        n_coefficients = len(self.coefficients)
        free = slice(n_coefficients if hold_variance else None)
        jacobian = self.derivatives[0][free, free]
        units = np.linalg.norm(jacobian, axis=1) + 1e-300
        return -np.linalg.pinv(jacobian / units[:, None])[:n_coefficients] / units


def refine(
    score: ConditionalScore,
    start: np.ndarray,
    perturbations: Iterable[tuple[np.ndarray, np.ndarray]],
) -> Refinement:
    """Take Newton steps from the maximiser for as long as they close in on a root.

    The score also fades as the slopes run off to infinity, but the steps then grow. Each
    perturbation is the errors with an estimated variance nudged, and the rows' influences on it.
    """
    point, n_coefficients = _Point(score, start), len(start)
    own = point.terms[:n_coefficients]
    meat = own * point.weights @ own.T
    metric = np.linalg.inv(meat + (1e-12 * np.trace(meat) + 1e-12) * np.eye(n_coefficients))
    statistic, n_steps = point.values @ metric @ point.values, 0
    while statistic > _SOLVED and n_steps < _MAX_STEPS:
        size = np.linalg.norm(point.step)
        for length in np.array([1, 0.3, 0.1]) * min(1, (1 + np.linalg.norm(start)) / (2 * size)):
            trial = _Point(score, point.coefficients + length * point.step)
            lower, wanted = trial.values @ metric @ trial.values, 1 - length / 4
            if lower < wanted * statistic and np.linalg.norm(trial.step) < wanted * size:
                break
        else:
            break
        point, statistic, n_steps = trial, lower, n_steps + 1
    covariance = _covariance(point, perturbations)
    return Refinement(point.coefficients, point.variance, covariance, statistic, n_steps)


def _covariance(
    point: _Point, perturbations: Iterable[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """The sandwich, with each row's influence as if it were left out.

    A residual variance of zero counts as free: it mostly means that an error was overestimated.
    """
    score, inverse = point.score, point.inverse(hold_variance=False)
    leverages = -np.einsum("ai,ai->i", inverse @ point.derivatives[1], score.rows.design)
    influences = inverse @ point.terms / (1 - np.clip(leverages, 0, 0.9))
    for errors, on_variance in perturbations:
        nudged = replace(score, rows=replace(score.rows, errors=errors))
        influences += np.outer(inverse @ point.change(nudged), on_variance)
    return influences * point.weights @ influences.T

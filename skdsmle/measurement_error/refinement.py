"""Solving a score's equations by Newton's method, and the sandwich at the root."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skdsmle.inference.sandwich import NUDGE, guarded
from skdsmle.measurement_error.likelihood import Regressors
from skdsmle.measurement_error.scores import Score

_SOLVED = 1e-6  # the score statistic at which the root is a thousandth of a standard error away
_UNSOLVED = 1.0
_MAX_STEPS = 25


@dataclass(frozen=True)
class Root:
    """`excess_spread` is the last equation's value, in standard errors."""

    coefficients: np.ndarray
    residual_variance: float
    covariance: np.ndarray
    excess_spread: float
    n_steps: int
    converged: bool


class _Point:
    """The equations at one value of the coefficients."""

    def __init__(self, score: Score, coefficients: np.ndarray) -> None:
        rows = score.rows
        self.score, self.coefficients, self.weights = score, coefficients, rows.outcomes.weights
        self.predictor = coefficients @ rows.design + rows.outcomes.offsets
        self.slopes = coefficients @ rows.lift
        self.variance = score.best_variance(self.predictor, self.slopes)
        self.terms = self._terms(self.predictor)
        self.sums = self.terms @ self.weights
        self.values = self.sums[:-1] + rows.outcomes.penalty(coefficients)[1]

    def _terms(self, predictor: np.ndarray) -> np.ndarray:
        blocks = self.score.terms(predictor, self.slopes, self.variance)
        return np.hstack([terms for _, terms in blocks])

    def change(
        self, score: Score, slope: np.ndarray | float = 0.0, variance: float = 0.0
    ) -> np.ndarray:
        """How the sums change under another score, or with the slopes or the variance nudged."""
        blocks = score.terms(self.predictor, self.slopes + slope, self.variance + variance)
        return sum(terms @ self.weights[block] for block, terms in blocks) - self.sums

    @cached_property
    def _unit(self) -> float:
        """The size of a change in the predictor that matters."""
        outcomes = self.score.rows.outcomes
        if not outcomes.response.has_variance:
            return 1.0
        return float(np.median(np.abs(outcomes.y - self.predictor))) + 1e-5

    @cached_property
    def row_slopes(self) -> np.ndarray:
        """The slope of each row's terms in its predictor."""
        slopes = self._terms(self.predictor + NUDGE * self._unit)
        slopes -= self.terms
        slopes /= NUDGE * self._unit
        return slopes

    @cached_property
    def _through_predictor(self) -> np.ndarray:
        return self.row_slopes @ (self.score.rows.design * self.weights).T

    @cached_property
    def information(self) -> np.ndarray:
        """The covariance of the sums under the model."""
        matrix = self._through_predictor[:-1]
        eigenvalues, axes = np.linalg.eigh(matrix + matrix.T)
        sizes = np.abs(eigenvalues) / 2
        return axes * (sizes + 1e-13 * sizes.max() + 1e-100) @ axes.T

    @cached_property
    def jacobian(self) -> np.ndarray:
        """In the coefficients, and then in a free residual variance."""
        score, rows, nudge = self.score, self.score.rows, NUDGE * self._unit
        jacobian = self._through_predictor.copy()
        for axis, direction in enumerate(np.eye(len(self.slopes))[: score.n_noisy]):
            jacobian += np.outer(self.change(score, nudge * direction) / nudge, rows.lift[:, axis])
        pull = rows.outcomes.penalty(self.coefficients)[1]
        nudged = self.coefficients + NUDGE * np.eye(len(pull))
        jacobian[:-1] += [(rows.outcomes.penalty(each)[1] - pull) / NUDGE for each in nudged]
        if score.fixed_variance is not None:
            return jacobian
        nudge *= self._unit
        return np.c_[jacobian, self.change(score, variance=nudge) / nudge]

    def inverse(self, *, free_variance: bool) -> np.ndarray:
        """The map from all the sums to the error in the coefficients."""
        size = len(self.coefficients)
        free = slice(size + (free_variance and self.score.fixed_variance is None))
        jacobian, inverse = self.jacobian[free, free], np.zeros((size, size + 1))
        units = np.linalg.norm(jacobian, axis=1) + 1e-300
        inverse[:, free] = -np.linalg.pinv(jacobian / units[:, None])[:size] / units
        return inverse

    @cached_property
    def step(self) -> np.ndarray:
        return self.inverse(free_variance=self.variance > 0)[:, :-1] @ self.values


def refine(
    score: Score, start: np.ndarray, perturbations: Iterable[tuple[Regressors, np.ndarray]]
) -> Root:
    """Take Newton steps for as long as they close in on a root.

    The score also fades as the slopes run off to infinity, but the steps then grow. Each
    perturbation is the rows with an estimated variance nudged, and their influences on it.
    """
    point, n_steps = _Point(score, start), 0
    information, metric = point.information, np.linalg.inv(point.information)

    def statistic(point: _Point) -> float:
        return float(point.values @ metric @ point.values)

    def is_closer(trial: _Point, share: float) -> bool:
        return statistic(trial) < share * statistic(point) and (
            trial.step @ information @ trial.step < share * (point.step @ information @ point.step)
        )

    while statistic(point) > _SOLVED and n_steps < _MAX_STEPS:
        longest = min(1, (1 + np.linalg.norm(start)) / (2 * np.linalg.norm(point.step)))
        for length in np.array([1, 0.3, 0.1]) * longest:
            if is_closer(
                trial := _Point(score, point.coefficients + length * point.step), 1 - length / 2
            ):
                break
        else:
            break
        point, n_steps = trial, n_steps + 1
    covariance, excess = _sandwich(point, perturbations)
    converged = statistic(point) < _UNSOLVED
    return Root(point.coefficients, point.variance, covariance, excess, n_steps, converged)


def _sandwich(
    point: _Point, perturbations: Iterable[tuple[Regressors, np.ndarray]]
) -> tuple[np.ndarray, float]:
    """The coefficients' covariance, and the last equation's value in its standard errors.

    Each row's influence is taken as if it were left out. A residual variance of zero counts as
    free, since it mostly means that an error was overestimated.
    """
    score, weights, inverse = point.score, point.weights, point.inverse(free_variance=True)
    leverages = -np.einsum("ai,ai->i", inverse @ point.row_slopes, score.rows.design)
    terms = point.terms / (1 - np.clip(leverages, 0, 0.9))
    for rows, on_variance in perturbations:
        terms += np.outer(point.change(replace(score, rows=rows)), on_variance)
    influences = inverse @ terms
    modelled = inverse[:, :-1] @ point.information @ inverse[:, :-1].T
    passed_on = point.jacobian[-1, : len(inverse)] @ point.inverse(free_variance=False)
    spreads = terms[-1] - point.sums[-1] / weights.sum() + passed_on @ terms
    excess = point.sums[-1] / np.sqrt(weights @ spreads**2 + 1e-300)
    return guarded(influences * weights @ influences.T, modelled), float(excess)

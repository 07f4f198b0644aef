"""Estimating equations that hold for any law of the true covariates."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import brentq

from skdsmle.core.rows import slices
from skdsmle.core.stacks import of_rows, times
from skdsmle.core.threads import map_blocks
from skdsmle.distributions.gaussians import normalise
from skdsmle.distributions.mixture import Mixture
from skdsmle.distributions.noisy import Marginal
from skdsmle.measurement_error.components import Predictor
from skdsmle.measurement_error.likelihood import Regressors
from skdsmle.measurement_error.outcomes import LEAST_VARIANCE


@dataclass(frozen=True)
class Score(ABC):
    """One equation for each coefficient, and a last one for the spread of y.

    That gives a Gaussian's residual variance, unless it is `fixed_variance`, and else a check.
    """

    rows: Regressors
    n_noisy: int
    fixed_variance: float | None
    n_threads: int

    @abstractmethod
    def _block_terms(
        self, block: slice, predictor: np.ndarray, slopes: np.ndarray, variance: float
    ) -> np.ndarray: ...

    def terms(
        self, predictor: np.ndarray, slopes: np.ndarray, variance: float
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Each row's terms, a block at a time, given the predictor at the observed covariates."""

        def of_block(block: slice) -> tuple[slice, np.ndarray]:
            return block, self._block_terms(block, predictor[block], slopes, variance)

        blocks = list(slices(len(predictor), 4 * len(slopes) + 4))
        return map_blocks(of_block, blocks, self.n_threads)

    @cached_property
    def dof_share(self) -> float:
        return 1 - len(self.rows.design) / self.rows.outcomes.weights.sum()

    def best_variance(self, predictor: np.ndarray, slopes: np.ndarray) -> float:
        """Solve the last equation for the residual variance, or else stop at zero."""
        if self.fixed_variance is not None:
            return self.fixed_variance
        outcomes = self.rows.outcomes
        known = slopes @ np.tensordot(slopes, self.rows.errors, 1) + outcomes.variances
        squares = (outcomes.y - predictor) ** 2 / self.dof_share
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


@dataclass(frozen=True)
class ConditionalScore(Score):
    """Stefanski and Carroll's efficient score, with the fitted law as its working model.

    Given a sufficient statistic for x, the residual has mean zero. The working model only supplies
    the instrument, E[x | that statistic], so it affects precision alone. `blur` is the rows'
    covariance about a component, less their errors, and `y_blur` is its like for a Gaussian y.
    """

    law: Mixture
    blur: np.ndarray
    y_blur: float

    def _block_terms(
        self, block: slice, predictor: np.ndarray, slopes: np.ndarray, variance: float
    ) -> np.ndarray:
        rows = self.rows[block]
        outcomes, response = rows.outcomes, rows.outcomes.response
        spread, own = np.tensordot(slopes, rows.errors, 1), outcomes.own_variances(variance)
        residuals, variances = response.residual(outcomes.y, predictor, slopes @ spread + own)
        y, moves = outcomes.y, np.zeros((1, 1))
        if response.has_variance:
            # The row's projection onto the fitted plane is sufficient even if the variance is 0.
            moves = spread * residuals
            y = predictor = predictor + slopes @ moves
            own = own + self.y_blur
        marginal = Marginal.of(
            self.law, rows.points + moves, rows.errors + of_rows(self.blur, block)
        )
        normal = Predictor.of(marginal, predictor, spread, slopes @ spread)
        density = response.marginal(y, normal.mean, normal.variance + own)
        responsibilities = marginal.log_terms + density.value
        normalise(responsibilities, least=-100)
        in_mean = responsibilities * density.slope
        pulls = (responsibilities * marginal.mean_scores + in_mean * normal.direction).sum(axis=1)
        moves = moves + spread * in_mean.sum(axis=0) - times(rows.errors, pulls)
        terms = (rows.design + rows.lift @ moves) * residuals
        return np.vstack([terms, residuals**2 - self.dof_share * variances])


@dataclass(frozen=True)
class CorrectedScore(Score):
    """Nakamura's correction of x (y - mean) / mean^`power`, which needs only a log-linear mean.

    A power of 0 gives the ordinary Poisson fit where there is no error, and 1/2 makes the least of
    the error's noise.
    """

    power: float

    def _block_terms(
        self, block: slice, predictor: np.ndarray, slopes: np.ndarray, variance: float
    ) -> np.ndarray:
        rows = self.rows[block]
        spread = np.tensordot(slopes, rows.errors, 1)
        terms = np.zeros_like(rows.design)
        for factor, power in [(rows.outcomes.y, -self.power), (-1, 1 - self.power)]:
            # This is an unbiased estimate of x exp(power * the true predictor).
            exponent = np.clip(power * predictor - power**2 / 2 * (slopes @ spread), -100, 100)
            terms += (rows.design - power * rows.lift @ spread) * (factor * np.exp(exponent))
        return np.vstack([terms, np.zeros(len(predictor))])

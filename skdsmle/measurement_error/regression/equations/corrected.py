"""The equations for a predictor that is linear in the true covariates.

Each row's terms have the mean zero given its true covariates, so they hold for any distribution of
those. Their mean over the error is the ordinary fit's own score.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from skdsmle.core.rows import slices
from skdsmle.core.threads import map_blocks
from skdsmle.inference.sandwich import STEP
from skdsmle.measurement_error.regression.equations.base import Equations, Linearisation
from skdsmle.measurement_error.regression.rows import Regressors

Result = TypeVar("Result")


@dataclass(frozen=True)
class CorrectedEquations(Equations):
    """A row's terms are e times its design plus k times S b; see `Family.corrected`."""

    rows: Regressors
    precisions: np.ndarray
    power: float
    n_threads: int

    def terms(self, coefficients: np.ndarray) -> np.ndarray:
        terms = np.empty_like(self.rows.design)

        def fill(block: slice) -> None:
            own = _Block(self.rows[block], coefficients, self.power)
            terms[:, block] = own.combined(own.factors)

        list(self._over_blocks(fill))
        return terms

    def row_slopes(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes = np.empty_like(self.rows.design)

        def fill(block: slice) -> None:
            own = _Block(self.rows[block], coefficients, self.power)
            slopes[:, block] = own.combined(own.falls(predictor=STEP))

        list(self._over_blocks(fill))
        return slopes, self.rows.design

    def _parts(self, coefficients: np.ndarray) -> Iterable[Linearisation]:
        weights = self.weights

        def of_block(block: slice) -> Linearisation:
            return _Block(self.rows[block], coefficients, self.power).linearised(weights[block])

        return self._over_blocks(of_block)

    def _over_blocks(self, function: Callable[[slice], Result]) -> Iterator[Result]:
        blocks = list(slices(len(self.rows), len(self.rows.design) // 2 + 1))
        return map_blocks(function, blocks, self.n_threads)


class _Block:
    """Some rows at one value of the coefficients."""

    def __init__(self, rows: Regressors, coefficients: np.ndarray, power: float) -> None:
        self.rows, self.power, self.predictor = rows, power, rows.predictor(coefficients)
        self.covariances, self.variances = rows.predictor_errors(coefficients)
        self.factors = self._factors(self.predictor, self.variances)

    def _factors(self, predictor: np.ndarray, variances: np.ndarray) -> np.ndarray:
        responses = self.rows.responses
        return responses.family.corrected(responses.y, predictor, variances, self.power)

    def falls(self, predictor: float = 0.0, variance: float = 0.0) -> np.ndarray:
        """Minus the derivatives of e and k, along a step of one of their arguments."""
        perturbed = self._factors(self.predictor + predictor, self.variances + variance)
        return (self.factors - perturbed) / (predictor + variance)

    def combined(self, factors: np.ndarray) -> np.ndarray:
        return self.rows.design * factors[0] + self.rows.lift @ (self.covariances * factors[1])

    def linearised(self, weights: np.ndarray) -> Linearisation:
        design, lift, errors = self.rows.design, self.rows.lift, self.rows.errors
        covariances = np.broadcast_to(self.covariances, self.rows.points.shape)
        on_design, on_errors = weights * self.factors
        totals = design @ on_design + lift @ (covariances @ on_errors)
        summed_errors = errors @ (
            on_errors if errors.shape[2] > 1 else on_errors.sum(keepdims=True)
        )
        jacobian = -lift @ summed_errors @ lift.T

        on_design, on_errors = weights * self.falls(predictor=STEP)
        information = design * on_design @ design.T
        jacobian += information + lift @ (covariances * on_errors @ design.T)

        # The variance of the predictor's error has the gradient 2 S b.
        on_design, on_errors = 2 * weights * self.falls(variance=STEP)
        through_variance = design @ (covariances * on_design).T
        through_variance += lift @ (covariances * on_errors @ covariances.T)
        return Linearisation(totals, jacobian + through_variance @ lift.T, information)

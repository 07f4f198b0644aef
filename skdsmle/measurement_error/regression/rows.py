"""The rows of a regression, as columns of arrays, in the reduced and whitened units of a fit."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skdsmle.measurement_error.components.points import NoisyPoints
from skdsmle.measurement_error.regression.families import Family

LEAST_VARIANCE = 1e-12  # of a standardised y, which keeps its density finite
_LOGISTIC_VARIANCE = 3.0  # about that of the logistic distribution
_WIDEST_OFFSETS = 50.0  # no exposures differ by a factor of e^50


@dataclass(frozen=True)
class Responses:
    """For each row: y, the offset, and the variance of y's own error."""

    family: Family
    y: np.ndarray
    offsets: np.ndarray
    variances: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> "Responses":
        return Responses(self.family, self.y[rows], self.offsets[rows], self.variances[rows])

    def check(self) -> None:
        if not self.family.is_linear and np.ptp(self.offsets) > _WIDEST_OFFSETS:
            raise ValueError(
                f"offset_column runs from {self.offsets.min():.4g} to {self.offsets.max():.4g}. It "
                "is added to the linear predictor, so give the log of an exposure."
            )
        if np.ptp(self.y - self.offsets * self.family.is_linear) == 0 and (
            self.family.is_linear or self.family.is_penalised or not self.y.any()
        ):
            raise ValueError(
                "y is constant, or of one class, over the rows that have weight. A regression "
                "needs it to vary."
            )

    def own_variances(self, residual_variance: float) -> np.ndarray:
        """The variance of a Gaussian y given the true covariates. Other families have none."""
        if not self.family.is_linear:
            return np.zeros(1)
        return self.variances + max(residual_variance, LEAST_VARIANCE)


@dataclass(frozen=True)
class Penalty:
    """A weak log prior on the whitened slopes, whose sum of squares is the predictor's variance.

    `jeffreys` is the power of that prior for a logistic model with normal covariates. It keeps
    slopes finite where the classes are separable, or where the error hides that. `ridge` is the
    precision of a normal prior about `centre`.
    """

    jeffreys: float = 0.0
    ridge: float = 0.0
    centre: np.ndarray | float = 0.0

    def __call__(self, coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The value, the gradient, and a bound on minus the Hessian."""
        is_slope = np.arange(len(coefficients)) > 0
        slopes, gaps = is_slope * coefficients, is_slope * (coefficients - self.centre)
        spread = _LOGISTIC_VARIANCE + slopes @ slopes
        value = -self.jeffreys * np.log(spread / _LOGISTIC_VARIANCE) - self.ridge * gaps @ gaps / 2
        precision = 2 * self.jeffreys / spread
        gradient = -precision * slopes - self.ridge * gaps
        return float(value), gradient, np.diag((precision + self.ridge) * is_slope)


@dataclass(frozen=True)
class Regressors(NoisyPoints):
    """Points with their design and their responses. The first `n_noisy` columns have errors.

    `lift` maps a move of a reduced point to that of the design. Under a basis it is zero.
    """

    n_noisy: int
    design: np.ndarray
    lift: np.ndarray
    responses: Responses
    penalty: Penalty

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        own = super().__getitem__(rows)
        return replace(own, design=self.design[:, rows], responses=self.responses[rows])

    def dof_share(self, n_fitted: int) -> float:
        """The share of the rows' variance that is left after so many coefficients."""
        return 1 - n_fitted / self.weighting.total

    def predictor(self, coefficients: np.ndarray) -> np.ndarray:
        """The linear predictor at the observed covariates."""
        return coefficients @ self.design + self.responses.offsets

    def predictor_errors(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The covariance of each point's error with the predictor's, and the latter's variance."""
        slopes = coefficients @ self.lift
        covariances = np.tensordot(slopes, self.errors, 1)
        return covariances, slopes @ covariances

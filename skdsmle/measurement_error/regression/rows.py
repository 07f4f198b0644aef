"""The rows of a regression, as columns of arrays, in the reduced and whitened units of a fit."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skdsmle.errors.hidden import Hidden
from skdsmle.measurement_error.components.points import NoisyPoints
from skdsmle.measurement_error.regression.families import Family

LEAST_VARIANCE = 1e-12  # of a standardised y, which keeps its density finite
_LOGISTIC_VARIANCE = 3.0  # about that of the logistic distribution
_LEAST_OBSERVED = 2  # rows, without which no scale is known
_WIDEST_OFFSETS = 50.0  # no exposures differ by a factor of e^50


@dataclass(frozen=True)
class Responses:
    """For each row: y, the offset, and the variance of y's own error.

    A row's side is 1 if the true y is above the one given, -1 if it is below, and else 0.
    `correlations` are those of y's error with each noisy column's, or empty if there are none.
    """

    family: Family
    y: np.ndarray
    offsets: np.ndarray
    variances: np.ndarray
    sides: np.ndarray
    correlations: np.ndarray

    @classmethod
    def unknown(cls, family: Family, n_rows: int) -> Self:
        zeros = np.zeros(n_rows)
        return cls(family, zeros, zeros, zeros, zeros, np.zeros((0, n_rows)))

    def __getitem__(self, rows: np.ndarray | slice) -> "Responses":
        parts = self.y, self.offsets, self.variances, self.sides, self.correlations
        return Responses(self.family, *(part[..., rows] for part in parts))

    def covariances(self, errors: np.ndarray) -> np.ndarray:
        """Those of y's error with the errors in the reduced columns."""
        if not (n_noisy := len(self.correlations)):
            return np.zeros((len(errors), 1))
        noisy = self.correlations * np.sqrt(np.diagonal(errors).T[:n_noisy] * self.variances)
        return np.pad(noisy, [(0, len(errors) - n_noisy), (0, 0)])

    def predictor_errors(
        self, slopes: np.ndarray, errors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of the predictor's error less y's: its covariance with each point's, and its variance.

        The variance of y's own error is left out.
        """
        shared = self.covariances(errors)
        covariances = np.tensordot(slopes, errors, 1) - shared
        return covariances, slopes @ (covariances - shared)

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
        if self.sides.any() and np.count_nonzero(self.sides == 0) < _LEAST_OBSERVED:
            raise ValueError(
                "y_observed_column marks nearly every y as a limit. It must be true where y is "
                "exact."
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
    hidden: Hidden | None

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        own, hidden = super().__getitem__(rows), self.hidden and self.hidden[rows]
        return replace(
            own, design=self.design[:, rows], responses=self.responses[rows], hidden=hidden
        )

    def with_errors_scaled(self, factor: float) -> Self:
        """Multiply the errors' variances, y's too."""
        responses = replace(self.responses, variances=factor * self.responses.variances)
        return replace(self, errors=factor * self.errors, responses=responses)

    def dof_share(self, n_fitted: int) -> float:
        """The share of the rows' variance that is left after so many coefficients."""
        return 1 - n_fitted / self.weighting.total

    def predictor(self, coefficients: np.ndarray) -> np.ndarray:
        """The linear predictor at the observed covariates."""
        return coefficients @ self.design + self.responses.offsets

    def predictor_errors(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.responses.predictor_errors(coefficients @ self.lift, self.errors)

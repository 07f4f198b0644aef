"""The response, with what each row adds to its law."""

from dataclasses import dataclass, replace

import numpy as np

from skdsmle.measurement_error.responses import Response

LEAST_VARIANCE = 1e-12
_WIDEST_OFFSETS = 50.0


@dataclass(frozen=True)
class Outcomes:
    """For each row: y, the offset, the variance of y's own error, and the frequency."""

    response: Response
    y: np.ndarray
    offsets: np.ndarray
    variances: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: np.ndarray | slice) -> "Outcomes":
        columns = self.y, self.offsets, self.variances, self.weights
        return Outcomes(self.response, *(column[rows] for column in columns))

    def weighted(self, weights: np.ndarray) -> "Outcomes":
        return replace(self, weights=weights)

    def check(self) -> None:
        if not self.response.has_variance and np.ptp(self.offsets) > _WIDEST_OFFSETS:
            raise ValueError(
                f"offset_column runs from {self.offsets.min():.4g} to {self.offsets.max():.4g}. It "
                "is added to the linear predictor, so give the log of an exposure."
            )
        if np.ptp(self.y - self.offsets * self.response.has_variance) == 0 and (
            self.response.has_variance or self.response.is_penalised or not self.y.any()
        ):
            raise ValueError(
                "y is constant, or of one class, over the rows that have weight. A regression "
                "needs it to vary."
            )

    def own_variances(self, residual_variance: float) -> np.ndarray:
        """The variance of a Gaussian y given the true covariates. Other families have none."""
        if not self.response.has_variance:
            return np.zeros(1)
        return self.variances + max(residual_variance, LEAST_VARIANCE)

    def penalty(self, coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        """Jeffreys's log prior for a logistic model and its gradient, as for normal covariates.

        The design is whitened, so the slopes' sum of squares is the predictor's variance. The
        prior keeps slopes finite where the classes are separable, or where the error hides that.
        """
        power = (len(coefficients) + 1) / 4 * self.response.is_penalised
        slopes = np.r_[0, coefficients[1:]]
        spread = 3 + slopes @ slopes
        return -power * float(np.log(spread / 3)), -2 * power * slopes / spread

"""The intrinsic scatter of a Gaussian y, with its uncertainty."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import chdtri

from skdsmle.core.weights import Weights
from skdsmle.measurement_error.regression.equations.precisions import inverse_variances


@dataclass(frozen=True)
class Scatter:
    """The `variance` of y given the true covariates, and that estimate's standard `error`.

    `known` is what the stated errors add to a typical squared residual.
    """

    variance: float
    error: float = np.nan
    known: float = 0.0

    @classmethod
    def estimated(
        cls, variance: float, sandwich: float, known: np.ndarray, weighting: Weights
    ) -> Self:
        """A few residuals understate their own fourth moment, so a normal's is the least."""
        precisions = inverse_variances(known, variance) ** 2
        weights, squares = weighting.values, weighting.squares
        total = weights @ precisions
        error = np.sqrt(max(sandwich, 2 * (squares @ precisions) / total**2))
        return cls(variance, float(error), float(weights * precisions @ known / total))

    def scaled(self, factor: float) -> "Scatter":
        return Scatter(factor * self.variance, factor * self.error, factor * self.known)

    def interval(self, alpha: float) -> tuple[float, float]:
        """The total variance is about a multiple of a chi-square, even where the scatter is 0."""
        total = self.variance + self.known
        dof = 2 * (total / self.error) ** 2
        lower, upper = total * dof / chdtri(dof, [alpha / 2, 1 - alpha / 2]) - self.known
        return max(float(lower), 0.0), float(upper)

"""The distribution of the true linear predictor, given a noisy point.

Vectors have shape (columns, components, points), as in `Marginal`.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skdsmle.core.stacks import times
from skdsmle.distributions.noisy import Marginal


@dataclass(frozen=True)
class Predictor:
    """The normal distribution of the predictor, given a point and a component.

    `spread` is the covariance of the point's error with the predictor's, and `direction` is that
    times the precision.
    """

    mean: np.ndarray
    variance: np.ndarray
    spread: np.ndarray
    direction: np.ndarray

    @classmethod
    def of(
        cls, marginal: Marginal, observed: np.ndarray, spread: np.ndarray, variance: np.ndarray
    ) -> Self:
        """`observed` is the predictor at the points, and `variance` is that of its error."""
        direction = times(marginal.precisions, spread[:, None])
        mean = observed - (spread[:, None] * marginal.mean_scores).sum(axis=0)
        variance = variance - (spread[:, None] * direction).sum(axis=0)
        return cls(mean, np.maximum(variance, 0), spread, direction)

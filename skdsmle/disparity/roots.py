"""The local minima of a disparity, and the choice among them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skdsmle.core.floats import LARGEST_LOG
from skdsmle.disparity.disparities import Disparity

_SAME_ROOT = 0.02  # in sds, about
_MAJORITY = 0.5


@dataclass(frozen=True)
class Root:
    """Parameters, with a value for each column covered, and the share of the data they explain."""

    params: dict[str, np.ndarray]
    disparity: float
    coverage: float


@dataclass(frozen=True)
class RobustEstimate:
    """The distinct roots for some columns, the chosen one first, and its verdict on each row.

    `covariance` is a normal's own, or else the sampling covariance of a family's free vector.
    """

    roots: list[Root]
    covariance: np.ndarray
    pearson_residuals: np.ndarray
    observation_weights: np.ndarray

    @classmethod
    def from_cells(
        cls,
        roots: list[Root],
        covariance: np.ndarray,
        disparity: Disparity,
        log_ratios: np.ndarray,
        cells: np.ndarray,
    ) -> Self:
        """`log_ratios` of data to model belong to cells, and `cells` has each row's."""
        residuals = np.expm1(np.minimum(log_ratios, LARGEST_LOG))
        return cls(roots, covariance, residuals[cells], disparity.weights(log_ratios)[cells])


def choose_root(
    objectives: np.ndarray, coverages: np.ndarray, widths: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """Order the distinct roots: first the narrowest that covers half the data, then by objective.

    Under heavy contamination the lowest disparity belongs to a wide fit over all the rows.
    `points` are the roots, in units in which a distance of `_SAME_ROOT` makes no difference.
    """
    distinct: list[int] = []
    for root in np.argsort(objectives, kind="stable"):
        if all(
            np.abs(points[root] - points[other]).max(initial=0) > _SAME_ROOT for other in distinct
        ):
            distinct.append(root)
    best = min(
        (root for root in distinct if coverages[root] >= _MAJORITY),
        key=widths.__getitem__,
        default=distinct[0],
    )
    return np.array([best, *(root for root in distinct if root != best)])

"""The Brier score of a joint survival function, weighted for censoring.

At a point, the mean of (1{T > point} - S)^2 is P (1 - 2 S) + S^2, where P is the share of rows
that outlive it. P is the share seen to do so, over the chance G of being uncensored there. With
G(s, t) = P(C1 > s) P(C2 > t | C1 > s), each from a reversed Kaplan-Meier, the two censoring times
may depend on each other in any way, and the ratio is itself a product of two Kaplan-Meiers.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skdsmle.distributions.kaplan_meier import KaplanMeier
from skdsmle.survival.axis import Axis
from skdsmle.survival.distribution import JointDistribution

_LEVELS = (np.arange(16) + 0.5) / 16  # of the events
# Times are rounded up to so many ranks. That moves a Kaplan-Meier by about its inverse.
_MOST_RANKS = 8192


def scoring_times(axis: Axis) -> np.ndarray:
    """Minus infinity, which scores the other margin, and quantiles of the events."""
    if not axis.failures.any():
        return np.array([-np.inf])
    shares = np.r_[0, np.cumsum(axis.failures)] / axis.failures.sum()
    reached = np.interp(axis.atoms.positions[1:], np.arange(len(shares)), shares)
    return np.r_[-np.inf, axis.atoms.times[np.searchsorted(reached, _LEVELS)]]


def brier_score(
    distribution: JointDistribution,
    grid: tuple[np.ndarray, np.ndarray],
    times: np.ndarray,
    events: np.ndarray,
    weights: np.ndarray,
) -> float:
    """Average over the points of the grid at which G is positive, and over both orders in G."""
    if max(map(len, grid)) == 1:  # a fit that saw no event has no point to be scored at
        return np.nan
    points = np.stack(np.meshgrid(*grid, indexing="ij"), axis=-1)
    predicted = distribution.survival(points.reshape(-1, 2)).reshape(points.shape[:2])
    first, second = (_Ranked.of(*each) for each in zip(grid, times.T, events.T, strict=True))
    outliving = np.array([_outliving(first, second, weights), _outliving(second, first, weights).T])
    return float(np.nanmean(outliving * (1 - 2 * predicted) + predicted**2))


@dataclass(frozen=True)
class _Ranked:
    """One column's rows, by rank. `passed` counts the ranks up to each point of the grid."""

    ranks: np.ndarray
    events: np.ndarray
    passed: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, times: np.ndarray, events: np.ndarray) -> Self:
        ordered = np.sort(times)[:: -(len(times) // _MOST_RANKS + 1)]
        levels = np.unique(np.r_[ordered, points])
        return cls(np.searchsorted(levels, times), events, np.searchsorted(levels, points, "right"))

    def curves(self, weights: np.ndarray, n_samples: np.ndarray) -> np.ndarray:
        """Kaplan-Meier in nested samples, of which each row is in the first `n_samples`.

        It is NaN where censoring has left nobody.
        """
        shape = n_samples.max() + 1, 2, max(self.ranks.max() + 1, self.passed[-1])
        cells = np.ravel_multi_index((n_samples, ~self.events, self.ranks), shape)
        counts, curves = np.bincount(cells, weights, np.prod(shape)).reshape(shape), []
        for failures, censorings in np.cumsum(counts[::-1], axis=0)[-2::-1]:
            estimate = KaplanMeier(failures, censorings)
            curve, left = estimate.survival[self.passed], np.r_[estimate.at_risk, 0][self.passed]
            curves.append(np.where((left > 0) | (curve == 0), curve, np.nan))
        return np.array(curves)


def _outliving(first: _Ranked, second: _Ranked, weights: np.ndarray) -> np.ndarray:
    margin = first.curves(weights, np.ones(len(weights), dtype=np.intp))[0]
    # The rows beyond a time of the first column are one sample for the second.
    n_outlived = np.searchsorted(first.passed, np.arange(first.ranks.max() + 1), "right")
    conditional = np.full((len(margin), len(second.passed)), np.nan)
    found = second.curves(weights, n_outlived[first.ranks])
    conditional[: len(found)] = found
    return np.where(margin[:, None] == 0, 0, margin[:, None] * conditional)

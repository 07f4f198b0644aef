"""The Brier score of a joint survival function, weighted for censoring.

At a point, the mean of (1{T > point} - S)^2 is P (1 - 2 S) + S^2, where P is the share of rows
that outlive it. P is the share seen to do so, over the chance G of being uncensored there. With
G(s, t) = P(C1 > s) P(C2 > t | C1 > s), each from a reversed Kaplan-Meier, the two censoring times
may depend on each other in any way, and the ratio is itself a product of two Kaplan-Meiers.
"""

import numpy as np

from skdsmle.distributions.kaplan_meier import KaplanMeier
from skdsmle.survival.axis import Axis
from skdsmle.survival.distribution import JointDistribution

_LEVELS = (np.arange(16) + 0.5) / 16  # of the events; each costs a pass over the rows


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
    outliving = np.array(
        [
            _outliving(grid, times, events, weights),
            _outliving(grid[::-1], times[:, ::-1], events[:, ::-1], weights).T,
        ]
    )
    return float(np.nanmean(outliving * (1 - 2 * predicted) + predicted**2))


def _outliving(
    grid: tuple[np.ndarray, np.ndarray], times: np.ndarray, events: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    margin = _survival(grid[0], times[:, 0], events[:, 0], weights[None])[0]
    # The rows beyond a time of the first column are one sample for the second.
    samples = weights * (times[:, 0] > grid[0][:, None])
    conditional = _survival(grid[1], times[:, 1], events[:, 1], samples)
    return np.where(margin[:, None] == 0, 0, margin[:, None] * conditional)


def _survival(
    points: np.ndarray, times: np.ndarray, events: np.ndarray, samples: np.ndarray
) -> np.ndarray:
    """Kaplan-Meier under each row of weights, or NaN where censoring has left nobody."""
    levels, places = np.unique(times, return_inverse=True)
    passed, curves = np.searchsorted(levels, points, side="right"), []
    for weights in samples:
        estimate = KaplanMeier.of(places, events, weights)
        curve = estimate.survival[passed]
        anybody_left = passed <= places.max(where=weights > 0, initial=-1)
        curves.append(np.where(anybody_left | (curve == 0), curve, np.nan))
    return np.array(curves)

"""From the maximiser to the reported masses: restore the exact ranks, then drop what is noise.

The maximiser knows each event's rank only to within the kernel, and is as rough as an empirical
distribution. An unsmoothed EM step mends the first. A doubly-smoothed fit to the pairs that this
step completes, stopped after a few steps from independence, mends the second.
"""

import numpy as np

from skdsmle.survival.axis import Axis
from skdsmle.survival.law import tail_sums
from skdsmle.survival.likelihood import TINY, Observation
from skdsmle.survival.pairs import Pairs

_N_STEPS = 8
_N_BALANCING_STEPS = 20
_DEVIATIONS = np.geomspace(0.005, 0.32, 13)
_PATIENCE = 2
_OPTIMISM = 2.0


def refine(pairs: Pairs, masses: np.ndarray) -> np.ndarray:
    exact = Observation(pairs.shares, *(axis.compatible for axis in pairs.axes))
    completed = exact.redistribute(masses)
    deviation = _least_risk(pairs, completed)
    if not deviation:
        return completed
    # Censored rows are shared out with less noise by the smooth masses than by the rough ones.
    completed = exact.redistribute(denoise(pairs, completed, deviation))
    return denoise(pairs, completed, deviation)


def denoise(pairs: Pairs, masses: np.ndarray, deviation: float) -> np.ndarray:
    """Keep the margins, and as much of the dependence as shows through a kernel."""
    first, second = (axis.kernel(deviation) for axis in pairs.axes)
    observation = Observation(first @ masses @ second.T, first, second)
    row_sums, column_sums = masses.sum(axis=1), masses.sum(axis=0)
    smooth = np.outer(row_sums, column_sums)
    for _ in range(_N_STEPS):
        smooth = observation.redistribute(smooth)
    for _ in range(_N_BALANCING_STEPS):
        # Half a step on both margins at once treats the two columns alike.
        factors = np.sqrt(row_sums / smooth.sum(axis=1)), np.sqrt(column_sums / smooth.sum(axis=0))
        smooth *= np.outer(*factors)
    return smooth / smooth.sum()


def _least_risk(pairs: Pairs, masses: np.ndarray) -> float:
    """Choose the kernel for `denoise`, or 0 for none, by Stein's estimate of the squared error.

    Against the rough survival surface, the risk changes by the square of what is removed, less
    twice its covariance with the noise. Each corner between cells counts by its precision.
    """
    first, second = pairs.axes
    survival = tail_sums(masses)[1:, 1:]
    at_risk = tail_sums(pairs.shares.reshape(2, len(first), 2, len(second)).sum(axis=(0, 2)))[
        1:, 1:
    ]
    weights = np.outer(first.failures, second.failures) * (at_risk > 0)
    precisions = weights * pairs.total * at_risk / (survival + TINY)
    noises = _conditional_variances(masses, weights), _conditional_variances(masses.T, weights.T)

    deviations, risks = [0.0], [0.0]
    for deviation in _DEVIATIONS[_DEVIATIONS * max(len(first), len(second)) > 0.5]:
        removed = survival - tail_sums(denoise(pairs, masses, deviation))[1:, 1:]
        covariance = sum(
            _removed_variance(axis, deviation) @ noise
            for axis, noise in zip(pairs.axes, noises, strict=True)
        )
        deviations.append(deviation)
        risks.append(np.vdot(precisions, removed**2) - _OPTIMISM * covariance)
        if len(risks) - np.argmin(risks) > _PATIENCE + 1:
            break
    return deviations[np.argmin(risks)]


def _conditional_variances(masses: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row of cells, the weighted variance of outliving each column, given that row."""
    outliving = 1 - np.cumsum(masses, axis=1) / masses.sum(axis=1, keepdims=True)
    return np.vecdot(weights, outliving * (1 - outliving))


def _removed_variance(axis: Axis, deviation: float) -> np.ndarray:
    """The covariance of the noise up to each cell with the part of it that `denoise` removes.

    Each cell has noise of variance equal to its mass, and EM is linearised at independence.
    """
    kernel, masses = axis.kernel(deviation), axis.masses
    step = masses[:, None] * kernel.T / (kernel @ masses) @ kernel
    removed = np.linalg.matrix_power(np.eye(len(axis)) - step, _N_STEPS) * masses
    return np.diag(removed.cumsum(axis=0).cumsum(axis=1))

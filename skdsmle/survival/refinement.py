"""From the maximiser to the reported masses: restore the exact ranks, then drop what is noise.

The maximiser knows each event's rank only to within the kernel, and is as rough as an empirical
distribution. A few unsmoothed EM steps mend the first. A doubly-smoothed fit to the pairs that
they complete, stopped a few steps from independence, mends the second.
"""

import numpy as np
from scipy.special import softmax

from skdsmle.survival.likelihood import TINY, Observation
from skdsmle.survival.pairs import Pairs
from skdsmle.survival.tables import tail_sums

_N_EXACT_STEPS = 4  # enough to undo a wide kernel, and too few to reach the unsmoothed maximiser

# One denoised version.
_N_STEPS = 8  # from independence, which restore the broad dependence and not yet the noise
_N_BALANCING_STEPS = 20  # which bring the margins back to Kaplan-Meier's

# The average over versions.
_DEVIATIONS = np.geomspace(0.005, 0.32, 10)  # from the finest cell to a third of the rank scale
_LEAST_DEVIATION = 0.5  # cells; a narrower kernel moves next to nothing
_TEMPERATURE = 0.015  # of the noise in the dependence
_HOPELESS = 20  # temperatures above the least risk


def refine(pairs: Pairs, masses: np.ndarray) -> np.ndarray:
    first, second = pairs.axes
    exact = Observation(pairs.shares, first.compatible, second.compatible, pairs.overlap)
    for _ in range(_N_EXACT_STEPS):
        masses = exact.redistribute(masses)
    return _average_over_kernels(pairs, masses)


def denoise(masses: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Keep the margins, and as much of the dependence as shows through the columns' kernels."""
    observation = Observation(first @ masses @ second.T, first, second)
    row_sums, column_sums = masses.sum(axis=1), masses.sum(axis=0)
    smooth = np.outer(row_sums, column_sums)
    for _ in range(_N_STEPS):
        smooth = observation.redistribute(smooth)
    rows, columns = np.ones_like(row_sums), np.ones_like(column_sums)
    for _ in range(_N_BALANCING_STEPS):
        # Half a step on both margins at once treats the two columns alike.
        rows, columns = (
            np.sqrt(rows * row_sums / (smooth @ columns)),
            np.sqrt(columns * column_sums / (rows @ smooth)),
        )
    return smooth * np.outer(rows, columns) / (rows @ smooth @ columns)


def _average_over_kernels(pairs: Pairs, masses: np.ndarray) -> np.ndarray:
    """Weight the rough masses and each denoised version by Stein's estimate of its squared error.

    Against the rough survival surface, the error changes by the square of what is removed, less
    twice its covariance with the noise. Unlike the best version alone, the average moves
    continuously with the data.
    """
    survival, at_risk = tail_sums(masses)[1:, 1:], pairs.at_risk
    # Each corner between cells counts by its mass under independence.
    weights = pairs.independent
    precisions = weights * at_risk / (survival + TINY)
    noises = _conditional_variances(masses, weights), _conditional_variances(masses.T, weights.T)
    temperature = _TEMPERATURE * (noises[0].sum() + noises[1].sum())
    if temperature <= 0:
        return masses

    versions, risks = [masses], [0.0]
    for deviation in _DEVIATIONS[_DEVIATIONS * max(masses.shape) > _LEAST_DEVIATION]:
        kernels = [axis.kernel(deviation) for axis in pairs.axes]
        versions.append(denoise(masses, *kernels))
        removed = survival - tail_sums(versions[-1])[1:, 1:]
        covariance = sum(
            _removed_variance(axis.masses, kernel) @ noise
            for axis, kernel, noise in zip(pairs.axes, kernels, noises, strict=True)
        )
        risks.append((np.vdot(precisions, removed**2) - 2 * covariance) / temperature)
        if risks[-1] > min(risks) + _HOPELESS:
            break
    return np.average(versions, axis=0, weights=softmax(np.negative(risks)))


def _conditional_variances(masses: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row of cells, the weighted variance of outliving each column, given that row."""
    outliving = 1 - np.cumsum(masses, axis=1) / masses.sum(axis=1, keepdims=True)
    return np.vecdot(weights, outliving * (1 - outliving))


def _removed_variance(masses: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """The covariance of the noise up to each cell with the part of it that `denoise` removes.

    Each cell has noise of variance equal to its mass, and EM is linearised at independence.
    """
    step = masses[:, None] * kernel.T / (kernel @ masses + TINY) @ kernel
    removed = np.linalg.matrix_power(np.eye(len(masses)) - step, _N_STEPS) * masses
    return np.diag(removed.cumsum(axis=0).cumsum(axis=1))

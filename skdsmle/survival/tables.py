"""Tables of masses on cells, and how a pair of times lies within one cell."""

import numpy as np
from scipy.ndimage import correlate

_CORNERS = np.array([[1.0, 0, -1], [0, 0, 0], [-1, 0, 1]])
_NEIGHBOURS = np.array([[1.0, 1, 1], [1, 0, 1], [1, 1, 1]])


def tail_sums(masses: np.ndarray) -> np.ndarray:
    """The mass from each row and column on, with a last row and column of zeros."""
    tails = np.zeros(np.add(masses.shape, 1))
    tails[-2::-1, -2::-1] = masses[::-1, ::-1].cumsum(axis=0).cumsum(axis=1)
    return tails


def share_in_step(masses: np.ndarray) -> np.ndarray:
    """The share of each cell whose two times rise together, or if negative in opposition.

    It is how far the neighbouring mass lies on a diagonal. That is near 0 for a density, and keeps
    a ridge such as T1 = T2 thinner than the cells.
    """
    around = correlate(masses, _NEIGHBOURS, mode="constant")
    lean = correlate(masses, _CORNERS, mode="constant")
    return np.divide(lean, around, out=np.zeros_like(lean), where=around > 0).clip(-1, 1)


def excess_over_independence(
    first: np.ndarray, second: np.ndarray, in_step: np.ndarray
) -> np.ndarray:
    """How much more of a cell than `first` x `second` lies in those last shares of its sides."""
    coupled = np.where(in_step > 0, np.minimum(first, second), np.maximum(first + second - 1, 0))
    return np.abs(in_step) * (coupled - first * second)

"""Small matrices in long stacks. The two matrix axes come first, so each entry is contiguous."""

import numpy as np


def of_rows(matrices: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
    """Index the last axis, unless one matrix stands for all rows."""
    return matrices[..., rows] if matrices.shape[-1] > 1 else matrices


def weighted_mean(matrices: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return matrices @ weights / weights.sum() if matrices.shape[-1] > 1 else matrices[..., 0]


def invert(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the inverses of positive definite matrices, and their log determinants.

    This is the sweep operator. `numpy.linalg` would spend far longer on each tiny matrix.
    """
    swept, log_determinants = matrices.copy(), np.zeros(matrices.shape[2:])
    for axis in range(len(swept)):
        pivot = swept[axis, axis].copy()
        ratios = swept[axis] / pivot
        log_determinants += np.log(pivot)
        swept -= ratios[:, None] * swept[axis]
        swept[axis] = swept[:, axis] = ratios
        swept[axis, axis] = -1 / pivot
    return -swept, log_determinants


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Multiply each matrix by its vector. The stacks broadcast."""
    products = matrices[:, 0] * vectors[0]
    for axis in range(1, len(vectors)):
        products += matrices[:, axis] * vectors[axis]
    return products


def congruent(matrices: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Return factor @ matrix @ factor.T for each matrix."""
    return np.tensordot(factor, np.tensordot(factor, matrices, axes=(1, 1)), axes=(1, 1))

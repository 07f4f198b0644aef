"""Grouping points by the unit cells of a lattice, in any number of columns."""

import numpy as np

SPARSE = 8  # possible keys for each one in use, past which sorting beats counting
_LARGEST_KEY = 2**62


def cell_labels(points: np.ndarray) -> np.ndarray:
    """Number the occupied cells from 0, and return each point's number. Points are columns."""
    keys, n_keys = np.zeros(points.shape[1], dtype=np.int64), 1
    for column in np.floor(points + 0.5):
        places = column - column.min()
        if (places.max() + 1) * n_keys > _LARGEST_KEY:
            places, keys = _ranks(places), _ranks(keys)
            n_keys = int(keys.max()) + 1
        keys += n_keys * places.astype(np.int64)
        n_keys *= int(places.max()) + 1
    if n_keys > SPARSE * len(keys):
        return _ranks(keys)
    return (np.cumsum(np.bincount(keys) > 0) - 1)[keys]


def centroids(
    points: np.ndarray, weights: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean of the points of each label, and their total weight."""
    totals = np.bincount(labels, weights)
    return np.array([np.bincount(labels, weights * row) for row in points]) / totals, totals


def _ranks(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]

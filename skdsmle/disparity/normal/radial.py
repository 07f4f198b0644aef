"""Residuals from the distances alone, for where a density in all the columns is out of reach."""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import gammainc, gammaincc

from skdsmle.core.floats import TINY

# The distance itself, unlike its square, is near normal with an sd of about 0.7.
_WIDTH = 0.014  # of a cell
_KERNEL = 0.21  # wide enough that a few hundred rows give a smooth density
_REACH = 12.0  # from the typical distance, past which all rows share a cell
_KERNEL_REACH = 6  # in its own sds


def radial_log_ratios(
    distances: np.ndarray, masses: np.ndarray, n_columns: int
) -> tuple[np.ndarray, np.ndarray]:
    """Compare the squared `distances` with the chi-square, both smoothed by one kernel.

    Return the log ratio in each cell, and each row's cell.
    """
    low = max(np.sqrt(n_columns) - _REACH, 0)
    n_cells = int((np.sqrt(n_columns) + _REACH - low) / _WIDTH)
    cells = np.clip((np.sqrt(distances) - low) / _WIDTH, 0, n_cells - 1).astype(np.intp)
    halves = (low + _WIDTH * np.arange(n_cells + 1)) ** 2 / 2
    model = np.maximum(
        np.diff(gammainc(n_columns / 2, halves)), -np.diff(gammaincc(n_columns / 2, halves))
    )
    both = np.array([np.bincount(cells, masses, n_cells), model])
    data, model = np.log(gaussian_filter1d(both, _KERNEL / _WIDTH, truncate=_KERNEL_REACH) + TINY)
    return data - model, cells

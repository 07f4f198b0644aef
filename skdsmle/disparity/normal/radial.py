"""Residuals from the distances alone, for where a density in all the columns is out of reach."""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import gammainc, gammaincc

_WIDTH, _KERNEL = 0.02, 0.3  # of a cell and of the kernel, in sds of a distance
_REACH = 12.0


def radial_log_ratios(
    distances: np.ndarray, masses: np.ndarray, n_columns: int
) -> tuple[np.ndarray, np.ndarray]:
    """Compare the squared `distances` with the chi-square law, both smoothed by one kernel.

    Return the log ratio in each cell, and each row's cell.
    """
    # The distance itself, unlike its square, is near normal with an sd of about 0.7.
    low = max(np.sqrt(n_columns) - _REACH, 0)
    n_cells = int((np.sqrt(n_columns) + _REACH - low) / (0.7 * _WIDTH))
    cells = np.clip((np.sqrt(distances) - low) / (0.7 * _WIDTH), 0, n_cells - 1).astype(np.intp)
    halves = (low + 0.7 * _WIDTH * np.arange(n_cells + 1)) ** 2 / 2
    model = np.maximum(
        np.diff(gammainc(n_columns / 2, halves)), -np.diff(gammaincc(n_columns / 2, halves))
    )
    both = np.array([np.bincount(cells, masses, n_cells), model])
    data, model = np.log(gaussian_filter1d(both, _KERNEL / _WIDTH, truncate=6) + 1e-300)
    return data - model, cells

"""The smoothed data on a sparse grid. Points are whitened, one to a column."""

import numpy as np

from skdsmle.core.rows import slices
from skdsmle.smoothing.cells import SPARSE

# With a spacing of one kernel sd the trapezoid rule errs by exp(-2 pi^2), and the normal mass
# beyond five spacings is of the same order.
_TAPS = np.arange(-5, 7)
_LEAST_MASS = 1e-8  # of the lightest row's weight, which is that error again

# Binning. The kernel takes over the variance that is lost, so the cells can be wide.
_BIN_WIDTHS = {1: 1 / 32, 2: 1 / 2, 3: 1 / 2}
_MIN_ROWS_TO_BIN = 4096  # fewer are spread on the grid as quickly as they are binned
_WINDOW_CELLS = 2**20  # in one dense window
_N_PROBES = 512  # rows that place a window
_PADDING = 8  # cells, so that a window about tied probes still holds their neighbours
_LEAST_SAVING = 0.03  # of the rows; after a window that merges fewer, the rest are scattered
MAX_COLUMNS = max(_BIN_WIDTHS)


def bin_points(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Replace crowds of points by the centroids of small cells.

    Return the new points, their weights, and the variance per column that was lost. Cells are
    counted in one dense window at a time, so far clusters and outliers cost no memory.
    """
    kept_points, kept_weights, lost = [], [], 0.0
    total = weights.sum()
    while points.shape[1] > _MIN_ROWS_TO_BIN:
        centroids, masses, scatter, outside = _bin_window(points, weights)
        kept_points.append(centroids)
        kept_weights.append(masses)
        lost += scatter
        crowded = len(outside) + len(masses) < (1 - _LEAST_SAVING) * len(weights)
        points, weights = points[:, outside], weights[outside]
        if not crowded:
            break
    return (
        np.hstack([*kept_points, points]),
        np.hstack([*kept_weights, weights]),
        lost / total / len(points),
    )


def _bin_window(
    points: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float, np.ndarray]:
    n_columns, n_points = points.shape
    width = _BIN_WIDTHS[n_columns]
    probe = points[:, :: n_points // _N_PROBES] / width
    reach = _WINDOW_CELLS ** (1 / n_columns) / 2
    near = probe[:, np.abs(probe - probe[:, [probe.shape[1] // 2]]).max(axis=0) < reach]
    margin = np.minimum(np.ptp(near, axis=1) / 2 + _PADDING, reach / 4)
    corner = np.floor(near.min(axis=1) - margin)
    shape = (near.max(axis=1) + margin - corner).astype(np.intp) + 1
    strides = np.cumprod(np.r_[1.0, shape[:-1]])

    masses, sums = np.zeros(shape.prod()), np.zeros((n_columns, shape.prod()))
    squares, outside = 0.0, []
    for block in slices(n_points, 2 * n_columns):
        within = points[:, block] / width
        within -= corner[:, None]
        cells, weight = np.floor(within), weights[block]
        within -= cells
        if cells.min() < 0 or (cells.max(axis=1) >= shape).any():
            inside = ((cells >= 0) & (cells < shape[:, None])).all(axis=0)
            outside.append(block.start + np.flatnonzero(~inside))
            cells, within, weight = cells[:, inside], within[:, inside], weight[inside]
        labels = np.einsum("i,ij->j", strides, cells).astype(np.intp)
        np.add.at(masses, labels, weight)
        weighted = within * weight
        for column in range(n_columns):
            np.add.at(sums[column], labels, weighted[column])
        squares += np.einsum("ij,ij->", weighted, within)

    occupied = np.flatnonzero(masses)
    masses = masses[occupied]
    within = sums[:, occupied] / masses
    cells = np.array(np.unravel_index(occupied, tuple(shape), order="F"))
    scatter = (squares - (within**2 * masses).sum()) * width**2
    leftover = np.concatenate([np.empty(0, dtype=np.intp), *outside])
    return (corner[:, None] + cells + within) * width, masses, scatter, leftover


def grid_size(points: np.ndarray) -> int:
    """Estimate the number of nodes from the number of occupied tiles."""
    tiles = np.floor(points / len(_TAPS))
    direction = np.sqrt(np.arange(2.0, 2 + len(points)))
    return len(np.unique(direction @ tiles)) * len(_TAPS) ** len(points)


def spread_on_grid(
    points: np.ndarray, weights: np.ndarray, variance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Share each point's weight among the integer points near it, as a normal of `variance`."""
    n_columns, n_points = points.shape
    floors = np.floor(points)
    # Numbering only the grid lines in use keeps the keys small however far apart points lie.
    lines = [np.unique(np.unique(column)[:, None] + _TAPS) for column in floors]
    shape = tuple(len(line) for line in lines)
    all_keys, all_masses = [], []
    for block in slices(n_points, len(_TAPS) ** n_columns // 4):
        masses, keys = weights[None, block], np.zeros((1, 1), dtype=np.int64)
        for line, floor, column in zip(lines, floors[:, block], points[:, block], strict=True):
            shares = np.exp((floor - column + _TAPS[:, None]) ** 2 / (-2 * variance))
            shares /= shares.sum(axis=0)
            places = np.searchsorted(line, floor) + _TAPS[:, None]
            masses = (masses[:, None] * shares).reshape(-1, len(floor))
            keys = (keys[:, None] * len(line) + places).reshape(-1, len(floor))
        keys, masses = _add_up(keys.ravel(), masses.ravel())
        all_keys.append(keys)
        all_masses.append(masses)
    keys, masses = _add_up(np.concatenate(all_keys), np.concatenate(all_masses))
    felt = masses > _LEAST_MASS * weights.min()
    places = np.array(np.unravel_index(keys[felt], shape))
    return np.array([line[place] for line, place in zip(lines, places, strict=True)]), masses[felt]


def _add_up(keys: np.ndarray, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Total the masses of equal keys, without sorting where the keys are dense."""
    if keys.max() > SPARSE * len(keys):
        distinct, labels = np.unique(keys, return_inverse=True)
        return distinct, np.bincount(labels, masses)
    totals = np.bincount(keys, masses)
    distinct = np.flatnonzero(totals)
    return distinct, totals[distinct]

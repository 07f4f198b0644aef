"""The smoothed data on nodes, for a normal fit. Coordinates are whitened by the kernel."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.special import ndtri

from skdsmle.core.algebra import log_determinant
from skdsmle.core.rows import Rows, slices
from skdsmle.core.threads import map_blocks
from skdsmle.distributions.normal import normal_log_density
from skdsmle.smoothing.kernel import Kernel
from skdsmle.smoothing.sobol import sobol_levels

_WINDOW = {1: 60.0, 2: 15.0}  # sds of the start; rows beyond are outliers whatever the fit
_SPACING = {1: 0.5, 2: 1.0}  # at 1 the trapezoid rule errs by 3e-9; a line can afford half that
_MARGIN = 7.0  # past the last row, where the kernel has fallen to 2e-11
_FELT = 22  # the fall in log density from the lightest row, past which nodes are left out
MAX_GRID_NODES = 4 * 10**6
_INTERPOLATED = 20_000  # past this many rows, each takes the value at its nearest node
_LEAST_EXPONENT = -300.0  # for each column, so that a product of two is still positive
_BIN_EDGES = np.arange(-100, 100, 1 / 20)

# Single precision, in `model_nodes`.
_FARTHEST = 1e6
_LEAST_SINGLE_EXPONENT = -60


@dataclass(frozen=True)
class Grid:
    """The smoothed data's density on a dense grid about the bulk of one or two columns."""

    corner: np.ndarray
    spacing: float
    density: np.ndarray
    centroids: np.ndarray
    centroid_masses: np.ndarray

    @classmethod
    def of(
        cls,
        points: np.ndarray,
        masses: np.ndarray,
        lost: float,
        mean: np.ndarray,
        covariance: np.ndarray,
    ) -> Self:
        """`lost` is the variance that binning took from the points."""
        n_columns = len(points)
        reach = _WINDOW[n_columns] * np.sqrt(np.diag(covariance) + 1)
        inside = (np.abs(points.T - mean) <= reach).all(axis=1)
        points, masses = points[:, inside], masses[inside]
        spacing = _SPACING[n_columns]
        corner = points.min(axis=1) - _MARGIN
        shape = (points.max(axis=1) + _MARGIN - corner) // spacing + 2
        if shape.prod() > MAX_GRID_NODES:
            raise ValueError(
                f"At this h the grid would have over {MAX_GRID_NODES:,} nodes. Use h='auto' or h=0."
            )
        density, variance = np.zeros(shape.astype(int)), 1 + lost
        for block in slices(len(masses), int(shape.sum())):
            first, *second = (
                _kernel_table(start + spacing * np.arange(size), column, variance)
                for start, size, column in zip(corner, shape, points[:, block], strict=True)
            )
            density += (first * masses[block]) @ second[0].T if second else first @ masses[block]
        density *= np.exp(n_columns * normal_log_density(0.0, np.log(variance)))
        return cls(corner, spacing, density, points, masses)

    @cached_property
    def log_density(self) -> np.ndarray:
        return np.log(self.density)

    @cached_property
    def points(self) -> np.ndarray:
        return self.corner[:, None] + self.spacing * np.indices(self.density.shape).reshape(
            len(self.corner), -1
        )

    def nodes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nodes that the data reach, with their log masses and the log density there."""
        log_density = self.log_density.ravel()
        felt = log_density > np.log(self.centroid_masses.min()) - _FELT
        return (
            self.points[:, felt],
            log_density[felt] + len(self.corner) * np.log(self.spacing),
            log_density[felt],
        )

    def rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The same for the rows themselves, binned where they are many."""
        return self.centroids, np.log(self.centroid_masses), self.at_centroids(self.log_density)

    def at_centroids(self, table: np.ndarray) -> np.ndarray:
        return map_coordinates(table, self._places(self.centroids))

    def look_up(
        self, table: np.ndarray, X: np.ndarray, kernel: Kernel
    ) -> tuple[np.ndarray, np.ndarray]:
        """Values of a table, and each row's place among them. Off the grid they are infinite."""
        if len(X) <= _INTERPOLATED:
            places = self._places(kernel.whiten(X))
            return map_coordinates(table, places, cval=np.inf), np.arange(len(X))
        padded, cells = np.pad(table, 1, constant_values=np.inf), np.empty(len(X), dtype=np.intp)
        for block in slices(len(X), 2 * table.ndim):
            places = self._places(kernel.whiten(X[block]))
            places += 1.5
            first, *second = np.clip(places, 0, np.c_[list(padded.shape)] - 1, out=places).astype(
                np.intp
            )
            cells[block] = first * padded.shape[1] + second[0] if second else first
        return padded.ravel(), cells

    def _places(self, points: np.ndarray) -> np.ndarray:
        return (points - self.corner[:, None]) / self.spacing


def sorted_bins(rows: Rows, kernel: Kernel) -> tuple[np.ndarray, np.ndarray]:
    """One column's whitened centroids and masses, which its order gives in a single pass.

    The bins lose a hundred-thousandth of the variance. Rows far from the median stay as they are.
    """
    values = rows.values()[:, 0]
    edges = values[len(values) // 2] + kernel.root.item() * _BIN_EDGES
    starts = np.searchsorted(values, edges)
    starts = np.unique(
        np.r_[: starts[0], starts, starts[-1] : len(values)].clip(max=len(values) - 1)
    )
    masses = np.add.reduceat(rows.weights, starts)
    values *= rows.weights
    return kernel.whiten((np.add.reduceat(values, starts) / masses)[:, None]), masses / rows.total


def _kernel_table(levels: np.ndarray, values: np.ndarray, variance: float) -> np.ndarray:
    """The kernel over its peak, with a row for each level and a column for each value."""
    exponents = (levels[:, None] - values) ** 2 / (-2 * variance)
    return np.exp(np.maximum(exponents, _LEAST_EXPONENT))


def model_nodes(
    points: np.ndarray,
    masses: np.ndarray,
    mean: np.ndarray,
    covariance: np.ndarray,
    n_nodes: int,
    seed: int,
    n_threads: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `Grid.nodes`, on Sobol points from a normal a little wider than the smoothed start."""
    n_columns = len(points)
    normals = ndtri(sobol_levels(n_columns, n_nodes // 2, seed)).T
    normals = np.hstack([normals, -normals])
    widened = covariance * (1 + 2 / n_columns)
    offsets = np.linalg.cholesky(widened) @ normals
    log_chances = normal_log_density((normals**2).sum(axis=0), log_determinant(widened), n_columns)
    log_volumes = -log_chances - np.log(n_nodes)
    # One product gives minus half of every squared distance, with few enough digits for float32.
    left = np.vstack([offsets, (offsets**2).sum(axis=0) / -2, np.ones(n_nodes)]).T.astype(
        np.float32
    )

    def total(block: slice) -> np.ndarray:
        rows = np.clip(points[:, block] - mean[:, None], -_FARTHEST, _FARTHEST)
        right = np.vstack(
            [rows, np.ones(rows.shape[1]), (rows**2).sum(axis=0) / -2], dtype=np.float32
        )
        kernels = left @ right
        np.maximum(kernels, _LEAST_SINGLE_EXPONENT, out=kernels)
        return (np.exp(kernels, out=kernels) @ masses[block].astype(np.float32)).astype(np.float64)

    blocks = list(slices(len(masses), n_nodes // 4))
    density = sum(map_blocks(total, blocks, n_threads))
    log_density = np.log(density) + normal_log_density(0.0, 0.0, n_columns)
    return mean[:, None] + offsets, log_density + log_volumes, log_density

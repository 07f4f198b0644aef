"""The smoothed data on nodes, for a normal fit. Coordinates are whitened by the kernel."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.special import ndtri

from skdsmle.core.algebra import log_determinant
from skdsmle.core.rows import slices
from skdsmle.core.threads import map_blocks
from skdsmle.distributions.normal import normal_log_density
from skdsmle.smoothing.sobol import sobol_levels

_WINDOW = {1: 60.0, 2: 15.0}  # sds of the start; rows beyond are outliers whatever the fit
_SPACING = {1: 0.5, 2: 1.0}  # at 1 the trapezoid rule errs by 3e-9; a line can afford half that
_MARGIN = 7.0  # past the last row, where the kernel has fallen to 2e-11
_FELT = 22  # the fall in log density from the lightest row, past which nodes are left out
MAX_GRID_NODES = 4 * 10**6
_INTERPOLATED = 20_000  # past this many rows, each takes the value at its nearest node
_LEAST_EXPONENT = -300.0  # for each column, so that a product of two is still positive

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
        log_density = map_coordinates(self.log_density, self._places(self.centroids))
        return self.centroids, np.log(self.centroid_masses), log_density

    def look_up(self, table: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values of a table, and each point's place among them. Off the grid they are infinite."""
        n_points = points.shape[1]
        if n_points <= _INTERPOLATED:
            return map_coordinates(table, self._places(points), cval=np.inf), np.arange(n_points)
        padded, cells = np.pad(table, 1, constant_values=np.inf), np.zeros(n_points, dtype=np.intp)
        for block in slices(n_points, 2 * len(points)):
            for size, places in zip(padded.shape, self._places(points[:, block]), strict=True):
                nearest = np.clip(places + 1.5, 0, size - 1).astype(np.intp)
                cells[block] = cells[block] * size + nearest
        return padded.ravel(), cells

    def _places(self, points: np.ndarray) -> np.ndarray:
        return (points - self.corner[:, None]) / self.spacing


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

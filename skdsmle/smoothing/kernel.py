"""The Gaussian kernel N(0, H), and the rule that turns `h` and `kernel_scale` into H."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from skdsmle.core.algebra import log_determinant
from skdsmle.core.columns import Columns
from skdsmle.core.parameters import is_auto
from skdsmle.core.rows import Rows, slices
from skdsmle.smoothing.rounding import rounding_variance
from skdsmle.smoothing.scale import local_covariance

Shape = Literal["full", "diag", "spherical"]

MAX_FULL_COLUMNS = 1000
_NO_UNITS = 1e-6  # the variance given to a constant column, as in GaussianMixture
_MAX_REACH = 1e13  # local sds in a column's range, which leaves float64 three digits of one
_DEPENDENT = 1e-10  # of a collinear column's variance: the part that is taken as its own
_RIDGE = 1e-13  # of each variance, just over the rounding in a covariance
_ASYMMETRY = 1e-6  # in a correlation, as from float32


@dataclass(frozen=True)
class Kernel:
    """A kernel on the kept columns, and the coordinates in which it is standard normal.

    `covariance` is a matrix, or the diagonal of one. `relative_size` is its size against the
    local covariance of the data.
    """

    h: float
    covariance: np.ndarray
    columns: Columns
    relative_size: float

    @property
    def diagonal(self) -> bool:
        return self.covariance.ndim == 1

    @cached_property
    def root(self) -> np.ndarray:
        return np.sqrt(self.covariance) if self.diagonal else np.linalg.cholesky(self.covariance)

    @cached_property
    def _inverse_root(self) -> np.ndarray:
        if self.diagonal:
            return 1 / self.root
        # Dividing out the columns' units first keeps the pivots, and so the accuracy, free of them.
        units = np.diag(self.root)
        return np.linalg.inv(self.root / units[:, None]) / units

    @property
    def log_volume(self) -> float:
        """The log of the volume that a whitened unit cube has in the data's units."""
        return log_determinant(self.covariance) / 2

    def whiten(self, values: np.ndarray) -> np.ndarray:
        """Map rows of data to whitened points, one point to a column."""
        kept = self.columns.kept
        centred = values.T[kept]
        centred -= self.columns.origin[kept, None]
        return self._apply(self._inverse_root, centred)

    def whiten_rows(self, rows: Rows) -> np.ndarray:
        """Whiten all rows, holding no second copy of them."""
        points = np.empty((len(self.covariance), len(rows)))
        for block in slices(len(rows), rows.X.shape[1]):
            points[:, block] = self.whiten(rows.values(block))
        return points

    def unwhiten(self, points: np.ndarray) -> np.ndarray:
        """Map whitened points back to rows of data, with every column."""
        origin = self.columns.origin[self.columns.kept]
        return self.columns.restore_points(self._apply(self.root, points).T + origin)

    def whiten_covariance(self, covariance: np.ndarray) -> np.ndarray:
        """Whiten covariances of the kept columns, stored as the kernel's is."""
        if self.diagonal:
            return covariance / self.covariance
        return self._inverse_root @ covariance @ self._inverse_root.T

    def unwhiten_covariance(self, covariance: np.ndarray) -> np.ndarray:
        """Undo `whiten_covariance`."""
        if self.diagonal:
            return covariance * self.covariance
        return self.root @ covariance @ self.root.T

    def _apply(self, factor: np.ndarray, points: np.ndarray) -> np.ndarray:
        return factor.reshape(-1, 1) * points if factor.size == len(points) else factor @ points


@dataclass(frozen=True)
class Scale:
    """What the data say of a kernel's size: their local covariance, and their rounding.

    `local` covers the kept columns, in the model's `shape`; `rounding` covers all columns. If the
    rows are projections of the user's columns, `projection` maps a given scale matrix to them.
    """

    rows: Rows
    columns: Columns
    shape: Shape
    local: np.ndarray
    rounding: np.ndarray
    projection: np.ndarray | None = None

    @classmethod
    def from_rows(
        cls,
        rows: Rows,
        columns: Columns,
        names: Sequence[str],
        shape: Shape = "full",
        rounding: np.ndarray | None = None,
    ) -> Self:
        rounding = rounding_variance(rows) if rounding is None else rounding
        local = local_covariance(
            rows.sample.values()[:, columns.kept],
            rows.sample.weights,
            rounding[columns.kept],
            diagonal=shape != "full",
        )
        return cls.from_local(rows, columns, names, shape, local, rounding)

    @classmethod
    def from_local(
        cls,
        rows: Rows,
        columns: Columns,
        names: Sequence[str],
        shape: Shape,
        local: np.ndarray,
        rounding: np.ndarray,
    ) -> Self:
        """Use an estimator's own robust covariance as the local one."""
        local, rounding = _conform(local, shape), rounding.copy()
        check_reach(rows, columns.kept, local, names)
        rounding[columns.dropped] = 0
        return cls(rows, columns, shape, local, rounding)

    @cached_property
    def dropped_variances(self) -> np.ndarray:
        """For each dropped column, a small variance that gives it a density. For the others, 0."""
        implied = self.columns.restore_covariance(self.local, diagonal=self.local.ndim == 1)
        implied = _variances(implied)
        variances = np.where(implied > 0, _DEPENDENT * implied, _NO_UNITS)
        variances[self.columns.kept] = 0
        return variances

    def kernel(self, h: float, kernel_scale: str | ArrayLike = "auto") -> Kernel:
        """Return the kernel with covariance `h` times the scale matrix, for a positive `h`."""
        covariance = self.unrounded(h, kernel_scale)
        if is_auto(kernel_scale):
            floor = self.rounding[self.columns.kept]
            if self.shape == "spherical":
                floor = np.full_like(floor, floor.mean())
            covariance += np.diag(floor) if self.shape == "full" else floor
        return Kernel(h, covariance, self.columns, self._size(covariance))

    def kernel_or_none(self, h: float, kernel_scale: str | ArrayLike) -> Kernel | None:
        """At h = 0 there is no kernel, not even the floor for rounding."""
        kernel = self.kernel(h or 1.0, kernel_scale)  # which checks `kernel_scale` in any case
        return kernel if h else None

    def describe(self, kernel: Kernel | None) -> tuple[float, np.ndarray]:
        """An estimator's `h_` and `kernel_covariance_`, which is a matrix unless very wide."""
        covariance = kernel.covariance if kernel else 0 * self.local
        covariance = self.columns.restore_covariance(covariance, diagonal=covariance.ndim == 1)
        as_matrix = covariance.ndim == 1 and len(covariance) <= MAX_FULL_COLUMNS
        return kernel.h if kernel else 0.0, np.diag(covariance) if as_matrix else covariance

    def unrounded(self, h: float, kernel_scale: str | ArrayLike = "auto") -> np.ndarray:
        """The part of the kernel's covariance that grows with `h`."""
        return h * self._matrix(kernel_scale)

    def equivalent_h(self, h: float, kernel_scale: str | ArrayLike) -> float:
        """The multiple of `kernel_scale` that has the volume of `h` local covariances."""
        return h / self._size(self._matrix(kernel_scale))

    def _size(self, covariance: np.ndarray) -> float:
        log_ratio = log_determinant(covariance) - log_determinant(self.local)
        return float(np.exp(log_ratio / len(covariance)))

    def _matrix(self, kernel_scale: str | ArrayLike) -> np.ndarray:
        if is_auto(kernel_scale):
            return self.local
        if not isinstance(kernel_scale, str):
            return self._given_matrix(kernel_scale)
        if kernel_scale != "covariance":
            raise ValueError(
                "kernel_scale must be 'auto', 'covariance', a number, a vector or a matrix; "
                f"got {kernel_scale!r}."
            )
        return self._total_covariance

    @cached_property
    def _total_covariance(self) -> np.ndarray:
        values, weights = self.rows.values()[:, self.columns.kept], self.rows.weights
        values -= np.average(values, axis=0, weights=weights)
        values *= np.sqrt(weights / self.rows.total)[:, None]
        if self.shape != "full":
            return _conform(np.einsum("ij,ij->j", values, values), self.shape)
        return _conform(values.T @ values, self.shape)

    def _given_matrix(self, kernel_scale: ArrayLike) -> np.ndarray:
        n_columns = len(self.rounding if self.projection is None else self.projection.T)
        given = np.full(n_columns, kernel_scale) if np.ndim(kernel_scale) == 0 else kernel_scale
        matrix = check_array(given, ensure_2d=False, dtype=np.float64, input_name="kernel_scale")
        if matrix.shape not in {(n_columns,), (n_columns, n_columns)}:
            raise ValueError(
                f"kernel_scale has shape {matrix.shape}; give a number, {n_columns} variances "
                f"or a {n_columns} x {n_columns} matrix."
            )
        if self.projection is not None:
            matrix = self.projection @ (matrix if matrix.ndim == 2 else np.diag(matrix))
            matrix = matrix @ self.projection.T
        matrix = self.columns.restrict(matrix, diagonal=matrix.ndim == 1)
        if not is_positive_definite(matrix):
            raise ValueError("kernel_scale must be positive, or symmetric and positive definite.")
        if self.shape == "full":
            return matrix if matrix.ndim == 2 else np.diag(matrix)
        variances = _variances(matrix)
        if np.count_nonzero(matrix) > len(matrix) or (
            self.shape == "spherical" and np.ptp(variances) > 0
        ):
            form = "a number" if self.shape == "spherical" else "a number or a vector"
            raise ValueError(
                f"A {self.shape!r} model needs a kernel of the same shape: give kernel_scale "
                f"as {form}."
            )
        return variances


def least_variance(n_rows: np.ndarray | float) -> np.ndarray:
    """The least multiple of the kernel that is reported as the covariance of so many rows.

    Smaller ones are lost in the kernel's own sampling error, and may come out as singular.
    """
    return np.sqrt(2 / np.maximum(n_rows, 2))


def is_positive_definite(covariance: np.ndarray) -> bool:
    """Test a matrix, or the diagonal of one, whatever the units of its columns."""
    variances = _variances(covariance)
    if covariance.ndim == 1 or variances.min() <= 0:
        return bool(variances.min() > 0)
    correlation = covariance / np.outer(np.sqrt(variances), np.sqrt(variances))
    symmetric = np.allclose(correlation, correlation.T, atol=_ASYMMETRY)
    return symmetric and bool(np.linalg.eigvalsh(correlation)[0] > 0)


def _variances(covariance: np.ndarray) -> np.ndarray:
    return covariance if covariance.ndim == 1 else np.diag(covariance)


def check_reach(rows: Rows, kept: np.ndarray, local: np.ndarray, names: Sequence[str]) -> None:
    """Refuse a column whose range is too many times its local spread."""
    reach = (rows.high - rows.low)[kept] / np.sqrt(_variances(local))
    if reach.max() > _MAX_REACH:
        column = kept[reach.argmax()]
        raise ValueError(
            f"Column {names[column]!r} runs from {rows.low[column]:.3g} to "
            f"{rows.high[column]:.3g}, over {_MAX_REACH:.0e} times the spread of its other "
            "values, which float64 cannot resolve. If those are fill values, remove them."
        )


def _conform(covariance: np.ndarray, shape: Shape) -> np.ndarray:
    """Give an estimated covariance the model's shape, and make it positive definite."""
    variances = _variances(covariance)
    if shape == "spherical":
        return np.full_like(variances, variances.mean())
    ridge = np.where(variances > 0, _RIDGE * variances, _NO_UNITS)
    return covariance + (np.diag(ridge) if shape == "full" else ridge)

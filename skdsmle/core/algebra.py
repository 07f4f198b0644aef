"""Arithmetic on stacks of covariances, stored as full matrices or as their diagonals.

Vectors have shape (..., d), and sets of points (..., d, n).
"""

from functools import cache

import numpy as np

_ROUNDING = 1e-15  # of an eigenvalue, for each column, against the trace


class Full:
    """Covariances of shape (..., d, d)."""

    diagonal = False
    axes: tuple[int, ...] = (-2, -1)

    def identity(self, n_columns: int) -> np.ndarray:
        return np.eye(n_columns)

    def variances(self, covariance: np.ndarray) -> np.ndarray:
        return np.diagonal(covariance, axis1=-2, axis2=-1)

    def from_variances(self, variances: np.ndarray) -> np.ndarray:
        return variances[..., None] * np.eye(variances.shape[-1])

    def per_matrix(self, numbers: np.ndarray) -> np.ndarray:
        """Shape one number for each covariance so that it broadcasts over it."""
        return numbers[..., None, None]

    def outer(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return left[..., :, None] * right[..., None, :]

    def scatter(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Sum the outer products of two sets of points."""
        return left @ right.mT

    def transpose(self, matrix: np.ndarray) -> np.ndarray:
        return matrix.mT

    def product(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return left @ right

    def apply(self, matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
        return matrix @ points

    def root(self, covariance: np.ndarray) -> np.ndarray:
        return np.linalg.cholesky(covariance)

    def inverse(self, matrix: np.ndarray) -> np.ndarray:
        return np.linalg.inv(matrix)

    def eigenvalues(self, covariance: np.ndarray) -> np.ndarray:
        return np.linalg.eigvalsh(covariance)

    def clip(self, covariance: np.ndarray, floor: float | np.ndarray = 1.0) -> np.ndarray:
        """Raise every eigenvalue to `floor`, and to what rounding can tell from zero."""
        n_columns = covariance.shape[-1]
        noise = _ROUNDING * n_columns * np.abs(self.variances(covariance)).sum(axis=-1)
        floor = np.maximum(floor, noise)
        try:
            # Cholesky is ten times cheaper than the eigenvalues, and usually shows them all clear.
            np.linalg.cholesky(covariance - self.per_matrix(floor) * np.eye(n_columns))
        except np.linalg.LinAlgError:
            eigenvalues, vectors = np.linalg.eigh(covariance)
            shortfall = np.maximum(floor[..., None] - eigenvalues, 0)
            return covariance + (vectors * shortfall[..., None, :]) @ vectors.mT
        return covariance

    def n_products(self, n_columns: int) -> int:
        """The number of distinct second moments."""
        return n_columns * (n_columns + 1) // 2

    def fill_products(self, points: np.ndarray, out: np.ndarray) -> None:
        """Write each distinct product of two coordinates into a row of `out`."""
        start = 0
        # Going diagonal by diagonal multiplies contiguous memory, which broadcasting would not.
        for lag in range(len(points)):
            length = len(points) - lag
            np.multiply(points[:length], points[lag:], out=out[start : start + length])
            start += length

    def to_products(self, matrix: np.ndarray) -> np.ndarray:
        """The coefficients of the products in the quadratic form of `matrix`."""
        rows, columns, _ = _triangle(matrix.shape[-1])
        return matrix[..., rows, columns] * np.where(rows == columns, 1.0, 2.0)

    def from_products(self, sums: np.ndarray, n_columns: int) -> np.ndarray:
        """Arrange sums of the products as second moments."""
        return sums[..., _triangle(n_columns)[2]]


class Diagonal(Full):
    """Covariances of shape (..., d)."""

    diagonal = True
    axes = (-1,)

    def identity(self, n_columns: int) -> np.ndarray:
        return np.ones(n_columns)

    def variances(self, covariance: np.ndarray) -> np.ndarray:
        return covariance

    def from_variances(self, variances: np.ndarray) -> np.ndarray:
        return variances

    def per_matrix(self, numbers: np.ndarray) -> np.ndarray:
        return numbers[..., None]

    def outer(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return left * right

    def scatter(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.vecdot(left, right)

    def transpose(self, matrix: np.ndarray) -> np.ndarray:
        return matrix

    def product(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return left * right

    def apply(self, matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
        return matrix[..., None] * points

    def root(self, covariance: np.ndarray) -> np.ndarray:
        return np.sqrt(covariance)

    def inverse(self, matrix: np.ndarray) -> np.ndarray:
        return 1 / matrix

    def eigenvalues(self, covariance: np.ndarray) -> np.ndarray:
        return covariance

    def clip(self, covariance: np.ndarray, floor: float | np.ndarray = 1.0) -> np.ndarray:
        return np.maximum(covariance, np.asarray(floor)[..., None])

    def n_products(self, n_columns: int) -> int:
        return n_columns

    def fill_products(self, points: np.ndarray, out: np.ndarray) -> None:
        np.square(points, out=out)

    def to_products(self, matrix: np.ndarray) -> np.ndarray:
        return matrix

    def from_products(self, sums: np.ndarray, n_columns: int) -> np.ndarray:
        return sums


def log_determinant(covariance: np.ndarray) -> float:
    """For a positive definite matrix, or the diagonal of one."""
    if covariance.ndim == 1:
        return float(np.log(covariance).sum())
    return float(2 * np.log(np.diag(np.linalg.cholesky(covariance))).sum())


@cache
def _triangle(n_columns: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The upper triangle's rows and columns, by diagonals, and each entry's place there."""
    lags, ends = np.triu_indices(n_columns)
    rows, columns = ends - lags, ends
    places = np.empty((n_columns, n_columns), dtype=np.intp)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return rows, columns, places

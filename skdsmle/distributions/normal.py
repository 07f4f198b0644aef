"""The normal density, of which every Gaussian term in the package is a case."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, fdtri

from skdsmle.core.algebra import log_determinant
from skdsmle.core.columns import departures
from skdsmle.core.rows import slices


def normal_log_density(
    squares: np.ndarray | float,
    log_determinants: np.ndarray | float,
    n_columns: np.ndarray | int = 1,
) -> np.ndarray:
    """The log density at these squared Mahalanobis distances. At 0 it is that of the peak.

    How the distances are best found depends on what the rows share, so that is left to the caller.
    """
    log_density = np.add(squares, log_determinants + n_columns * np.log(2 * np.pi))
    log_density *= -0.5
    return log_density


def squared_distances(X: np.ndarray, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The squared Mahalanobis distance of each row."""
    sds = np.sqrt(np.diag(covariance))
    whitener = np.linalg.inv(np.linalg.cholesky(covariance / sds / sds[:, None])) / sds
    distances = np.empty(len(X))
    for block in slices(*X.shape):
        deviations = np.subtract(X[block].T, mean[:, None], order="C")
        whitened = whitener * deviations if len(mean) == 1 else whitener @ deviations
        distances[block] = np.einsum("ij,ij->j", whitened, whitened)
    return distances


@dataclass(frozen=True)
class Normal:
    """A multivariate normal. Columns other than the `kept` follow from those."""

    mean: np.ndarray
    covariance: np.ndarray
    kept: np.ndarray

    def squared_distances(self, X: np.ndarray) -> np.ndarray:
        is_constant = np.count_nonzero(self.covariance, axis=0) == 1
        is_constant[self.kept] = False
        if not is_constant.any():
            return squared_distances(X, self.mean, self.covariance)
        others = squared_distances(np.where(is_constant, self.mean, X), self.mean, self.covariance)
        return others + departures(X[:, is_constant], self.mean[is_constant])

    def log_density(self, X: np.ndarray) -> np.ndarray:
        return self._at(self.squared_distances(X))

    def l2_scores(self, X: np.ndarray) -> np.ndarray:
        """2 f(x) less the integral of f squared, for each row, on the kept columns."""
        covariance = self.covariance[np.ix_(self.kept, self.kept)]
        kept = Normal(self.mean[self.kept], covariance, np.arange(len(self.kept)))
        overlap = np.exp(kept._at(0.0) - len(self.kept) / 2 * np.log(2))
        return 2 * np.exp(kept.log_density(X[:, self.kept])) - overlap

    def level(self, tail: float, n_rows: float = np.inf) -> float:
        """The log density under which a new row falls with the chance `tail`.

        A normal that was fitted to `n_rows` is further from new rows than from those (Hotelling).
        """
        size = len(self.kept)
        if not size + 1 < n_rows < np.inf:
            return float(self._at(float(chdtri(size, tail))))
        factor = size * (n_rows + 1) / (n_rows - size)
        return float(self._at(factor * float(fdtri(size, n_rows - size, 1 - tail))))

    def draw(self, n_samples: int, rng: np.random.Generator) -> np.ndarray:
        return rng.multivariate_normal(self.mean, self.covariance, n_samples, method="cholesky")

    def _at(self, squares: np.ndarray | float) -> np.ndarray:
        return normal_log_density(squares, log_determinant(self.covariance), len(self.mean))

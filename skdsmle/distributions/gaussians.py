"""The log densities of weighted Gaussian components, at points that have no noise of their own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from skdsmle.core.algebra import Full
from skdsmle.core.floats import LARGEST_LOG, TINY
from skdsmle.distributions.mixture import Mixture
from skdsmle.distributions.normal import normal_log_density

_MOST_CANCELLING = 1e5  # squared sds between means, up to which multiplying out keeps 11 digits
_FEW_COLUMNS = 8  # under this, making each column contiguous pays for the copy


@dataclass(frozen=True)
class Gaussians:
    """A mixture with its covariances factored: `whiteners` are the inverse Cholesky factors."""

    mixture: Mixture
    whiteners: np.ndarray
    algebra: Full

    @classmethod
    def factor(cls, mixture: Mixture, algebra: Full) -> Self:
        return cls(mixture, algebra.inverse(algebra.root(mixture.covariances)), algebra)

    @cached_property
    def precisions(self) -> np.ndarray:
        return self.algebra.product(self.algebra.transpose(self.whiteners), self.whiteners)

    @cached_property
    def log_peaks(self) -> np.ndarray:
        """The log of each weighted component at its own mean."""
        log_determinants = -2 * np.log(self.algebra.variances(self.whiteners)).sum(axis=-1)
        log_weights = np.log(np.maximum(self.mixture.weights, TINY))
        return log_weights + normal_log_density(0.0, log_determinants, self.mixture.means.shape[-1])

    @cached_property
    def cancellation(self) -> float:
        """The size of the terms that cancel when the squares are multiplied out."""
        reach = self.mixture.means**2 + self.algebra.variances(self.mixture.covariances)
        return float(np.vecdot(self.algebra.variances(self.precisions), reach).max())

    @cached_property
    def coefficients(self) -> np.ndarray:
        """The matrix that maps `monomials` to log terms, with a row for each component."""
        means = self.mixture.means
        linear = self.algebra.apply(self.precisions, means[..., None])[..., 0]
        constant = self.log_peaks - np.vecdot(linear, means) / 2
        quadratic = self.algebra.to_products(self.precisions) / -2
        stacked = np.concatenate([constant[..., None], linear, quadratic], axis=-1)
        return stacked.reshape(-1, stacked.shape[-1])

    def deviations(self, points: np.ndarray) -> np.ndarray:
        """Each point less each mean, of shape (..., components, columns, points)."""
        return points - self.mixture.means[..., None]

    def log_terms(self, deviations: np.ndarray) -> np.ndarray:
        """The log of each weighted component at each point, with no cancellation."""
        whitened = self.algebra.apply(self.whiteners, deviations)
        terms = np.einsum("...ij,...ij->...j", whitened, whitened)
        terms *= -0.5
        terms += self.log_peaks[..., None]
        return terms

    def row_terms(self, *, tied: bool = False) -> Callable[[np.ndarray], np.ndarray]:
        """The function from a block of rows to their log terms, of shape (components, rows)."""
        mixture, whiteners, algebra = self.mixture, self.whiteners, self.algebra
        origin = mixture.means[mixture.weights.argmax()]
        means, peaks = mixture.means - origin, self.log_peaks[:, None]
        whitened_means = algebra.apply(whiteners, means[..., None])
        # Multiplying out the squares saves a pass for each component, where it loses few digits.
        distances = (whitened_means**2).sum(axis=1)
        expand = (tied or algebra.diagonal) and distances.max() < _MOST_CANCELLING

        def terms_of(X: np.ndarray) -> np.ndarray:
            points = np.subtract(
                X.T, origin[:, None], order="C" if len(origin) < _FEW_COLUMNS else "K"
            )
            if expand and tied:
                points = whiteners[0] @ points
                squares = (
                    np.einsum("ij,ij->j", points, points) - 2 * whitened_means[..., 0] @ points
                )
                squares += distances
            elif expand:
                squares = -2 * means * whiteners**2 @ points + distances
                squares += whiteners**2 @ np.square(points, out=points)
            else:
                whitened = algebra.apply(whiteners, points)
                whitened -= whitened_means
                squares = np.einsum("kij,kij->kj", whitened, whitened)
            squares *= -0.5
            squares += peaks
            return squares

        return terms_of


def n_monomials(algebra: Full, n_columns: int) -> int:
    return 1 + n_columns + algebra.n_products(n_columns)


def monomials(points: np.ndarray, algebra: Full, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Stack 1, the coordinates and their products: every log term is linear in these."""
    n_columns, n_points = points.shape
    stacked = np.empty((n_monomials(algebra, n_columns), n_points), dtype=dtype)
    stacked[0] = 1
    stacked[1 : n_columns + 1] = points
    algebra.fill_products(stacked[1 : n_columns + 1], stacked[n_columns + 1 :])
    return stacked


def normalise(
    log_terms: np.ndarray, weights: np.ndarray | float = 1.0, *, least: float = -LARGEST_LOG
) -> np.ndarray:
    """Overwrite log terms with responsibilities times `weights`. Return the log densities.

    No term is left under exp(`least`) of the largest, since subnormal numbers are slow.
    """
    largest = log_terms.max(axis=-2, keepdims=True)
    log_terms -= largest
    np.maximum(log_terms, least, out=log_terms)
    np.exp(log_terms, out=log_terms)
    totals = log_terms.sum(axis=-2, keepdims=True)
    log_terms *= weights / totals
    np.log(totals, out=totals)
    totals += largest
    return totals[..., 0, :]

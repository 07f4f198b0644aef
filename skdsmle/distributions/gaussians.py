"""Weighted Gaussian components: their parameters, and their log densities."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from skdsmle.core.algebra import Full


@dataclass(frozen=True)
class Mixture:
    """The parameters of one mixture, or of a stack of them along a leading axis."""

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    def __getitem__(self, index: Any) -> "Mixture":
        return Mixture(self.weights[index], self.means[index], self.covariances[index])

    def on_columns(self, columns: np.ndarray) -> "Mixture":
        """The marginal distribution of one mixture."""
        covariances = self.covariances[..., columns]
        if covariances.ndim == 3:
            covariances = covariances[:, columns]
        return Mixture(self.weights, self.means[:, columns], covariances)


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
        log_volumes = np.log(self.algebra.variances(self.whiteners) / np.sqrt(2 * np.pi))
        return np.log(np.maximum(self.mixture.weights, 1e-300)) + log_volumes.sum(axis=-1)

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
    log_terms: np.ndarray, weights: np.ndarray | float = 1.0, *, least: float = -700.0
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

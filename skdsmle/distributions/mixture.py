"""The parameters of a Gaussian mixture. The first axis of each runs over the components."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from skdsmle.core.algebra import Diagonal, Full

_LEAST_LOG_WEIGHT = -50.0  # against the largest, so that every weight keeps a finite logarithm


@dataclass(frozen=True)
class Mixture:
    """One mixture, or a stack of them along a further leading axis.

    `covariances` holds matrices, or their diagonals. A stack can be indexed and widened, and
    the other methods serve one mixture.
    """

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(
        self, index: int | slice | np.ndarray | tuple[np.ndarray, ...] | None
    ) -> "Mixture":
        return Mixture(self.weights[index], self.means[index], self.covariances[index])

    @property
    def algebra(self) -> Full:
        return Diagonal() if self.covariances.ndim == self.means.ndim else Full()

    @property
    def matrices(self) -> np.ndarray:
        """The covariances as full matrices, however they are stored."""
        if self.algebra.diagonal:
            return Full().from_variances(self.covariances)
        return self.covariances

    def widened(self, covariance: np.ndarray) -> "Mixture":
        """The convolution with a normal, whose covariance is stored as the components' are."""
        return Mixture(self.weights, self.means, self.covariances + covariance)

    def marginal(self, columns: np.ndarray) -> "Mixture":
        covariances = self.covariances[..., columns]
        if not self.algebra.diagonal:
            covariances = covariances[:, columns]
        return Mixture(self.weights, self.means[:, columns], covariances)

    def mapped(self, origin: np.ndarray, matrix: np.ndarray) -> "Mixture":
        """The distribution of `matrix` (x - `origin`)."""
        means = (self.means - origin) @ matrix.T
        return Mixture(self.weights, means, matrix @ self.matrices @ matrix.T)

    def moment_matched(self) -> "Mixture":
        """The one component that has the same mean and covariance."""
        mean = self.weights @ self.means
        deviations = self.means - mean
        within = np.tensordot(self.weights, self.matrices, 1)
        between = deviations.T * self.weights @ deviations
        return Mixture(np.ones(1), mean[None], (within + between)[None])

    def draw(self, n_samples: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows, grouped by component, and their labels."""
        counts = rng.multinomial(n_samples, self.weights / self.weights.sum())
        roots = self.algebra.root(self.covariances)
        parts = [
            mean + self.algebra.apply(root, rng.standard_normal((len(mean), count))).T
            for mean, root, count in zip(self.means, roots, counts, strict=True)
        ]
        return np.vstack(parts), np.repeat(np.arange(len(counts)), counts)


@dataclass(frozen=True)
class FactoredMixture(Mixture):
    """A mixture with a lower triangular root of each covariance, which makes it unconstrained.

    A root may be singular. If the roots have no columns, the components are atoms and stay so.
    """

    roots: np.ndarray

    @classmethod
    def from_roots(cls, weights: np.ndarray, means: np.ndarray, roots: np.ndarray) -> Self:
        return cls(weights, means, roots @ roots.mT, roots)

    @classmethod
    def from_mixture(cls, mixture: Mixture) -> Self:
        """Factor positive definite covariances."""
        return cls.from_roots(mixture.weights, mixture.means, np.linalg.cholesky(mixture.matrices))

    @property
    def triangle(self) -> tuple[np.ndarray, ...]:
        """The rows and the columns of a root's free entries."""
        return _triangle(*self.roots.shape[1:])

    def pack(self) -> np.ndarray:
        """The log weights, each column's means, and each free entry of the roots, in one vector."""
        rows, columns = self.triangle
        entries = self.roots[:, rows, columns]
        return np.concatenate([np.log(self.weights), self.means.T.ravel(), entries.T.ravel()])

    def unpack(self, vector: np.ndarray) -> Self:
        """Read a vector that has the layout of this mixture's."""
        table, n_columns = vector.reshape(-1, len(self)), self.means.shape[1]
        logits, means, entries = table[0], table[1 : n_columns + 1], table[n_columns + 1 :]
        weights = np.exp(np.maximum(logits - logits.max(), _LEAST_LOG_WEIGHT))
        roots, (rows, columns) = np.zeros_like(self.roots), self.triangle
        roots[:, rows, columns] = entries.T
        return self.from_roots(weights / weights.sum(), means.T, roots)


@cache
def _triangle(n_rows: int, n_columns: int) -> tuple[np.ndarray, ...]:
    return np.nonzero(np.tri(n_rows, n_columns))

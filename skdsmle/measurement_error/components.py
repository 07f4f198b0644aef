"""The law of the true reduced covariates: Gaussian components, which may shrink to atoms.

Vectors have shape (columns, components, points), and matrices one more axis of columns in front.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from skdsmle.core.stacks import invert, times


@dataclass(frozen=True)
class Law:
    """Component k has covariance `roots[..., k] @ roots[..., k].T`. An atom's has no columns."""

    weights: np.ndarray
    means: np.ndarray
    roots: np.ndarray

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def covariances(self) -> np.ndarray:
        return np.einsum("ack,bck->abk", self.roots, self.roots)

    @cached_property
    def triangle(self) -> tuple[np.ndarray, np.ndarray]:
        """The free entries of a root."""
        return np.nonzero(np.tri(*self.roots.shape[:2]))  # type: ignore[return-value]

    def widened(self, covariance: np.ndarray) -> "Law":
        """The law convolved with a normal."""
        roots = np.linalg.cholesky(self.covariances.T + covariance).transpose(1, 2, 0)
        return Law(self.weights, self.means, roots)

    def as_normal(self) -> "Law":
        """The one component that has the same mean and covariance."""
        mean = self.means @ self.weights
        deviations = self.means - mean[:, None]
        covariance = self.covariances @ self.weights + deviations * self.weights @ deviations.T
        return Law(np.ones(1), mean[:, None], np.linalg.cholesky(covariance)[..., None])


@dataclass(frozen=True)
class Parameters:
    """Everything that is fitted. `sd` holds the residual sd, or nothing if that is not free."""

    coefficients: np.ndarray
    sd: np.ndarray
    law: Law

    def pack(self) -> np.ndarray:
        """Scores are stacked in the same order."""
        law = self.law
        parts = np.log(law.weights), law.means.ravel(), law.roots[law.triangle].ravel()
        return np.concatenate([self.coefficients, self.sd, *parts])

    def unpack(self, vector: np.ndarray) -> "Parameters":
        """Read a vector of this layout."""
        law = self.law
        sizes = np.cumsum([len(self.coefficients), len(self.sd), len(law), law.means.size])
        coefficients, sd, logits, means, entries = np.split(vector, sizes)
        weights, roots = np.exp(np.maximum(logits - logits.max(), -50)), np.zeros_like(law.roots)
        roots[law.triangle] = entries.reshape(-1, len(law))
        return Parameters(
            coefficients, sd, Law(weights / weights.sum(), means.reshape(-1, len(law)), roots)
        )


@dataclass(frozen=True)
class View:
    """A law's components as noisy points see them. `pulls` are precisions times deviations."""

    law: Law
    log_terms: np.ndarray
    pulls: np.ndarray
    precisions: np.ndarray

    @classmethod
    def of(cls, law: Law, points: np.ndarray, noise: np.ndarray) -> Self:
        precisions, log_determinants = invert(law.covariances[..., None] + noise[:, :, None])
        deviations = points[:, None] - law.means[..., None]
        pulls = times(precisions, deviations)
        log_terms = np.einsum("aki,aki->ki", pulls, deviations)
        log_terms += log_determinants + (len(points) * np.log(2 * np.pi))
        log_terms *= -0.5
        log_terms += np.log(law.weights)[:, None]
        return cls(law, log_terms, pulls, precisions)

    def scores(
        self,
        responsibilities: np.ndarray,
        pulls: np.ndarray,
        direction: np.ndarray | None = None,
        curvature: np.ndarray | None = None,
    ) -> list[np.ndarray]:
        """The derivatives in the logits, means and roots, with a column for each point.

        Each term's slope in its mean is `pulls`. Its curvature is minus the precision, plus
        `curvature` times the outer product of `direction`.
        """
        law, n_points = self.law, responsibilities.shape[1]
        (rows, columns), transposed = law.triangle, law.roots.swapaxes(0, 1)[..., None]
        roots = pulls[rows] * times(transposed, pulls)[columns]
        roots -= np.einsum("abki,bck->acki", self.precisions, law.roots)[rows, columns]
        if direction is not None:
            roots += direction[rows] * times(transposed, direction)[columns] * curvature
        roots *= responsibilities
        return [
            responsibilities - law.weights[:, None] * responsibilities.sum(axis=0),
            (pulls * responsibilities).reshape(-1, n_points),
            roots.reshape(-1, n_points),
        ]


@dataclass(frozen=True)
class Predictor:
    """The normal law of the linear predictor, given a point and a component.

    `spread` is the covariance of the point's error with the predictor's, and `direction` is that
    times the precision.
    """

    mean: np.ndarray
    variance: np.ndarray
    spread: np.ndarray
    direction: np.ndarray

    @classmethod
    def of(cls, view: View, observed: np.ndarray, spread: np.ndarray, variance: np.ndarray) -> Self:
        """`observed` is the predictor at the points, and `variance` is that of its error."""
        direction = times(view.precisions, spread[:, None])
        mean = observed - (spread[:, None] * view.pulls).sum(axis=0)
        variance = variance - (spread[:, None] * direction).sum(axis=0)
        return cls(mean, np.maximum(variance, 0), spread, direction)

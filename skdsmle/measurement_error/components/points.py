"""Weighted points with errors, and the normal that matches their true values."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skdsmle.core.rows import systematic_sample
from skdsmle.core.stacks import of_rows, weighted_mean
from skdsmle.core.weights import Weights
from skdsmle.distributions.mixture import FactoredMixture

_LEAST_RELIABILITY = 0.1  # in any direction, so that the prediction never becomes a constant
_REWEIGHTINGS = 3  # each takes the square root of what a huge error had added


@dataclass(frozen=True)
class NoisyPoints:
    """Reduced points, the covariances of their errors, and their weights."""

    points: np.ndarray
    errors: np.ndarray
    weighting: Weights

    def __len__(self) -> int:
        return self.points.shape[1]

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        errors, weighting = of_rows(self.errors, rows), self.weighting[rows]
        return replace(self, points=self.points[:, rows], errors=errors, weighting=weighting)

    @property
    def weights(self) -> np.ndarray:
        return self.weighting.values

    @property
    def has_one_error(self) -> bool:
        """Whether all rows have the same error covariance."""
        return self.errors.shape[2] == 1

    def subsample(self, size: int) -> tuple[np.ndarray, Weights]:
        """The places of at most `size` evenly spaced rows, and the weights that they then have."""
        if len(self) <= size:
            return np.arange(len(self)), self.weighting
        picks, counts = systematic_sample(np.cumsum(self.weights), size)
        return picks, Weights.frequencies(counts)

    def taken(self, picks: np.ndarray, weighting: Weights) -> Self:
        """The rows of a `subsample`."""
        return replace(self[picks], weighting=weighting)


def matched_normal(rows: NoisyPoints) -> FactoredMixture:
    """One component with the true points' mean and covariance, by the method of moments."""
    mean, observed, noise = _moments(rows, rows.weights)
    for _ in range(0 if rows.has_one_error else _REWEIGHTINGS):
        # A row's square has a variance that grows as the square of its total variance.
        totals = 1 + np.einsum("ab,abi->i", np.linalg.inv(observed), rows.errors)
        mean, observed, noise = _moments(rows, rows.weights / totals**2)
    root = np.linalg.cholesky(observed)
    inverse = np.linalg.inv(root)
    shares, axes = np.linalg.eigh(inverse @ noise @ inverse.T)
    factor = root @ axes * np.sqrt(np.maximum(1 - shares, _LEAST_RELIABILITY))
    return FactoredMixture.from_roots(np.ones(1), mean[None], triangular_root(factor)[None])


def _moments(rows: NoisyPoints, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    shares = weights / weights.sum()
    mean = rows.points @ shares
    centred = rows.points - mean[:, None]
    observed = centred * shares @ centred.T
    observed += 1e-10 * np.diag(np.diag(observed) + 1e-100)
    return mean, observed, weighted_mean(rows.errors, weights)


def triangular_root(factor: np.ndarray) -> np.ndarray:
    """A lower triangular root of factor @ factor.T, which may be singular."""
    return np.asarray(np.linalg.qr(factor.T, mode="r")).T

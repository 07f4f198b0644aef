"""The prior that shrinks the covariances towards each other, and the evidence that it implies.

Each covariance is inverse Wishart about a common centre, and is worth m = 3p + 2 rows, where p is
the number of columns of a full covariance and 1 for a diagonal one. A full centre is in turn drawn
towards a diagonal matrix, by a prior worth 2p + 2 rows. The posterior is approximated by
variational Bayes, with a normal-inverse-Wishart for each component.

Coordinates are whitened, and covariances include the kernel.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import digamma, gammaln

from skdsmle.distributions.gaussians import Gaussians
from skdsmle.mixture.covariance_types import CovarianceType
from skdsmle.smoothing.kernel import Kernel

_LEAST_EIGENVALUE = 1e-14  # of a matrix with a diagonal near 1, below which it is only rounding
_SETTLING_STEPS = 12  # each leaves at most a third of the error in the diagonal
# The means are uniform over a region that is this much wider than the data, in logs, for each
# column after the first. Less splits skewed classes and chance lumps; more merges real classes.
_LOG_REACH = 2.0


@dataclass(frozen=True)
class Centre:
    """The best centre for a stack of mixtures, given the diagonal that it is drawn towards.

    `log_density` is the part of the log prior that depends on the centre. `log_diagonal_step`
    leads to the best diagonal for this centre.
    """

    covariance: np.ndarray
    log_density: np.ndarray
    log_diagonal_step: np.ndarray


@dataclass(frozen=True)
class Prior:
    """The prior for a mixture of `n_rows` rows, at `strength` times its usual weight.

    `to_columns` maps whitened points to the data's columns, in any units.
    """

    covariance_type: CovarianceType
    to_columns: np.ndarray
    n_rows: float
    strength: float

    @classmethod
    def under(cls, kernel: Kernel, kind: CovarianceType, n_rows: float, strength: float) -> Self:
        """The prior in the coordinates of `kernel`."""
        units = np.sqrt(kind.algebra.variances(kernel.covariance))
        return cls(kind, (kernel.root.T / units).T, n_rows, strength)

    @property
    def n_columns(self) -> int:
        return len(self.to_columns)

    @property
    def diagonal_size(self) -> int:
        """The number of entries in the diagonal, which only a full centre has."""
        return self.n_columns if self.covariance_type.shape == "full" else 0

    @cached_property
    def rank(self) -> int:
        """The size p of each inverse-Wishart block of a covariance."""
        return max(self.diagonal_size, 1)

    @cached_property
    def weight(self) -> float:
        """The number of rows m that the centre is worth to a covariance."""
        return self.strength * (3 * self.rank + 2)

    @cached_property
    def diagonal_weight(self) -> float:
        """The number of rows that the diagonal is worth to the centre."""
        return self.strength * (2 * self.rank + 2)

    def posterior(
        self, scatters: np.ndarray, shares: np.ndarray, centre: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Shrink the components' own covariances. Also return the rows that each then rests on."""
        kind, counts = self.covariance_type, self.n_rows * shares
        per_matrix = kind.algebra.per_matrix
        pooled = kind.pool(scatters, shares)
        if kind.tied:
            # Each component has its share of the one covariance, and of its prior.
            totals = np.full_like(counts, self.weight + self.n_rows - counts.shape[-1])
            own, information = self.n_rows / totals, shares * totals
        else:
            information = totals = self.weight + counts - 1
            own = counts / totals
        shrunk = per_matrix(own) * pooled + per_matrix(self.weight / totals) * centre[:, None]
        return shrunk, information

    def centre(self, precisions: np.ndarray, log_diagonal: np.ndarray) -> Centre:
        """The harmonic mean of the covariances, drawn towards a diagonal if they are full."""
        n_covariances = 1 if self.covariance_type.tied else precisions.shape[1]
        total, precision = n_covariances * self.weight, precisions.mean(axis=1)
        if not self.diagonal_size:
            log_density = -total / 2 * (np.log(precision) + 1).sum(axis=-1)
            return Centre(1 / precision, log_density, log_diagonal)

        # With the diagonal as the unit, each eigenvalue of the centre solves a quadratic.
        root = np.exp(log_diagonal / 2)[..., None] * self._from_columns.T
        eigenvalues, axes = np.linalg.eigh(root @ precision @ root.mT)
        eigenvalues = np.maximum(eigenvalues, _LEAST_EIGENVALUE)
        pull = self.diagonal_weight / total
        sizes = (1 - pull + np.sqrt((1 - pull) ** 2 + 4 * pull * eigenvalues)) / (2 * eigenvalues)
        log_sizes, directions = np.log(sizes), root.mT @ axes
        fit = (log_sizes + log_diagonal - sizes * eigenvalues).sum(axis=-1) + self._log_unit
        departure = (1 / sizes + log_sizes - 1).sum(axis=-1)
        return Centre(
            (directions * sizes[:, None]) @ directions.mT,
            (total * fit - self.diagonal_weight * departure) / 2,
            -np.log(np.vecdot(axes**2, 1 / sizes[:, None])),
        )

    def first_diagonal(self, precisions: np.ndarray, *, settled: bool) -> np.ndarray:
        """A log diagonal to start from, which is the best one if `settled`."""
        if not self.diagonal_size:
            return np.empty((len(precisions), 0))
        products = self._from_columns.T @ precisions.mean(axis=1)
        log_diagonal = -np.log(np.vecdot(products, self._from_columns.T))
        for _ in range(_SETTLING_STEPS if settled else 0):
            log_diagonal += self.centre(precisions, log_diagonal).log_diagonal_step
        return log_diagonal

    def variational_terms(self, gaussians: Gaussians) -> tuple[np.ndarray, np.ndarray]:
        """What doubt about its parameters takes from each component's log density at a row.

        Also return minus the posterior's divergence from the prior, less the centre's part.
        """
        counts, dofs = self._counts(gaussians.mixture.weights)
        rank, prior_dof = self.rank, self._repeats * self.weight
        n_blocks = self.n_columns // (rank * self._repeats)
        halves = (dofs[..., None] - np.arange(rank)) / 2
        digammas, log_dofs = digamma(halves).sum(axis=-1), rank * np.log(dofs / 2)
        # E log|covariance| is the log determinant of the estimate, less these.
        biases = self.n_columns / rank * (digammas - log_dofs)
        log_determinants = -2 * np.log(gaussians.algebra.variances(gaussians.whiteners)).sum(-1)

        by_block = gammaln(halves).sum(axis=-1) - self._log_normaliser
        by_block += (dofs * (rank - digammas) + prior_dof * (digammas - log_dofs)) / 2
        by_covariance = n_blocks * by_block - self.weight / 2 * log_determinants
        by_mean = (log_determinants - biases + self.n_columns * (1 - np.log(counts))) / 2
        covariances = by_covariance[:, 0] if self.covariance_type.tied else by_covariance.sum(-1)
        return (biases - self.n_columns / counts) / 2, covariances + by_mean.sum(axis=-1)

    def occam_terms(self, weights: np.ndarray, log_spread: float) -> np.ndarray:
        """What the evidence adds to the objective: the price of the weights, means and centre.

        `log_spread` is the log determinant of the covariance of all the rows.
        """
        n_components, counts = weights.shape[-1], self.n_rows * weights
        # The weights are uniform, and the components may be numbered in any order.
        by_weights = (gammaln(counts + 1) - counts * np.log(weights)).sum(axis=-1)
        by_weights += gammaln(n_components) - gammaln(self.n_rows + n_components)
        by_means = -n_components * (log_spread / 2 + (self.n_columns - 1) * _LOG_REACH)
        seen = self.weight * (1 - self._repeats * self.weight / self._counts(weights)[1])
        n_seen = seen[:, 0] if self.covariance_type.tied else seen.sum(axis=-1)
        by_centre = -self.rank * (self.rank - 1) / 4 * np.log1p(n_seen / self.diagonal_weight)
        return by_weights + gammaln(n_components + 1) + by_means + by_centre

    def predictive_factors(self, weights: np.ndarray) -> np.ndarray:
        """How much wider than each component's estimate its next row is expected to lie."""
        counts, dofs = self._counts(weights)
        if self.covariance_type.tied:
            counts = np.full_like(counts, max(self.n_rows / weights.shape[-1], 1))
        return (1 + 1 / counts) * dofs / (dofs - self.rank - 1)

    def _counts(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows behind each mean, and the degrees of freedom of each covariance."""
        counts = np.maximum(self.n_rows * weights, 1)
        seen = counts - 1
        if self.covariance_type.tied:
            seen = np.full_like(counts, max(self.n_rows - weights.shape[-1], 0))
        return counts, self._repeats * (self.weight + seen)

    @cached_property
    def _repeats(self) -> int:
        """The number of values that a row gives to each variance."""
        return self.n_columns if self.covariance_type.shape == "spherical" else 1

    @cached_property
    def _log_normaliser(self) -> float:
        half = self._repeats * self.weight / 2
        return float(
            gammaln(half - np.arange(self.rank) / 2).sum() - self.rank * half * np.log(half)
        )

    @cached_property
    def _from_columns(self) -> np.ndarray:
        return np.linalg.inv(self.to_columns)

    @cached_property
    def _log_unit(self) -> float:
        return float(2 * np.linalg.slogdet(self._from_columns).logabsdet)

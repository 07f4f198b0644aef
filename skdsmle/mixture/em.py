"""The M step, and one EM iteration as a map for the solvers.

Coordinates are whitened and covariances include the kernel, so none may fall below the identity.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skdsmle.core.algebra import Full
from skdsmle.distributions.gaussians import Gaussians, n_monomials
from skdsmle.distributions.mixture import Mixture
from skdsmle.mixture import tails
from skdsmle.mixture.covariance_types import CovarianceType
from skdsmle.mixture.expectation import Expectation, LaplaceExpectation, Moments, TiedExpectation
from skdsmle.mixture.given import UserValues
from skdsmle.mixture.incomplete_nodes import IncompleteExpectation, IncompleteNodes
from skdsmle.mixture.prior import Prior
from skdsmle.smoothing.nodes import Nodes
from skdsmle.solvers.fixed_point import Map, Update

_LEAST_SHARE = 1e-14  # under this a component is empty, and keeps its place
_LEAST_LOG_WEIGHT = -100.0  # against the largest
_MOMENTS_PER_EXPONENTIAL = 100  # a matrix product sums so many in the time of the rest of a term
_NOISE_SHARE, _CROWDED_SHARE = 5e-3, 2e-2  # per parameter, whose noise adds 1/2 to a log-likelihood
_COST_OF_A_UNIT = 2e4  # of log-likelihood: a cheaper gain is always taken
_ROUNDING = 1e-15  # in the objective, per unit of a covariance's condition number
_MOST_LOG_DIAGONAL = 200.0  # keeps a wild trial step finite


@dataclass(frozen=True)
class Estimates:
    """A stack of smoothed mixtures, with the degrees of freedom of their tails if heavy."""

    mixtures: Mixture
    dofs: np.ndarray

    def __getitem__(self, index: slice) -> "Estimates":
        return Estimates(self.mixtures[index], self.dofs[index])


@dataclass(frozen=True)
class Model:
    """The mixtures that may be fitted, and their layout as the solvers' vectors.

    A vector holds the log weights, the means, the covariances, the log diagonal of the prior, and
    the log degrees of freedom of heavy tails. `ridge` is added to each covariance in the M step.
    """

    n_components: int
    n_columns: int
    covariance_type: CovarianceType
    fixed: UserValues
    prior: Prior | None
    heavy: bool
    ridge: np.ndarray | float = 0.0

    @property
    def algebra(self) -> Full:
        return self.covariance_type.algebra

    @property
    def component_size(self) -> int:
        """The number of moments that each component has of its own."""
        if self.covariance_type.tied:
            return 1 + self.n_columns
        return n_monomials(self.algebra, self.n_columns)

    @property
    def size(self) -> int:
        """Roughly the number of parameters that the components have of their own."""
        return self.n_components * self.component_size

    def expectation(
        self, nodes: Nodes, tol: float, n_threads: int, *, laplace: bool = False
    ) -> Expectation:
        """The E step that suits this model."""
        if isinstance(nodes, IncompleteNodes):
            return IncompleteExpectation(nodes, tol, n_threads)
        tied = self.covariance_type.tied and not self.heavy
        step = LaplaceExpectation if laplace else TiedExpectation if tied else Expectation
        return step(nodes, self.algebra, tol, n_threads)

    def cost(self, n_nodes: int) -> float:
        """The work of one iteration, in evaluations of a small component at a node."""
        n_normals = self.n_components * (len(tails.SCALES) if self.heavy else 1)
        return n_normals * n_nodes * (1 + self.component_size / _MOMENTS_PER_EXPONENTIAL)

    def resolution(self, n_nodes: int, n_rows: float) -> float:
        """The gain in log-likelihood that is not worth another iteration on so many nodes.

        It is a small share of what noise adds, and a larger one where the rows are hardly more
        than the parameters, since such gains do not carry over to new rows.
        """
        share = _NOISE_SHARE + _CROWDED_SHARE * min(self.size / n_rows, 1)
        return min(share * self.size, self.cost(n_nodes) / _COST_OF_A_UNIT)

    def pack(self, estimates: Estimates, *, settled: bool = False) -> np.ndarray:
        """Make vectors, with the prior's diagonal at its best if `settled`."""
        mixtures = self.constrain(estimates.mixtures)
        others = [np.log(estimates.dofs)] if self.heavy else []
        if self.prior:
            precisions = Gaussians.factor(mixtures, self.algebra).precisions
            others.insert(0, self.prior.first_diagonal(precisions, settled=settled))
        return _pack(mixtures, *others)

    def unpack(self, points: np.ndarray) -> Estimates:
        stack = (len(points), self.n_components)
        own = (self.n_columns,) * len(self.algebra.axes)
        means_end = self.n_components * (1 + self.n_columns)
        mixtures = Mixture(
            self.weights(points),
            points[:, self.n_components : means_end].reshape(*stack, self.n_columns),
            points[:, means_end : self._diagonal.start].reshape(*stack, *own),
        )
        log_dofs = np.clip(points[:, -1], *tails.LOG_DOF_LIMITS)
        return Estimates(mixtures, np.exp(log_dofs) if self.heavy else np.full(len(points), np.inf))

    def weights(self, points: np.ndarray) -> np.ndarray:
        logs = points[:, : self.n_components]
        weights = np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), _LEAST_LOG_WEIGHT))
        return weights / weights.sum(axis=1, keepdims=True)

    def constrain(self, mixtures: Mixture) -> Mixture:
        covariances = self.algebra.clip(mixtures.covariances)
        return self.fixed.impose(Mixture(mixtures.weights, mixtures.means, covariances))

    def maximise(
        self, moments: Moments, covariances: np.ndarray, centre: np.ndarray
    ) -> tuple[Mixture, np.ndarray]:
        """The M step, and the share of the rows that each covariance rests on.

        Without a prior, empty components keep their `covariances`, and `centre` is not used.
        """
        algebra = self.algebra
        empty = np.maximum(_LEAST_SHARE - moments.shares, 0)
        shares = moments.shares + empty
        weights = shares / shares.sum(axis=-1, keepdims=True)
        shifts = moments.first / shares[..., None]
        means = moments.centres + shifts
        scatters = moments.second + algebra.per_matrix(empty) * covariances
        scatters = scatters / algebra.per_matrix(shares) - algebra.outer(shifts, shifts)
        if self.fixed.means:
            misses = means - self.fixed.impose(Mixture(weights, means, scatters)).means
            scatters += algebra.outer(misses, misses)
        scatters += self.ridge
        if self.prior:
            covariances, counts = self.prior.posterior(scatters, weights, centre)
            information = counts / self.prior.n_rows
        else:
            covariances, information = self.covariance_type.pool(scatters, weights), weights
        return self.constrain(Mixture(weights, means, covariances)), information

    def em_map(self, expectation: Expectation) -> Map:
        return partial(self._iterate, expectation)

    @property
    def _diagonal(self) -> slice:
        """Where a vector holds the prior's diagonal."""
        entries = self.n_columns ** len(self.algebra.axes)
        start = self.n_components * (1 + self.n_columns + entries)
        return slice(start, start + (self.prior.diagonal_size if self.prior else 0))

    def _iterate(self, expectation: Expectation, points: np.ndarray) -> Update:
        algebra, prior, estimates = self.algebra, self.prior, self.unpack(points)
        current = self.constrain(estimates.mixtures)
        gaussians = doubted = Gaussians.factor(current, algebra)
        precisions, centre_covariance = gaussians.precisions, current.covariances[:, 0]
        others, other_steps, other_gradients = [], [], []
        log_prior: np.ndarray | float = 0.0
        if prior:
            log_diagonal = points[:, self._diagonal].clip(-_MOST_LOG_DIAGONAL, _MOST_LOG_DIAGONAL)
            centre = prior.centre(precisions, log_diagonal)
            doubts, log_prior = prior.variational_terms(gaussians)
            log_prior = (log_prior + centre.log_density) / prior.n_rows
            discounted = replace(current, weights=current.weights * np.exp(doubts))
            doubted, centre_covariance = replace(gaussians, mixture=discounted), centre.covariance
            slopes = -np.expm1(-centre.log_diagonal_step) * prior.diagonal_weight / 2
            others.append(log_diagonal)
            other_steps.append(centre.log_diagonal_step)
            other_gradients.append(slopes / prior.n_rows)
        if self.heavy:
            log_dofs = np.log(estimates.dofs)
            objectives, moments, scale_shares = tails.heavy_expectation(
                expectation, doubted.mixture, log_dofs
            )
            step, slope = tails.dof_step(log_dofs, scale_shares)
            others.append(log_dofs)
            other_steps.append(step)
            other_gradients.append(slope)
        else:
            objectives, moments = expectation(doubted)
        following, information = self.maximise(moments, current.covariances, centre_covariance)

        # The gradient is the step times the complete-data information.
        shifts = following.means - current.means
        changes = following.covariances - current.covariances
        by_covariances = algebra.product(algebra.product(precisions, changes), precisions)
        gradients = _stack(
            following.weights - current.weights,
            algebra.apply(precisions, (moments.shares[..., None] * shifts)[..., None]),
            by_covariances * algebra.per_matrix(information / 2),
            *other_gradients,
        )
        steps = _stack(np.log(following.weights / current.weights), shifts, changes, *other_steps)
        # A component that spans a far outlier has a covariance too thin for its digits.
        conditions = np.vecdot(
            algebra.variances(precisions), algebra.variances(current.covariances)
        )
        errors = _ROUNDING * np.vecdot(information, conditions)
        return Update(_pack(current, *others), objectives + log_prior, steps, gradients, errors)


def _pack(mixtures: Mixture, *others: np.ndarray) -> np.ndarray:
    log_weights = np.log(np.maximum(mixtures.weights, np.finfo(float).tiny))
    return _stack(log_weights, mixtures.means, mixtures.covariances, *others)


def _stack(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate([part.reshape(len(part), part.size // len(part)) for part in parts], 1)

"""The M step, and one EM iteration as a map for the solvers.

Coordinates are whitened and covariances include the kernel, so none may fall below the identity.
"""

from dataclasses import dataclass

import numpy as np

from skdsmle.distributions.gaussians import Gaussians, n_monomials
from skdsmle.distributions.mixture import Mixture
from skdsmle.mixture.covariance_types import CovarianceType
from skdsmle.mixture.expectation import Expectation, LaplaceExpectation, Moments, TiedExpectation
from skdsmle.mixture.given import Given
from skdsmle.smoothing.nodes import Nodes
from skdsmle.solvers.fixed_point import Map, Update

_LEAST_SHARE = 1e-14  # under this a component is empty, and keeps its place
_COLLAPSE_GAIN = 1.75  # for a row alone in its component, per column: -log(0.03) / 2


@dataclass(frozen=True)
class Model:
    """The mixtures that may be fitted, and their layout as the solvers' vectors."""

    n_components: int
    n_columns: int
    covariance_type: CovarianceType
    fixed: Given
    smoothed: bool = True

    @property
    def component_size(self) -> int:
        """The number of moments that each component has of its own."""
        kind = self.covariance_type
        return 1 + self.n_columns if kind.tied else n_monomials(kind.algebra, self.n_columns)

    def expectation(
        self, nodes: Nodes, tol: float, n_threads: int, *, laplace: bool = False
    ) -> Expectation:
        """The E step that suits this model."""
        kind = self.covariance_type
        step = LaplaceExpectation if laplace else TiedExpectation if kind.tied else Expectation
        return step(nodes, kind.algebra, tol, n_threads)

    def cost(self, n_nodes: int) -> float:
        """The work of one iteration, in evaluations of a small component at a node."""
        return self.n_components * n_nodes * (1 + self.component_size / 100)

    def pack(self, mixture: Mixture) -> np.ndarray:
        return _stack(
            np.log(np.maximum(mixture.weights, 1e-300)), mixture.means, mixture.covariances
        )

    def unpack(self, points: np.ndarray) -> Mixture:
        stack = (len(points), self.n_components)
        end = self.n_components * (1 + self.n_columns)
        own = (self.n_columns,) * len(self.covariance_type.algebra.axes)
        return Mixture(
            self.weights(points),
            points[:, self.n_components : end].reshape(*stack, self.n_columns),
            points[:, end:].reshape(*stack, *own),
        )

    def weights(self, points: np.ndarray) -> np.ndarray:
        logs = points[:, : self.n_components]
        weights = np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -100))
        return weights / weights.sum(axis=1, keepdims=True)

    def handicap(self, points: np.ndarray, n_rows: float, *, sampled: bool) -> np.ndarray:
        """About what components gain by having too few rows to fill their covariances.

        On a sample of the rows, the small components that chance makes are no use either.
        """
        kind, weights = self.covariance_type, self.weights(points)
        if kind.tied:
            return np.zeros(len(points))
        needed = 2 * self.n_columns + 2 if kind.shape == "full" else 4
        # Where even equal shares would be too few, only a lopsided fit is held against.
        filled = weights * n_rows / min(needed, n_rows / self.n_components / 2)
        gains = _COLLAPSE_GAIN * self.n_columns * weights * np.maximum(1 - filled, 0)
        if sampled:
            gains += self.component_size / n_rows * np.maximum(1 - filled / 8, 0)
        return gains.sum(axis=1)

    def collapsed(self, points: np.ndarray) -> np.ndarray:
        """Whether each mixture has a variance at or near the floor."""
        eigenvalues = self.covariance_type.algebra.eigenvalues(self.unpack(points).covariances)
        free = ~self.fixed.mask(self.n_components)[2]
        return eigenvalues[:, free].min(axis=(-2, -1), initial=np.inf) < 2

    def constrain(self, mixture: Mixture) -> Mixture:
        covariances = self.covariance_type.algebra.clip(mixture.covariances)
        return self.fixed.impose(Mixture(mixture.weights, mixture.means, covariances))

    def maximise(self, moments: Moments, covariances: np.ndarray) -> Mixture:
        """The M step. Empty components keep their `covariances`."""
        algebra = self.covariance_type.algebra
        empty = np.maximum(_LEAST_SHARE - moments.shares, 0)
        shares = moments.shares + empty
        weights = shares / shares.sum(axis=-1, keepdims=True)
        shifts = moments.first / shares[..., None]
        means = moments.centres + shifts
        scatter = moments.second + algebra.per_matrix(empty) * covariances
        scatter = scatter / algebra.per_matrix(shares) - algebra.outer(shifts, shifts)
        if self.fixed.means:
            misses = means - self.fixed.impose(Mixture(weights, means, scatter)).means
            scatter += algebra.outer(misses, misses)
        return self.constrain(Mixture(weights, means, self.covariance_type.pool(scatter, weights)))

    def em_map(self, expectation: Expectation) -> Map:
        algebra = self.covariance_type.algebra

        def apply(points: np.ndarray) -> Update:
            current = self.constrain(self.unpack(points))
            gaussians = Gaussians.factor(current, algebra)
            objectives, moments = expectation(gaussians)
            following = self.maximise(moments, current.covariances)
            # The gradient is the step times the complete-data information.
            precisions = gaussians.precisions
            weighted = precisions * algebra.per_matrix(np.maximum(moments.shares, _LEAST_SHARE))
            shifts = following.means - current.means
            changes = following.covariances - current.covariances
            gradients = _stack(
                following.weights - current.weights,
                algebra.apply(weighted, shifts[..., None]),
                algebra.product(algebra.product(weighted, changes), precisions) / 2,
            )
            steps = _stack(np.log(following.weights / current.weights), shifts, changes)
            # A component that spans a far outlier has a covariance too thin for its digits.
            conditions = np.vecdot(
                algebra.variances(precisions), algebra.variances(current.covariances)
            )
            errors = 1e-15 * np.vecdot(current.weights, conditions)
            return Update(self.pack(current), objectives, steps, gradients, errors)

        return apply


def _stack(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)

"""The E step: the objective, and each component's moments, for a stack of mixtures."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from skdsmle.core.algebra import Full
from skdsmle.core.threads import map_blocks
from skdsmle.distributions.gaussians import Gaussians, monomials, n_monomials, normalise
from skdsmle.smoothing.laplace import local_laplace
from skdsmle.smoothing.nodes import Nodes

_BLOCK = 2**18  # numbers in a block's largest array
_CACHE = 2**22  # monomials that are worth keeping between iterations

Sums = list[np.ndarray]


@dataclass(frozen=True)
class Moments:
    """Each component's share of the weight, and its weighted sums about `centres`."""

    centres: np.ndarray
    shares: np.ndarray
    first: np.ndarray
    second: np.ndarray


class Expectation:
    """The E step on fixed nodes, by the fastest arithmetic whose error stays under `tol`.

    Where little cancels, the step is two matrix products with the nodes' monomials, in single
    precision if that is enough. Otherwise each component is centred before it is squared.
    """

    def __init__(self, nodes: Nodes, algebra: Full, tol: float, n_threads: int = 1) -> None:
        self.nodes, self.algebra, self.tol = nodes, algebra, tol
        self._n_threads, self._n_columns = n_threads, len(nodes.centres)
        self._n_monomials = n_monomials(algebra, self._n_columns)
        self._cached: dict[type, tuple[np.ndarray, np.ndarray]] = {}

    def __call__(self, gaussians: Gaussians) -> tuple[np.ndarray, Moments]:
        means = gaussians.mixture.means
        dtype = self._precision(gaussians.cancellation, means[..., 0].size)
        if dtype is None:
            objectives, *sums = self._add_up(
                lambda span: self._centred_sums(gaussians, *self.nodes.block(span)),
                self.nodes.spans(max(_BLOCK // means.size, 256)),
            )
            return objectives, Moments(means, *sums)

        objectives, raw = self._monomial_sums(gaussians.coefficients, means.shape[:-1], dtype)
        return objectives, self._centre(raw, means)

    def _monomial_sums(self, exact: np.ndarray, stack: tuple[int, ...], dtype: type) -> Sums:
        """The objectives, and each component's weighted sums of the monomials."""
        coefficients: np.ndarray = exact.astype(dtype)

        def sums_of(features: np.ndarray, weights: np.ndarray) -> Sums:
            terms = (coefficients @ features).reshape(*stack, -1)
            log_density = normalise(terms, weights.astype(dtype), least=-40.0)
            return [log_density @ weights, features @ terms.reshape(len(coefficients), -1).T]

        objectives, raw = self._over_monomials(sums_of, dtype, len(coefficients))
        # Rounding the coefficients shifts all nodes alike, so it does not average out: undo it.
        shifts = np.vecdot(exact - coefficients, raw.T)
        return [objectives + shifts.reshape(stack).sum(axis=-1), raw.T.reshape(*stack, -1)]

    def _features(self, points: np.ndarray, dtype: type) -> np.ndarray:
        return monomials(points, self.algebra, dtype)

    def given(self, responsibilities: np.ndarray) -> Moments:
        """The moments under given responsibilities, for nodes that have no offsets."""
        points, weighted = self.nodes.centres, responsibilities * self.nodes.weights
        shares = weighted.sum(axis=-1)
        means = weighted @ points.T / np.maximum(shares, 1e-300)[..., None]
        # No covariance is below the kernel's, which bounds the cancellation.
        if np.abs(points).max() < 1e6 and self._monomials_pay(shares.size):
            width = n_monomials(self.algebra, len(points))
            (raw,) = self._add_up(
                lambda span: [weighted[..., span] @ monomials(points[:, span], self.algebra).T],
                self.nodes.spans(max(_BLOCK // width, 256)),
            )
            return self._centre(raw, means)

        def second(span: slice) -> Sums:
            deviations = points[:, span] - means[..., None]
            return [self.algebra.scatter(deviations * weighted[..., None, span], deviations)]

        spans = self.nodes.spans(max(_BLOCK // means.size, 256))
        return Moments(means, shares, np.zeros_like(means), *self._add_up(second, spans))

    def _monomials_pay(self, n_components: int) -> bool:
        """Whether the monomials cost less than each component's own deviations."""
        return self._n_monomials <= min(4 * n_components + 8, 32) * self._n_columns

    def _precision(self, cancellation: float, n_components: int) -> type | None:
        if not self._monomials_pay(n_components):
            return None
        # Errors in single precision are independent between nodes.
        allowed = min(10 * self.tol * np.sqrt(len(self.nodes)), 1e-2)
        if self.tol > 1e-8 and 1e-7 * cancellation < allowed:
            return np.float32
        return np.float64 if 1e-15 * cancellation < max(self.tol, 1e-10) else None

    def _over_monomials(
        self, sums_of: Callable[[np.ndarray, np.ndarray], Sums], dtype: type, n_components: int
    ) -> Sums:
        size = max(_BLOCK // max(n_components, self._n_monomials // 8), 256)
        if self._n_monomials * len(self.nodes) > _CACHE:

            def fresh(span: slice) -> Sums:
                points, weights = self.nodes.block(span)
                return sums_of(self._features(points, dtype), weights)

            return self._add_up(fresh, self.nodes.spans(size))
        if dtype not in self._cached:
            points, weights = self.nodes.arrays()
            self._cached[dtype] = self._features(points, dtype), weights
        features, weights = self._cached[dtype]
        spans = [slice(start, start + size) for start in range(0, len(weights), size)]
        return self._add_up(lambda span: sums_of(features[:, span], weights[span]), spans)

    def _add_up(self, sums_of: Callable[[slice], Sums], spans: list[slice]) -> Sums:
        results = map_blocks(sums_of, spans, self._n_threads)
        totals = [part.astype(np.float64) for part in next(results)]
        for sums in results:
            for total, part in zip(totals, sums, strict=True):
                total += part
        return totals

    def _centre(self, raw: np.ndarray, means: np.ndarray) -> Moments:
        shares, linear = raw[..., 0], raw[..., 1 : self._n_columns + 1]
        first = linear - shares[..., None] * means
        second = self.algebra.from_products(raw[..., self._n_columns + 1 :], self._n_columns)
        cross = self.algebra.outer(means, (linear + first) / 2)
        return Moments(means, shares, first, second - (cross + self.algebra.transpose(cross)))

    def _centred_sums(self, gaussians: Gaussians, points: np.ndarray, weights: np.ndarray) -> Sums:
        deviations = gaussians.deviations(points)
        terms = gaussians.log_terms(deviations)
        log_density = normalise(terms, weights, least=-200.0)
        weighted = deviations * terms[..., None, :]
        second = self.algebra.scatter(weighted, deviations)
        return [log_density @ weights, terms.sum(axis=-1), weighted.sum(axis=-1), second]


class TiedExpectation(Expectation):
    """With one covariance the products cancel from the responsibilities, so they are summed once.

    Each component gets its share of that sum. Only the pooled second moments are right.
    """

    def __init__(self, nodes: Nodes, algebra: Full, tol: float, n_threads: int = 1) -> None:
        super().__init__(nodes, algebra, tol, n_threads)
        self._n_monomials = 1 + self._n_columns

        def second(span: slice) -> Sums:
            points, weights = nodes.block(span)
            return [algebra.scatter(points * weights, points)]

        (total,) = self._add_up(second, nodes.spans(_BLOCK // self._n_columns))
        self._products = algebra.to_products(total) / algebra.to_products(np.ones_like(total))

    def _features(self, points: np.ndarray, dtype: type) -> np.ndarray:
        return np.vstack([np.ones_like(points[:1]), points], dtype=dtype)

    def _monomial_sums(self, exact: np.ndarray, stack: tuple[int, ...], dtype: type) -> Sums:
        linear, quadratic = np.hsplit(exact, [self._n_monomials])
        objectives, raw = super()._monomial_sums(linear, stack, dtype)
        objectives += (quadratic @ self._products).reshape(stack)[..., 0]
        shares = raw[..., :1] / raw[..., :1].sum(axis=-2, keepdims=True)
        return [objectives, np.concatenate([raw, shares * self._products], axis=-1)]


class LaplaceExpectation(Expectation):
    """The local Laplace objective, with its gradient written as moments.

    The M step of those moments is no EM step. It is the gradient step in EM's metric, within the
    model's constraints, which is what the quasi-Newton ascent needs.
    """

    def _monomials_pay(self, n_components: int) -> bool:
        return False

    def _centred_sums(self, gaussians: Gaussians, points: np.ndarray, weights: np.ndarray) -> Sums:
        algebra, precisions = self.algebra, gaussians.precisions
        deviations = gaussians.deviations(points)
        laplace = local_laplace(
            gaussians.log_terms(deviations),
            -algebra.apply(precisions, deviations),
            -algebra.variances(precisions).sum(axis=-1, keepdims=True),
        )
        shares = laplace.by_log_terms * weights
        weighted = deviations * shares[..., None, :]
        pulls = laplace.by_gradients * weights
        cross = algebra.scatter(weighted / 2 + pulls, deviations)
        spread = algebra.per_matrix(2 * laplace.by_laplacians @ weights)
        second = cross + algebra.transpose(cross) + spread * algebra.identity(len(points))
        first = (weighted + pulls).sum(axis=-1)
        return [laplace.value @ weights, shares.sum(axis=-1), first, second]

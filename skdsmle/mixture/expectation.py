"""The E step: the objective, and each component's moments, for a stack of mixtures."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaln

from skdsmle.core.algebra import Full
from skdsmle.core.threads import map_blocks
from skdsmle.distributions.gaussians import Gaussians, monomials, n_monomials, normalise
from skdsmle.smoothing.laplace import local_laplace
from skdsmle.smoothing.nodes import Nodes

_BLOCK = 2**18  # numbers in a block's largest array
_CACHE = 2**22  # monomials that are worth keeping between iterations
_LEAST_NODES = 256  # in a block, under which the calls cost more than the arithmetic
_SPEEDUP = 4  # of a matrix product over a pass through a component's deviations
_WIDEST = 32  # monomials for each column, past which they no longer stay in cache
_SINGLE, _DOUBLE = 1e-7, 1e-15  # relative errors of a sum in each precision
_LEAST_ERROR, _MOST_ERROR = 1e-10, 1e-2  # in a log density: always harmless, and never
_START_ERROR = 1.0  # kernel variances, by which a starting covariance may be off
# Smaller responsibilities would make subnormal products, which are slow.
LEAST_LOG, _LEAST_SINGLE_LOG = -200.0, -40.0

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
                self._spans(means.size),
            )
            return objectives, Moments(means, *sums)

        objectives, raw = self._monomial_sums(gaussians.coefficients, means.shape[:-1], dtype)
        return objectives, self._centre(raw, means)

    def _monomial_sums(self, exact: np.ndarray, stack: tuple[int, ...], dtype: type) -> Sums:
        """The objectives, and each component's weighted sums of the monomials."""
        coefficients: np.ndarray = exact.astype(dtype)

        def sums_of(features: np.ndarray, weights: np.ndarray) -> Sums:
            terms = (coefficients @ features).reshape(*stack, -1)
            log_density = normalise(terms, weights.astype(dtype), least=_LEAST_SINGLE_LOG)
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
        means = weighted @ points.T / np.maximum(shares, np.finfo(float).tiny)[..., None]
        # No covariance is below the kernel's, which bounds the cancellation.
        reach = np.abs(points).max() ** 2
        if reach * _DOUBLE < _START_ERROR and self._monomials_pay(shares.size):
            dtype = np.float32 if reach * _SINGLE < _START_ERROR else np.float64
            rows = weighted.reshape(shares.size, -1).astype(dtype)
            (raw,) = self._add_up(
                lambda span: [rows[:, span] @ monomials(points[:, span], self.algebra, dtype).T],
                self._spans(n_monomials(self.algebra, len(points))),
            )
            return self._centre(raw.reshape(*shares.shape, -1), means)

        def second(span: slice) -> Sums:
            deviations = points[:, span] - means[..., None]
            return [self.algebra.scatter(deviations * weighted[..., None, span], deviations)]

        spans = self._spans(means.size)
        return Moments(means, shares, np.zeros_like(means), *self._add_up(second, spans))

    def _spans(self, width: int) -> list[slice]:
        """Blocks of nodes that each take `width` numbers."""
        return self.nodes.spans(max(_BLOCK // width, _LEAST_NODES))

    def _monomials_pay(self, n_components: int) -> bool:
        """Whether the monomials cost less than each component's own deviations."""
        return self._n_monomials <= min(_SPEEDUP * (n_components + 2), _WIDEST) * self._n_columns

    def _precision(self, cancellation: float, n_components: int) -> type | None:
        if not self._monomials_pay(n_components):
            return None
        # Errors in single precision are independent between nodes.
        allowed = min(10 * self.tol * np.sqrt(len(self.nodes)), _MOST_ERROR)
        if self.tol > _SINGLE / 10 and _SINGLE * cancellation < allowed:
            return np.float32
        return np.float64 if _DOUBLE * cancellation < max(self.tol, _LEAST_ERROR) else None

    def _over_monomials(
        self, sums_of: Callable[[np.ndarray, np.ndarray], Sums], dtype: type, n_components: int
    ) -> Sums:
        size = max(_BLOCK // max(n_components, self._n_monomials // 8), _LEAST_NODES)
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
        log_density = normalise(terms, weights, least=LEAST_LOG)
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


class StudentExpectation(Expectation):
    """The E step of t components, which have the covariances as their scale matrices.

    Each node counts for less in the sums, but not in the shares, the farther out it lies. Those
    are the moments at which normal components would have the same gradient.
    """

    def __init__(self, nodes: Nodes, algebra: Full, tol: float, dof: float) -> None:
        super().__init__(nodes, algebra, tol)
        self._dof, self._power = dof, (dof + self._n_columns) / 2
        log_ratio = gammaln(self._power) - gammaln(dof / 2)
        self._log_peak = float(log_ratio - self._n_columns / 2 * np.log(dof / 2))

    def __call__(self, gaussians: Gaussians) -> tuple[np.ndarray, Moments]:
        means = gaussians.mixture.means
        dtype = self._precision(gaussians.cancellation, means[..., 0].size)
        if dtype is None:
            return super().__call__(gaussians)
        peaks: np.ndarray = gaussians.log_peaks[..., None].astype(dtype)
        coefficients: np.ndarray = gaussians.coefficients.astype(dtype)

        def sums_of(features: np.ndarray, weights: np.ndarray) -> Sums:
            terms = (coefficients @ features).reshape(*means.shape[:-1], -1)
            objectives, shares = self._discount(terms, peaks, weights.astype(dtype))
            return [objectives, shares, terms.reshape(len(coefficients), -1) @ features.T]

        objectives, shares, raw = self._over_monomials(sums_of, dtype, len(coefficients))
        moments = self._centre(raw.reshape(*shares.shape, -1), means)
        return objectives, replace(moments, shares=shares)

    def _centred_sums(self, gaussians: Gaussians, points: np.ndarray, weights: np.ndarray) -> Sums:
        deviations = gaussians.deviations(points)
        terms = gaussians.log_terms(deviations)
        sums = self._discount(terms, gaussians.log_peaks[..., None], weights)
        weighted = deviations * terms[..., None, :]
        return [*sums, weighted.sum(axis=-1), self.algebra.scatter(weighted, deviations)]

    def _discount(self, terms: np.ndarray, peaks: np.ndarray, weights: np.ndarray) -> Sums:
        """Overwrite a normal's log terms with the nodes' weights. Return objectives and shares."""
        stretches = np.maximum(peaks - terms, 0)
        stretches += self._dof / 2
        stretches /= self._power
        np.log(stretches, out=terms)
        terms *= -self._power
        terms += peaks
        log_density = normalise(terms, weights, least=_LEAST_SINGLE_LOG)
        shares = terms.sum(axis=-1)
        terms /= stretches
        offset = self._log_peak - self._power * np.log(2 * self._power / self._dof)
        return [log_density.astype(np.float64) @ weights + offset * weights.sum(), shares]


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
        slopes = laplace.by_gradients * weights
        cross = algebra.scatter(weighted / 2 + slopes, deviations)
        spread = algebra.per_matrix(2 * laplace.by_laplacians @ weights)
        second = cross + algebra.transpose(cross) + spread * algebra.identity(len(points))
        first = (weighted + slopes).sum(axis=-1)
        return [laplace.value @ weights, shares.sum(axis=-1), first, second]

"""The neighbours of a mixture: split a component, merge two, or found one where the fit is poor."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import entr

from skdsmle.core.algebra import Full
from skdsmle.core.rows import slices
from skdsmle.distributions.gaussians import Gaussians, normalise
from skdsmle.distributions.mixture import Mixture
from skdsmle.mixture import tails
from skdsmle.mixture.expectation import LEAST_LOG
from skdsmle.mixture.starts import ranks
from skdsmle.smoothing.nodes import Nodes

_N_MERGES = 3  # pairs that single moves consider
_FELT = 1e-3  # a node with less than this of its component's typical weight does not shape a cut
_POWER_STEPS = 4
_WIDEST_CORE = 8  # heavy tails beyond this scale hold strays, which would steer every cut
_MISFIT_SHARE, _MOST_MISFITS = 0.05, 512  # the nodes among which a new component is sought
_N_NEIGHBOURS, _REACH = 4, 1.5  # that make a spot, and how far past them a newcomer reaches
_N_BINS = 32  # of equal weight. A range is the bins below some edge, or a few in the middle
_STARTS, _STOPS = np.transpose(
    [(0, stop) for stop in range(1, _N_BINS)]
    + [(start, start + width) for width in [1, 3] for start in range(1, _N_BINS - width)]
)
_TINY = np.finfo(float).tiny


@dataclass(frozen=True)
class _Cuts:
    """Ways to cut one component in two, as masks of the nodes, and the gain that each promises."""

    masks: np.ndarray
    gains: np.ndarray


class Neighbourhood:
    """The moves from one smoothed mixture, as responsibilities for nodes that have no offsets.

    With the nodes in the data's `columns`, cuts are also sought in each of those, which is costly.
    """

    def __init__(
        self, mixture: Mixture, dof: float, nodes: Nodes, columns: np.ndarray | None
    ) -> None:
        self._columns = columns
        self._mixture, self._algebra = mixture, mixture.algebra
        self._points, self._weights = nodes.centres, nodes.weights
        identity = self._algebra.identity(len(self._points))
        normals = tails.expanded(mixture, dof, identity)
        terms_of = Gaussians.factor(normals, self._algebra).row_terms()
        blocks = slices(len(nodes), normals.means.size // 16 + 1)
        terms = np.hstack([terms_of(self._points.T[block]) for block in blocks])
        self._log_densities = normalise(terms, least=LEAST_LOG)
        if np.isfinite(dof):
            by_scale = terms.reshape(len(mixture), len(tails.SCALES), -1)
            terms = by_scale[:, tails.SCALES <= _WIDEST_CORE].sum(axis=1)
        self._owners = terms

    @property
    def least_loss(self) -> float:
        """The objective that the cheapest merge loses."""
        return float(self._merges[1][0])

    def larger(self, n_moves: int, least_gain: float) -> list[np.ndarray]:
        """One component more: the most promising splits that promise enough, and a newcomer."""
        gains = _discounted(self._cuts)
        ranking = np.argsort(-gains, axis=None, kind="stable")[: (gains >= least_gain).sum()]
        moves = []
        for owner, cut in zip(*np.divmod(ranking[:n_moves], gains.shape[1]), strict=True):
            moves.append(_split(self._owners, owner, self._cuts[owner].masks[cut]))
        return [*moves, self._with_newcomer(self._owners)]

    def smaller(self) -> list[np.ndarray]:
        """One component fewer: the cheapest merges."""
        return [_merged(self._owners, pair) for pair in self._merges[0][:_N_MERGES]]

    def rearranged(self, n_moves: int) -> list[np.ndarray]:
        """As many components: the splits that best repay a merge's loss, and a newcomer."""
        pairs, losses = (values[:_N_MERGES] for values in self._merges)
        options = []
        for pair, loss in zip(pairs, np.maximum(losses, 0), strict=True):
            merged = _merged(self._owners, pair)
            cuts = [self._cuts[owner] for owner in range(len(self._owners)) if owner not in pair]
            cuts.append(self._cut(merged[-1]))
            promises = _discounted(cuts) - loss
            # Cutting a merged pair again mostly regains what the merge lost, and no more.
            promises[-1] = -loss
            for (owner, cut), promise in np.ndenumerate(promises):
                options.append((promise, merged, owner, cuts[owner].masks[cut]))
        options.sort(key=lambda option: -option[0])
        moves = [_split(merged, owner, mask) for _, merged, owner, mask in options[:n_moves]]
        return [*moves, self._with_newcomer(_merged(self._owners, pairs[0]))]

    def exchanged(self) -> list[np.ndarray]:
        """One move that makes every merge whose loss another component's split would repay."""
        gains = np.array([each.gains.max() for each in self._cuts])
        result, is_free = self._owners.copy(), np.ones(len(gains), dtype=bool)
        for pair, loss in zip(*self._merges, strict=True):
            if not is_free[pair].all():
                continue
            is_free[pair] = False
            owner = np.argmax(gains * is_free)
            # A split's promise is low where it matters, so the first exchange is tried anyway.
            if not is_free[owner] or (gains[owner] < loss and is_free.sum() < len(gains) - 2):
                break
            is_free[owner], cuts = False, self._cuts[owner]
            result[pair[0]] += result[pair[1]]
            result[pair[1]] = result[owner] * cuts.masks[cuts.gains.argmax()]
            result[owner] -= result[pair[1]]
        return [result]

    @cached_property
    def _cuts(self) -> list[_Cuts]:
        return [self._cut(owner) for owner in self._owners]

    def _cut(self, owner: np.ndarray) -> _Cuts:
        return _cuts(self._algebra, self._points, self._columns, self._weights * owner)

    @cached_property
    def _merges(self) -> tuple[np.ndarray, np.ndarray]:
        return _merges(self._mixture, self._owners, self._weights)

    def _with_newcomer(self, owners: np.ndarray) -> np.ndarray:
        """Give a new component the spot where poorly fitted nodes crowd most beyond the fit.

        A rare cluster has too little weight to draw a cut towards it.
        """
        algebra, mixture = self._algebra, self._mixture
        size = int(_MISFIT_SHARE * len(self._weights)) + 1
        misfits = np.argsort(self._log_densities, kind="stable")[:size]
        whitener = algebra.inverse(algebra.root(mixture.covariances[mixture.weights.argmax()]))
        points = algebra.apply(whitener, self._points[:, misfits]).T
        stride = -(-size // _MOST_MISFITS)
        sample, fitted = points[::stride], self._log_densities[misfits[::stride]]
        distances, rank = cdist(sample, sample), min(_N_NEIGHBOURS, len(sample) - 1)
        radii = np.partition(distances, rank, axis=1)[:, rank]
        expected = np.where(distances <= radii[:, None], fitted, -np.inf).max(axis=1)
        spot = np.argmin(expected + len(self._points) * np.log(radii + _TINY))
        members = np.zeros(len(self._weights))
        members[misfits] = np.linalg.norm(points - sample[spot], axis=1) <= _REACH * radii[spot]
        return np.vstack([owners * (1 - members), members])


def _split(owners: np.ndarray, owner: int, mask: np.ndarray) -> np.ndarray:
    result = np.vstack([owners, owners[owner] * mask])
    result[owner] -= result[-1]
    return result


def _merged(owners: np.ndarray, pair: np.ndarray) -> np.ndarray:
    """Replace two components by one, which comes last."""
    return np.vstack([np.delete(owners, pair, axis=0), owners[pair].sum(axis=0)])


def _discounted(cuts: list[_Cuts]) -> np.ndarray:
    """The gains by component and cut. The first cut of a component tells more than its second."""
    gains = np.array([each.gains for each in cuts])
    return gains / (1 + 2 * np.argsort(np.argsort(-gains, axis=1), axis=1))


def _merges(
    mixture: Mixture, responsibilities: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs that are cheapest to make one, in order, and the objective that each loses."""
    algebra, shares = mixture.algebra, mixture.weights
    means, covariances = mixture.means, mixture.covariances

    def volumes(matrices: np.ndarray) -> np.ndarray:
        return np.log(algebra.variances(algebra.root(algebra.clip(matrices)))).sum(axis=-1)

    own = shares * volumes(covariances) + entr(shares)
    all_pairs = np.transpose(np.triu_indices(len(shares), 1))
    hard_losses = np.empty(len(all_pairs))
    for block in slices(len(all_pairs), covariances[0].size):
        first, second = all_pairs[block].T
        totals, gaps = shares[first] + shares[second], means[second] - means[first]
        part = algebra.per_matrix(shares[first] / totals)
        merged = part * covariances[first] + (1 - part) * (
            covariances[second] + part * algebra.outer(gaps, gaps)
        )
        hard_losses[block] = totals * volumes(merged) + entr(totals) - own[first] - own[second]
    likeliest = np.argsort(hard_losses, kind="stable")[: 2 * len(shares)]
    pairs = all_pairs[likeliest]
    # A pair that shares nodes also loses the entropy of that sharing.
    losses = hard_losses[likeliest]
    for place, pair in enumerate(pairs):
        own_shares = responsibilities[pair]
        both = np.flatnonzero(own_shares.min(axis=0) > _FELT**2)
        own_shares = own_shares[:, both]
        losses[place] += (entr(own_shares).sum(axis=0) - entr(own_shares.sum(axis=0))) @ weights[
            both
        ]
    cheapest = np.argsort(losses, kind="stable")
    return pairs[cheapest], losses[cheapest]


def _column_cut(columns: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The range of one column whose inside and outside gain most as normals, and that gain.

    It finds what no moment shows: a spike, or a heap of zeros at the foot of a long tail.
    """
    values, bins = columns - (columns @ weights)[:, None], ranks(columns, weights) * _N_BINS
    bins = bins.astype(np.intp)
    cells = (bins + 1 + (_N_BINS + 1) * np.arange(len(values))[:, None]).ravel()
    sums = [
        np.bincount(cells, each.ravel(), len(values) * (_N_BINS + 1))
        for each in [np.tile(weights, len(values)), weights * values, weights * values**2]
    ]
    below = np.reshape(sums, (3, len(values), -1)).cumsum(axis=2)
    totals, inside = below[..., -1:], below[..., _STOPS] - below[..., _STARTS]
    shares, first, second = np.stack([inside, totals - inside], axis=1)
    shares = np.maximum(shares, _FELT)
    variances = np.maximum(second / shares - (first / shares) ** 2, 1)
    gains = (shares * np.log(shares**2 * np.maximum(totals[2], 1) / variances)).sum(axis=0) / 2
    column, place = np.unravel_index(gains.argmax(), gains.shape)
    return (_STARTS[place] <= bins[column]) & (bins[column] < _STOPS[place]), max(gains.max(), 0)


def _cuts(
    algebra: Full, points: np.ndarray, columns: np.ndarray | None, weights: np.ndarray
) -> _Cuts:
    """Cut across the longest, the flattest and the most skewed axis, two radii and a column."""
    share = weights.sum()
    near = np.flatnonzero(weights >= _FELT * weights @ weights / share)
    weights = weights[near] / weights[near].sum()
    own = points.take(near, axis=1)
    own -= (own @ weights)[:, None]
    root = algebra.root(algebra.clip(algebra.scatter(own * weights, own)))
    own = algebra.apply(algebra.inverse(root), own)
    radii = np.einsum("ij,ij->j", own, own)

    skewed = own @ (radii * weights)
    if algebra.diagonal:
        flattest = np.eye(1, len(own), ((own * own) ** 2 @ weights).argmin())[0]
        # Correlation, which a diagonal component cannot hold, shows where it should be cut.
        longest = own[:, radii.argmax()]
        for _ in range(_POWER_STEPS):
            longest = own @ (longest @ own * weights)
    else:
        longest = np.linalg.eigh(root.T @ root).eigenvectors[:, -1]
        flattest = np.linalg.eigh((own * (radii * weights)) @ own.T).eigenvectors[:, 0]
    axes = np.array([longest, flattest, skewed][: 3 if len(own) > 1 else 1])
    along = axes / (np.linalg.norm(axes, axis=1, keepdims=True) + _TINY) @ own
    squares = along * along
    variance = np.maximum(squares @ weights, np.finfo(float).eps)
    skewness = (squares * along) @ weights / variance**1.5
    kurtosis = (squares * squares) @ weights / variance**2 - 3
    # The first terms of the divergence from a normal (Edgeworth), damped where they are large.
    gains = skewness**2 / 12 + np.minimum(kurtosis, 0) ** 2 / 48
    gains += np.maximum(variance - 1 - np.log(variance), 0) / 2
    normal_moment = len(own) * (len(own) + 2)
    excess = radii**2 @ weights / normal_moment - 1
    gains = np.r_[gains, np.full(2, max(excess, 0) ** 2 * normal_moment / 16)]

    masks = np.zeros((len(gains), points.shape[1]), dtype=bool)
    masks[:-2, near] = along > np.clip(skewness / 3, -1.5, 1.5)[:, None]
    logs = np.log(radii + _TINY)
    inner = logs < logs @ weights
    masks[-2, near] = inner
    masks[-1, near] = logs * (weights @ inner) < logs @ (weights * inner)
    gains = np.log1p(4 * gains) / 4
    if columns is None:
        return _Cuts(masks, share * gains)
    by_column = np.zeros(points.shape[1], dtype=bool)
    by_column[near], gain = _column_cut(columns.take(near, axis=1), weights)
    return _Cuts(np.vstack([masks, by_column]), share * np.r_[gains, gain])

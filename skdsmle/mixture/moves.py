"""Ways out of a local optimum: merge two components, and split one."""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from skdsmle.core.algebra import Full
from skdsmle.core.rows import slices
from skdsmle.distributions.gaussians import Gaussians, normalise
from skdsmle.distributions.mixture import Mixture
from skdsmle.smoothing.nodes import Nodes

_N_MERGES = 4


@dataclass(frozen=True)
class _Splits:
    """Ways to cut one component in two, as masks of the nodes, and the gain that each promises."""

    masks: np.ndarray
    gains: np.ndarray


class Neighbourhood:
    """The moves from one mixture, as responsibilities for nodes that have no offsets."""

    def __init__(
        self, mixture: Mixture, algebra: Full, nodes: Nodes, rng: np.random.Generator
    ) -> None:
        gaussians = Gaussians.factor(mixture, algebra)
        self._points = nodes.centres
        terms_of, blocks = gaussians.row_terms(), slices(len(nodes), mixture.means.size // 4 + 1)
        self._responsibilities = np.hstack([terms_of(self._points.T[block]) for block in blocks])
        normalise(self._responsibilities, least=-200.0)
        self._pairs, self._losses = _merges(mixture, algebra, self._responsibilities, nodes.weights)
        # The merged components follow the present ones.
        merged = self._responsibilities[self._pairs].sum(axis=1)
        self._owners = np.vstack([self._responsibilities, merged])
        self._splits = [
            _splits(algebra, self._points, nodes.weights * owner, rng) for owner in self._owners
        ]

    @property
    def least_loss(self) -> float:
        """The objective that the cheapest merge loses."""
        return float(self._losses[0])

    def best(self, n_moves: int) -> np.ndarray:
        """The moves whose split promises most beyond what their merge loses."""
        gains = np.array([split.gains for split in self._splits])
        # The first cut of a component tells more than its second.
        gains /= 1 + 2 * np.argsort(np.argsort(-gains, axis=1), axis=1)
        promise = gains - np.maximum(self._losses, 0)[:, None, None]
        # Cutting a merged pair again mostly regains what the merge lost, and no more.
        merges = np.arange(len(self._pairs))
        promise[merges, len(self._responsibilities) + merges] = -np.abs(self._losses)[:, None]
        return self._moves(promise, n_moves)

    def at_random(self, n_moves: int, rng: np.random.Generator) -> np.ndarray:
        """Random merges and splits, and shakes that share some nodes among all components."""
        shape = (len(self._pairs), len(self._owners), len(self._splits[0].gains))
        n_shakes = n_moves // 2
        rates = rng.uniform(0.02, 0.6, (n_shakes, 1, 1))
        loose = rng.random((n_shakes, 1, self._responsibilities.shape[1])) < rates
        shakes = np.where(loose, 1 / len(self._responsibilities), self._responsibilities)
        return np.concatenate([self._moves(rng.random(shape), n_moves - n_shakes), shakes])

    def _moves(self, promise: np.ndarray, n_moves: int) -> np.ndarray:
        """Make the moves with the highest `promise`, which is indexed by merge, owner and cut."""
        n_components = len(self._responsibilities)
        is_open = np.c_[np.ones((len(self._pairs), n_components)), np.eye(len(self._pairs))] > 0
        np.put_along_axis(is_open, self._pairs, False, axis=1)
        promise[~is_open] = -np.inf
        ranking = np.argsort(-promise, axis=None, kind="stable")[: np.isfinite(promise).sum()]
        chosen = np.transpose(np.unravel_index(ranking[:n_moves], promise.shape))
        moves = np.repeat(self._responsibilities[None], len(chosen), axis=0)
        for move, (merge, owner, cut) in zip(moves, chosen, strict=True):
            kept, freed = self._pairs[merge]
            move[kept] = self._owners[n_components + merge]
            move[freed] = self._owners[owner] * self._splits[owner].masks[cut]
            move[owner if owner < n_components else kept] -= move[freed]
        return moves


def _merges(
    mixture: Mixture, algebra: Full, responsibilities: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs that are cheapest to replace by one component, and the objective each loses."""
    shares, means, covariances = mixture.weights, mixture.means, mixture.covariances

    def volumes(matrices: np.ndarray) -> np.ndarray:
        return np.log(algebra.variances(algebra.root(algebra.clip(matrices)))).sum(axis=-1)

    own = shares * volumes(covariances) + entr(shares)
    hard_losses = np.empty((len(shares), len(shares)))
    for first, share in enumerate(shares):
        totals, gaps = share + shares, means - means[first]
        part = algebra.per_matrix(share / totals)
        merged = part * covariances[first] + (1 - part) * (
            covariances + part * algebra.outer(gaps, gaps)
        )
        hard_losses[first] = totals * volumes(merged) + entr(totals) - own - own[first]
    np.fill_diagonal(hard_losses, np.inf)
    partners = np.argsort(hard_losses, axis=1)[:, : min(2, len(shares) - 1)]
    pairs = np.c_[np.repeat(np.arange(len(shares)), partners.shape[1]), partners.ravel()]
    pairs = np.unique(np.sort(pairs, axis=1), axis=0)
    # A pair that shares nodes also loses the entropy of that sharing.
    entropies = entr(responsibilities) @ weights
    shared = entropies[pairs].sum(axis=1) - entr(responsibilities[pairs].sum(axis=1)) @ weights
    losses = hard_losses[pairs[:, 0], pairs[:, 1]] + shared
    cheapest = np.argsort(losses, kind="stable")[:_N_MERGES]
    return pairs[cheapest], losses[cheapest]


def _splits(
    algebra: Full, points: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> _Splits:
    """Cut along the longest, the most skewed, the flattest and a random axis, and into shells."""
    share = weights.sum()
    near = np.flatnonzero(weights >= 1e-3 * weights.mean())
    weights = weights[near] / weights[near].sum()
    own = points.take(near, axis=1)
    mean = own @ weights
    own -= mean[:, None]
    covariance = algebra.clip(algebra.scatter(own * weights, own))
    root = algebra.root(covariance)
    whitener = algebra.inverse(root)
    own = algebra.apply(whitener, own)
    radii = np.einsum("ij,ij->j", own, own)

    if algebra.diagonal:
        longest = np.eye(1, len(own), int(covariance.argmax()))[0]
        flattest = np.eye(1, len(own), ((own * own) ** 2 @ weights).argmin())[0]
    else:
        longest = np.linalg.eigh(root.T @ root).eigenvectors[:, -1]
        flattest = np.linalg.eigh((own * (radii * weights)) @ own.T).eigenvectors[:, 0]
    axes = np.array([longest, flattest, own @ (radii * weights), rng.standard_normal(len(own))])
    if algebra.diagonal:
        # Correlation, which a diagonal component cannot hold, shows where it should be cut.
        for _ in range(4):
            axes[3] = own @ (axes[3] @ own * weights)
            axes[3] /= np.linalg.norm(axes[3]) + 1e-300
    axes /= np.linalg.norm(axes, axis=1, keepdims=True) + 1e-300
    along = axes @ own
    squares = along * along
    variance = np.maximum(squares @ weights, 1e-12)
    skewness = (squares * along) @ weights / variance**1.5
    kurtosis = (squares * squares) @ weights / variance**2 - 3
    # The first terms of the divergence from a normal (Edgeworth), damped where they are large.
    gains = skewness**2 / 12 + np.minimum(kurtosis, 0) ** 2 / 48
    gains += np.maximum(variance - 1 - np.log(variance), 0) / 2
    n_columns = len(own)
    excess = radii**2 @ weights / (n_columns * (n_columns + 2)) - 1
    gains = np.r_[gains, max(excess, 0) ** 2 * n_columns * (n_columns + 2) / 16]

    masks = np.zeros((len(gains), points.shape[1]), dtype=bool)
    masks[:-1, near] = along > np.clip(skewness / 3, -1.5, 1.5)[:, None]
    masks[-1, near] = radii < np.exp(np.log(radii + 1e-300) @ weights)
    return _Splits(masks, share * np.log1p(4 * gains) / 4)

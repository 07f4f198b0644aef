"""Starting partitions of the nodes, as responsibilities of shape (components, nodes)."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.cluster import kmeans_plusplus

from skdsmle.core.algebra import Full
from skdsmle.core.rows import slices, systematic_sample
from skdsmle.smoothing.nodes import Nodes

INIT_PARAMS = ("auto", "kmeans", "k-means++", "random", "random_from_data")
_MOST_LLOYD_STEPS = 10
_SETTLED = 2e-3  # the share of the weight that still changes sides when k-means gives way to EM
_LEAST_LEAVES = 256  # of Ward's tree, which costs their square
_LEAVES_PER_COMPONENT = 24
_MOST_LEAVES = 2048
_SINGLE_REACH = 300  # sds from the origin, within which single precision tells the nearest centre
_ROUNDING = 1e-9  # keeps every rank under 1


@dataclass(frozen=True)
class Partitions:
    """Partitions of nodes that have no offsets, in three metrics.

    Whitening by the covariance within clusters, `local`, hides clusters that show as correlation.
    Standardising the `columns` of the data hides those behind it. The columns'
    ranks lose the gaps, but are not led by long tails.
    """

    nodes: Nodes
    algebra: Full
    local: np.ndarray
    columns: np.ndarray
    typical_count: int
    _coordinates: dict[int, np.ndarray] = field(default_factory=dict)
    _trees: dict[int, np.ndarray] = field(default_factory=dict)

    def __call__(
        self, n_components: int, method: str, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Yield partitions without end. Under "auto", the first in each metric is Ward's."""
        weights = self.nodes.weights
        if method == "auto":
            for metric in range(self.n_metrics):
                points = self._in_metric(metric)
                if metric not in self._trees:
                    self._trees[metric] = linkage(points.T[self._leaves], "ward")
                labels = fcluster(self._trees[metric], n_components, "maxclust") - 1
                members = labels == np.arange(n_components)[:, None]
                sizes = np.maximum(members.sum(axis=1, keepdims=True), 1)
                yield _lloyd(points, weights, members @ points.T[self._leaves] / sizes)
        for turn in count():
            points = self._in_metric(turn % self.n_metrics)
            if method == "random":
                yield rng.dirichlet(np.ones(n_components), len(weights)).T
            elif method == "random_from_data":
                yield nearest(points, rng.choice(points.T, n_components, p=weights / weights.sum()))
            else:
                seeds, _ = kmeans_plusplus(
                    points.T, n_components, sample_weight=weights, random_state=rng.integers(2**32)
                )
                n_steps = 0 if method == "k-means++" else _MOST_LLOYD_STEPS
                yield _lloyd(points, weights, seeds, n_steps)

    @property
    def n_metrics(self) -> int:
        return 3 if len(self.columns) > 1 else 1

    def _in_metric(self, metric: int) -> np.ndarray:
        """The nodes in the coordinates of one metric."""
        if metric not in self._coordinates:
            algebra, weights = self.algebra, self.nodes.weights
            if metric == 0:
                columns = self.columns - (self.columns @ weights)[:, None]
                points = columns / np.sqrt(columns**2 @ weights)[:, None]
            elif metric == 1:
                whitener = algebra.inverse(algebra.root(self.local))
                points = algebra.apply(whitener, self.nodes.centres)
            else:
                points = ranks(self.columns, weights)
            self._coordinates[metric] = points
        return self._coordinates[metric]

    @cached_property
    def _leaves(self) -> np.ndarray:
        """A sample of the nodes, with the outermost in each coordinate."""
        points, weights = self.nodes.centres, self.nodes.weights
        size = np.clip(_LEAVES_PER_COMPONENT * self.typical_count, _LEAST_LEAVES, _MOST_LEAVES)
        picks = systematic_sample(np.cumsum(weights), max(size, 4 * self.typical_count))[0]
        return np.unique(np.r_[picks, points.argmin(axis=1), points.argmax(axis=1)])


def ranks(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The share of the weight that lies below each value in its column."""
    order, result = np.argsort(columns, axis=1), np.empty_like(columns)
    ordered = weights[order] / (weights.sum() * (1 + _ROUNDING))
    np.put_along_axis(result, order, np.cumsum(ordered, axis=1) - ordered / 2, axis=1)
    return result


def nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Give each point to its nearest centre, or in equal parts to several that coincide."""
    closeness = centres @ points
    closeness -= np.vecdot(centres, centres)[:, None] / 2
    labels = (closeness == closeness.max(axis=0)).astype(points.dtype)
    labels /= labels.sum(axis=0)
    return labels


def _lloyd(
    points: np.ndarray, weights: np.ndarray, centres: np.ndarray, n_steps: int = _MOST_LLOYD_STEPS
) -> np.ndarray:
    """Weighted k-means, whose steps cost far less than EM's. scikit-learn's is slow to call."""
    labels, weighted = np.full(len(weights), -1), points * weights
    is_compact = np.abs(points).max() < _SINGLE_REACH
    rows = np.c_[points.T, np.ones(len(weights))].astype(np.float32 if is_compact else np.float64)
    blocks = list(slices(len(weights), len(centres)))
    for _ in range(n_steps):
        planes = np.c_[centres, np.vecdot(centres, centres) / -2].T.astype(rows.dtype)
        labels, earlier = (
            np.hstack([(rows[block] @ planes).argmax(axis=1) for block in blocks]),
            labels,
        )
        sizes = np.bincount(labels, weights, len(centres))[:, None]
        sums = np.transpose([np.bincount(labels, column, len(centres)) for column in weighted])
        centres = np.divide(sums, sizes, out=centres, where=sizes > 0)
        if weights @ (labels != earlier) < _SETTLED:
            break
    return nearest(points, centres)

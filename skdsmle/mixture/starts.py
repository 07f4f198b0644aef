"""Starting partitions of the nodes, as responsibilities of shape (starts, components, nodes)."""

import numpy as np

from skdsmle.smoothing.kernel import Kernel
from skdsmle.smoothing.nodes import Nodes

INIT_PARAMS = ("auto", "kmeans", "k-means++", "random", "random_from_data")
_LLOYD_STEPS = 8


def partitions(
    nodes: Nodes,
    kernel: Kernel,
    n_components: int,
    n_starts: int,
    method: str,
    rng: np.random.Generator,
) -> np.ndarray:
    """Make `n_starts` partitions by `method`; "auto" mixes seedings and metrics."""
    points, weights = nodes.centres, nodes.weights
    if method == "random":
        return rng.dirichlet(np.ones(n_components), (n_starts, len(weights))).transpose(0, 2, 1)
    views = [points]
    if not kernel.diagonal and len(points) > 1:
        # Whitening hides clusters that show as correlation; standardising hides those behind it.
        views.insert(0, kernel.root / np.sqrt(np.diag(kernel.covariance))[:, None] @ points)
    greedy, n_steps = method != "random_from_data", _LLOYD_STEPS * (method in {"auto", "kmeans"})
    stacks = []
    for place, view in enumerate(views[:n_starts]):
        count = len(range(place, n_starts, len(views)))
        n_trials = np.full(count, 2 + int(np.log(n_components)) if greedy else 0)
        steps = np.full(count, n_steps)
        if method == "auto":
            # k-means leads most seeds to one partition, so every second start goes without it.
            n_trials[1::2], steps[1::2] = 0, 0
        seeds = _seeds(view, weights, n_components, n_trials, rng)
        stacks.append(_lloyd(view, weights, seeds, steps))
    return np.concatenate(stacks)


def nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Give each point to its nearest centre, or in equal parts to several that coincide."""
    closeness = centres @ points
    closeness -= np.vecdot(centres, centres)[..., None] / 2
    labels = (closeness == closeness.max(axis=-2, keepdims=True)).astype(points.dtype)
    labels /= labels.sum(axis=-2, keepdims=True)
    return labels


def _seeds(
    points: np.ndarray,
    weights: np.ndarray,
    n_components: int,
    n_trials: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Greedy k-means++ for all starts at once. A start with no trials draws by weight alone."""
    seeds = points.T[_draw(weights[None], len(n_trials) * n_components, rng)]
    seeds = seeds.reshape(len(n_trials), n_components, -1)
    greedy = np.flatnonzero(n_trials)
    if not len(greedy):
        return seeds
    norms = np.einsum("ij,ij->j", points, points)

    def distances(centres: np.ndarray) -> np.ndarray:
        squares = -2 * centres @ points
        squares += norms
        squares += np.vecdot(centres, centres)[..., None]
        return squares

    starts = np.arange(len(greedy))
    closest = distances(seeds[greedy, 0])
    for label in range(1, n_components):
        chances = np.maximum(closest, 1e-12) * weights
        trials = points.T[_draw(chances, n_trials.max(), rng)]
        outcomes = np.minimum(distances(trials), closest[:, None])
        best = (outcomes @ weights).argmin(axis=1)
        seeds[greedy, label], closest = trials[starts, best], outcomes[starts, best]
    return seeds


def _draw(chances: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `size` indices from each row of `chances`."""
    return np.array(
        [row.searchsorted(rng.random(size) * row[-1]) for row in np.cumsum(chances, axis=1)]
    )


def _lloyd(
    points: np.ndarray, weights: np.ndarray, centres: np.ndarray, n_steps: np.ndarray
) -> np.ndarray:
    moving = n_steps > 0
    weighted = (np.vstack([points, np.ones(len(weights))]) * weights).T
    for _ in range(n_steps.max()):
        sums = nearest(points, centres[moving]) @ weighted
        centres[moving] = sums[..., :-1] / np.maximum(sums[..., -1:], 1e-300)
    return nearest(points, centres)

"""The choice of the number of components, by the evidence."""

import numpy as np

from skdsmle.mixture.search import Optima, Search

_PATIENCE = 2  # numbers of components past the best, after which an open-ended count stops

Path = dict[int, Optima]


def best_count(path: Path) -> int:
    return max(path, key=lambda count: path[count].merit)


def find_path(whole: Search) -> tuple[Path, Search]:
    """Find the best optimum for each count, on growing samples and at last on all the nodes."""
    samples = whole.samples()
    search = next(samples)
    path = latest = _explore(search)
    while search.can_grow(best_count(latest) + 1):
        search = next(samples)
        latest = _extend(search, path, best_count(latest))
        path = path | latest
    final, last = ({}, whole) if search.sampled else (dict(latest), search)
    favourite = best_count(latest)
    # With the favourite first, the others can be given up as soon as they cannot catch it.
    for count in sorted(path.keys() - final.keys(), key=lambda count: abs(count - favourite)):
        final[count] = last.race(path[count].points[:1], count, _best_merit(final))
    return dict(sorted(final.items())), last


def _best_merit(path: Path) -> float:
    return max((optima.merit for optima in path.values()), default=-np.inf)


def _splits(search: Search, parent: Optima, least_gain: float) -> np.ndarray:
    moves = search.neighbourhood(parent).larger(search.n_moves(parent.model), least_gain)
    return search.moved(parent, moves)


def _explore(search: Search) -> Path:
    """Count upwards from fresh partitions, each optimum lending its splits to the next."""
    path: Path = {}
    for count in search.options.component_counts:
        splits = [_splits(search, path[count - 1], 0)] if count - 1 in path else []
        # What a sample cannot support gets another chance on the next, so it need not converge.
        target = _best_merit(path) if search.sampled else -np.inf
        path[count] = search.from_partitions(count, splits, target)
        if search.options.open_ended and count - best_count(path) >= _PATIENCE:
            break
    # The best count, and the one below it, may do better with a merge of the next.
    for count in sorted(path, reverse=True):
        if count > 1 and count + 1 in path and best_count(path) in {count, count + 1}:
            parent = path[count + 1]
            starts = search.moved(parent, search.neighbourhood(parent).smaller())
            path[count] = search.best([path[count], search.race(starts, count, path[count].merit)])
    return path


def _extend(search: Search, earlier: Path, lowest: int) -> Path:
    """Count upwards from the best count of a smaller sample, since more rows support no fewer."""
    path: Path = {}
    for count in search.options.component_counts:
        if count < lowest:
            continue
        starts = [earlier[count].points[:1]] if count in earlier else []
        if count - 1 in path:
            parent = path[count - 1]
            starts.append(_splits(search, parent, search.chance_gain(parent.model) / 2))
        path[count] = search.race(np.vstack(starts), count, _best_merit(path))
        if count > best_count(path):
            break
    return path

"""Censored rows, merged into groups whose number does not grow with theirs."""

import numpy as np

from skdsmle.disparity.univariate.column import MOST_ROWS, Column
from skdsmle.distributions.spans import Spans

_ENTRY_WIDENING = 4  # of the groups of entries, which multiply those of the bounds


def grouped(
    spans: Spans, weights: np.ndarray, column: Column
) -> tuple[Spans, np.ndarray, np.ndarray]:
    """Each group's mean ends and weight, and each row's group. Few rows merge only if equal."""
    keys, has_weight = spans.is_exact.astype(np.int64), weights > 0
    ends = [spans.lower, spans.upper, spans.entry]
    for own, widening in zip(ends, [1, 1, _ENTRY_WIDENING], strict=True):
        finite = np.flatnonzero(np.isfinite(own))
        if not len(finite):
            continue
        values = own[finite]
        if len(column.values) <= MOST_ROWS:
            places = np.unique(values, return_inverse=True)[1]
        else:
            places = np.floor(column.places(values) / widening).astype(np.int64)
            # The outermost values stay alone, as an end of the support may rest on them.
            places += (values == column.values[-1]).astype(int) - (values == column.values[0])
        keys *= np.ptp(places) + 2
        keys[finite] += places - places.min() + 1
    distinct = np.unique(keys[has_weight])
    labels = np.searchsorted(distinct, keys).clip(max=len(distinct) - 1)
    counts = np.bincount(labels, weights)
    used = slice(None) if has_weight.all() else has_weight
    shares = (weights / counts[labels])[used]
    means = np.array([np.bincount(labels[used], own[used] * shares) for own in ends])
    return Spans(*(means.round() if column.family.discrete else means)), counts, labels

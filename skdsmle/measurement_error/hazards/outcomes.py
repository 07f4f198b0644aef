"""Survival times: reading them, and scoring risks against them."""

from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from skdsmle.core.reading import read_table


def read_outcomes(y: Any, n_rows: int) -> np.ndarray:
    """Two columns: the time, and 1 for an event. A record array's event is its boolean field."""
    if fields := getattr(getattr(y, "dtype", None), "names", None):
        y = structured_to_unstructured(
            y[sorted(fields, key=lambda name: y.dtype[name].kind == "b")]
        )
    if np.shape(y) != (n_rows, 2):
        raise ValueError(
            f"y must have two columns, the time and the event, for each of the {n_rows} rows; got "
            f"the shape {np.shape(y)}."
        )
    outcomes = read_table(y, "y")
    if not np.isin(outcomes[:, 1], [0, 1]).all():
        raise ValueError(
            "The second column of y must be 1 or true for an event, and 0 or false for a censored "
            f"time; it has the values {np.unique(outcomes[:, 1])[:5].tolist()}."
        )
    if outcomes[:, 0].min() < 0:
        raise ValueError(f"y has the negative time {outcomes[:, 0].min():g}.")
    return outcomes


def concordance(outcomes: np.ndarray, risks: np.ndarray, weights: np.ndarray) -> float:
    """Harrell's share of comparable pairs in which the earlier event has the higher risk.

    A row that is censored at an event's time outlived it. Tied risks count a half.
    """
    times, events = outcomes.T
    stages = 2 * np.unique(times, return_inverse=True)[1] + (events == 0)
    ranks = np.unique(risks, return_inverse=True)[1]
    order, n_ranks = np.argsort(ranks, kind="stable"), ranks.max() + 1
    stages, ranks, weights = stages[order], ranks[order], weights[order]
    failing = weights * events[order]
    agreeing = n_pairs = 0.0
    # Each pair is counted at the highest bit in which its two stages differ.
    for bit in range(int(stages.max()).bit_length()):
        groups, is_later = stages >> (bit + 1), (stages >> bit) % 2 == 1
        keys, firsts = groups * n_ranks + ranks, groups[~is_later] * n_ranks
        later = np.argsort(keys[is_later], kind="stable")
        sums, ordered = np.r_[0, np.cumsum(weights[is_later][later])], keys[is_later][later]
        own = keys[~is_later]
        bounds = np.searchsorted(ordered, [firsts, own, own + 1, firsts + n_ranks])
        start, below, through, end = sums[bounds]
        agreeing += failing[~is_later] @ ((below + through) / 2 - start)
        n_pairs += failing[~is_later] @ (end - start)
    if not n_pairs:
        raise ValueError("No event in y comes before another row's time, so no pair can be ranked.")
    return agreeing / n_pairs

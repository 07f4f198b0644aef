"""The nonparametric estimate from rows that are censored in any way, or entered late."""

import numpy as np

from skdsmle.distributions.spans import Spans

_TOL = 1e-7  # on the cdf
_MAX_ITER = 1000


def turnbull(spans: Spans, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values that have mass, of which the last may be infinite, and those masses.

    It is Turnbull's (1976) self-consistent estimate: Kaplan and Meier's under right censoring, and
    the weights' own shares for exact rows. An interval's mass is put at an upper end.
    """
    atoms = np.unique(spans.upper)
    first = np.searchsorted(atoms, spans.lower, side="right") - spans.is_exact
    # Mass can be moved to an upper end from the one before it, unless some row starts between.
    atoms = atoms[np.unique(first)]
    first = np.searchsorted(atoms, spans.lower, side="right") - spans.is_exact
    past, size = np.searchsorted(atoms, spans.upper, side="right"), len(atoms)
    entered = np.minimum(np.searchsorted(atoms, spans.entry, side="right"), first)
    cdf = np.linspace(0, 1, size + 1)
    for _ in range(_MAX_ITER):
        shares = weights / np.maximum(cdf[past] - cdf[first], _TOL**2)
        steps = np.bincount(first, shares, size + 1) - np.bincount(past, shares, size + 1)
        # Each row that entered late stands for others that were never seen.
        unseen = np.bincount(entered, weights / np.maximum(1 - cdf[entered], _TOL**2), size + 1)
        masses = np.diff(cdf) * (np.cumsum(steps) + unseen.sum() - np.cumsum(unseen))[:-1]
        cdf, before = np.r_[0, np.cumsum(masses)] / masses.sum(), cdf
        if np.abs(cdf - before).max() < _TOL:
            break
    return atoms, np.diff(cdf)

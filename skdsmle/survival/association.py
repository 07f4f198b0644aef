"""Rank correlations of a table of masses whose rows and columns are in order."""

import numpy as np

from skdsmle.survival.tables import tail_sums


def _kendall(table: np.ndarray) -> float:
    """Tau-b, which allows for ties."""
    concordant, discordant = (
        np.vdot(masses, tail_sums(masses)[1:, 1:]) for masses in (table, table[::-1])
    )
    untied = [1 - margin @ margin for margin in (table.sum(axis=1), table.sum(axis=0))]
    return 2 * (concordant - discordant) / np.sqrt(np.prod(untied))


def _spearman(table: np.ndarray) -> float:
    """The correlation of the mid-ranks."""
    standardised = []
    for margin in (table.sum(axis=1), table.sum(axis=0)):
        ranks = np.cumsum(margin) - margin / 2 - 1 / 2
        standardised.append(ranks / np.sqrt(margin @ ranks**2))
    return standardised[0] @ table @ standardised[1]


METHODS = {"kendall": _kendall, "spearman": _spearman}


def rank_correlation(table: np.ndarray, method: str) -> float:
    """Return NaN where a time takes fewer than two values."""
    if min(table.any(axis=1).sum(), table.any(axis=0).sum()) < 2:
        return np.nan
    return float(np.clip(METHODS[method](table / table.sum()), -1, 1))

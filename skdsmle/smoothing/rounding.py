"""How coarsely each column was recorded."""

import numpy as np

from skdsmle.core.rows import Rows

_HEAP_RATIO = 5  # a value this much more frequent than both neighbours is a heap
_ALONE = 2  # a heap so many times its own width from the rest is a value in its own right

# A lattice.
_SHORT_GAP = 0.25  # the quantile of the gaps that is one step, even where most points are empty
_SPAN = (0.1, 0.9)  # the quantiles between which steps are counted, clear of outliers
_OFF_LATTICE = 0.01  # steps, more than float32 or a change of units would move a value
_FINE = 10  # steps between the quartiles
_MOST_STRAYS = 0.1  # of the weight


def rounding_variance(rows: Rows, *, hide_heaps: bool = True) -> np.ndarray:
    """Return, for each column, the kernel variance that hides its rounding and its ties.

    That is a quarter of the squared step, and at most the column's variance. The variance of the
    rounding error, a twelfth, would leave ripples that a model can fit. A robust fit would
    rather see a heap of ties for what it is, and does not `hide_heaps`.
    """
    values, weights = rows.sample.values(), rows.sample.weights
    steps = np.array([_tie_width(column, weights, hide_heaps) for column in values.T])
    centred = values - np.average(values, axis=0, weights=weights)
    floor = np.minimum(steps**2 / 4, np.average(centred**2, axis=0, weights=weights))
    # A column that varies too rarely to do so in the sample is an indicator of that rarity.
    return np.where(np.ptp(values, axis=0) > 0, floor, (rows.high - rows.low) ** 2 / len(values))


def lattice_step(levels: np.ndarray, counts: np.ndarray) -> float:
    """The spacing of a lattice that holds nearly all of some sorted, tied values, or else 0.

    The lattice passes through the most frequent value.
    """
    if len(levels) <= 2 or counts.max() <= 1:
        return 0.0
    pairs = np.minimum(counts[1:], counts[:-1])
    step = np.quantile(np.diff(levels), _SHORT_GAP, weights=pairs, method="inverted_cdf")
    # A span of many steps measures one more exactly than a single gap does.
    span = np.ptp(np.quantile(levels, _SPAN, weights=counts, method="inverted_cdf")) or step
    step = span / max(np.round(span / step), 1)
    places = (levels - levels[counts.argmax()]) / step
    is_stray = np.abs(places - np.round(places)) > _OFF_LATTICE
    return float(step) if counts[is_stray].sum() < _MOST_STRAYS * counts.sum() else 0.0


def fine_step(values: np.ndarray) -> float:
    """The step of a rounding so fine that it leaves only a few ties, or else 0."""
    levels = np.unique(values)
    if not 2 < len(levels) < len(values):
        return 0.0
    gaps = np.diff(levels)
    step, places = gaps.min(), gaps / gaps.min()
    is_fine = _FINE * step < np.ptp(np.quantile(values, [0.25, 0.75]))
    is_whole = np.mean(np.abs(places - np.round(places)) > _OFF_LATTICE) < _MOST_STRAYS
    return float(step) if is_fine and is_whole else 0.0


def _tie_width(column: np.ndarray, weights: np.ndarray, hide_heaps: bool) -> float:
    """The width that a typical tie stands for: the step of any rounding, or more for a heap."""
    levels, labels = np.unique(column, return_inverse=True)
    counts = np.bincount(labels, weights)
    if len(levels) == 1 or counts.max() <= 1:
        return 0.0
    gaps = np.diff(levels)
    radii = np.minimum(np.r_[np.inf, gaps], np.r_[gaps, np.inf])
    neighbours = np.maximum(np.r_[0, counts[:-1]], np.r_[counts[1:], 0])
    heaps = np.flatnonzero(counts > _HEAP_RATIO * neighbours)
    if not hide_heaps:
        counts[heaps], heaps = 1, heaps[:0]
    widths = np.minimum(
        _width_above(levels, counts, heaps),
        _width_above(-levels[::-1], counts[::-1], len(levels) - 1 - heaps),
    )
    radii[heaps] = np.where(np.isfinite(widths), widths, radii[heaps])
    radii[counts <= 1] = 0
    # Weighting by tied pairs lets one large heap speak for its column, and a stray duplicate not.
    return float(np.quantile(radii, 0.5, weights=counts**2, method="inverted_cdf"))


def _width_above(levels: np.ndarray, counts: np.ndarray, heaps: np.ndarray) -> np.ndarray:
    """How far above each heap its rows would reach, if spread as its nearest values are."""
    cumulative = np.cumsum(counts)
    last = len(levels) - 1
    first = np.minimum(heaps + 1, last)

    def width_of(count: np.ndarray) -> np.ndarray:
        reach = np.clip(np.searchsorted(cumulative, cumulative[heaps] + count), first, last)
        return np.where(reach > first, levels[reach] - levels[first], np.inf)

    wanted = np.minimum(counts[heaps], (cumulative[-1] - cumulative[heaps]) / 2)
    few = np.sqrt(wanted) + 1
    near = width_of(few)
    alone = levels[first] - levels[heaps] > _ALONE * near
    return np.where(alone, near, np.minimum(width_of(wanted), near * (wanted + 1) / few))

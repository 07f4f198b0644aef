"""Weighted rows in an order that depends on neither their input order nor their units."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

BLOCK = 2**16  # numbers in one temporary array, so that it stays in cache
SAMPLE_SIZE = 4096  # rows from which the scale and the dependent columns are estimated
_LEAST_BLOCK = 64  # items, under which the loop would cost more than the cache saves
_PHASE = np.sqrt(0.2)  # irrational, so that picks stay off the boundaries between whole weights


def slices(n_items: int, width: int) -> Iterator[slice]:
    """Cut `n_items`, of `width` numbers each, into blocks."""
    step = max(BLOCK // width, _LEAST_BLOCK)
    return (slice(start, min(start + step, n_items)) for start in range(0, n_items, step))


def systematic_sample(cumulative: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Pick `size` evenly spaced units of weight. Return the items hit, and how often."""
    marks = (np.arange(size) + _PHASE) * (cumulative[-1] / size)
    picks, counts = np.unique(np.searchsorted(cumulative, marks), return_counts=True)
    return picks, counts.astype(np.float64)


@dataclass(frozen=True)
class Rows:
    """The distinct rows `X[index]`, with their frequencies and each column's range."""

    X: np.ndarray
    index: np.ndarray
    weights: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def from_array(cls, X: np.ndarray, weights: np.ndarray | None = None) -> Self:
        """Sort the rows of a C-ordered `X` and merge the equal ones, by index where it is wide."""
        weights = np.ones(len(X)) if weights is None else weights
        if not weights.all():
            X, weights = X[weights > 0], weights[weights > 0]
        weighted = (weights != 1).any()
        if not weighted and X.shape[1] == 1:
            # One column can be sorted itself, which is twice as fast.
            X, index = np.sort(X, axis=0), np.arange(len(X))
            low, high, is_first = X[0], X[-1], np.r_[True, X[1:, 0] != X[:-1, 0]]
        else:
            low, high = _column_range(X)
            index, tied = _sort_by_projection(X, low, high)
            is_first = _first_copies(X, index, tied)
        if weighted:
            weights = weights[index]
        if not is_first.all():
            firsts = np.flatnonzero(is_first)
            index, weights = index[firsts], np.add.reduceat(weights, firsts)
        return cls(X, index, weights, low, high)

    @classmethod
    def labelled(cls, X: np.ndarray, weights: np.ndarray) -> tuple[Self, np.ndarray]:
        """The distinct rows, under positive `weights`, and the place of each row among them."""
        low, high = _column_range(X)
        index, tied = _sort_by_projection(X, low, high)
        is_first, labels = _first_copies(X, index, tied), np.empty(len(X), dtype=np.intp)
        labels[index] = np.cumsum(is_first) - 1
        return cls(X, index[is_first], np.bincount(labels, weights), low, high), labels

    @classmethod
    def in_order(cls, X: np.ndarray, weights: np.ndarray) -> Self:
        """Take rows that were computed from ordered ones as they stand."""
        return cls(X, np.arange(len(X)), weights, *_column_range(X))

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def total(self) -> float:
        """The number of rows that the frequencies stand for."""
        return float(self.weights.sum())

    @cached_property
    def cumulative(self) -> np.ndarray:
        return np.cumsum(self.weights)

    @cached_property
    def sample(self) -> Self:
        """The subsample from which the columns' scales are estimated."""
        return self.thinned(SAMPLE_SIZE)

    def thinned(self, size: int) -> Self:
        """Return at most `size` rows, picked in proportion to their frequencies."""
        if len(self) <= size:
            return self
        picks, counts = systematic_sample(self.cumulative, size)
        return replace(self, index=self.index[picks], weights=counts)

    def values(self, block: slice = slice(None)) -> np.ndarray:
        """Copy out some of the rows, or all."""
        return self.X.take(self.index[block], axis=0)


def _first_copies(X: np.ndarray, index: np.ndarray, tied: np.ndarray) -> np.ndarray:
    """Mark the places in `index` whose row differs from the one before."""
    is_first = np.ones(len(X), dtype=bool)
    for block in slices(len(tied), X.shape[1]):
        pairs = tied[block]
        differs = X.take(index[pairs], axis=0) != X.take(index[pairs + 1], axis=0)
        is_first[pairs + 1] = np.ascontiguousarray(differs.T).any(axis=0)
    return is_first


def _column_range(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low, high = X[0], X[0]
    for block in slices(*X.shape):
        # Reducing a narrow C-ordered array along its first axis is ten times slower.
        columns = np.ascontiguousarray(X[block].T)
        low, high = np.minimum(low, columns.min(axis=1)), np.maximum(high, columns.max(axis=1))
    return low, high


def _sort_by_projection(
    X: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Order the rows along one generic direction. Also list the places that tie with the next."""
    n_rows, n_columns = X.shape
    index_bits = n_rows.bit_length()
    direction = np.random.default_rng(0).random((n_columns,)) + 1
    direction /= direction.sum() * np.where(high - low > 1e-300, high - low, 1.0)
    # Sorting keys that carry the row number in their low bits is three times faster than argsort.
    keys = np.arange(n_rows, dtype=np.int64)
    for block in slices(n_rows, n_columns):
        # Unlike a matrix product, this rounds equal rows alike wherever they stand.
        columns = np.subtract(X[block].T, low[:, None], order="C")
        columns *= direction[:, None]
        position = np.add.reduce(columns) * 2.0 ** (62 - index_bits)
        keys[block] |= position.astype(np.int64) << index_bits
    keys.sort()
    tied = np.flatnonzero((keys[1:] ^ keys[:-1]) < 1 << index_bits)
    keys &= (1 << index_bits) - 1
    return keys, tied

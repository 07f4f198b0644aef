"""The two meanings of `sample_weight`: frequencies, and sampling weights."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from skdsmle.core.parameters import check_option
from skdsmle.core.reading import read_numbers
from skdsmle.core.rows import Rows, systematic_sample

WEIGHT_TYPES = ("auto", "frequency", "sampling")


def check_weights(sample_weight: ArrayLike | None, n_rows: int) -> np.ndarray:
    """Return one finite, non-negative weight for each row, as given. That serves for a mean."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = read_numbers(sample_weight, "sample_weight")
    if weights.shape not in {(), (n_rows,)}:
        raise ValueError(
            f"sample_weight has shape {weights.shape}; give one weight for each of "
            f"the {n_rows} rows."
        )
    if weights.min() < 0:
        raise ValueError(f"Negative values in sample_weight, such as {weights.min():g}.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero; at least one weight must be positive.")
    return np.full(n_rows, weights)


@dataclass(frozen=True)
class Weights:
    """Weights that every fit, rule for h and criterion can read as frequencies.

    Sampling weights are scaled so that they and their squares have one sum, Kish's effective
    number of rows. A weighted log-likelihood then varies as that of so many unweighted rows.

    The sum of `values * x` over independent rows has a variance of `squares` times that of x. So
    `squares` equals `values` for frequencies, and else adds up the squared weights of a row's
    copies. `n_rows` is the number of rows that were observed.
    """

    values: np.ndarray
    squares: np.ndarray
    n_rows: float
    weight_type: str

    @classmethod
    def read(cls, sample_weight: ArrayLike | None, n_rows: int, weight_type: str = "auto") -> Self:
        check_option(weight_type, "weight_type", WEIGHT_TYPES)
        values = check_weights(sample_weight, n_rows)
        is_whole = sample_weight is None or not (values % 1).any()
        if weight_type == "frequency" or (weight_type == "auto" and is_whole):
            if not is_whole:
                # Weights that average under 1, such as shares, would stand for too few rows.
                values /= min(values.sum() / np.count_nonzero(values), 1)
            return cls.frequencies(values)
        values /= values.max()
        values *= values.sum() / (values @ values)
        values[values**2 == 0] = 0  # so that a row has both a weight and a square, or neither
        return cls(values, values**2, float(np.count_nonzero(values)), "sampling")

    @classmethod
    def frequencies(cls, values: np.ndarray) -> Self:
        """Counts, which may be those that a model expects."""
        return cls(values, values, float(values.sum()), "frequency")

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        """The weights of some rows, on the scale of the whole sample."""
        return replace(self, values=self.values[rows], squares=self.squares[rows])

    @property
    def is_sampling(self) -> bool:
        return self.weight_type == "sampling"

    @property
    def total(self) -> float:
        """The sum of the frequencies, or the effective number of rows."""
        return float(self.values.sum())

    def discounted(self, factors: np.ndarray) -> Self:
        """The weights of rows that count in part, or for several."""
        return replace(self, values=self.values * factors, squares=self.squares * factors)

    def summed(self, groups: np.ndarray, n_groups: int) -> Self:
        """The weights of groups of independent rows that are taken as equal."""
        values, squares = (
            np.bincount(groups, own, n_groups) for own in [self.values, self.squares]
        )
        return replace(self, values=values, squares=squares)

    def thinned(self, size: int) -> tuple[np.ndarray, Self]:
        """At most `size` evenly picked rows, with weights under which they stand for all."""
        if len(self.values) <= size:
            return np.arange(len(self.values)), self
        picks, counts = systematic_sample(np.cumsum(self.values), size)
        return picks, self[picks].discounted(counts * self.total / size / self.values[picks])

    def distinct(self, X: np.ndarray) -> tuple[Rows, Self]:
        """The distinct rows of `X` that have weight, in a fixed order, and their weights."""
        X = np.ascontiguousarray(X)
        rows = Rows.from_array(X, self.values)
        squares = Rows.from_array(X, self.squares).weights if self.is_sampling else rows.weights
        return rows, replace(self, values=rows.weights, squares=squares)


def describe_rows(n_rows: float, weight_type: str | None) -> str:
    """Say, for a title, how many rows were fitted and how any weights were read."""
    return f"{n_rows:g} rows" + (f" with {weight_type} weights" if weight_type else "")

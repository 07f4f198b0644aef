"""Rows that are known exactly, or only to lie between two bounds, and their likelihood."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from skdsmle.distributions.families import Family


@dataclass(frozen=True)
class Spans:
    """Values above `lower` and at most `upper`, or exact where those are equal.

    A row could be seen only because its value was above `entry`. An open end is infinite.
    """

    lower: np.ndarray
    upper: np.ndarray
    entry: np.ndarray

    @classmethod
    def exact(cls, values: np.ndarray) -> Self:
        return cls(values, values, np.full(len(values), -np.inf))

    def __len__(self) -> int:
        return len(self.lower)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.lower[rows], self.upper[rows], self.entry[rows])

    def within(self, support: tuple[float, float], discrete: bool) -> Self:
        """Open the bounds that reach past the support, as 0 does in the interval from 0 to 5."""
        low, high = support[0] - discrete, support[1]
        lower = np.where(
            (self.lower <= low) & (self.upper > low) & np.isfinite(self.upper), -np.inf, self.lower
        )
        upper = np.where(
            (self.upper >= high) & (self.lower < high) & np.isfinite(lower), np.inf, self.upper
        )
        return type(self)(lower, upper, np.where(self.entry <= low, -np.inf, self.entry))

    @cached_property
    def is_exact(self) -> np.ndarray:
        return self.lower == self.upper

    @cached_property
    def is_open(self) -> np.ndarray:
        return np.isinf(self.lower) | np.isinf(self.upper)

    @property
    def is_censored(self) -> bool:
        """Whether any row is just a bound, or entered late."""
        return bool(self.is_open.any() or np.isfinite(self.entry).any())

    @cached_property
    def values(self) -> np.ndarray:
        """One value for each row: its middle, or its only finite end."""
        lower = np.where(np.isinf(self.lower), self.upper, self.lower)
        return lower + (np.where(np.isinf(self.upper), lower, self.upper) - lower) / 2

    @cached_property
    def _kinds(self) -> list[np.ndarray]:
        """The rows that are exact, open above, open below, between bounds, and late to enter."""
        above, below = np.isinf(self.upper), np.isinf(self.lower) & np.isinf(self.entry)
        between = ~(self.is_exact | above | below)
        kinds = [self.is_exact, above, below & ~above, between, np.isfinite(self.entry)]
        return [np.flatnonzero(kind) for kind in kinds]

    def log_likelihoods(self, family: Family, params: Mapping[str, Any]) -> np.ndarray:
        """Each row's log density or log probability, for parameters of shape (..., 1)."""
        exact, above, below, between, late = self._kinds
        if len(exact) == len(self) and not len(late):
            return family.log_density(self.lower, params)
        batch = np.broadcast_shapes(*map(np.shape, params.values()))[:-1]
        logs, lower = np.empty((*batch, len(self))), np.maximum(self.lower, self.entry)

        def log_of(chances: np.ndarray, values: np.ndarray) -> np.ndarray:
            if (chances > 0).all():
                return np.log(chances)
            # Where a probability underflows, the density still says which way it would rise.
            densities = np.minimum(family.log_density(values, params), np.log(np.finfo(float).tiny))
            return np.where(chances > 0, np.log(chances), densities)

        with np.errstate(all="ignore"):
            if len(exact):
                logs[..., exact] = family.log_density(self.lower[exact], params)
            if len(above):
                logs[..., above] = log_of(family.sf(lower[above], params), lower[above])
            if len(below):
                logs[..., below] = log_of(family.cdf(self.upper[below], params), self.upper[below])
            if len(between):
                ends = np.r_[lower[between], self.upper[between]]
                under, up_to = np.split(family.cdf(ends, params), 2, axis=-1)
                over, past = np.split(family.sf(ends, params), 2, axis=-1)
                # Each tail is differenced from its own end, to keep its digits.
                chances = np.where(under < 0.5, up_to - under, over - past)
                logs[..., between] = log_of(chances, self.values[between])
            if len(late):
                survival = family.sf(self.entry[late], params)
                logs[..., late] -= np.where(survival > 0, np.log(survival), np.inf)
        return logs

    def tails(self, family: Family, params: Mapping[str, Any]) -> np.ndarray:
        """The chance of a value as low as each row's could be, and of one as high, as two rows."""
        below = family.cdf(self.upper, params)
        above = family.sf(self.lower - (self.is_exact & family.discrete), params)
        if len(late := self._kinds[-1]):
            survival = np.maximum(family.sf(self.entry[late], params), np.finfo(float).tiny)
            below[late] = 1 - family.sf(self.upper[late], params) / survival
            above[late] /= survival
        return np.clip(np.nan_to_num([below, above]), 0, 1)

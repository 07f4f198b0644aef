"""One column's sorted values: their quantiles, their rounding, and the groups that are fitted."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from skdsmle.core.rows import Rows
from skdsmle.distributions.families import Family
from skdsmle.distributions.spans import Spans
from skdsmle.smoothing.rounding import lattice_step

_NORMAL_HALF = 1.349  # the length of a normal's shortest half, in sds
_COARSE = 0.1  # robust sds; rounding that is finer changes no estimate by a part in a thousand

# More distinct values than this are grouped, which moves a scale by a tenth of its standard error.
MOST_ROWS = 1500
_GROUPS_PER_SD = 0.7  # times the fourth root of the rows; far from the median, groups are wider
_LEAST_GROUPED = 10**5  # fewer rows are grouped as finely as so many
_RANK_GROUPS = 64  # more, at even ranks, for where the rows crowd


@dataclass(frozen=True)
class Column:
    """The sorted distinct values of a column, with the running share of the weight.

    If they were rounded, `step` is positive and `anchor` is one of them.
    """

    family: Family
    values: np.ndarray
    weights: np.ndarray
    cumulative: np.ndarray
    n_rows: float
    step: float
    anchor: float

    @classmethod
    def from_rows(cls, rows: Rows, family: Family, name: str) -> Self:
        values, weights = rows.values()[:, 0], rows.weights
        # The rows' order is exact only to a part in 1e12 of the range, which an outlier can fill.
        if (values[1:] < values[:-1]).any():
            order = np.argsort(values)
            values, weights = values[order], weights[order]
        _check_values(values, family, name)
        cumulative = np.r_[0, np.cumsum(weights)]
        cumulative /= cumulative[-1]
        step, anchor = lattice_step(values, weights), values[weights.argmax()]
        return cls(family, values, weights, cumulative, rows.total, step, anchor)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Quantiles on the kernel's scale, with ties spread out towards their neighbours."""
        near = np.searchsorted(self.cumulative, levels)[:, None] + np.arange(-2, 1)
        near = np.unique(np.clip(near, 0, len(self.values) - 1))
        ranks = (self.cumulative[near] + self.cumulative[near + 1]) / 2
        return np.interp(levels, ranks, self.on_kernel_scale(self.values[near]))

    def on_kernel_scale(self, values: np.ndarray) -> np.ndarray:
        """As `Family.forward`, but a value at an end of the support moves just inside it."""
        if not self.family.transformed:
            return values
        (low, high), (first, second), (before, last) = (
            self.family.support,
            self.values[:2],
            self.values[-2:],
        )
        least = first if first > low else low + (second - low) / 4
        most = last if last < high else high - (high - before) / 4
        return self.family.forward(np.clip(values, least, most))

    @cached_property
    def centre_and_spread(self) -> tuple[float, float]:
        """The median, and a robust sd from the shortest half."""
        points = self.quantiles(np.linspace(0.025, 0.975, 39))
        halves = points[20:] - points[:-20]
        return points[19], (halves.min() or np.ptp(points)) / _NORMAL_HALF

    @cached_property
    def shortest_half(self) -> float:
        """The length of the shortest stretch that holds half the rows, in the data's units."""
        points = self.family.backward(self.quantiles(np.linspace(0.025, 0.975, 39)))
        return float((points[20:] - points[:-20]).min() or np.ptp(points))

    @property
    def groups_per_sd(self) -> float:
        return _GROUPS_PER_SD * max(self.n_rows, _LEAST_GROUPED) ** 0.25

    def places(self, values: np.ndarray) -> np.ndarray:
        """Values on a scale on which a group is one unit wide."""
        centre, spread = self.centre_and_spread
        return np.arcsinh((self.on_kernel_scale(values) - centre) / spread) * self.groups_per_sd

    @cached_property
    def group_starts(self) -> np.ndarray:
        """The first value of each group. The least and the greatest stay alone."""
        size = len(self.values)
        if size <= MOST_ROWS:
            return np.arange(size)
        centre, spread = self.centre_and_spread
        low, high = self.places(self.values[[0, -1]])
        steps = np.linspace(low, high, min(int(high - low) + 2, MOST_ROWS)) / self.groups_per_sd
        by_value = np.searchsorted(
            self.values, self.family.backward(centre + spread * np.sinh(steps))
        )
        by_rank = np.searchsorted(self.cumulative, np.arange(_RANK_GROUPS) / _RANK_GROUPS)
        return np.unique(np.minimum(np.r_[0, 1, by_value, by_rank, size], size - 1))

    def locate(self, values: np.ndarray) -> np.ndarray:
        """The group of each value."""
        return np.searchsorted(self.values[self.group_starts[1:]], values, side="right")

    @cached_property
    def groups(self) -> tuple[np.ndarray, np.ndarray]:
        """Each group's mean, and its weight."""
        starts = self.group_starts
        if len(starts) == len(self.values):
            return self.values, self.weights
        weights = np.add.reduceat(self.weights, starts)
        means = np.add.reduceat(self.values * self.weights, starts) / weights
        means = np.clip(means, self.values[starts], self.values[np.r_[starts[1:], 0] - 1])
        return (means.round() if self.family.discrete else means), weights

    def spans(self, values: np.ndarray, *, rounded: bool) -> Spans:
        """What values stand for: with `rounded`, all that would round to them.

        A zero has no density under most positive families, so it always stands for a small value.
        """
        family, halves = self.family, np.zeros(len(values))
        if family.discrete:
            return Spans.exact(values)
        centre, spread = self.centre_and_spread
        if (
            rounded
            and self.step > _COARSE * family.stretch(family.backward(np.array(centre))) * spread
        ):
            halves += self.step / 2
        for end, nearest in zip(family.support, self.values[[1, -2]], strict=True):
            if end in self.values[[0, -1]] and (rounded or not family.has_density_at(end)):
                halves[values == end] = (self.step or abs(nearest - end)) / 2
        return Spans(values - halves, values + halves, np.full(len(values), -np.inf))


def _check_values(values: np.ndarray, family: Family, name: str) -> None:
    label, (low, high) = family.distribution.name, family.support
    if len(values) == 1:
        raise ValueError(f"Column {name!r} is constant: it holds 1 sample, or copies of one.")
    if values[0] < low or values[-1] > high:
        negative = "Negative values in data: " if values[0] < 0 <= low else ""
        mend = "" if family.discrete else ", or free the support with fixed={'loc': None}"
        raise ValueError(
            f"{negative}column {name!r} runs from {values[0]:g} to {values[-1]:g}, but {label} "
            f"lies between {low:g} and {high:g}. Remove those rows{mend}."
        )
    if not family.discrete and len(values) == 2 and (values[0] == low or values[1] == high):
        raise ValueError(
            f"Column {name!r} holds only {values[0]:g} and {values[1]:g}, at the end of the range "
            f"of {label}, which is continuous. Use a discrete family, such as 'bernoulli'."
        )
    if family.discrete and (values != np.round(values)).any():
        raise ValueError(f"Column {name!r} has fractions, but {label} is for whole numbers.")

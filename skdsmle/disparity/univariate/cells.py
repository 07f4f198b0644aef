"""One column counted in cells, so that data and model can be smoothed by one discrete kernel."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.ndimage import gaussian_filter1d

from skdsmle.core.rows import Rows
from skdsmle.distributions.families import Family
from skdsmle.smoothing.rounding import lattice_step

_WINDOW = 40  # robust sds about the median; each tail beyond is one cell
_REACH = 6  # of the kernel, in its sds
MAX_CELLS = 200_000
_CELLS_PER_KERNEL = 4  # in one of its sds; twice as many give the same fit
_CELLS_PER_SD = 8  # at least, so that a wide kernel does not coarsen the data
_UNSMOOTHED_CELLS = 200  # in a robust sd at h = 0, where cells stand in for the density
_UNSMOOTHED_WINDOW = 400  # since the likelihood follows far rows
_NORMAL_HALF = 1.349  # the length of a normal's shortest half, in sds


@dataclass(frozen=True)
class Column:
    """The sorted distinct values of a column, with the running share of the weight.

    If they were rounded, `step` is positive and `anchor` is one of them.
    """

    family: Family
    values: np.ndarray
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
        return cls(family, values, cumulative, rows.total, step, anchor)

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


@dataclass(frozen=True)
class Cells:
    """Cells of equal width on the kernel's scale, with one more at each end for the tails.

    `edges` are in the data's units, and `kernel` is the kernel's sd in cells.
    """

    family: Family
    edges: np.ndarray
    masses: np.ndarray
    kernel: float
    middle: int

    @classmethod
    def of(cls, column: Column, kernel_sd: float, *, round_model: bool) -> Self:
        """Count a column. Rounding is applied to the model too, or else undone in the data."""
        family, (centre, spread) = column.family, column.centre_and_spread
        low, high = column.on_kernel_scale(column.values[[0, -1]])
        reach = (_WINDOW if kernel_sd else _UNSMOOTHED_WINDOW) * spread
        low, high = max(low, centre - reach), min(high, centre + reach)
        if family.discrete:
            # Counts so spread out that few are tied are grouped, or every cell would be an outlier.
            width = max(np.floor(2 * spread / column.n_rows ** (1 / 3)), 1)
            edges, kernel = np.arange(np.floor(low) - 0.5, high + width, width), 0.0
        else:
            width = spread / _UNSMOOTHED_CELLS
            if kernel_sd:
                width = min(kernel_sd / _CELLS_PER_KERNEL, spread / _CELLS_PER_SD)
            margin, kernel = _REACH * kernel_sd + 3 * width, kernel_sd / width
            if (high - low + 2 * margin) / width > MAX_CELLS:
                raise ValueError(
                    f"At this h the fit would need over {MAX_CELLS:,} cells. Use h='auto' or h=0."
                )
            places = np.arange(
                (low - margin - centre) // width, (high + margin - centre) / width + 1
            )
            # An irrational phase keeps the edges off values that tie.
            edges = family.backward(centre + (places + np.sqrt(0.2)) * width)
        edges, below = _count(column, edges, round_model or family.discrete)
        middle = int(np.clip(np.searchsorted(below, 0.5), 0, len(edges) - 1))
        return cls(family, edges, np.maximum(np.diff(np.r_[0, below, 1]), 0), kernel, middle)

    def locate(self, values: np.ndarray) -> np.ndarray:
        """The cell of each value."""
        return np.searchsorted(self.edges, values, side="right")

    def model_masses(self, params: Mapping[str, Any]) -> np.ndarray:
        """Each cell's probability, for parameters of shape (..., 1)."""
        distribution = self.family.distribution
        with np.errstate(all="ignore"):
            # Each tail is differenced from its own end, to keep its digits.
            below = distribution.cdf(self.edges[: self.middle + 1], **params)
            above = distribution.sf(self.edges[self.middle :], **params)
        masses = np.concatenate([np.diff(below, prepend=0), -np.diff(above, append=0)], axis=-1)
        return np.maximum(masses, 0)

    def smooth(self, masses: np.ndarray) -> np.ndarray:
        """Apply the kernel to all but the tails. It is symmetric, and loses no mass."""
        if not self.kernel:
            return masses
        smoothed = masses.copy()
        smoothed[..., 1:-1] = gaussian_filter1d(masses[..., 1:-1], self.kernel, truncate=_REACH)
        return smoothed


def _count(column: Column, edges: np.ndarray, round_model: bool) -> tuple[np.ndarray, np.ndarray]:
    """The edges that the model should use, and the share of the data below each."""
    step, anchor = column.step, column.anchor
    if step and not round_model:
        ends = np.maximum.accumulate((column.values[:, None] + [-step / 2, step / 2]).ravel())
        return edges, np.interp(edges, ends, np.repeat(column.cumulative, 2)[1:-1])
    if step:
        edges = anchor + step * (np.ceil((edges - anchor) / step) - 0.5)
    return edges, column.cumulative[np.searchsorted(column.values, edges)]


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

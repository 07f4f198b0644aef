"""One column counted in cells, so that data and model can be smoothed by one discrete kernel."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.ndimage import gaussian_filter1d

from skdsmle.core.rows import slices
from skdsmle.disparity.univariate.column import Column
from skdsmle.distributions.families import Family

_WINDOW = 40  # robust sds about the median; each tail beyond is one cell
_REACH = 6  # of the kernel, in its sds
MAX_CELLS = 200_000
_CELLS_PER_KERNEL = 4  # in one of its sds; twice as many give the same fit
_CELLS_PER_SD = 8  # at least, so that a wide kernel does not coarsen the data


@dataclass(frozen=True)
class Cells:
    """Cells of equal width on the kernel's scale, with one more at each end for the tails.

    `edges` are in the data's units, and `kernel` is the kernel's sd in cells. On the kernel's scale
    the edges start at `first`.
    """

    family: Family
    edges: np.ndarray
    masses: np.ndarray
    kernel: float
    middle: int
    first: float
    width: float

    @classmethod
    def of(cls, column: Column, kernel_sd: float, *, round_model: bool) -> Self:
        """Count a column. Rounding is applied to the model too, or else undone in the data."""
        family, (centre, spread) = column.family, column.centre_and_spread
        low, high = column.on_kernel_scale(column.values[[0, -1]])
        reach = _WINDOW * spread
        low, high = max(low, centre - reach), min(high, centre + reach)
        if family.discrete:
            # Counts so spread out that few are tied are grouped, or every cell would be an outlier.
            width = max(np.floor(2 * spread / column.n_rows ** (1 / 3)), 1)
            points, kernel = np.arange(np.floor(low) - 0.5, high + width, width), 0.0
        else:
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
            points = centre + (places + np.sqrt(0.2)) * width
        edges, below = _count(column, family.backward(points), round_model or family.discrete)
        middle = int(np.clip(np.searchsorted(below, 0.5), 0, len(edges) - 1))
        masses = np.maximum(np.diff(np.r_[0, below, 1]), 0)
        return cls(family, edges, masses, kernel, middle, points[0], width)

    def locate(self, values: np.ndarray) -> np.ndarray:
        """The cell of each value."""
        cells = np.empty(len(values), dtype=np.intp)
        for block in slices(len(values), 2):
            places = self.family.forward(values[block]) - (self.first - self.width)
            places /= self.width
            cells[block] = np.clip(places, 0, len(self.edges), out=places)
        return cells

    def model_masses(self, params: Mapping[str, Any]) -> np.ndarray:
        """Each cell's probability, for parameters of shape (..., 1)."""
        # Each tail is differenced from its own end, to keep its digits.
        below = self.family.cdf(self.edges[: self.middle + 1], params)
        above = self.family.sf(self.edges[self.middle :], params)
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

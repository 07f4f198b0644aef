"""Marks that several displays make: histograms, clouds of rows, ellipses and surfaces."""

from typing import Any

import numpy as np

from skdsmle.plot.display import Axes

_MOST_POINTS = 5000


def some_rows(weights: np.ndarray, most: int = _MOST_POINTS) -> np.ndarray:
    """The rows that have weight, or where those would hide each other a sample, by weight."""
    rows = np.flatnonzero(weights)
    if len(rows) <= most:
        return rows
    # The first arrivals of exponential clocks are a weighted sample without replacement.
    arrivals = np.random.default_rng(0).exponential(size=len(rows)) / weights[rows]
    return np.sort(rows[np.argpartition(arrivals, most)[:most]])


def draw_rows(
    ax: Axes, points: np.ndarray, weights: np.ndarray, colours: np.ndarray | str, **style: Any
) -> Any:
    """Scatter `some_rows`. Weights set their areas, unless weights already chose the sample."""
    rows = some_rows(weights)
    areas = np.full(len(rows), np.clip(6000 / max(len(rows), 1), 3, 18))
    if 0 < len(rows) == np.count_nonzero(weights):
        areas = np.minimum(areas * weights[rows] / weights[rows].mean(), 300)
    style |= {"color": colours} if isinstance(colours, str) else {"c": colours[rows]}
    return ax.scatter(points[rows, 0], points[rows, 1], s=areas, linewidths=0, **style)


def draw_histogram(
    ax: Axes, values: np.ndarray, weights: np.ndarray, total: float, n_bins: int | None = None
) -> Any:
    """Draw the density of values that are part of a sample of weight `total`."""
    distinct = np.unique(values[weights > 0])
    n_bins = n_bins or int(np.clip(2 * np.sqrt(total), 10, 80))
    # Bins that are whole multiples of the rounding step keep rounded data from looking like a comb.
    step = np.diff(distinct).min() if len(distinct) > 1 else 1.0
    span = np.ptp(distinct) + step
    step = max(step, 1e-9 * span)
    width = step * np.ceil(span / n_bins / step)
    edges = distinct[0] - step / 2 + width * np.arange(np.ceil(span / width - 1e-12) + 1)
    heights = np.histogram(values, edges, weights=weights)[0] / (total * width)
    return ax.stairs(heights, edges, fill=True, color="0.82", label="data")


def ellipse(mean: np.ndarray, covariance: np.ndarray, share: float) -> np.ndarray:
    """The outline that holds this share of a normal in two columns, as two rows."""
    # Going through the correlation keeps the digits of columns whose units are far apart.
    sds = np.sqrt(np.diag(covariance))
    phase = np.arccos(np.clip(covariance[0, 1] / sds[0] / sds[1], -1, 1))
    angles, radius = np.linspace(0, 2 * np.pi, 201), np.sqrt(-2 * np.log1p(-share))
    return mean[:, None] + radius * sds[:, None] * np.cos([angles, angles + phase])


def draw_surface(
    ax: Axes, x: np.ndarray, y: np.ndarray, values: np.ndarray, levels: np.ndarray, label: str
) -> tuple[Any, Any]:
    """Fill the contours of `values`, with one colour step for each level, and add their key."""
    from matplotlib.colors import BoundaryNorm

    contours = ax.contourf(x, y, values, levels=levels, norm=BoundaryNorm(levels, 256))
    return contours, ax.figure.colorbar(contours, ax=ax, label=label, format="%.4g")

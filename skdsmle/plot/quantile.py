"""A fitted distribution against its rows, quantile by quantile."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, expit, logit
from sklearn.base import BaseEstimator

from skdsmle.core.parameters import check_option
from skdsmle.disparity import DSMinDisparity
from skdsmle.distributions.spans import Spans
from skdsmle.distributions.turnbull import turnbull
from skdsmle.plot.display import Artist, Axes, Display, label_axes
from skdsmle.plot.inputs import Column, Fitted
from skdsmle.plot.robust_fit import doubted_rows

_N_LEVELS = 60
_MOST_MARKS = 500
_EXTRAPOLATION = 10  # the return periods run to so many times the length of the record
_REACH = 1.0  # how far the axis follows doubted rows, in heights of the rest of the picture
_NO_MASS = 1e-3  # rows


@dataclass(kw_only=True, eq=False, repr=False)
class QuantileDisplay(Display):
    """A Q-Q plot or a return-level plot of a robust fit, with a band.

    The trusted rows stand at their plotting positions, which with censoring are Turnbull's. Doubted
    rows are marked at the end that they lie beyond, and pinned to the edge if they are far.

    The band holds each fitted quantile with the chance 1 - `alpha`. In the Q-Q plot of exact rows
    it is instead where each row should fall.

    Parameters
    ----------
    kind : {"qq", "return_level"}
    positions, values : ndarray
        The trusted rows: fitted quantiles or return periods, and their own values.
    doubted : ndarray
        The values of the others.
    grid, fitted, lower, upper : ndarray
        The fit and its band, along the horizontal axis.
    alpha : float
    name : str

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    data_, line_, doubted_ : matplotlib Line2D
    band_ : matplotlib Artist
    """

    kind: str
    positions: np.ndarray
    values: np.ndarray
    doubted: np.ndarray
    grid: np.ndarray
    fitted: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    alpha: float
    name: str

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike,
        *,
        kind: str = "qq",
        column: Column = 0,
        alpha: float = 0.05,
        sample_weight: ArrayLike | None = None,
        ax: Axes | None = None,
        **style: Any,
    ) -> Self:
        """Draw a fit's quantiles against its rows.

        Parameters
        ----------
        estimator : DSMinDisparity
            Alone, or in a pipeline or a search.
        X : array-like of shape (n_samples, n_features), or CensoredData
            The rows that it was fitted to, in the same order.
        kind : {"qq", "return_level"}, default="qq"
            A return level is the value that is exceeded once in so many rows, such as years.
        column : int or str, default=0
        alpha : float, default=0.05
        sample_weight : array-like of shape (n_samples,), optional
        ax : matplotlib Axes, optional
        **style
            Properties of the fit's line.
        """
        check_option(kind, "kind", ("qq", "return_level"))
        fitted = Fitted.of(estimator, DSMinDisparity)
        model, rows = fitted.model, fitted.transformed(X)
        spans, place = model.read_spans(rows), 0
        if spans is None:
            place = fitted.header.position(column, "column")
            spans, name = Spans.exact(model.read_rows(rows)[:, place]), fitted.names[place]
        else:
            name = model.value_names()[0]
        is_doubted, law = doubted_rows(model, len(spans), 0.5), model.to_scipy(place)
        weights = model.read_weights(sample_weight, len(spans)).values
        is_used = ~is_doubted & (weights > 0)
        n_rows = weights[is_used].sum()

        values, masses = turnbull(spans[is_used], weights[is_used])
        # Weibull's positions, which are i / (n + 1) for exact rows. Nothing is known before entry.
        levels = ((masses.cumsum() - masses / 2) * n_rows + 0.5) / (n_rows + 1)
        levels += (1 - levels) * law.cdf(spans.entry.min())
        shown = np.flatnonzero(np.isfinite(values) & (masses * n_rows > _NO_MASS))
        if len(shown) > _MOST_MARKS:
            even = _spread(levels[shown[0]], levels[shown[-1]], _MOST_MARKS)
            shown = shown[np.unique(np.searchsorted(levels[shown[:-1]], even))]
        values, levels = values[shown], levels[shown]

        highest = levels[-1] if kind == "qq" else 1 - 1 / (_EXTRAPOLATION * n_rows)
        along = _spread(levels[0], highest, _N_LEVELS)
        table, own = model.quantile(along, alpha), slice(place * _N_LEVELS, (place + 1) * _N_LEVELS)
        quantiles, band = table.estimate[own], np.array([table.lower[own], table.upper[own]])
        if kind == "qq" and spans.is_exact.all() and not spans.is_censored:
            below, above = (n_rows + 1) * np.array([along, 1 - along])
            band = law.ppf(betaincinv(below, above, np.c_[[alpha / 2, 1 - alpha / 2]]))
        return cls(
            kind=kind,
            positions=law.ppf(levels) if kind == "qq" else 1 / (1 - levels),
            values=values,
            doubted=np.unique(spans.values[is_doubted & (weights > 0)]),
            grid=quantiles if kind == "qq" else 1 / (1 - along),
            fitted=quantiles,
            lower=band[0],
            upper=band[1],
            alpha=alpha,
            name=name,
        ).plot(ax, **style)

    def _draw(self, ax: Axes) -> list[Artist]:
        label = f"{1 - self.alpha:.0%} band"
        self.band_ = ax.fill_between(
            self.grid, self.lower, self.upper, alpha=0.2, lw=0, label=label
        )
        (self.line_,) = ax.plot(self.grid, self.fitted, label="robust fit")
        (self.data_,) = ax.plot(self.positions, self.values, ".", color="0.3", label="trusted")
        heights = np.r_[self.values, self.fitted]
        low, high = (
            np.array([heights.min(), heights.max()]) + _REACH * np.ptp(heights) * np.r_[-1, 1]
        )
        pinned = np.unique(np.clip(self.doubted, low, high))
        pinned = pinned[:: len(pinned) // _MOST_MARKS + 1]
        across = np.interp(pinned, self.values, self.positions)
        marks = "doubted" if len(pinned) else None
        (self.doubted_,) = ax.plot(across, pinned, "x", color="C3", label=marks)
        bottom, top = ax.get_ylim()
        if top > high:  # a small sample's band can run to many times its largest value
            heights = np.r_[heights, pinned, self.lower]
            margin = 0.05 * (high - heights.min())
            bottom, top = max(heights.min(), low) - margin, high + margin
        ax.set_ylim(bottom, top)
        if self.kind == "return_level":
            ax.set_xscale("log")
        label_axes(ax, "fitted quantile" if self.kind == "qq" else "return period", self.name)
        return [self.line_]


def _spread(low: float, high: float, count: int) -> np.ndarray:
    """Probabilities that crowd towards 0 and 1."""
    return expit(np.linspace(logit(low), logit(high), count))

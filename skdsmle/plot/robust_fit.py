"""A robust fit, with the rows that it doubted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from skdsmle.core.parameters import check_number
from skdsmle.disparity import DSMinDisparity
from skdsmle.plot.display import Artist, Axes, Display, label_axes
from skdsmle.plot.inputs import Column, Fitted, find_columns
from skdsmle.plot.marks import draw_histogram, draw_rows, ellipse, some_rows

_SHARE = 0.975
_TAILS = (0.01, 0.99)
_REACH = 5  # how far the axes follow outliers, in widths of the fit's middle 90%
_MOST_MARKS = 500


def doubted_rows(model: BaseEstimator, n_rows: int, threshold: float) -> np.ndarray:
    """Mark the training rows whose weight is under `threshold`."""
    if n_rows != len(model.observation_weights_):
        raise ValueError(
            f"X must be the {len(model.observation_weights_)} rows of the fit, since only "
            f"those have observation_weights_; got {n_rows} rows."
        )
    return model.observation_weights_ < threshold


@dataclass(kw_only=True, eq=False, repr=False)
class RobustFitDisplay(Display):
    """A robust fit over its training rows, with the doubted ones marked.

    One column shows a histogram and the fitted density. Two, for the normal, show the rows and
    the ellipse that holds 97.5% of the fit. Rows so far out that they would squash the picture
    are pinned to its edge, and counted in the legend.

    Parameters
    ----------
    points : ndarray of shape (n_samples, 1) or (n_samples, 2)
    sample_weight : ndarray of shape (n_samples,)
    doubted : ndarray of bool of shape (n_samples,)
    margins : list of frozen scipy.stats distributions
    covariance : ndarray of shape (2, 2) or None
    names : list of str

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    data_ : matplotlib Artist
        The histogram, or the trusted rows.
    line_ : matplotlib Line2D
        The density, or the ellipse.
    doubted_, pinned_ : matplotlib Line2D
        The doubted rows within the axes, and the rows beyond them.
    """

    points: np.ndarray
    sample_weight: np.ndarray
    doubted: np.ndarray
    margins: list[Any]
    covariance: np.ndarray | None
    names: list[str]

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike,
        *,
        columns: Column | Sequence[Column] | None = None,
        threshold: float = 0.5,
        sample_weight: ArrayLike | None = None,
        ax: Axes | None = None,
        **style: Any,
    ) -> Self:
        """Draw a robust fit.

        Parameters
        ----------
        estimator : DSMinDisparity
            Alone, or in a pipeline or a search.
        X : array-like of shape (n_samples, n_features)
            The rows that it was fitted to, in the same order.
        columns : int, str or a pair of them, optional
            By default the first two for the normal, and the first for other families.
        threshold : float, default=0.5
            A row is doubted if its entry of `observation_weights_` is lower. That may be
            because of a column that is not shown.
        sample_weight : array-like of shape (n_samples,), optional
        ax : matplotlib Axes, optional
        **style
            Properties of the fit's line.
        """
        check_number(threshold, "threshold", least=0, integer=False)
        fitted = Fitted.of(estimator, DSMinDisparity)
        model, is_normal = fitted.model, hasattr(fitted.model, "covariance_")
        rows = fitted.transformed(X)
        if model.read_spans(rows) is not None:
            raise ValueError("Censored rows have no histogram. Use QuantileDisplay.")
        data, frequencies = fitted.checked(rows, sample_weight)
        doubted = doubted_rows(model, len(data), threshold)
        places = find_columns(0 if columns is None and not is_normal else columns, fitted.header)
        if len(places) == 2 and not is_normal:
            raise ValueError("This family is fitted to each column alone, so give one of columns.")
        return cls(
            points=data[:, places],
            sample_weight=frequencies,
            doubted=doubted,
            margins=[model.to_scipy(place) for place in places],
            covariance=model.covariance_[np.ix_(places, places)] if len(places) == 2 else None,
            names=[fitted.names[place] for place in places],
        ).plot(ax, **style)

    def _draw(self, ax: Axes) -> list[Artist]:
        low, high = np.transpose([margin.ppf(_TAILS) for margin in self.margins])
        widths = np.array([np.ptp(margin.interval(0.9)) for margin in self.margins])
        reach = _REACH * np.where(widths > 0, widths, 1)
        is_near = ((self.points >= low - reach) & (self.points <= high + reach)).all(axis=1)
        near = self.points[is_near & (self.sample_weight > 0)]
        low, high = np.vstack([near, low]).min(axis=0), np.vstack([near, high]).max(axis=0)
        if self.covariance is None:
            self._draw_density(ax, is_near, low[0], high[0])
        else:
            self._draw_ellipse(ax, is_near, self.covariance)
        rim = 0.05 * (high - low)
        pinned = np.clip(self.points, low - rim, high + rim)
        self.doubted_ = self._mark(ax, self.points, self.doubted & is_near, "x", "doubted")
        self.pinned_ = self._mark(ax, pinned, ~is_near, "D", "beyond the axes")
        return [self.line_]

    def _draw_density(self, ax: Axes, is_near: np.ndarray, low: float, high: float) -> None:
        (margin,), weights = self.margins, self.sample_weight
        is_discrete = hasattr(margin, "pmf")
        n_bins = 100 if is_discrete else None
        self.data_ = draw_histogram(
            ax, self.points[is_near, 0], weights[is_near], weights.sum(), n_bins
        )
        if not is_discrete:
            edges = self.data_.get_data().edges
            low, high = min(low, edges[0]), max(high, edges[-1])
        grid = np.union1d(np.linspace(low, high, 400), margin.ppf(np.linspace(*_TAILS, 200)))
        grid = np.unique(grid.round()) if is_discrete else grid
        density = margin.pmf(grid) if is_discrete else margin.pdf(grid)
        (self.line_,) = ax.plot(grid, density, ".-" if is_discrete else "-", label="robust fit")
        tallest = self.data_.get_data().values.max()
        if density.max() > 3 * tallest:  # as at the pole of a gamma whose shape is under 1
            ax.set_ylim(0, 3 * tallest)
        label_axes(ax, self.names[0], "probability" if is_discrete else "density")

    def _draw_ellipse(self, ax: Axes, is_near: np.ndarray, covariance: np.ndarray) -> None:
        weights = self.sample_weight * (is_near & ~self.doubted)
        self.data_ = draw_rows(ax, self.points, weights, "0.45", label="trusted")
        mean = np.array([margin.mean() for margin in self.margins])
        outline = ellipse(mean, covariance, _SHARE)
        (self.line_,) = ax.plot(*outline, label=f"{_SHARE:.1%} of the robust fit")
        label_axes(ax, *self.names)

    def _mark(
        self, ax: Axes, points: np.ndarray, chosen: np.ndarray, marker: str, what: str
    ) -> Any:
        """Mark rows where they lie, or in one column just above the axis."""
        weights = self.sample_weight * chosen
        shown = points[some_rows(weights, _MOST_MARKS)]
        label = f"{what} ({weights.sum():g})" if len(shown) else None
        style: dict[str, Any] = {"color": "C3", "marker": marker, "ls": "none", "label": label}
        if self.covariance is not None:
            return ax.plot(*shown.T, **style)[0]
        heights = np.full(len(shown), 0.03)
        return ax.plot(shown[:, 0], heights, transform=ax.get_xaxis_transform(), **style)[0]

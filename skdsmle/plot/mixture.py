"""A mixture over its data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import exprel
from scipy.stats import t
from sklearn.base import BaseEstimator
from sklearn.mixture import GaussianMixture

from skdsmle.core.header import Header
from skdsmle.core.weights import check_weights
from skdsmle.mixture import DSMixture
from skdsmle.mixture.labels import components
from skdsmle.plot.display import Artist, Axes, Display, label_axes
from skdsmle.plot.inputs import Column, Fitted, find_columns
from skdsmle.plot.marks import draw_histogram, draw_rows, ellipse

_SHARES = (0.5, 0.95)


def _shown(
    fitted: Fitted, rows: Any, sample_weight: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray, Header]:
    """The rows in the mixture's columns, with NaN for their gaps; their weights; and the labels."""
    if not isinstance(model := fitted.model, DSMixture):
        return *fitted.checked(rows, sample_weight), fitted.header
    measured, errors = model.read_measurements(rows), model.error_model()
    data = np.where(measured.observed, measured.points, np.nan).T
    header = errors.header(fitted.header) if errors else fitted.header
    return data, check_weights(sample_weight, len(data)), header


@dataclass(kw_only=True, eq=False, repr=False)
class MixtureDisplay(Display):
    """A Gaussian mixture over its data, in one column or two.

    One column shows a histogram, the density and its components. Two show the rows, coloured by
    component, and the ellipses that hold 50% and 95% of each component. Rows with a gap in those
    columns are not drawn. Noisy rows are drawn as measured, so they spread beyond the mixture.

    Parameters
    ----------
    points : ndarray of shape (n_samples, 1) or (n_samples, 2)
    sample_weight, labels : ndarray of shape (n_samples,)
    weights, means, covariances : ndarray
        The mixture's margin on those columns, with a full covariance for each component.
    names : list of str
    degrees_of_freedom : float, default=inf
        Of heavy tails.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    data_ : matplotlib Artist
        The histogram, or the rows.
    components_ : list of matplotlib Line2D
        For each component its weighted density, or its two ellipses.
    line_ : matplotlib Line2D or None
        The mixture's density, in one column.
    """

    points: np.ndarray
    sample_weight: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    names: list[str]
    degrees_of_freedom: float = np.inf

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike,
        *,
        columns: Column | Sequence[Column] | None = None,
        sample_weight: ArrayLike | None = None,
        ax: Axes | None = None,
        **style: Any,
    ) -> Self:
        """Draw a fitted mixture.

        Parameters
        ----------
        estimator : DSMixture or GaussianMixture
            Alone, or in a pipeline or a search.
        X : array-like of shape (n_samples, n_features)
        columns : int, str or a pair of them, optional
            By default the first two. The mixture is integrated over the others.
        sample_weight : array-like of shape (n_samples,), optional
        ax : matplotlib Axes, optional
        **style
            Properties of the density's line, or of the ellipses.
        """
        fitted = Fitted.of(estimator, DSMixture, GaussianMixture)
        model, rows = fitted.model, fitted.transformed(X)
        data, frequencies, header = _shown(fitted, rows, sample_weight)
        places = find_columns(columns, header)
        is_seen = ~np.isnan(data[:, places]).any(axis=1)
        if not frequencies[is_seen].any():
            raise ValueError("No row is observed in all the columns to draw. Choose other columns.")
        margin = components(model).marginal(np.array(places))
        return cls(
            points=data[is_seen][:, places],
            sample_weight=frequencies[is_seen],
            labels=model.predict(rows)[is_seen],
            weights=margin.weights,
            means=margin.means,
            covariances=margin.matrices,
            names=[header.names[place] for place in places],
            degrees_of_freedom=getattr(model, "degrees_of_freedom_", np.inf),
        ).plot(ax, **style)

    def _draw(self, ax: Axes) -> list[Artist]:
        self.line_: Artist | None = None
        return self._draw_density(ax) if len(self.names) == 1 else self._draw_ellipses(ax)

    def _draw_density(self, ax: Axes) -> list[Artist]:
        frequencies, means, sds = self.sample_weight, self.means, np.sqrt(self.covariances[:, 0])
        self.data_ = draw_histogram(ax, self.points[:, 0], frequencies, frequencies.sum())
        # Each component brings points of its own, so that a narrow one keeps its peak.
        own = (means + sds * np.linspace(-4, 4, 81)).ravel()
        ends = np.r_[own.min(), own.max(), self.data_.get_data().edges]
        grid = np.union1d(own, np.linspace(ends.min(), ends.max(), 400))
        parts = self.weights[:, None] * t.pdf(grid, self.degrees_of_freedom, means, sds)
        (self.line_,) = ax.plot(grid, parts.sum(axis=0), color="k", linewidth=2, label="mixture")
        self.components_ = [
            ax.plot(grid, part, "--", linewidth=1.2, **self._identity(component))[0]
            for component, part in enumerate(parts)
        ]
        label_axes(ax, self.names[0], "density")
        return [self.line_]

    def _draw_ellipses(self, ax: Axes) -> list[Artist]:
        from matplotlib.colors import to_rgba_array

        palette = to_rgba_array([f"C{component}" for component in range(len(self.weights))], 0.6)
        self.data_ = draw_rows(ax, self.points, self.sample_weight, palette[self.labels])
        # The shares that a normal has inside the ellipses that hold `_SHARES` of a t.
        logs = -np.log1p(-np.array(_SHARES))
        shares = -np.expm1(-logs * exprel(2 * logs / self.degrees_of_freedom))
        self.components_ = []
        for component, mean in enumerate(self.means):
            inner, outer = (ellipse(mean, self.covariances[component], share) for share in shares)
            outlines = np.c_[inner, [np.nan, np.nan], outer]
            self.components_ += ax.plot(*outlines, **self._identity(component))
        label_axes(ax, *self.names)
        return [*self.components_]

    def _identity(self, component: int) -> dict[str, Any]:
        """A component's colour, and while the colours are distinct its entry in the legend."""
        label = f"{component}: weight {self.weights[component]:.2g}"
        return {"color": f"C{component}", "label": label if len(self.weights) <= 10 else None}

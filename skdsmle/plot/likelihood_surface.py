"""The raw and the smoothed likelihood of a mixture (Seo 2007, Figures 6.1 to 6.4)."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.base import BaseEstimator

from skdsmle.core.rows import slices
from skdsmle.distributions.normal import normal_log_density
from skdsmle.mixture import DSMixture
from skdsmle.plot.display import Artist, Axes, Display, label_axes
from skdsmle.plot.inputs import Fitted
from skdsmle.plot.marks import draw_surface
from skdsmle.smoothing.grid import spread_on_grid

_EXACT_ROWS = 2000  # distinct values, past which near ones are pooled
_SPIKES = 300  # distinct values, up to which each is a mean of the default grid


@dataclass(kw_only=True, eq=False, repr=False)
class LikelihoodSurfaceDisplay(Display):
    """A mixture's log-likelihood per row, over the mean and the variance of one component.

    The other parameters stay at the fit. The raw surface has a ridge at every row, which rises
    without bound as the variance falls. The smoothed one, which `DSMixture` maximises, has none.
    Its summit is the fit under `shrinkage=0`.

    Parameters
    ----------
    means, variances : ndarray
        The grid.
    values : ndarray of shape (n_variances, n_means)
    estimate : tuple of float
        The fitted mean and variance.
    smoothed : bool
    name : str

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    contours_ : matplotlib QuadContourSet
    colorbar_ : matplotlib Colorbar
    marker_ : matplotlib Line2D
        The fit.
    """

    means: np.ndarray
    variances: np.ndarray
    values: np.ndarray
    estimate: tuple[float, float]
    smoothed: bool
    name: str

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike,
        *,
        component: int = -1,
        smoothed: bool = True,
        means: ArrayLike | None = None,
        variances: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        ax: Axes | None = None,
        **style: Any,
    ) -> Self:
        """Draw the surface about a fit to one column.

        Parameters
        ----------
        estimator : DSMixture
            Alone, or in a pipeline or a search.
        X : array-like of shape (n_samples, 1)
        component : int, default=-1
        smoothed : bool, default=True
            Smooth data and model by `kernel_covariance_`. False gives the ordinary likelihood.
        means, variances : array-like, optional
            The grid. By default the means span the data, and the variances run from 1e-4 to 10
            times the component's.
        sample_weight : array-like of shape (n_samples,), optional
        ax : matplotlib Axes, optional
        **style
            Properties of the contours, such as `cmap`.
        """
        fitted = Fitted.of(estimator, DSMixture)
        model, count = fitted.model, fitted.model.n_components_
        if model.error_model():
            raise ValueError("The surface is for exact rows, and this mixture has an error model.")
        if len(fitted.names) > 1:
            raise ValueError(
                f"The surface is for a mixture in one column, and this has {len(fitted.names)}. "
                "Fit one column, or use MixtureDisplay."
            )
        if np.isfinite(model.degrees_of_freedom_):
            raise ValueError("The surface is for normal components. Fit with tails='normal'.")
        if not isinstance(component, Integral) or not -count <= component < count:
            raise ValueError(f"component must be an integer under {count}; got {component!r}.")
        data, frequencies = fitted.checked(fitted.transformed(X), sample_weight)
        points, inverse = np.unique(data[frequencies > 0, 0], return_inverse=True)
        masses = np.bincount(inverse, frequencies[frequencies > 0]) / frequencies.sum()

        centres, spreads = model.means_[:, 0], np.broadcast_to(model.covariances_.ravel(), count)
        mean, variance = float(centres[component]), float(spreads[component])
        if means is None:
            means = np.r_[np.linspace(points[0], points[-1], 150), mean]
            means = np.r_[means, points] if len(points) <= _SPIKES else means
        if variances is None:
            variances = variance * np.logspace(-4, 1, 76)
        means, variances = _axis(means, "means", -np.inf), _axis(variances, "variances", 0)

        kernel = model.kernel_covariance_.item() if smoothed else 0.0
        points, masses = _nodes(points, masses, kernel, min(variances[0], spreads.min()))
        log_weights = np.log(np.maximum(model.weights_, 1e-300))
        terms = log_weights + norm.logpdf(points[:, None], centres, np.sqrt(spreads + kernel))
        terms[:, component] = -np.inf
        others = logsumexp(terms, axis=1)
        values = _surface(points, masses, others, log_weights[component], means, variances + kernel)
        return cls(
            means=means,
            variances=variances,
            values=values,
            estimate=(mean, variance),
            smoothed=bool(kernel),
            name=fitted.names[0],
        ).plot(ax, **style)

    def _draw(self, ax: Axes) -> list[Artist]:
        # Even levels would spend every colour on the cliffs, and show neither ridges nor summit.
        shares = np.r_[np.linspace(0, 0.9, 13), 0.94, 0.97, 0.99, 0.997, 1]
        levels = np.unique(np.quantile(self.values, shares))
        levels = levels if len(levels) > 1 else levels + np.array([-0.5, 0.5])
        label = f"{'smoothed' if self.smoothed else 'raw'} log-likelihood per row"
        ax.set_yscale("log")
        self.contours_, self.colorbar_ = draw_surface(
            ax, self.means, self.variances, self.values, levels, label
        )
        (self.marker_,) = ax.plot(*self.estimate, "P", color="C3", mec="w", ms=9, label="fit")
        label_axes(ax, f"component's mean of {self.name}", "component's variance")
        return [self.contours_]


def _axis(values: ArrayLike, name: str, above: float) -> np.ndarray:
    axis = np.unique(np.asarray(values, dtype=np.float64))
    if len(axis) < 2 or not np.isfinite(axis).all() or axis[0] <= above:
        kind = "positive" if above == 0 else "finite"
        raise ValueError(f"{name} must hold two or more different {kind} numbers.")
    return axis


def _nodes(
    points: np.ndarray, masses: np.ndarray, kernel: float, least_variance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Weighted points that stand for the sorted rows, under a kernel of this variance."""
    origin = points[len(points) // 2]
    if len(points) > _EXACT_ROWS:
        cells = np.floor((points - origin) * 8 / np.sqrt(least_variance + kernel))
        cells = np.unique(cells, return_inverse=True)[1]
        totals = np.bincount(cells, masses)
        points, masses = np.bincount(cells, masses * points) / totals, totals
    if not kernel:
        return points, masses
    nodes, masses = spread_on_grid((points[None] - origin) / np.sqrt(kernel), masses, 1.0)
    return origin + nodes[0] * np.sqrt(kernel), masses / masses.sum()


def _surface(
    points: np.ndarray,
    masses: np.ndarray,
    log_others: np.ndarray,
    log_weight: float,
    means: np.ndarray,
    variances: np.ndarray,
) -> np.ndarray:
    values = np.zeros((len(variances), len(means)))
    for block in slices(len(points), len(means)):
        squares = (points[block] - means[:, None]) ** 2
        for row, variance in zip(values, variances, strict=True):
            own = log_weight + normal_log_density(squares / variance, np.log(variance))
            row += np.logaddexp(own, log_others[block]) @ masses[block]
    return values

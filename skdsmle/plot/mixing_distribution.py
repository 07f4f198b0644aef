"""The distribution of a true covariate (Seo 2007, Figure 10.1)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from skdsmle.core.parameters import check_option
from skdsmle.core.weights import check_weights
from skdsmle.measurement_error import (
    DSDeconvolution,
    DSErrorsInVariables,
    DSErrorsInVariablesClassifier,
)
from skdsmle.plot.covariates import find_covariate
from skdsmle.plot.display import Artist, Axes, Display, label_axes
from skdsmle.plot.inputs import Column, Fitted

Sample = tuple[np.ndarray, np.ndarray]  # values and their weights

_N_CELLS = 600  # of a density, which is averaged over each so that no spike falls between two
_UNSEEN = 0.002  # the share of each tail that a density's axis may leave out
_HEADROOM = 4.0  # times the histograms' height, at which a spike is cut off


@dataclass(kw_only=True, eq=False, repr=False)
class MixingDistributionDisplay(Display):
    """The fitted distribution of a true covariate, beside that of its noisy values.

    Parameters
    ----------
    grid : ndarray
    fitted : ndarray
        The fitted density or distribution function on the grid.
    observed, true : ndarray or None
        The histograms or empirical distribution functions of the noisy and of the true values.
    name : str
    kind : {"density", "cdf"}, default="cdf"

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    line_ : matplotlib Line2D
    observed_, true_ : matplotlib Line2D or None
    """

    grid: np.ndarray
    fitted: np.ndarray
    observed: np.ndarray | None
    true: np.ndarray | None
    name: str
    kind: str = "cdf"

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike | None = None,
        *,
        column: Column | None = None,
        kind: str = "auto",
        true_values: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        ax: Axes | None = None,
        **style: Any,
    ) -> Self:
        """Draw the distribution of one covariate.

        Parameters
        ----------
        estimator : DSDeconvolution, DSErrorsInVariables or DSErrorsInVariablesClassifier
            Alone, or in a pipeline or a search.
        X : array-like of shape (n_samples, n_features), optional
            The noisy rows. Replicates are averaged.
        column : int or str, optional
            A covariate's name, or its position in `support_`. By default the first noisy one.
        kind : {"auto", "density", "cdf"}, default="auto"
            "auto" is the density of a deconvolution, and a regression's distribution function.
        true_values : array-like of shape (n_values,), optional
            A sample of the true covariate, as a simulation or a validation study has.
        sample_weight : array-like of shape (n_samples,), optional
            For the rows of `X`.
        ax : matplotlib Axes, optional
        **style
            Properties of the fit's line, such as `label`.
        """
        check_option(kind, "kind", ("auto", "density", "cdf"))
        fitted = Fitted.of(
            estimator, DSDeconvolution, DSErrorsInVariables, DSErrorsInVariablesClassifier
        )
        model, (place, name), samples = fitted.model, find_covariate(fitted, column), {}
        if X is not None:
            data = model.read_covariates(fitted.transformed(X))[0]
            observed = model.error_model().face_values(data)[:, place]
            weights = check_weights(sample_weight, len(observed))
            samples["observed"] = observed[weights > 0], weights[weights > 0]
        if true_values is not None:
            values = np.asarray(true_values, dtype=np.float64).squeeze()
            if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
                raise ValueError("true_values must be one column of finite numbers.")
            samples["true"] = values, np.ones(len(values))

        if kind == "auto":
            kind = "density" if hasattr(model, "pdf") else "cdf"
        cdf = partial(model.cdf, column=place)
        if kind == "density":
            grid = _density_grid(model, place, list(samples.values()))
            line, empirical = _density(cdf, grid), _histogram
        else:
            grid = _cdf_grid(model, place, list(samples.values()))
            line, empirical = cdf(grid), _empirical_cdf
        curves = {label: empirical(*sample, grid) for label, sample in samples.items()}
        return cls(
            grid=grid,
            fitted=line,
            observed=curves.get("observed"),
            true=curves.get("true"),
            name=name,
            kind=kind,
        ).plot(ax, **style)

    def _draw(self, ax: Axes) -> list[Artist]:
        def steps(curve: np.ndarray | None, **style: Any) -> Any:
            return None if curve is None else ax.step(self.grid, curve, where="post", **style)[0]

        self.observed_ = steps(self.observed, color="0.45", linestyle=":", label="observed")
        self.true_ = steps(self.true, color="k", linestyle="--", linewidth=1, label="true")
        if self.kind == "cdf":
            self.line_ = steps(self.fitted, linewidth=1.8, label="fitted")
        else:
            (self.line_,) = ax.plot(self.grid, self.fitted, linewidth=1.8, label="fitted")
            heights = [curve.max() for curve in [self.observed, self.true] if curve is not None]
            if heights and self.fitted.max() > _HEADROOM * max(heights):
                ax.set_ylim(0, _HEADROOM * max(heights))
        label_axes(ax, self.name, "cumulative probability" if self.kind == "cdf" else "density")
        return [self.line_]


def _knots(model: BaseEstimator, place: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The low end, the centre and the high end of each component."""
    atoms = model.support_[:, place]
    sds = np.sqrt(model.covariances_[:, place, place]) if hasattr(model, "covariances_") else 0
    return atoms - 3.5 * sds, atoms, atoms + 3.5 * sds


def _cdf_grid(model: BaseEstimator, place: int, samples: list[Sample]) -> np.ndarray:
    """It holds every atom of the fit, and nearly every step of the samples."""
    levels = np.linspace(0, 1, 2001)
    steps = [np.quantile(values, levels, method="nearest") for values, _ in samples]
    knots = np.concatenate([*_knots(model, place), *steps])
    return np.union1d(knots, _spanning(knots, 1000))


def _density_grid(model: BaseEstimator, place: int, samples: list[Sample]) -> np.ndarray:
    levels = [_UNSEEN, 1 - _UNSEEN]
    if hasattr(model, "quantile"):
        ends = [model.quantile(levels, place)]
    else:
        ends = list(_knots(model, place))
    ends += [np.quantile(own, levels, weights=w, method="inverted_cdf") for own, w in samples]
    return _spanning(np.concatenate(ends), _N_CELLS)


def _spanning(values: np.ndarray, size: int) -> np.ndarray:
    margin = 0.03 * (np.ptp(values) or 1)
    return np.linspace(values.min() - margin, values.max() + margin, size)


def _density(cdf: Callable[[np.ndarray], np.ndarray], grid: np.ndarray) -> np.ndarray:
    step = grid[1] - grid[0]
    return np.diff(cdf(np.r_[grid, grid[-1] + step] - step / 2)) / step


def _histogram(values: np.ndarray, weights: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Its height at each point of the grid, with Rice's number of bins."""
    edges = np.linspace(grid[0], grid[-1], int(np.clip(2 * np.cbrt(len(values)), 10, 60)) + 1)
    heights = np.histogram(values, edges, weights=weights)[0] / weights.sum() / np.diff(edges)
    return heights[np.digitize(grid, edges[1:-1])]


def _empirical_cdf(values: np.ndarray, weights: np.ndarray, grid: np.ndarray) -> np.ndarray:
    return np.bincount(np.searchsorted(grid, values), weights, len(grid)).cumsum() / weights.sum()

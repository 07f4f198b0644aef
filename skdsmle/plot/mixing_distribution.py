"""The distribution of a true covariate (Seo 2007, Figure 10.1)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from skdsmle.core.weights import check_weights
from skdsmle.measurement_error import (
    DSDeconvolution,
    DSErrorsInVariables,
    DSErrorsInVariablesClassifier,
)
from skdsmle.plot.covariates import find_covariate
from skdsmle.plot.display import Artist, Axes, Display, label_axes
from skdsmle.plot.inputs import Column, Fitted


@dataclass(kw_only=True, eq=False, repr=False)
class MixingDistributionDisplay(Display):
    """The fitted distribution function of a true covariate, beside that of its noisy values.

    Parameters
    ----------
    grid : ndarray
        It holds every atom of the fit.
    fitted : ndarray
        The fitted distribution function on the grid.
    observed, true : ndarray or None
        The empirical ones of the noisy and of the true values.
    name : str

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

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike | None = None,
        *,
        column: Column | None = None,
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
        true_values : array-like of shape (n_values,), optional
            A sample of the true covariate, as a simulation or a validation study has.
        sample_weight : array-like of shape (n_samples,), optional
            For the rows of `X`.
        ax : matplotlib Axes, optional
        **style
            Properties of the fit's line, such as `label`.
        """
        fitted = Fitted.of(
            estimator, DSDeconvolution, DSErrorsInVariables, DSErrorsInVariablesClassifier
        )
        model, (place, name), samples = fitted.model, find_covariate(fitted, column), {}
        if X is not None:
            observed = model.read_covariates(fitted.transformed(X))[1].values[:, place]
            weights = check_weights(sample_weight, len(observed))
            samples["observed"] = observed[weights > 0], weights[weights > 0]
        if true_values is not None:
            values = np.asarray(true_values, dtype=np.float64).squeeze()
            if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
                raise ValueError("true_values must be one column of finite numbers.")
            samples["true"] = values, np.ones(len(values))

        atoms = model.support_[:, place]
        sds = np.sqrt(model.covariances_[:, place, place]) if hasattr(model, "covariances_") else 0
        knots = [atoms - 3.5 * sds, atoms, atoms + 3.5 * sds]
        levels = np.linspace(0, 1, 2001)
        knots += [np.quantile(values, levels, method="nearest") for values, _ in samples.values()]
        grid = np.concatenate(knots)
        margin = 0.03 * (np.ptp(grid) or 1)
        grid = np.union1d(grid, np.linspace(grid.min() - margin, grid.max() + margin, 1000))
        curves = {label: _empirical_cdf(*sample, grid) for label, sample in samples.items()}
        return cls(
            grid=grid,
            fitted=model.cdf(grid, column=place),
            observed=curves.get("observed"),
            true=curves.get("true"),
            name=name,
        ).plot(ax, **style)

    def _draw(self, ax: Axes) -> list[Artist]:
        def steps(curve: np.ndarray | None, **style: Any) -> Any:
            return None if curve is None else ax.step(self.grid, curve, where="post", **style)[0]

        self.observed_ = steps(self.observed, color="0.45", linestyle=":", label="observed")
        self.true_ = steps(self.true, color="k", linestyle="--", linewidth=1, label="true")
        self.line_ = steps(self.fitted, linewidth=1.8, label="fitted")
        label_axes(ax, self.name, "cumulative probability")
        return [self.line_]


def _empirical_cdf(values: np.ndarray, weights: np.ndarray, grid: np.ndarray) -> np.ndarray:
    return np.bincount(np.searchsorted(grid, values), weights, len(grid)).cumsum() / weights.sum()

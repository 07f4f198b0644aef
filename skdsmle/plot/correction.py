"""The naive and the corrected regression, over rows with error bars."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_consistent_length, column_or_1d

from skdsmle.core.weights import check_weights
from skdsmle.errors.model import ErrorModel
from skdsmle.errors.small_fits import Standardiser
from skdsmle.measurement_error import DSErrorsInVariables, DSErrorsInVariablesClassifier
from skdsmle.plot.covariates import find_covariate
from skdsmle.plot.display import Artist, Axes, Display, label_axes
from skdsmle.plot.inputs import Column, Fitted
from skdsmle.plot.marks import draw_rows, some_rows

_MOST_BARS, _N_LEVELS = 100, 200


@dataclass(kw_only=True, eq=False, repr=False)
class CorrectionDisplay(Display):
    """The naive and the corrected regression on one covariate, over rows with error bars.

    Other covariates and any offset are held at their means, and a Gaussian or Poisson y is moved
    to those means along the corrected fit. Bars reach one sd each way, on at most 100 rows. A
    covariate with a reference is drawn in the reference's units, without its systematic error.

    Parameters
    ----------
    points : ndarray of shape (n_samples, 2)
        The observed covariate, and the response.
    error_sds : ndarray of shape (n_samples, 2)
    sample_weight : ndarray of shape (n_samples,)
    sides : ndarray of shape (n_samples,), optional
        1 where the response is a lower limit, -1 where it is an upper one, and else 0.
    grid, naive, corrected, lower, upper : ndarray
        The covariate, the two fitted means of y, and pointwise limits for the corrected one.
    alpha : float
    names : list of str

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    data_ : matplotlib PathCollection
    bars_ : matplotlib ErrorbarContainer
    line_, naive_ : matplotlib Line2D
    band_ : matplotlib PolyCollection
    """

    points: np.ndarray
    error_sds: np.ndarray
    sample_weight: np.ndarray
    grid: np.ndarray
    naive: np.ndarray
    corrected: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    alpha: float
    names: list[str]
    sides: np.ndarray | float = 0.0

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike,
        y: ArrayLike,
        *,
        column: Column | None = None,
        alpha: float = 0.05,
        sample_weight: ArrayLike | None = None,
        ax: Axes | None = None,
        **style: Any,
    ) -> Self:
        """Draw a regression that was corrected for measurement error.

        Parameters
        ----------
        estimator : DSErrorsInVariables or DSErrorsInVariablesClassifier
            Alone, or in a pipeline or a search.
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        column : int or str, optional
            A covariate's name, or its position in `support_`. By default the first noisy one.
        alpha : float, default=0.05
            The band has level 1 - `alpha` at each point, as the intervals of `summary` have.
        sample_weight : array-like of shape (n_samples,), optional
        ax : matplotlib Axes, optional
        **style
            Properties of the corrected line.
        """
        fitted = Fitted.of(estimator, DSErrorsInVariables, DSErrorsInVariablesClassifier)
        model, rows = fitted.model, fitted.transformed(X)
        place, name = find_covariate(fitted, column)
        data, read = model.read_covariates(rows)
        check_consistent_length(data, y)
        weights, responses = check_weights(sample_weight, len(data)), model.responses(data)
        response, response_name = _response(model, y)
        family, offsets, summary = responses.family, responses.offsets, model.summary(alpha)
        values, variances = read.values, np.zeros_like(read.values)
        variances[:, read.noisy] = np.diagonal(read.errors)

        def design(covariates: np.ndarray) -> np.ndarray:
            features = model.features(covariates, rows)
            return np.c_[np.ones(len(features)), features]

        def at_means(levels: np.ndarray) -> np.ndarray:
            covariates = np.tile(np.average(values, axis=0, weights=weights), (len(levels), 1))
            covariates[:, place] = levels
            return covariates

        observed, offset = values[:, place], np.average(offsets, weights=weights)
        shifts = (design(at_means(observed)) - design(values)) @ summary.estimate + offset - offsets
        grid = np.linspace(observed[weights > 0].min(), observed[weights > 0].max(), _N_LEVELS)
        along = design(at_means(grid))
        predictor, reach = along @ summary.estimate + offset, model.margins(along[:, 1:], alpha)
        at_face_value = design(_face_values(model.error_model(), data, at_means(grid)))
        if not family.is_penalised:
            response = response + shifts if family.is_linear else response * np.exp(shifts)
        if values.shape[1] > 1:
            response_name += ", at the other covariates' means"
        return cls(
            points=np.c_[observed, response],
            error_sds=np.sqrt(np.c_[variances[:, place], responses.variances]),
            sample_weight=weights,
            grid=grid,
            naive=family.mean(at_face_value @ summary.naive + offset),
            corrected=family.mean(predictor),
            lower=family.mean(predictor - reach),
            upper=family.mean(predictor + reach),
            alpha=alpha,
            names=[name, response_name],
            sides=responses.sides,
        ).plot(ax, **style)

    def _draw(self, ax: Axes) -> list[Artist]:
        barred = some_rows(self.sample_weight, _MOST_BARS)
        (x, y), (x_sds, y_sds) = self.points[barred].T, self.error_sds[barred].T
        self.bars_ = ax.errorbar(
            x, y, xerr=x_sds, yerr=y_sds, fmt="none", ecolor="0.78", elinewidth=0.8, zorder=0.5
        )
        self.data_ = draw_rows(ax, self.points, self.sample_weight, "0.4")
        for side, marker in [(1, "^"), (-1, "v")]:
            if (limits := self.points[np.equal(self.sides, side) & (self.sample_weight > 0)]).size:
                label = "lower limit" if side > 0 else "upper limit"
                ax.plot(*limits.T, marker, color="0.3", markerfacecolor="none", label=label)
        (self.naive_,) = ax.plot(self.grid, self.naive, "--", color="C1", lw=2, label="naive")
        (self.line_,) = ax.plot(self.grid, self.corrected, color="C0", lw=2, label="corrected")
        label = f"{100 * (1 - self.alpha):g}% interval"
        self.band_ = ax.fill_between(
            self.grid, self.lower, self.upper, color="C0", alpha=0.18, lw=0, label=label
        )
        label_axes(ax, *self.names)
        return [self.line_]


def _face_values(model: ErrorModel, data: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """The measurements that give these covariates, once any systematic error is taken out."""
    values = model.read(model.as_measured(data)).values
    standardiser = Standardiser.of(values, np.ones(len(data)))
    slopes = np.linalg.lstsq(standardiser.design(values), model.face_values(data) - values)[0]
    return covariates + standardiser.design(covariates) @ slopes


def _response(model: BaseEstimator, y: ArrayLike) -> tuple[np.ndarray, str]:
    """y as numbers, and its label."""
    name, values = getattr(y, "name", None), column_or_1d(y)
    name = "y" if name in (None, "") else str(name)
    if not hasattr(model, "classes_"):
        return values.astype(np.float64), name
    if not np.isin(values, model.classes_).all():
        raise ValueError(f"y has labels other than the fitted {model.classes_.tolist()}.")
    return (values == model.classes_[1]).astype(np.float64), f"P({name} = {model.classes_[1]})"

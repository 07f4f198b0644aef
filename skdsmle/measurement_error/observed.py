"""Checked rows, in the form in which all three estimators fit them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from skdsmle.core.weights import Weights
from skdsmle.errors.model import Covariates, ErrorModel
from skdsmle.measurement_error.reduction import ExactRegression, Reduction, reduced_scale
from skdsmle.smoothing.kernel import Scale


@dataclass(frozen=True)
class ObservedRows:
    """The distinct rows in a fixed order. `X` has the user's columns, and then any response.

    `weighting` says how the rows were sampled, which standard errors need. All else can read
    `weights` as frequencies. It is as `given`, unless a validation study's design calls for more.
    """

    X: np.ndarray
    weighting: Weights
    given: Weights
    model: ErrorModel
    covariates: Covariates
    regression: ExactRegression

    @classmethod
    def from_array(
        cls, X: np.ndarray, weighting: Weights, model: ErrorModel, significance: float
    ) -> Self:
        """An error that leaves no true variation is refused if the excess has this significance."""
        model.check_rows(X)
        X, given = _distinct_rows(X, weighting, has_gaps=bool(model.columns_with_gaps))
        with np.errstate(over="ignore", invalid="ignore"):  # the regression names such a column
            model, weighting = model.estimated(X, given)
            covariates, weights = model.read(X), weighting.values
        regression = ExactRegression.fit(covariates, weights, model.names)
        regression.check_errors(covariates, weights, model.names, significance)
        return cls(X, weighting, given, model, covariates, regression)

    @property
    def weights(self) -> np.ndarray:
        return self.weighting.values

    @cached_property
    def reduction(self) -> Reduction:
        return self.regression.reduction()

    @cached_property
    def points(self) -> np.ndarray:
        return self.reduction.reduce(self.covariates.values)

    @cached_property
    def errors(self) -> np.ndarray:
        """The error covariances of the reduced points."""
        return self.reduction.errors(self.covariates)

    @cached_property
    def scale(self) -> Scale:
        return reduced_scale(self.points, self.weights, self.reduction)


def _distinct_rows(
    X: np.ndarray, weights: Weights, *, has_gaps: bool
) -> tuple[np.ndarray, Weights]:
    if not has_gaps:
        rows, weights = weights.distinct(X)
        return rows.values(), weights
    gaps = np.isnan(X)
    filled = np.where(gaps, np.nan_to_num(np.fmin.reduce(X, axis=0)), X)
    table, weights = _distinct_rows(np.c_[filled, gaps], weights, has_gaps=False)
    values, gaps = np.hsplit(table, 2)
    return np.where(gaps, np.nan, values), weights

"""What the regressor and the classifier share: a mean for y, through a link."""

from abc import abstractmethod

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from skdsmle.core.parameters import check_flag
from skdsmle.core.reading import read_target
from skdsmle.inference.summary import check_alpha
from skdsmle.measurement_error.regression.data import RegressionData
from skdsmle.measurement_error.regression.equations.fit import fit_equations
from skdsmle.measurement_error.regression.families import FAMILIES
from skdsmle.measurement_error.regression.likelihood.maximiser import fit_maximiser
from skdsmle.measurement_error.regression.options import CoefficientFit, FitOptions, RegressionFit
from skdsmle.measurement_error.regression.predictions import Forecast, Predictive
from skdsmle.measurement_error.regression_base import NoisyRegression
from skdsmle.smoothing.kernel import Kernel


class ErrorsInVariables(NoisyRegression):
    """A generalised linear model in true covariates, of which some are seen with error."""

    refine: bool

    def log_likelihoods(self, X: ArrayLike, y: ArrayLike) -> np.ndarray:
        """Return each row's log density of y, given its noisy and its exact covariates."""
        data, covariates = self.read_covariates(X)
        responses = self.responses(data, self._numbers(read_target(y, len(data))))
        return self._predictive(X).log_densities(covariates, responses, self._own_variance)

    def predict_interval(
        self, X: ArrayLike, alpha: float = 0.05, *, exact: bool = False, mean: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends, at level 1 - `alpha`, for a new y in each row.

        With `mean` they are for y's mean instead, which a classifier needs: the chance of
        `classes_[1]`. With `exact`, `X` is taken as the true covariates.
        """
        check_alpha(alpha)
        if exact:
            forecast = self._predictive(X).at_true(*self._read_true(X))
        else:
            data, covariates = self.read_covariates(X)
            forecast = self._predictive(X).forecast(covariates, self.responses(data))
        if not mean:
            return self._new_y_interval(forecast, self._sds(forecast.features), alpha, exact)
        family = FAMILIES[self._fitted_family]
        predictor, margins = family.link(forecast.means), self.margins(forecast.features, alpha)
        return family.mean(predictor - margins), family.mean(predictor + margins)

    def margins(self, features: np.ndarray, alpha: float) -> np.ndarray:
        """Half the width of the interval for the linear predictor, at each row of `features`."""
        dof = max(self._dof, 1)
        return -stdtrit(dof, alpha / 2) * np.sqrt(1 + 1 / dof) * self._sds(features)

    def features(self, values: np.ndarray, X: ArrayLike) -> np.ndarray:
        """The features of true covariates. A basis gets them in the kind of frame that `X` is."""
        return self._predictive(X).features(values)

    @abstractmethod
    def _numbers(self, y: np.ndarray) -> np.ndarray:
        """The response as floats."""

    @abstractmethod
    def _new_y_interval(
        self, forecast: Forecast, sds: np.ndarray, alpha: float, exact: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """`sds` are the standard errors of the rows' predictors."""

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_flag(self.refine, "refine")
        if self.basis is not None and not hasattr(self.basis, "transform"):
            raise ValueError(
                "basis must be a scikit-learn transformer, such as PolynomialFeatures; wrap a "
                f"function in FunctionTransformer. Got {self.basis!r}."
            )

    def _other_settings(self) -> list[str]:
        return ["basis"] * (self.basis is not None) + ["refine=False"] * (not self.refine)

    def _estimate(
        self, data: RegressionData, kernel: Kernel | None, options: FitOptions
    ) -> RegressionFit:
        return (fit_equations if self.refine else fit_maximiser)(data, kernel, options)

    def _store_response(self, data: RegressionData, fit: CoefficientFit, constant: float) -> None:
        self.intercept_, self.basis_ = constant, data.basis.transformer if data.basis else None
        self._own_variance, self.overdispersed_ = 0.0, False

    def _constant(self) -> float:
        return self.intercept_

    def _kind(self) -> tuple[str, str | None]:
        return self._fitted_family.capitalize(), FAMILIES[self._fitted_family].ratio_name

    def _predictive(self, X: ArrayLike) -> Predictive:
        names = self.error_model().names
        return self._predictive_through(self._basis(self.basis_, names, X))

    def _sds(self, features: np.ndarray) -> np.ndarray:
        """The standard errors of the linear predictor."""
        design = np.c_[np.ones(len(features)), features]
        return np.sqrt(np.maximum(np.vecdot(design @ self._coef_covariance, design), 0))

    def _mean(self, X: ArrayLike, exact: bool) -> np.ndarray:
        if exact:
            return self._predictive(X).at_true(*self._read_true(X)).means
        data, covariates = self.read_covariates(X)
        return self._predictive(X).means(covariates, self.responses(data))

"""What the regressor and the classifier share."""

from abc import abstractmethod
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from skdsmle.core.header import Column, column_names
from skdsmle.core.parameters import as_seed, check_flag, check_number, check_option
from skdsmle.core.reading import read_target
from skdsmle.core.reporting import warn
from skdsmle.core.threads import block_threads
from skdsmle.inference import Summary
from skdsmle.measurement_error import state
from skdsmle.measurement_error.base import MeasurementErrorEstimator
from skdsmle.measurement_error.design import Basis
from skdsmle.measurement_error.error_model import check_sds
from skdsmle.measurement_error.outcomes import LEAST_VARIANCE, Outcomes
from skdsmle.measurement_error.predictions import Predictive
from skdsmle.measurement_error.problem import Problem
from skdsmle.measurement_error.regression_fit import (
    RegressionFit,
    Settings,
    fit_regression,
    regression_h,
)
from skdsmle.measurement_error.responses import RESPONSES
from skdsmle.measurement_error.sources import read_sources

_OVERSTATED = 4  # standard errors


class ErrorsInVariables(MeasurementErrorEstimator[Problem]):
    """A generalised linear model in true covariates, of which some are seen with error."""

    basis: TransformerMixin | None
    refine: bool
    offset_column: Column | None
    n_atoms: int | None
    integration: str
    verbose: int

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the regression. `weight_type` says what `sample_weight` means."""
        return self._fit(X, y, sample_weight)

    def log_likelihoods(self, X: ArrayLike, y: ArrayLike) -> np.ndarray:
        """Return each row's log density of y, given its noisy and its exact covariates."""
        data, covariates = self.read_covariates(X)
        constants, variances = self.offsets_and_variances(data)
        return self._predictive(X).log_densities(
            covariates,
            self.intercept_ + constants,
            self._numbers(read_target(y, len(data))),
            variances + self._own_variance,
        )

    def summary(self, alpha: float = 0.05, *, exponentiate: bool = False) -> Summary:
        """Return the intercept and the slopes, with intervals, beside the naive ones.

        `exponentiate` gives odds ratios or rate ratios. The errors are a sandwich, and allow for
        error variances that were estimated.
        """
        check_is_fitted(self, "coef_")
        ratio_name = RESPONSES[self._fitted_family].ratio_name
        if exponentiate and ratio_name is None:
            raise ValueError(
                "exponentiate gives odds or rate ratios, which a Gaussian fit has not."
            )
        summary = Summary.from_covariance(
            f"{self._fitted_family.capitalize()} regression corrected for measurement error, "
            f"{self._describe_rows()}{', overdispersed' * self.overdispersed_}",
            ["intercept", *self.coef_names_],
            np.r_[self.intercept_, self.coef_],
            self._coef_covariance.copy(),
            ["real"] * (len(self.coef_) + 1),
            alpha,
            self._effective_rows - len(self.coef_),
        )
        summary = replace(summary, naive=self._naive.copy())
        return summary.exponentiated(str(ratio_name)) if exponentiate else summary

    def fitted_family(self) -> str:
        """The name of the fit's entry in `RESPONSES`."""
        return self._fitted_family

    def features(self, values: np.ndarray, X: ArrayLike) -> np.ndarray:
        """The features of true covariates. A basis gets them in the kind of frame that `X` is."""
        return self._predictive(X).features(values)

    @abstractmethod
    def _family(self) -> str: ...

    @abstractmethod
    def _learn_response(self, y: np.ndarray) -> None:
        """Check the response of the rows to be fitted."""

    @abstractmethod
    def _numbers(self, y: np.ndarray) -> np.ndarray:
        """The response as floats."""

    def _gaussian_settings(self) -> tuple[Column | None, float | None]:
        """The column of y's error sds, and the residual variance that is held."""
        return None, None

    def _prepare(
        self, X: ArrayLike, y: ArrayLike | None, sample_weight: ArrayLike | None
    ) -> Problem:
        self._check_parameters()
        self._fitted_family = self._family()
        data, weighting = self._read_training(X, sample_weight)
        y, weights = read_target(y, len(data)), weighting.values
        self._learn_response(y)
        named = {
            "offset_column": self.offset_column,
            "y_error_std_column": self._gaussian_settings()[0],
        }
        given = {name: column for name, column in named.items() if column is not None}
        sources = read_sources(self, given)
        self._per_row_columns = sources.per_row_columns
        response, y = RESPONSES[self._fitted_family], self._numbers(y)
        Outcomes(response, y, *self.offsets_and_variances(data), weights)[weights > 0].check()
        # A slope needs true variation, though a penalty keeps it finite where that is in doubt.
        significance = 0.3 if response.is_penalised else 1.0
        with block_threads(self.n_jobs):
            sample = self._make_sample(np.c_[data, y], weighting, sources, significance)
            outcomes = Outcomes(
                response, sample.X[:, -1], *self.offsets_and_variances(sample.X), sample.weights
            )
            basis = self._basis(self.basis, sample.model.names, X)
            return Problem.from_sample(sample, outcomes, basis)

    def _check_parameters(self) -> None:
        self._check_common()
        check_option(self.integration, "integration", ("auto", "sigma_points", "monte_carlo"))
        check_number(self.n_atoms, "n_atoms", also=[None])
        check_flag(self.refine, "refine")
        if self.basis is not None and not hasattr(self.basis, "transform"):
            raise ValueError(
                "basis must be a scikit-learn transformer, such as PolynomialFeatures; wrap a "
                f"function in FunctionTransformer. Got {self.basis!r}."
            )

    def _settings(self, n_threads: int) -> Settings:
        return Settings(
            refine=bool(self.refine),
            residual_variance=self._gaussian_settings()[1],
            n_atoms=self.n_atoms,
            integration=self.integration,
            n_draws=self.n_draws,
            tol=self.tol,
            max_iter=self.max_iter,
            seed=as_seed(self.random_state),
            n_threads=n_threads,
            verbose=self.verbose,
        )

    def _fit_prepared(self, problem: Problem, *, with_sdof: bool = True) -> Self:
        sample = problem.sample
        with block_threads(self.n_jobs) as n_threads:
            kernel = self._kernel(sample, regression_h(sample.weights.sum()))
            if kernel is None and problem.basis is not None:
                raise ValueError("The integral over a basis needs a kernel. Give a positive h.")
            fit = fit_regression(problem, kernel, self._settings(n_threads))
            lift = sample.reduction.lift
            self.covariances_ = lift @ fit.law.covariances @ lift.T
            self._store_law(sample, kernel, fit.law.means.T, fit.law.weights, with_sdof=with_sdof)
            self._store_regression(problem, fit)
        if hasattr(self, "residual_variance_") and fit.root.excess_spread < -_OVERSTATED:
            warn(
                "y lies closer to the fit than the stated errors and any residual_variance allow, "
                "so they are too large, and the slopes are in doubt. Check the errors' sizes."
            )
        if not fit.converged:
            self._warn_unconverged(
                "Raise max_iter; if that does not help, the classes are separable or the errors "
                "are too large for so few rows, and the standard errors are unreliable."
            )
        return self

    def _store_regression(self, problem: Problem, fit: RegressionFit) -> None:
        estimates = problem.in_users_units(fit.root.coefficients)
        self.intercept_, self.coef_ = float(estimates[0]), estimates[1:]
        self.coef_names_ = np.array(problem.names, dtype=object)
        self.basis_ = problem.basis.transformer if problem.basis else None
        self.objective_ = fit.objective - problem.log_volume
        self.n_iter_, self.converged_ = fit.n_iter, bool(fit.converged)
        self.overdispersed_ = fit.overdispersed
        self._naive = problem.in_users_units(problem.naive)
        self._coef_covariance = problem.covariance_in_users_units(fit.root.covariance)
        self._law_fields, self._own_variance = state.store_components(fit.law), 0.0
        self.__dict__.pop("residual_variance_", None)
        if problem.outcomes.response.has_variance:
            self.residual_variance_ = float(fit.root.residual_variance * problem.y_unit**2)
            self._own_variance = max(self.residual_variance_, LEAST_VARIANCE * problem.y_unit**2)

    def _spreads(self) -> np.ndarray:
        return np.einsum("kaa->ka", self.covariances_)

    def offsets_and_variances(self, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's offset, and the variance of the error in its y."""
        offsets, variances = np.zeros((2, len(data)))
        if (column := self._per_row_columns.get("offset_column")) is not None:
            offsets = data[:, column]
        if (column := self._per_row_columns.get("y_error_std_column")) is not None:
            check_sds(data, [column], column_names(self))
            variances = data[:, column] ** 2
        return offsets, variances

    def _basis(
        self, transformer: TransformerMixin | None, names: np.ndarray, X: ArrayLike
    ) -> Basis | None:
        """A basis gets a frame, of the user's own kind, if this estimator does."""
        frame = type(X) if hasattr(self, "feature_names_in_") and hasattr(X, "columns") else None
        return None if transformer is None else Basis(transformer, names.tolist(), frame)

    def _predictive(self, X: ArrayLike) -> Predictive:
        basis = self._basis(self.basis_, self.error_model().names, X)
        law = state.load_components(self._law_fields)
        response = RESPONSES[self._fitted_family]
        return Predictive(response, self.coef_, basis, law, self._smoothing, self._reduction)

    def _mean(self, X: ArrayLike, exact: bool) -> np.ndarray:
        data, covariates = self.read_covariates(X)
        predictive, constants = (
            self._predictive(X),
            self.intercept_ + self.offsets_and_variances(data)[0],
        )
        return (predictive.at_true if exact else predictive.means)(covariates, constants)

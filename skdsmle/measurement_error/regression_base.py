"""What the regressor and the classifier share."""

from abc import abstractmethod
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from skdsmle.core.header import Column, column_names
from skdsmle.core.parameters import as_seed, check_flag, check_number, check_option
from skdsmle.core.reading import read_target
from skdsmle.core.reporting import warn
from skdsmle.core.state import State
from skdsmle.core.threads import block_threads
from skdsmle.inference import Summary
from skdsmle.measurement_error.base import MeasurementErrorEstimator
from skdsmle.measurement_error.errors.roles import read_error_model
from skdsmle.measurement_error.errors.stated import check_sds
from skdsmle.measurement_error.regression.data import RegressionData
from skdsmle.measurement_error.regression.design import Basis
from skdsmle.measurement_error.regression.equations.fit import fit_equations
from skdsmle.measurement_error.regression.families import FAMILIES
from skdsmle.measurement_error.regression.likelihood.covariates import regression_h
from skdsmle.measurement_error.regression.likelihood.maximiser import fit_maximiser
from skdsmle.measurement_error.regression.options import CoefficientFit, FitOptions
from skdsmle.measurement_error.regression.predictions import Predictive
from skdsmle.measurement_error.regression.rows import LEAST_VARIANCE, Responses
from skdsmle.measurement_error.state import load_components, store_components

# Standard errors by which y's spread must fall short, or that of counts exceed a Poisson's.
_OVERSTATED, _OVERDISPERSED = 4.0, 3.0
_DISPERSION_ROWS = 5000
_CHANCE_EXCESS = 0.3  # the level at which a penalised fit takes a lack of true variation for chance


class ErrorsInVariables(MeasurementErrorEstimator[RegressionData]):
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
        ratio_name = FAMILIES[self._fitted_family].ratio_name
        if exponentiate and ratio_name is None:
            raise ValueError(
                "exponentiate gives odds or rate ratios, which a Gaussian fit has not."
            )
        summary = Summary.from_covariance(
            f"{self._fitted_family.capitalize()} regression corrected for measurement error, "
            f"{self._describe_rows()}",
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
        """The name of the fit's entry in `FAMILIES`."""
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
        """The column of y's error sds, and the residual variance that is fixed."""
        return None, None

    def _prepare(
        self, X: ArrayLike, y: ArrayLike | None, sample_weight: ArrayLike | None
    ) -> RegressionData:
        self._check_parameters()
        self._fitted_family = self._family()
        data, weighting = self._read_training(X, sample_weight)
        y, weights = read_target(y, len(data)), weighting.values
        self._learn_response(y)
        named = {
            "offset_column": self.offset_column,
            "y_error_std_column": self._gaussian_settings()[0],
        }
        self._per_row_columns = {
            name: self.fitted_header().position(column, name, reported=False)
            for name, column in named.items()
            if column is not None
        }
        model = read_error_model(self, self._per_row_columns)
        family, y = FAMILIES[self._fitted_family], self._numbers(y)
        Responses(family, y, *self.offsets_and_variances(data))[weights > 0].check()
        # A slope needs true variation, though a penalty keeps it finite where that is in doubt.
        significance = _CHANCE_EXCESS if family.is_penalised else 1.0
        with block_threads(self.n_jobs):
            sample = self._make_sample(np.c_[data, y], weighting, model, significance)
            responses = Responses(family, sample.X[:, -1], *self.offsets_and_variances(sample.X))
            basis = self._basis(self.basis, model.names, X)
            return RegressionData.from_sample(sample, responses, basis)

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

    def _options(self, data: RegressionData, n_threads: int) -> FitOptions:
        fixed = self._gaussian_settings()[1]
        return FitOptions(
            residual_variance=None if fixed is None else fixed / data.y_unit**2,
            n_atoms=self.n_atoms,
            integration=self.integration,
            n_draws=self.n_draws,
            tol=self.tol,
            max_iter=self.max_iter,
            seed=as_seed(self.random_state),
            n_threads=n_threads,
        )

    def _fit_prepared(self, data: RegressionData, *, with_sdof: bool = True) -> Self:
        sample, estimator = data.sample, fit_equations if self.refine else fit_maximiser
        with block_threads(self.n_jobs) as n_threads:
            kernel = self._kernel(sample, regression_h(sample.weighting.total))
            if kernel is None and data.basis is not None:
                raise ValueError("The integral over a basis needs a kernel. Give a positive h.")
            fit = estimator(data, kernel, self._options(data, n_threads))
            mixture, lift = fit.mixture, sample.reduction.lift
            self.covariances_ = lift @ mixture.covariances @ lift.T
            self._store_distribution(
                sample, kernel, mixture.means.T, mixture.weights, with_sdof=with_sdof
            )
            self._law_fields, self.objective_ = store_components(mixture), fit.objective
            self._store_coefficients(data, fit.regression)
            self.overdispersed_ = self._is_overdispersed(data)
        if self.verbose:
            print(f"{len(mixture)} components: objective {fit.objective:.8f}, {self.n_iter_} steps")
        self._warn_of_doubts(data, fit.regression)
        return self

    def _store_coefficients(self, data: RegressionData, fit: CoefficientFit) -> None:
        estimates = data.in_users_units(fit.coefficients)
        self.intercept_, self.coef_ = float(estimates[0]), estimates[1:]
        self.coef_names_ = np.array(data.names, dtype=object)
        self.basis_ = data.basis.transformer if data.basis else None
        self.n_iter_, self.model_share_ = fit.n_iter, fit.model_share
        self.converged_ = bool(fit.converged and not data.is_too_separable)
        self._naive = data.in_users_units(data.at_face_value)
        self._coef_covariance = data.covariance_in_users_units(fit.covariance)
        self._own_variance = 0.0
        self.__dict__.pop("residual_variance_", None)
        if data.responses.family.is_linear:
            self.residual_variance_ = float(fit.residual_variance * data.y_unit**2)
            self._own_variance = max(self.residual_variance_, LEAST_VARIANCE * data.y_unit**2)

    def _is_overdispersed(self, data: RegressionData) -> bool:
        if self._fitted_family != "poisson":
            return False
        picks, weighting = data.rows.subsample(_DISPERSION_ROWS)
        responses, covariates = data.responses[picks], data.sample.covariates[picks]
        constants = self.intercept_ + responses.offsets
        predictive = self._predictive_through(data.basis)
        return (
            predictive.excess_variance(covariates, constants, responses.y, weighting)
            > _OVERDISPERSED
        )

    def _warn_of_doubts(self, data: RegressionData, fit: CoefficientFit) -> None:
        if fit.excess_spread < -_OVERSTATED:
            warn(
                "y lies closer to the fit than the stated errors and any residual_variance allow, "
                "so they are too large, and the slopes are in doubt. Check the errors' sizes."
            )
        if data.is_too_separable:
            warn(
                "The classes are separable, although errors of the stated size would have mixed "
                "them. Only the penalty keeps the slopes finite, and they have no standard errors.",
                ConvergenceWarning,
            )
        elif not fit.converged and fit.n_iter >= self.max_iter:
            self._warn_unconverged("Raise max_iter.")
        elif not fit.converged:
            warn(
                "The rows are too few for these errors and so many coefficients, so the fit has "
                "not converged. Use fewer covariates, or a smaller basis.",
                ConvergenceWarning,
            )

    def _migrate(self, state: State, saved_format: int) -> None:
        super()._migrate(state, saved_format)
        if saved_format < 2:
            state["model_share_"] = float(not state["refine"] or state["basis_"] is not None)

    def _spreads(self) -> np.ndarray:
        return np.einsum("kaa->ka", self.covariances_)

    def offsets_and_variances(self, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's offset, and the variance of the error in its y."""
        offsets, variances = np.zeros((2, len(data)))
        if (column := self._per_row_columns.get("offset_column")) is not None:
            offsets = data[:, column]
        if (column := self._per_row_columns.get("y_error_std_column")) is not None:
            check_sds(data[:, column], column_names(self)[column])
            variances = data[:, column] ** 2
        return offsets, variances

    def _basis(
        self, transformer: TransformerMixin | None, names: np.ndarray, X: ArrayLike
    ) -> Basis | None:
        """A basis gets a frame, of the user's own kind, if this estimator does."""
        frame = type(X) if hasattr(self, "feature_names_in_") and hasattr(X, "columns") else None
        return None if transformer is None else Basis(transformer, names.tolist(), frame)

    def _predictive(self, X: ArrayLike) -> Predictive:
        return self._predictive_through(self._basis(self.basis_, self.error_model().names, X))

    def _predictive_through(self, basis: Basis | None) -> Predictive:
        family, mixture = FAMILIES[self._fitted_family], load_components(self._law_fields)
        return Predictive(family, self.coef_, basis, mixture, self._smoothing, self._reduction)

    def _mean(self, X: ArrayLike, exact: bool) -> np.ndarray:
        data, covariates = self.read_covariates(X)
        predictive, constants = (
            self._predictive(X),
            self.intercept_ + self.offsets_and_variances(data)[0],
        )
        return (predictive.at_true if exact else predictive.means)(covariates, constants)

"""What all regressions on noisy covariates share: their input, their fit and their summary."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skdsmle.core.categories import Levels, find_levels, read_coded
from skdsmle.core.header import Column, Header
from skdsmle.core.parameters import as_seed, check_number, check_option
from skdsmle.core.reporting import warn
from skdsmle.core.state import State
from skdsmle.core.threads import block_threads
from skdsmle.errors.misclassification import Misclassification
from skdsmle.errors.model import ErrorModel
from skdsmle.errors.roles import RegressionSources, as_mapping, read_error_model
from skdsmle.errors.studies import ValidationPlan
from skdsmle.inference import Summary
from skdsmle.inference.sandwich import mark_unknown
from skdsmle.inference.survey import SurveyDesign
from skdsmle.measurement_error.base import MeasurementErrorEstimator
from skdsmle.measurement_error.regression.combinations import check_combination
from skdsmle.measurement_error.regression.data import RegressionData
from skdsmle.measurement_error.regression.design import Basis
from skdsmle.measurement_error.regression.families import FAMILIES
from skdsmle.measurement_error.regression.inputs import GROUPS, RowColumns
from skdsmle.measurement_error.regression.likelihood.covariates import regression_h
from skdsmle.measurement_error.regression.options import CoefficientFit, FitOptions, RegressionFit
from skdsmle.measurement_error.regression.predictions import Predictive
from skdsmle.measurement_error.regression.rows import Responses
from skdsmle.measurement_error.state import load_components, store_components
from skdsmle.smoothing.kernel import Kernel

_CHANCE_EXCESS = 0.3  # the level at which a penalised fit takes a lack of true variation for chance


class NoisyRegression(MeasurementErrorEstimator[RegressionData]):
    """A linear predictor in true covariates, of which some are seen with error."""

    reference_columns: Mapping[Column, Column] | None
    validation_data: ArrayLike | None
    berkson_variance: ArrayLike | Mapping[Column, float] | None
    cluster_column: Column | None
    strata_column: Column | None
    offset_column: Column | None
    n_atoms: int | None
    integration: str
    verbose: int
    _fitted_family: str
    _levels: Levels
    _per_row_columns: dict[str, int]

    # The settings of some regressions, as they stand in the others.
    basis: TransformerMixin | None = None
    error_ratio: Mapping[Column, float] | None = None
    _limit_side = 1.0
    _constants: ClassVar = ["intercept"]

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the regression. `weight_type` says what `sample_weight` means."""
        return self._fit(X, y, sample_weight)

    def summary(self, alpha: float = 0.05, *, exponentiate: bool = False) -> Summary:
        """Return the coefficients, with intervals, beside the naive ones.

        `exponentiate` gives odds, rate or hazard ratios. The errors are a sandwich. They allow for
        whatever was estimated of the measurement errors, and for any clusters and strata.
        """
        check_is_fitted(self, "coef_")
        kind, ratio_name = self._kind()
        if exponentiate and ratio_name is None:
            raise ValueError(
                "exponentiate gives odds or rate ratios, which a Gaussian fit has not."
            )
        names = [*self._constants, *self.coef_names_]
        shown = slice(-len(names), None)
        summary = Summary.from_covariance(
            f"{kind} regression corrected for measurement error, "
            f"{self._describe_rows()}{self._groups}",
            names,
            np.r_[self._constant(), self.coef_][shown],
            mark_unknown(self._coef_covariance.copy(), self._is_unknown)[shown, shown],
            ["real"] * len(names),
            alpha,
            self._dof + 1,
        )
        summary = replace(summary, naive=self._naive[shown].copy())
        return summary.exponentiated(str(ratio_name)) if exponentiate else summary

    def error_model(self) -> ErrorModel:
        """Where each fitted covariate is in X, and the size of its error."""
        return replace(super().error_model(), levels=self._levels)

    def fitted_levels(self) -> Levels:
        """The levels of each text or categorical column, by its position."""
        return self._levels

    def survey_design(self, X: ArrayLike) -> SurveyDesign | None:
        """The strata and clusters of these rows, if the fit had any."""
        if not self._per_row_columns.keys() & GROUPS:
            return None
        return self._row_columns().survey(self.read_rows(X))

    def responses(self, data: np.ndarray, y: np.ndarray | None = None) -> Responses:
        """All that rows from `read_covariates` say of their y."""
        return self._row_columns().responses(FAMILIES[self._fitted_family], data, y)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan |= bool(self.reference_columns)
        return tags

    @abstractmethod
    def _check_parameters(self) -> None:
        """Also set `_fitted_family`."""
        self._check_common()
        check_option(self.integration, "integration", ("auto", "sigma_points", "monte_carlo"))
        check_number(self.n_atoms, "n_atoms", also=[None])

    @abstractmethod
    def _learn_response(self, y: ArrayLike | None, weights: np.ndarray) -> np.ndarray:
        """Check the response of the rows to be fitted. Return it as columns, with y last."""

    @abstractmethod
    def _estimate(
        self, data: RegressionData, kernel: Kernel | None, options: FitOptions
    ) -> RegressionFit: ...

    @abstractmethod
    def _store_response(self, data: RegressionData, fit: CoefficientFit, constant: float) -> None:
        """Store the predictor's constant, and whatever else the fit says of y."""

    @abstractmethod
    def _constant(self) -> float: ...

    @abstractmethod
    def _kind(self) -> tuple[str, str | None]:
        """The regression's name, and that of its exponentiated coefficients."""

    def _column_settings(self, header: Header) -> dict[str, Column | None]:
        """The columns that are no covariates, by their roles."""
        return {role: getattr(self, role) for role in ["offset_column", *GROUPS]}

    def _other_settings(self) -> list[str]:
        """The names of those in use that some sources of error cannot serve."""
        return []

    def _prepare(
        self, X: ArrayLike, y: ArrayLike | None, sample_weight: ArrayLike | None
    ) -> RegressionData:
        self._check_parameters()
        # Which columns of a frame are text depends on their roles, so those are found first.
        self._levels, self._per_row_columns = {}, {}
        if hasattr(X, "columns"):
            plan = self._find_roles(Header.of(X, len(X.columns)))
            levels = find_levels(X, self._group_columns())
            self._levels = plan.shared_levels(levels) if plan else levels
        table, weighting = self._read_training(X, sample_weight)
        plan = self._find_roles(self.fitted_header())
        response = self._learn_response(y, weighting.values)
        further = RegressionSources(
            self.berkson_variance, self.error_ratio, plan, self._levels, table
        )
        model = read_error_model(self, self._per_row_columns, further)
        roles = [role.partition("[")[0] for role in self._per_row_columns]
        check_combination(model, [*roles, *self._other_settings()])
        family, data = FAMILIES[self._fitted_family], np.c_[model.expanded(table), response]
        columns = RowColumns(model, self._per_row_columns, self._limit_side)
        model.check_rows(data)
        columns.responses(family, data, data[:, -1])[weighting.values > 0].check()
        # A slope needs true variation, though a penalty keeps it finite where that is in doubt.
        significance = _CHANCE_EXCESS if family.is_penalised else 1.0
        with block_threads(self.n_jobs):
            sample = self._make_sample(data, weighting, model, significance)
            responses = columns.responses(family, sample.X, sample.X[:, -1])
            basis = self._basis(self.basis, model.names, X)
            return RegressionData.from_sample(sample, responses, basis, columns.survey(sample.X))

    def _find_roles(self, header: Header) -> ValidationPlan | None:
        self._per_row_columns = {
            role: header.position(column, role.partition("[")[0], reported=False)
            for role, column in self._column_settings(header).items()
            if column is not None
        }
        references = as_mapping(self.reference_columns, "reference_columns", "'x_true'")
        return ValidationPlan.read(header, references, self.validation_data)

    def _group_columns(self) -> set[int]:
        return {place for role, place in self._per_row_columns.items() if role in GROUPS}

    def _read_table(self, X: ArrayLike, *, keep_float32: bool = False) -> np.ndarray:
        return read_coded(X, self._levels, self._group_columns())

    def _options(self, data: RegressionData, n_threads: int) -> FitOptions:
        return FitOptions(
            residual_variance=None,
            n_atoms=self.n_atoms,
            integration=self.integration,
            n_draws=self.n_draws,
            tol=self.tol,
            max_iter=self.max_iter,
            seed=as_seed(self.random_state),
            n_threads=n_threads,
        )

    def _fit_prepared(self, data: RegressionData, *, with_sdof: bool = True) -> Self:
        sample = data.sample
        with block_threads(self.n_jobs) as n_threads:
            kernel = self._kernel(sample, regression_h(sample.weighting.total))
            if kernel is None and data.basis is not None:
                raise ValueError("The integral over a basis needs a kernel. Give a positive h.")
            fit = self._estimate(data, kernel, self._options(data, n_threads))
            mixture, lift = fit.mixture, sample.reduction.lift
            self.covariances_ = lift @ mixture.covariances @ lift.T
            self._store_distribution(
                sample, kernel, mixture.means.T, mixture.weights, with_sdof=with_sdof
            )
            if hidden := sample.covariates.hidden:
                noisy = sample.covariates.noisy
                self.covariances_[:, noisy[:, None], noisy] += hidden.covariance
            self._law_fields, self.objective_ = store_components(mixture), fit.objective
            self._store_coefficients(data, fit.regression)
        if self.verbose:
            print(f"{len(mixture)} components: objective {fit.objective:.8f}, {self.n_iter_} steps")
        self._warn_of_doubts(data, fit.regression)
        return self

    def _store_coefficients(self, data: RegressionData, fit: CoefficientFit) -> None:
        estimates, sample, survey = data.in_users_units(fit.coefficients), data.sample, data.survey
        self.coef_, self.coef_names_ = estimates[1:], np.array(data.names, dtype=object)
        self.n_iter_, self.model_share_ = fit.n_iter, fit.model_share
        self.converged_ = bool(fit.converged and not data.is_too_separable)
        self._naive = data.in_users_units(data.at_face_value if fit.naive is None else fit.naive)
        self._coef_covariance = data.covariance_in_users_units(fit.covariance)
        self._is_unknown = data.is_unknown(fit.unchecked)
        self._dof = min(
            self._n_informative(data) - len(self._constants) - len(self.coef_),
            sample.model.dof(sample.X, sample.given),
            survey.dof(sample.given) if survey else np.inf,
        )
        self._groups = survey.describe() if survey else ""
        self._store_response(data, fit, float(estimates[0]))

    def _n_informative(self, data: RegressionData) -> float:
        """The number of rows that give the intervals their degrees of freedom."""
        return self._effective_rows

    def _warn_of_doubts(self, data: RegressionData, fit: CoefficientFit) -> None:
        if not fit.converged and fit.n_iter >= self.max_iter:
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
            state["_dof"] = state["_effective_rows"] - len(state["coef_"]) - 1
            state["_levels"], state["_groups"] = {}, ""
            state["_is_unknown"] = np.isinf(np.diag(covariance := state["_coef_covariance"]))
            state["_coef_covariance"] = np.nan_to_num(covariance, posinf=0)

    def _covariate_position(self, column: int | str) -> int:
        place, model = super()._covariate_position(column), self.error_model()
        if (source := model.source(Misclassification)) and place in model.places(source.columns):
            raise ValueError(
                f"Column {model.names[place]!r} is misclassified, and has only two true values."
            )
        return place

    def _spreads(self) -> np.ndarray:
        return np.einsum("kaa->ka", self.covariances_)

    def _row_columns(self) -> RowColumns:
        return RowColumns(self.error_model(), self._per_row_columns, self._limit_side)

    def _read_true(self, X: ArrayLike) -> tuple[np.ndarray, Responses]:
        """Read rows that have no error: all of X's columns, or just the covariates."""
        columns = self._row_columns()
        table = columns.true_table(X, self.fitted_header())
        data = columns.model.expanded(self.read_rows(X) if table is None else table)
        columns.model.check_rows(data)
        return columns.model.true_values(data), self.responses(data)

    def _basis(
        self, transformer: TransformerMixin | None, names: np.ndarray, X: ArrayLike
    ) -> Basis | None:
        """A basis gets a frame, of the user's own kind, if this estimator does."""
        frame = type(X) if hasattr(self, "feature_names_in_") and hasattr(X, "columns") else None
        return None if transformer is None else Basis(transformer, names.tolist(), frame)

    def _predictive_through(self, basis: Basis | None) -> Predictive:
        mixture, reduction = load_components(self._law_fields), self._reduction
        return Predictive(self._constant(), self.coef_, basis, mixture, self._smoothing, reduction)

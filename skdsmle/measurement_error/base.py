"""What the three estimators share: the error model, the kernel and the fitted distribution."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skdsmle.core.base import Prepared, SmoothedEstimator
from skdsmle.core.header import Column, Header, column_names
from skdsmle.core.parameters import check_draws, check_number, check_total_draws, is_auto
from skdsmle.core.reading import read_numbers, read_table
from skdsmle.core.stacks import weighted_mean
from skdsmle.core.state import State
from skdsmle.core.weights import Weights
from skdsmle.distributions.univariate import UnivariateMixture
from skdsmle.errors.model import Covariates, ErrorModel
from skdsmle.errors.state import error_model_from_format_1, load_error_model, store_error_model
from skdsmle.measurement_error.observed import ObservedRows
from skdsmle.measurement_error.reduction import Reduction
from skdsmle.measurement_error.state import load_reduction, store_reduction
from skdsmle.smoothing.kernel import Kernel
from skdsmle.smoothing.sdof import FITTED_ROWS, kernel_dof


class MeasurementErrorEstimator(SmoothedEstimator[Prepared]):
    """An estimator that fits the distribution of true covariates to noisy ones."""

    error_variance: ArrayLike | Mapping[Column, float] | None
    reliability: ArrayLike | Mapping[Column, float] | None
    replicates: Mapping[str, Sequence[Column]] | None
    error_std_columns: Mapping[Column, Column] | None
    n_draws: int | None
    tol: float
    n_jobs: int | None

    def cdf(self, x: ArrayLike, column: int | str = 0) -> np.ndarray:
        """Return the fitted distribution function of one true covariate, in the shape of `x`.

        `column` is a covariate's name, or its position in `support_`.
        """
        return self._margin(column).cdf(read_numbers(x, "x", allow_infinity=True))

    def error_model(self) -> ErrorModel:
        """Where each fitted covariate is in X, and the size of its error."""
        check_is_fitted(self)
        return load_error_model(self._model_fields, column_names(self))

    def read_covariates(self, X: ArrayLike) -> tuple[np.ndarray, Covariates]:
        """Check new rows. Return them, and their covariates."""
        model = self.error_model()
        data = model.expanded(self.read_rows(X))
        model.check_rows(data)
        return data, model.read(data)

    def _covariate_header(self) -> Header:
        """The labels of the columns of `support_`."""
        return self.error_model().header(self.fitted_header())

    def relative_variance_gaps(self) -> np.ndarray:
        """`variance_gap_` of each noisy covariate, in units of its error variance."""
        return self._relative_gaps

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = bool(self.replicates)
        return tags

    def _margin(self, column: int | str) -> UnivariateMixture:
        """The fitted distribution of one true covariate."""
        place = self._covariate_position(column)
        return UnivariateMixture.of(
            self.weights_, self.support_[:, place], self._spreads()[:, place]
        )

    def _spreads(self) -> np.ndarray:
        """The variance of each covariate about each support point."""
        return np.zeros_like(self.support_)

    def _covariate_position(self, column: int | str) -> int:
        place = self._covariate_header().position(column, "column")
        self._check_kept(place, self._reduction)
        return place

    def _check_kept(self, place: int, reduction: Reduction) -> None:
        if not np.isclose(reduction.lift[place] @ reduction.projection[:, place], 1):
            raise ValueError(
                f"Column {self._covariate_header().describe(place)} is exact, and enters the fit "
                "only through an index. Its own values give its distribution."
            )

    def _check_common(self) -> None:
        check_number(self.tol, "tol", least=0, integer=False)
        check_draws(self.n_draws)
        check_number(self.max_iter, "max_iter", least=0)

    def _read_table(self, X: ArrayLike, *, keep_float32: bool = False) -> np.ndarray:
        """The error model refuses the gaps that are not in replicates."""
        return read_table(X, allow_nan=True)

    def _aligned_kernel_scale(self) -> str | ArrayLike:
        return self._covariate_header().aligned(self.kernel_scale, "kernel_scale", square=True)

    def _make_sample(
        self, data: np.ndarray, weights: Weights, model: ErrorModel, significance: float
    ) -> ObservedRows:
        """Estimate the error model, which h does not change, and store it."""
        sample = ObservedRows.from_array(data, weights, model, significance)
        check_total_draws(self.n_draws, len(sample.weights))
        self._model_fields = store_error_model(sample.model)
        self._reduction_fields = store_reduction(sample.reduction)
        return sample

    def _kernel(self, sample: ObservedRows, automatic_h: float) -> Kernel | None:
        scale, kernel_scale = sample.scale, self._aligned_kernel_scale()
        h = scale.equivalent_h(automatic_h, kernel_scale) if is_auto(self.h) else float(self.h)
        if not h and len(sample.points) > len(sample.covariates.noisy):
            raise ValueError(
                "With exact covariates, h=0 has no use: maximum likelihood then returns the "
                "distribution of the noisy values (Seo's Theorem 8.1). Give a positive h."
            )
        if not h and np.linalg.eigvalsh(sample.errors.T).min() < 1e-12:
            raise ValueError("h=0 needs a positive error variance in every row. Give a positive h.")
        return scale.kernel_or_none(h, kernel_scale)

    def _store_distribution(
        self,
        sample: ObservedRows,
        kernel: Kernel | None,
        centres: np.ndarray,
        weights: np.ndarray,
        *,
        with_sdof: bool,
    ) -> None:
        """Store the kernel, and the distribution with these reduced centres."""
        reduction, noisy = sample.reduction, sample.covariates.noisy
        self.h_, self._smoothing = sample.scale.describe(kernel)
        self.kernel_covariance_ = reduction.lift @ self._smoothing @ reduction.lift.T
        self.error_covariance_ = np.zeros_like(self.kernel_covariance_)
        self.error_covariance_[np.ix_(noisy, noisy)] = weighted_mean(
            sample.covariates.errors, sample.weights
        )
        self.support_, self.weights_ = reduction.restore(centres), weights
        deviations = self.support_ - weights @ self.support_
        errors = np.diag(self.error_covariance_)[noisy]
        gaps = reduction.units**2 - errors - (weights @ (deviations**2 + self._spreads()))[noisy]
        self._relative_gaps = gaps / (errors + 1e-3 * reduction.units**2)
        self.variance_gap_ = float(gaps[0]) if len(gaps) == 1 else gaps
        if with_sdof:
            self.sdof_ = kernel_dof(sample.scale.rows, kernel, FITTED_ROWS)

    def _migrate(self, state: State, saved_format: int) -> None:
        super()._migrate(state, saved_format)
        if saved_format < 2:
            state["_model_fields"] = error_model_from_format_1(state["_model_fields"])

    @property
    def _reduction(self) -> Reduction:
        return load_reduction(self._reduction_fields)

"""What the three estimators share: the error model, the kernel and the fitted law's description."""

from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from skdsmle.core.base import SmoothedEstimator
from skdsmle.core.parameters import check_number, column_names, position_of
from skdsmle.core.rows import slices
from skdsmle.core.stacks import weighted_mean
from skdsmle.measurement_error.error_model import Covariates, ErrorModel
from skdsmle.measurement_error.reduction import Reduction
from skdsmle.measurement_error.sample import Sample
from skdsmle.smoothing.kernel import Kernel, is_auto
from skdsmle.smoothing.sdof import FITTED_ROWS, kernel_dof


class MeasurementErrorEstimator(SmoothedEstimator):
    """An estimator that fits the distribution of true covariates to noisy ones."""

    replicates: Any
    n_draws: int | None
    tol: float
    max_iter: int
    n_jobs: int | None

    def cdf(self, x: ArrayLike, column: int | str = 0) -> np.ndarray:
        """Return the fitted distribution function of one true covariate, in the shape of `x`.

        `column` is a covariate's name, or its position in `support_`.
        """
        place = self._covariate_position(column)
        levels = np.asarray(x, dtype=np.float64)
        flat = check_array(
            levels.reshape(-1, 1), ensure_all_finite=False, ensure_min_samples=0, input_name="x"
        )
        centres, sds = self.support_[:, place], np.sqrt(self._spreads()[:, place])
        result = np.empty(len(flat))
        for block in slices(len(flat), len(centres)):
            gaps = flat[block] - centres
            shares = np.heaviside(gaps, 1.0)
            shares[:, sds > 0] = ndtr(gaps[:, sds > 0] / sds[sds > 0])
            result[block] = np.minimum(shares @ self.weights_, 1)
        return result.reshape(levels.shape)[()]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = bool(self.replicates)
        return tags

    def _spreads(self) -> np.ndarray:
        """The variance of each covariate about each support point."""
        return np.zeros_like(self.support_)

    def _covariate_position(self, column: int | str) -> int:
        model, reduction = self._model, self._reduction
        names = model.names.tolist()
        column = position_of(column, names, "column")
        recovered = reduction.lift[column] @ reduction.projection[:, column]
        if not np.isclose(recovered, 1):
            raise ValueError(
                f"Column {names[column]!r} is exact, and enters the fit only through an index. "
                "Its own values give its distribution."
            )
        return column

    def _check_common(self) -> None:
        check_number(self.h, "h", least=0, integer=False, also=["auto"])
        check_number(self.tol, "tol", least=0, integer=False)
        check_number(self.n_draws, "n_draws", also=[None])
        check_number(self.max_iter, "max_iter", least=0)

    def _validation(self) -> dict[str, Any]:
        """The arguments of `validate_data`."""
        finite = "allow-nan" if self.replicates else True
        return {"dtype": np.float64, "ensure_all_finite": finite}

    def _kernel(self, sample: Sample, automatic_h: float) -> Kernel | None:
        scale = sample.scale
        h = scale.equivalent_h(automatic_h, self.kernel_scale) if is_auto(self.h) else float(self.h)
        if not h and len(sample.points) > len(sample.covariates.noisy):
            raise ValueError(
                "With exact covariates, h=0 has no use: maximum likelihood then returns the "
                "distribution of the noisy values (Seo's Theorem 8.1). Give a positive h."
            )
        if not h and np.linalg.eigvalsh(sample.errors.T).min() < 1e-12:
            raise ValueError("h=0 needs a positive error variance in every row. Give a positive h.")
        return scale.kernel_or_none(h, self.kernel_scale)

    def _store_law(
        self,
        sample: Sample,
        kernel: Kernel | None,
        centres: np.ndarray,
        weights: np.ndarray,
        *,
        with_sdof: bool,
    ) -> None:
        """Store the error model, the kernel, and the law with these reduced centres."""
        reduction, noisy = sample.reduction, sample.covariates.noisy
        self._model_fields, self._reduction_fields = asdict(sample.model), asdict(reduction)
        self.h_, self._smoothing = sample.scale.describe(kernel)
        self.kernel_covariance_ = reduction.lift @ self._smoothing @ reduction.lift.T
        self.error_covariance_ = np.zeros_like(self.kernel_covariance_)
        self.error_covariance_[np.ix_(noisy, noisy)] = weighted_mean(
            sample.covariates.errors, sample.weights
        )
        self.support_, self.weights_ = reduction.restore(centres), weights
        self.n_samples_ = float(sample.weights.sum())
        deviations = self.support_ - weights @ self.support_
        errors = np.diag(self.error_covariance_)[noisy]
        gaps = reduction.units**2 - errors - (weights @ (deviations**2 + self._spreads()))[noisy]
        self._relative_gaps = gaps / (errors + 1e-3 * reduction.units**2)
        self.variance_gap_ = float(gaps[0]) if len(gaps) == 1 else gaps
        if with_sdof:
            self.sdof_ = kernel_dof(sample.scale.rows, kernel, FITTED_ROWS)

    @property
    def _model(self) -> ErrorModel:
        check_is_fitted(self, "support_")
        return ErrorModel(**self._model_fields)

    @property
    def _reduction(self) -> Reduction:
        return Reduction(**self._reduction_fields)

    def _read(self, X: ArrayLike) -> tuple[np.ndarray, Covariates]:
        """Check new rows. Return them, and their covariates."""
        model = self._model
        data = validate_data(self, X, reset=False, **self._validation())
        model.check_rows(data, column_names(self))
        return data, model.read(data)

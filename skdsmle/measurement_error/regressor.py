"""The DSErrorsInVariables estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin, TransformerMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skdsmle.core.header import Column, Header
from skdsmle.core.parameters import RandomState, check_number, check_option
from skdsmle.core.reading import read_numbers, read_target
from skdsmle.core.reporting import warn
from skdsmle.core.state import State
from skdsmle.errors.roles import as_mapping
from skdsmle.errors.stated import ErrorRatio
from skdsmle.inference.prediction import Tails, overdispersion
from skdsmle.inference.summary import check_alpha
from skdsmle.measurement_error.glm_base import ErrorsInVariables
from skdsmle.measurement_error.regression.data import RegressionData
from skdsmle.measurement_error.regression.inputs import CORRELATIONS, SIDES, correlation_role
from skdsmle.measurement_error.regression.options import CoefficientFit, FitOptions
from skdsmle.measurement_error.regression.predictions import Forecast
from skdsmle.measurement_error.regression.rows import LEAST_VARIANCE
from skdsmle.measurement_error.regression.scatter import Scatter
from skdsmle.measurement_error.state import load_spread, store_spread

# Standard errors by which y's spread must fall short, or that of counts exceed a Poisson's.
_OVERSTATED, _OVERDISPERSED = 4.0, 3.0
_SPREAD_ROWS = 4000  # from which y's spread about the fit is learnt
_WIDEST_LOG_SD = 3.0  # of a fitted mean, beyond which a gamma would put all its mass at 0
_GAUSSIAN_ONLY = (
    "error_ratio",
    "y_error_std_column",
    "y_error_correlation_columns",
    "y_observed_column",
    "residual_variance",
)


class DSErrorsInVariables(RegressorMixin, ErrorsInVariables):
    """Linear or Poisson regression on true covariates, of which some are measured with error.

    The model is E[y | x, z] = m(b0 + b'(x, z) + offset), with w = x + N(0, S_i) seen in place of
    x, and m the identity or exp. Nothing else is assumed of y, and nothing of x. The coefficients
    solve corrected score equations, whose mean over the errors is the score of least squares, or
    of a quasi-Poisson fit, on the true covariates. So they estimate what that fit would.

    Predictions, and the integral through a `basis`, use a distribution G of x and indices s of z.
    With the kernel N(0, H), it maximises the mean over the rows of

        integral of N(t; (w_i, s_i), H) log[integral of N(t; (x, s), H + S_i) dG(x, s)] dt.

    Parameters
    ----------
    error_variance, reliability, replicates, error_std_columns : optional
        The error model, as in `DSDeconvolution`. Each noisy column has exactly one source.
    reference_columns : dict, optional
        `{column: the column of its true values}`, which are NaN outside a validation sub-study. The
        measurement may then have a systematic error too, or be a misclassified 0/1 covariate.
    validation_data : array-like or frame, optional
        A separate validation study, with the columns of `X`.
    berkson_variance : float, array-like or dict, optional
        The variance of the true values about the stated ones, in the forms of `error_variance`.
    error_ratio : dict, optional
        `{column: Var(error in y) / Var(its error)}`, for Deming's regression. Gaussian only.
    family : {"gaussian", "poisson"}, default="gaussian"
        A linear or a log-linear mean. The latter takes any y that is not negative.
    basis : transformer, optional
        Makes the features from the *true* covariates: squares, interactions or splines. It gets a
        frame if `X` is one.
    refine : bool, default=True
        False returns the thesis's estimator, which puts y's density inside the inner integral and
        maximises over the coefficients too. It assumes that y is normal with one variance, or
        Poisson, and can be far off where that fails.
    cluster_column, strata_column : str or int, optional
        Columns of `X` that say how the rows were sampled, for `summary` and `bootstrap`. Clusters
        are counted within their strata.
    offset_column : str or int, optional
        A column of `X` that is added to the linear predictor, such as the log of an exposure.
    y_error_std_column : str or int, optional
        A column of `X` with the sd of each y's own error. Gaussian only.
    y_error_correlation_columns : dict, optional
        `{noisy column: the column of its error's correlation with y's}`. Gaussian only.
    y_observed_column : str or int, optional
        A column of `X` that is true where y is exact. Elsewhere y is a limit, beyond which it is
        taken as normal. Gaussian only.
    y_censored : {"right", "left"}, default="right"
        "right" is for lower limits, and "left" for upper limits, such as non-detections.
    residual_variance : float, optional
        Fixes the variance of y given the true covariates. At 0 the fit is York's. Under a `basis`
        it bears only on densities and intervals for y. Gaussian only.
    n_atoms : int, optional
        Makes G discrete, with so many atoms. By default it has Gaussian components, which may
        shrink to atoms, and BIC counts them.
    h : float or "auto", default="auto"
        The multiple of the scale matrix that gives H.
    kernel_scale : "auto", "covariance", float or array-like, default="auto"
        The scale matrix, over the covariates.
    integration : {"auto", "sigma_points", "monte_carlo"}, default="auto"
    n_draws : int, optional
        Draws for each row: from the kernel, unless `integration` takes sigma points, as "auto" does
        for few rows. Under a basis, also of its true covariates, where a few nodes do not suffice.
    tol : float, default=1e-3
        The gain in the total log-likelihood that may be left.
    max_iter : int, default=1000
    weight_type : {"auto", "frequency", "sampling"}, default="auto"
        A frequency of 3 is three rows. The scale of sampling weights never matters. "auto" takes
        whole numbers as frequencies, and anything else as sampling weights.
    random_state : int, RandomState, Generator, None or "auto", default="auto"
        "auto" seeds the fit with 0.
    n_jobs : int, optional
        Threads over blocks of rows. None takes as many as the BLAS has.
    verbose : int, default=0

    Attributes
    ----------
    coef_ : ndarray of shape (n_coefs,)
        One for each covariate, or for each feature of a `basis`. Replicates count once, and a text
        or categorical column of a frame has one for each level but its first.
    coef_names_ : ndarray of str
    intercept_ : float
    residual_variance_ : float
        For the Gaussian family. It excludes y's own error.
    model_share_ : float
        How far the coefficients lean on a model for the true covariates. It is 0 unless the rows
        are too few to do without, and 1 for regression calibration and for `refine=False`.
    overdispersed_ : bool
        Whether counts vary more than a Poisson's. That spoils `log_score` and `refine=False`, and
        not the default coefficients.
    support_, weights_, covariances_ : ndarray
        The centres, weights and covariances of G's components, over the covariates.
    basis_ : transformer or None
    variance_gap_, error_covariance_
        As in `DSDeconvolution`.
    h_, kernel_covariance_, sdof_, objective_, converged_, n_iter_, n_samples_, weight_type_
        As in every estimator of this package.

    Examples
    --------
    >>> from skdsmle.datasets import make_noisy_regression
    >>> X, y = make_noisy_regression(5000, error_variance=1.0, random_state=0)  # slopes 2 and 4
    >>> summary = DSErrorsInVariables(error_variance={0: 1.0}).fit(X, y).summary()
    >>> summary.naive[1:].round(1), summary.estimate[1:].round(1)
    (array([1.5, 3.6]), array([2., 4.]))
    """

    def __init__(
        self,
        *,
        error_variance: ArrayLike | Mapping[Column, float] | None = None,
        reliability: ArrayLike | Mapping[Column, float] | None = None,
        replicates: Mapping[str, Sequence[Column]] | None = None,
        error_std_columns: Mapping[Column, Column] | None = None,
        reference_columns: Mapping[Column, Column] | None = None,
        validation_data: ArrayLike | None = None,
        berkson_variance: ArrayLike | Mapping[Column, float] | None = None,
        error_ratio: Mapping[Column, float] | None = None,
        family: str = "gaussian",
        basis: TransformerMixin | None = None,
        refine: bool = True,
        cluster_column: Column | None = None,
        strata_column: Column | None = None,
        offset_column: Column | None = None,
        y_error_std_column: Column | None = None,
        y_error_correlation_columns: Mapping[Column, Column] | None = None,
        y_observed_column: Column | None = None,
        y_censored: str = "right",
        residual_variance: float | None = None,
        n_atoms: int | None = None,
        h: float | str = "auto",
        kernel_scale: str | ArrayLike = "auto",
        integration: str = "auto",
        n_draws: int | None = None,
        tol: float = 1e-3,
        max_iter: int = 1000,
        weight_type: str = "auto",
        random_state: RandomState = "auto",
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.error_variance = error_variance
        self.reliability = reliability
        self.replicates = replicates
        self.error_std_columns = error_std_columns
        self.reference_columns = reference_columns
        self.validation_data = validation_data
        self.berkson_variance = berkson_variance
        self.error_ratio = error_ratio
        self.family = family
        self.basis = basis
        self.refine = refine
        self.cluster_column = cluster_column
        self.strata_column = strata_column
        self.offset_column = offset_column
        self.y_error_std_column = y_error_std_column
        self.y_error_correlation_columns = y_error_correlation_columns
        self.y_observed_column = y_observed_column
        self.y_censored = y_censored
        self.residual_variance = residual_variance
        self.n_atoms = n_atoms
        self.h = h
        self.kernel_scale = kernel_scale
        self.integration = integration
        self.n_draws = n_draws
        self.tol = tol
        self.max_iter = max_iter
        self.weight_type = weight_type
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def predict(self, X: ArrayLike, *, exact: bool = False) -> np.ndarray:
        """Return the mean of y given the noisy `X`, or if `exact` given the true `X`.

        The true `X` needs only the covariates.
        """
        return self._mean(X, exact)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the R² of `predict`. A prediction beyond a row's limit has no error."""
        data, covariates = self.read_covariates(X)
        responses = self.responses(data, read_numbers(read_target(y, len(data)), "y"))
        means = self._predictive(X).means(covariates, responses)
        y = np.where(responses.sides * (means - responses.y) > 0, means, responses.y)
        return r2_score(y, means, sample_weight=sample_weight)

    def residual_variance_interval(self, alpha: float = 0.05) -> tuple[float, float]:
        """Return an interval of level 1 - `alpha` for the intrinsic scatter's variance.

        It holds where `residual_variance_` is 0 too, and then gives an upper limit.
        """
        check_is_fitted(self, "coef_")
        check_alpha(alpha)
        scatter = load_spread(self._spread_fields)[0]
        if np.isnan(scatter.error):
            raise ValueError(
                "This fit has no interval for residual_variance_. That needs family='gaussian' and "
                "refine=True, with no basis, berkson_variance, misclassified covariate, "
                "error_ratio or residual_variance. A fit from skdsmle 0.2.0 must be made again."
            )
        return scatter.interval(alpha)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family == "poisson"
        return tags

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_option(self.family, "family", ("gaussian", "poisson"))
        check_option(self.y_censored, "y_censored", tuple(SIDES))
        check_number(
            self.residual_variance, "residual_variance", least=0, integer=False, also=[None]
        )
        for name in _GAUSSIAN_ONLY if self.family == "poisson" else ():
            if getattr(self, name) is not None:
                raise ValueError(f"Settings such as {name} need family='gaussian'.")
        if self.y_censored != "right" and self.y_observed_column is None:
            raise ValueError("y_censored needs y_observed_column, to say which rows are limits.")
        self._fitted_family, self._limit_side = self.family, SIDES[self.y_censored]

    def _column_settings(self, header: Header) -> dict[str, Column | None]:
        name = CORRELATIONS
        correlations = {
            correlation_role(header.position(noisy, name, reported=False)): column
            for noisy, column in as_mapping(self.y_error_correlation_columns, name, "'rho'").items()
        }
        on_y = {role: getattr(self, role) for role in ["y_error_std_column", "y_observed_column"]}
        return super()._column_settings(header) | on_y | correlations

    def _other_settings(self) -> list[str]:
        is_fixed = self.residual_variance is not None
        return super()._other_settings() + ["residual_variance"] * is_fixed

    def _learn_response(self, y: ArrayLike | None, weights: np.ndarray) -> np.ndarray:
        numbers = self._numbers(read_target(y, len(weights)))
        if self.family == "poisson" and not self.refine and (numbers % 1).any():
            warn(
                "y is not whole numbers, but refine=False takes it for Poisson counts. Use the "
                "default, which assumes only the mean."
            )
        return numbers

    def _options(self, data: RegressionData, n_threads: int) -> FitOptions:
        ratio = data.sample.model.source(ErrorRatio)
        fixed = ratio.y_variance if ratio else self.residual_variance
        fixed = None if fixed is None else fixed / data.y_unit**2
        return replace(super()._options(data, n_threads), residual_variance=fixed)

    def _store_response(self, data: RegressionData, fit: CoefficientFit, constant: float) -> None:
        super()._store_response(data, fit, constant)
        scatter = fit.scatter.scaled(data.y_unit**2)
        picks, weighting = data.rows.subsample(_SPREAD_ROWS)
        responses = self.responses(data.sample.X[picks], data.sample.X[picks, -1])
        predictive = self._predictive_through(data.basis)
        means, variances = predictive.moments(data.sample.covariates[picks], responses)
        self.__dict__.pop("residual_variance_", None)
        if responses.family.is_linear:
            self.residual_variance_ = float(scatter.variance)
            self._own_variance = max(self.residual_variance_, LEAST_VARIANCE * data.y_unit**2)
            sds = np.sqrt((variances + self._own_variance) * data.rows.dof_share(len(data.design)))
            tails = Tails.of_normal((responses.y - means) / sds, weighting)
            tails = Tails.unseen(is_linear=True) if responses.sides.any() else tails
        else:
            tails = Tails.of_positive(responses.y, means, variances, weighting)
            n_errors = overdispersion(responses.y, means, variances, weighting)
            self.overdispersed_ = n_errors > _OVERDISPERSED
        self._spread_fields = store_spread(scatter, tails)

    def _warn_of_doubts(self, data: RegressionData, fit: CoefficientFit) -> None:
        if fit.excess_spread < -_OVERSTATED:
            warn(
                "y lies closer to the fit than the stated errors and any residual_variance allow, "
                "so they are too large, and the slopes are in doubt. Check the errors' sizes."
            )
        super()._warn_of_doubts(data, fit)

    def _new_y_interval(
        self, forecast: Forecast, sds: np.ndarray, alpha: float, exact: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        scatter, tails = load_spread(self._spread_fields)
        if self._fitted_family == "poisson":
            from_slopes = np.expm1(np.minimum(sds, _WIDEST_LOG_SD) ** 2)
            variances = forecast.variances + forecast.means**2 * from_slopes
            return tails.interval(forecast.means, variances, alpha, np.inf)
        # Without the errors' part beside it, the scatter's own uncertainty matters.
        error = scatter.error if exact and scatter.error > 0 else 0.0
        variances = forecast.variances + max(self._own_variance, error) + sds**2
        dof = np.minimum(max(self._dof, 1), 2 * (variances / (error + 1e-9 * variances)) ** 2)
        return tails.interval(forecast.means, variances, alpha, dof)

    def _migrate(self, state: State, saved_format: int) -> None:
        super()._migrate(state, saved_format)
        if saved_format < 2:
            tails = Tails.unseen(state["_fitted_family"] == "gaussian")
            state["_spread_fields"] = store_spread(Scatter(state["_own_variance"]), tails)
            state["_limit_side"] = SIDES["right"]

    def _numbers(self, y: np.ndarray) -> np.ndarray:
        numbers = read_numbers(y, "y")
        if self._fitted_family == "poisson" and numbers.min() < 0:
            raise ValueError(
                f"family='poisson' needs counts or rates, but y has the negative {numbers.min():g}."
            )
        return numbers

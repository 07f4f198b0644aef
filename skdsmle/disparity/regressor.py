"""The DSRobustRegressor estimator."""

from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from skdsmle.core.base import SmoothedEstimator
from skdsmle.core.categories import Levels, dummy_names, find_levels, read_coded, with_dummies
from skdsmle.core.header import Header
from skdsmle.core.parameters import check_flag, check_number, is_auto
from skdsmle.core.reading import check_complete, read_numbers, read_target
from skdsmle.core.reporting import warn
from skdsmle.core.threads import block_threads
from skdsmle.disparity.disparities import Disparity, Function
from skdsmle.disparity.options import FitOptions
from skdsmle.disparity.regression.errors import coefficient_covariance, residual_tails
from skdsmle.disparity.regression.model import RegressionModel
from skdsmle.disparity.regression.screening import Screened
from skdsmle.disparity.regression.weighted_likelihood import Trust
from skdsmle.disparity.roots import DOUBTED
from skdsmle.distributions.normal import normal_log_density
from skdsmle.inference import Summary
from skdsmle.inference.prediction import Tails
from skdsmle.inference.sandwich import mark_unknown
from skdsmle.inference.summary import check_alpha
from skdsmle.smoothing.sdof import kernel_dof

_INVOLVED = 1e-6  # of an undetermined direction: a loading that is more than rounding error


class DSRobustRegressor(RegressorMixin, SmoothedEstimator[RegressionModel]):
    """Linear regression that outliers cannot move, and that is least squares without them.

    Rows are set aside only where the evidence is against them. Over the others, the fit solves::

        sum of  w(d(r) / m(r) - 1) r x = 0

    where r is a row's residual, d the residuals' density and m the normal's, both smoothed by one
    kernel. The disparity gives w, which is 1 where the two agree and falls where d is far higher.

    Parameters
    ----------
    disparity : str or callable, default="negative_exponential"
        As in `DSMinDisparity`. Only a robust one sets rows aside.
    disparity_parameter : float, optional
    h : float or "auto", default="auto"
        The kernel's variance is `h` times the scale, and 0 gives least squares. With "auto", the
        rows that are kept get their least squares fit, unless the disparity shows it to be misled.
    kernel_scale : "auto", "covariance" or float, default="auto"
        "auto" is the variance of the kept rows' residuals, and "covariance" that of all.
    fit_intercept : bool, default=True
    tol : float, default=1e-10
        Reweighting stops when a step gains less than this in the mean log-likelihood.
    max_iter : int, default=500
    weight_type : {"auto", "frequency", "sampling"}, default="auto"
        As in `DSMinDisparity`. Neither kind says that a row is more precise.

    Attributes
    ----------
    coef_ : ndarray of shape (n_coefs,)
        A text or categorical column has one for each level but its first. A column that is
        constant, or follows from earlier ones, has 0.
    coef_names_ : ndarray of str of shape (n_coefs,)
    intercept_ : float
    scale_ : float
        The sd of the trusted rows' noise. It is 0, up to rounding, if they are fitted exactly.
    observation_weights_ : ndarray of shape (n_samples,)
        The trust in each row, from 0 to 1. A row without `sample_weight` has 0.
    doubted_share_ : float
        The share of the rows whose trust is under one half.
    h_, kernel_covariance_, sdof_, converged_, n_iter_, n_samples_, weight_type_
        As in `DSMixture`. The kernel has one column, the residual.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=500)
    >>> y = 2 * x + rng.normal(size=500) / 4
    >>> x[:150] += 10
    >>> model = DSRobustRegressor().fit(x[:, None], y)
    >>> model.coef_.round(1), model.doubted_share_
    (array([2.]), 0.3)
    """

    _levels: Levels

    def __init__(
        self,
        disparity: str | Function = "negative_exponential",
        *,
        disparity_parameter: float | None = None,
        h: float | str = "auto",
        kernel_scale: str | float = "auto",
        fit_intercept: bool = True,
        tol: float = 1e-10,
        max_iter: int = 500,
        weight_type: str = "auto",
    ) -> None:
        self.disparity = disparity
        self.disparity_parameter = disparity_parameter
        self.h = h
        self.kernel_scale = kernel_scale
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.weight_type = weight_type

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the regression. `weight_type` says what `sample_weight` means."""
        return self._fit(X, y, sample_weight)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the line at each row."""
        return self.read_features(X) @ self.coef_ + self.intercept_

    def predict_interval(
        self, X: ArrayLike, alpha: float = 0.05, *, mean: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends, at level 1 - `alpha`, for a new y that is no outlier.

        With `mean` they are for the line. The ends for y follow the skew and the tails of the
        residuals, and take their spread to be the same in every row.
        """
        check_alpha(alpha)
        features = self.read_features(X)
        centres = features @ self.coef_ + self.intercept_
        terms = np.c_[np.ones(len(features)), features - self._origin] / self._units
        variances = np.maximum(np.vecdot(terms @ self._covariance, terms), 0)
        variances[(np.abs(terms @ self._undetermined) > _INVOLVED).any(axis=1)] = np.inf
        if mean:
            reach = (
                -stdtrit(self._dof, alpha / 2)
                * np.sqrt(variances * (1 + 1 / self._dof))
                * self._unit
            )
            return centres - reach, centres + reach
        variances = variances * self._unit**2 + self.scale_**2
        return Tails(*self._tails).interval(centres, variances, alpha, self._dof)

    def log_likelihoods(self, X: ArrayLike, y: ArrayLike) -> np.ndarray:
        """Return the log density of each y: normal about the line, with a share of outliers.

        Those have a Cauchy's tails, so that none can decide a search by `log_score`.
        """
        residuals = self.predict(X)
        residuals -= read_numbers(read_target(y, len(residuals)), "y")
        share = (self.doubted_share_ * self._effective_rows + 1) / (self._effective_rows + 2)
        usual = normal_log_density((residuals / self._sd) ** 2, 2 * np.log(self._sd))
        strays = np.log(self._unit / np.pi) - 2 * np.log(np.hypot(self._unit, residuals))
        return np.logaddexp(np.log1p(-share) + usual, np.log(share) + strays)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the coefficients, with intervals of level 1 - `alpha`.

        The column `naive` is least squares on all the rows. The errors are a sandwich, which
        assumes neither normal noise nor one variance. They are infinite for a coefficient that
        the trusted rows do not determine.
        """
        check_is_fitted(self, "coef_")
        jacobian = np.diag(1 / self._units)
        jacobian[0, 1:] = -self._origin / self._units[1:]
        loadings = np.abs(jacobian @ self._undetermined).sum(axis=1)
        is_unknown = loadings > _INVOLVED * np.abs(jacobian).sum(axis=1)
        jacobian *= self._unit
        covariance = jacobian @ self._covariance @ jacobian.T
        covariance = mark_unknown(covariance, is_unknown | self._is_dropped)
        shown = slice(not self._has_intercept, None)
        names = ["intercept", *self.coef_names_][shown]
        summary = Summary.from_covariance(
            f"DSRobustRegressor on {self._describe_rows()}, {self.doubted_share_:.1%} doubted",
            names,
            np.r_[self.intercept_, self.coef_][shown],
            covariance[shown, shown],
            ["real"] * len(names),
            alpha,
            self._dof + 1,
        )
        return replace(summary, naive=self._naive[shown].copy())

    def fitted_levels(self) -> Levels:
        """The levels of each text or categorical column, by its position."""
        return self._levels

    def read_features(self, X: ArrayLike) -> np.ndarray:
        """Return new rows with a column for each of `coef_`."""
        return with_dummies(self.read_rows(X), self._levels)

    def _read_table(self, X: ArrayLike, *, keep_float32: bool = False) -> np.ndarray:
        table = read_coded(X, self._levels)
        check_complete(table, Header.of(X, table.shape[1]))
        return table

    def _aligned_kernel_scale(self) -> str | ArrayLike:
        return self.kernel_scale

    def _prepare(
        self, X: ArrayLike, y: ArrayLike | None, sample_weight: ArrayLike | None
    ) -> RegressionModel:
        check_flag(self.fit_intercept, "fit_intercept")
        check_number(self.tol, "tol", least=0, integer=False)
        check_number(self.max_iter, "max_iter")
        disparity = Disparity.named(self.disparity, self.disparity_parameter)
        self._levels, self._has_intercept = find_levels(X, ()), bool(self.fit_intercept)
        table, weights = self._read_training(X, sample_weight)
        response = read_numbers(read_target(y, len(table)), "y")
        names = dummy_names(self.fitted_header().names, self._levels)
        self.coef_names_ = np.array(names, dtype=object)
        options = FitOptions(disparity, "doubly_smoothed", self.tol, self.max_iter, 1, 0, None)
        table = with_dummies(table, self._levels)
        with block_threads(1):
            return RegressionModel.of(table, response, weights, names, self._has_intercept, options)

    def _fit_prepared(self, model: RegressionModel, *, with_sdof: bool = True) -> Self:
        with block_threads(1):
            h = None if is_auto(self.h) else float(self.h)
            kernel, verdict, solution = model.fit(h, self.kernel_scale)
            self._store_fit(model, solution.estimate)
            self._store_errors(model, verdict, solution.estimate)
            self.h_, self.kernel_covariance_ = model.scale.describe(kernel)
            if with_sdof:
                self.sdof_ = kernel_dof(model.scale.rows, kernel)
        self.n_iter_, self.converged_ = solution.n_iter, solution.converged
        if not self.converged_:
            self._warn_unconverged("Raise max_iter or h.")
        if len(model.index) <= len(model.rows.design):
            warn(
                f"X has only {len(model.index)} distinct rows, so the fit passes through them "
                "all, and can doubt none. Use fewer columns."
            )
        elif not np.ptp(model.rows.y[verdict.kept]) and not verdict.kept.all():
            warn(
                "Most rows share one value of y, so the fit is flat and doubts all the others. "
                "Model that heap apart, or use h=0 for least squares."
            )
        return self

    def _store_fit(self, model: RegressionModel, trust: Trust) -> None:
        rows, line = model.rows, trust.line
        estimates = model.in_users_units(line.coefficients)
        self.intercept_, self.coef_ = float(estimates[0]), estimates[1:]
        self.scale_ = model.unit * float(np.sqrt(rows.variance(line.residuals, trust.of_rows)))
        self.observation_weights_ = model.by_row(trust.of_rows)
        self.doubted_share_ = float(np.average(trust.of_rows < DOUBTED, weights=rows.weights))
        self._naive = model.in_users_units(rows.plain)
        self._unit, self._sd = model.unit, model.unit * line.sd

    def _store_errors(self, model: RegressionModel, verdict: Screened, trust: Trust) -> None:
        """They are kept for centred and scaled columns, where a prediction loses no digits."""
        rows, design, line = model.rows, model.design, trust.line
        self._origin, self._units = design.origin, design.units
        to_scaled, spare = (design.matrix * design.units).T, rows.weights @ trust.of_rows
        self._covariance = to_scaled @ coefficient_covariance(rows, verdict, trust) @ to_scaled.T
        undetermined = to_scaled @ line.undetermined
        if spare <= len(rows.design):
            undetermined = to_scaled
        self._undetermined = undetermined / np.linalg.norm(undetermined, axis=0)
        self._is_dropped = ~to_scaled.any(axis=1)
        self._dof = max(float(spare) - len(rows.design), 1.0)
        self._tails = list(vars(residual_tails(rows, verdict, line)).values())

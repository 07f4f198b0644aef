"""The DSMinDisparity estimator."""

from collections.abc import Mapping
from functools import reduce
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skdsmle.core.base import SmoothedEstimator
from skdsmle.core.header import column_names
from skdsmle.core.parameters import RandomState, as_seed, check_number, check_option, is_auto
from skdsmle.core.rows import Rows
from skdsmle.core.state import State
from skdsmle.core.threads import block_threads
from skdsmle.core.weights import Weights, check_weights
from skdsmle.disparity.disparities import Disparity, Function
from skdsmle.disparity.fixed import column_families, read_fixed
from skdsmle.disparity.normal.model import NormalModel
from skdsmle.disparity.options import METHODS, FitOptions
from skdsmle.disparity.roots import RobustEstimate
from skdsmle.disparity.standard_errors import (
    MAX_SAMPLING_COLUMNS,
    column_summary,
    normal_moment_covariance,
    normal_summary,
    normal_vector_covariances,
    quantile_summary,
    sampled_moment_covariance,
    sampled_vector_covariances,
)
from skdsmle.disparity.threshold import automatic_threshold, share_threshold
from skdsmle.disparity.univariate.model import ColumnModel
from skdsmle.distributions.families import Family
from skdsmle.distributions.normal import Normal
from skdsmle.distributions.product import Margin, Product
from skdsmle.inference import Summary
from skdsmle.inference.summary import check_variances
from skdsmle.smoothing.kernel import Kernel
from skdsmle.smoothing.sdof import FITTED_ROWS, kernel_dof
from skdsmle.solvers.solution import Solution


def _is_normal(distribution: object) -> bool:
    return isinstance(distribution, str) and distribution == "normal"


def _has_distances(estimator: "DSMinDisparity") -> bool:
    return _is_normal(getattr(estimator, "_distribution", estimator.distribution))


class DSMinDisparity(OutlierMixin, SmoothedEstimator[NormalModel | ColumnModel]):
    """A distribution, fitted robustly and at full efficiency by minimum disparity.

    With d the data and m the model, both smoothed by one kernel, the fit minimises::

        integral of  C(d(t) / m(t) - 1) m(t) dt

    for a convex C. Where the data are far denser than the model allows, a robust C lets the fit
    ignore them; where the model holds, every C gives the smoothed likelihood's estimate.

    Parameters
    ----------
    distribution : str or scipy.stats distribution, default="normal"
        "normal" is multivariate. Any other, continuous or discrete, is fitted to each column.
    disparity : str or callable, default="negative_exponential"
        Or "kullback_leibler", "hellinger", "symmetric_chi_square", "pearson_chi_square",
        "neyman_chi_square", "power_divergence", "blended_hellinger" or "blended_chi_square".
        A callable is C, for an array of residuals. It need not be differentiable.
    disparity_parameter : float, optional
        The power of "power_divergence" (default -0.5), or the blend of the other two (0.5).
    method : {"doubly_smoothed", "data_smoothed", "weighted_likelihood"}, default="doubly_smoothed"
        Smooth both sides (Basu and Lindsay) or only the data (Beran), or replace the integral by
        a mean over the rows (Arun Kumar).
    fixed : dict, optional
        Parameters to hold, under scipy's names: a number, or one for each column. Positive
        families hold `loc` at 0, and bounded ones `scale` at 1, unless given None here.
    h : float or "auto", default="auto"
        The kernel's covariance is `h` times the scale matrix. 0 gives maximum likelihood.
        Discrete families have no kernel.
    kernel_scale : "auto", "covariance", float or array-like, default="auto"
        "auto" is a robust covariance. Positive families are smoothed on the log scale.
    contamination : "auto" or float, default="auto"
        The share of the training rows that `predict` flags. "auto" flags the rows that are less
        likely than 97.5% of the fitted distribution, and at least one row in 200.
    tol : float, default=1e-10
        The fit stops when it expects the disparity to fall by less than this.
    max_iter : int, default=500
    weight_type : {"auto", "frequency", "sampling"}, default="auto"
        A frequency of 3 is three rows. The scale of sampling weights never matters. "auto" takes
        whole numbers as frequencies, and anything else as sampling weights.
    random_state : int, RandomState, Generator, None or "auto", default="auto"
        "auto" seeds the fit with 0, and leaves `sample` fresh.
    n_jobs : int, optional
        Threads for the passes over large data. None takes as many as the BLAS may use.
    verbose : int, default=0

    Attributes
    ----------
    params_ : dict of ndarray of shape (n_features,)
        Under scipy's names.
    location_, covariance_, precision_ : ndarray
        For "normal".
    observation_weights_ : ndarray of shape (n_samples,)
        The trust in each row, from 0 to 1.
    pearson_residuals_ : ndarray of shape (n_samples,)
        d / m - 1 at each row, and for independent columns the largest.
    roots_ : list of dict
        The distinct solutions, each with its "params", "objective", "coverage" and "columns".
        For each set of columns the first is the fit.
    offset_ : float
        The log density under which a row is flagged.
    objective_ : float
        The disparity, summed over independent columns. NaN where the fit has a closed form.
    h_, kernel_covariance_, sdof_, converged_, n_iter_, n_samples_, weight_type_
        As in `DSMixture`.

    Examples
    --------
    >>> X = np.r_[np.random.default_rng(0).gamma(3, 2, 1000), 1e4][:, None]
    >>> model = DSMinDisparity("gamma").fit(X)
    >>> model.params_["a"].round(1), model.observation_weights_[-1].round(3)
    (array([3.]), np.float64(0.0))
    """

    _moment_covariance: np.ndarray | None

    def __init__(
        self,
        distribution: Any = "normal",
        *,
        disparity: str | Function = "negative_exponential",
        disparity_parameter: float | None = None,
        method: str = "doubly_smoothed",
        fixed: Mapping[str, Any] | None = None,
        h: float | str = "auto",
        kernel_scale: str | ArrayLike = "auto",
        contamination: float | str = "auto",
        tol: float = 1e-10,
        max_iter: int = 500,
        weight_type: str = "auto",
        random_state: RandomState = "auto",
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.distribution = distribution
        self.disparity = disparity
        self.disparity_parameter = disparity_parameter
        self.method = method
        self.fixed = fixed
        self.h = h
        self.kernel_scale = kernel_scale
        self.contamination = contamination
        self.tol = tol
        self.max_iter = max_iter
        self.weight_type = weight_type
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the distribution. `weight_type` says what `sample_weight` means."""
        return self._fit(X, y, sample_weight)

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Return the log density of each row."""
        return self._density.log_density(self.read_rows(X))

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return the log density less `offset_`. It is negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return -1 for outliers, and +1 for other rows."""
        return np.where(self.decision_function(X) >= 0, 1, -1)

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return 2 mean f(x) less the integral of f squared, which no outlier can dominate.

        Higher is better. For positive families, f is the density of the logarithm.
        """
        scores = self._density.l2_scores(self.read_rows(X))
        return float(np.average(scores, weights=check_weights(sample_weight, len(scores))))

    @available_if(_has_distances)
    def mahalanobis(self, X: ArrayLike) -> np.ndarray:
        """Return each row's squared Mahalanobis distance."""
        rows = self.read_rows(X)
        return Normal(self.location_, self.covariance_, self._kept).squared_distances(rows)

    def sample(self, n_samples: int = 1, random_state: RandomState = None) -> np.ndarray:
        """Draw rows from the fitted distribution."""
        return self._density.draw(n_samples, self._sampling_rng(n_samples, random_state))

    def to_scipy(self, column: int | str = 0) -> Any:
        """Return one column's fitted distribution, frozen. Give its position or its name."""
        margins, place = self._margins, self.fitted_header().position(column, "column")
        return margins.margins[place].to_scipy()

    def quantile(self, q: ArrayLike, alpha: float = 0.05) -> Summary:
        """Return each column's quantiles at the levels `q`, with intervals of level 1 - `alpha`."""
        margins, levels = self._margins, np.atleast_1d(np.asarray(q, dtype=np.float64))
        if levels.ndim > 1 or not len(levels) or not ((levels > 0) & (levels < 1)).all():
            raise ValueError(f"q must be a number, or a list of them, between 0 and 1; got {q!r}.")
        return quantile_summary(
            margins, self._vector_covariances, levels, column_names(self), alpha
        )

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the free parameters, with standard errors and intervals of level 1 - `alpha`.

        The errors are the estimator's sandwich under the fitted distribution, for as many rows
        as were trusted. Sampling weights scale each by its design effect among those rows.
        """
        margins, names = self._margins, column_names(self)
        title = f"DSMinDisparity on {self._describe_rows()}"
        if not hasattr(self, "covariance_") or len(names) == 1:
            return column_summary(
                title, margins, self._vector_covariances, self._n_trusted, names, alpha
            )
        check_variances(np.diag(self.covariance_), names)
        mean = None if "loc" in margins.margins[0].family.fixed else self.location_
        moments = self._moment_covariance
        if self.weight_type_ != "sampling":
            moments = normal_moment_covariance(self.covariance_, self._n_trusted)
        if moments is None:
            raise ValueError(
                f"Under sampling weights, summary serves at most {MAX_SAMPLING_COLUMNS} columns; X "
                f"has {len(names)}. Use bootstrap with a statistic, or distribution='norm'."
            )
        return normal_summary(title, mean, self.covariance_, moments, self._n_trusted, names, alpha)

    def fitted_density(self) -> tuple[Normal | Product, list[str]]:
        """The fitted distribution, and the names of the parameters that were fixed."""
        return self._density, list(self._families[0].fixed)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if not _is_normal(self.distribution):
            (family,) = column_families(self.distribution, read_fixed(self.fixed, None), 1)
            tags.input_tags.positive_only = bool(family.support[0] >= 0)
        return tags

    def _prepare(
        self, X: ArrayLike, y: ArrayLike | None, sample_weight: ArrayLike | None
    ) -> NormalModel | ColumnModel:
        check_option(self.method, "method", METHODS)
        check_number(self.tol, "tol", least=0, integer=False)
        check_number(self.max_iter, "max_iter")
        share = self.contamination
        if not is_auto(share) and not (isinstance(share, Real) and 0 < float(share) <= 0.5):
            raise ValueError(
                f"contamination must be 'auto', or above 0 and at most 0.5; got {share!r}."
            )
        disparity = Disparity.named(self.disparity, self.disparity_parameter)
        data, weights = self._read_training(X, sample_weight)
        self._distribution = self.distribution
        self._fixed = read_fixed(self.fixed, self.fitted_header())

        def report(iteration: int, objective: float) -> None:
            print(f"iteration {iteration}: disparity {-objective:.10f}")

        with block_threads(self.n_jobs) as n_threads:
            seed, shown = as_seed(self.random_state), report if self.verbose else None
            options = FitOptions(
                disparity, self.method, self.tol, self.max_iter, n_threads, seed, shown
            )
            kind = NormalModel if _is_normal(self.distribution) else ColumnModel
            return kind.of(data, weights, self._families, column_names(self), options)

    def _fit_prepared(self, model: NormalModel | ColumnModel, *, with_sdof: bool = True) -> Self:
        with block_threads(self.n_jobs):
            kernel, solutions = model.fit(
                None if is_auto(self.h) else float(self.h), self._aligned_kernel_scale()
            )
            self._store(kernel, solutions, model)
            if with_sdof:
                self.sdof_ = kernel_dof(model.scale.rows, kernel, FITTED_ROWS)
        self.offset_ = self._offset(model.rows)
        if not self.converged_:
            self._warn_unconverged(
                "Raise max_iter or tol, or hold a parameter that the data hardly determine."
            )
        return self

    def _offset(self, rows: Rows) -> float:
        if is_auto(self.contamination):
            offset = automatic_threshold(self._density, rows)
        else:
            offset = share_threshold(self._density, rows, float(self.contamination))
        if not np.isfinite(offset):
            raise ValueError(
                "The fit has collapsed onto a heap of equal values, where its density is "
                f"infinite: {self.params_}. Fit the other rows, or use a discrete family."
            )
        return offset

    def _store(
        self,
        kernel: Kernel | None,
        solutions: list[Solution[RobustEstimate]],
        model: NormalModel | ColumnModel,
    ) -> None:
        estimates, scale = [solution.estimate for solution in solutions], model.scale
        best = [estimate.roots[0] for estimate in estimates]
        self.params_ = {
            name: np.concatenate([root.params[name] for root in best]) for name in best[0].params
        }
        columns = np.split(np.arange(self.n_features_in_), len(solutions))
        self.roots_ = [
            {
                "params": root.params,
                "objective": root.disparity,
                "coverage": root.coverage,
                "columns": own,
            }
            for estimate, own in zip(estimates, columns, strict=True)
            for root in estimate.roots
        ]
        self.objective_ = sum(root.disparity for root in best)
        self.converged_ = all(solution.converged for solution in solutions)
        self.n_iter_ = max(1, *(solution.n_iter for solution in solutions))
        self.h_, self.kernel_covariance_ = scale.describe(kernel)
        self._kept = scale.columns.kept

        self.pearson_residuals_ = reduce(np.maximum, [own.pearson_residuals for own in estimates])
        self.observation_weights_ = reduce(
            np.minimum, [own.observation_weights for own in estimates]
        )
        trusted = model.weights.discounted(self.observation_weights_)
        self._n_trusted = max(trusted.total, 1.0)
        for name in ["location_", "covariance_", "precision_"]:
            self.__dict__.pop(name, None)
        self._steps, self._moment_covariance = model.steps, None
        if isinstance(model, NormalModel):
            self._store_normal(estimates[0].covariance, model.X, trusted)
        else:
            self._vector_covariances = np.array([estimate.covariance for estimate in estimates])

    def _store_normal(self, covariance: np.ndarray, X: np.ndarray, trusted: Weights) -> None:
        self.location_, self.covariance_ = self.params_["loc"], covariance
        self.params_["scale"] = sds = np.sqrt(np.diag(covariance))
        self.precision_ = np.linalg.inv(covariance / sds / sds[:, None]) / sds / sds[:, None]
        family, normal = self._families[0], Normal(self.location_, covariance, self._kept)
        if trusted.is_sampling:
            self._vector_covariances = sampled_vector_covariances(family, normal, X, trusted)
            self._moment_covariance = sampled_moment_covariance(normal, X, trusted)
        else:
            self._vector_covariances = normal_vector_covariances(family, sds, self._n_trusted)

    @property
    def _families(self) -> list[Family]:
        return column_families(self._distribution, self._fixed, self.n_features_in_)

    @property
    def _margins(self) -> Product:
        check_is_fitted(self, "params_")
        columns = np.transpose(list(self.params_.values())).tolist()
        params = [dict(zip(self.params_, values, strict=True)) for values in columns]
        return Product(list(map(Margin, self._families, params, self._steps)))

    @property
    def _density(self) -> Normal | Product:
        if hasattr(self, "covariance_"):
            return Normal(self.location_, self.covariance_, self._kept)
        return self._margins

    def _migrate(self, state: State, saved_format: int) -> None:
        super()._migrate(state, saved_format)
        if saved_format < 2:
            state["_distribution"] = state["distribution"]
            state["_moment_covariance"] = None
            state["_fixed"] = read_fixed(state["fixed"], None)

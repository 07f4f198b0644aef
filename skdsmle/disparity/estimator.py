"""The DSMinDisparity estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import reduce
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import CensoredData
from sklearn.base import OutlierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skdsmle.core.base import SmoothedEstimator
from skdsmle.core.floats import TINY
from skdsmle.core.header import Column, Header
from skdsmle.core.parameters import RandomState, as_seed, check_number, check_option, is_auto
from skdsmle.core.reading import read_numbers, read_table
from skdsmle.core.reporting import warn
from skdsmle.core.state import State
from skdsmle.core.threads import block_threads
from skdsmle.core.weights import check_weights
from skdsmle.disparity.censoring import Censoring, as_intervals
from skdsmle.disparity.disparities import Disparity, Function
from skdsmle.disparity.fixed import column_families, read_fixed
from skdsmle.disparity.intervals import (
    MarginErrors,
    column_summary,
    quantile_summary,
    survival_summary,
)
from skdsmle.disparity.migration import from_first_format
from skdsmle.disparity.normal.model import NormalModel
from skdsmle.disparity.options import METHODS, FitOptions
from skdsmle.disparity.roots import DOUBTED, RobustEstimate
from skdsmle.disparity.standard_errors import (
    MAX_SAMPLING_COLUMNS,
    normal_estimates,
    normal_moment_covariance,
    normal_summary,
    normal_vector_covariances,
    sampled_moment_covariance,
    sampled_vector_covariances,
)
from skdsmle.disparity.threshold import TAIL, automatic_threshold, share_threshold
from skdsmle.disparity.univariate.draws import FEW_ROWS, normal_draws
from skdsmle.disparity.univariate.model import ColumnModel
from skdsmle.distributions.families import Family
from skdsmle.distributions.normal import Normal
from skdsmle.distributions.product import Margin, Product
from skdsmle.distributions.spans import Spans
from skdsmle.inference import Summary
from skdsmle.inference.summary import check_variances
from skdsmle.smoothing.kernel import Kernel
from skdsmle.smoothing.sdof import kernel_dof
from skdsmle.solvers.solution import Solution

_SDOF_ROWS = 384  # for `sdof_`: more would cost as much as the fit
_LEAST_EXPLAINED = 0.5  # of the rows; a family that explains fewer does not fit
_ROWS_TO_JUDGE = 20  # with fewer, chance alone can leave half the rows unexplained
_CEILING = 4  # on a density in `score`, times the shortest half: twice a normal's peak is 1
_LEAST_CHANCE = 1e-4  # that any row has in the `score` of censored data


def _is_normal(distribution: object) -> bool:
    return isinstance(distribution, str) and distribution == "normal"


def _has_distances(estimator: "DSMinDisparity") -> bool:
    is_fitted = hasattr(estimator, "params_")
    return hasattr(estimator, "covariance_") if is_fitted else _is_normal(estimator.distribution)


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
        families hold `loc` at 0, and those on (0, 1) `scale` at 1 too, unless `loc` is None here.
    observed_column : str or int, optional
        A column of `X` that is true where the value is exact. Elsewhere the value is a bound.
    censored : {"right", "left"}, default="right"
        "right" for a unit still running, and "left" for a detection limit.
    interval_columns : pair of str or int, optional
        The two ends of each row's interval. They are equal for an exact value, and an end that is
        NaN or infinite is open.
    entry_column : str or int, optional
        The time from which each row could be seen.
    h : float or "auto", default="auto"
        The kernel's covariance is `h` times the scale matrix, and 0 gives maximum likelihood. With
        "auto", the rows of a column that the evidence keeps get their maximum likelihood fit,
        unless the disparity shows that to be misled. Discrete families have no kernel.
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
    doubted_share_ : float
        The share of the rows whose trust is under one half.
    pearson_residuals_ : ndarray of shape (n_samples,)
        d / m - 1 at each row, and for independent columns the largest.
    roots_ : list of dict
        The distinct solutions, each with its "params", "objective", "coverage" and "columns".
        For each set of columns the first is the fit.
    offset_ : float
        The log density under which a row is flagged.
    objective_ : float
        The disparity, summed over independent columns. NaN at `h=0` and for censored rows.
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
    _roles: dict[str, Any] | None
    _draws: list[np.ndarray | None]
    _naive: np.ndarray | None

    def __init__(
        self,
        distribution: Any = "normal",
        *,
        disparity: str | Function = "negative_exponential",
        disparity_parameter: float | None = None,
        method: str = "doubly_smoothed",
        fixed: Mapping[str, Any] | None = None,
        observed_column: Column | None = None,
        censored: str = "right",
        interval_columns: Sequence[Column] | None = None,
        entry_column: Column | None = None,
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
        self.observed_column = observed_column
        self.censored = censored
        self.interval_columns = interval_columns
        self.entry_column = entry_column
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
        """Fit the distribution. `X` may also be a `scipy.stats.CensoredData`.

        `weight_type` says what `sample_weight` means.
        """
        return self._fit(X, y, sample_weight)

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Return the log density of each row, or for a censored row its log probability."""
        if (spans := self.read_spans(X)) is None:
            return self._density.log_density(self.read_rows(X))
        return self._margins.margins[0].log_likelihoods(spans)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return the log density less `offset_`. It is negative for outliers.

        With censoring, the log of the chance of a row as far out takes the density's place.
        """
        if (spans := self.read_spans(X)) is None:
            return self.score_samples(X) - self.offset_
        return self._margins.margins[0].log_tails(spans) - self.offset_

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return -1 for outliers, and +1 for other rows."""
        return np.where(self.decision_function(X) >= 0, 1, -1)

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return 2 mean f(x) less the integral of f squared, which no outlier can dominate.

        Higher is better. Scores of continuous families can be compared, and rank alike in any
        units. With censoring it is the mean log-likelihood, with a floor under each row's.
        """
        if (spans := self.read_spans(X)) is None:
            scores = self._density.l2_scores(self.read_rows(X))
        else:
            floors = _LEAST_CHANCE * np.where(spans.is_exact, min(self._ceilings[0], 1 / TINY), 1)
            scores = np.logaddexp(self.score_samples(X), np.log(floors))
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
        margins, header = self._margins.margins, self.fitted_header()
        return margins[0 if self._roles else header.position(column, "column")].to_scipy()

    def quantile(self, q: ArrayLike, alpha: float = 0.05) -> Summary:
        """Return each column's quantiles at the levels `q`, with intervals of level 1 - `alpha`."""
        fits, levels = self._errors, np.atleast_1d(np.asarray(q, dtype=np.float64))
        if levels.ndim > 1 or not len(levels) or not ((levels > 0) & (levels < 1)).all():
            raise ValueError(f"q must be a number, or a list of them, between 0 and 1; got {q!r}.")
        return quantile_summary(fits, levels, self.value_names(), alpha)

    def survival(self, values: ArrayLike, alpha: float = 0.05) -> Summary:
        """Return each column's chance of exceeding `values`, with intervals as in `quantile`."""
        fits, points = self._errors, np.atleast_1d(read_numbers(values, "values"))
        if points.ndim > 1 or not len(points):
            raise ValueError(f"values must be a number, or a list of them; got {values!r}.")
        return survival_summary(fits, points, self.value_names(), alpha)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the free parameters, with standard errors and intervals of level 1 - `alpha`.

        The column `naive` is maximum likelihood on all the rows. The errors are those of the rows
        that were trusted. Sampling weights scale each by its design effect among those rows.
        """
        margins, names = self._margins, self.value_names()
        title = f"DSMinDisparity on {self._describe_rows()}, {self.doubted_share_:.1%} doubted"
        if not hasattr(self, "covariance_") or len(names) == 1:
            summary = column_summary(title, self._errors, self._n_trusted, names, alpha)
            return replace(summary, naive=self._naive)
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
        table = normal_summary(
            title, mean, self.covariance_, moments, self._n_trusted, names, alpha
        )
        return replace(table, naive=self._naive)

    def fitted_density(self) -> tuple[Normal | Product, list[str]]:
        """The fitted distribution, and the names of the parameters that were fixed."""
        if self._roles:
            raise ValueError(
                "This fit is to censored rows, which have no density to test or to measure a "
                "distance from. Use compare_distributions, or QuantileDisplay."
            )
        return self._density, list(self._families[0].fixed)

    def value_names(self) -> list[str]:
        """The columns that have a distribution: all but those that describe censoring."""
        names = self.fitted_header().names
        return [names[self._roles["value"]]] if self._roles else names

    def read_spans(self, X: ArrayLike) -> Spans | None:
        """Return the bounds of new rows, or None if neither they nor the fit's are censored."""
        check_is_fitted(self, "params_")
        if isinstance(X, CensoredData) and len(self.value_names()) == 1:
            spans = Censoring(0, "right", upper=1).read(as_intervals(X), Header.of(None, 2))
        elif self._roles:
            spans = Censoring(**self._roles).read(self.read_rows(X), self.fitted_header())
        else:
            return None
        return spans.within(self._families[0].support, self._families[0].discrete)

    def _read_table(self, X: ArrayLike, *, keep_float32: bool = False) -> np.ndarray:
        # Which columns may have open ends is for `Censoring` to say.
        has_gaps = self._is_censored
        return read_table(X, allow_nan=has_gaps, allow_infinity=has_gaps)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if not _is_normal(self.distribution):
            (family,) = column_families(self.distribution, read_fixed(self.fixed, None), 1)
            tags.input_tags.positive_only = bool(family.support[0] >= 0)
        tags.input_tags.allow_nan = self.interval_columns is not None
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
        observed, interval, entry = self.observed_column, self.interval_columns, self.entry_column
        self._is_censored = any(own is not None for own in [observed, interval, entry])
        if isinstance(X, CensoredData):
            if self._is_censored:
                raise ValueError("CensoredData says what is censored, so name no columns with it.")
            X, interval, self._is_censored = as_intervals(X), (0, 1), True
        data, weights = self._read_training(X, sample_weight)
        header = self.fitted_header()
        censoring = Censoring.of(header, observed, self.censored, interval, entry)
        self._distribution, self._roles = (
            self.distribution,
            asdict(censoring) if censoring else None,
        )
        self._fixed = read_fixed(self.fixed, Header.of(None, 1) if censoring else header)

        def report(iteration: int, objective: float) -> None:
            print(f"iteration {iteration}: disparity {-objective:.10f}")

        with block_threads(self.n_jobs) as n_threads:
            seed, shown = as_seed(self.random_state), report if self.verbose else None
            options = FitOptions(
                disparity, self.method, self.tol, self.max_iter, n_threads, seed, shown
            )
            families, names = self._families, self.value_names()
            if censoring:
                spans = censoring.read(data, header)
                return ColumnModel.censored(spans, weights, families[0], names[0], options)
            kind = NormalModel if _is_normal(self.distribution) else ColumnModel
            return kind.of(data, weights, families, names, options)

    def _fit_prepared(self, model: NormalModel | ColumnModel, *, with_sdof: bool = True) -> Self:
        with block_threads(self.n_jobs):
            h = None if is_auto(self.h) else float(self.h)
            kernel, solutions = model.fit(h, self._aligned_kernel_scale(), with_errors=with_sdof)
            self._store(kernel, solutions, model)
            if with_sdof:
                self.sdof_ = kernel_dof(model.scale.rows, kernel, _SDOF_ROWS)
        self.offset_ = self._offset(model)
        explained = min(solution.estimate.explained for solution in solutions)
        if explained < _LEAST_EXPLAINED and model.weights.total >= _ROWS_TO_JUDGE:
            warn(
                f"{self._families[0].distribution.name} does not fit these data: it explains only "
                f"{explained:.0%} of the rows. Try compare_distributions, or if the values start "
                "far from 0, fixed={'loc': None}."
            )
        if not self.converged_:
            self._warn_unconverged(
                "Raise max_iter or tol, or hold a parameter that the data hardly determine."
            )
        return self

    def _offset(self, model: NormalModel | ColumnModel) -> float:
        rows, share = model.rows, None if is_auto(self.contamination) else float(self.contamination)
        if self._roles and isinstance(model, ColumnModel):
            groups = model.screenings[0].rows
            tails = self._margins.margins[0].log_tails(groups.spans)
            return share_threshold(tails, groups.weights, share) if share else float(np.log(TAIL))
        if share:
            offset = share_threshold(self._density.log_density(rows.values()), rows.weights, share)
        else:
            offset = automatic_threshold(self._density, rows, self._n_trusted)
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
        columns = np.split(np.arange(len(self.value_names())), len(solutions))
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
        frequencies = model.weights.values
        self._n_trusted = max(float(frequencies @ self.observation_weights_), 1.0)
        doubted = frequencies[self.observation_weights_ < DOUBTED].sum()
        self.doubted_share_ = float(doubted / model.weights.total)
        for name in ["location_", "covariance_", "precision_"]:
            self.__dict__.pop(name, None)
        self._steps, self._moment_covariance = model.steps, None
        if isinstance(model, NormalModel):
            self._store_normal(estimates[0], model)
            return
        families, columns_fitted = self._families, model.columns
        self._vector_covariances = np.array([estimate.covariance for estimate in estimates])
        self._draws = [estimate.draws for estimate in estimates]
        self._naive = np.concatenate(
            [family.free_values(own.naive) for family, own in zip(families, estimates, strict=True)]
        )
        halves = np.array([column.shortest_half for column in columns_fitted])
        self._ceilings = np.ones(len(halves)) if families[0].discrete else _CEILING / halves

    def _store_normal(self, estimate: RobustEstimate, model: NormalModel) -> None:
        self.location_, self.covariance_ = self.params_["loc"], estimate.covariance
        covariance, X = estimate.covariance, model.X
        self.params_["scale"] = sds = np.sqrt(np.diag(covariance))
        self.precision_ = np.linalg.inv(covariance / sds / sds[:, None]) / sds / sds[:, None]
        family, normal = self._families[0], Normal(self.location_, covariance, self._kept)
        mean, naive = estimate.naive[0], estimate.naive[1:]
        self._naive = normal_estimates(None if "loc" in family.fixed else mean, naive)
        self._naive = self._naive[: -1 if "scale" in family.fixed else None]
        self._draws, self._ceilings = [None] * len(sds), np.full(len(sds), np.inf)
        if model.weights.is_sampling:
            trusted = model.weights.discounted(self.observation_weights_)
            self._vector_covariances = sampled_vector_covariances(family, normal, X, trusted)
            self._moment_covariance = sampled_moment_covariance(normal, X, trusted)
        else:
            self._vector_covariances = normal_vector_covariances(family, sds, self._n_trusted)
            if self._n_trusted < FEW_ROWS:
                draws = normal_draws(self._n_trusted, family.free)
                points = [family.point(margin.params) for margin in self._margins.margins]
                self._draws = [
                    np.r_[own, 0] + draws * np.r_[family.units(own), 1] for own in points
                ]

    @property
    def _errors(self) -> list[MarginErrors]:
        return list(map(MarginErrors, self._margins.margins, self._vector_covariances, self._draws))

    @property
    def _families(self) -> list[Family]:
        return column_families(self._distribution, self._fixed, len(self.value_names()))

    @property
    def _margins(self) -> Product:
        check_is_fitted(self, "params_")
        columns = np.transpose(list(self.params_.values())).tolist()
        params = [dict(zip(self.params_, values, strict=True)) for values in columns]
        return Product(list(map(Margin, self._families, params, self._steps, self._ceilings)))

    @property
    def _density(self) -> Normal | Product:
        if hasattr(self, "covariance_"):
            return Normal(self.location_, self.covariance_, self._kept)
        return self._margins

    def _migrate(self, state: State, saved_format: int) -> None:
        super()._migrate(state, saved_format)
        if saved_format < 2:
            from_first_format(state)

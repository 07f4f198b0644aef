"""The DSMixture estimator."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from skdsmle.core.base import SmoothedEstimator
from skdsmle.core.columns import Columns, check_spread, find_columns
from skdsmle.core.header import column_names
from skdsmle.core.parameters import RandomState, as_seed, is_auto
from skdsmle.core.rows import Rows
from skdsmle.core.state import State
from skdsmle.core.threads import block_threads
from skdsmle.core.weights import check_weights
from skdsmle.distributions.gaussians import Gaussians
from skdsmle.distributions.mixture import Mixture
from skdsmle.inference import Summary
from skdsmle.mixture.covariance_types import COVARIANCE_TYPES, CovarianceType
from skdsmle.mixture.density import Density
from skdsmle.mixture.fitting import CollapseError, Fit, Fitter
from skdsmle.mixture.given import Given, Reader
from skdsmle.mixture.layout import Layout
from skdsmle.mixture.settings import Settings, check_parameters
from skdsmle.mixture.standard_errors import sampling_covariance, summarise
from skdsmle.smoothing.kernel import MAX_FULL_COLUMNS, Scale
from skdsmle.smoothing.sdof import FITTED_ROWS, kernel_dof

_PATIENCE = 3  # numbers of components past the best, after which the search by BIC stops


class DSMixture(DensityMixin, SmoothedEstimator[Fitter]):
    """Gaussian mixture, fitted by doubly-smoothed maximum likelihood.

    With a kernel N(0, H), the fit maximises::

        mean over rows x of  E[ log sum_k w_k N(x + e; mu_k, Sigma_k + H) ],   e ~ N(0, H).

    That objective is bounded, so no component can collapse, and its maximiser is consistent for
    any fixed H. All attributes and methods describe the unsmoothed model, as in
    `sklearn.mixture.GaussianMixture`.

    Parameters
    ----------
    n_components : int or "auto", default=1
        "auto" takes the number with the lowest `bic`, up to `max_components`.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    fixed : dict, optional
        Parameters to hold, under the keys "weights", "means" and "covariances". A value has the
        shape of the fitted attribute, or is a dict from component to value.
    h : float or "auto", default="auto"
        H is `h` times the scale matrix. 0 gives ordinary maximum likelihood.
    kernel_scale : "auto", "covariance", float or array-like, default="auto"
        The scale matrix. "auto" is the covariance within clusters, and alone adds to H a floor
        for rounded columns. "covariance" is that of all rows. A number or a vector is a diagonal.
    integration : {"auto", "grid", "sigma_points", "monte_carlo", "laplace"}, default="auto"
        How the expectation over the kernel is computed.
    n_draws : int, optional
        Nodes for each row, where they are Monte Carlo draws.
    tol : float or "auto", default="auto"
        The fit stops when it expects to gain less than this much objective per row. "auto" is
        1e-9 where iterations are cheap, and else 1e-7 to 1e-6; less under a wide kernel.
    max_iter : int, default=1000
        The most iterations on all nodes.
    n_init : int or "auto", default="auto"
        The number of starts. The best is then improved by merging and splitting components.
    init_params : {"auto", "kmeans", "k-means++", "random", "random_from_data"}, default="auto"
        How starts are made. "auto" mixes k-means and random rows, in two metrics.
    weights_init, means_init, precisions_init : array-like, optional
        Starting values. With `means_init` there is one start, and no search.
    max_components : int, default=30
        The limit for `n_components="auto"`.
    weight_type : {"auto", "frequency", "sampling"}, default="auto"
        A frequency of 3 is three rows. The scale of sampling weights never matters. "auto" takes
        whole numbers as frequencies, and anything else as sampling weights.
    random_state : int, RandomState, Generator, None or "auto", default="auto"
        "auto" seeds the fit with 0, and leaves `sample` fresh.
    warm_start : bool, default=False
        Start from the last fit, with no search.
    n_jobs : int, optional
        Threads for the passes over large data. None takes as many as the BLAS may use.
    verbose : int, default=0
    verbose_interval : int, default=10
        Iterations between progress lines.

    Attributes
    ----------
    n_components_ : int
    weights_, means_, covariances_, precisions_, precisions_cholesky_ : ndarray
        As in `GaussianMixture`. Components are sorted by their means, unless `fixed` or a start
        gave them labels.
    h_ : float
    kernel_covariance_ : ndarray of shape (n_features, n_features)
        H. Past 1,000 columns, its diagonal.
    rounding_variance_ : ndarray of shape (n_features,)
        The part of H's diagonal that hides rounding and ties.
    sdof_ : float
        The kernel's `spectral_dof`, from at most 1,024 distinct rows.
    objective_, lower_bound_ : float
        The objective at the maximiser.
    lower_bounds_ : ndarray
        The objective after each iteration on all nodes.
    converged_ : bool
    n_iter_ : int
    n_samples_ : float
        The sum of the frequencies, or the number of rows that have a sampling weight.
    weight_type_ : "frequency", "sampling" or None
        How `sample_weight` was read, if it was given.
    n_features_in_ : int
    feature_names_in_ : ndarray of str

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> model = DSMixture(3).fit(load_iris().data)
    >>> model.weights_.round(2)
    array([0.33, 0.3 , 0.37])
    """

    _sampling_covariance: np.ndarray | None

    def __init__(
        self,
        n_components: int | str = 1,
        *,
        covariance_type: str = "full",
        fixed: Mapping[str, Any] | None = None,
        h: float | str = "auto",
        kernel_scale: str | ArrayLike = "auto",
        integration: str = "auto",
        n_draws: int | None = None,
        tol: float | str = "auto",
        max_iter: int = 1000,
        n_init: int | str = "auto",
        init_params: str = "auto",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        max_components: int = 30,
        weight_type: str = "auto",
        random_state: RandomState = "auto",
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.fixed = fixed
        self.h = h
        self.kernel_scale = kernel_scale
        self.integration = integration
        self.n_draws = n_draws
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.max_components = max_components
        self.weight_type = weight_type
        self.random_state = random_state
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.verbose_interval = verbose_interval

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the mixture. `weight_type` says what `sample_weight` means."""
        return self._fit(X, y, sample_weight)

    def fit_predict(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """Fit, and return each row's most probable component."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return each row's most probable component."""
        return self._density.labels(self.read_rows(X, keep_float32=True))

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the probability of each component, for each row."""
        return self._density.responsibilities(self.read_rows(X, keep_float32=True))

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Return the log density of each row."""
        return self._density.log_density(self.read_rows(X, keep_float32=True))

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean log density of the rows, which are not smoothed."""
        scores = self.score_samples(X)
        return float(np.average(scores, weights=check_weights(sample_weight, len(scores))))

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows from the fit. Return them, grouped by component, and their labels."""
        rng = self._sampling_rng(n_samples, random_state)
        return self._mixture.draw(n_samples, rng)

    def aic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return Akaike's criterion, with the likelihood of `bic`. Lower is better."""
        return self._deviance(self._weighted_rows(X, sample_weight)) + 2 * self._layout.n_parameters

    def bic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the Bayesian information criterion. Lower is better.

        Data and model are smoothed by `rounding_variance_`, so ties do not pass for clusters.
        On continuous data this is the usual criterion.
        """
        return self._bic(self._weighted_rows(X, sample_weight))

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the free parameters, with standard errors and intervals of level 1 - `alpha`.

        The errors are the estimator's sandwich under the fitted mixture, so they assume normal
        components. `bootstrap` does not. Sampling weights scale each by its design effect.
        """
        check_is_fitted(self, "means_")
        return summarise(
            self._mixture,
            self._layout,
            self.kernel_covariance_,
            self._effective_rows,
            self._sampling_covariance,
            f"DSMixture on {self._describe_rows()}",
            column_names(self),
            alpha,
        )

    def fitted_density(self) -> tuple[Mixture, Layout]:
        """The fitted components, and which of their parameters were free."""
        check_is_fitted(self, "means_")
        return self._mixture, self._layout

    @property
    def _kind(self) -> CovarianceType:
        return COVARIANCE_TYPES[self.covariance_type]

    def _prepare(
        self, X: ArrayLike, y: ArrayLike | None, sample_weight: ArrayLike | None
    ) -> Fitter:
        check_parameters(self)
        warm = self.warm_start and hasattr(self, "means_")
        data, weights = self._read_training(X, sample_weight, same_columns=warm)
        kind, n_columns = self._kind, data.shape[1]
        if kind.shape == "full" and n_columns > MAX_FULL_COLUMNS:
            raise ValueError(
                f"covariance_type={self.covariance_type!r} serves at most {MAX_FULL_COLUMNS} "
                f"columns, and X has {n_columns}. Use covariance_type='diag', or fewer columns."
            )
        rows, weights = weights.distinct(data)
        check_spread(rows, column_names(self))
        counts = self._component_counts(rows, warm)

        reader = Reader(kind, counts[0], self.fitted_header())
        fixed = reader.fixed(self.fixed)
        if warm:
            start = reader.start(self.weights_, self.means_, self.precisions_)
        else:
            start = reader.start(self.weights_init, self.means_init, self.precisions_init)
        if is_auto(self.n_components) and not warm and (fixed or start):
            raise ValueError("fixed and starting values need a number for n_components.")
        # Fixed values need not respect the data's dependent columns, and a sphere cannot.
        droppable = kind.shape != "spherical" and not (fixed.means or fixed.covariances)
        with block_threads(self.n_jobs) as n_threads:
            columns = find_columns(
                rows, drop_constant=droppable, drop_collinear=droppable and kind.shape == "full"
            )
            scale = Scale.from_rows(rows, columns, column_names(self), kind.shape)
        return Fitter(scale, weights, self._settings(counts, fixed, start, n_threads))

    def _component_counts(self, rows: Rows, warm: bool) -> Sequence[int]:
        if is_auto(self.n_components):
            # With a component for every few rows, BIC would reward nothing but collapse.
            limit = min(self.max_components, len(rows), max(int(rows.total) // 4, 1))
            return [self.n_components_] if warm else range(1, limit + 1)
        count = int(self.n_components)
        if warm and (count, self.covariance_type) != (self.n_components_, self._fitted_type):
            raise ValueError(
                "n_components or covariance_type has changed since the last fit, so it cannot "
                "be continued. Set warm_start=False."
            )
        if count > max(len(rows.X), rows.total):
            raise ValueError(
                f"n_components={count} needs as many samples, and X has n_samples={len(rows.X)}."
            )
        return [count]

    def _settings(
        self, counts: Sequence[int], fixed: Given, start: Given, n_threads: int
    ) -> Settings:
        def report(stage: str, iteration: int, objective: float) -> None:
            if iteration % self.verbose_interval == 0:
                print(f"  {stage}, iteration {iteration}: whitened objective {objective:.8f}")

        return Settings(
            component_counts=counts,
            covariance_type=self._kind,
            fixed=fixed,
            start=start,
            integration=self.integration,
            n_draws=self.n_draws,
            n_init=None if is_auto(self.n_init) else int(self.n_init),
            init_params=self.init_params,
            tol=None if is_auto(self.tol) else float(self.tol),
            max_iter=self.max_iter,
            n_threads=n_threads,
            seed=as_seed(self.random_state),
            report=report if self.verbose else None,
        )

    def _fit_prepared(self, fitter: Fitter, *, with_sdof: bool = True) -> Self:
        with block_threads(self.n_jobs):
            fit = self._best_fit(fitter)
            self._store(fit, fitter)
            if with_sdof:
                self.sdof_ = kernel_dof(fitter.scale.rows, fit.kernel, FITTED_ROWS)
            if with_sdof and fitter.weights.is_sampling:
                self._sampling_covariance = sampling_covariance(
                    self._mixture,
                    self._layout,
                    self.kernel_covariance_,
                    fitter.scale.rows,
                    fitter.weights,
                )
        if not fit.converged and self.max_iter > 0:
            self._warn_unconverged("Raise max_iter or tol, or try fewer components.")
        return self

    def _best_fit(self, fitter: Fitter) -> Fit:
        counts = fitter.settings.component_counts
        h = None if is_auto(self.h) else float(self.h)
        kernel_scale = self._aligned_kernel_scale()
        trials = fitter if len(counts) == 1 else fitter.for_counting
        fits: list[Fit] = []
        criteria: list[float] = []
        for count in counts:
            try:
                fits.append(trials.fit(count, h, kernel_scale))
            except CollapseError:
                if not fits:
                    raise
                break
            if self.verbose:
                print(f"{count} components: objective {fits[-1].trace[-1]:.8f}")
            if len(counts) == 1:
                return fits[0]
            self._store(fits[-1], fitter)
            criteria.append(self._bic(fitter.scale.rows))
            if len(criteria) - np.argmin(criteria) > _PATIENCE:
                break
        best = np.argmin(criteria).item()
        return fits[best] if trials is fitter else fitter.fit(counts[best], h, kernel_scale)

    def _store(self, fit: Fit, fitter: Fitter) -> None:
        kind, scale, mixture = self._kind, fitter.scale, fit.mixture
        gaussians = Gaussians.factor(mixture, kind.algebra)
        self.n_components_ = len(mixture.weights)
        self.weights_, self.means_ = mixture.weights, mixture.means
        self.covariances_ = kind.to_public(mixture.covariances)
        self.precisions_ = kind.to_public(gaussians.precisions)
        self.precisions_cholesky_ = kind.to_public(kind.algebra.transpose(gaussians.whiteners))

        self.h_, self.kernel_covariance_ = scale.describe(fit.kernel)
        self.rounding_variance_ = scale.rounding * (self.h_ > 0 and is_auto(self.kernel_scale))

        self.objective_ = self.lower_bound_ = float(fit.trace[-1])
        self.lower_bounds_ = fit.trace[1:]
        self.converged_, self.n_iter_ = fit.converged, len(fit.trace) - 1
        self._sampling_covariance = None
        self._fitted_type = self.covariance_type
        self._is_fixed = fitter.settings.fixed.mask(self.n_components_)
        self._kept, self._dropped = scale.columns.kept, scale.columns.dropped
        self._slopes = scale.columns.slopes
        self._dropped_variances = scale.dropped_variances

    @property
    def _layout(self) -> Layout:
        return Layout(COVARIANCE_TYPES[self._fitted_type], self._is_fixed, self._kept)

    @property
    def _mixture(self) -> Mixture:
        covariances = self._layout.covariance_type.from_public(
            self.covariances_, *self.means_.shape
        )
        return Mixture(self.weights_, self.means_, covariances)

    @property
    def _density(self) -> Density:
        check_is_fitted(self, "means_")
        kind, mixture = self._layout.covariance_type, self._mixture
        # Every mean obeys the columns' relations, so no row of the data need be kept for them.
        origin = self.means_[self.weights_.argmax()]
        columns = Columns(self._kept, self._dropped, origin, self._slopes)
        if len(columns.dropped):
            gaussians = Gaussians.factor(mixture.marginal(columns.kept), kind.algebra)
        else:
            factors = kind.from_public(self.precisions_cholesky_, *self.means_.shape)
            gaussians = Gaussians(mixture, kind.algebra.transpose(factors), kind.algebra)
        return Density(gaussians, columns, self._dropped_variances, kind.tied, self.n_jobs)

    def _migrate(self, state: State, saved_format: int) -> None:
        super()._migrate(state, saved_format)
        if saved_format < 2:
            del state["_origin"]
            state["_sampling_covariance"] = None

    def _weighted_rows(self, X: ArrayLike, sample_weight: ArrayLike | None) -> Rows:
        data = self.read_rows(X)
        return self.read_weights(sample_weight, len(data)).distinct(data)[0]

    def _deviance(self, rows: Rows) -> float:
        return -2 * self._density.rounded_log_likelihood(rows, self.rounding_variance_)

    def _bic(self, rows: Rows) -> float:
        return self._deviance(rows) + self._layout.n_parameters * float(np.log(rows.total))

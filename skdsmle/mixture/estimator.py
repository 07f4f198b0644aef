"""The DSMixture estimator."""

from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from skdsmle.core.columns import Columns, check_spread, find_columns
from skdsmle.core.header import Column, Label
from skdsmle.core.parameters import RandomState, as_seed, check_number, check_option, is_auto
from skdsmle.core.reading import read_numbers, read_table
from skdsmle.core.reporting import warn
from skdsmle.core.rows import Rows
from skdsmle.core.state import State
from skdsmle.core.threads import block_threads
from skdsmle.core.weights import Weights
from skdsmle.distributions.gaussians import Gaussians
from skdsmle.distributions.mixture import Mixture
from skdsmle.errors.model import ErrorModel
from skdsmle.errors.state import store_error_model
from skdsmle.mixture.covariance_types import COVARIANCE_TYPES, CovarianceType, type_of_shape
from skdsmle.mixture.derived import conditioned
from skdsmle.mixture.fitted import FittedMixture
from skdsmle.mixture.fitting import CollapseError, Fitter, MixtureFit
from skdsmle.mixture.given import Reader, UserValues
from skdsmle.mixture.incomplete_fitting import IncompleteFitter
from skdsmle.mixture.incomplete_rows import IncompleteRows, measure, read_errors
from skdsmle.mixture.layout import Layout
from skdsmle.mixture.options import ComponentCounts, MixtureOptions, check_parameters, read_counts
from skdsmle.mixture.standard_errors import sampling_covariance
from skdsmle.mixture.tails import FIRST_DOF
from skdsmle.smoothing.kernel import MAX_FULL_COLUMNS, Scale
from skdsmle.smoothing.sdof import FITTED_ROWS, kernel_dof


class DSMixture(FittedMixture):
    """Gaussian mixture, fitted by doubly-smoothed maximum likelihood.

    With a kernel N(0, H), the fit maximises::

        mean over rows x of  E[ log sum_k w_k N(x + e; mu_k, Sigma_k + H) ],   e ~ N(0, H),

    under a prior that shrinks the covariances towards each other, and fades as the rows grow in
    number. That objective is bounded, so no component can collapse, and its maximiser is
    consistent for any fixed H. All attributes and methods describe the unsmoothed model, as in
    `sklearn.mixture.GaussianMixture`.

    NaN in `X` is a gap, missing at random, in every method.

    Parameters
    ----------
    n_components : int, sequence of int or "auto", default=1
        Of several numbers, such as `range(2, 9)`, the one with the highest evidence is taken, or
        with the lowest `bic` if there is no shrinkage. "auto" counts up to `max_components`.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    tails : {"normal", "heavy"}, default="normal"
        "heavy" gives the components t-like tails, so that strays neither widen one nor make one.
    shrinkage : float or "auto", default="auto"
        A multiple of the prior's strength. 0 gives the pure maximiser. "auto" is 1, but 0 at
        `h=0` and with `fixed`. Under 1 it weakens only the final fit, and not the choice of K.
    reg_covar : float, default=0
        Added to the diagonal of each covariance in the M step, as in `GaussianMixture`.
    fixed : dict, optional
        Parameters to hold, under the keys "weights", "means" and "covariances". A value has the
        shape of the fitted attribute, or is a dict from component to value.
    error_variance : float, array-like or dict, optional
        The variance of the columns' measurement errors: one for all, one for each, a dict by
        column, or a covariance matrix. The mixture then describes the true values.
    error_std_columns : dict, optional
        Maps a noisy column to the column of `X` that holds each row's error sd. The mixture is of
        the other columns, in their order.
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
        1e-9 where iterations are cheap, and else a hundredth of what noise adds to the objective.
    max_iter : int, default=1000
        The most iterations on all nodes.
    n_init : int or "auto", default="auto"
        The number of starts; "auto" is one in each of three metrics. The best is then improved by
        merging and splitting components.
    init_params : {"auto", "kmeans", "k-means++", "random", "random_from_data"}, default="auto"
        How starts are made. "auto" is Ward's clustering, which needs no seed, and then k-means.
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
    degrees_of_freedom_ : float
        Of the t distribution that heavy tails follow; `covariances_` are then its scale matrices.
        Infinite for normal tails.
    n_parameters_ : int
        The number of free parameters.
    selection_ : dict of arrays, or None
        Where the number of components was chosen: each "n_components" that was tried, and its
        "criterion", of which lower is better. That is -2 times the log evidence, or `bic`.
    shrinkage_ : float
    h_ : float
    kernel_covariance_ : ndarray of shape (n_features, n_features)
        H. Past 1,000 columns, its diagonal.
    rounding_variance_ : ndarray of shape (n_features,)
        The part of H's diagonal that hides rounding and ties.
    sdof_ : float
        The kernel's `spectral_dof`, from at most 1,024 distinct rows.
    objective_, lower_bound_ : float
        The objective at the maximiser, with the terms of the prior.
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
    array([0.33, 0.31, 0.35])
    """

    def __init__(
        self,
        n_components: ComponentCounts = 1,
        *,
        covariance_type: str = "full",
        tails: str = "normal",
        shrinkage: float | str = "auto",
        reg_covar: float = 0.0,
        fixed: Mapping[str, Any] | None = None,
        error_variance: ArrayLike | Mapping[Column, float] | None = None,
        error_std_columns: Mapping[Column, Column] | None = None,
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
        self.tails = tails
        self.shrinkage = shrinkage
        self.reg_covar = reg_covar
        self.fixed = fixed
        self.error_variance = error_variance
        self.error_std_columns = error_std_columns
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

    @classmethod
    def from_parameters(
        cls,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        *,
        covariance_type: str = "auto",
        degrees_of_freedom: float = np.inf,
    ) -> Self:
        """Make a fitted mixture from its parameters, which have the shapes of the attributes.

        Parameters
        ----------
        weights, means, covariances : array-like
            If `means` is a frame, its labels become those of the columns.
        covariance_type : {"auto", "full", "tied", "diag", "spherical"}, default="auto"
            "auto" goes by the shape of `covariances`.
        degrees_of_freedom : float, default=inf
            A finite number gives heavy tails.

        Examples
        --------
        >>> model = DSMixture.from_parameters([0.5, 0.5], [[0.0], [4.0]], [1.0, 1.0])
        >>> model.predict([[1.0], [3.0]])
        array([0, 1])
        """
        if degrees_of_freedom != np.inf:
            check_number(degrees_of_freedom, "degrees_of_freedom", integer=False)
        table = read_table(np.reshape(means, (-1, 1)) if np.ndim(means) == 1 else means)
        count, n_columns = table.shape
        if is_auto(covariance_type):
            covariance_type = type_of_shape(np.shape(covariances), count, n_columns)
        check_option(covariance_type, "covariance_type", tuple(COVARIANCE_TYPES))
        tails = "heavy" if np.isfinite(degrees_of_freedom) else "normal"
        model = cls(count, covariance_type=covariance_type, tails=tails)
        model._read_training(means if np.ndim(means) == 2 else table, None)
        model.n_samples_ = model._effective_rows = 0.0
        model._error_fields, model._was_complete = None, True

        reader = Reader(model._kind, count, model.fitted_header())
        mixture = reader.mixture(weights, table, covariances)
        model._store_columns(Columns.all_kept(n_columns), np.zeros(n_columns))
        model._store_parameters(mixture, degrees_of_freedom, UserValues())
        model.h_, model.shrinkage_, model.selection_ = 0.0, 0.0, None
        model.kernel_covariance_ = np.zeros_like(mixture.covariances[0])
        model.rounding_variance_ = np.zeros(n_columns)
        return model

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the mixture. `weight_type` says what `sample_weight` means."""
        return self._fit(X, y, sample_weight)

    def fit_predict(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """Fit, and return each row's most probable component."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def marginal(self, columns: Column | Sequence[Column]) -> Self:
        """Return the fitted mixture of some of the true columns, in the order given."""
        fitted = self._as_fitted()
        places = fitted._places(np.atleast_1d(np.asarray(columns, dtype=object)), "columns")
        margin, dof = fitted._mixture.marginal(places), fitted.degrees_of_freedom_
        return fitted._on_columns(margin, places, fitted._fitted_type, dof)

    def conditional(self, values: Mapping[Column, float]) -> Self:
        """Return the fitted mixture of the other columns, given true `values` by column.

        The components keep their order. With heavy tails, each becomes its ten normals.
        """
        fitted = self._as_fitted()
        if not hasattr(values, "items"):
            raise ValueError(f"values must be a dict by column, as in {{0: 1.5}}; got {values!r}.")
        pairs, row = dict(values.items()), np.full(fitted.means_.shape[1], np.nan)
        row[fitted._places(list(pairs), "values")] = read_numbers(list(pairs.values()), "values")
        if not len(others := np.flatnonzero(np.isnan(row))):
            raise ValueError("values gives every column, which leaves none to have a distribution.")
        normals, layout = fitted.fitted_density()
        kind = "full" if layout.heavy and layout.covariance_type.tied else fitted._fitted_type
        return fitted._on_columns(conditioned(normals, row), others, kind, np.inf)

    def _aligned_kernel_scale(self) -> str | ArrayLike:
        return self.modelled_header().aligned(self.kernel_scale, "kernel_scale", square=True)

    def _on_columns(self, mixture: Mixture, places: np.ndarray, kind: str, dof: float) -> Self:
        """A fitted estimator for a mixture of some of this one's columns, under their labels."""
        covariances = COVARIANCE_TYPES[kind].to_public(mixture.covariances)
        model = self.from_parameters(
            mixture.weights,
            mixture.means,
            covariances,
            covariance_type=kind,
            degrees_of_freedom=dof,
        )
        labels = self.modelled_header().labels
        return model._labelled([labels[place] for place in places])

    def _labelled(self, labels: list[Label]) -> Self:
        self._labels = labels
        if all(isinstance(label, str) for label in labels):
            self.feature_names_in_ = np.array(labels, dtype=object)
        return self

    @property
    def _kind(self) -> CovarianceType:
        return COVARIANCE_TYPES[self.covariance_type]

    def _as_fitted(self) -> Self:
        check_is_fitted(self, "means_")
        if hasattr(self, "_fitted_type"):
            return self
        if hasattr(self, "covariances_"):
            covariances = self.covariances_
        else:
            covariances = self._kind.from_factors(np.asarray(self.precisions_cholesky_))
        return self.from_parameters(
            self.weights_, self.means_, covariances, covariance_type=self.covariance_type
        )

    def _prepare(
        self, X: ArrayLike, y: ArrayLike | None, sample_weight: ArrayLike | None
    ) -> Fitter:
        check_parameters(self)
        warm = self.warm_start and hasattr(self, "_fitted_type")
        data, weights = self._read_training(X, sample_weight, same_columns=warm)
        errors = read_errors(self.fitted_header(), self.error_variance, self.error_std_columns)
        self._error_fields = store_error_model(errors) if errors else None
        header = self.modelled_header()
        kind, n_columns = self._kind, len(header.names)
        if kind.shape == "full" and n_columns > MAX_FULL_COLUMNS:
            raise ValueError(
                f"covariance_type={self.covariance_type!r} serves at most {MAX_FULL_COLUMNS} "
                f"columns, and X has {n_columns}. Use covariance_type='diag', or fewer columns."
            )
        rows, weights = self._training_rows(data, weights, errors)
        self._was_complete, self._effective_rows = not isinstance(rows, IncompleteRows), rows.total
        check_spread(rows, header.names)
        counts = read_counts(self.n_components, self.max_components, rows)
        if warm:
            counts = [self._continued_count(counts)]

        reader = Reader(kind, counts[0], header)
        fixed = reader.fixed(self.fixed)
        if warm:
            start = reader.start(self.weights_, self.means_, self.precisions_)
        else:
            start = reader.start(self.weights_init, self.means_init, self.precisions_init)
        if self._is_choosing and not warm and (fixed or start):
            raise ValueError("fixed and starting values need one number for n_components.")
        # Fixed values need not respect the data's dependent columns, and a sphere cannot.
        droppable = kind.shape != "spherical" and not (fixed.means or fixed.covariances)
        dof = self.degrees_of_freedom_ if warm else np.inf
        with block_threads(self.n_jobs) as n_threads:
            options = self._options(counts, fixed, start, dof, n_threads)
            if isinstance(rows, IncompleteRows):
                return IncompleteFitter.of(
                    rows, weights, options, header.names, droppable=droppable
                )
            columns = find_columns(
                rows, drop_constant=droppable, drop_collinear=droppable and kind.shape == "full"
            )
            return Fitter(
                Scale.from_rows(rows, columns, header.names, kind.shape), weights, options
            )

    def _training_rows(
        self, data: np.ndarray, weights: Weights, errors: ErrorModel | None
    ) -> tuple[Rows, Weights]:
        if errors is None and not np.isnan(data.min()):
            return weights.distinct(data)
        rows, merged = IncompleteRows.distinct(measure(data, errors), weights)
        rows.check_observed(self.modelled_header().names)
        if rows.measured.observed.all() and not rows.measured.errors.any():
            return merged.distinct(rows.X)
        return rows, merged

    @property
    def _is_choosing(self) -> bool:
        return not isinstance(self.n_components, Integral)

    def _continued_count(self, counts: Sequence[int]) -> int:
        is_allowed = is_auto(self.n_components) or self.n_components_ in counts
        if not is_allowed or self.covariance_type != self._fitted_type:
            raise ValueError(
                "n_components or covariance_type has changed since the last fit, so it cannot "
                "be continued. Set warm_start=False."
            )
        return self.n_components_

    def _options(
        self,
        counts: Sequence[int],
        fixed: UserValues,
        start: UserValues,
        dof: float,
        n_threads: int,
    ) -> MixtureOptions:
        def report(stage: str, iteration: int, objective: float) -> None:
            if iteration % self.verbose_interval == 0:
                print(f"  {stage}, iteration {iteration}: whitened objective {objective:.8f}")

        return MixtureOptions(
            component_counts=counts,
            open_ended=is_auto(self.n_components),
            covariance_type=self._kind,
            heavy=self.tails == "heavy",
            shrinkage=float(not fixed if is_auto(self.shrinkage) else self.shrinkage),
            reg_covar=float(self.reg_covar),
            fixed=fixed,
            start=start,
            first_dof=dof if np.isfinite(dof) else FIRST_DOF,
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
        if self.h == 0 and is_auto(self.shrinkage):
            fitter = fitter.unshrunk
        with block_threads(self.n_jobs):
            fit, criteria = self._best_fit(fitter)
            self._store(fit, fitter)
            self.selection_ = None
            if self._is_choosing and criteria:
                self.selection_ = {
                    "n_components": np.array(list(criteria)),
                    "criterion": np.array(list(criteria.values())),
                }
            if with_sdof:
                self.sdof_ = kernel_dof(fitter.scale.rows, fit.kernel, FITTED_ROWS)
            if with_sdof and fitter.weights.is_sampling and self._was_complete:
                self._sampling_covariance = sampling_covariance(
                    self._mixture,
                    self._layout,
                    self.kernel_covariance_,
                    fitter.scale.rows,
                    fitter.weights,
                )
        if not fit.converged and self.max_iter > 0:
            self._warn_unconverged("Raise max_iter or tol, or try fewer components.")
        if (
            is_auto(self.n_components)
            and len(criteria) == self.n_components_ == self.max_components
        ):
            warn(
                f"n_components='auto' stopped at max_components={self.max_components}, and the "
                "data may hold more. Raise it, or try tails='heavy' if they have long tails."
            )
        return self

    def _best_fit(self, fitter: Fitter) -> tuple[MixtureFit, dict[int, float]]:
        """The fit, and the criterion of each number of components that was compared."""
        h = None if is_auto(self.h) else float(self.h)
        fit_of = partial(fitter.fit, h=h, kernel_scale=self._aligned_kernel_scale())
        candidates = fitter.candidates
        if fitter.options.start or not self._is_choosing:
            return fit_of(next(iter(candidates))), {}
        if fitter.options.shrinkage:
            criteria = {count: -2 * found.log_evidence for count, found in candidates.items()}
            return fit_of(min(criteria, key=criteria.__getitem__)), criteria
        fits, criteria = {}, dict.fromkeys(candidates, np.inf)
        for count in candidates:
            try:
                fits[count] = fit_of(count)
            except CollapseError:
                if not fits:
                    raise
                continue
            self._store(fits[count], fitter)
            criteria[count] = self._bic(fitter.scale.rows)
        return fits[min(criteria, key=criteria.__getitem__)], criteria

    def _store(self, fit: MixtureFit, fitter: Fitter) -> None:
        scale, options = fitter.scale, fitter.options
        # A ridge gives a dependent column a variance in the data's units, like any other.
        columns = Columns.all_kept(len(scale.rounding)) if options.reg_covar else scale.columns
        self._store_columns(columns, scale.dropped_variances)
        self._store_parameters(fit.mixture, fit.dof, options.fixed)
        self.shrinkage_ = options.shrinkage
        self.h_, self.kernel_covariance_ = scale.describe(fit.kernel)
        self.rounding_variance_ = scale.rounding * (self.h_ > 0 and is_auto(self.kernel_scale))
        self.objective_ = self.lower_bound_ = float(fit.trace[-1])
        # A start that was the maximiser already took one pass over the nodes to show it.
        self.lower_bounds_ = fit.trace[1:] if len(fit.trace) > 1 or not self.max_iter else fit.trace
        self.converged_, self.n_iter_ = fit.converged, len(self.lower_bounds_)

    def _store_parameters(self, mixture: Mixture, dof: float, fixed: UserValues) -> None:
        kind = self._kind
        gaussians = Gaussians.factor(mixture, kind.algebra)
        self.n_components_, self.degrees_of_freedom_ = len(mixture), float(dof)
        self.weights_, self.means_ = mixture.weights, mixture.means
        self.covariances_ = kind.to_public(mixture.covariances)
        self.precisions_ = kind.to_public(gaussians.precisions)
        self.precisions_cholesky_ = kind.to_public(kind.algebra.transpose(gaussians.whiteners))
        self._sampling_covariance: np.ndarray | None = None
        self._fitted_type, self._is_fixed = self.covariance_type, fixed.mask(len(mixture))
        self.n_parameters_ = self._layout.n_parameters

    def _store_columns(self, columns: Columns, dropped_variances: np.ndarray) -> None:
        self._kept, self._dropped, self._slopes = columns.kept, columns.dropped, columns.slopes
        self._dropped_variances = dropped_variances

    def _migrate(self, state: State, saved_format: int) -> None:
        super()._migrate(state, saved_format)
        if saved_format < 2:
            del state["_origin"]
            state["_error_fields"], state["_was_complete"] = None, True
            kind = COVARIANCE_TYPES[state["_fitted_type"]]
            state["n_parameters_"] = Layout(kind, state["_is_fixed"], state["_kept"]).n_parameters
            state["_sampling_covariance"] = state["selection_"] = None
            state["shrinkage"] = state["shrinkage_"] = 0.0
            state["degrees_of_freedom_"] = np.inf

"""The DSDeconvolution estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from skdsmle.core.header import Column, column_names
from skdsmle.core.parameters import RandomState, as_seed, check_flag, check_option, is_auto
from skdsmle.core.reading import read_levels, read_numbers
from skdsmle.core.state import State
from skdsmle.core.threads import block_threads
from skdsmle.core.weights import check_weights
from skdsmle.distributions.discrete import Discrete
from skdsmle.distributions.mixture import Mixture
from skdsmle.distributions.univariate import UnivariateMixture
from skdsmle.errors.model import Covariates
from skdsmle.errors.roles import read_error_model
from skdsmle.inference.summary import check_alpha
from skdsmle.measurement_error import state
from skdsmle.measurement_error.base import MeasurementErrorEstimator
from skdsmle.measurement_error.denoising.posteriors import Denoiser
from skdsmle.measurement_error.denoising.sd_dependence import SdCovariates
from skdsmle.measurement_error.denoising.smooth import SmoothFit, fit_smooth
from skdsmle.measurement_error.npmle.fit import (
    H_WITH_SDS,
    SOLVERS,
    deconvolution_h,
    fit_atoms,
    log_likelihood,
)
from skdsmle.measurement_error.npmle.lattice import on_lattice
from skdsmle.measurement_error.npmle.nodes import smoothed_likelihood
from skdsmle.measurement_error.observed import ObservedRows
from skdsmle.smoothing.kernel import Kernel, Scale
from skdsmle.solvers.npmle.gradient_function import NodeLikelihood

_FEW_COLUMNS = 3  # to which sds may bring the maximiser's; in more it would take ten times as long


@dataclass(frozen=True)
class _Prepared:
    """The rows as given, and with the sds that the true values depend on as exact covariates."""

    plain: ObservedRows
    sds: SdCovariates
    extended: ObservedRows

    @property
    def scale(self) -> Scale:
        return self.extended.scale


class DSDeconvolution(TransformerMixin, MeasurementErrorEstimator[_Prepared]):
    """The distribution of true covariates X, from W = X + U and any exact covariates Z.

    With U_i ~ N(0, S_i) and the kernel N(0, H), the fit is the distribution G that maximises the
    mean over the rows of

        integral of N(t; (w_i, z_i), H) log[integral of N(t; (x, z), H + S_i) dG(x, z)] dt.

    That maximiser is discrete, and is in `support_` and `weights_`. All methods but `gradient`
    answer from a smooth G: the best mixture of a few normals, with a heavy tail of small weight.
    Many exact covariates enter through one index for each noisy one.

    Parameters
    ----------
    error_variance : float, array-like or dict, optional
        One variance for all covariates, one for each (0 is exact), a covariance matrix, or
        `{column: variance}`, in the units of `X`. A column is a name or a position.
    reliability : dict or array-like, optional
        `{column: Var(X) / Var(W)}`, or one for each column. It has no units.
    replicates : dict, optional
        `{name: columns}` that measure one covariate, with NaN for a gap.
    error_std_columns : dict, optional
        `{column: the column that holds each row's error sd}`.
    sd_dependence : "auto" or bool, default="auto"
        Whether a true value may depend on its row's sd in `error_std_columns`. "auto" lets it
        where the rows show that it does.
    solver : {"auto", "em", "vdm", "vem", "isdm", "thesis"}, default="auto"
        "auto" is constrained Newton. "thesis" holds z and the weights at the rows' own, so it
        stops short of the maximum.
    h : float or "auto", default="auto"
        The multiple of the scale matrix that gives H.
    kernel_scale : "auto", "covariance", float or array-like, default="auto"
        The scale matrix, over the covariates.
    integration : {"auto", "grid", "sigma_points", "monte_carlo"}, default="auto"
    n_draws : int, optional
        Monte Carlo draws for each row.
    tol : float, default=5e-5
        The largest value of the gradient function that counts as an optimum.
    max_iter : int, default=500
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
    support_ : ndarray of shape (n_atoms, n_covariates)
    weights_ : ndarray of shape (n_atoms,)
    sd_dependence_ : bool
        Whether the fit lets true values depend on their rows' sds.
    max_gradient_ : float
        The highest value of `gradient`. No distribution has an `objective_` higher by more.
    variance_gap_ : float, or an array with several noisy covariates
        Var(W), less the error variance, less the variance of the fit.
    error_covariance_ : ndarray of shape (n_covariates, n_covariates)
        The mean of S_i.
    h_, kernel_covariance_, sdof_, objective_, converged_, n_iter_, n_samples_, weight_type_
        As in every estimator of this package.

    Examples
    --------
    >>> from skdsmle.datasets import make_noisy_covariate
    >>> X = make_noisy_covariate(200, error_variance=0.2, random_state=0)  # x is -2 or 2
    >>> model = DSDeconvolution(error_variance={0: 0.2}).fit(X)
    >>> model.transform([[1.5, 0.0], [-2.6, 0.0]]).round()
    array([[ 2.,  0.],
           [-2.,  0.]])
    """

    def __init__(
        self,
        *,
        error_variance: ArrayLike | Mapping[Column, float] | None = None,
        reliability: ArrayLike | Mapping[Column, float] | None = None,
        replicates: Mapping[str, Sequence[Column]] | None = None,
        error_std_columns: Mapping[Column, Column] | None = None,
        sd_dependence: bool | str = "auto",
        solver: str = "auto",
        h: float | str = "auto",
        kernel_scale: str | ArrayLike = "auto",
        integration: str = "auto",
        n_draws: int | None = None,
        tol: float = 5e-5,
        max_iter: int = 500,
        weight_type: str = "auto",
        random_state: RandomState = "auto",
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.error_variance = error_variance
        self.reliability = reliability
        self.replicates = replicates
        self.error_std_columns = error_std_columns
        self.sd_dependence = sd_dependence
        self.solver = solver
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

    def fit(
        self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit the distribution. `weight_type` says what `sample_weight` means."""
        return self._fit(X, y, sample_weight)

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return the covariates, with each noisy one replaced by its posterior mean."""
        covariates = self._read_with_sds(X)
        with block_threads(self.n_jobs) as n_threads:
            return self._visible(self._denoiser(self._smooth.mixture, n_threads).means(covariates))

    def predict_interval(self, X: ArrayLike, alpha: float = 0.05) -> tuple[np.ndarray, np.ndarray]:
        """Return `(lower, upper)`, which hold each true value with probability 1 - `alpha`.

        Both have the shape of `transform`. They allow for the error in the fitted distribution.
        """
        covariates = self._read_with_sds(X)
        check_alpha(alpha)
        self._check_smooth("predict_interval")
        mixture = self._smooth.mixture.widened(self._smooth.margins)
        with block_threads(self.n_jobs) as n_threads:
            denoiser = self._denoiser(mixture, n_threads)
            lower, upper = (denoiser.quantiles(covariates, q) for q in [alpha / 2, 1 - alpha / 2])
        return self._visible(lower), self._visible(upper)

    def pdf(self, x: ArrayLike, column: int | str = 0) -> np.ndarray:
        """Return the density of one true covariate, which is named as in `cdf`."""
        margin = self._margin(column)
        self._check_smooth("pdf")
        return margin.pdf(read_numbers(x, "x", allow_infinity=True))

    def quantile(self, q: ArrayLike, column: int | str = 0) -> np.ndarray:
        """Return quantiles of one true covariate, in the shape of `q`. It inverts `cdf`."""
        return self._margin(column).quantile(read_levels(q, "q"))

    def sample(self, n_samples: int = 1, random_state: RandomState = None) -> np.ndarray:
        """Draw rows of true covariates, with the columns of `support_`."""
        rng = self._sampling_rng(n_samples, random_state)
        self._check_smooth("sample")
        points = rng.permutation(self._smooth.mixture.draw(n_samples, rng)[0])
        return self._visible(self._smooth.reduction.restore(points.T))

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Return each row's log density of the noisy covariates, given all else in the row."""
        covariates = self._read_with_sds(X)
        with block_threads(self.n_jobs) as n_threads:
            return self._denoiser(self._smooth.mixture, n_threads).log_densities(covariates)

    def score(
        self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the mean of `score_samples`."""
        scores = self.score_samples(X)
        return float(np.average(scores, weights=check_weights(sample_weight, len(scores))))

    def gradient(self, points: ArrayLike) -> np.ndarray:
        """Return the rate at which `objective_` would grow as weight moved to each point.

        Points have the columns of `support_`. At the optimum no value is positive. With
        `sd_dependence_`, the rate is the highest over the sds that the atoms have.
        """
        header = self._covariate_header()
        values = read_numbers(header.aligned(points, "points"), "points")
        values = values[:, None] if values.ndim == 1 == len(header.names) else values
        if values.shape[1:] != (len(header.names),):
            raise ValueError(f"points needs {len(header.names)} columns, as support_ has.")
        likelihood = state.load_nodes(self._node_fields)
        densities, reduction = likelihood.densities(self._maximiser), self._reduction
        highest = np.full(len(values), -np.inf)
        for log_sds in np.unique(reduction.restore(self._atoms)[:, len(header.names) :], axis=0):
            reduced = reduction.reduce(np.c_[values, np.tile(log_sds, (len(values), 1))])
            highest = np.maximum(highest, likelihood.gradient(reduced, densities))
        return highest

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the covariates' names. Replicates have one, and columns of sds none."""
        model, own = self.error_model(), np.array(column_names(self), dtype=object)
        given = own if input_features is None else np.asarray(input_features, dtype=object)
        if hasattr(self, "feature_names_in_") and not np.array_equal(given, own):
            raise ValueError("input_features is not equal to feature_names_in_.")
        if len(given) != len(own):
            raise ValueError(f"input_features should have length equal to {len(own)}.")
        return model.renamed(given)

    def __getstate__(self) -> State:
        saved = super().__getstate__()
        # Nodes that each have their own error stand for single rows, which a file should not hold.
        if "_node_fields" in saved and saved["_node_fields"]["precisions"].shape[2] > 1:
            nodes = on_lattice(state.load_nodes(self._node_fields), self._maximiser)
            saved["_node_fields"] = state.store_nodes(nodes)
        return saved

    def _prepare(
        self, X: ArrayLike, y: ArrayLike | None, sample_weight: ArrayLike | None
    ) -> _Prepared:
        self._check_common()
        if not is_auto(self.sd_dependence):
            check_flag(self.sd_dependence, "sd_dependence, unless 'auto',")
        check_option(self.solver, "solver", SOLVERS)
        check_option(
            self.integration, "integration", ("auto", "grid", "sigma_points", "monte_carlo")
        )
        data, weights = self._read_training(X, sample_weight)
        with block_threads(self.n_jobs):
            sample = self._make_sample(data, weights, read_error_model(self, {}), significance=1e-6)
            sds = SdCovariates.none()
            if self.sd_dependence and self._can_smooth_sds(isinstance(self.kernel_scale, str)):
                sds = SdCovariates.find(sample, always=not is_auto(self.sd_dependence))
            return _Prepared(sample, sds, sds.extended(sample))

    def _fit_prepared(self, prepared: _Prepared, *, with_sdof: bool = True) -> Self:
        rows, sds = prepared.extended, prepared.sds
        if not self._can_smooth_sds(self.h != 0):
            rows, sds = prepared.plain, SdCovariates.none()
        most_columns = max(len(prepared.plain.points), _FEW_COLUMNS)
        for_atoms = rows if len(rows.points) <= most_columns else prepared.plain
        with block_threads(self.n_jobs):
            h = deconvolution_h(for_atoms, has_sds=for_atoms is not prepared.plain)
            kernel, nodes = self._smoothed(for_atoms, h)
            atoms: Discrete | None = self._fit_maximiser(for_atoms, kernel, nodes, with_sdof)
            if for_atoms is not rows:
                (kernel, nodes), atoms = self._smoothed(rows, H_WITH_SDS), None
            smooth = fit_smooth(rows, kernel, nodes, atoms)
        self._smooth_fields = state.store_smooth(smooth)
        self._sd_fields, self.sd_dependence_ = state.store_sd_covariates(sds), bool(len(sds))
        if not self.converged_:
            self._warn_unconverged(
                f"The gradient is {self.max_gradient_:.2g}. Raise max_iter or h, or use "
                "solver='auto'."
            )
        return self

    def _smoothed(
        self, rows: ObservedRows, automatic_h: float
    ) -> tuple[Kernel | None, NodeLikelihood]:
        kernel = self._kernel(rows, automatic_h)
        rng = np.random.default_rng(as_seed(self.random_state))
        return kernel, smoothed_likelihood(rows, kernel, rng, self.integration, self.n_draws)

    def _fit_maximiser(
        self, rows: ObservedRows, kernel: Kernel | None, nodes: NodeLikelihood, with_sdof: bool
    ) -> Discrete:
        solution = fit_atoms(nodes, rows, self.solver, self.tol, self.max_iter, self.verbose)
        mixing, self._reduction_fields = solution.estimate, state.store_reduction(rows.reduction)
        self._store_distribution(rows, kernel, mixing.atoms, mixing.weights, with_sdof=with_sdof)
        self.support_ = self._visible(self.support_)
        self.kernel_covariance_ = self._visible(self._visible(self.kernel_covariance_).T)
        self.error_covariance_ = self._visible(self._visible(self.error_covariance_).T)
        self._atoms, self._node_fields = mixing.atoms, state.store_nodes(nodes)
        self.objective_ = log_likelihood(nodes, mixing) - rows.reduction.log_volume
        self.max_gradient_, self.n_iter_ = solution.remaining_gain, solution.n_iter
        self.converged_ = solution.converged
        return mixing

    def _can_smooth_sds(self, has_kernel: bool) -> bool:
        if not has_kernel and self.sd_dependence and not is_auto(self.sd_dependence):
            raise ValueError(
                "sd_dependence=True needs a kernel over the sds: a positive h, and a kernel_scale "
                "of 'auto' or 'covariance'."
            )
        return has_kernel

    def _read_with_sds(self, X: ArrayLike) -> Covariates:
        covariates = self.read_covariates(X)[1]
        return state.load_sd_covariates(self._sd_fields).appended(covariates)

    def _visible(self, table: np.ndarray) -> np.ndarray:
        """Leave out the columns of log sds, which are none of the user's covariates."""
        return table[:, : len(self._model_fields["columns"])]

    def _denoiser(self, mixture: Mixture, n_threads: int) -> Denoiser:
        blur = self._smoothing if self._smooth.is_discrete else None
        return Denoiser(mixture, blur, self._smooth.reduction, n_threads)

    def _margin(self, column: int | str) -> UnivariateMixture:
        mixture, reduction = self._smooth.mixture, self._smooth.reduction
        place = self._covariate_header().position(column, "column")
        self._check_kept(place, reduction)
        lift = reduction.lift[place]
        means = reduction.restore(mixture.means.T)[:, place]
        return UnivariateMixture.of(mixture.weights, means, mixture.covariances @ lift @ lift)

    def _check_smooth(self, method: str) -> None:
        if self._smooth.is_discrete:
            raise ValueError(
                f"{method} needs a smooth distribution, and this fit was saved by skdsmle 0.2.0 "
                "with its atoms alone. Fit it again."
            )

    def _migrate(self, saved: State, saved_format: int) -> None:
        super()._migrate(saved, saved_format)
        if saved_format < 2:
            means, reduction = saved["_atoms"].T, state.load_reduction(saved["_reduction_fields"])
            zeros = np.zeros((*means.shape, means.shape[1]))
            atoms = SmoothFit(Mixture(saved["weights_"], means, zeros), zeros, reduction)
            saved["_smooth_fields"] = state.store_smooth(atoms)
            saved["_sd_fields"] = state.store_sd_covariates(SdCovariates.none())
            saved["sd_dependence_"] = False

    @property
    def _smooth(self) -> SmoothFit:
        check_is_fitted(self)
        return state.load_smooth(self._smooth_fields)

    @property
    def _maximiser(self) -> Discrete:
        return Discrete(self._atoms, self.weights_)

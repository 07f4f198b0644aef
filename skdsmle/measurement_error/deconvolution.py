"""The DSDeconvolution estimator."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from skdsmle.core.parameters import RandomState, as_seed, check_option, column_names
from skdsmle.core.rows import check_weights
from skdsmle.core.threads import block_threads
from skdsmle.distributions.discrete import Discrete
from skdsmle.measurement_error.base import MeasurementErrorEstimator
from skdsmle.measurement_error.npmle.fit import SOLVERS, deconvolution_h, fit_atoms, log_likelihood
from skdsmle.measurement_error.npmle.nodes import smoothed_likelihood
from skdsmle.measurement_error.npmle.posteriors import Denoiser
from skdsmle.measurement_error.sample import Sample
from skdsmle.measurement_error.sources import Column, read_sources
from skdsmle.solvers.npmle.gradient_function import NodeLikelihood


class DSDeconvolution(TransformerMixin, MeasurementErrorEstimator):
    """The distribution of true covariates X, from W = X + U and any exact covariates Z.

    With U_i ~ N(0, S_i) and the kernel N(0, H), the fit is the distribution G that maximises the
    mean over the rows of

        integral of N(t; (w_i, z_i), H) log[integral of N(t; (x, z), H + S_i) dG(x, z)] dt.

    It is discrete. Many exact covariates enter through one index for each noisy one.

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
    random_state : int, RandomState, Generator or None, default=0
    n_jobs : int, optional
        Threads over blocks of rows. None takes as many as the BLAS has.
    verbose : int, default=0

    Attributes
    ----------
    support_ : ndarray of shape (n_atoms, n_covariates)
    weights_ : ndarray of shape (n_atoms,)
    max_gradient_ : float
        The highest value of `gradient`. No distribution has an `objective_` higher by more.
    variance_gap_ : float, or an array with several noisy covariates
        Var(W), less the error variance, less the variance of the fit.
    error_covariance_ : ndarray of shape (n_covariates, n_covariates)
        The mean of S_i.
    h_, kernel_covariance_, sdof_, objective_, converged_, n_iter_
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
        solver: str = "auto",
        h: float | str = "auto",
        kernel_scale: str | ArrayLike = "auto",
        integration: str = "auto",
        n_draws: int | None = None,
        tol: float = 5e-5,
        max_iter: int = 500,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.error_variance = error_variance
        self.reliability = reliability
        self.replicates = replicates
        self.error_std_columns = error_std_columns
        self.solver = solver
        self.h = h
        self.kernel_scale = kernel_scale
        self.integration = integration
        self.n_draws = n_draws
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the distribution. A `sample_weight` of 3 equals three copies of the row."""
        return self._fit_prepared(self._prepare(X, y, sample_weight))

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return the covariates, with each noisy one replaced by its posterior mean."""
        covariates = self._read(X)[1]
        with block_threads(self.n_jobs) as n_threads:
            return self._denoiser.posterior_means(covariates, n_threads)

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Return each row's log density of the noisy covariates, given the exact ones."""
        covariates = self._read(X)[1]
        with block_threads(self.n_jobs) as n_threads:
            return self._denoiser.log_densities(covariates, n_threads)

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean of `score_samples`."""
        scores = self.score_samples(X)
        return float(np.average(scores, weights=check_weights(sample_weight, len(scores))))

    def gradient(self, points: ArrayLike) -> np.ndarray:
        """Return the rate at which `objective_` would grow as weight moved to each point.

        Points have the columns of `support_`. At the optimum no value is positive.
        """
        n_covariates = len(self._model.names)
        values = check_array(
            points, dtype=np.float64, ensure_2d=n_covariates > 1, input_name="points"
        )
        values = values.reshape(len(values), -1)
        if values.shape[1] != n_covariates:
            raise ValueError(f"points needs {n_covariates} columns, as support_ has.")
        likelihood = NodeLikelihood(**self._node_fields)
        densities = likelihood.densities(self._denoiser.mixing)
        return likelihood.gradient(self._reduction.reduce(values), densities)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the covariates' names. Replicates have one, and columns of sds none."""
        model, own = self._model, np.array(column_names(self), dtype=object)
        given = own if input_features is None else np.asarray(input_features, dtype=object)
        if hasattr(self, "feature_names_in_") and not np.array_equal(given, own):
            raise ValueError("input_features is not equal to feature_names_in_.")
        if len(given) != len(own):
            raise ValueError(f"input_features should have length equal to {len(own)}.")
        return model.renamed(given)

    def _prepare(self, X: ArrayLike, y: Any, sample_weight: ArrayLike | None) -> Sample:
        self._check_common()
        check_option(self.solver, "solver", SOLVERS)
        check_option(
            self.integration, "integration", ("auto", "grid", "sigma_points", "monte_carlo")
        )
        data = validate_data(self, X, **self._validation())
        with block_threads(self.n_jobs):
            return Sample.from_array(data, sample_weight, read_sources(self, {}), significance=1e-6)

    def _fit_prepared(self, sample: Sample, *, with_sdof: bool = True) -> Self:
        with block_threads(self.n_jobs):
            kernel = self._kernel(sample, deconvolution_h(sample))
            rng = np.random.default_rng(as_seed(self.random_state))
            likelihood = smoothed_likelihood(sample, kernel, rng, self.integration, self.n_draws)
            solution = fit_atoms(
                likelihood, sample, self.solver, self.tol, self.max_iter, self.verbose
            )
            mixing = solution.estimate
            self._store_law(sample, kernel, mixing.atoms, mixing.weights, with_sdof=with_sdof)
            self._atoms, self._node_fields = mixing.atoms, asdict(likelihood)
            self.objective_ = log_likelihood(likelihood, mixing) - sample.reduction.log_volume
        self.max_gradient_, self.n_iter_ = solution.remaining_gain, solution.n_iter
        self.converged_ = solution.converged
        if not solution.converged:
            warnings.warn(
                f"DSDeconvolution stopped at a gradient of {solution.remaining_gain:.2g} after "
                f"max_iter={self.max_iter} iterations. Raise max_iter or h, or use solver='auto'.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

    @property
    def _denoiser(self) -> Denoiser:
        return Denoiser(Discrete(self._atoms, self.weights_), self._smoothing, self._reduction)

"""The DSBivariateSurvival estimator."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from skdsmle.core.base import SmoothedEstimator
from skdsmle.core.header import Header
from skdsmle.core.parameters import (
    RandomState,
    as_seed,
    check_flag,
    check_number,
    check_option,
    is_auto,
)
from skdsmle.core.reading import read_numbers
from skdsmle.core.threads import block_threads
from skdsmle.core.weights import check_weights
from skdsmle.smoothing.sdof import FITTED_ROWS, kernel_dof
from skdsmle.survival.association import METHODS, rank_correlation
from skdsmle.survival.axis import Atoms
from skdsmle.survival.brier import brier_score, scoring_times
from skdsmle.survival.checks import read_events, read_pairs
from skdsmle.survival.distribution import JointDistribution
from skdsmle.survival.likelihood import maximise
from skdsmle.survival.pairs import Pairs
from skdsmle.survival.refinement import refine

_TOTAL_TOL = 1e-2  # in log-likelihood, where one standard error costs a half


class DSBivariateSurvival(SmoothedEstimator[Pairs]):
    """Joint distribution of two right-censored times, by doubly-smoothed maximum likelihood.

    Each time is replaced by its rank among its column's events, and normal noise N(0, H) is added
    to the observed ranks of both the data and the model. Over masses p on a grid, the fit
    maximises::

        sum over outcomes o of  data*(o) log model*(o; p)  +  sum over cells of  q log(p) / n,

    where a star marks smoothing and q is the product of the Kaplan-Meier margins. No mass is
    negative. The censoring times must be independent of the event times, but not of each other.

    Parameters
    ----------
    h : float or "auto", default="auto"
        H is `h` times the scale matrix. "auto" falls with the number of events and with the
        strength of the dependence. 0 gives ordinary maximum likelihood on the grid.
    kernel_scale : "auto", "covariance", float or array-like, default="auto"
        The diagonal scale matrix, for ranks on an arcsine scale from 0 to 1. "auto" is the
        variance of untied ranks, and "covariance" that of the pairs with two events.
    refine : bool, default=True
        Finish by restoring the exact ranks, and by smoothing the dependence as far as lowers an
        estimate of the squared error. False returns the maximiser.
    integration : {"auto", "grid"}, default="auto"
        Both integrate the kernel over the cells of the grid.
    tol : float or "auto", default="auto"
        The fit stops when it expects to gain less than this much objective. "auto" is 0.01 / n.
    max_iter : int, default=2000
    weight_type : {"auto", "frequency", "sampling"}, default="auto"
        A frequency of 3 is three rows. The scale of sampling weights never matters. "auto" takes
        whole numbers as frequencies, and anything else as sampling weights.
    random_state : int, RandomState, Generator, None or "auto", default="auto"
        For `sample`, whose draws "auto" leaves fresh. The fit draws nothing.
    n_jobs : int, optional
        Threads for `survival_function`. None takes as many as the BLAS may use.
    verbose : int, default=0

    Attributes
    ----------
    limits_ : ndarray of shape (2,)
        For each column, the time beyond which censoring leaves under 15% of the rows.
    support_ : ndarray of shape (n_atoms, 2)
        The pairs of event times that have mass. Infinity stands for "beyond the last event".
    weights_ : ndarray of shape (n_atoms,)
        Their masses. Both arrays can be large, so they are built each time they are read.
    h_ : float
    kernel_covariance_ : ndarray of shape (2, 2)
        H, on the rank scale.
    sdof_ : float
        The kernel's `spectral_dof`, on the ranks of at most 1,024 pairs with two events.
    objective_ : float
        The objective at the maximiser.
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
    >>> from skdsmle.datasets import make_censored_pairs
    >>> times, events = make_censored_pairs(2000, kendall_tau=0, random_state=0)
    >>> model = DSBivariateSurvival().fit(times, events)
    >>> model.survival_function([[0.0, 0.0], [0.35, 0.35]]).round(1)
    array([1. , 0.5])
    """

    # The data are not called X and y, so scikit-learn would take them for metadata.
    __metadata_request__fit: ClassVar = {"times": UNUSED, "events": UNUSED}
    __metadata_request__score: ClassVar = {"times": UNUSED, "events": UNUSED}

    def __init__(
        self,
        *,
        h: float | str = "auto",
        kernel_scale: str | ArrayLike = "auto",
        refine: bool = True,
        integration: str = "auto",
        tol: float | str = "auto",
        max_iter: int = 2000,
        weight_type: str = "auto",
        random_state: RandomState = "auto",
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.h = h
        self.kernel_scale = kernel_scale
        self.refine = refine
        self.integration = integration
        self.tol = tol
        self.max_iter = max_iter
        self.weight_type = weight_type
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self, times: ArrayLike, events: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit to two arrays of shape (n, 2). `events` is true where a time was observed.

        `weight_type` says what `sample_weight` means.
        """
        return self._fit(times, events, sample_weight)

    def survival_function(self, points: ArrayLike) -> np.ndarray:
        """Return P(T1 > s, T2 > t) for each row (s, t)."""
        distribution, values = self._distribution, self._read_points(points, "points")
        with block_threads(self.n_jobs) as n_threads:
            return distribution.survival(values, n_threads)

    def marginal_survival(self, times: ArrayLike, column: int | str = 0) -> np.ndarray:
        """Return P(T > t) for one column, by position or name, in the shape of `times`."""
        distribution, values = self._distribution, read_numbers(times, "times", allow_infinity=True)
        points = np.full((values.size, 2), -np.inf)
        points[:, self.fitted_header().position(column, "column")] = values.ravel()
        return distribution.survival(points).reshape(np.shape(times))

    def conditional_survival(
        self, points: ArrayLike, given: int | str = 0, *, event: bool = False
    ) -> np.ndarray:
        """Return P(T2 > t | T1 > s) for each row (s, t), or with `given=1` P(T1 > s | T2 > t).

        With `event`, the condition is an event at that time, or at the next that has mass. Where
        the condition has no chance, as for an event after the last, the result is NaN.
        """
        distribution, values = self._distribution, self._read_points(points, "points")
        if self.fitted_header().position(given, "given"):
            distribution, values = distribution.transposed(), values[:, ::-1]
        return distribution.conditional(values, event)

    def rank_correlation(
        self, method: str = "kendall", *, limits: ArrayLike | None = None, within: bool = False
    ) -> float:
        """Return Kendall's tau-b or Spearman's rho over the region that can be observed.

        Times beyond `limits`, by default `limits_`, tie for last place. With
        `within`, pairs that have such a time are left out. NaN if a time is then constant.
        """
        distribution = self._distribution
        check_option(method, "method", tuple(METHODS))
        given = self.limits_ if limits is None else self.fitted_header().aligned(limits, "limits")
        ends = read_numbers(given, "limits", allow_infinity=True)
        if ends.shape not in {(), (1,), (2,)}:
            raise ValueError(f"limits must be one time or two; got shape {ends.shape}.")
        table = distribution.table(np.minimum(ends, np.full(2, np.finfo(np.float64).max)))
        return rank_correlation(table[:-1, :-1] if within else table, method)

    def sample(self, n_samples: int = 1, random_state: RandomState = None) -> np.ndarray:
        """Draw uncensored pairs. A time beyond the last event of its column is infinity."""
        return self._distribution.draw(n_samples, self._sampling_rng(n_samples, random_state))

    def score(
        self, times: ArrayLike, events: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return minus the censoring-weighted Brier score of the joint survival function.

        It is averaged over a grid of quantiles of the training events. The weights come from the
        scored rows, so neither depends on `h`.
        """
        distribution, (values, flags) = self._distribution, self.read_outcomes(times, events)
        weights = check_weights(sample_weight, len(values))
        return -brier_score(distribution, self._scoring_times, values, flags, weights)

    def read_outcomes(
        self, times: ArrayLike, events: ArrayLike | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Check new pairs of times, and return them with a flag for each."""
        values = self._read_points(times, "times")
        return values, read_events(events, values, Header.of(times, 2))

    @property
    def support_(self) -> np.ndarray:
        return self._distribution.support()

    @property
    def weights_(self) -> np.ndarray:
        table = self._distribution.table()
        return table[table > 0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.target_tags.single_output = False
        return tags

    def _prepare(self, X: ArrayLike, y: ArrayLike | None, sample_weight: ArrayLike | None) -> Pairs:
        check_number(self.tol, "tol", least=0, integer=False, also=["auto"])
        check_number(self.max_iter, "max_iter")
        check_option(self.integration, "integration", ("auto", "grid"))
        check_flag(self.refine, "refine")
        as_seed(self.random_state)  # which refuses now what `sample` would
        times, weights = self._read_training(X, sample_weight)
        return Pairs.from_arrays(times, read_events(y, times, self.fitted_header()), weights.values)

    def _read_table(self, X: ArrayLike, *, keep_float32: bool = False) -> np.ndarray:
        return read_pairs(X, "times")

    def _read_points(self, points: ArrayLike, name: str) -> np.ndarray:
        """Points are often typed by hand, so labels are checked only if both sides have them."""
        values = read_pairs(points, name)
        if hasattr(points, "columns") and None not in self._labels:
            self._check_columns(points)
        return values

    def _fit_prepared(self, pairs: Pairs, *, with_sdof: bool = True) -> Self:
        scale, kernel_scale = pairs.scale, self._aligned_kernel_scale()
        if is_auto(self.h):
            h = scale.equivalent_h(pairs.automatic_h(), kernel_scale)
        else:
            h = float(self.h)
        kernel = scale.kernel_or_none(h, kernel_scale)
        deviations = kernel.root if kernel else np.zeros(2)
        tol = _TOTAL_TOL / pairs.total if is_auto(self.tol) else float(self.tol)
        with block_threads(self.n_jobs):
            report = _print_progress if self.verbose else None
            solution = maximise(pairs, deviations, tol, self.max_iter, report)
            self._masses = refine(pairs, solution.estimate) if self.refine else solution.estimate
            if with_sdof:
                varied = len(scale.rows) > 1
                self.sdof_ = kernel_dof(scale.rows, kernel, FITTED_ROWS) if varied else np.nan

        first, second = pairs.axes
        self._atoms = [(axis.atoms.times, axis.atoms.positions) for axis in pairs.axes]
        self.limits_ = pairs.limits
        self._scoring_times = scoring_times(first), scoring_times(second)
        self.h_, self.kernel_covariance_ = scale.describe(kernel)
        self.objective_ = solution.objective
        self.converged_, self.n_iter_ = solution.converged, solution.n_iter
        if not solution.converged:
            self._warn_unconverged("Raise max_iter or tol, or lower h.")
        return self

    @property
    def _distribution(self) -> JointDistribution:
        check_is_fitted(self, "converged_")
        return JointDistribution(self._masses, (Atoms(*self._atoms[0]), Atoms(*self._atoms[1])))


def _print_progress(iteration: int, objective: float) -> None:
    if iteration % 10 == 1:
        print(f"  iteration {iteration}: objective {objective:.8f}")

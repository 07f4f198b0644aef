"""The fit of a mixture: choose a kernel, turn the rows into nodes, and climb on them.

The search for optima always uses the automatic kernel, so one search serves every value of `h`.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from skdsmle.core.algebra import Full
from skdsmle.core.weights import Weights
from skdsmle.distributions.mixture import Mixture
from skdsmle.mixture import bandwidth
from skdsmle.mixture.climb import automatic_tol, climb
from skdsmle.mixture.em import Estimates, Model
from skdsmle.mixture.options import MixtureOptions
from skdsmle.mixture.prior import Prior
from skdsmle.mixture.search import Search, find_optima
from skdsmle.mixture.selection import find_path
from skdsmle.smoothing.kernel import Kernel, Scale
from skdsmle.smoothing.nodes import Nodes, make_nodes

_NO_VARIANCE = 1e-8  # at h = 0, the multiple of the automatic kernel that counts as none
_COLLAPSED = 2  # a variance under so many times that is at its floor
_COLLAPSE_PENALTY = 1e3  # per row, so that a collapse loses to any other fit
_HIDDEN_VARIANCE = 0.1  # of the search's kernel, at which a variance that it hid starts
_NARROW = 0.005  # of the local variance: draws from such a kernel add as little to the fit's error
_DEFINITE = 1e-13  # of its variances, which keeps a very wide component positive definite
_MANY_ROWS = 8000  # on fewer, a second draw costs little


class CollapseError(ValueError):
    """Ordinary maximum likelihood has no maximum near any start."""


@dataclass(frozen=True)
class MixtureFit:
    """An unsmoothed mixture on all columns, in the data's units. At h = 0 `kernel` is None."""

    mixture: Mixture
    dof: float
    kernel: Kernel | None
    trace: np.ndarray
    converged: bool


@dataclass(frozen=True)
class Candidates:
    """Smoothed mixtures to climb from, best first, in the coordinates of `kernel`.

    They were found on `n_nodes` nodes. `log_evidence` serves to compare numbers of components.
    A user's covariances are `as_reported`, and so as wide as the prior predicts.
    """

    kernel: Kernel
    estimates: Estimates
    n_nodes: float
    log_evidence: float = np.nan
    as_reported: bool = False


@dataclass
class Fitter:
    """Fits mixtures to one data set, and keeps what several fits can share."""

    scale: Scale
    weights: Weights
    options: MixtureOptions
    _latest: dict[int, Candidates] = field(default_factory=dict)
    _last_nodes: dict[tuple, Nodes] = field(default_factory=dict)

    @cached_property
    def candidates(self) -> dict[int, Candidates]:
        """The search's result for each number of components that it tried."""
        kernel = self.scale.kernel(bandwidth.first_h(len(self.scale.local)))
        first = found = self._search(kernel, None)
        for _ in range(bandwidth.MOST_NARROWINGS):
            best = max(found.values(), key=lambda candidates: candidates.log_evidence)
            if (width := self._least_width(best)) >= bandwidth.BLURRED or self._is_started:
                return found
            kernel = self.scale.kernel(bandwidth.narrowed(kernel.h, width))
            found = self._search(kernel, self._transfer(best, kernel, smoothed=True))
        # A component that is flat under every kernel is a collapse, which the first one prevents.
        return first

    @cached_property
    def unshrunk(self) -> "Fitter":
        """The fitter of the same data with no prior."""
        return replace(
            self, options=replace(self.options, shrinkage=0.0), _latest={}, _last_nodes={}
        )

    def fit(self, n_components: int, h: float | None, kernel_scale: str | ArrayLike) -> MixtureFit:
        """Fit at `h`, or at the automatic value if it is None."""
        candidates = self.candidates[n_components]
        if h is None:
            return self._fit_clear(candidates, kernel_scale)
        kernel = self.scale.kernel_or_none(h, kernel_scale)
        if kernel is None:
            frame = replace(
                candidates.kernel,
                covariance=_NO_VARIANCE * candidates.kernel.covariance,
                relative_size=_NO_VARIANCE * candidates.kernel.relative_size,
            )
            return self._fit_under(frame, candidates, smoothed=False)[0]
        fit, best = self._fit_under(kernel, self._latest.get(n_components, candidates))
        if fit.converged and len(candidates.estimates.mixtures) == 1:
            # With no rival optimum, the next h can start from this fit on all the nodes.
            self._latest[n_components] = best
        return fit

    def _fit_clear(self, candidates: Candidates, kernel_scale: str | ArrayLike) -> MixtureFit:
        """Fit under a kernel that is narrow beside every component."""
        h, width = candidates.kernel.h, self._least_width(candidates)
        if width >= bandwidth.BLURRED and not self._is_started:
            h = bandwidth.narrowed(h, width)
        h, fits = self.scale.equivalent_h(h, kernel_scale), []
        for _ in range(1 + bandwidth.MOST_NARROWINGS):
            fit, candidates = self._fit_under(self.scale.kernel(h, kernel_scale), candidates)
            width = self._least_width(candidates, kernel_scale)
            if width >= bandwidth.TOLERABLE or not fit.converged:
                return fit
            h = bandwidth.narrowed(h, width)
            fits.append(fit)
        return fits[0]

    @property
    def _n_rows(self) -> float:
        return self.scale.rows.total

    @property
    def _algebra(self) -> Full:
        return self.options.covariance_type.algebra

    @property
    def _identity(self) -> np.ndarray:
        return self._algebra.identity(len(self.scale.local))

    @property
    def _is_started(self) -> bool:
        """Whether the user gave every mean a starting value, which leaves nothing to search for."""
        return len(self.options.start.means) == self.options.component_counts[0]

    def _least_width(self, candidates: Candidates, kernel_scale: str | ArrayLike = "auto") -> float:
        best, kernel = candidates.estimates.mixtures[0], candidates.kernel
        return bandwidth.least_width(best, kernel, self.scale.unrounded(kernel.h, kernel_scale))

    def _nodes(self, kernel: Kernel, integration: str, n_draws: int | None = None) -> Nodes:
        rows, variances = self.scale.rows, self._algebra.variances
        is_narrow = (variances(kernel.covariance) < _NARROW * variances(self.scale.local)).all()
        key = (kernel.covariance.tobytes(), integration, n_draws)
        if integration == "auto" and n_draws is None and is_narrow and not self._is_binned(kernel):
            integration, n_draws = "monte_carlo", 1 if len(rows) > _MANY_ROWS else 2
        if key not in self._last_nodes:
            self._last_nodes.clear()
            # The automatic nodes are a rule of integration, which depends on the data alone.
            rng = np.random.default_rng(0) if key[1] == "auto" else self.options.rng(0)
            self._last_nodes[key] = self._make_nodes(kernel, rng, integration, n_draws)
        return self._last_nodes[key]

    def _is_binned(self, kernel: Kernel) -> bool:
        return len(kernel.covariance) <= bandwidth.GRID_COLUMNS

    def _make_nodes(
        self, kernel: Kernel, rng: np.random.Generator, integration: str, n_draws: int | None
    ) -> Nodes:
        points, weights = kernel.whiten_rows(self.scale.rows), self.scale.rows.weights
        return make_nodes(points, weights, kernel.relative_size, rng, integration, n_draws)

    def _final_integration(self, *, is_one_normal: bool) -> str:
        """For one normal the Laplace objective is exact, and it takes the rows as they are."""
        integration = self.options.integration
        return "laplace" if integration == "auto" and is_one_normal else integration

    def _log_volume(self, kernel: Kernel) -> float:
        """What whitening adds to the mean log density of the rows."""
        return kernel.log_volume

    def _search(self, kernel: Kernel, known: Estimates | None) -> dict[int, Candidates]:
        counts, nodes = self.options.component_counts, self._nodes(kernel, "auto")
        whole = Search(self.scale, kernel, self.options, nodes, self._n_rows, known)
        if self._is_started:
            start = next(whole.samples()).from_means(counts[0])
            as_reported = bool(self.options.start.covariances)
            return {counts[0]: Candidates(kernel, start, np.inf, as_reported=as_reported)}
        if len(counts) == 1:
            optima, search = find_optima(whole, counts[0])
            path = {counts[0]: optima}
        else:
            path, search = find_path(whole)
        n_nodes = len(search.nodes) if search.sampled else np.inf
        found = {}
        for count, optima in path.items():
            log_evidence = self._n_rows * (optima.merit - self._log_volume(kernel))
            lacks_rows = search.missing_rows(optima.model.weights(optima.points[:1]))[0] > 0
            if lacks_rows and count > counts[0]:
                log_evidence = -np.inf
            found[count] = Candidates(kernel, optima.estimates, n_nodes, log_evidence)
        return found

    def _model(self, n_components: int, frame: Kernel, *, smoothed: bool) -> Model:
        options, algebra, prior = self.options, self._algebra, None
        if options.shrinkage:
            # A weaker prior would be improper, so the rows count for more instead.
            n_rows, strength = self._n_rows / min(options.shrinkage, 1), max(options.shrinkage, 1)
            prior = Prior.under(frame, options.covariance_type, n_rows, strength)
        return Model(
            n_components,
            len(frame.covariance),
            options.covariance_type,
            options.fixed.whitened(frame, algebra, smoothed=smoothed),
            prior,
            options.heavy,
            frame.whiten_covariance(options.reg_covar * self._identity),
        )

    def _fit_under(
        self, frame: Kernel, candidates: Candidates, *, smoothed: bool = True
    ) -> tuple[MixtureFit, Candidates]:
        """Fit in the coordinates of `frame`, which is the kernel if `smoothed`.

        Also return the fit as the start of another.
        """
        options, mixtures = self.options, candidates.estimates.mixtures
        model = self._model(mixtures.weights.shape[1], frame, smoothed=smoothed)
        is_one_normal = model.n_components == 1 and not model.heavy
        integration = (
            self._final_integration(is_one_normal=is_one_normal) if smoothed else "laplace"
        )
        nodes, tol = self._nodes(frame, integration, options.n_draws), options.tol
        if tol is None:
            tol = automatic_tol(model, nodes.work, self._n_rows, frame.relative_size)

        def penalty(points: np.ndarray) -> np.ndarray:
            if smoothed:
                return np.zeros(len(points))
            # Without a kernel, a collapse has an infinite likelihood.
            return _COLLAPSE_PENALTY * self._is_collapsed(model.unpack(points).mixtures, frame)

        widening = self._predictive_factors(mixtures, model) if candidates.as_reported else 1.0
        starts = self._transfer(candidates, frame, smoothed=smoothed, widening=widening)
        maximiser = climb(
            model,
            nodes,
            starts,
            options,
            tol=tol,
            searched_nodes=candidates.n_nodes,
            laplace=smoothed and integration == "laplace",
            penalty=penalty,
            keep_rivals=not smoothed,
        )
        best = maximiser.estimates
        if not smoothed and self._is_collapsed(best.mixtures, frame)[0]:
            raise CollapseError(
                "At h=0 a component collapsed onto too few distinct rows: the likelihood is "
                "unbounded, and has no maximum near any start. Use h='auto' or fewer components."
            )
        trace = maximiser.trace - self._log_volume(frame)
        if model.prior:
            # The flat prior of the means needs a unit, which must not be the kernel's.
            log_volume = model.n_columns * np.log(frame.relative_size) / 2
            trace += model.n_components * log_volume / model.prior.n_rows
        fit = MixtureFit(
            self._unsmooth(best.mixtures, frame, model, smoothed=smoothed),
            float(best.dofs[0]),
            frame if smoothed else None,
            trace,
            maximiser.converged,
        )
        return fit, Candidates(frame, best, np.inf)

    def _is_collapsed(self, mixtures: Mixture, frame: Kernel) -> np.ndarray:
        """Whether each mixture has a free variance at or near the floor, which is `frame`."""
        is_free = ~self.options.fixed.mask(mixtures.weights.shape[1])[2]
        eigenvalues = self._algebra.eigenvalues(mixtures.covariances)[:, is_free]
        return eigenvalues.min(axis=(-2, -1), initial=np.inf) < _COLLAPSED

    def _transfer(
        self,
        candidates: Candidates,
        kernel: Kernel,
        *,
        smoothed: bool,
        widening: np.ndarray | float = 1.0,
    ) -> Estimates:
        """Express the candidates under another kernel."""
        source, mixtures = candidates.kernel, candidates.estimates.mixtures
        means = kernel.whiten(source.unwhiten(np.vstack(list(mixtures.means)).T))
        own = (mixtures.covariances - self._identity) / widening
        if not candidates.as_reported:
            # A variance that the search's kernel hid would otherwise start as a collapse.
            own = self._algebra.clip(own, _HIDDEN_VARIANCE)
        own = kernel.whiten_covariance(source.unwhiten_covariance(own))
        covariances = own + smoothed * self._identity
        moved = Mixture(mixtures.weights, means.T.reshape(mixtures.means.shape), covariances)
        return Estimates(moved, candidates.estimates.dofs)

    def _predictive_factors(self, mixtures: Mixture, model: Model) -> np.ndarray | float:
        if model.prior is None:
            return 1.0
        return self._algebra.per_matrix(model.prior.predictive_factors(mixtures.weights))

    def _unsmooth(
        self, mixtures: Mixture, kernel: Kernel, model: Model, *, smoothed: bool
    ) -> Mixture:
        """Take the kernel out of a stack of one, and return to the data's units and columns."""
        algebra, columns, options = self._algebra, self.scale.columns, self.options
        covariances = mixtures.covariances - smoothed * self._identity
        covariances = covariances * self._predictive_factors(mixtures, model)
        if smoothed:
            floors = bandwidth.variance_floors(
                mixtures.weights, model.covariance_type, self._n_rows
            )
            covariances = algebra.clip(covariances, floors)
        covariances = kernel.unwhiten_covariance(covariances[0])
        covariances = columns.restore_covariance(covariances, diagonal=algebra.diagonal)
        covariances = (covariances + algebra.transpose(covariances)) / 2
        ridge = options.reg_covar or self.scale.dropped_variances
        ridge = ridge + _DEFINITE * algebra.variances(covariances).max(axis=0)
        covariances += algebra.from_variances(np.where(self.scale.dropped_variances > 0, ridge, 0))
        mixture = Mixture(mixtures.weights[0], kernel.unwhiten(mixtures.means[0].T), covariances)
        if options.fixed or options.start:
            return options.fixed.impose(mixture[None])[0]
        return mixture[np.argsort(mixture.means[:, columns.kept[0]], kind="stable")]

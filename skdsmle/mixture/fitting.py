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
from skdsmle.mixture.bandwidth import (
    BLURRED,
    Widths,
    first_h,
    measure_widths,
    narrowed,
    search_ridge,
    settled,
    variance_floors,
)
from skdsmle.mixture.climb import climb
from skdsmle.mixture.em import Model
from skdsmle.mixture.search import Candidates, find_candidates
from skdsmle.mixture.settings import Settings
from skdsmle.smoothing.kernel import Kernel, Scale
from skdsmle.smoothing.nodes import Nodes, make_nodes

_MANY_ROWS = 10_000
_COLLAPSED = 1e-9  # at h = 0, the multiple of the automatic kernel that counts as no variance


class CollapseError(ValueError):
    """Ordinary maximum likelihood has no maximum near any start."""


@dataclass(frozen=True)
class Fit:
    """An unsmoothed mixture on all columns, in the data's units. At h = 0 `kernel` is None."""

    mixture: Mixture
    kernel: Kernel | None
    trace: np.ndarray
    converged: bool


@dataclass
class Fitter:
    """Fits mixtures to one data set, and keeps what several fits can share."""

    scale: Scale
    weights: Weights
    settings: Settings
    _searches: dict[int, tuple[Candidates, Widths]] = field(default_factory=dict)
    _paths: dict[int, Candidates] = field(default_factory=dict)
    _last_nodes: dict[tuple, Nodes] = field(default_factory=dict)

    def fit(self, n_components: int, h: float | None, kernel_scale: str | ArrayLike) -> Fit:
        """Fit at `h`, or at the automatic value if it is None."""
        if n_components not in self._searches:
            self._searches[n_components] = self._search(n_components)
        candidates, widths = self._searches[n_components]
        if h is not None:
            start = self._paths.get(n_components, candidates) if h else candidates
            fit, best = self._fit_under(self.scale.kernel_or_none(h, kernel_scale), start)
            if fit.kernel and fit.converged and len(candidates.mixtures.weights) == 1:
                # With no rival optimum, the next h can start from this fit on all the nodes.
                self._paths[n_components] = Candidates(
                    fit.kernel, best[None], best, np.inf, self._n_rows
                )
            return fit

        def attempt(h: float) -> tuple[Fit, Widths]:
            kernel = self.scale.kernel(self.scale.equivalent_h(h, kernel_scale), kernel_scale)
            fit, best = self._fit_under(kernel, candidates)
            unrounded = self.scale.unrounded(kernel.h, kernel_scale)
            return fit, measure_widths(best, self._algebra, kernel, unrounded, self._n_rows)

        return settled(candidates.kernel.h, widths, self._n_rows, attempt)

    @cached_property
    def for_counting(self) -> "Fitter":
        """On many rows, a fitter that resolves only gains near what BIC asks of a component.

        A needless component converges slowly, and would take most of the time.
        """
        if len(self.scale.rows) < _MANY_ROWS or len(self.scale.local) < 3:
            return self
        price = np.log(self._n_rows) / 2 / self._n_rows
        return Fitter(self.scale, self.weights, replace(self.settings, slack=price / 100))

    @property
    def _n_rows(self) -> float:
        return self.scale.rows.total

    @property
    def _algebra(self) -> Full:
        return self.settings.covariance_type.algebra

    @property
    def _identity(self) -> np.ndarray:
        return self._algebra.identity(len(self.scale.local))

    def _model(self, n_components: int, kernel: Kernel, *, smoothed: bool = True) -> Model:
        kind, fixed = self.settings.covariance_type, self.settings.fixed
        fixed = fixed.whitened(kernel, kind.algebra, smoothed=smoothed)
        return Model(n_components, len(kernel.covariance), kind, fixed, smoothed)

    def _nodes(self, kernel: Kernel, integration: str, n_draws: int | None = None) -> Nodes:
        key = (kernel.covariance.tobytes(), integration, n_draws)
        if key not in self._last_nodes:
            self._last_nodes.clear()
            rows, rng = self.scale.rows, self.settings.rng(0)
            self._last_nodes[key] = make_nodes(
                kernel.whiten_rows(rows),
                rows.weights,
                kernel.relative_size,
                rng,
                integration,
                n_draws,
            )
        return self._last_nodes[key]

    def _search(self, n_components: int) -> tuple[Candidates, Widths]:
        n_columns, kind = len(self.scale.local), self.settings.covariance_type
        h = first_h(n_components, n_columns, self._n_rows)
        ridge = search_ridge(kind, n_components, n_columns, self._n_rows)
        if ridge and len(self.settings.start.means) < n_components:
            return self._ridged_search(n_components, h, ridge), Widths(0.0, np.inf)
        found: list[Candidates] = []

        def attempt(h: float) -> tuple[Candidates, Widths]:
            kernel = self.scale.kernel(h)
            model = self._model(n_components, kernel)
            if n_components == 1 and not self.settings.start:
                local = kernel.whiten_covariance(self.scale.local) + self._identity
                only = Mixture(np.ones(1), np.zeros((1, len(local))), local[None])
                found.append(
                    Candidates(kernel, only[None], only, len(self.scale.rows), self._n_rows)
                )
            else:
                nodes = self._nodes(kernel, "auto")
                known = self._transfer(found[-1], kernel, model) if found else None
                found.append(
                    find_candidates(model, kernel, nodes, self._n_rows, self.settings, known)
                )
            best, n_rows, unrounded = found[-1].best, found[-1].n_rows, self.scale.unrounded(h)
            return found[-1], measure_widths(best, self._algebra, kernel, unrounded, n_rows)

        return narrowed(h, BLURRED, attempt)

    def _ridged_search(self, n_components: int, h: float, ridge: float) -> Candidates:
        kernel = self.scale.kernel(h)
        added = ridge * np.diag(np.diag(self.scale.local))
        kernel = replace(kernel, covariance=kernel.covariance + added)
        # So wide a kernel serves as a floor for the covariances alone: the rows stay unsmoothed.
        model, nodes = self._model(n_components, kernel), self._nodes(kernel, "laplace")
        found = find_candidates(model, kernel, nodes, self._n_rows, self.settings, None)
        # A narrower kernel would rank the runners-up by chance again.
        best = found.mixtures[:1]
        return replace(found, mixtures=replace(best, covariances=best.covariances + self._identity))

    def _fit_under(self, kernel: Kernel | None, candidates: Candidates) -> tuple[Fit, Mixture]:
        """Return the fit, and the same mixture smoothed and whitened."""
        frame = kernel or replace(
            candidates.kernel, covariance=_COLLAPSED * candidates.kernel.covariance
        )
        model = self._model(len(candidates.best.weights), frame, smoothed=kernel is not None)
        integration = self.settings.integration
        # For one component the Laplace objective is exact, and it takes the rows as they are.
        if kernel is None or (integration == "auto" and model.n_components == 1):
            integration = "laplace"
        ascent = climb(
            model,
            self._nodes(frame, integration, self.settings.n_draws),
            self._transfer(candidates, frame, model),
            self.settings,
            n_rows=self._n_rows,
            searched_nodes=candidates.n_nodes,
            laplace=model.smoothed and integration == "laplace",
            kernel_size=frame.relative_size,
        )
        if kernel is None and model.collapsed(ascent.points)[0]:
            raise CollapseError(
                "At h=0 a component collapsed onto too few distinct rows: the likelihood is "
                "unbounded, and has no maximum near any start. Use h='auto' or fewer components."
            )
        best, trace = model.unpack(ascent.points)[0], np.array(ascent.traces[0]) - frame.log_volume
        return Fit(
            self._unsmooth(best, frame, model), kernel, trace, bool(ascent.converged[0])
        ), best

    def _transfer(self, candidates: Candidates, kernel: Kernel, model: Model) -> Mixture:
        """Express the candidates under another kernel."""
        source, mixtures = candidates.kernel, candidates.mixtures
        means = kernel.whiten(source.unwhiten(mixtures.means.reshape(-1, model.n_columns).T))
        own = mixtures.covariances - self._identity
        if not self.settings.start.covariances:
            # A variance that the search's kernel hid would otherwise start as a collapse.
            own = self._algebra.clip(own, 0.1)
        own = kernel.whiten_covariance(source.unwhiten_covariance(own))
        covariances = own + model.smoothed * self._identity
        return Mixture(mixtures.weights, means.T.reshape(mixtures.means.shape), covariances)

    def _unsmooth(self, smoothed: Mixture, kernel: Kernel, model: Model) -> Mixture:
        """Take the kernel out of a mixture, and return to the data's units and columns."""
        algebra, columns = self._algebra, self.scale.columns
        weights, covariances = smoothed.weights, smoothed.covariances
        if model.smoothed:
            floors = variance_floors(weights, model.covariance_type, self._n_rows)
            covariances = algebra.clip(covariances - self._identity, floors)
        covariances = kernel.unwhiten_covariance(covariances)
        covariances = columns.restore_covariance(covariances, diagonal=algebra.diagonal)
        covariances = (covariances + algebra.transpose(covariances)) / 2
        # The second term keeps a very wide component positive definite in float64.
        ridge = self.scale.dropped_variances + 1e-13 * algebra.variances(covariances).max(axis=0)
        covariances += algebra.from_variances(np.where(self.scale.dropped_variances > 0, ridge, 0))
        mixture = Mixture(weights, kernel.unwhiten(smoothed.means.T), covariances)
        if self.settings.fixed or self.settings.start:
            return self.settings.fixed.impose(mixture[None])[0]
        return mixture[np.argsort(mixture.means[:, columns.kept[0]], kind="stable")]

"""The search for the best optimum, on few nodes: race many starts, then try to improve the best."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skdsmle.distributions.mixture import Mixture
from skdsmle.mixture.em import Model
from skdsmle.mixture.expectation import Expectation
from skdsmle.mixture.given import Given
from skdsmle.mixture.moves import Neighbourhood
from skdsmle.mixture.settings import Settings
from skdsmle.mixture.starts import nearest, partitions
from skdsmle.smoothing.kernel import Kernel
from skdsmle.smoothing.nodes import Nodes
from skdsmle.solvers.fixed_point import Ascent
from skdsmle.solvers.multistart import race, ranked

N_FINALISTS = 3
GROWTH = 6  # of the number of nodes, from one stage to the next
_MAX_ROUNDS = 60
_STACK = 2**22  # numbers in the responsibilities or the parameters of the starts raced at once


@dataclass(frozen=True)
class Candidates:
    """Smoothed mixtures to climb from, best first, in the coordinates of `kernel`.

    They were found on `n_nodes` nodes that stand for `n_rows` rows. `best` is the first of them
    at its optimum.
    """

    kernel: Kernel
    mixtures: Mixture
    best: Mixture
    n_nodes: float
    n_rows: float


@dataclass(frozen=True)
class _Optima:
    points: np.ndarray
    merits: np.ndarray


def find_candidates(
    model: Model,
    kernel: Kernel,
    nodes: Nodes,
    n_rows: float,
    settings: Settings,
    known: Mixture | None,
) -> Candidates:
    """Search on a sample of `nodes`, and on larger ones while a component is in doubt.

    `known` mixtures, from an earlier search, take the place of fresh starts.
    """
    rng, start = settings.rng(1), settings.start.whitened(kernel, model.covariance_type.algebra)

    def search_on(size: int) -> _Search:
        sample = Nodes(*nodes.thinned(size, rng).arrays())
        sample_rows = n_rows if len(nodes) <= size else min(n_rows, size)
        return _Search(model, sample, sample_rows, sample_rows < n_rows, settings, rng)

    size = first_size(model, n_rows)
    search = search_on(size)
    if len(start.means) == model.n_components:
        starts = search.from_means(start | model.fixed)
        best = model.unpack(search.race(model.pack(starts)).points)[0]
        return Candidates(kernel, starts, best, len(nodes), search.n_rows)

    method, given = settings.init_params, start | model.fixed
    if known is None:
        optima = search.from_partitions(kernel, settings.n_init or search.affordable, method, given)
    else:
        optima = search.race(model.pack(known))
    optima, resolved = search.improve(optima)
    while not resolved and search.sampled and GROWTH * size * model.n_components < _STACK:
        size *= GROWTH
        search = search_on(size)
        # The optima so far may fit only the noise of the last sample, so one fresh start joins.
        fresh = search.starts(
            partitions(search.nodes, kernel, model.n_components, 1, method, rng), given
        )
        optima, resolved = search.improve(search.race(np.vstack([optima.points, fresh])))
    mixtures = model.unpack(optima.points)
    return Candidates(kernel, mixtures, mixtures[0], size, search.n_rows)


def first_size(model: Model, n_rows: float) -> int:
    """The number of nodes on which the starts are raced."""
    enough = max(4 * model.n_components * model.component_size, 100 * model.n_components, 2000)
    enough = max(enough, 10 * model.n_components * model.n_columns)
    return int(min(enough, 50_000, max(2 * n_rows, 400)))


@dataclass(frozen=True)
class _Search:
    """A search on `nodes`, which have no offsets and stand for `n_rows` rows."""

    model: Model
    nodes: Nodes
    n_rows: float
    sampled: bool
    settings: Settings
    rng: np.random.Generator

    @cached_property
    def _expectation(self) -> Expectation:
        return self.model.expectation(self.nodes, self._tol, self.settings.n_threads)

    @property
    def _tol(self) -> float:
        noise = self.model.n_components * self.model.component_size if self.sampled else 0
        tol = max(5e-3, 5e-4 * noise) / min(self.n_rows, 10 * len(self.nodes))
        return max(tol, self.settings.slack * self.model.component_size)

    @property
    def _margin(self) -> float:
        """How far behind an optimum may be here, and yet win on all the nodes."""
        return min(0.3 / np.sqrt(self.n_rows), 5 * np.sqrt(self.model.component_size) / self.n_rows)

    @property
    def _at_once(self) -> int:
        model = self.model
        return max(
            _STACK
            // model.n_components
            // max(
                len(self.nodes), 8 * model.covariance_type.algebra.identity(model.n_columns).size
            ),
            1,
        )

    @property
    def affordable(self) -> int:
        """A number of starts: more where each costs little beside an iteration's overhead."""
        model = self.model
        cost = model.cost(len(self.nodes))
        return int(
            np.clip(
                (80_000 if self.sampled else 200_000) / cost, 4, min(8 * model.n_components, 24)
            )
        )

    def from_means(self, start: Given) -> Mixture:
        """Complete a start that gives every mean."""
        means = np.array([start.means[label] for label in range(self.model.n_components)])
        hard = self._maximise(nearest(self.nodes.centres, means[None]))
        # A rare cluster has few nodes here, so it borrows the shape of the others.
        per_matrix = self.model.covariance_type.algebra.per_matrix
        pooled = (per_matrix(hard.weights) * hard.covariances).sum(axis=1, keepdims=True)
        counts = hard.weights * self.n_rows
        own = per_matrix(counts / (counts + 2 * self.model.n_columns))
        weights = (counts + 1) / (counts + 1).sum()
        return start.impose(
            Mixture(weights, hard.means, pooled + own * (hard.covariances - pooled))
        )

    def from_partitions(self, kernel: Kernel, n_starts: int, method: str, given: Given) -> _Optima:
        found = []
        for done in range(0, n_starts, self._at_once):
            count = min(self._at_once, n_starts - done)
            labels = partitions(
                self.nodes, kernel, self.model.n_components, count, method, self.rng
            )
            found.append(self.race(self.starts(labels, given)))
        return self._best(found)

    def improve(self, optima: _Optima) -> tuple[_Optima, bool]:
        """Merge and split while that gains. Also say whether chance could explain no component."""
        model = self.model
        n_moves = min(self.affordable * 2 // 3, self._at_once)
        # Many components in several columns leave more optima than one round of moves can visit.
        patience = 1 if min(model.n_components, model.n_columns) < 3 or n_moves < 4 else 2
        failures, moves = 0, self._neighbourhood(optima)
        for _ in range(3 * model.n_components):
            needed = optima.merits[0] + 20 * self._tol
            labels = moves.at_random(n_moves, self.rng) if failures else moves.best(n_moves)
            # On all the rows, a near miss may yet win under the final kernel.
            target = needed if self.sampled else needed - self._margin
            found = self.race(self.starts(labels, model.fixed), target)
            if found.merits[0] > target:
                optima = self._best([optima, found])
            if found.merits[0] > needed:
                failures, moves = 0, self._neighbourhood(optima)
            elif (failures := failures + 1) == patience:
                break
        return optima, moves.least_loss * self.n_rows > 1.5 * model.component_size + 20

    def race(self, starts: np.ndarray, target: float = -np.inf) -> _Optima:
        ascent = Ascent(self.model.em_map(self._expectation), starts, self._tol)
        merits = race(
            ascent,
            max_rounds=_MAX_ROUNDS,
            margin=self._margin,
            n_finalists=N_FINALISTS,
            halve_every=6,
            penalty=lambda points: self.model.handicap(points, self.n_rows, sampled=self.sampled),
            target=target,
        )
        return _Optima(ascent.points, merits)

    def _neighbourhood(self, optima: _Optima) -> Neighbourhood:
        best, algebra = self.model.unpack(optima.points)[0], self.model.covariance_type.algebra
        return Neighbourhood(best, algebra, self.nodes, self.rng)

    def _maximise(self, responsibilities: np.ndarray) -> Mixture:
        identity = self.model.covariance_type.algebra.identity(self.model.n_columns)
        free = replace(self.model, fixed=Given())
        return free.maximise(self._expectation.given(responsibilities), identity)

    def starts(self, responsibilities: np.ndarray, given: Given) -> np.ndarray:
        mixtures = self._maximise(responsibilities)
        if given:
            labels = given.labels_for(mixtures, self.model.covariance_type.algebra)
            mixtures = given.impose(mixtures[np.arange(len(labels))[:, None], labels])
        return self.model.pack(mixtures)

    def _best(self, found: list[_Optima]) -> _Optima:
        merits = np.concatenate([optima.merits for optima in found])
        ranking = ranked(merits, self._tol)[:N_FINALISTS]
        ranking = ranking[merits[ranking] >= merits.max() - self._margin]
        return _Optima(np.vstack([optima.points for optima in found])[ranking], merits[ranking])

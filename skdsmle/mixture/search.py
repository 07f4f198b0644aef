"""The search for the optimum with the highest evidence, on a sample of the nodes.

A few partitions are raced, and the best is rearranged while that gains. The search always runs
under the prior, which keeps it from the optima that chance makes on few rows.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from skdsmle.core.algebra import Full, log_determinant
from skdsmle.distributions.mixture import Mixture
from skdsmle.mixture import tails
from skdsmle.mixture.em import Estimates, Model
from skdsmle.mixture.expectation import Expectation, StudentExpectation
from skdsmle.mixture.given import UserValues
from skdsmle.mixture.incomplete_nodes import IncompleteExpectation, IncompleteNodes
from skdsmle.mixture.moves import Neighbourhood
from skdsmle.mixture.options import MixtureOptions
from skdsmle.mixture.prior import Prior
from skdsmle.mixture.starts import Partitions, nearest
from skdsmle.smoothing.kernel import Kernel, Scale
from skdsmle.smoothing.nodes import Nodes
from skdsmle.solvers.fixed_point import Ascent
from skdsmle.solvers.multistart import race, ranked

N_FINALISTS = 3
GROWTH = 6  # of the number of nodes, from one sample to the next
_LEAST_NODES, _FIRST_NODES, _MOST_FIRST_NODES = 400, 2000, 50_000
_NODES_PER_COMPONENT, _NODES_PER_PARAMETER = 100, 4
_STACK = 2**22  # numbers in the responsibilities or the parameters of the starts raced at once
_MOST_MOVES, _MANY_COMPONENTS = 6, 10
_BUDGET = 1.2e6  # for one iteration of all the starts in a race, in the units of `Model.cost`
_MOVES_BUDGET = 3 * _BUDGET  # for the same in each of the races that follow one another
_MOST_ROUNDS, _HALVE_EVERY = 60, 6
_FINEST = 0.1  # of log evidence, which is enough to rank optima
SAMPLE_SLACK = 5  # times the resolution, on a sample whose last digits the next will change
_WORTHWHILE = 3  # resolutions, under which a move has only found the same optimum again
_CHANCE_MARGIN = 20  # of log-likelihood, for the best of many places that a component could take
_EMPTY_PENALTY = 1e3  # of log evidence per missing row, more than emptying a component can gain
_MOST_STUDENT_ROWS = 2 * _FIRST_NODES  # past which such tails are as good as normal
_MOST_PURE_MOVES = 24  # without the prior, which would have smoothed most optima away
_FAINT = 0.15  # of the prior, under which the pure maximiser is sought
_CENTRINGS = 3
_LEAST_ROWS = 0.5  # a component may hold a far row alone
_LEAST_HEAVY_ROWS = 5  # and one more for each column, so that strays make no component


@dataclass(frozen=True)
class Optima:
    """The solvers' vectors for one model, best first, and the log evidence per row of each."""

    model: Model
    points: np.ndarray
    merits: np.ndarray

    @property
    def merit(self) -> float:
        return float(self.merits[0])

    @property
    def estimates(self) -> Estimates:
        return self.model.unpack(self.points)


@dataclass(frozen=True)
class Search:
    """A search on `nodes`, which stand for `n_rows` of the data's rows.

    `known` mixtures, from a search under another kernel, join the starts.
    """

    scale: Scale
    kernel: Kernel
    options: MixtureOptions
    nodes: Nodes
    n_rows: float
    known: Estimates | None = None

    def samples(self) -> Iterator["Search"]:
        """The same search on growing samples, the first enough to tell the components apart."""
        model = self.model(self.options.typical_count)
        size = max(_NODES_PER_PARAMETER * model.size, _NODES_PER_COMPONENT * model.n_components)
        size = min(max(size, _FIRST_NODES), _MOST_FIRST_NODES)
        # Few rows get an antithetic pair of nodes each, and very few get several pairs.
        size = int(min(size, max(2 * self.n_rows, _LEAST_NODES)))
        while True:
            size = size if 2 * size < self.n_rows else max(size, int(np.ceil(self.n_rows)))
            yield self._on_sample(size)
            size *= GROWTH

    def _on_sample(self, size: int) -> "Search":
        # The sample is a rule of integration. With a fixed seed it depends on the data alone.
        sample = self.nodes.thinned(size, np.random.default_rng(0)).flattened()
        n_rows = self.n_rows if len(self.nodes) <= size else min(self.n_rows, size)
        return replace(self, nodes=sample, n_rows=n_rows)

    @property
    def sampled(self) -> bool:
        return self.n_rows < self.scale.rows.total

    def can_grow(self, n_components: int) -> bool:
        """Whether there is a larger sample, on which moves would still fit into memory."""
        return self.sampled and GROWTH * len(self.nodes) * n_components < _STACK

    def model(self, n_components: int) -> Model:
        options = self.options
        return Model(
            n_components,
            len(self.kernel.covariance),
            options.covariance_type,
            options.fixed.whitened(self.kernel, self._algebra),
            self._prior,
            options.heavy,
        )

    def from_partitions(
        self, n_components: int, others: Iterable[np.ndarray] = (), target: float = -np.inf
    ) -> Optima:
        """Race fresh partitions, and `others`."""
        if n_components == 1:
            return self.race(self.starts([np.ones((1, len(self.nodes)))]), 1)
        options, model = self.options, self.model(n_components)
        given = options.start.whitened(self.kernel, self._algebra) | model.fixed
        if self.known and self.known.mixtures.weights.shape[1] == n_components:
            others = [*others, model.pack(self.known)]
        partitions = self._partitions(n_components, options.init_params, options.rng(1))
        # Without the prior there are more optima, and it takes more starts to find the highest.
        wanted = self._partitions.n_metrics if options.shrinkage else _MOST_MOVES
        n_left, found = options.n_init or min(wanted, self.n_moves(model)), []
        while n_left > 0:
            batch = list(islice(partitions, min(n_left, self._at_once(model))))
            starts = np.vstack([self.starts(batch, given), *others])
            found.append(self.race(starts, n_components, target))
            n_left, others = n_left - len(batch), ()
        return self.best(found)

    def from_means(self, n_components: int) -> Estimates:
        """Complete a start that gives every mean."""
        model = self.model(n_components)
        given = self.options.start.whitened(self.kernel, self._algebra) | model.fixed
        means = np.array([given.means[label] for label in range(n_components)])
        hard = self._maximise([nearest(self.nodes.centres, means)], self._local)
        # A rare cluster may have no node here, and must not start empty.
        counts = hard.weights * self.n_rows + 1
        mixtures = given.impose(replace(hard, weights=counts / counts.sum()))
        return Estimates(mixtures, np.full(1, self.options.first_dof))

    def improved(self, optima: Optima) -> Optima:
        """Merge and split while that gains."""
        model = optima.model
        affordable = max(int(_MOVES_BUDGET / model.cost(self.nodes.work)), 1)
        for _ in range(min(model.n_components, affordable) if model.n_components > 1 else 0):
            needed = optima.merit + _WORTHWHILE * self._tol(model)
            neighbourhood, n_moves = self.neighbourhood(optima), self.n_moves(model)
            # Where one move must serve many components, it should do much.
            is_crowd = n_moves == 1 and model.n_components > _MANY_COMPONENTS
            moves = neighbourhood.exchanged() if is_crowd else neighbourhood.rearranged(n_moves)
            starts = self.moved(optima, moves)
            # A near miss may yet win under another kernel, or without the prior.
            target = needed - self._margin(model) * (self.options.shrinkage == 0)
            found = self.race(starts, model.n_components, target)
            if found.merit > target:
                optima = self.best([optima, found])
            if found.merit <= needed:
                break
        return optima

    def is_resolved(self, optima: Optima) -> bool:
        """Whether every component gains more than the noise of this sample could."""
        if optima.model.n_components == 1:
            return True
        return self.neighbourhood(optima).least_loss > self.chance_gain(optima.model)

    def chance_gain(self, model: Model) -> float:
        """More objective than a needless component gains: thrice its mean, and a margin."""
        return (3 * model.component_size / 2 + _CHANCE_MARGIN) / self.n_rows

    def n_moves(self, model: Model) -> int:
        most = _MOST_MOVES if self.options.shrinkage else _MOST_PURE_MOVES
        return int(np.clip(_BUDGET / model.cost(len(self.nodes)), 1, most))

    def neighbourhood(self, optima: Optima) -> Neighbourhood:
        estimates, near = optima.estimates, self._completed(optima)
        columns = near._columns if self.n_moves(optima.model) > 1 else None
        return Neighbourhood(estimates.mixtures[0], estimates.dofs[0], near.nodes, columns)

    def _completed(self, optima: Optima) -> "Search":
        """The search with any gaps filled from the best optimum, so that its moves can be seen."""
        if not isinstance(self.nodes, IncompleteNodes):
            return self
        return replace(self, nodes=self.nodes.redrawn(optima.estimates.mixtures[0]))

    def moved(self, optima: Optima, responsibilities: list[np.ndarray]) -> np.ndarray:
        """Starts from the moves of the best optimum, under its own centre and tails."""
        best = optima.estimates[:1]
        precision = self._algebra.inverse(best.mixtures.covariances[0]).mean(axis=0)
        centre = self._algebra.inverse(precision)
        return self._completed(optima).starts(responsibilities, centre=centre, dof=best.dofs[0])

    def starts(
        self,
        responsibilities: list[np.ndarray],
        given: UserValues | None = None,
        centre: np.ndarray | None = None,
        dof: float = tails.FIRST_DOF,
    ) -> np.ndarray:
        """Turn responsibilities into the solvers' vectors, with any `given` values in place."""
        model = self.model(len(responsibilities[0]))
        mixtures = self._maximise(responsibilities, self._local if centre is None else centre)
        if given := given or model.fixed:
            labels = given.labels_for(mixtures, self._algebra)
            mixtures = given.impose(mixtures[np.arange(len(labels))[:, None], labels])
        return model.pack(Estimates(mixtures, np.full(len(mixtures), dof)))

    def race(self, starts: np.ndarray, n_components: int, target: float = -np.inf) -> Optima:
        """Climb from these vectors, and give up on those that cannot reach `target`."""
        model = self.model(n_components)
        tol = self._expectation.tol = self._tol(model)
        ascent = Ascent(model.em_map(self._expectation), starts, tol)
        merits = race(
            ascent,
            max_rounds=_MOST_ROUNDS,
            margin=self._margin(model),
            n_finalists=N_FINALISTS,
            halve_every=_HALVE_EVERY,
            penalty=lambda points: self.penalty(model.weights(points)),
            target=target,
        )
        return Optima(model, ascent.points, merits)

    def best(self, found: list[Optima]) -> Optima:
        model, merits = found[0].model, np.concatenate([optima.merits for optima in found])
        ranking = ranked(merits, self._tol(model))[:N_FINALISTS]
        ranking = ranking[merits[ranking] >= merits.max() - self._margin(model)]
        points = np.vstack([optima.points for optima in found])
        return Optima(model, points[ranking], merits[ranking])

    def penalty(self, weights: np.ndarray) -> np.ndarray:
        """What to take from the objectives of a stack of mixtures, to rank them by evidence."""
        occam_terms = self._prior.occam_terms(weights, self._log_spread)
        return (_EMPTY_PENALTY * self.missing_rows(weights) - occam_terms) / self._prior.n_rows

    def missing_rows(self, weights: np.ndarray) -> np.ndarray:
        """How many of the data's rows the components lack, to count as components."""
        least = _LEAST_HEAVY_ROWS + len(self._local) if self.options.heavy else _LEAST_ROWS
        return np.maximum(least - weights * self.scale.rows.total, 0).sum(axis=-1)

    @property
    def _algebra(self) -> Full:
        return self.options.covariance_type.algebra

    @cached_property
    def _prior(self) -> Prior:
        options, n_rows = self.options, self.n_rows
        if not options.shrinkage and len(options.component_counts) == 1:
            n_rows /= _FAINT
        return Prior.under(self.kernel, options.covariance_type, n_rows, max(options.shrinkage, 1))

    @cached_property
    def _local(self) -> np.ndarray:
        identity = self._algebra.identity(len(self.scale.local))
        return self.kernel.whiten_covariance(self.scale.local) + identity

    @cached_property
    def _log_spread(self) -> float:
        points, weights = self.nodes.centres, self.nodes.weights
        deviations = points - (points @ weights)[:, None]
        spread = self._algebra.scatter(deviations * weights, deviations)
        # Few rows in many columns are flat, though the region of the means is not.
        spread += self._local * len(points) / self.n_rows
        return log_determinant(self._algebra.clip(spread))

    @cached_property
    def _columns(self) -> np.ndarray:
        """The nodes in the data's columns, each in the units of the kernel."""
        return self._algebra.apply(self._prior.to_columns, self.nodes.centres)

    @cached_property
    def _partitions(self) -> Partitions:
        count = self.options.typical_count
        return Partitions(self.nodes, self._algebra, self._local, self._columns, count)

    @cached_property
    def _expectation(self) -> Expectation:
        """Under the prior, few rows are given the heaviest tails that they hardly tell from normal.

        Otherwise strays and skew would use up the components. The fit itself is then normal.
        """
        options, n_rows = self.options, self.scale.rows.total
        if options.shrinkage and not options.heavy and n_rows <= _MOST_STUDENT_ROWS:
            dof = float(np.sqrt(n_rows))
            if isinstance(self.nodes, IncompleteNodes):
                return IncompleteExpectation(self.nodes, 0.0, dof=dof)
            return StudentExpectation(self.nodes, self._algebra, 0.0, dof)
        return self.model(1).expectation(self.nodes, 0.0, options.n_threads)

    def _maximise(self, responsibilities: list[np.ndarray], centre: np.ndarray) -> Mixture:
        free = replace(self.model(len(responsibilities[0])), fixed=UserValues())
        moments = self._expectation.given(np.array(responsibilities))
        algebra, centres = self._algebra, centre[None]
        # A spike must draw the centre down with it, or it would start as a gentle hump.
        for _ in range(_CENTRINGS):
            mixtures = free.maximise(moments, centre, centres)[0]
            centres = algebra.inverse(algebra.inverse(mixtures.covariances).mean(axis=1))
        return mixtures

    def _tol(self, model: Model) -> float:
        resolution = max(model.resolution(self.nodes.work, self.n_rows), _FINEST)
        return resolution * (SAMPLE_SLACK if self.sampled else 1) / self.n_rows

    def _margin(self, model: Model) -> float:
        """How far an optimum may lag here, and yet win on all the nodes or without a prior."""
        if not self.sampled and self.options.shrinkage > 0:
            return 0.0
        return min(0.3 / np.sqrt(self.n_rows), 5 * np.sqrt(model.component_size) / self.n_rows)

    def _at_once(self, model: Model) -> int:
        covariance_size = self._local.size
        return max(_STACK // model.n_components // max(len(self.nodes), 8 * covariance_size), 1)


def find_optima(whole: Search, n_components: int) -> tuple[Optima, Search]:
    """Search the first sample, and larger ones while a component could be chance."""
    samples = whole.samples()
    search = next(samples)
    optima = search.improved(search.from_partitions(n_components))
    while search.can_grow(n_components) and not search.is_resolved(optima):
        search = next(samples)
        optima = search.race(optima.points, n_components)
        if search.is_resolved(optima):
            break
        optima = search.improved(optima)
    return optima, search

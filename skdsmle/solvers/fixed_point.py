"""Quasi-Newton acceleration of an ascent map such as EM, for many starts at once.

The map's step is the gradient times a known matrix. Limited-memory BFGS, with that matrix as its
first guess at the inverse Hessian, learns the rest: Jamshidian and Jennrich's method QN2.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from skdsmle.solvers.solution import Report, Solution

_MEMORY = 12  # past steps; five take a quarter more iterations on flat objectives
_MEMORY_BUDGET = 2**22  # numbers in one array of past steps
_NEAR = 1e-2  # while plain steps gain more than this, no quadratic model is worth having

# The length of a step, as a multiple of the quasi-Newton one.
_GROWTH = 3  # and its inverse after a failure
_LONGEST = 1e4
_FORGET_AFTER = 2  # failures, after which the map's own step is the safer one

# What counts as no loss.
_SLACK = 0.3  # of the tolerance
_ROUNDING = 1e-14  # of the objective

# When to stop.
_CALM_ROUNDS = 2  # one calm round may be a pause near a saddle
_LOOSE = _NEAR / 10  # a tolerance that is met too far from the top to trust a quadratic model
_NEGLIGIBLE = 1e-2  # of the tolerance: an expected gain that needs no second look
_MOST_FAILURES = (
    _FORGET_AFTER + 6
)  # only rounding keeps the map's step, cut six times, from gaining
_PATIENCE = 50  # rounds on a ridge, which can be so flat that it has no top worth the name
_STALL = 1000  # tolerances: a gain over so many rounds that is next to nothing
_LARGEST_STALL = 1e-5  # so that a loose tolerance does not take a slow climb for a ridge


@dataclass(frozen=True)
class Update:
    """One application of the map, with a row for each start.

    `points` are the arguments after any projection onto the constraints. `steps` lead to the
    map's values, and `gradients` are the objective's, along the constraints. `errors` bound
    the rounding in the objectives, below which no tolerance can be met.
    """

    points: np.ndarray
    objectives: np.ndarray
    steps: np.ndarray
    gradients: np.ndarray
    errors: np.ndarray | float = 0.0


Map = Callable[[np.ndarray], Update]


class Ascent:
    """Climbs from several starts in lockstep. No objective ever falls, beyond rounding.

    A start has converged when the gain that it last made and the gain that it still expects
    have both been under `tol` twice running, or when fifty rounds have gained next to nothing.
    A loose `tol` is met as soon as the map's own step would gain less.
    """

    def __init__(self, apply: Map, starts: np.ndarray, tol: float) -> None:
        n_starts, size = starts.shape
        memory = int(np.clip(_MEMORY_BUDGET // max(starts.size, 1), 2, _MEMORY))
        # Past changes in the point, and the falls in the gradient and in the step that they made.
        self._moves, self._gradient_falls, self._step_falls = np.zeros((3, n_starts, memory, size))
        self._ages = np.tile(-np.arange(memory, 0, -1), (n_starts, 1))
        self.points = starts
        self.restart(apply, tol)

    def restart(self, apply: Map, tol: float) -> None:
        """Go on with a similar map, keeping the curvature learnt so far."""
        self._apply, self.tol = apply, tol
        self._stall = min(_STALL * tol, _LARGEST_STALL)
        update = apply(self.points)
        self.points, self.objectives = update.points, update.objectives
        self._steps, self._gradients = update.steps, update.gradients
        n_starts = len(self.points)
        self._lengths = np.ones(n_starts)
        self._tols = np.maximum(np.full(n_starts, tol), update.errors)
        self._failures, self._calm = np.zeros((2, n_starts), dtype=int)
        self.gains = np.full(n_starts, np.inf)
        self.converged = np.zeros(n_starts, dtype=bool)
        self.traces = [[objective] for objective in self.objectives.tolist()]
        self._plan(np.arange(n_starts))

    def keep(self, starts: np.ndarray) -> None:
        """Drop every start but those with these indices."""
        for name, value in list(vars(self).items()):
            if isinstance(value, np.ndarray):
                setattr(self, name, value[starts])
        self.traces = [self.traces[start] for start in starts]

    def rounds(self, max_iter: int, report: Report | None = None) -> Iterator[int]:
        """Advance until every start has converged, and yield the number of each round."""
        for done in range(1, max_iter + 1):
            if self.converged.all():
                return
            self._advance()
            if report is not None:
                report(done, float(self.objectives.max()))
            yield done

    def solutions(self) -> list[Solution[np.ndarray]]:
        """Where each start stands."""
        return [
            Solution(point, trace[-1], float(expected), len(trace) - 1, bool(converged))
            for point, trace, expected, converged in zip(
                self.points, self.traces, self.expected_gains, self.converged, strict=True
            )
        ]

    def _advance(self) -> None:
        """Apply the map once for each start that has not converged."""
        active = np.flatnonzero(~self.converged)
        trial = self._apply(self.points[active] + self._directions[active])
        gains = trial.objectives - self.objectives[active]
        slack = _SLACK * self._tols[active] + _ROUNDING * np.abs(trial.objectives)
        accepted = gains >= -slack
        curved = self._remember(active, trial, gains)

        moved, stuck = active[accepted], active[~accepted]
        self.points[moved] = trial.points[accepted]
        self.objectives[moved] = trial.objectives[accepted]
        self._steps[moved] = trial.steps[accepted]
        self._gradients[moved] = trial.gradients[accepted]
        self.gains[moved] = gains[accepted]
        self._tols[moved] = np.maximum(np.full(len(active), self.tol), trial.errors)[accepted]
        # Where the objective curves upwards, as near a saddle, longer steps are safe.
        longer = np.clip(_GROWTH * self._lengths[moved], 1, _LONGEST)
        self._lengths[moved] = np.where(curved[accepted] | (gains[accepted] > _NEAR), 1.0, longer)
        self._failures[moved] = 0
        if len(stuck):
            self._retreat(stuck)
        self._plan(active)
        for start in active.tolist():
            trace = self.traces[start]
            trace.append(float(self.objectives[start]))
            if len(trace) > _PATIENCE and trace[-1] - trace[-1 - _PATIENCE] < self._stall:
                self.converged[start] = self.tol > 0

    def _remember(self, active: np.ndarray, trial: Update, gains: np.ndarray) -> np.ndarray:
        moves = trial.points - self.points[active]
        falls = self._gradients[active] - trial.gradients
        curved = np.vecdot(moves, falls) > 0
        useful = curved & (np.abs(gains) < _NEAR)
        starts = active[useful]
        slots = self._ages[starts].argmin(axis=1)
        self._ages[starts, slots] = self._ages.max() + 1
        self._moves[starts, slots] = moves[useful]
        self._gradient_falls[starts, slots] = falls[useful]
        self._step_falls[starts, slots] = self._steps[starts] - trial.steps[useful]
        return curved

    def _retreat(self, stuck: np.ndarray) -> None:
        """Shorten the step, and if that fails too forget the past."""
        self._failures[stuck] += 1
        self._lengths[stuck] = np.minimum(self._lengths[stuck], 1) / _GROWTH
        self._forget(stuck[self._failures[stuck] == _FORGET_AFTER])

    def _forget(self, starts: np.ndarray) -> None:
        self._moves[starts] = self._gradient_falls[starts] = self._step_falls[starts] = 0
        self._lengths[starts] = 1

    def _plan(self, active: np.ndarray) -> None:
        """Choose the next directions, and judge convergence by the gain that they promise."""
        plain = np.vecdot(self._steps, self._gradients)
        directions = self._quasi_newton()
        slopes = np.vecdot(directions, self._gradients)
        downhill = np.flatnonzero(~(slopes > 0))
        if len(downhill):
            self._forget(downhill)
            directions[downhill], slopes[downhill] = self._steps[downhill], plain[downhill]
        self._directions = directions * self._lengths[:, None]
        self.expected_gains = np.maximum(slopes, plain) * np.maximum(self._lengths, 1) / 2

        calm = (self.expected_gains < self._tols) & (self.gains < self._tols)
        self._calm[active] = np.where(calm[active], self._calm[active] + 1, 0)
        reached = (self._calm >= _CALM_ROUNDS) | (self.expected_gains < _NEGLIGIBLE * self._tols)
        reached |= (plain < self.tol) & (self.tol > _LOOSE)
        reached |= self._failures >= _MOST_FAILURES
        self.converged |= reached & (self.tol > 0)

    def _quasi_newton(self) -> np.ndarray:
        """The two loops of L-BFGS, each written as one triangular solve."""
        products = self._moves @ self._gradient_falls.mT
        curvatures = np.diagonal(products, axis1=1, axis2=2)[..., None]
        triangle = products * (self._ages[:, :, None] <= self._ages[:, None, :])
        triangle += np.eye(products.shape[1]) * (curvatures == 0)
        alphas = np.linalg.solve(triangle, self._moves @ self._gradients[..., None])
        directions = self._steps[..., None] - self._step_falls.mT @ alphas
        betas = np.linalg.solve(
            triangle.mT, curvatures * alphas - self._gradient_falls @ directions
        )
        return (directions + self._moves.mT @ betas)[..., 0]


def ascend(
    apply: Map, starts: np.ndarray, tol: float, max_iter: int, report: Report | None = None
) -> list[Solution[np.ndarray]]:
    """Take each row of `starts` to its own maximum."""
    ascent = Ascent(apply, starts, tol)
    for _ in ascent.rounds(max_iter, report):
        pass
    return ascent.solutions()

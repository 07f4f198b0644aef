"""From the search's optima to the maximiser: a race on ever more nodes, and at last on all."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from skdsmle.mixture.em import Estimates, Model
from skdsmle.mixture.options import MixtureOptions
from skdsmle.mixture.search import GROWTH, N_FINALISTS, SAMPLE_SLACK
from skdsmle.smoothing.nodes import Nodes
from skdsmle.solvers.fixed_point import Ascent, Map
from skdsmle.solvers.multistart import race
from skdsmle.solvers.solution import Report

_CHEAP = 300_000  # the cost of an iteration whose time is mostly overhead
_CHEAP_TOL, _COSTLY_TOL = 1e-9, 1e-7
_WIDEST = 10  # local covariances, past which a kernel tightens the tolerance no further
_CHANCE_LEAD = 0.3  # over the root of a sample's size, by which the loser may lead on it
_HALVE_EVERY = 25


@dataclass(frozen=True)
class Maximiser:
    """One smoothed mixture, as a stack, and the objective at each iteration on all nodes."""

    estimates: Estimates
    trace: np.ndarray
    converged: bool


def automatic_tol(model: Model, n_nodes: int, n_rows: float, kernel_size: float) -> float:
    costly = max(model.resolution(n_nodes, n_rows) / n_rows, _COSTLY_TOL)
    tol = _CHEAP_TOL if model.cost(n_nodes) < _CHEAP else costly
    # A wide kernel flattens the objective, so the same error in the parameters costs less.
    return tol / (1 + min(kernel_size, _WIDEST)) ** 2


def climb(
    model: Model,
    nodes: Nodes,
    starts: Estimates,
    options: MixtureOptions,
    *,
    tol: float,
    searched_nodes: float,
    laplace: bool,
    penalty: Callable[[np.ndarray], np.ndarray],
    keep_rivals: bool,
) -> Maximiser:
    """Climb from `starts`, which were found on `searched_nodes` nodes.

    With `keep_rivals`, no start is dropped for lagging, since the leader may yet be ruled out.
    """
    stages: list[tuple[Nodes, float, float]] = []
    size = GROWTH * searched_nodes
    while GROWTH / 2 * size < len(nodes):
        sample_tol = max(tol, SAMPLE_SLACK * model.resolution(int(size), size) / size)
        stages.append((nodes.thinned(int(size), options.rng(2)), sample_tol, size))
        size *= GROWTH
    stages.append((nodes, tol, np.inf))

    points, ascent = model.pack(starts, settled=True), None
    for stage, stage_tol, size in stages:
        step = model.em_map(model.expectation(stage, stage_tol, options.n_threads, laplace=laplace))
        report = options.report and partial(options.report, f"{len(stage):,} nodes")
        if np.any(model.ridge):
            trace, points, converged = _iterate(
                step, points[:1], stage_tol, options.max_iter, report
            )
            continue
        if ascent is None:
            ascent = Ascent(step, points, stage_tol)
        else:
            ascent.restart(step, stage_tol)
        race(
            ascent,
            max_rounds=options.max_iter,
            margin=np.inf if keep_rivals else _CHANCE_LEAD / np.sqrt(size),
            n_finalists=1 if stage is nodes and not keep_rivals else N_FINALISTS,
            halve_every=_HALVE_EVERY,
            penalty=penalty,
            report=report,
        )
        trace, points, converged = ascent.traces[0], ascent.points, bool(ascent.converged[0])
    return Maximiser(model.unpack(points[:1]), np.array(trace), converged)


def _iterate(
    step: Map, points: np.ndarray, tol: float, max_iter: int, report: Report | None
) -> tuple[list[float], np.ndarray, bool]:
    """Plain EM, until the objective stops changing. With a ridge, EM maximises nothing."""
    update = step(points)
    trace = [float(update.objectives[0])]
    for done in range(1, max_iter + 1):
        update = step(update.points + update.steps)
        trace.append(float(update.objectives[0]))
        if report is not None:
            report(done, trace[-1])
        if abs(trace[-1] - trace[-2]) < tol:
            return trace, update.points, True
    return trace, update.points, False

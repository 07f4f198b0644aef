"""From the candidates to the maximiser: a race on ever more nodes, and at last on all."""

from functools import partial

import numpy as np

from skdsmle.distributions.mixture import Mixture
from skdsmle.mixture.em import Model
from skdsmle.mixture.search import GROWTH, N_FINALISTS
from skdsmle.mixture.settings import Settings
from skdsmle.smoothing.nodes import Nodes
from skdsmle.solvers.fixed_point import Ascent
from skdsmle.solvers.multistart import race


def climb(
    model: Model,
    nodes: Nodes,
    starts: Mixture,
    settings: Settings,
    *,
    n_rows: float,
    searched_nodes: float,
    laplace: bool,
    kernel_size: float,
) -> Ascent:
    """Return the ascent with the winner first. `starts` were found on `searched_nodes` nodes."""
    tol = settings.tol
    if tol is None:
        # Where passes are dear, stop at a small fraction of what noise adds to the objective.
        dear = np.clip(1e-9 * model.n_components * model.component_size, 1e-7, 1e-6)
        tol = 1e-9 if model.cost(len(nodes)) < 300_000 else float(dear)
        # A wide kernel flattens the objective, so the same error in the parameters costs less.
        tol /= (1 + min(kernel_size, 10)) ** 2
    tol = max(tol, settings.slack * model.component_size)
    stages: list[tuple[Nodes, float, float]] = []
    size = GROWTH * searched_nodes
    while 3 * size < len(nodes):
        stages.append(
            (
                nodes.thinned(int(size), settings.rng(2)),
                max(tol, 1e-3 * model.n_components * model.component_size / size),
                size,
            )
        )
        size *= GROWTH
    stages.append((nodes, tol, np.inf))

    def handicap(points: np.ndarray, sample_rows: float) -> np.ndarray:
        # Without a kernel, a collapse has an infinite likelihood and must lose to any other fit.
        collapse = 0 if model.smoothed else 1e3 * model.collapsed(points)
        return (
            model.handicap(points, min(sample_rows, n_rows), sampled=sample_rows < n_rows)
            + collapse
        )

    ascent = None
    for stage, stage_tol, sample_rows in stages:
        expectation = model.expectation(stage, stage_tol, settings.n_threads, laplace=laplace)
        if ascent is None:
            ascent = Ascent(model.em_map(expectation), model.pack(starts), stage_tol)
        else:
            ascent.restart(model.em_map(expectation), stage_tol)
        race(
            ascent,
            max_rounds=settings.max_iter,
            # A leader that is about to collapse must not push the others out first.
            margin=0.3 / np.sqrt(sample_rows) if model.smoothed else np.inf,
            n_finalists=1 if stage is nodes and model.smoothed else N_FINALISTS,
            halve_every=25,
            penalty=partial(handicap, sample_rows=sample_rows),
            report=settings.report and partial(settings.report, f"{len(stage):,} nodes"),
        )
    assert ascent is not None
    return ascent

"""Racing many starts, so that the work goes to those that can still win."""

from collections.abc import Callable

import numpy as np

from skdsmle.solvers.fixed_point import Ascent
from skdsmle.solvers.solution import Report

_GRACE = 2  # rounds before any start is judged
_HORIZON = 12  # a start is given up if this many more rounds at its pace would not suffice
_LEVEL = 5  # tolerances, within which two converged starts may be at one optimum
_SETTLING = 10  # tolerances a round, under which a start will not pull away again


def race(
    ascent: Ascent,
    *,
    max_rounds: int,
    margin: float,
    n_finalists: int,
    halve_every: int,
    penalty: Callable[[np.ndarray], np.ndarray],
    target: float = -np.inf,
    report: Report | None = None,
) -> np.ndarray:
    """Advance until the leaders converge. Leave them in `ascent`, best first; return their merits.

    A start's merit is its objective less the `penalty` of its point. It drops out when it cannot
    reach `target` or come within `margin` of the leader, when it has met another, or by halving.
    """
    merits = ascent.objectives - penalty(ascent.points)
    for done in ascent.rounds(max_rounds, report):
        merits = ascent.objectives - penalty(ascent.points)
        if done < _GRACE:
            continue
        pace = np.where(
            ascent.converged, 0, np.maximum(np.abs(ascent.gains), ascent.expected_gains)
        )
        hopeful = merits + _HORIZON * pace >= max(merits.max() - margin, target)
        ranking = ranked(merits, ascent.tol, pace)
        ranking = ranking[hopeful[ranking]]
        if not len(ranking):
            break
        if done % halve_every == 0:
            ranking = ranking[: max(-(-len(ranking) // 2), n_finalists)]
        if len(ranking) < len(merits):
            ascent.keep(ranking)
            merits = merits[ranking]
    ranking = ranked(merits, ascent.tol)[:n_finalists]
    ascent.keep(ranking)
    return merits[ranking]


def ranked(merits: np.ndarray, tol: float, pace: np.ndarray | None = None) -> np.ndarray:
    """Order starts by merit, leaving out each that is settling level with the one before it."""
    ranking = np.argsort(-merits, kind="stable")
    repeats = merits[ranking[:-1]] - merits[ranking[1:]] <= _LEVEL * tol
    if pace is not None:
        repeats &= pace[ranking[1:]] <= _SETTLING * tol
    return np.concatenate([ranking[:1], ranking[1:][~repeats]])

"""Maximising a mean log-likelihood in a few parameters, from its values alone.

Differences are taken along axes that the last curvature whitened, so that neither units nor a
narrow ridge cost digits. At a kink or an edge, Nelder and Mead's simplex takes over.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.optimize import minimize

from skdsmle.solvers.solution import Solution

Objective = Callable[[np.ndarray], np.ndarray]  # of a point in each row; -inf where there is none

_STEP = 1e-3  # along an axis
_FLATTEST = 1e-2  # curvature along an axis, which so grows at most tenfold in a round
_LENGTHS = np.array([32, 8, 2, 1, 0.5, 0.2, 0.05, 1e-2, 1e-3])  # tried along a step
_NEAR = 0.3  # an expected gain under which the whole step is tried first
_LONG = 10  # a step is long if it cannot be taken so many times within reach
_CRAWL = 0.02  # of the expected gain: steps that win less have met a kink or an edge
_MOST_CRAWLS = 3
_SIMPLEX = 0.1  # its size, in axes
_SIMPLEX_CALLS = 150  # for each parameter, before a fresh simplex
_RESTARTS = 4


@dataclass(frozen=True)
class Peak:
    """A maximum. Its `axes`, one to a row, are steps that lower the objective by about 1/2."""

    point: np.ndarray
    axes: np.ndarray
    is_smooth: bool = True


def climb(
    objective: Objective, start: Peak, reach: np.ndarray, tol: float, flat_tol: float, max_iter: int
) -> Solution[Peak]:
    """Take Newton's steps until one would gain less than `tol`, or until they fail.

    No step moves an entry by more than its `reach`, lest it land on a plateau with no way back. A
    long step that would gain under `flat_tol` is not taken: it only chases a limit.
    """
    point, axes, n_crawls = start.point, start.axes, 0
    value, gradient, curvature = quadratic(objective, point, axes * _STEP)
    for n_iter in range(1, max_iter + 1):
        if not np.isfinite(curvature).all() or n_crawls == _MOST_CRAWLS:
            break
        sizes, directions = np.linalg.eigh(curvature / _STEP**2)
        whitener = directions.T / np.sqrt(np.maximum(np.abs(sizes), _FLATTEST))[:, None]
        step, axes = whitener @ gradient / _STEP, whitener @ axes
        expected = float(np.hypot.reduce(np.minimum(np.abs(step), 1e100), initial=0) ** 2 / 2)
        move = step @ axes
        longest = 1 / max(np.abs(move / reach).max(initial=0), 1 / _LENGTHS[0])
        if expected <= (max(tol, flat_tol) if longest < _LONG else tol):
            return Solution(Peak(point, axes), value, expected, n_iter, True)
        lengths = np.minimum(_LENGTHS * min(longest, 1), longest)
        if expected < _NEAR and longest > 1:
            trial = quadratic(objective, point + move, axes * _STEP)
            if trial[0] > value + expected / 2:
                point, (value, gradient, curvature) = point + move, trial
                continue
        values = objective(point + lengths[:, None] * move)
        gain = values.max() - value
        n_crawls += not gain > _CRAWL * min(expected, 1) * min(longest, 1)
        if gain > 0:
            point = point + lengths[values.argmax()] * move
        value, gradient, curvature = quadratic(objective, point, axes * _STEP)
    else:
        return Solution(Peak(point, axes), value, np.inf, max_iter, False)
    return Solution(Peak(point, axes, is_smooth=False), value, np.inf, n_iter, False)


def crawl(objective: Objective, start: Peak, tol: float) -> Solution[Peak]:
    """Go on by the simplex, afresh until that gains less than `tol` or has had its share."""
    point, size = start.point, len(start.point)
    value, n_iter, gain = float(objective(point[None])[0]), 0, np.inf

    def loss(step: np.ndarray) -> float:
        return -float(objective((point + step @ start.axes)[None])[0])

    for restart in range(_RESTARTS):
        simplex = (-1) ** restart * _SIMPLEX * np.eye(size + 1, size, -1)
        options: Any = {"initial_simplex": simplex, "fatol": tol, "xatol": np.inf}
        options["maxfev"] = _SIMPLEX_CALLS * size
        with np.errstate(invalid="ignore"):
            result = minimize(
                loss,
                np.zeros(size),
                method="Nelder-Mead",
                options=options,
            )
        gain, value = -float(result.fun) - value, -float(result.fun)
        point, n_iter = point + result.x @ start.axes, n_iter + 1
        if not gain > 10 * tol:
            break
    return Solution(Peak(point, start.axes, False), value, gain, n_iter, bool(np.isfinite(value)))


def quadratic(
    objective: Objective, point: np.ndarray, steps: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """The value, the gradient and minus the Hessian, per unit of each row of `steps`."""
    size = len(point)
    offsets, first, second = _stencil(size)
    values = objective(point + offsets @ steps)
    with np.errstate(invalid="ignore", over="ignore"):
        ahead, behind = np.split(values[1:] - values[0], 2)
        falls = -(ahead + behind)
        curvature = np.diag(falls[:size])
        curvature[first, second] = (falls[size:] - falls[first] - falls[second]) / 2
        curvature[second, first] = curvature[first, second]
        return float(values[0]), (ahead - behind)[:size] / 2, curvature


@cache
def _stencil(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    identity, (first, second) = np.eye(size), np.triu_indices(size, 1)
    ahead = np.r_[identity, identity[first] + identity[second]]
    return np.r_[np.zeros((1, size)), ahead, -ahead], first, second

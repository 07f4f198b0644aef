"""Maximising a log-likelihood by BFGS, started from the outer product of its scores."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
_RESTARTS = {0, 4, 16, 48}  # iterations at which the information replaces what BFGS has learnt


@dataclass(frozen=True)
class Summit:
    point: np.ndarray
    objective: float
    n_iter: int
    converged: bool


def maximise(
    objective: Objective,
    information: Callable[[np.ndarray], np.ndarray],
    point: np.ndarray,
    tol: float,
    max_iter: int,
) -> Summit:
    """Climb until the gain made and the gain promised are under `tol`.

    `objective` returns a total over the rows and its gradient, for parameters of order 1.
    """
    value, gradient = objective(point)
    gain, stuck = 0.0, False
    for iteration in range(max_iter):
        fresh = stuck or iteration in _RESTARTS
        if fresh:
            matrix = information(point)
            # The damping serves parameters that are redundant, or that rest on a boundary.
            inverse = np.linalg.inv(matrix + np.diag(1e-3 * np.diag(matrix) + 1))
        step = inverse @ gradient
        if max(gain, step @ gradient / 2) < tol:
            return Summit(point, value, iteration, True)
        step /= max(1.0, np.abs(step).max())
        found = _backtrack(objective, point, step, value, step @ gradient)
        if found is None:
            if fresh:  # only the error of the objective's own integrals is left
                return Summit(point, value, iteration, True)
            stuck = True
            continue
        step, new_value, new_gradient = found
        fall = gradient - new_gradient
        if (curvature := step @ fall) > 0:
            image = inverse @ fall
            half = np.outer(step, (1 + fall @ image / curvature) / 2 * step - image) / curvature
            inverse += half + half.T
        else:
            inverse *= 2
        gain, stuck = new_value - value, False
        point, value, gradient = point + step, new_value, new_gradient
    return Summit(point, value, max_iter, False)


def _backtrack(
    objective: Objective, point: np.ndarray, step: np.ndarray, value: float, slope: float
) -> tuple[np.ndarray, float, np.ndarray] | None:
    length = 1.0
    for _ in range(10):
        new_value, gradient = objective(point + length * step)
        if new_value > value + 1e-3 * length * slope:
            return length * step, new_value, gradient
        shortfall = value + length * slope - new_value
        length *= (
            np.clip(length * slope / (2 * shortfall), 0.1, 0.5) if 0 < shortfall < np.inf else 0.1
        )
    return None

"""Maximising a log-likelihood by SciPy's BFGS, in coordinates whitened by its information."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from skdsmle.solvers.solution import Solution

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]

_DAMPING = 1e-3  # of the information's diagonal, for parameters that are redundant


def maximise(
    objective: Objective,
    information: Callable[[np.ndarray], np.ndarray],
    start: np.ndarray,
    tol: float,
    max_iter: int,
) -> Solution[np.ndarray]:
    """Climb until a scoring step would gain less than `tol`.

    `objective` returns a total over the rows and its gradient, for parameters of order 1. Where a
    line search fails, the climb goes on with fresh information. If that fails too, it has not
    converged.
    """
    point, n_iter = start, 0
    while True:
        point, result = _bfgs(objective, information(point), point, tol, max_iter - n_iter)
        n_iter += result.nit
        remaining_gain = float(result.jac @ result.jac / 2)
        converged = bool(remaining_gain <= tol and np.isfinite(result.fun))
        if converged or n_iter >= max_iter or not result.nit:
            return Solution(point, -float(result.fun), remaining_gain, n_iter, converged)


def damped(information: np.ndarray) -> np.ndarray:
    """Make an information matrix safe to invert, for parameters of order 1."""
    # The added 1 keeps steps of order 1 in a parameter that has no information, as on a boundary.
    return information + np.diag(_DAMPING * np.diag(information) + 1)


def _bfgs(
    objective: Objective, information: np.ndarray, start: np.ndarray, tol: float, max_iter: int
) -> tuple[np.ndarray, OptimizeResult]:
    """The point reached, and SciPy's account of minimising the loss in whitened steps."""
    whitener = np.linalg.inv(np.linalg.cholesky(damped(information)))

    def loss(step: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(start + step @ whitener)
        return -value, -whitener @ gradient

    result = minimize(
        loss,
        np.zeros(len(start)),
        jac=True,
        method="BFGS",
        options={"gtol": np.sqrt(2 * tol), "norm": 2, "maxiter": max_iter},
    )
    return start + result.x @ whitener, result

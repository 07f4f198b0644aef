"""Wang's (2007) constrained Newton method: add every peak, then step in the weights."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls

from skdsmle.distributions.discrete import Discrete
from skdsmle.solvers.npmle.gradient_function import NodeLikelihood, Peaks

_RIDGE = 1e-11  # towards the present weights, since near atoms have nearly equal rows


def constrained_newton(likelihood: NodeLikelihood, mixing: Discrete, peaks: Peaks) -> Discrete:
    mixing = mixing.joined(peaks.points[:, peaks.heights > 0])
    table = likelihood.table(mixing.atoms)
    weights = _feed_starved(likelihood, table, mixing.weights)
    for _ in range(2):
        weights = _newton_step(likelihood, table, weights)
        mixing = Discrete(mixing.atoms, weights).kept(weights > 0)
        table, weights = table[weights > 0], mixing.weights
    return mixing


def _feed_starved(likelihood: NodeLikelihood, table: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Give weight where the gradient is huge, since a Newton step can only double a density."""
    densities = weights @ table
    starved = np.flatnonzero(table @ (likelihood.weights / densities) > 3)
    if not len(starved):
        return weights
    rows, extra = table[starved], np.full(len(starved), 1e-3 / len(starved))
    for _ in range(8):
        extra *= rows @ (likelihood.weights / (densities + extra @ rows))
    fed = weights.copy()
    fed[starved] += extra
    return fed / fed.sum()


def _newton_step(likelihood: NodeLikelihood, table: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Maximise the quadratic model of the objective less the weights' sum, then backtrack."""
    densities = weights @ table
    gradients = table @ (likelihood.weights / densities) - 1
    scaled = table * (np.sqrt(likelihood.weights) / densities)
    hessian = scaled @ scaled.T
    units = np.sqrt(np.diag(hessian))
    hessian = hessian / units / units[:, None] + _RIDGE * np.eye(len(units))
    root = cholesky(hessian, check_finite=False)
    target = root @ (weights * units) + solve_triangular(root, gradients / units, trans="T")
    proposal = nnls(root, target, maxiter=100 * len(units))[0] / units
    proposal /= proposal.sum()
    changes = (proposal - weights) @ table / densities
    promise = likelihood.weights @ changes
    for length in 0.5 ** np.arange(20):
        gain = likelihood.weights @ np.log1p(np.maximum(length * changes, -1 + 1e-15))
        if gain >= 0.2 * length * promise:
            return (1 - length) * weights + length * proposal
    return weights

"""Wang's (2007) constrained Newton method: add every peak, then step in the weights."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls

from skdsmle.distributions.discrete import Discrete
from skdsmle.solvers.npmle.gradient_function import NodeLikelihood
from skdsmle.solvers.npmle.peaks import Peaks

_RIDGE = 1e-11  # towards the present weights, since near atoms have nearly equal rows
_NNLS_PASSES = 100  # for each atom; SciPy's three are too few for rows so alike

# Atoms that would take many Newton steps to fill.
_STARVED = 3  # the factor by which EM would raise the weight
_FIRST_FEED = 1e-3  # their total weight at first
_FEEDING_STEPS = 8  # of EM, which finds the order of magnitude at once

# Armijo's line search.
_HALVINGS = 20
_SUFFICIENT = 0.2  # of the gain that the slope predicts
_LARGEST_FALL = -1 + 1e-15  # relative, in a density, whose logarithm must stay finite


def constrained_newton(likelihood: NodeLikelihood, mixing: Discrete, peaks: Peaks) -> Discrete:
    mixing = mixing.joined(peaks.points[:, peaks.heights > 0])
    table = likelihood.table(mixing.atoms)
    weights = _feed_starved(likelihood, table, mixing.weights)
    weights = _newton_step(likelihood, table, weights)
    return Discrete(mixing.atoms, weights).kept(weights > 0)


def _feed_starved(likelihood: NodeLikelihood, table: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Give weight where the gradient is huge, since a Newton step can only double a density."""
    densities = weights @ table
    starved = np.flatnonzero(table @ (likelihood.weights / densities) > _STARVED)
    if not len(starved):
        return weights
    rows, extra = table[starved], np.full(len(starved), _FIRST_FEED / len(starved))
    for _ in range(_FEEDING_STEPS):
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
    proposal = nnls(root, target, maxiter=_NNLS_PASSES * len(units))[0] / units
    proposal /= proposal.sum()
    changes = (proposal - weights) @ table / densities
    slope = likelihood.weights @ changes
    for length in 0.5 ** np.arange(_HALVINGS):
        gain = likelihood.weights @ np.log1p(np.maximum(length * changes, _LARGEST_FALL))
        if gain >= _SUFFICIENT * length * slope:
            return (1 - length) * weights + length * proposal
    return weights

"""The steps of Seo (2007), 1.4.2 and 1.4.3. Each adds atoms its own way; EM then moves them."""

import numpy as np
from scipy.optimize import minimize_scalar

from skdsmle.distributions.discrete import Discrete
from skdsmle.solvers.npmle.gradient_function import NodeLikelihood
from skdsmle.solvers.npmle.peaks import Peaks

_FIRST_SHARE = 1e-3  # of a peak, from which EM can grow it
_SIMPLEX_STEPS = 100  # of EM in the shares; a line search follows, so they need not converge
_SPLIT = 0.2  # sds between an atom and its halves, within which the curvature holds
_LOG_LENGTHS = (-35, -1e-6)  # from what rounding can tell, to just short of emptying an atom


def vertex_direction(likelihood: NodeLikelihood, mixing: Discrete, peaks: Peaks) -> Discrete:
    """Move weight from all atoms to the highest peak."""
    mixing = mixing.joined(peaks.points[:, :1])
    return _towards(likelihood, mixing, np.r_[np.zeros(len(mixing) - 1), 1.0])


def vertex_exchange(likelihood: NodeLikelihood, mixing: Discrete, peaks: Peaks) -> Discrete:
    """Move weight to the highest peak, from the atom that gains most by the exchange."""
    gradients = likelihood.gradient(mixing.atoms, likelihood.densities(mixing))
    worst = np.argmax(mixing.weights * (peaks.heights[0] - gradients))
    target = np.r_[mixing.weights, mixing.weights[worst]]
    target[worst] = 0
    return _towards(likelihood, mixing.joined(peaks.points[:, :1]), target)


def intra_simplex(likelihood: NodeLikelihood, mixing: Discrete, peaks: Peaks) -> Discrete:
    """Find the best mixture of the present distribution and all positive peaks."""
    points = peaks.points[:, peaks.heights > 0]
    table = np.vstack([likelihood.densities(mixing), likelihood.table(points)])
    shares = np.r_[1.0, np.full(points.shape[1], _FIRST_SHARE)]
    for _ in range(_SIMPLEX_STEPS):
        shares *= table @ (likelihood.weights / (shares @ table))
    return _towards(
        likelihood, mixing.joined(points), np.r_[shares[0] * mixing.weights, shares[1:]]
    )


def split_atoms(likelihood: NodeLikelihood, mixing: Discrete, peaks: Peaks) -> Discrete:
    """Halve each atom at which the gradient function curves upwards: the splitting rule.

    A peak far from every atom is beyond that rule, and gets a vertex step.
    """
    curvatures = likelihood.derivatives(mixing.atoms, likelihood.densities(mixing))[2]
    eigenvalues, axes = np.linalg.eigh(curvatures)
    convex = eigenvalues[:, -1] > peaks.heights[0]
    if not convex.any():
        return vertex_direction(likelihood, mixing, peaks)
    shifts = _SPLIT * np.linalg.solve(likelihood.metric, axes[convex, :, -1].T)
    halves = np.hstack([mixing.atoms[:, convex] + shifts, mixing.atoms[:, convex] - shifts])
    target = np.r_[mixing.weights * ~convex, np.tile(mixing.weights[convex] / 2, 2)]
    return _towards(likelihood, mixing.joined(halves), target)


def _towards(likelihood: NodeLikelihood, mixing: Discrete, target: np.ndarray) -> Discrete:
    """Search the line from the present weights to `target`, on a logarithmic scale."""
    start, end = np.array([mixing.weights, target]) @ likelihood.table(mixing.atoms)

    def loss(log_length: float) -> float:
        return -likelihood.objective(1 + np.exp(log_length) * (end / start - 1))

    length = np.exp(minimize_scalar(loss, bounds=_LOG_LENGTHS, method="bounded").x)
    return Discrete(mixing.atoms, (1 - length) * mixing.weights + length * target)

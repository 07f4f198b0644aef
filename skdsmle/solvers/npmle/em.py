"""EM for a mixing distribution's atoms and weights (Seo 2007, 1.4.2), accelerated."""

import numpy as np
from scipy.special import softmax

from skdsmle.distributions.discrete import Discrete
from skdsmle.solvers.fixed_point import Update, ascend
from skdsmle.solvers.npmle.gradient_function import NodeLikelihood
from skdsmle.solvers.solution import Solution

_SETTLED = 1e-13  # a gain of g leaves gradients near the root of g, which must be under any `tol`
_MOST_STEPS = 200  # after which a new atom does more good than further steps
_LEAST_LOG_WEIGHT = -60  # against the largest, so that every weight keeps a finite logarithm


def settle(likelihood: NodeLikelihood, mixing: Discrete) -> Discrete:
    """Move all atoms and weights to a local maximum."""
    n_columns, n_atoms = mixing.atoms.shape

    def unpack(vector: np.ndarray) -> Discrete:
        weights = softmax(np.maximum(vector[:n_atoms], vector[:n_atoms].max() + _LEAST_LOG_WEIGHT))
        return Discrete(vector[n_atoms:].reshape(n_atoms, n_columns).T, weights)

    def apply(vectors: np.ndarray) -> Update:
        own = unpack(vectors[0])
        objective, ratios, slopes, precisions = _expectation(likelihood, own)
        moves = np.linalg.solve(precisions, slopes[..., None])
        return Update(
            np.r_[np.log(own.weights), own.atoms.T.ravel()][None],
            np.array([objective]),
            np.r_[np.log(ratios), moves.ravel()][None],
            np.r_[own.weights * (ratios - 1), (own.weights[:, None] * slopes).ravel()][None],
        )

    start = np.r_[np.log(mixing.weights), mixing.atoms.T.ravel()]
    return unpack(ascend(apply, start[None], _SETTLED, _MOST_STEPS)[0].estimate)


def slide(
    likelihood: NodeLikelihood, mixing: Discrete, n_free: int, tol: float, max_iter: int
) -> Solution[Discrete]:
    """Move only the atoms' first `n_free` columns, with the weights fixed (Seo 2007, 9.1)."""

    def unpack(vector: np.ndarray) -> Discrete:
        free = vector.reshape(-1, n_free).T
        return Discrete(np.vstack([free, mixing.atoms[n_free:]]), mixing.weights)

    def apply(vectors: np.ndarray) -> Update:
        objective, _, slopes, precisions = _expectation(likelihood, unpack(vectors[0]))
        slopes = slopes[:, :n_free]
        moves = np.linalg.solve(precisions[:, :n_free, :n_free], slopes[..., None])
        gradients = mixing.weights[:, None] * slopes
        return Update(
            vectors, np.array([objective]), moves.reshape(1, -1), gradients.reshape(1, -1)
        )

    (solution,) = ascend(apply, mixing.atoms[:n_free].T.reshape(1, -1).copy(), tol, max_iter)
    return solution.with_estimate(unpack(solution.estimate))


def _expectation(
    likelihood: NodeLikelihood, mixing: Discrete
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    terms = likelihood.table(mixing.atoms)
    densities = mixing.weights @ terms
    terms *= likelihood.weights / densities
    slopes, precisions = likelihood.moments(mixing.atoms, terms)
    return likelihood.objective(densities), terms.sum(axis=1), slopes, precisions

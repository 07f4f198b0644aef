"""EM for a mixing distribution's atoms and weights (Seo 2007, 1.4.2), accelerated."""

import numpy as np
from scipy.special import softmax

from skdsmle.solvers.fixed_point import Ascent, Update
from skdsmle.solvers.npmle.gradient_function import Mixing, NodeLikelihood


def settle(likelihood: NodeLikelihood, mixing: Mixing, tol: float, max_iter: int = 200) -> Mixing:
    """Move all atoms and weights to a local maximum."""
    n_columns, n_atoms = mixing.atoms.shape

    def unpack(vector: np.ndarray) -> Mixing:
        weights = softmax(np.maximum(vector[:n_atoms], vector[:n_atoms].max() - 60))
        return Mixing(vector[n_atoms:].reshape(n_atoms, n_columns).T, weights)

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
    return unpack(_ascend(Ascent(apply, start[None], tol), max_iter))


def slide(
    likelihood: NodeLikelihood, mixing: Mixing, n_free: int, tol: float, max_iter: int
) -> tuple[Mixing, int, bool]:
    """Move only the atoms' first `n_free` columns, with the weights held (Seo 2007, 9.1).

    Return the result, the number of iterations, and whether they reached a local maximum.
    """

    def unpack(vector: np.ndarray) -> Mixing:
        free = vector.reshape(-1, n_free).T
        return Mixing(np.vstack([free, mixing.atoms[n_free:]]), mixing.weights)

    def apply(vectors: np.ndarray) -> Update:
        objective, _, slopes, precisions = _expectation(likelihood, unpack(vectors[0]))
        slopes = slopes[:, :n_free]
        moves = np.linalg.solve(precisions[:, :n_free, :n_free], slopes[..., None])
        gradients = mixing.weights[:, None] * slopes
        return Update(
            vectors, np.array([objective]), moves.reshape(1, -1), gradients.reshape(1, -1)
        )

    ascent = Ascent(apply, mixing.atoms[:n_free].T.reshape(1, -1).copy(), tol)
    result = unpack(_ascend(ascent, max_iter))
    return result, len(ascent.traces[0]) - 1, bool(ascent.converged[0])


def _expectation(
    likelihood: NodeLikelihood, mixing: Mixing
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    terms = likelihood.table(mixing.atoms)
    densities = mixing.weights @ terms
    terms *= likelihood.weights / densities
    slopes, precisions = likelihood.moments(mixing.atoms, terms)
    return likelihood.objective(densities), terms.sum(axis=1), slopes, precisions


def _ascend(ascent: Ascent, max_iter: int) -> np.ndarray:
    for _ in range(max_iter):
        if ascent.converged[0]:
            break
        ascent.advance()
    return ascent.points[0]

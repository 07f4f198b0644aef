"""The gradient function on a lattice, so that a saved fit needs no node of any one row.

A node's normal is a narrower one, convolved with what is left. So the sum over the nodes is also
a sum of that one narrow normal over a lattice, whose places say nothing of the rows.
"""

import numpy as np

from skdsmle.core.stacks import congruent, invert
from skdsmle.distributions.discrete import Discrete
from skdsmle.solvers.npmle.gradient_function import NodeLikelihood

# In sds of the narrow normal, and of what is left. Each leaves a relative error near 1e-9.
_SPACING = 0.7
_REACH = 6.5
_MAX_POINTS = 100_000  # beyond these the file, and the time to write it, outgrow the fit


def on_lattice(nodes: NodeLikelihood, mixing: Discrete) -> NodeLikelihood:
    """Return nodes with the same gradient function at `mixing`, or these if that needs too many."""
    covariances = congruent(invert(nodes.precisions)[0], nodes.metric)
    narrow = np.linalg.eigvalsh(covariances.T).min() / 2
    # From here on the narrow normal is the standard one.
    whitener, covariances = nodes.metric / np.sqrt(narrow), covariances / narrow
    points, left = whitener @ nodes.points, covariances - np.eye(len(whitener))[..., None]
    reach = _REACH * np.sqrt(np.einsum("aai->ai", left))
    low = np.floor((points - reach).min(axis=1) / _SPACING)
    sizes = np.ceil((points + reach).max(axis=1) / _SPACING) - low + 1
    if sizes.prod() > _MAX_POINTS:
        return nodes
    places = np.indices(sizes.astype(np.intp)).reshape(len(sizes), -1)
    lattice = _SPACING * (low[:, None] + places)

    precisions, log_determinants = invert(left)
    heights = nodes.weights * np.exp((invert(covariances)[1] - log_determinants) / 2)
    heights *= (_SPACING / np.sqrt(2 * np.pi)) ** len(sizes)
    spread = NodeLikelihood(points, heights, precisions)
    ratios = spread.gradient(lattice, nodes.densities(mixing)) + 1
    kept = np.linalg.solve(whitener, lattice[:, ratios > 0])
    unit = NodeLikelihood(kept, np.ones(kept.shape[1]), (whitener.T @ whitener)[..., None])
    return NodeLikelihood(kept, ratios[ratios > 0] * unit.densities(mixing), unit.precisions)

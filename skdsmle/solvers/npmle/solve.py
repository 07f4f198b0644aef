"""The nonparametric maximum likelihood estimate of a mixing distribution, with its certificate."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from skdsmle.distributions.discrete import Discrete
from skdsmle.solvers.npmle import classical_steps
from skdsmle.solvers.npmle.constrained_newton import constrained_newton
from skdsmle.solvers.npmle.em import settle
from skdsmle.solvers.npmle.gradient_function import NodeLikelihood
from skdsmle.solvers.npmle.peaks import PeakFinder, Peaks
from skdsmle.solvers.solution import Solution

Step = Callable[[NodeLikelihood, Discrete, Peaks], Discrete]

MAX_ATOMS = 2500  # a Newton step takes the cube of their number
FIRST_SPACING = 2.0  # sds between the first atoms, so that every node is near one
_SAME_ATOM = 1e-3  # sds; EM is slow to join atoms that are so near
_LEAST_WEIGHT = 1e-16  # a smaller one changes no sum


def _then_em(step: Step, likelihood: NodeLikelihood, mixing: Discrete, peaks: Peaks) -> Discrete:
    mixing = settle(likelihood, step(likelihood, mixing, peaks))
    return _merged(likelihood, mixing.kept(mixing.weights > _LEAST_WEIGHT))


STEPS: dict[str, Step] = {
    "auto": constrained_newton,
    "em": partial(_then_em, classical_steps.split_atoms),
    "vdm": partial(_then_em, classical_steps.vertex_direction),
    "vem": partial(_then_em, classical_steps.vertex_exchange),
    "isdm": partial(_then_em, classical_steps.intra_simplex),
}


def solve_mixing(
    likelihood: NodeLikelihood,
    step: Step,
    tol: float,
    max_iter: int,
    report: Callable[[int, int, float], None] | None = None,
) -> Solution[Discrete]:
    """Take steps until a thorough search finds no gradient above `tol`.

    No distribution gains more than the highest gradient, so that is the `remaining_gain`.
    """
    mixing = likelihood.cover(FIRST_SPACING)
    if len(mixing) > MAX_ATOMS:
        raise ValueError(
            f"The fit would need about {len(mixing):,} atoms; the limit is {MAX_ATOMS:,}. Raise h, "
            "use fewer noisy columns, or transform a column whose tails are very long."
        )
    finder = PeakFinder(likelihood)
    for iteration in range(max_iter + 1):
        densities = likelihood.densities(mixing)
        peaks = finder.find(mixing, densities)
        if peaks.heights[0] <= tol or iteration == max_iter:
            peaks = finder.find(mixing, densities, thorough=True)
        if report:
            report(iteration, len(mixing), peaks.heights[0])
        if peaks.heights[0] <= tol or iteration == max_iter:
            break
        mixing = step(likelihood, mixing, peaks)
    height = max(float(peaks.heights[0]), 0.0)
    return Solution(mixing, likelihood.objective(densities), height, iteration, height <= tol)


def _merged(likelihood: NodeLikelihood, mixing: Discrete) -> Discrete:
    """Replace atoms that nearly coincide by their centroid."""
    pairs = KDTree((likelihood.metric @ mixing.atoms).T).query_pairs(
        _SAME_ATOM, output_type="ndarray"
    )
    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(mixing), len(mixing)))
    return mixing.merged(connected_components(links, directed=False)[1])

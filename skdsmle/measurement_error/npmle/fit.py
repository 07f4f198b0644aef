"""Fitting the deconvolution's atoms with the solver that the user chose."""

from dataclasses import replace

import numpy as np

from skdsmle.core.stacks import invert, weighted_mean
from skdsmle.distributions.discrete import Discrete
from skdsmle.distributions.normal import normal_log_density
from skdsmle.measurement_error.observed import ObservedRows
from skdsmle.smoothing.cells import cell_labels
from skdsmle.solvers.npmle.em import slide
from skdsmle.solvers.npmle.gradient_function import NodeLikelihood
from skdsmle.solvers.npmle.peaks import PeakFinder
from skdsmle.solvers.npmle.solve import FIRST_SPACING, MAX_ATOMS, STEPS, solve_mixing
from skdsmle.solvers.solution import Solution

SOLVERS = (*STEPS, "thesis")
_THESIS_TOL = 1e-2  # of `tol`, which for the other solvers bounds a gradient and not a gain

# In one column h shrinks at the rate that suits a density estimate.
_USUAL_H, _USUAL_ROWS, _LEAST_H = 0.03, 200, 0.002
# In more, a narrower kernel multiplies the atoms, and brings neither G nearer the truth.
_H_PER_COLUMN, _LEAST_JOINT_H = 0.1, 0.3
# A kernel over log sds blurs which errors go with which values, and so leaves a bias of order h.
H_WITH_SDS = 0.1

# The fit has two or three atoms for each cell that holds rows, and h grows until those are few.
_FREE_CELLS = 60  # and the root of the rows besides, so that small data fit quickly
_MOST_CELLS = 200
_LEAST_CUT = 1.2  # of the cells at each try, so that tries are few
_WIDEST = 1.0  # a kernel as wide as the data would leave nothing to resolve


def deconvolution_h(sample: ObservedRows, *, has_sds: bool) -> float:
    """The default h, which in several columns is raised until the atoms are few."""
    n_columns = len(sample.points)
    if n_columns == 1:
        return max(_USUAL_H * (_USUAL_ROWS / sample.weights.sum()) ** 0.4, _LEAST_H)
    h = H_WITH_SDS if has_sds else max(n_columns * _H_PER_COLUMN, _LEAST_JOINT_H)
    mean_error = weighted_mean(sample.errors, sample.weights)
    most = min(_FREE_CELLS + np.sqrt(sample.weights.sum()), _MOST_CELLS)
    while h < _WIDEST:
        root = np.linalg.cholesky(sample.scale.kernel(h).covariance + mean_error)
        n_cells = cell_labels(np.linalg.inv(root) @ sample.points / FIRST_SPACING).max() + 1
        if n_cells <= most:
            break
        h = min(h * max(n_cells / most, _LEAST_CUT) ** (2 / n_columns), _WIDEST)
    return h


def fit_atoms(
    likelihood: NodeLikelihood,
    sample: ObservedRows,
    solver: str,
    tol: float,
    max_iter: int,
    verbose: int,
) -> Solution[Discrete]:
    """Return the atoms in order of their first column."""

    def report(iteration: int, n_atoms: int, gradient: float) -> None:
        print(f"iteration {iteration}: {n_atoms} atoms, largest gradient {gradient:.3g}")

    if solver == "thesis":
        solution = _thesis_scheme(likelihood, sample, tol, max_iter)
    else:
        solution = solve_mixing(
            likelihood, STEPS[solver], tol, max_iter, report if verbose else None
        )
    return solution.with_estimate(solution.estimate.kept(np.argsort(solution.estimate.atoms[0])))


def log_likelihood(likelihood: NodeLikelihood, mixing: Discrete) -> float:
    """The objective with the normal densities' constants."""
    log_peaks = normal_log_density(0.0, -invert(likelihood.precisions)[1], len(mixing.atoms))
    return likelihood.objective(likelihood.densities(mixing) * np.exp(log_peaks))


def _thesis_scheme(
    likelihood: NodeLikelihood, sample: ObservedRows, tol: float, max_iter: int
) -> Solution[Discrete]:
    """Seo's section 9.1: an atom for each row, with the row's weight and exact covariates."""
    if len(sample.weights) > MAX_ATOMS:
        raise ValueError(
            f"solver='thesis' has an atom for each row, and serves at most {MAX_ATOMS:,} distinct "
            f"rows; X has {len(sample.weights):,}. Use solver='auto'."
        )
    start = Discrete(sample.points, sample.weights / sample.weights.sum())
    n_noisy = len(sample.covariates.noisy)
    solution = slide(likelihood, start, n_noisy, _THESIS_TOL * tol, max_iter)
    mixing = solution.estimate
    peaks = PeakFinder(likelihood).find(mixing, likelihood.densities(mixing), thorough=True)
    return replace(solution, remaining_gain=max(float(peaks.heights[0]), 0.0))

"""The one engine behind both regressions: smooth, maximise, and refine."""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from skdsmle.core.rows import systematic_sample
from skdsmle.core.stacks import weighted_mean
from skdsmle.distributions.mixture import FactoredMixture
from skdsmle.measurement_error.basis_likelihood import BasisLikelihood, draw_count
from skdsmle.measurement_error.components import Parameters
from skdsmle.measurement_error.glm import dispersion, fit_glm
from skdsmle.measurement_error.law_search import Effort, atoms_law, calibration, grow, normal_law
from skdsmle.measurement_error.likelihood import Likelihood, Regressors, Smoothing
from skdsmle.measurement_error.linear_likelihood import LinearLikelihood
from skdsmle.measurement_error.maximiser_covariance import maximiser_covariance
from skdsmle.measurement_error.npmle.blur import blurred_errors
from skdsmle.measurement_error.problem import Problem
from skdsmle.measurement_error.refinement import Root, refine
from skdsmle.measurement_error.scores import ConditionalScore, CorrectedScore
from skdsmle.smoothing.kernel import Kernel
from skdsmle.solvers.solution import Solution

MAX_COMPONENTS = 8
SEARCH_ROWS = 5000  # distinct rows on which the components are chosen
WORKING_ROWS = 20_000  # and on which a law is fitted that is only a working model
_TUNINGS = 2  # rough fits under a basis, each of which suits the integral to the next
_OVERDISPERSED = 2.5  # standard errors


@dataclass(frozen=True)
class Settings:
    refine: bool
    residual_variance: float | None
    n_atoms: int | None
    integration: str
    n_draws: int | None
    tol: float
    max_iter: int
    seed: int
    n_threads: int
    verbose: int


@dataclass(frozen=True)
class RegressionFit:
    """On the whitened design, and for a standardised y."""

    root: Root
    law: FactoredMixture
    objective: float
    overdispersed: bool
    n_iter: int
    converged: bool


def regression_h(n_rows: float) -> float:
    return max(0.05 * (200 / n_rows) ** (1 / 3), 0.01)


def fit_regression(problem: Problem, kernel: Kernel | None, settings: Settings) -> RegressionFit:
    smoothing, refined = (
        _smoothing(problem, kernel, settings),
        settings.refine and not problem.basis,
    )
    likelihood, solution = _maximise(problem, smoothing, kernel, settings, refined)
    parameters = solution.estimate
    law = parameters.law
    if problem.basis:
        law = FactoredMixture.from_mixture(law.widened(smoothing.covariance))
    penalty = problem.outcomes.penalty(parameters.coefficients)[0]
    objective = (solution.objective - penalty) / likelihood.rows.outcomes.weights.sum()
    if settings.verbose:
        print(f"{len(law)} components: objective {objective:.8f} in {solution.n_iter} iterations")
    if refined:
        root, overdispersed = _refined(problem, parameters, smoothing, settings)
    else:
        perturbations = chain(problem.error_perturbations(), problem.index_perturbations())
        covariance = maximiser_covariance(likelihood, parameters, perturbations)
        variance = smoothing.residual_variance + float(parameters.sd @ parameters.sd)
        root, overdispersed = Root(parameters.coefficients, variance, covariance, 0, 0, True), False
    n_iter, converged = solution.n_iter + root.n_steps, solution.converged and root.converged
    return RegressionFit(root, law, objective, overdispersed, n_iter, converged)


def _maximise(
    problem: Problem, smoothing: Smoothing, kernel: Kernel | None, settings: Settings, refined: bool
) -> tuple[Likelihood, Solution[Parameters]]:
    likelihood = _likelihood(problem, smoothing, kernel, settings, SEARCH_ROWS)
    is_free = problem.outcomes.response.has_variance and settings.residual_variance is None
    parameters = _start(likelihood.rows, is_free)
    for _ in range(_TUNINGS if problem.basis else 0):
        parameters = likelihood.maximise(parameters, 1.0, settings.max_iter).estimate
        likelihood = likelihood.tuned(parameters)
    if settings.n_atoms is None:
        parameters = grow(likelihood, parameters, _effort(problem, refined), settings.max_iter)
    else:
        law = atoms_law(likelihood.rows, settings.n_atoms, settings.seed)
        parameters = replace(parameters, law=law)
    if len(problem.outcomes) > SEARCH_ROWS:
        most = WORKING_ROWS if refined else len(problem.outcomes)
        likelihood = _likelihood(problem, smoothing, kernel, settings, most)
    likelihood = likelihood.tuned(parameters)
    tol = settings.tol * (len(parameters.pack()) if refined else 1)
    return likelihood, likelihood.maximise(parameters, tol, settings.max_iter)


def _refined(
    problem: Problem, parameters: Parameters, smoothing: Smoothing, settings: Settings
) -> tuple[Root, bool]:
    """Solve the conditional score, or the corrected one if counts prove overdispersed."""
    rows, n_noisy = problem.rows, len(problem.sample.covariates.noisy)
    held = None if len(parameters.sd) else smoothing.residual_variance
    shared = rows, n_noisy, held, settings.n_threads
    blur = blurred_errors(rows.errors, smoothing.covariance, n_noisy) - rows.errors
    score = ConditionalScore(*shared, parameters.law, blur, 0.01 * problem.naive_dispersion + 1e-10)
    root = refine(score, parameters.coefficients, problem.error_perturbations())
    if not (rows.outcomes.response.may_be_overdispersed and root.excess_spread > _OVERDISPERSED):
        return root, False
    # The conditional score would take the excess for error, and correct too much.
    slopes = problem.naive @ rows.lift
    noise = slopes @ weighted_mean(rows.errors, rows.outcomes.weights) @ slopes
    corrected = CorrectedScore(*shared, power=noise / (noise + 0.01) / 2)
    return refine(corrected, problem.naive, problem.error_perturbations()), True


def _effort(problem: Problem, refined: bool) -> Effort:
    """A working model can be coarse, so it follows BIC. A law that bears on bias follows AIC."""
    n_noisy, n_columns = len(problem.sample.covariates.noisy), len(problem.sample.points)
    if not refined:
        return Effort(MAX_COMPONENTS if n_noisy <= 2 else 4, n_columns, 1.0)
    n_rows = min(problem.sample.weights.sum(), SEARCH_ROWS)
    most, n_watched = {1: (4, n_columns), 2: (4, n_noisy)}.get(n_noisy, (2, n_noisy))
    return Effort(most, n_watched, np.log(n_rows) / 2)


def _smoothing(problem: Problem, kernel: Kernel | None, settings: Settings) -> Smoothing:
    """A Gaussian y with a free variance is smoothed too, or else atoms could interpolate it."""
    covariance, held = problem.scale.describe(kernel)[1], settings.residual_variance
    y_slopes, y_variance = np.zeros(len(covariance)), 0.0
    if kernel and held is None and problem.outcomes.response.has_variance:
        y_slopes = problem.naive @ problem.rows.lift
        y_variance = kernel.relative_size * max(problem.naive_dispersion, 1e-8)
    return Smoothing(covariance, y_slopes, y_variance, (held or 0.0) / problem.y_unit**2)


def _likelihood(
    problem: Problem, smoothing: Smoothing, kernel: Kernel | None, settings: Settings, most: int
) -> Likelihood:
    """The likelihood of all rows, or of an even sample of at most `most`."""
    rows, covariates = problem.rows, problem.sample.covariates
    if len(rows.outcomes) > most:
        picks, counts = systematic_sample(np.cumsum(rows.outcomes.weights), most)
        rows, covariates = rows[picks], covariates[picks]
        rows = replace(rows, outcomes=rows.outcomes.weighted(counts))
    if problem.basis is None:
        size, rng = kernel.relative_size if kernel else 0.0, np.random.default_rng(settings.seed)
        return LinearLikelihood.about(
            rows, smoothing, size, rng, settings.integration, settings.n_draws
        )
    size = settings.n_draws or draw_count(len(covariates.noisy))
    return BasisLikelihood.about(problem, rows, covariates, smoothing, size)


def _start(rows: Regressors, is_free: bool) -> Parameters:
    """Regression calibration. Under a basis, whose `lift` is zero, that is the naive fit."""
    law = normal_law(rows)
    design = rows.design + rows.lift @ calibration(law, rows.points, rows.errors)
    coefficients = fit_glm(design, rows.outcomes, penalised=True)
    sd = np.sqrt(dispersion(design, coefficients, rows.outcomes) / 2 + 1e-10)
    return Parameters(coefficients, np.full(int(is_free), sd), law)

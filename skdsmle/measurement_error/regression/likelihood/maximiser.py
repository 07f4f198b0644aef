"""The thesis's estimator: the coefficients and the mixture that maximise one likelihood."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

import numpy as np

from skdsmle.distributions.mixture import FactoredMixture
from skdsmle.inference.sandwich import STEP
from skdsmle.measurement_error.components.likelihood import Parameters
from skdsmle.measurement_error.components.points import matched_normal
from skdsmle.measurement_error.components.selection import SelectionCriterion
from skdsmle.measurement_error.regression.calibration import Calibration
from skdsmle.measurement_error.regression.data import Perturbation, RegressionData
from skdsmle.measurement_error.regression.draws import draw_count
from skdsmle.measurement_error.regression.influences import Influences
from skdsmle.measurement_error.regression.likelihood.base import (
    KernelDraws,
    RegressionLikelihood,
    Smoothing,
)
from skdsmle.measurement_error.regression.likelihood.basis import BasisLikelihood
from skdsmle.measurement_error.regression.likelihood.components import choose_components
from skdsmle.measurement_error.regression.likelihood.linear import LinearLikelihood
from skdsmle.measurement_error.regression.options import CoefficientFit, FitOptions, RegressionFit
from skdsmle.measurement_error.regression.ordinary import fit_ordinary
from skdsmle.measurement_error.regression.rows import Regressors
from skdsmle.measurement_error.regression.scatter import Scatter
from skdsmle.smoothing.kernel import Kernel

_SEARCH_ROWS = 5000  # distinct rows on which the components are chosen
_TUNINGS = 2  # rough fits under a basis, each of which suits the integral to the next
_FLAT = 1e-2  # a curvature of the total in the mixture's parameters, which are of order 1


def fit_maximiser(
    data: RegressionData, kernel: Kernel | None, options: FitOptions
) -> RegressionFit:
    rows, smoothing = data.rows, _smoothing(data, kernel, options)
    likelihood = _likelihood(data, smoothing, kernel, options, _SEARCH_ROWS)
    is_free = rows.responses.family.is_linear and options.residual_variance is None
    parameters = _start(likelihood.rows, is_free)
    for _ in range(_TUNINGS if data.basis else 0):
        parameters = likelihood.maximise(parameters, 1.0, options.max_iter).estimate
        likelihood = likelihood.tuned(parameters)
    # The mixture bears on the coefficients' bias, so its components follow AIC.
    criterion = SelectionCriterion(8 if rows.n_noisy <= 2 else 4, len(rows.points), 1.0)
    parameters = choose_components(likelihood, parameters, criterion, options)
    if len(rows) > _SEARCH_ROWS:
        likelihood = _likelihood(data, smoothing, kernel, options, len(rows))
    likelihood = likelihood.tuned(parameters)
    solution = likelihood.maximise(parameters, options.tol, options.max_iter)
    parameters, mixture = solution.estimate, solution.estimate.mixture
    if data.basis:
        mixture = FactoredMixture.from_mixture(mixture.widened(smoothing.covariance))
    perturbations = chain(data.error_perturbations(), data.index_perturbations())
    influences = _influences(likelihood, parameters, perturbations)
    objective = (solution.objective - likelihood.penalty(parameters)[0]) / rows.weighting.total
    fit = CoefficientFit(
        parameters.coefficients,
        data.covariance(influences) / rows.dof_share(len(rows.design)),
        Scatter(smoothing.residual_variance + float(parameters.sd @ parameters.sd)),
        solution.n_iter,
        solution.converged,
        model_share=1.0,
    )
    log_volume = data.sample.reduction.log_volume + float(np.log(data.y_unit))
    return RegressionFit(fit, mixture, objective - log_volume)


def _smoothing(data: RegressionData, kernel: Kernel | None, options: FitOptions) -> Smoothing:
    """A Gaussian y with a free variance is smoothed too, or else atoms could interpolate it."""
    covariance, fixed = data.scale.describe(kernel)[1], options.residual_variance
    y_slopes, y_variance = np.zeros(len(covariance)), 0.0
    if kernel and fixed is None and data.responses.family.is_linear:
        y_slopes = data.naive.coefficients @ data.rows.lift
        y_variance = kernel.relative_size * max(data.naive.dispersion(data.rows), 1e-8)
    return Smoothing(covariance, y_slopes, y_variance, fixed or 0.0)


def _likelihood(
    data: RegressionData,
    smoothing: Smoothing,
    kernel: Kernel | None,
    options: FitOptions,
    most: int,
) -> RegressionLikelihood:
    """The likelihood of all rows, or of an even sample of at most `most`."""
    picks, weighting = data.rows.subsample(most)
    rows = data.rows.taken(picks, weighting)
    if data.basis:
        size = options.n_draws or draw_count(rows.n_noisy)
        return BasisLikelihood.about(data, picks, rows, smoothing, size)
    n_columns = len(rows.points) + (smoothing.y_variance > 0)
    draws = KernelDraws.about(n_columns, len(rows), kernel.relative_size if kernel else 0, options)
    return LinearLikelihood(rows, smoothing, draws)


def _start(rows: Regressors, is_free: bool) -> Parameters:
    """Regression calibration. Under a basis, whose `lift` is zero, that is the naive fit."""
    calibrated = Calibration.of(rows).applied(rows, 1.0, np.zeros(len(rows.design)))
    fit = fit_ordinary(calibrated)
    sd = np.sqrt(fit.dispersion(calibrated) / 2 + 1e-10)
    return Parameters(fit.coefficients, np.full(int(is_free), sd), matched_normal(rows))


def _influences(
    likelihood: RegressionLikelihood, parameters: Parameters, perturbations: Iterable[Perturbation]
) -> Influences:
    """With the mixture, the indices and the error model all estimated."""
    vector, n_coefficients = parameters.pack(), len(parameters.coefficients)
    gradient = likelihood.total(parameters)[1]
    perturbed = vector + STEP * np.eye(len(vector))
    hessian = np.array(
        [gradient - likelihood.total(parameters.unpack(each))[1] for each in perturbed]
    )
    hessian = (hessian + hessian.T) / (2 * STEP)
    # The mixture has directions that are redundant or flat, which a pseudo-inverse leaves out.
    own, rest = slice(n_coefficients), slice(n_coefficients, None)
    eigenvalues, axes = np.linalg.eigh(hessian[rest, rest])
    known = eigenvalues > _FLAT
    adjustment = hessian[own, rest] @ (axes[:, known] / eigenvalues[known]) @ axes[:, known].T
    eigenvalues, axes = np.linalg.eigh(hessian[own, own] - adjustment @ hessian[rest, own])
    bread = axes / np.maximum(np.abs(eigenvalues), 1e-9) @ axes.T
    wanted = bread @ np.c_[np.eye(n_coefficients), -adjustment]
    influences = Influences(likelihood.row_scores(parameters, wanted))
    for rows, uncertainty in perturbations:
        change = replace(likelihood, rows=rows).total(parameters)[1] - gradient
        influences.add(wanted @ change, uncertainty)
    return influences

"""The default estimator: the mixture from the covariates alone, and the slopes from y's mean."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain

import numpy as np

from skdsmle.inference.sandwich import NUDGE, influence_covariance
from skdsmle.measurement_error.components.likelihood import Parameters
from skdsmle.measurement_error.regression.calibration import Calibration
from skdsmle.measurement_error.regression.data import RegressionData
from skdsmle.measurement_error.regression.equations.base import Equations, Root, solve_firmly
from skdsmle.measurement_error.regression.equations.basis import BasisEquations, choose_rule
from skdsmle.measurement_error.regression.equations.corrected import CorrectedEquations
from skdsmle.measurement_error.regression.equations.curved_mean import solve_curved, tempering_power
from skdsmle.measurement_error.regression.equations.linear_mean import (
    excess_spread,
    solve_moments,
    squared_residuals,
)
from skdsmle.measurement_error.regression.equations.precisions import (
    inverse_variances,
    scatter_variance,
)
from skdsmle.measurement_error.regression.likelihood.covariates import CovariateModel
from skdsmle.measurement_error.regression.options import CoefficientFit, FitOptions, RegressionFit
from skdsmle.measurement_error.regression.ordinary import fit_ordinary
from skdsmle.measurement_error.regression.rows import Regressors
from skdsmle.smoothing.kernel import Kernel
from skdsmle.solvers.quasi_newton import damped

# The change in the errors' variance over one sd of the covariate, against its mean, from which
# calibration has less bias than equations that take it for constant.
_STEEP_TREND = 0.75


def fit_equations(
    data: RegressionData, kernel: Kernel | None, options: FitOptions
) -> RegressionFit:
    covariance, size = data.scale.describe(kernel)[1], kernel.relative_size if kernel else 0.0
    model = CovariateModel(data.rows, covariance, size, data.basis is not None, options)
    solution = model.fit()
    if data.basis:
        fit = _through_basis(data, model, solution.estimate, options)
    elif data.responses.family.is_linear:
        fit = _linear(data, options)
    else:
        fit = _curved(data, options)
    objective = solution.objective - data.sample.reduction.log_volume
    # A search for the mixture that stalls has reached all that its objective can tell apart.
    converged = fit.converged and (solution.converged or solution.n_iter < options.max_iter)
    fit = replace(fit, n_iter=fit.n_iter + solution.n_iter, converged=converged)
    return RegressionFit(fit, model.mixture(solution.estimate), objective)


def _linear(data: RegressionData, options: FitOptions) -> CoefficientFit:
    rows, fixed = data.rows, options.residual_variance
    root, factor = solve_moments(rows, fixed, options.n_threads)

    def equations(nudged: Regressors) -> Equations:
        nudged = replace(nudged, errors=factor * nudged.errors)
        return CorrectedEquations(nudged, root.equations.precisions, 0.0, options.n_threads)

    scatter = scatter_variance(*squared_residuals(rows, root.coefficients), rows.weights)
    excess = 0.0
    if scatter <= (fixed or 0.0):
        excess = excess_spread(rows, root, fixed or 0.0, data.error_perturbations())
    return CoefficientFit(
        root.coefficients,
        influence_covariance(_influences(data, root, equations), rows.weighting),
        scatter if fixed is None else fixed,
        n_iter=1,
        converged=True,
        model_share=0.0,
        excess_spread=excess,
    )


def _curved(data: RegressionData, options: FitOptions) -> CoefficientFit:
    sample, rows = data.sample, data.rows
    least_share = min(sample.model.variance_trend(sample.X, sample.weighting) / _STEEP_TREND, 1.0)
    solution, correction = solve_curved(rows, least_share, options.n_threads)
    root = solution.estimate
    influences = _influences(data, root, correction.equations)
    if correction.share:
        influences += correction.calibration_influences(rows, root)
    covariance = influence_covariance(influences, rows.weighting)
    return CoefficientFit(
        root.coefficients, covariance, 0.0, solution.n_iter, solution.converged, correction.share
    )


def _influences(
    data: RegressionData, root: Root, equations: Callable[[Regressors], Equations]
) -> np.ndarray:
    """Each row's influence, directly and through the error model."""
    influences, totals = root.influences(), None
    for nudged, on_nuisance in data.error_perturbations():
        totals = root.equations.totals(root.coefficients) if totals is None else totals
        change = equations(nudged).totals(root.coefficients) - totals
        influences += np.outer(root.inverse @ change, on_nuisance)
    return influences


def _through_basis(
    data: RegressionData, model: CovariateModel, parameters: Parameters, options: FitOptions
) -> CoefficientFit:
    rows, family, mixture = data.rows, data.responses.family, model.mixture(parameters)
    # The errors can hide some directions of a flexible basis wholly. In those, the fit stays within
    # about one sd of the predictor from the naive one.
    penalty = replace(
        rows.penalty, ridge=data.naive.dispersion(rows), centre=data.naive.coefficients
    )
    rows = replace(rows, penalty=penalty)
    rule = choose_rule(data, mixture, options.n_draws)
    equations = BasisEquations.about(
        data, np.arange(len(rows)), rows, mixture, rule, options.n_threads
    )
    calibrated = equations.calibrated
    pilot = fit_ordinary(calibrated).coefficients
    reliability = Calibration.of(rows).reliabilities(rows.n_noisy).mean()
    power = tempering_power(
        calibrated.predictor(pilot), rows.weighting, reliability, family.most_power
    )
    equations = replace(equations, tempering=power * np.r_[0, pilot[1:]])
    if np.ptp(known := rows.responses.variances):
        common = scatter_variance(squared_residuals(calibrated, pilot)[0], known, rows.weights)
        equations = replace(equations, precisions=inverse_variances(known, common))
    solution, share = solve_firmly(lambda share: replace(equations, share=share), pilot)
    root, equations = solution.estimate, replace(equations, share=share)
    influences = root.influences() + _mixture_influences(data, model, parameters, root, equations)
    scatter = options.residual_variance
    if scatter is None and family.is_linear:
        known = known + equations.mean_variances(root.coefficients)
        squares = squared_residuals(calibrated, root.coefficients)[0]
        scatter = scatter_variance(squares, known, rows.weights)
    covariance = influence_covariance(influences, rows.weighting)
    return CoefficientFit(
        root.coefficients, covariance, scatter or 0.0, solution.n_iter, solution.converged, share
    )


def _mixture_influences(
    data: RegressionData,
    model: CovariateModel,
    parameters: Parameters,
    root: Root,
    equations: BasisEquations,
) -> np.ndarray:
    """Each row's influence through the mixture, the error model and the indices."""
    picks, weighting = model.subsample
    rows, mixture = data.rows.taken(picks, weighting), model.mixture(parameters)
    if len(rows) < len(data.rows):
        sampled = BasisEquations.about(
            data, picks, rows, mixture, equations.rule, equations.n_threads
        )
        precisions = equations.precisions[picks] * data.rows.weighting.total / weighting.total
        equations = replace(equations, rows=rows, precisions=precisions, blocks=sampled.blocks)
    vector, likelihood = parameters.pack(), model.likelihood(rows)
    nudged = [parameters.unpack(each) for each in vector + NUDGE * np.eye(len(vector))]
    variants = [(mixture, rows), *((model.mixture(each), rows) for each in nudged)]
    on_nuisances = []
    for all_rows, on_nuisance in chain(data.error_perturbations(), data.index_perturbations()):
        variants.append((mixture, all_rows.taken(picks, weighting)))
        on_nuisances.append(on_nuisance)
    totals = equations.totals_under(root.coefficients, variants)
    in_mixture, directly = np.hsplit(root.inverse @ (totals[:, 1:] - totals[:, :1]), [len(vector)])
    on_scores = in_mixture / NUDGE @ np.linalg.inv(damped(likelihood.information(parameters)))

    influences, gradient = np.zeros_like(data.design), likelihood.total(parameters)[1]
    influences[:, picks] = likelihood.row_scores(parameters, on_scores)
    influences[:, picks] *= weighting.values / data.rows.weights[picks]
    for (_, own), change, on_nuisance in zip(
        variants[1 + len(vector) :], directly.T, on_nuisances, strict=True
    ):
        refitted = on_scores @ (replace(likelihood, rows=own).total(parameters)[1] - gradient)
        influences += np.outer(change + refitted, on_nuisance)
    return influences

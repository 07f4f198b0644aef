"""The default estimator: the mixture from the covariates alone, and the slopes from y's mean."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from skdsmle.measurement_error.regression.calibration import Calibration
from skdsmle.measurement_error.regression.data import RegressionData
from skdsmle.measurement_error.regression.equations.base import Equations, Root, solve_firmly
from skdsmle.measurement_error.regression.equations.corrected import CorrectedEquations
from skdsmle.measurement_error.regression.equations.curved_mean import solve_curved, tempering_power
from skdsmle.measurement_error.regression.equations.integrated import IntegratedEquations
from skdsmle.measurement_error.regression.equations.limited import fit_limited
from skdsmle.measurement_error.regression.equations.linear_mean import (
    excess_spread,
    solve_moments,
    squared_residuals,
)
from skdsmle.measurement_error.regression.equations.nodes import Rules, choose_rules
from skdsmle.measurement_error.regression.equations.orthogonal import OrthogonalEquations
from skdsmle.measurement_error.regression.equations.precisions import (
    inverse_variances,
    scatter_variance,
)
from skdsmle.measurement_error.regression.equations.under_mixture import FittedCovariates, Variants
from skdsmle.measurement_error.regression.influences import Influences
from skdsmle.measurement_error.regression.options import CoefficientFit, FitOptions, RegressionFit
from skdsmle.measurement_error.regression.ordinary import fit_ordinary
from skdsmle.measurement_error.regression.rows import Regressors
from skdsmle.measurement_error.regression.scatter import Scatter
from skdsmle.smoothing.kernel import Kernel

# The change in the errors' variance over one sd of the covariate, against its mean, from which
# calibration has less bias than equations that take it for constant.
_STEEP_TREND = 0.75


def fit_equations(
    data: RegressionData, kernel: Kernel | None, options: FitOptions
) -> RegressionFit:
    is_integrated = bool(data.basis or data.rows.hidden)
    has_limits = bool(data.responses.sides.any())
    covariates = FittedCovariates.fit(data, kernel, options, is_used=is_integrated or has_limits)
    if is_integrated:
        fit = _integrated(covariates, options)
    elif has_limits:
        fit = fit_limited(covariates, options)
    elif not data.responses.family.is_linear:
        fit = _curved(data, options)
    elif options.residual_variance is None:
        fit = _linear(data, options)
    else:
        fit = _orthogonal(data, options.residual_variance, options)
    return covariates.with_coefficients(fit)


def _linear(data: RegressionData, options: FitOptions) -> CoefficientFit:
    rows, (root, factor) = data.rows, solve_moments(data.rows, options.n_threads)
    coefficients, precisions = root.coefficients, root.equations.precisions

    def equations(perturbed: Regressors) -> Equations:
        return CorrectedEquations(
            perturbed.with_errors_scaled(factor), precisions, 0.0, options.n_threads
        )

    squares, known = squared_residuals(rows, coefficients)
    variance = scatter_variance(squares, known, rows.weights)
    _, sandwich = excess_spread(data, coefficients, inverse_variances(known, variance) ** 2)
    return CoefficientFit(
        coefficients,
        data.covariance(_influences(data, root, equations)),
        Scatter.estimated(variance, sandwich, known, rows.weighting),
        n_iter=1,
        converged=True,
        model_share=0.0,
        excess_spread=0.0 if variance else _excess_errors(data, coefficients, 0.0, precisions),
    )


def _orthogonal(data: RegressionData, scatter: float, options: FitOptions) -> CoefficientFit:
    def equations(rows: Regressors) -> OrthogonalEquations:
        return OrthogonalEquations(rows, np.ones(len(rows)), scatter)

    root = equations(data.rows).root(solve_moments(data.rows, options.n_threads)[0].coefficients)
    precisions = inverse_variances(squared_residuals(data.rows, root.coefficients)[1], scatter)
    return CoefficientFit(
        root.coefficients,
        data.covariance(_influences(data, root, equations)),
        Scatter(scatter),
        n_iter=1,
        converged=True,
        model_share=0.0,
        excess_spread=_excess_errors(data, root.coefficients, scatter, precisions),
    )


def _excess_errors(
    data: RegressionData, coefficients: np.ndarray, scatter: float, precisions: np.ndarray
) -> float:
    """In standard errors, for which the residuals' fourth moment is at least a normal's."""
    excess, sandwich = excess_spread(data, coefficients, precisions)
    rows, variances = data.rows, squared_residuals(data.rows, coefficients)[1] + scatter
    shares = precisions / (rows.weights @ precisions)
    normal = 2 * rows.weighting.squares @ (shares * variances) ** 2
    return (excess - scatter) / np.sqrt(max(sandwich, normal) + 1e-300)


def _curved(data: RegressionData, options: FitOptions) -> CoefficientFit:
    sample, rows = data.sample, data.rows
    least_share = min(sample.model.variance_trend(sample.X, sample.weighting) / _STEEP_TREND, 1.0)
    solution, correction = solve_curved(rows, least_share, options.n_threads)
    root = solution.estimate
    influences = _influences(data, root, correction.equations)
    if correction.share:
        influences.of_rows += correction.calibration_influences(rows, root)
    return CoefficientFit.of(solution, data.covariance(influences), correction.share)


def _influences(
    data: RegressionData, root: Root, equations: Callable[[Regressors], Equations]
) -> Influences:
    """Each row's influence, directly and through the error model."""
    influences, totals = Influences(root.influences()), None
    for perturbed, uncertainty in data.error_perturbations():
        totals = root.equations.totals(root.coefficients) if totals is None else totals
        change = equations(perturbed).totals(root.coefficients) - totals
        influences.add(root.inverse @ change, uncertainty)
    return influences


def _first_integrated(
    covariates: FittedCovariates, rules: Rules, n_threads: int
) -> tuple[IntegratedEquations, np.ndarray]:
    """The equations, with the rows weighted by regression calibration's fit, and that fit."""
    data, family = covariates.data, covariates.data.responses.family
    rows, naive = data.rows, data.naive
    # The errors can hide some directions of a flexible basis wholly. In those, the fit stays within
    # about one sd of the predictor from the naive one.
    penalty = replace(rows.penalty, ridge=naive.dispersion(rows), centre=naive.coefficients)
    rows = replace(rows, penalty=penalty, lift=0 * rows.lift)
    equations = IntegratedEquations.about(
        data, np.arange(len(rows)), rows, covariates.mixture, rules, n_threads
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
    return equations, pilot


def _integrated(covariates: FittedCovariates, options: FitOptions) -> CoefficientFit:
    data, mixture, rows = covariates.data, covariates.mixture, covariates.data.rows
    rules = choose_rules(data, mixture, options.n_draws)
    equations, pilot = _first_integrated(covariates, rules, options.n_threads)
    solution, share = solve_firmly(
        lambda share: replace(equations, share=share), pilot, float(not rows.errors.any())
    )
    root, equations = solution.estimate, replace(equations, share=share)

    def roots(picks: np.ndarray, variants: Variants) -> np.ndarray:
        own, picked = equations, variants[0][1]
        if len(picked) < len(rows):
            blocks = own.about(data, picks, picked, mixture, rules, options.n_threads).blocks
            own = replace(own, rows=picked, precisions=own.precisions[picks], blocks=blocks)
        return root.inverse @ own.totals_under(root.coefficients, variants)

    covariates.add_influences(influences := Influences(root.influences()), roots)
    scatter = options.residual_variance
    if scatter is None and rows.responses.family.is_linear:
        known = rows.responses.variances + equations.mean_variances(root.coefficients)
        squares = squared_residuals(equations.calibrated, root.coefficients)[0]
        scatter = scatter_variance(squares, known, rows.weights)
    fit = CoefficientFit.of(solution, data.covariance(influences), share)
    return replace(fit, scatter=Scatter(scatter or 0.0))

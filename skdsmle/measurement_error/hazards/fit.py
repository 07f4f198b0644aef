"""The proportional-hazards fit, with its standard errors and its baseline."""

from dataclasses import replace

import numpy as np

from skdsmle.measurement_error.hazards.equations import HazardEquations, Risks
from skdsmle.measurement_error.hazards.risk_sets import RiskSets
from skdsmle.measurement_error.regression.data import RegressionData
from skdsmle.measurement_error.regression.equations.base import Root, solve, solve_firmly
from skdsmle.measurement_error.regression.equations.under_mixture import FittedCovariates, Variants
from skdsmle.measurement_error.regression.influences import Influences
from skdsmle.measurement_error.regression.options import CoefficientFit, FitOptions, RegressionFit
from skdsmle.measurement_error.regression.ordinary import runaway_directions
from skdsmle.smoothing.kernel import Kernel


def fit_hazards(
    data: RegressionData, kernel: Kernel | None, options: FitOptions
) -> tuple[RegressionFit, np.ndarray, np.ndarray]:
    """Also return the event times, and the cumulative hazard at them for the mean covariates."""
    covariates, rows = FittedCovariates.fit(data, kernel, options, is_used=True), data.rows
    times = data.sample.X[:, -2]
    sets = RiskSets.of(times, rows.responses.y, rows.weighting)
    full = HazardEquations.about(rows, sets, covariates.mixture, options.n_threads)
    face = data.face_rows
    face_sets = sets if face is rows else RiskSets.of(times, face.responses.y, face.weighting)
    ordinary = replace(full.calibrated(1.0), rows=face, sets=face_sets, design=face.design)
    naive = solve(ordinary, np.zeros(len(rows.design))).estimate
    pilot = solve(full.calibrated(1.0), naive.coefficients).estimate.coefficients
    solution, share = solve_firmly(full.calibrated, pilot)
    root, equations = solution.estimate, solution.estimate.equations
    assert isinstance(equations, HazardEquations)
    coefficients = root.coefficients
    at = equations.at(coefficients)

    def roots(picks: np.ndarray, variants: Variants) -> np.ndarray:
        changes = []
        for mixture, own in variants:
            risks = Risks.under(mixture, own, 1 - share)
            predictor = coefficients[1:] @ risks.design[1:] + own.responses.offsets
            slopes, exposures = coefficients @ own.lift, at.profile.exposures[picks]
            expected = risks.expected_events(predictor, slopes, exposures)[0]
            changes.append(-at.centred[:, picks] @ (own.weights * expected))
        return root.inverse @ np.transpose(changes)

    covariates.add_influences(influences := Influences(root.influences()), roots)
    fit = CoefficientFit.of(solution, data.covariance(influences), share)
    fit = replace(fit, naive=naive.coefficients, unchecked=_unchecked_directions(data, naive))
    return covariates.with_coefficients(fit), sets.times, at.profile.baseline.cumulative()


def n_events(data: RegressionData) -> float:
    """Their effective number, under sampling weights."""
    failing = data.sample.given[data.responses.y > 0]
    return float(failing.total**2 / failing.squares.sum())


def _unchecked_directions(data: RegressionData, naive: Root) -> np.ndarray:
    """All, unless the events outnumber the slopes. Else any along which the fit runs off.

    It does so for a level whose rows all fail before any other does.
    """
    size, last_step = len(naive.coefficients), naive.inverse @ naive.linearisation.totals
    if round(n_events(data)) < size:
        return np.eye(size)
    return runaway_directions(last_step, naive.equations.rows)

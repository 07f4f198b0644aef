"""The ordinary regression, which takes the covariates at face value."""

import numpy as np

from skdsmle.measurement_error.outcomes import Outcomes
from skdsmle.measurement_error.responses import LogDensity


def fit_glm(design: np.ndarray, outcomes: Outcomes, *, penalised: bool = False) -> np.ndarray:
    """Newton's method. The design has a row for each coefficient, the intercept's first."""
    response, weights, share = outcomes.response, outcomes.weights, float(penalised)
    coefficients = np.zeros(len(design))
    coefficients[0] = response.null_intercept(outcomes.y, outcomes.offsets, weights)
    best, step = -np.inf, np.zeros_like(coefficients)
    for _ in range(60):
        trial = coefficients + step
        density = _density(design, trial, outcomes)
        penalty, pull = outcomes.penalty(trial)
        value = weights @ density.value + share * penalty
        if not value >= best:
            step /= 3
            continue
        coefficients, best = trial, value
        gradient = design @ (weights * density.slope) + share * pull
        information = design * (weights * -density.curvature) @ design.T
        step = np.linalg.solve(information + (1e-9 + share / 10) * np.eye(len(design)), gradient)
        if step @ gradient < 1e-8:
            return coefficients + step
    return coefficients


def dispersion(design: np.ndarray, coefficients: np.ndarray, outcomes: Outcomes) -> float:
    """The mean squared Pearson residual: for a Gaussian, the residual variance."""
    density = _density(design, coefficients, outcomes)
    squares = density.slope**2 / np.maximum(-density.curvature, 1e-12)
    return float(np.average(squares, weights=outcomes.weights))


def _density(design: np.ndarray, coefficients: np.ndarray, outcomes: Outcomes) -> LogDensity:
    """A Gaussian gets a variance of 1 in every row, so its fit is ordinary least squares."""
    variance = np.full(1, float(outcomes.response.has_variance))
    return outcomes.response.density(outcomes.y, coefficients @ design + outcomes.offsets, variance)

"""The fit for a linear mean: the method of moments, in closed form."""

import numpy as np

from skdsmle.core.rows import slices
from skdsmle.core.stacks import weighted_mean
from skdsmle.measurement_error.regression.calibration import Calibration
from skdsmle.measurement_error.regression.data import RegressionData
from skdsmle.measurement_error.regression.equations.base import Linearisation, Root
from skdsmle.measurement_error.regression.equations.corrected import CorrectedEquations
from skdsmle.measurement_error.regression.equations.precisions import (
    inverse_variances,
    scatter_variance,
    trust_in_weights,
)
from skdsmle.measurement_error.regression.influences import Influences
from skdsmle.measurement_error.regression.rows import LEAST_VARIANCE, Regressors

_REWEIGHTINGS = 3  # the weights need only be roughly right


def solve_moments(rows: Regressors, n_threads: int) -> tuple[Root, float]:
    """Return the root, and the factor on the errors in its equations."""
    uniform = np.ones(len(rows))
    if rows.has_one_error and np.ptp(rows.responses.variances) == 0:
        return _solve(rows, uniform, n_threads)
    precisions = reliabilities = uniform * Calibration.of(rows).reliabilities(rows.n_noisy)
    root, factor = _solve(rows, precisions, n_threads)
    for _ in range(_REWEIGHTINGS):
        squares, known = squared_residuals(rows, root.coefficients)
        common = scatter_variance(squares, known, rows.weights)
        precisions = reliabilities * inverse_variances(known, common)
        root, factor = _solve(rows, precisions, n_threads)
    trust = trust_in_weights(root, CorrectedEquations(root.equations.rows, uniform, 0.0, n_threads))
    return (root, factor) if trust == 1 else _solve(rows, precisions**trust, n_threads)


def squared_residuals(rows: Regressors, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The squares, allowing for the fitted coefficients, and what the errors add to their means."""
    residuals = rows.responses.y - rows.predictor(coefficients)
    known = rows.predictor_errors(coefficients)[1] + rows.responses.variances
    return residuals**2 / rows.dof_share(len(coefficients)), known


def excess_spread(
    data: RegressionData, coefficients: np.ndarray, precisions: np.ndarray
) -> tuple[float, float]:
    """The weighted mean by which squared residuals exceed what is known.

    Also return its variance. It is stationary in the coefficients, whose errors so do not count.
    """
    rows = data.rows
    precisions = precisions / (rows.weights @ precisions)
    excesses = np.subtract(*squared_residuals(rows, coefficients))
    mean = rows.weights * precisions @ excesses
    influences = Influences((precisions * (excesses - mean))[None])
    for perturbed, uncertainty in data.error_perturbations():
        changes = np.subtract(*squared_residuals(perturbed, coefficients)) - excesses
        influences.add(np.atleast_1d(rows.weights * precisions @ changes), uncertainty)
    return float(mean), data.covariance(influences).item()


def _solve(rows: Regressors, precisions: np.ndarray, n_threads: int) -> tuple[Root, float]:
    """Subtract the errors from the moments, but no more of them than the moments can give.

    Errors that would leave a negative variance, in y or in any covariate, are scaled down until
    they leave none. That is orthogonal regression (Fuller 1987, section 2.2).
    """
    precisions = precisions * (rows.weighting.total / (rows.weights @ precisions))
    weights, size = rows.weights * precisions, len(rows.design)
    moments, noise = np.zeros((2, size + 1, size + 1))
    for block in slices(len(rows), size):
        columns = np.vstack([rows.design[:, block], rows.responses.y[block]])
        moments += columns * weights[block] @ columns.T
    mean_error = weighted_mean(rows.errors, weights)
    noise[:size, :size] = weights.sum() * rows.lift @ mean_error @ rows.lift.T
    shared = np.broadcast_to(rows.responses.covariances(rows.errors), rows.points.shape)
    noise[:size, size] = noise[size, :size] = rows.lift @ (shared @ weights)
    noise[size, size] = weights @ rows.responses.variances
    ridge = LEAST_VARIANCE * np.diag(np.diag(moments))
    whitener = np.linalg.inv(np.linalg.cholesky(moments + ridge))
    largest = np.linalg.eigvalsh(whitener @ noise @ whitener.T)[-1]
    factor = 1 / max(largest, 1 / rows.dof_share(size - rows.n_noisy))
    information = moments[:size, :size]
    jacobian = information - factor * noise[:size, :size]
    coefficients = np.linalg.solve(jacobian, (moments - factor * noise)[:size, size])
    equations = CorrectedEquations(rows.with_errors_scaled(factor), precisions, 0.0, n_threads)
    at_root = Linearisation(0 * coefficients, jacobian, information)
    return Root(equations, coefficients, at_root), factor

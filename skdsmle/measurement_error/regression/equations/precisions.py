"""Weights for rows whose errors differ in size, from what is stated of them and never from y."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtrc, ndtri

from skdsmle.inference.sandwich import influence_covariance
from skdsmle.measurement_error.regression.equations.base import Equations, Root
from skdsmle.measurement_error.regression.ordinary import ridged_inverse
from skdsmle.measurement_error.regression.rows import LEAST_VARIANCE

# Standard errors of disagreement, over which the weights fade. The unweighted fit can be far less
# precise, so chance and a slightly curved mean must not bring it in.
_PLAIN_DISAGREEMENT = (4.0, 6.0)
_LEAST_SHARE = 1e-4  # of the median variance, so that no row without error stands for all


def inverse_variances(known: np.ndarray, scatter: float, least: float = _LEAST_SHARE) -> np.ndarray:
    """The precisions of residuals that have these known variances, and a common one."""
    variances = known + scatter
    return 1 / np.maximum(variances, least * np.median(variances) + LEAST_VARIANCE)


def scatter_variance(squares: np.ndarray, known: np.ndarray, weights: np.ndarray) -> float:
    """The variance that squared residuals have beyond their known ones, or else zero."""
    if np.ptp(known) == 0:
        return max(float(weights @ squares / weights.sum() - known[0]), 0.0)

    def excess(log_variance: float) -> float:
        precisions = 1 / (known + np.exp(log_variance))
        return weights @ (precisions * (squares * precisions - 1))

    # From above, since rows with almost no error can make further roots near zero.
    for upper in np.arange(np.log(squares.max() + LEAST_VARIANCE), np.log(LEAST_VARIANCE), -2):
        if excess(upper - 2) > 0:
            return float(np.exp(brentq(excess, upper - 2, upper + 1e-9, xtol=1e-8)))
    return 0.0


def trust_in_weights(weighted: Root, unweighted: Equations) -> float:
    """The power to which the precisions can be used: 1 unless the unweighted equations object.

    Those hold even where each stated variance is itself an estimate. Weights then favour the rows
    that understate theirs, and leave the slopes attenuated.
    """
    coefficients, rows = weighted.coefficients, unweighted.rows
    at = unweighted.linearised(coefficients)
    if np.linalg.eigvalsh(at.jacobian + at.jacobian.T)[0] < -1e-9 * at.information[0, 0]:
        return 1.0  # without weights the errors leave no true variation
    on_slopes = rows.lift[:, : rows.n_noisy].T @ ridged_inverse(at.information)
    terms = unweighted.terms(coefficients)
    passed_on = on_slopes @ at.jacobian @ weighted.inverse @ terms * weighted.equations.precisions
    gaps = on_slopes @ at.totals
    deviations = on_slopes @ terms - passed_on - gaps[:, None] / rows.weighting.total
    statistic = gaps @ ridged_inverse(influence_covariance(deviations, rows.weighting)) @ gaps
    n_errors = -ndtri(chdtrc(rows.n_noisy, max(statistic, 0)) / 2)
    return float(np.interp(n_errors, _PLAIN_DISAGREEMENT, [1, 0]))

"""A normal y of which only a limit may be known."""

import numpy as np
from scipy.special import erfcx, log_ndtr

from skdsmle.measurement_error.regression.predictor import PredictorMixture
from skdsmle.measurement_error.regression.rows import LEAST_VARIANCE, Responses


def beyond_limits(
    mixture: PredictorMixture, responses: Responses, scatter: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For rows whose y is a limit: its log chance, and the mean and variance of y beyond it."""
    sds = np.sqrt(mixture.variances + scatter + LEAST_VARIANCE * mixture.variances.max() + 1e-300)
    standard = responses.sides * (mixture.means - responses.y) / sds
    log_chances = log_ndtr(standard)
    hazards = np.sqrt(2 / np.pi) / erfcx(-standard / np.sqrt(2))
    means = mixture.means + responses.sides * sds * hazards
    variances = sds**2 * np.clip(1 - hazards * (hazards + standard), 0, 1)
    given, log_totals = mixture.given(log_chances)
    mean = given.average(means)
    return log_totals, mean, given.average(variances + (means - mean) ** 2)

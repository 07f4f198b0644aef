"""The distribution of the true linear predictor, given a noisy point.

Vectors have shape (columns, components, points), as in `Marginal`.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skdsmle.core.stacks import times
from skdsmle.distributions.gaussians import normalise
from skdsmle.distributions.noisy import Marginal
from skdsmle.errors.hidden import Hidden, crossed
from skdsmle.measurement_error.regression.rows import Regressors, Responses

_LEAST_LOG_WEIGHT = -700.0  # above which nothing underflows
_LEAST_WEIGHT = np.exp(_LEAST_LOG_WEIGHT)


@dataclass(frozen=True)
class Predictor:
    """The normal distribution of the predictor, given a point and a component.

    `spread` is the covariance of the point's error with the predictor's, and `direction` is that
    times the precision.
    """

    mean: np.ndarray
    variance: np.ndarray
    spread: np.ndarray
    direction: np.ndarray

    @classmethod
    def of(
        cls, marginal: Marginal, observed: np.ndarray, spread: np.ndarray, variance: np.ndarray
    ) -> Self:
        """`observed` is the predictor at the points, and `variance` is that of its error."""
        direction = times(marginal.precisions, spread[:, None])
        mean = observed - (spread[:, None] * marginal.mean_scores).sum(axis=0)
        variance = variance - (spread[:, None] * direction).sum(axis=0)
        return cls(mean, np.maximum(variance, 0), spread, direction)


@dataclass(frozen=True)
class PredictorMixture:
    """Given each row, the true predictor plus any error in y: normal terms, on a first axis."""

    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(
        cls,
        marginal: Marginal,
        observed: np.ndarray,
        slopes: np.ndarray,
        errors: np.ndarray,
        hidden: Hidden | None,
        responses: Responses,
    ) -> Self:
        """`slopes` are on the reduced columns, in whose units `errors` and `hidden` are too."""
        spread, variance = responses.predictor_errors(slopes, errors)
        own = Predictor.of(marginal, observed, spread, variance + responses.variances)
        normalise(weights := marginal.log_terms.copy(), least=_LEAST_LOG_WEIGHT)
        if hidden is None:
            return cls(weights, own.mean, own.variance)
        hidden = hidden.mapped(slopes[None, : len(hidden.moves)])
        variances = np.tile(own.variance, (len(hidden.shares), 1)) + hidden.covariance
        return cls(crossed(weights, hidden.shares), hidden.added_to(own.mean[None])[0], variances)

    @classmethod
    def of_rows(cls, marginal: Marginal, rows: Regressors, coefficients: np.ndarray) -> Self:
        observed, slopes = rows.predictor(coefficients), coefficients @ rows.lift
        return cls.of(marginal, observed, slopes, rows.errors, rows.hidden, rows.responses)

    def average(self, values: np.ndarray) -> np.ndarray:
        """The mean, for each row, of a value for each term."""
        return (self.weights * values).sum(axis=0)

    def given(self, log_chances: np.ndarray) -> tuple[Self, np.ndarray]:
        """Reweight by the log chance of an outcome under each term. Also return its total."""
        weights = np.log(np.maximum(self.weights, _LEAST_WEIGHT)) + log_chances
        log_totals = normalise(weights, least=_LEAST_LOG_WEIGHT)
        return replace(self, weights=weights), log_totals

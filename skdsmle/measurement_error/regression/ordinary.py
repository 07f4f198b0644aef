"""The ordinary regression, which takes a design at face value."""

from dataclasses import dataclass

import numpy as np

from skdsmle.core.rows import slices
from skdsmle.measurement_error.regression.rows import Regressors

# A mean squared change in the predictor. A level with no events stops near -20.
SETTLED = 1e-12
MAX_STEPS = 60
_RIDGE = 1e-14  # of the largest information, since such a level has almost none
_STILL_MOVING = 0.1  # a change in some row's predictor, at a step that gains nothing
_FITTED_EXACTLY = 1 - 1e-9  # a leverage


@dataclass(frozen=True)
class OrdinaryFit:
    """The coefficients, the last Newton step towards them, and the information before it."""

    coefficients: np.ndarray
    last_step: np.ndarray
    information: np.ndarray

    def dispersion(self, rows: Regressors) -> float:
        """The mean squared Pearson residual: for a Gaussian, the residual variance."""
        family, y = rows.responses.family, rows.responses.y
        means = family.mean(rows.predictor(self.coefficients))
        squares = (y - means) ** 2 / np.maximum(family.mean_slope(means), 1e-12)
        return float(np.average(squares, weights=rows.weights))

    def unchecked_directions(self, rows: Regressors) -> np.ndarray:
        """The changes in the coefficients that no residual says anything of, as columns.

        Along them the fit runs off to infinity, as for a level with no events, or passes exactly
        through one row, as for a level with no other. Each moves a predictor by about 1.
        """
        directions, family = [], rows.responses.family
        if not family.is_linear:
            directions.append(runaway_directions(self.last_step, rows))
        inverse = ridged_inverse(self.information)
        for block in slices(len(rows), len(inverse)):
            own = rows[block]
            changes = inverse @ own.design
            reaches = np.einsum("ai,ai->i", changes, own.design)
            means = family.mean(own.predictor(self.coefficients - self.last_step))
            leverages = reaches * family.mean_slope(means) * own.weighting.squares / own.weights
            alone = leverages > _FITTED_EXACTLY
            directions.append(changes[:, alone] / reaches[alone])
        return np.hstack(directions)


def runaway_directions(last_step: np.ndarray, rows: Regressors) -> np.ndarray:
    """A settled fit's last step as a column, if it still moves some row. Else no column."""
    return last_step[:, None][:, : int(np.abs(last_step @ rows.design).max() > _STILL_MOVING)]


def ridged_inverse(matrix: np.ndarray) -> np.ndarray:
    ridge = _RIDGE * np.abs(matrix).max() + 1e-300
    return np.linalg.inv(matrix + ridge * np.eye(len(matrix)))


def fit_ordinary(rows: Regressors) -> OrdinaryFit:
    """Newton's method on the penalised quasi-likelihood."""
    responses, size = rows.responses, len(rows.design)

    def evaluate(coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        value, gradient, information = rows.penalty(coefficients)
        for block in slices(len(rows), size):
            own, family = rows[block], responses.family
            predictor, y = own.predictor(coefficients), own.responses.y
            means = family.mean(predictor)
            value += own.weights @ (y * predictor - family.cumulant(predictor))
            gradient += own.design @ (own.weights * (y - means))
            information += own.design * (own.weights * family.mean_slope(means)) @ own.design.T
        return value, gradient, information

    coefficients = np.zeros(size)
    coefficients[0] = responses.family.null_intercept(responses.y, responses.offsets, rows.weights)
    value, gradient, information = evaluate(coefficients)
    step, unit = ridged_inverse(information) @ gradient, information[0, 0]
    for _ in range(0 if responses.family.is_linear else MAX_STEPS):
        if step @ gradient < SETTLED * unit:
            break
        trial = evaluate(coefficients + step)
        if trial[0] >= value - SETTLED * (abs(value) + unit):
            coefficients, (value, gradient, information) = coefficients + step, trial
            step = ridged_inverse(information) @ gradient
        else:
            step /= 3
    return OrdinaryFit(coefficients + step, step, information)

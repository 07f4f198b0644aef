"""The fit for a log or a logit link: corrected equations, eased where the rows cannot bear them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq

from skdsmle.core.weights import Weights
from skdsmle.measurement_error.regression.calibration import Calibration
from skdsmle.measurement_error.regression.equations.base import Root, solve_firmly
from skdsmle.measurement_error.regression.equations.corrected import CorrectedEquations
from skdsmle.measurement_error.regression.equations.precisions import trust_in_weights
from skdsmle.measurement_error.regression.ordinary import fit_ordinary
from skdsmle.measurement_error.regression.rows import Regressors
from skdsmle.solvers.solution import Solution

# Effective rows, at a reliability of 1/2, under which the corrected score has a long tail.
_ENOUGH_ROWS = 200
# Fuller's constant: so many rows' worth of the errors is left in, which offsets the upward bias of
# a ratio of moments that few rows carry.
_SPARED_ROWS = 8


@dataclass(frozen=True)
class CurvedCorrection:
    """How rows become equations. `share` of the errors is calibrated, and the rest corrected."""

    pilot: np.ndarray
    precisions: np.ndarray
    power: float
    share: float
    factor: float
    n_threads: int

    def equations(self, rows: Regressors) -> CorrectedEquations:
        rows = rows.with_errors_scaled(self.factor)
        if self.share:
            rows = Calibration.of(rows).applied(rows, self.share, self.pilot)
        return CorrectedEquations(rows, self.precisions, self.power, self.n_threads)

    def calibration_influences(self, rows: Regressors, root: Root) -> np.ndarray:
        """What each row adds to the root through the calibration, which the rows also estimate.

        That is a regression of the errors on the whitened design, with the known cross-moments.
        """
        coefficients = root.coefficients
        predicted = coefficients @ rows.lift @ Calibration.of(rows).predicted_errors
        terms = rows.lift @ rows.predictor_errors(coefficients)[0] - rows.design * predicted
        slopes = root.equations.row_slopes(coefficients)[0] * root.equations.weights @ rows.design.T
        return self.share / rows.weighting.total * root.inverse @ slopes @ terms


def solve_curved(
    rows: Regressors, least_share: float, n_threads: int
) -> tuple[Solution[Root], CurvedCorrection]:
    """Start from calibration. At least `least_share` of the errors stay calibrated."""
    calibration, family = Calibration.of(rows), rows.responses.family
    calibrated = calibration.applied(rows, 1.0, np.zeros(len(rows.design)))
    pilot = fit_ordinary(calibrated).coefficients
    reliabilities = np.ones(len(rows)) * calibration.reliabilities(rows.n_noisy)
    reliability = rows.weights @ reliabilities / rows.weighting.total
    power = tempering_power(rows.predictor(pilot), rows.weighting, reliability, family.most_power)
    factor = rows.dof_share(len(rows.design) - rows.n_noisy)
    if family.most_power:
        n_carrying = _effective_rows((1 - power) * rows.predictor(pilot), rows.weighting)
        factor /= 1 + _SPARED_ROWS * max(1 / n_carrying - 1 / rows.weighting.total, 0)
    correction = CurvedCorrection(
        pilot, reliabilities / reliability, power, least_share, factor, n_threads
    )

    def solved(correction: CurvedCorrection) -> tuple[Solution[Root], CurvedCorrection]:
        solution, share = solve_firmly(
            lambda share: replace(correction, share=share).equations(rows), pilot, least_share
        )
        return solution, replace(correction, share=share)

    solution, found = solved(correction)
    if rows.has_one_error:
        return solution, found
    unweighted = replace(found, precisions=np.ones(len(rows)), share=least_share).equations(rows)
    trust = trust_in_weights(solution.estimate, unweighted)
    if trust == 1:
        return solution, found
    return solved(replace(correction, precisions=correction.precisions**trust))


def tempering_power(
    predictor: np.ndarray, weighting: Weights, reliability: float, most: float
) -> float:
    """The least power of the mean by which to weight rows down, for enough of them to count.

    Under a log link a few rows with large means carry the fit, and their errors with them. Weights
    leave it unbiased if the mean is right, and else change what it estimates, so they must vanish
    as rows are added.
    """
    enough = _ENOUGH_ROWS * ((1 - reliability) / reliability) ** 2

    def surplus(power: float) -> float:
        return _effective_rows((1 - power) * predictor, weighting) - enough

    if not most or surplus(0.0) >= 0:
        return 0.0
    return most if surplus(most) <= 0 else float(brentq(surplus, 0.0, most, xtol=1e-8))


def _effective_rows(log_sizes: np.ndarray, weighting: Weights) -> float:
    """Kish's count, for rows of these sizes."""
    sizes = np.exp(log_sizes - log_sizes.max())
    return float((weighting.values @ sizes) ** 2 / (weighting.squares @ sizes**2))

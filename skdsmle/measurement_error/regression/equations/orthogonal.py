"""The fit for a linear mean when all of y's variance is stated: York's, and so Deming's."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from skdsmle.core.stacks import weighted_mean
from skdsmle.measurement_error.regression.equations.base import Equations, Linearisation, Root
from skdsmle.measurement_error.regression.equations.precisions import inverse_variances
from skdsmle.measurement_error.regression.rows import Regressors


@dataclass(frozen=True)
class OrthogonalEquations(Equations):
    """The gradient of the sum of squared residuals, each over its variance at those slopes."""

    rows: Regressors
    precisions: np.ndarray
    scatter: float

    def terms(self, coefficients: np.ndarray) -> np.ndarray:
        _, scores, spread = self._at(coefficients)
        return (self.rows.design + spread * scores) * scores

    def row_slopes(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        precisions, scores, spread = self._at(coefficients)
        return precisions * (self.rows.design + 2 * spread * scores), self.rows.design

    def root(self, start: np.ndarray) -> Root:
        def standardised(coefficients: np.ndarray) -> np.ndarray:
            precisions, scores, _ = self._at(coefficients)
            return scores * np.sqrt(self.weights / precisions)

        def jacobian(coefficients: np.ndarray) -> np.ndarray:
            precisions, scores, spread = self._at(coefficients)
            return -((self.rows.design + spread * scores) * np.sqrt(self.weights * precisions)).T

        found = least_squares(standardised, start, jacobian, method="lm", xtol=1e-13, ftol=1e-15).x
        return Root(self, found, self.linearised(found))

    def _parts(self, coefficients: np.ndarray) -> Iterable[Linearisation]:
        rows, (precisions, scores, spread) = self.rows, self._at(coefficients)
        slopes, weights = rows.design + 2 * spread * scores, self.weights
        errors = (weights @ scores**2) * weighted_mean(rows.errors, weights * scores**2 + 1e-300)
        yield Linearisation(
            self.terms(coefficients) @ weights,
            slopes * (weights * precisions) @ slopes.T - rows.lift @ errors @ rows.lift.T,
            rows.design * (weights * precisions) @ rows.design.T,
        )

    def _at(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The residuals' precisions, the two's products, and half the variances' gradient."""
        rows = self.rows
        covariances, variances = rows.predictor_errors(coefficients)
        precisions = inverse_variances(variances + rows.responses.variances, self.scatter, least=0)
        scores = precisions * (rows.responses.y - rows.predictor(coefficients))
        return precisions, scores, rows.lift @ covariances

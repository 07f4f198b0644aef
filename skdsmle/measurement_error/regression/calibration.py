"""Regression calibration: the best linear prediction of true points from noisy ones."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skdsmle.core.stacks import invert, times
from skdsmle.distributions.noisy import Marginal
from skdsmle.measurement_error.components.points import NoisyPoints, matched_normal
from skdsmle.measurement_error.regression.rows import Regressors


@dataclass(frozen=True)
class Calibration:
    """Each row's predicted error, and the matrix that gives it from the row's deviation."""

    predicted_errors: np.ndarray
    gains: np.ndarray

    @classmethod
    def of(cls, rows: NoisyPoints) -> Self:
        marginal = Marginal.of(matched_normal(rows), rows.points, rows.errors)
        gains = np.einsum("abi,bci->aci", rows.errors, marginal.precisions[:, :, 0])
        return cls(times(rows.errors, marginal.mean_scores[:, 0]), gains)

    def reliabilities(self, n_noisy: int) -> np.ndarray:
        """Each row's Var(x | z) / Var(w | z), as a geometric mean over the noisy directions."""
        retained = np.eye(n_noisy)[..., None] - self.gains[:n_noisy, :n_noisy]
        return np.exp(invert(retained)[1] / n_noisy)

    def applied(self, rows: Regressors, share: float, pilot: np.ndarray) -> Regressors:
        """Calibrate away this share of the errors. The rows that result have the rest.

        For normal covariates, a moved point is then a hidden point plus the remaining error, and
        the true one is that hidden point plus independent noise. The coefficients `pilot` turn
        the noise into an offset, where the link needs one.
        """
        if not share:
            return rows
        explained = np.einsum("abi,bci->aci", self.gains, rows.errors)
        unexplained = replace(rows, errors=share * (rows.errors - explained))
        offsets = rows.responses.family.calibration_offset(unexplained.predictor_errors(pilot)[1])
        moves = -share * self.predicted_errors
        return replace(
            rows,
            points=rows.points + moves,
            errors=(1 - share) * (rows.errors - share * explained),
            design=rows.design + rows.lift @ moves,
            responses=replace(rows.responses, offsets=rows.responses.offsets + offsets),
        )

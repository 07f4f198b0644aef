"""Regression calibration: the best linear prediction of true points from noisy ones."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skdsmle.core.stacks import invert, times, weighted_mean
from skdsmle.distributions.mixture import FactoredMixture
from skdsmle.distributions.noisy import Marginal
from skdsmle.measurement_error.regression.rows import NoisyPoints, Regressors

_LEAST_RELIABILITY = 0.1  # in any direction, so that the prediction never becomes a constant
_REWEIGHTINGS = 3  # each takes the square root of what a huge error had added


def matched_normal(rows: NoisyPoints) -> FactoredMixture:
    """One component with the true points' mean and covariance, by the method of moments."""
    mean, observed, noise = _moments(rows, rows.weights)
    for _ in range(0 if rows.has_one_error else _REWEIGHTINGS):
        # A row's square has a variance that grows as the square of its total variance.
        totals = 1 + np.einsum("ab,abi->i", np.linalg.inv(observed), rows.errors)
        mean, observed, noise = _moments(rows, rows.weights / totals**2)
    root = np.linalg.cholesky(observed)
    inverse = np.linalg.inv(root)
    shares, axes = np.linalg.eigh(inverse @ noise @ inverse.T)
    factor = root @ axes * np.sqrt(np.maximum(1 - shares, _LEAST_RELIABILITY))
    return FactoredMixture.from_roots(np.ones(1), mean[None], triangular_root(factor)[None])


def _moments(rows: NoisyPoints, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    shares = weights / weights.sum()
    mean = rows.points @ shares
    centred = rows.points - mean[:, None]
    observed = centred * shares @ centred.T
    observed += 1e-10 * np.diag(np.diag(observed) + 1e-100)
    return mean, observed, weighted_mean(rows.errors, weights)


def triangular_root(factor: np.ndarray) -> np.ndarray:
    """A lower triangular root of factor @ factor.T, which may be singular."""
    return np.asarray(np.linalg.qr(factor.T, mode="r")).T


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

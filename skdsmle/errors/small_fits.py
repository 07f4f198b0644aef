"""The least-squares and logistic fits from which a validation study's errors are estimated."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from skdsmle.inference.sandwich import MOST_LEVERAGE
from skdsmle.solvers.quasi_newton import maximise

# The precision of a prior on standardised log odds, which keeps them finite for a perfect test.
_RIDGE = 0.01
_DEPENDENT = 1e-11  # eigenvalues of a moment matrix that are rounding
_TOL, _MAX_ITER = 1e-10, 500


@dataclass(frozen=True)
class Standardiser:
    """A constant column becomes zeros."""

    means: np.ndarray
    sds: np.ndarray

    @classmethod
    def of(cls, columns: np.ndarray, weights: np.ndarray) -> Self:
        columns, weights = columns[weights > 0], weights[weights > 0]
        means = weights @ columns / weights.sum()
        sds = np.sqrt(weights @ (columns - means) ** 2 / weights.sum())
        return cls(means, np.where(np.ptp(columns, axis=0) > 0, sds, np.inf))

    def design(self, columns: np.ndarray) -> np.ndarray:
        """A constant, and then the standardised columns. A gap becomes zero."""
        return np.c_[np.ones(len(columns)), np.nan_to_num((columns - self.means) / self.sds)]

    def on_raw_columns(self, coefficients: np.ndarray) -> np.ndarray:
        """Convert coefficients of the `design`, which has a row of them for each column."""
        slopes = coefficients[1:] / self.sds[:, None]
        return np.vstack([coefficients[0] - self.means @ slopes, slopes])


@dataclass(frozen=True)
class LeastSquares:
    """A column of coefficients for each target, and the residuals' covariance."""

    coefficients: np.ndarray
    covariance: np.ndarray

    @classmethod
    def fit(
        cls, design: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """Also return each row's influence on `pack()`."""
        moments = design.T * weights @ design
        inverse = np.linalg.pinv(moments, rtol=_DEPENDENT, hermitian=True)
        coefficients = inverse @ (design.T * weights @ targets)
        share = max(1 - np.trace(inverse @ moments) / weights.sum(), 1 / weights.sum())
        residuals = (targets - design @ coefficients).T * (weights > 0) / np.sqrt(share)
        products = residuals[:, None] * residuals
        covariance = products @ weights / weights.sum()
        changes = inverse @ design.T
        on_coefficients = _left_out(changes, design, weights)[:, None] * residuals * np.sqrt(share)
        on_covariance = (products - covariance[..., None]) * (weights > 0) / weights.sum()
        influences = np.vstack(
            [on_coefficients.reshape(-1, len(weights)), on_covariance.reshape(-1, len(weights))]
        )
        return cls(coefficients, covariance), influences

    def pack(self) -> np.ndarray:
        return np.r_[self.coefficients.ravel(), self.covariance.ravel()]

    def unpack(self, vector: np.ndarray) -> "LeastSquares":
        coefficients, covariance = np.split(vector, [self.coefficients.size])
        covariance = covariance.reshape(self.covariance.shape)
        return LeastSquares(
            coefficients.reshape(self.coefficients.shape), (covariance + covariance.T) / 2
        )


@dataclass(frozen=True)
class Chances:
    """A logistic model for a 0/1 variable that may be unseen.

    `evidence` has two rows: the chance of what was seen if the variable is 0, and if it is 1.
    """

    design: np.ndarray
    evidence: np.ndarray
    weights: np.ndarray

    @classmethod
    def seen(cls, design: np.ndarray, is_one: np.ndarray, weights: np.ndarray) -> Self:
        return cls(design, np.array([~is_one, is_one], dtype=np.float64), weights)

    def fit(self) -> np.ndarray:
        start = np.zeros(self.design.shape[1])
        return maximise(self.total, self.information, start, _TOL, _MAX_ITER).estimate

    def total(self, coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        """The penalised log-likelihood, and its gradient."""
        before, after, likelihoods = self._chances(coefficients)
        value = self.weights @ np.log(likelihoods) - _RIDGE * coefficients @ coefficients / 2
        return value, self.weights * (after - before) @ self.design - _RIDGE * coefficients

    def information(self, coefficients: np.ndarray) -> np.ndarray:
        """The expected information, as far as the rows show it."""
        sizes = self.weights * self._row_information(coefficients)
        return self.design.T * sizes @ self.design + _RIDGE * np.eye(len(coefficients))

    def influences(self, coefficients: np.ndarray) -> np.ndarray:
        before, after, _ = self._chances(coefficients)
        changes = np.linalg.solve(self.information(coefficients), self.design.T)
        slopes = self.design * self._row_information(coefficients)[:, None]
        return _left_out(changes, slopes, self.weights) * (after - before) * (self.weights > 0)

    def _row_information(self, coefficients: np.ndarray) -> np.ndarray:
        before, after, _ = self._chances(coefficients)
        is_seen = self.evidence.min(axis=0) == 0
        return np.where(is_seen, before * (1 - before), (after - before) ** 2)

    def _chances(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's chance of a 1 before and after its evidence, and that of the evidence."""
        log_odds = self.design @ coefficients
        before = expit(log_odds)
        likelihoods = self.evidence[1] * before + self.evidence[0] * expit(-log_odds) + 1e-300
        return before, self.evidence[1] * before / likelihoods, likelihoods


def _left_out(changes: np.ndarray, slopes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Turn the `changes` that the rows' residuals make into those of leaving out one copy."""
    leverages = np.einsum("ai,ia->i", changes, slopes) * np.minimum(weights, 1)
    return changes / (1 - np.minimum(leverages, MOST_LEVERAGE))

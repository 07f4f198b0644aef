"""Least squares on some of the rows, which may leave some coefficients undetermined."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from skdsmle.core.floats import TINY
from skdsmle.core.rows import slices
from skdsmle.core.weights import Weights

_FLAT = 1e-13  # the share of the largest information under which a direction has none
LEAST_SLACK = 1e-8  # of 1 less a leverage, for a row that is fitted exactly


@dataclass(frozen=True)
class Line:
    """A fit, and how every row lies from it.

    `root @ root.T` is the inverse information, and the columns of `undetermined` are directions
    that have none. `spreads` are the residuals' sds over `sd`: under 1 for a row in the fit, which
    draws the line to itself, and over 1 for a row outside, which meets the line's error too.
    """

    coefficients: np.ndarray
    sd: float
    root: np.ndarray
    undetermined: np.ndarray
    log_information: float
    residuals: np.ndarray
    spreads: np.ndarray

    @cached_property
    def scores(self) -> np.ndarray:
        """The standardised residuals."""
        return self.residuals / (self.sd * self.spreads)

    @cached_property
    def remoteness(self) -> np.ndarray:
        """The variance at each row of the line through the others, over that of the noise."""
        return np.maximum(self.spreads, 1 / self.spreads) ** 2 - 1


@dataclass(frozen=True)
class LinearRows:
    """A design, with a column for each row, and y. No variance is taken as under `rounding`."""

    design: np.ndarray
    y: np.ndarray
    weighting: Weights
    rounding: float

    def __getitem__(self, rows: np.ndarray) -> Self:
        design, y = self.design.take(rows, axis=1), self.y[rows]
        return replace(self, design=design, y=y, weighting=self.weighting[rows])

    @property
    def weights(self) -> np.ndarray:
        return self.weighting.values

    def information(self, weights: np.ndarray) -> np.ndarray:
        """The weighted sum of the design's outer products."""
        total = np.zeros((len(self.design),) * 2)
        for block in slices(len(self.y), len(total)):
            total += (self.design[:, block] * weights[block]) @ self.design[:, block].T
        return total

    def reaches(self, root: np.ndarray) -> np.ndarray:
        """The variance of the line at each row, over that of the noise."""
        reaches = np.empty(len(self.y))
        for block in slices(len(self.y), len(root)):
            whitened = root.T @ self.design[:, block]
            reaches[block] = np.einsum("ij,ij->j", whitened, whitened)
        return reaches

    def variance(self, residuals: np.ndarray, trust: np.ndarray) -> float:
        weights = self.weights * trust
        spare = weights.sum() - len(self.design)
        return float((weights * residuals) @ residuals / spare) if spare > 0 else 0.0

    def sd(self, residuals: np.ndarray, trust: np.ndarray) -> float:
        return float(np.sqrt(max(self.variance(residuals, trust), self.rounding)))

    @cached_property
    def plain(self) -> np.ndarray:
        """The coefficients from all the rows."""
        root = factor(self.information(self.weights))[0]
        return root @ (self.design @ (self.weights * self.y) @ root)

    def line(self, trust: np.ndarray, start: np.ndarray) -> Line:
        """Weighted least squares. What the trusted rows leave open stays as in `start`."""
        weights = self.weights * trust
        root, undetermined, log_information = factor(self.information(weights))
        coefficients = start if undetermined.size else 0 * start
        residuals = self.y - coefficients @ self.design
        for _ in range(2):  # the second step recovers the digits that the normal equations lose
            coefficients = coefficients + root @ (self.design @ (weights * residuals) @ root)
            residuals = self.y - coefficients @ self.design
        reaches = self.reaches(root)
        own = trust * self.weighting.squares / self.weights  # of one copy of the row
        slack = np.maximum(1 - own * reaches, LEAST_SLACK)
        spreads = np.sqrt(np.where(trust > 0, slack, 1 + reaches))
        sd = self.sd(residuals, trust)
        return Line(coefficients, sd, root, undetermined, log_information, residuals, spreads)

    def carried(self, line: Line) -> Line:
        """A fit to other rows, as these rows see it."""
        residuals = self.y - line.coefficients @ self.design
        return replace(line, residuals=residuals, spreads=np.sqrt(1 + self.reaches(line.root)))


def factor(information: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """A root of the inverse, the directions without information, and the log determinant."""
    units = np.sqrt(np.diag(information)) + np.sqrt(TINY)
    values, vectors = np.linalg.eigh(information / units / units[:, None])
    known, units = values > _FLAT * values[-1], np.where(np.diag(information) > 0, units, 1)
    vectors /= units[:, None]
    log_determinant = np.log(values[known]).sum() + 2 * np.log(units).sum()
    return vectors[:, known] / np.sqrt(values[known]), vectors[:, ~known], float(log_determinant)

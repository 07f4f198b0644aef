"""The weighted likelihood: least squares, with each row trusted as its residual's density earns."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter1d

from skdsmle.core.floats import TINY
from skdsmle.disparity.options import FitOptions
from skdsmle.disparity.regression.least_squares import Line, LinearRows
from skdsmle.disparity.regression.screening import Screened
from skdsmle.disparity.roots import is_misled
from skdsmle.distributions.normal import normal_log_density
from skdsmle.solvers.fixed_point import Update
from skdsmle.solvers.solution import Solution

_REACH, _WIDTH = 12.0, 0.04  # of the grid and of a cell, in sds of the smoothed model
_NODES = np.linspace(-_REACH, _REACH, round(2 * _REACH / _WIDTH) + 1)
_KERNEL_REACH = 6  # in its own sds


@dataclass(frozen=True)
class ResidualDensity:
    """The log ratio of standardised residuals to the normal, both smoothed by one kernel."""

    log_ratios: np.ndarray
    unit: float

    @classmethod
    def of(cls, scores: np.ndarray, weights: np.ndarray, kernel_variance: float) -> Self:
        unit = float(np.sqrt(1 + kernel_variance))
        cells, shares = _locate(scores / unit)
        upper = np.bincount(cells, weights * shares, len(_NODES))
        masses = np.bincount(cells, weights, len(_NODES)) - upper + np.roll(upper, 1)
        width = max(np.sqrt(kernel_variance) / unit / _WIDTH, 1)
        density = gaussian_filter1d(masses, width, truncate=_KERNEL_REACH) / masses.sum() / _WIDTH
        return cls(np.log(np.maximum(density, TINY)) - normal_log_density(_NODES**2, 0.0), unit)

    def at(self, table: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Interpolate a function of the log ratios."""
        cells, shares = _locate(scores / self.unit)
        return table[cells] + np.diff(table)[cells] * shares


def _locate(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The node under each point, and the share of the way to the next."""
    places = np.clip((points + _REACH) / _WIDTH, 0, len(_NODES) - 1 - 1e-9)
    cells = places.astype(np.intp)
    return cells, places - cells


@dataclass(frozen=True)
class Trust:
    """The trust in each row, and as a `table` on the nodes of `density` where it is not 0 or 1."""

    line: Line
    of_rows: np.ndarray
    density: ResidualDensity | None = None
    table: np.ndarray | None = None

    def at(self, scores: np.ndarray) -> np.ndarray | float:
        if self.density is None or self.table is None:
            return 1.0
        return self.density.at(self.table, scores)


def weighted_likelihood(
    rows: LinearRows, verdict: Screened, kernel_variance: float, options: FitOptions
) -> Solution[Trust]:
    """Reweight the rows that are kept, unless `options.refits` and their own fit is not misled."""
    line, kept = verdict.fit, verdict.kept
    total = float(rows.weights @ kept)
    for n_iter in range(1, options.max_iter + 1):
        scores = line.scores
        density = ResidualDensity.of(scores, rows.weights * kept, kernel_variance / line.sd**2)
        table = options.disparity.weights(density.log_ratios)
        trust = density.at(table, scores) * kept
        # Steps under the information of all the kept rows are short, so they cannot overshoot.
        shift = rows.design @ (rows.weights * trust * line.residuals) @ line.root
        sd = rows.sd(line.residuals, trust)
        step = np.r_[shift / np.sqrt(total) / line.sd, np.sqrt(2) * np.log(sd / line.sd)][None]
        update = Update(0 * step, np.zeros(1), step, step)
        if n_iter == 1 and options.refits and not is_misled(update, total):
            return Solution(Trust(line, kept.astype(np.float64)), np.nan, 0.0, 1, True)
        coefficients = line.coefficients + line.root @ shift
        residuals = rows.y - coefficients @ rows.design
        line = replace(line, coefficients=coefficients, sd=sd, residuals=residuals)
        if (gain := float(np.vdot(step, step)) / 2) < options.tol:
            break
    line = rows.line(trust, line.coefficients)
    return Solution(Trust(line, trust, density, table), np.nan, gain, n_iter, gain < options.tol)

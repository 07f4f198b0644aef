"""A regression, with the work on its data that does not depend on h."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from skdsmle.core.columns import Columns, check_spread
from skdsmle.core.floats import TINY
from skdsmle.core.rows import SAMPLE_SIZE, Rows
from skdsmle.core.weights import Weights
from skdsmle.disparity.normal.starts import standardise
from skdsmle.disparity.options import FitOptions
from skdsmle.disparity.regression.design import Design
from skdsmle.disparity.regression.least_squares import LinearRows
from skdsmle.disparity.regression.screening import Screened, screen
from skdsmle.disparity.regression.weighted_likelihood import Trust, weighted_likelihood
from skdsmle.smoothing.kernel import Kernel, Scale
from skdsmle.smoothing.rounding import fine_step, lattice_step
from skdsmle.solvers.solution import Solution

MAX_COEFFICIENTS = 500
_H = 0.2  # as for one normal column
_QUANTILES = 160  # of the residuals, which stand for them all in `sdof_`
_FARTHEST = 1e9  # sds, at which a residual still has a square
_EXACT = 1e-10, 1e-15  # a residual under these shares of y's spread and of its size is rounding


@dataclass(frozen=True)
class RegressionModel:
    """`rows` are the distinct rows `index` of `X` and `y`, with y as `(y - centre) / unit`.

    `labels` place each of the user's rows among them, and are -1 for a row without weight.
    """

    X: np.ndarray
    y: np.ndarray
    index: np.ndarray
    labels: np.ndarray
    design: Design
    rows: LinearRows
    centre: float
    unit: float
    options: FitOptions

    @classmethod
    def of(
        cls,
        X: np.ndarray,
        y: np.ndarray,
        weights: Weights,
        names: Sequence[str],
        fit_intercept: bool,
        options: FitOptions,
    ) -> Self:
        if not names:
            raise ValueError("X is constant: each column has one level, so there is no covariate.")
        if len(names) > MAX_COEFFICIENTS:
            raise ValueError(
                f"DSRobustRegressor serves at most {MAX_COEFFICIENTS} covariates, counting each "
                f"dummy; X gives {len(names)}."
            )
        labels, used = np.full(len(y), -1), weights.values > 0
        if not used.all():
            X, y, weights = X[used], y[used], weights[used]
        joint, labels[used] = Rows.labelled(np.c_[X, y], weights.values)
        weights = weights.summed(labels[used], len(joint))
        check_spread(joint, [*names, "y"])
        covariates, response = (
            replace(joint, X=own, low=joint.low[part], high=joint.high[part])
            for own, part in [(X, slice(-1)), (y[:, None], slice(-1, None))]
        )
        index, span = joint.index, (joint.high - joint.low)[-1] or abs(y[0]) or 1.0
        del joint  # its copy of X makes room for the design
        design = Design.of(covariates, fit_intercept)
        centre, unit = (own.item() for own in standardise(response.sample.values().T, span))
        rounding = (_step(response.sample) / unit) ** 2 / 12
        rounding += (_EXACT[0] + _EXACT[1] * abs(centre) / unit) ** 2
        centre *= fit_intercept
        rows = LinearRows(
            design(covariates.X, index), (y[index] - centre) / unit, weights, rounding
        )
        return cls(X, y, index, labels, design, rows, centre, unit, options)

    @cached_property
    def whole(self) -> Screened:
        return Screened.all_kept(self.rows)

    @cached_property
    def verdict(self) -> Screened:
        if not self.options.disparity.is_robust:
            return self.whole
        return screen(self.rows, self._users_rows)

    @cached_property
    def scale(self) -> Scale:
        """That of the residuals, which are what the kernel smooths."""
        line, (picks, weights) = self.verdict.fit, self.rows.weighting.thinned(SAMPLE_SIZE)
        order = np.argsort(line.residuals[picks])
        places, weights = weights[order].thinned(_QUANTILES)
        residuals = np.clip(line.residuals[picks[order[places]]] / line.sd, -_FARTHEST, _FARTHEST)
        rows = Rows.in_order(residuals[:, None] * line.sd * self.unit, weights.values)
        local, floor = np.array([line.sd**2, 3 * self.rows.rounding]) * self.unit**2 + TINY
        return Scale(rows, Columns.all_kept(1), "full", np.array([[local]]), np.array([floor]))

    def fit(
        self, h: float | None, kernel_scale: str | ArrayLike
    ) -> tuple[Kernel | None, Screened, Solution[Trust]]:
        options = self.options.at(h, with_errors=True)
        if h is None:
            h = options.automatic_h(_H, 1, self.rows.weighting.total)
            h = self.scale.equivalent_h(h, kernel_scale)
        kernel = self.scale.kernel_or_none(h, kernel_scale)
        verdict = self.verdict if kernel else self.whole
        if kernel is None or options.disparity.is_likelihood:
            trust = Trust(verdict.fit, np.ones(len(self.index)))
            return kernel, verdict, Solution(trust, np.nan, 0.0, 1, True)
        variance = kernel.covariance.item() / self.unit**2
        return kernel, verdict, weighted_likelihood(self.rows, verdict, variance, options)

    def _users_rows(self, places: np.ndarray | slice) -> np.ndarray:
        return np.c_[self.X[self.index[places]], self.y[self.index[places]]]

    def in_users_units(self, coefficients: np.ndarray) -> np.ndarray:
        """The intercept, and the slopes."""
        level, *slopes = self.unit * coefficients @ self.design.matrix
        return np.r_[self.centre + level - self.design.origin @ slopes, slopes]

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """From the distinct rows to the user's. A row without weight gets 0."""
        return np.r_[values, 0][self.labels]


def _step(column: Rows) -> float:
    """The step to which nearly all the values are rounded, or 0."""
    levels, labels = np.unique(column.values(), return_inverse=True)
    if len(levels) == 2:
        return float(np.ptp(levels))
    counts = np.bincount(labels.ravel(), column.weights)
    return lattice_step(levels, counts) or fine_step(column.values())

"""A family for each column, with the work on the data that does not depend on h."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from skdsmle.core.columns import Columns, check_spread
from skdsmle.core.rows import Rows
from skdsmle.core.weights import Weights
from skdsmle.disparity.options import FitOptions
from skdsmle.disparity.roots import RobustEstimate
from skdsmle.disparity.univariate.cells import Column
from skdsmle.disparity.univariate.fit import fit_column
from skdsmle.disparity.univariate.starts import family_starts
from skdsmle.distributions.families import Family
from skdsmle.smoothing.kernel import Kernel, Scale
from skdsmle.solvers.solution import Solution

# The automatic h. On a log scale, outliers many sd above the mean lie just past the tail.
_H = 0.1
_LOG_SCALE_H = 0.04

# A misfit may be outliers that the kernel has blended in, so it is followed by a narrower fit.
_CHANCE = 25  # over n; chance alone gives a disparity of about 6 / n
_LEAST_MISFIT = 0.01  # a smaller one is no more than any real data show
_NARROWING = 4
_LOG_SCALE_NARROWING = 60
_ROWS_PER_NARROWING = 10  # with fewer the density would be too ragged


@dataclass(frozen=True)
class ColumnModel:
    X: np.ndarray
    weights: Weights
    rows: Rows
    scale: Scale
    options: FitOptions
    columns: list[Column]
    starts: list[np.ndarray]

    @classmethod
    def of(
        cls,
        X: np.ndarray,
        weights: Weights,
        families: Sequence[Family],
        names: Sequence[str],
        options: FitOptions,
    ) -> Self:
        by_column = [
            Rows.from_array(np.ascontiguousarray(own[:, None]), weights.values) for own in X.T
        ]
        columns = [Column.from_rows(*each) for each in zip(by_column, families, names, strict=True)]
        # The kernel's scale is judged on a sample, which stands for all the rows.
        rows = by_column[0] if len(columns) == 1 else Rows.from_array(X, weights.values)
        sample = rows.sample
        points = np.transpose(
            [
                column.on_kernel_scale(own)
                for column, own in zip(columns, sample.values().T, strict=True)
            ]
        )
        on_scale = Rows.from_array(
            np.ascontiguousarray(points), sample.weights * (rows.total / sample.total)
        )
        check_spread(on_scale, names)
        centres, spreads = np.transpose([column.centre_and_spread for column in columns])
        every = np.arange(len(columns))
        kept = Columns(every, every[:0], centres, np.zeros((len(every), 0)))
        scale = Scale(on_scale, kept, "diag", spreads**2, np.zeros(len(every)))
        return cls(
            X, weights, rows, scale, options, columns, [family_starts(column) for column in columns]
        )

    @property
    def steps(self) -> np.ndarray:
        """The step to which each continuous column was rounded, or 0."""
        return np.array([0 if column.family.discrete else column.step for column in self.columns])

    def fit(
        self, h: float | None, kernel_scale: str | ArrayLike
    ) -> tuple[Kernel | None, list[Solution[RobustEstimate]]]:
        if h is not None:
            return self._fit_at(h, kernel_scale)
        n_rows, transformed = self.scale.rows.total, self.columns[0].family.transformed
        wide = _LOG_SCALE_H if transformed else _H
        h = self.scale.equivalent_h(self.options.automatic_h(wide, 1, n_rows), kernel_scale)
        kernel, solutions = self._fit_at(h, kernel_scale)
        misfit = max(-solution.objective for solution in solutions)
        if kernel and self.options.smooths_model and misfit > max(_CHANCE / n_rows, _LEAST_MISFIT):
            most = _LOG_SCALE_NARROWING if transformed else _NARROWING
            return self._fit_at(h / np.clip(n_rows / _ROWS_PER_NARROWING, 1, most), kernel_scale)
        return kernel, solutions

    def _fit_at(
        self, h: float, kernel_scale: str | ArrayLike
    ) -> tuple[Kernel | None, list[Solution[RobustEstimate]]]:
        family, scale = self.columns[0].family, self.scale
        kernel = scale.kernel_or_none(0 if family.discrete else h, kernel_scale)
        options = self.options if kernel or family.discrete else self.options.for_likelihood()
        sds = kernel.root if kernel else np.zeros(len(self.columns))
        return kernel, [
            fit_column(column, starts, values, self.weights, sd, options)
            for column, starts, values, sd in zip(
                self.columns, self.starts, self.X.T, sds, strict=True
            )
        ]

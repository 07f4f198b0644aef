"""A multivariate normal, with the work on its data that does not depend on h."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from skdsmle.core.columns import check_spread, find_columns
from skdsmle.core.rows import Rows
from skdsmle.core.weights import Weights
from skdsmle.disparity.heaps import refuse_heap
from skdsmle.disparity.normal.fit import FixedMoments, fit_normal, integrates
from skdsmle.disparity.normal.starts import CLEAN_SHARE, Starts, normal_starts
from skdsmle.disparity.options import FitOptions
from skdsmle.disparity.roots import RobustEstimate
from skdsmle.distributions.families import Family
from skdsmle.smoothing.kernel import Kernel, Scale
from skdsmle.smoothing.rounding import fine_step, rounding_variance
from skdsmle.solvers.solution import Solution

MAX_NORMAL_COLUMNS = 500
# The automatic h grows with the columns, so that a row keeps neighbours under the kernel.
_H_PER_COLUMN = 0.12
_LEAST_H = 0.2
_NARROWING = 0.4  # where outliers are evident: it costs a little efficiency, and they pull less
_ROWS_TO_NARROW = 50  # for each column; with fewer the density would be too ragged
# A start has shrunk onto a heap if this share of the rows within so many sds lie within one.
_SHRUNK = 0.8
_NEAR = 5


@dataclass(frozen=True)
class NormalModel:
    X: np.ndarray
    weights: Weights
    scale: Scale
    options: FitOptions
    starts: Starts
    fixed: FixedMoments
    names: Sequence[str]

    @classmethod
    def of(
        cls,
        X: np.ndarray,
        weights: Weights,
        families: Sequence[Family],
        names: Sequence[str],
        options: FitOptions,
    ) -> Self:
        if X.shape[1] > MAX_NORMAL_COLUMNS:
            raise ValueError(
                f"distribution='normal' serves at most {MAX_NORMAL_COLUMNS} columns, and X has "
                f"{X.shape[1]}. Use 'norm', which fits each column alone."
            )
        fixed = _fixed_moments(families)
        rows = Rows.from_array(X, weights.values)
        check_spread(rows, names)
        columns = find_columns(
            rows, drop_constant=fixed.mean is None, drop_collinear=fixed.mean is None
        )
        # Even a fine rounding matters where it is all that keeps columns from adding up.
        steps = np.array([fine_step(column) for column in rows.sample.values().T])
        rounding = np.maximum(rounding_variance(rows, hide_heaps=False), steps**2 / 4)
        starts = normal_starts(rows, columns.kept, rounding[columns.kept])
        scale = Scale.from_local(rows, columns, names, "full", starts.covariances[0], rounding)
        return cls(X, weights, scale, options, starts, fixed, names)

    @property
    def rows(self) -> Rows:
        return self.scale.rows

    @property
    def steps(self) -> np.ndarray:
        """The rounding that the model shares with the data: none, as the kernel hides it."""
        return np.zeros(self.X.shape[1])

    @property
    def ignores_h(self) -> bool:
        """Whether every positive h gives the same fit."""
        return not integrates(len(self.scale.local), self.rows.total, self.options)

    def fit(
        self, h: float | None, kernel_scale: str | ArrayLike, *, with_errors: bool
    ) -> tuple[Kernel | None, list[Solution[RobustEstimate]]]:
        scale, n_columns = self.scale, len(self.scale.local)
        options = self.options.at(h, with_errors=with_errors)
        if options.disparity.is_robust:
            self._refuse_heaps()
        if h is None:
            h, n_rows = max(_LEAST_H, _H_PER_COLUMN * n_columns), scale.rows.total
            if self.starts.share < CLEAN_SHARE and n_rows >= _ROWS_TO_NARROW * n_columns:
                h *= _NARROWING
            h = self.options.automatic_h(h, n_columns, n_rows)
            h = scale.equivalent_h(h, kernel_scale)
        kernel = scale.kernel_or_none(h, kernel_scale)
        solution = fit_normal(
            self.X, self.weights.values, scale, self.starts, kernel, self.fixed, options
        )
        return kernel, [solution]

    def _refuse_heaps(self) -> None:
        """Refuse a majority of ties that the start has shrunk onto. Coarse rounding is none."""
        sample, sds = self.rows.sample, np.sqrt(np.diag(self.starts.covariances[0]))
        values = sample.values()
        for column, sd, mean in zip(
            self.scale.columns.kept, sds, self.starts.means[0], strict=True
        ):
            gaps = np.abs(values[:, column] - mean)
            if (gaps < sd) @ sample.weights > _SHRUNK * ((gaps < _NEAR * sd) @ sample.weights):
                levels, labels = np.unique(values[:, column], return_inverse=True)
                if not (gaps >= sd).any() or np.median(gaps[gaps >= sd]) > _NEAR * sd:
                    refuse_heap(levels, np.bincount(labels, sample.weights), self.names[column])


def _fixed_moments(families: Sequence[Family]) -> FixedMoments:
    fixed, mean, covariance = families[0].fixed, None, None
    if "loc" in fixed:
        mean = np.array([family.fixed["loc"] for family in families], dtype=float)
    if "scale" in fixed:
        if len(families) > 1:
            raise ValueError(
                "fixed can hold the scale of 'normal' only for one column. Use 'norm', which fits "
                "each column alone."
            )
        covariance = np.array([[fixed["scale"] ** 2.0]])
    return FixedMoments(mean, covariance)

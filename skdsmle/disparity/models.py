"""The two kinds of model, each holding the work on its data that does not depend on h."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from skdsmle.core.columns import Columns, check_spread, find_columns
from skdsmle.core.rows import Rows
from skdsmle.disparity.disparities import Disparity
from skdsmle.disparity.normal.fit import Held, fit_normal
from skdsmle.disparity.normal.starts import Starts, normal_starts
from skdsmle.disparity.settings import Settings, Solution
from skdsmle.disparity.univariate.cells import Column
from skdsmle.disparity.univariate.fit import fit_column
from skdsmle.disparity.univariate.starts import family_starts
from skdsmle.distributions.families import Family
from skdsmle.smoothing.kernel import Kernel, Scale
from skdsmle.smoothing.rounding import rounding_variance

MAX_NORMAL_COLUMNS = 500


@dataclass(frozen=True)
class Fit:
    """One solution for the normal, or one for each column, with a covariance for each.

    That is the normal's own covariance, or else the sampling covariance of a column's vector.
    """

    kernel: Kernel | None
    disparity: Disparity
    solutions: list[Solution]
    covariances: np.ndarray


@dataclass(frozen=True)
class NormalModel:
    X: np.ndarray
    frequencies: np.ndarray
    scale: Scale
    settings: Settings
    starts: Starts
    held: Held

    @classmethod
    def of(
        cls,
        X: np.ndarray,
        frequencies: np.ndarray,
        families: Sequence[Family],
        names: Sequence[str],
        settings: Settings,
    ) -> Self:
        if X.shape[1] > MAX_NORMAL_COLUMNS:
            raise ValueError(
                f"distribution='normal' serves at most {MAX_NORMAL_COLUMNS} columns, and X has "
                f"{X.shape[1]}. Use 'norm', which fits each column alone."
            )
        held = _held(families)
        rows = Rows.from_array(X, frequencies)
        check_spread(rows, names)
        columns = find_columns(
            rows, drop_constant=held.mean is None, drop_collinear=held.mean is None
        )
        rounding = rounding_variance(rows, hide_heaps=False)
        starts = normal_starts(rows, columns.kept, rounding[columns.kept])
        scale = Scale.from_local(rows, columns, names, "full", starts.covariances[0], rounding)
        return cls(X, frequencies, scale, settings, starts, held)

    @property
    def steps(self) -> np.ndarray:
        """The rounding that the model shares with the data: none, as the kernel hides it."""
        return np.zeros(self.X.shape[1])

    def fit(self, h: float | None, kernel_scale: str | ArrayLike) -> Fit:
        scale, n_columns = self.scale, len(self.scale.local)
        if h is None:
            # A narrower kernel loses a little efficiency, and lets near outliers pull less.
            share = 0.4 if self.starts.share < 0.9 and scale.rows.total >= 50 * n_columns else 1
            h = self.settings.automatic_h(
                share * max(0.2, 0.12 * n_columns), n_columns, scale.rows.total
            )
            h = scale.equivalent_h(h, kernel_scale)
        kernel = scale.kernel_or_none(h, kernel_scale)
        settings = self.settings if kernel else self.settings.for_likelihood()
        solution, covariance = fit_normal(
            self.X, self.frequencies, scale, self.starts, kernel, self.held, settings
        )
        return Fit(kernel, settings.disparity, [solution], covariance)


@dataclass(frozen=True)
class ColumnModel:
    X: np.ndarray
    frequencies: np.ndarray
    scale: Scale
    settings: Settings
    columns: list[Column]
    starts: list[np.ndarray]

    @classmethod
    def of(
        cls,
        X: np.ndarray,
        frequencies: np.ndarray,
        families: Sequence[Family],
        names: Sequence[str],
        settings: Settings,
    ) -> Self:
        by_column = [
            Rows.from_array(np.ascontiguousarray(own[:, None]), frequencies) for own in X.T
        ]
        columns = [Column.from_rows(*each) for each in zip(by_column, families, names, strict=True)]
        # The kernel's scale is judged on a sample, which stands for all the rows.
        rows = by_column[0] if len(columns) == 1 else Rows.from_array(X, frequencies)
        sample = rows.sample
        points = np.transpose(
            [
                column.on_kernel_scale(own)
                for column, own in zip(columns, sample.values().T, strict=True)
            ]
        )
        rows = Rows.from_array(
            np.ascontiguousarray(points), sample.weights * (rows.total / sample.total)
        )
        check_spread(rows, names)
        centres, spreads = np.transpose([column.centre_and_spread for column in columns])
        every = np.arange(len(columns))
        kept = Columns(every, every[:0], centres, np.zeros((len(every), 0)))
        scale = Scale(rows, kept, "diag", spreads**2, np.zeros(len(every)))
        return cls(
            X, frequencies, scale, settings, columns, [family_starts(column) for column in columns]
        )

    @property
    def steps(self) -> np.ndarray:
        """The step to which each continuous column was rounded, or 0."""
        return np.array([0 if column.family.discrete else column.step for column in self.columns])

    def fit(self, h: float | None, kernel_scale: str | ArrayLike) -> Fit:
        if h is not None:
            return self._fit_at(h, kernel_scale)
        n_rows, transformed = self.scale.rows.total, self.columns[0].family.transformed
        wide = 0.04 if transformed else 0.1
        h = self.scale.equivalent_h(self.settings.automatic_h(wide, 1, n_rows), kernel_scale)
        fit = self._fit_at(h, kernel_scale)
        # On a log scale, outliers many sd above the mean lie just past the tail, where this kernel
        # would blend them in. Chance alone gives a disparity of about 6 / n.
        misfit = max(solution.roots[0].objective for solution in fit.solutions)
        if fit.kernel and self.settings.smooths_model and misfit > max(25 / n_rows, 0.01):
            return self._fit_at(h / np.clip(n_rows / 10, 1, 60 if transformed else 4), kernel_scale)
        return fit

    def _fit_at(self, h: float, kernel_scale: str | ArrayLike) -> Fit:
        family, scale = self.columns[0].family, self.scale
        kernel = scale.kernel_or_none(0 if family.discrete else h, kernel_scale)
        settings = self.settings if kernel or family.discrete else self.settings.for_likelihood()
        sds = kernel.root if kernel else np.zeros(len(self.columns))
        fits = [
            fit_column(column, starts, values, sd, settings)
            for column, starts, values, sd in zip(
                self.columns, self.starts, self.X.T, sds, strict=True
            )
        ]
        return Fit(
            kernel,
            settings.disparity,
            [solution for solution, _ in fits],
            np.array([covariance for _, covariance in fits]),
        )


def _held(families: Sequence[Family]) -> Held:
    held, first = Held(), families[0].held
    if "loc" in first:
        held = replace(
            held, mean=np.array([family.held["loc"] for family in families], dtype=float)
        )
    if "scale" in first and len(families) > 1:
        raise ValueError(
            "fixed can hold the scale of 'normal' only for one column. Use 'norm', which fits "
            "each column alone."
        )
    return (
        replace(held, covariance=np.array([[first["scale"] ** 2.0]])) if "scale" in first else held
    )

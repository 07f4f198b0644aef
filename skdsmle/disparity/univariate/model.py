"""A family for each column, with the work on the data that does not depend on h."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from skdsmle.core.columns import Columns, check_spread
from skdsmle.core.rows import Rows
from skdsmle.core.weights import Weights
from skdsmle.disparity.heaps import refuse_heap
from skdsmle.disparity.options import FitOptions
from skdsmle.disparity.roots import RobustEstimate
from skdsmle.disparity.univariate.column import Column
from skdsmle.disparity.univariate.fit import fit_censored, fit_column, fit_likelihood
from skdsmle.disparity.univariate.screening import Screening
from skdsmle.distributions.families import Family
from skdsmle.distributions.spans import Spans
from skdsmle.smoothing.kernel import Kernel, Scale
from skdsmle.solvers.solution import Solution

# The automatic h. On a log scale, outliers many sd above the mean lie just past the tail.
_H = 0.1
_LOG_SCALE_H = 0.04


@dataclass(frozen=True)
class ColumnModel:
    weights: Weights
    rows: Rows
    scale: Scale
    options: FitOptions
    screenings: list[Screening]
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
        if families[0].declared.is_circular:
            X = _unwrapped(X, weights.values)
        by_column = [
            Rows.from_array(np.ascontiguousarray(own[:, None]), weights.values) for own in X.T
        ]
        columns = [Column.from_rows(*each) for each in zip(by_column, families, names, strict=True)]
        rows = by_column[0] if len(columns) == 1 else Rows.from_array(X, weights.values)
        screenings = [
            Screening.of(column, values, weights, options)
            for column, values in zip(columns, X.T, strict=True)
        ]
        return cls(weights, rows, _scale(rows, columns, names), options, screenings, names)

    @classmethod
    def censored(
        cls, spans: Spans, weights: Weights, family: Family, name: str, options: FitOptions
    ) -> Self:
        spans = spans.within(family.support, family.discrete)
        _check_censored(spans[weights.values > 0], family, name)
        rows = Rows.from_array(np.clip(spans.values, *family.support)[:, None], weights.values)
        column = Column.from_rows(rows, family, name)
        screening = Screening.censored(column, spans, weights, options)
        return cls(weights, rows, _scale(rows, [column], [name]), options, [screening], [name])

    @property
    def columns(self) -> list[Column]:
        return [screening.column for screening in self.screenings]

    @property
    def steps(self) -> np.ndarray:
        """The step to which each continuous column was rounded, or 0."""
        return np.array([0 if column.family.discrete else column.step for column in self.columns])

    @property
    def ignores_h(self) -> bool:
        """Whether every positive h gives the same fit."""
        return self.screenings[0].labels is not None or self.columns[0].family.discrete

    def fit(
        self, h: float | None, kernel_scale: str | ArrayLike, *, with_errors: bool
    ) -> tuple[Kernel | None, list[Solution[RobustEstimate]]]:
        family, scale = self.columns[0].family, self.scale
        options = self.options.at(h, with_errors=with_errors)
        if h is None:
            wide = _LOG_SCALE_H if family.transformed else _H
            h = scale.equivalent_h(options.automatic_h(wide, 1, scale.rows.total), kernel_scale)
        kernel = scale.kernel_or_none(0 if family.discrete else h, kernel_scale)
        if not h or (self.ignores_h and not options.disparity.is_robust):
            return kernel, [fit_likelihood(own, options) for own in self.screenings]
        if self.screenings[0].labels is not None:
            return kernel, [fit_censored(self.screenings[0], options)]
        for column, name in zip(self.columns, self.names, strict=True):
            if not (family.discrete or column.step) and options.disparity.is_robust:
                refuse_heap(column.values, column.weights, name)
        sds = kernel.root if kernel else np.zeros(len(self.screenings))
        return kernel, [
            fit_column(own, sd, options) for own, sd in zip(self.screenings, sds, strict=True)
        ]


def _scale(rows: Rows, columns: list[Column], names: Sequence[str]) -> Scale:
    """The kernel's scale is judged on a sample, which stands for all the rows."""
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
    return Scale(on_scale, kept, "diag", spreads**2, np.zeros(len(every)))


def _unwrapped(angles: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Angles within half a turn of their mean direction."""
    centres = np.angle(weights @ np.exp(1j * angles))
    return angles - 2 * np.pi * np.round((angles - centres) / (2 * np.pi))


def _check_censored(spans: Spans, family: Family, name: str) -> None:
    label, (low, high) = family.distribution.name, family.support
    if family.declared.is_circular:
        raise ValueError(f"{label} is a distribution of angles, which cannot be censored.")
    if np.isinf(spans.upper).all() or np.isinf(spans.lower).all():
        raise ValueError(
            f"Every row of {name!r} is censored on the same side, so no distribution is the most "
            "likely. observed_column must be true where the value is exact."
        )
    if spans.upper.min() < low or spans.lower.max() > high:
        raise ValueError(
            f"Column {name!r} runs from {spans.values.min():g} to {spans.values.max():g}, but "
            f"{label} lies between {low:g} and {high:g}. Remove those rows."
        )

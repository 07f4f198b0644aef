"""Rows that have gaps or noise: reading them, and a first guess at what the gaps hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from skdsmle.core.header import Column, Header
from skdsmle.core.rows import Rows, slices, systematic_sample
from skdsmle.core.weights import Weights
from skdsmle.distributions.measurements import Measurements
from skdsmle.errors.model import ErrorModel
from skdsmle.errors.roles import read_error_model
from skdsmle.errors.stated import RowSds
from skdsmle.smoothing.rounding import rounding_variance

_MOST_DONORS = 256  # for each column
_CLIPPED = 0.02  # of the donors at each end, so that no outlier sets a column's unit
_TIE_BREAK = 1e-9  # of a squared sd for each donor, so that rounding never chooses between two


@dataclass
class _StatedErrors:
    """The two sources of error that a mixture takes."""

    header: Header
    error_variance: Any
    error_std_columns: Mapping[Column, Column] | None
    reliability: Any = None
    replicates: Any = None

    def fitted_header(self) -> Header:
        return self.header


def read_errors(
    header: Header, error_variance: Any, error_std_columns: Mapping[Column, Column] | None
) -> ErrorModel | None:
    """None if no column is noisy, which to a mixture is no fault."""
    variances = len(error_variance) if isinstance(error_variance, Mapping) else error_variance
    is_exact = variances is None or (np.asarray(variances, dtype=object) == 0).all()
    if is_exact and error_std_columns in (None, {}):
        return None
    return read_error_model(_StatedErrors(header, error_variance, error_std_columns), {})


def measure(X: np.ndarray, errors: ErrorModel | None) -> Measurements:
    """Read a table in which NaN is a gap. The sd of a gap may be missing too."""
    if errors is None:
        return Measurements.exact(X)
    X, gaps, names = X.astype(np.float64), np.isnan(X), errors.column_names
    for source in errors.sources:
        if isinstance(source, RowSds):
            (column,), sds = source.columns, source.sd_column
            if (lacking := gaps[:, sds] & ~gaps[:, column]).any():
                raise ValueError(
                    f"Row {lacking.argmax()} has a value of {names[column]!r}, and NaN for its sd "
                    f"in {names[sds]!r}. Give the sd, or make the value NaN too."
                )
            X[gaps[:, sds], sds] = 0
        source.check_rows(X, names)
    covariates = errors.read(X)
    exact = Measurements.exact(covariates.values)
    return replace(exact, noisy=covariates.noisy, errors=covariates.errors)


@dataclass(frozen=True)
class IncompleteRows(Rows):
    """Distinct rows, and how each was `measured`. In `X` a gap holds a guess, to start from."""

    measured: Measurements

    @classmethod
    def distinct(cls, measured: Measurements, weights: Weights) -> tuple[Self, Weights]:
        """Merge equal rows, in a fixed order. Those with nothing observed tell nothing."""
        observed, has_weight = measured.observed, weights.values > 0
        lows = measured.points.min(axis=1, where=observed & has_weight, initial=np.inf)
        points = np.where(observed, measured.points, np.where(np.isfinite(lows), lows, 0)[:, None])
        variances = (measured.error_variances * observed)[measured.noisy]
        weights = weights.discounted(measured.n_observed > 0)
        if not weights.values.any():
            raise ValueError("X has no observed value in any row that has weight.")
        keys, weights = weights.distinct(np.vstack([points, observed, variances]).T)
        index = np.flatnonzero(has_weight & (measured.n_observed > 0))[keys.index]
        return cls._of(replace(measured, points=points)[index], keys.weights), weights

    @classmethod
    def _of(cls, measured: Measurements, weights: np.ndarray) -> Self:
        points, index = measured.points, np.arange(len(weights))
        X = np.ascontiguousarray(points.T)
        return cls(X, index, weights, points.min(axis=1), points.max(axis=1), measured)

    def check_observed(self, names: Sequence[str]) -> None:
        if empty := np.flatnonzero(~self.measured.observed.any(axis=1)).tolist():
            raise ValueError(
                f"Column {names[empty[0]]!r} of X has no observed value: it is NaN in "
                "every row that has weight. Drop it."
            )

    def rounding(self) -> np.ndarray:
        """`rounding_variance` of the values that were observed."""
        columns = zip(self.measured.points, self.measured.observed, strict=True)
        rows = (Rows.from_array(values[seen, None], self.weights[seen]) for values, seen in columns)
        return np.concatenate([rounding_variance(each) for each in rows])

    def guessed(self) -> Self:
        """Fill each gap from a near row, which keeps clusters apart where a mean would not."""
        points, observed = self.measured.points, self.measured.observed
        donors = [self._donors(seen) for seen in observed]
        standard = np.array([_standardised(*pair) for pair in zip(points, donors, strict=True)])
        standard *= observed
        features, filled = np.vstack([standard, observed]), points.copy()
        for column, own in enumerate(donors):
            # The squared distance on a row's observed columns. A donor's gap is 0, give or take 1.
            planes = np.vstack([-2 * standard[:, own], standard[:, own] ** 2 + ~observed[:, own]])
            planes[len(points) :] += _TIE_BREAK * np.arange(len(own))
            gaps = np.flatnonzero(~observed[column])
            for block in slices(len(gaps), len(own)):
                nearest = (features[:, gaps[block]].T @ planes).argmin(axis=1)
                filled[column, gaps[block]] = points[column, own[nearest]]
        return self._of(replace(self.measured, points=filled), self.weights)

    def _donors(self, observed: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(observed)
        return rows[systematic_sample(np.cumsum(self.weights[rows]), _MOST_DONORS)[0]]


def _standardised(column: np.ndarray, donors: np.ndarray) -> np.ndarray:
    clipped = column.clip(*np.quantile(column[donors], [_CLIPPED, 1 - _CLIPPED]))
    clipped -= clipped[donors[0]]
    return (clipped - clipped[donors].mean()) / (clipped[donors].std() or 1.0)

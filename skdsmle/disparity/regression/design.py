"""From covariates to a design whose bulk is well conditioned, wherever a few rows lie."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import qr

from skdsmle.core.columns import find_columns
from skdsmle.core.rows import Rows, slices
from skdsmle.disparity.normal.starts import standardise

_SAMPLE_SIZE = 1000
_FAR = 5.0  # typical lengths, to which a row is drawn in before it shapes the design
_RIDGE = 1e-7  # gives an axis to a level that the sample lacks
_DEPENDENT = 1e-8  # of the first pivot
_THROUGH_ZERO = 1e-5  # of a column's size: a smaller constant in its relation to others is rounding


@dataclass(frozen=True)
class Design:
    """The design is `matrix @ [1, x - origin]`. Columns that others determine are left out."""

    origin: np.ndarray
    matrix: np.ndarray
    kept: np.ndarray
    units: np.ndarray

    @classmethod
    def of(cls, rows: Rows, fit_intercept: bool) -> Self:
        kept, values = (
            _independent_columns(rows, fit_intercept),
            rows.thinned(_SAMPLE_SIZE + 2 * len(rows.low)).values(),
        )
        spans = np.maximum(rows.high - rows.low, np.abs(rows.high) * (rows.high == rows.low))
        centre, units = (own[:, 0] for own in standardise(values.T.copy(), spans[:, None]))
        if not fit_intercept:
            centre, units = 0 * centre, units + np.abs(centre)
        places, units = np.r_[[0][:fit_intercept], 1 + kept].astype(np.intp), np.r_[1, units]
        scaled = np.c_[np.ones(len(values)), values - centre][:, places] / units[places]
        if len(scaled) <= len(places):
            triangle, pivots = qr(scaled * np.where(places, 1, 1e3), mode="r", pivoting=True)
            sizes = np.abs(np.diag(triangle))
            chosen = np.sort(pivots[: np.count_nonzero(sizes > _DEPENDENT * sizes[0])])
            places, scaled = places[chosen], scaled[:, chosen]
        if not len(places):
            raise ValueError("X is all zeros, so with fit_intercept=False there is nothing to fit.")
        lengths = np.linalg.norm(scaled, axis=1, keepdims=True)
        scaled /= np.maximum(lengths / (_FAR * np.sqrt(len(places))), 1) * np.sqrt(len(scaled))
        triangle = np.asarray(np.linalg.qr(np.r_[scaled, _RIDGE * np.eye(len(places))], mode="r"))
        matrix = np.zeros((len(places), len(units)))
        matrix[:, places] = np.linalg.inv(triangle).T / units[places]
        return cls(centre, matrix, places[places > 0] - 1, units)

    def __call__(self, X: np.ndarray, index: np.ndarray) -> np.ndarray:
        """A row for each coefficient, and a column for each of the rows `index` of `X`."""
        design = np.empty((len(self.matrix), len(index)))
        for block in slices(len(index), X.shape[1] + 1):
            centred = X.take(index[block], axis=0) - self.origin
            design[:, block] = self.matrix[:, 1:] @ centred.T + self.matrix[:, :1]
        return design


def _independent_columns(rows: Rows, fit_intercept: bool) -> np.ndarray:
    """Without an intercept, the first column that needs a constant to follow from others stays."""
    columns = find_columns(rows)
    if fit_intercept:
        return columns.kept
    origin, dropped = columns.origin, columns.dropped
    constants = origin[dropped] - origin[columns.kept] @ columns.slopes
    sizes = np.maximum(-rows.low, rows.high)[dropped]
    return np.sort(np.r_[columns.kept, dropped[np.abs(constants) > _THROUGH_ZERO * sizes][:1]])

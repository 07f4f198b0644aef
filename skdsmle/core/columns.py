"""Constant and collinear columns: finding them, and restoring them after a fit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skdsmle.core.rows import Rows, slices

# A column is collinear if the others predict it to this fraction of its spread, which lets
# through the rounding of float32.
_COLLINEAR = 3e-6
_WORST_ROW = 30 * _COLLINEAR  # the same for the worst of all rows, and not for a typical one
_NEAR_SHARE = 10  # one row in so many lies within the spread, which so stays inside one cluster
_SPREAD_LIMITS = (1e-140, 1e140)  # beyond these, variances and precisions leave float64
_SAME_VALUE = 1e-6  # relatively, which lets through the rounding of float32
_DEPARTURE = 100.0  # ten sds, squared: an outlier in as many columns as any estimator serves


@dataclass(frozen=True)
class Columns:
    """The columns that carry information, and how the others follow from them.

    `X[:, dropped]` equals `origin[dropped] + (X[:, kept] - origin[kept]) @ slopes`.
    """

    kept: np.ndarray
    dropped: np.ndarray
    origin: np.ndarray
    slopes: np.ndarray

    @classmethod
    def all_kept(cls, n_columns: int) -> "Columns":
        every = np.arange(n_columns)
        return cls(every, every[:0], np.zeros(n_columns), np.zeros((n_columns, 0)))

    def restrict(self, covariance: np.ndarray, *, diagonal: bool) -> np.ndarray:
        """Cut variances or covariance matrices down to the kept columns."""
        covariance = covariance[..., self.kept]
        return covariance if diagonal else covariance[..., self.kept, :]

    def squared_distances(self, X: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """How far new rows are from the relations, with these variances for the dropped columns."""
        centred, is_constant = X - self.origin, ~self.slopes.any(axis=0)
        residuals = centred[:, self.dropped] - centred[:, self.kept] @ self.slopes
        constant = self.dropped[is_constant]
        collinear = residuals[:, ~is_constant] ** 2 @ (1 / variances[~is_constant])
        return collinear + departures(X[:, constant], self.origin[constant])

    def restore_points(self, points: np.ndarray) -> np.ndarray:
        """Fill in the dropped columns of points given on the kept ones."""
        return self.origin + self.extend(points - self.origin[self.kept])

    def restore_covariance(self, covariance: np.ndarray, *, diagonal: bool) -> np.ndarray:
        """Extend variances or covariance matrices to all columns. The result is singular."""
        covariance = self.extend(covariance)
        return covariance if diagonal else self.extend(covariance.mT)

    def extend(self, vectors: np.ndarray) -> np.ndarray:
        """Fill in the dropped columns of directions given on the kept ones."""
        extended = np.empty((*vectors.shape[:-1], len(self.origin)))
        extended[..., self.kept] = vectors
        extended[..., self.dropped] = vectors @ self.slopes
        return extended


def departures(X: np.ndarray, constants: np.ndarray) -> np.ndarray:
    """The squared distance of new rows from columns that were constant.

    Such a column showed no units in which to measure a distance, so any other value counts alike.
    """
    return _DEPARTURE * (~np.isclose(X, constants, rtol=_SAME_VALUE, atol=0)).sum(axis=1)


def check_spread(rows: Rows, names: Sequence[str]) -> None:
    """Refuse data that have no spread, or whose variances cannot be represented."""
    if len(rows) == 1:
        raise ValueError(
            "X is constant: it holds 1 sample, or copies of one. A scale needs two distinct rows."
        )
    spread = rows.high - rows.low
    extreme = (spread > _SPREAD_LIMITS[1]) | ((spread > 0) & (spread < _SPREAD_LIMITS[0]))
    if extreme.any():
        column = int(extreme.argmax())
        raise ValueError(
            f"Column {names[column]!r} spans {spread[column]:.3g}, so its variance does not fit "
            "in a float64. Change its units."
        )


def find_columns(rows: Rows, *, drop_constant: bool = True, drop_collinear: bool = True) -> Columns:
    """Keep each column unless it is constant, or a linear function of earlier ones."""
    values = rows.sample.values()
    origin = _central_row(values)
    is_kept = (rows.high > rows.low) | (not drop_constant)
    varying = np.flatnonzero(np.ptp(values, axis=0) > 0)
    relations: dict[int, np.ndarray] = {}
    # With no more rows than columns, every column would pass for collinear.
    if drop_collinear and 1 < len(varying) < len(values) - 1:
        relations = _linear_relations(rows, origin, varying)
        is_kept[list(relations)] = False
    kept, dropped = np.flatnonzero(is_kept), np.flatnonzero(~is_kept)
    slopes = np.zeros((len(kept), len(dropped)))
    for column, relation in relations.items():
        slopes[:, np.searchsorted(dropped, column)] = relation[kept]
        origin[column] += relation[-1]
    return Columns(kept, dropped, origin, slopes)


def _central_row(values: np.ndarray) -> np.ndarray:
    """The row nearest the columns' medians, which themselves may lie far from every cluster."""
    # Two rows are equally near a midpoint, and rounding would choose between them.
    deviations = np.abs(values - np.quantile(values, 0.5, axis=0, method="lower"))
    return values[(deviations @ (1 / (deviations.mean(axis=0) + 1e-300))).argmin()].copy()


def _linear_relations(rows: Rows, origin: np.ndarray, varying: np.ndarray) -> dict[int, np.ndarray]:
    """Map each collinear column to its slopes on all columns, followed by an intercept."""
    deviations = np.sort(np.abs(rows.sample.values() - origin)[:, varying], axis=0)
    n_zero = (deviations == 0).sum(axis=0)
    spread = deviations[n_zero + (len(deviations) - n_zero) // _NEAR_SHARE, np.arange(len(varying))]

    def directions(values: np.ndarray) -> np.ndarray:
        # Rows of unit length keep every linear relation, and no outlier can dominate them.
        scaled = np.c_[np.ones(len(values)), (values - origin)[:, varying] / spread]
        return scaled / np.linalg.norm(scaled, axis=1, keepdims=True)

    triangle = np.asarray(np.linalg.qr(directions(rows.sample.values()), mode="r"))
    suspect = np.abs(np.diag(triangle)) < _COLLINEAR * np.linalg.norm(triangle, axis=0)
    suspect[:2] = False
    if not suspect.any():
        return {}
    coefficients = np.linalg.lstsq(triangle[:, ~suspect], triangle[:, suspect])[0]
    holds = np.ones(suspect.sum(), dtype=bool)
    for block in slices(*rows.X.shape):
        unit = directions(rows.X[block])
        residuals = unit[:, suspect] - unit[:, ~suspect] @ coefficients
        holds &= np.abs(residuals).max(axis=0) < _WORST_ROW
    places, units = np.r_[-1, varying], np.r_[1.0, spread]
    relations = np.zeros((suspect.sum(), len(origin) + 1))
    relations[:, places[~suspect]] = coefficients.T * units[suspect, None] / units[~suspect]
    return dict(zip(places[suspect][holds].tolist(), relations[holds], strict=True))

"""From the user's arrays and frames to numbers, or to an error that names the column at fault."""

import math
import re
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import _safe_indexing, assert_all_finite, check_array, column_or_1d

from skdsmle.core.header import Header

# Names of the types, in NumPy, pandas and polars, that would be read as counts of some unit.
_TEMPORAL = re.compile(r"date|time|duration|period", re.IGNORECASE)


class NotNumbersError(ValueError, TypeError):
    """Text, dates or other objects. scikit-learn raises either kind of error for these."""


def read_table(
    X: ArrayLike,
    name: str = "X",
    *,
    allow_nan: bool = False,
    allow_infinity: bool = False,
    keep_float32: bool = False,
) -> np.ndarray:
    """Return a table of floats, in which a masked entry is NaN. It may share memory with `X`."""
    X = unmasked(X)
    _refuse_dates(X, name)
    try:
        table = check_array(
            X,
            dtype=[np.float64, np.float32] if keep_float32 else np.float64,
            ensure_all_finite=False,
            input_name=name,
        )
    except (TypeError, ValueError):
        _refuse_text(X, name)
        raise
    if not _is_finite(table):
        _refuse_gaps(table, Header.of(X, table.shape[1]), name, allow_nan, allow_infinity)
    return table


def check_complete(table: np.ndarray, header: Header) -> None:
    """Refuse the gaps of an X that was read with them."""
    if not _is_finite(table):
        _refuse_gaps(table, header, "X", False, False)


def read_numbers(values: ArrayLike, name: str, *, allow_infinity: bool = False) -> np.ndarray:
    """Return floats in the shape of `values`, which may be one number, and has no NaN."""
    values = unmasked(values)
    _refuse_dates(values, name)
    numbers = _as_floats(values, name)
    if not _is_finite(numbers):
        _refuse_gaps(numbers.reshape(-1, 1), None, name, False, allow_infinity)
    return numbers


def read_levels(values: ArrayLike, name: str) -> np.ndarray:
    """Return the levels of quantiles, in the shape of `values`."""
    levels = read_numbers(values, name)
    if not ((levels > 0) & (levels < 1)).all():
        raise ValueError(f"{name} must lie strictly between 0 and 1; got {values!r}.")
    return levels


def read_target(y: ArrayLike | None, n_rows: int) -> np.ndarray:
    """Return one value for each row, of any type, and none of them missing."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    y = unmasked(y)
    _refuse_dates(y, "y")
    target = column_or_1d(y, warn=True)
    assert_all_finite(target, input_name="y")
    if len(target) != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows} and {len(target)}."
        )
    return target


def unmasked(values: Any) -> Any:
    """Put NaN for the hidden entries of a masked array, which NumPy would read as data."""
    if not isinstance(values, np.ma.MaskedArray) or not np.ma.is_masked(values):
        return values
    return np.ma.filled(
        values.astype(np.float64 if values.dtype.kind in "biuf" else object), np.nan
    )


def _as_floats(values: Any, subject: str) -> np.ndarray:
    try:
        numbers = check_array(
            np.atleast_1d(values) if np.asarray(values).ndim == 0 else values,
            dtype=np.float64,
            ensure_all_finite=False,
            ensure_2d=False,
            allow_nd=True,
            ensure_min_samples=0,
            ensure_min_features=0,
        )
    except (TypeError, ValueError) as error:
        raise NotNumbersError(f"{subject} must hold numbers: {error}") from error
    return numbers.reshape(np.asarray(values).shape)


def _refuse_dates(values: Any, name: str) -> None:
    is_frame = hasattr(values, "columns") and hasattr(values, "dtypes")
    dtypes = list(values.dtypes) if is_frame else [getattr(values, "dtype", None)]
    if temporal := set(filter(_is_temporal, set(dtypes))):
        place = min(map(dtypes.index, temporal))
        header = Header.of(values, len(dtypes)) if is_frame else None
        raise NotNumbersError(
            f"{_subject(header, place, name)} holds dates or time spans. Give numbers: divide "
            "each span by a unit, such as numpy.timedelta64(1, 'D')."
        )


@lru_cache
def _is_temporal(dtype: Hashable) -> bool:
    """It is cached, since NumPy is slow to name a type."""
    return bool(_TEMPORAL.match(str(dtype)))


def _refuse_text(X: Any, name: str) -> None:
    """Name the first column that is not numbers, if that is why a table could not be read."""
    table = X if hasattr(X, "columns") else np.asarray(X)
    if len(table.shape) == 2 and len(table):
        header = Header.of(X, table.shape[1])
        for place in range(table.shape[1]):
            _as_floats(_safe_indexing(table, place, axis=1), _subject(header, place, name))


def _is_finite(values: np.ndarray) -> bool:
    """One pass clears most tables. A sum that overflows only leads to a closer look."""
    with np.errstate(over="ignore", invalid="ignore"):
        return math.isfinite(values.sum())


def _refuse_gaps(
    table: np.ndarray, header: Header | None, name: str, allow_nan: bool, allow_infinity: bool
) -> None:
    for is_allowed, find, fault in [
        (allow_nan, np.isnan, "missing values (NaN)"),
        (allow_infinity, np.isinf, "infinity"),
    ]:
        if not is_allowed and (found := find(table)).any():
            place = int(found.any(axis=0).argmax())
            rows = np.flatnonzero(found[:, place])
            raise ValueError(
                f"{_subject(header, place, name)} contains {fault}, in {len(rows)} of "
                f"{len(table)} rows, first in row {rows[0]}. Drop those rows, or fill them in."
            )


def _subject(header: Header | None, place: int, name: str) -> str:
    return name if header is None else f"Column {header.describe(place)} of {name}"

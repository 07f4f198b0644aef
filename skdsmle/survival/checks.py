"""Reading times, events and points."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data


def check_pairs(
    estimator: Any, times: ArrayLike, events: ArrayLike | None, *, reset: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return finite times that are not negative, and boolean events of the same shape."""
    values = check_points(estimator, times, "times", reset=reset)
    if np.isinf(values).any():
        raise ValueError(
            "times holds infinity. For an event that never came, give the last time at which "
            "the row was seen, with an event of 0."
        )
    if values.min() < 0:
        raise ValueError(f"times must not be negative; got {values.min():g}.")
    if events is None:
        raise ValueError("events is required: 1 where a time was observed, and 0 where censored.")
    flags, names = _two_columns(events, "events"), list(getattr(times, "columns", []))
    if names and list(getattr(events, "columns", [])) == names[::-1]:
        raise ValueError(f"events has the columns {names[::-1]}; put them in the order {names}.")
    if len(flags) != len(values):
        raise ValueError(f"times has {len(values)} rows, and events has {len(flags)}.")
    if len(others := flags[(flags != 0) & (flags != 1)]):
        raise ValueError(f"events must be 1 (observed) or 0 (censored); got {others[0]:g}.")
    return values, flags == 1


def check_points(estimator: Any, points: ArrayLike, name: str, *, reset: bool) -> np.ndarray:
    """Points are often typed by hand, so names are checked only if both sides have them."""
    values = _two_columns(points, name)
    if reset or (hasattr(points, "columns") and hasattr(estimator, "feature_names_in_")):
        validate_data(estimator, points, reset=reset, skip_check_array=True)
    return values


def as_numbers(values: ArrayLike, name: str) -> np.ndarray:
    """Accept any shape, and infinity."""
    if np.asarray(values).dtype.kind in "mM":
        raise ValueError(
            f"{name} holds dates or time spans. Give numbers: divide each span by a unit, such as "
            "numpy.timedelta64(1, 'D')."
        )
    try:
        numbers = check_array(
            np.atleast_1d(values) if np.ndim(values) == 0 else values,
            dtype=np.float64,
            ensure_all_finite=False,
            ensure_2d=False,
            allow_nd=True,
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers. {error}") from error
    if np.isnan(numbers).any():
        raise ValueError(f"{name} has missing values (NaN). Drop those rows, or fill them in.")
    return numbers


def _two_columns(values: ArrayLike, name: str) -> np.ndarray:
    numbers = as_numbers(values, name)
    if numbers.shape[1:] != (2,):
        raise ValueError(f"{name} must have shape (n, 2), a pair to a row; got {numbers.shape}.")
    return numbers

"""Reading pairs of times, and their events."""

import numpy as np
from numpy.typing import ArrayLike

from skdsmle.core.header import Header
from skdsmle.core.reading import read_table


def read_pairs(values: ArrayLike, name: str) -> np.ndarray:
    """Return two columns of numbers, which may be infinite."""
    shape = values.shape if hasattr(values, "shape") else np.shape(values)
    if shape[1:] != (2,):
        raise ValueError(f"{name} must have shape (n, 2), a pair to a row; got {shape}.")
    return read_table(values, name, allow_infinity=True)


def read_events(events: ArrayLike | None, times: np.ndarray, header: Header) -> np.ndarray:
    """Return a flag for each time, once those are seen to be finite and not negative."""
    for place, column in enumerate(times.T):
        if np.isinf(column).any():
            raise ValueError(
                f"Column {header.describe(place)} of times holds infinity. For an event that never "
                "came, give the last time at which the row was seen, with an event of 0."
            )
        if column.min() < 0:
            raise ValueError(
                f"times must not be negative; column {header.describe(place)} has {column.min():g}."
            )
    if events is None:
        raise ValueError("events is required: 1 where a time was observed, and 0 where censored.")
    flags, labels = read_pairs(events, "events"), header.labels
    if Header.of(events, 2).labels == labels[::-1] != labels:
        raise ValueError(f"events has the columns {labels[::-1]}; put them in the order {labels}.")
    if len(flags) != len(times):
        raise ValueError(f"times has {len(times)} rows, and events has {len(flags)}.")
    if len(others := flags[(flags != 0) & (flags != 1)]):
        raise ValueError(f"events must be 1 (observed) or 0 (censored); got {others[0]:g}.")
    return flags == 1

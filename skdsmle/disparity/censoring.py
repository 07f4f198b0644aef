"""From the columns that describe censoring, or from scipy's `CensoredData`, to spans."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import stats

from skdsmle.core.header import Column, Header
from skdsmle.core.parameters import check_option
from skdsmle.distributions.spans import Spans


@dataclass(frozen=True)
class Censoring:
    """The position of each column that has a role, or None. `upper` is an interval's other end."""

    value: int
    side: str
    observed: int | None = None
    upper: int | None = None
    entry: int | None = None

    @classmethod
    def of(
        cls,
        header: Header,
        observed: Column | None,
        side: str,
        interval: Sequence[Column] | None,
        entry: Column | None,
    ) -> Self | None:
        """Read the estimator's parameters. Without any, the rows are exact."""
        check_option(side, "censored", ("right", "left"))
        if observed is None and side == "left":
            raise ValueError("censored='left' needs observed_column, to say which rows are exact.")
        if interval is not None and (np.shape(interval) != (2,) or observed is not None):
            raise ValueError(
                "interval_columns must be the columns of the lower and the upper ends, and takes "
                f"the place of observed_column; got {interval!r}."
            )
        lower, upper = (None, None) if interval is None else interval
        given = [
            ("interval_columns", lower),
            ("observed_column", observed),
            ("interval_columns", upper),
            ("entry_column", entry),
        ]
        places = [
            None if column is None else header.position(column, name, reported=False)
            for name, column in given
        ]
        named = [place for place in places if place is not None]
        if not named:
            return None
        others = [place for place in range(len(header.names)) if place not in named]
        if len(set(named)) < len(named) or len(others) != (interval is None):
            raise ValueError(
                "With censoring, X must hold one column of values, or the two interval_columns, "
                "and besides only a separate observed_column and entry_column. It has "
                f"{header.names[:10]}."
            )
        return cls(others[0] if places[0] is None else places[0], side, *places[1:])

    def read(self, table: np.ndarray, header: Header) -> Spans:
        """An interval's end that is missing or infinite is open, and so is such an entry."""

        def refuse(is_bad: np.ndarray, place: int, fault: str) -> None:
            if is_bad.any():
                raise ValueError(
                    f"Column {header.describe(place)} {fault}, in {is_bad.sum()} of {len(table)} "
                    f"rows, first in row {is_bad.argmax()}."
                )

        lower = upper = table[:, self.value]
        if self.upper is None:
            refuse(~np.isfinite(lower), self.value, "has missing values (NaN) or infinity")
        else:
            lower = np.where(np.isnan(lower), -np.inf, lower)
            upper = np.where(np.isnan(table[:, self.upper]), np.inf, table[:, self.upper])
            refuse(lower > upper, self.value, "is above the interval's upper end")
            refuse(np.isinf(lower) & np.isinf(upper), self.value, "and the upper end are both open")
        if self.observed is not None:
            flags = table[:, self.observed]
            refuse((flags != 0) & (flags != 1), self.observed, "is neither true (1) nor false (0)")
            if self.side == "right":
                upper = np.where(flags, upper, np.inf)
            else:
                lower = np.where(flags, lower, -np.inf)
        entry = np.full(len(table), -np.inf)
        if self.entry is not None:
            entry = np.where(np.isnan(table[:, self.entry]), entry, table[:, self.entry])
            is_late = entry > np.where(np.isinf(upper), lower, upper)
            refuse(is_late, self.entry, "has an entry after the row's own value")
        return Spans(lower, upper, entry)


def as_intervals(data: stats.CensoredData) -> np.ndarray:
    """Both ends of each row: the exact ones, then those censored left, right and between."""
    # scipy gives no public way to read the rows back, so they come from the object's saved state.
    state: dict[str, Any] = vars(data)
    exact, left, right = (state[f"_{kind}"] for kind in ["uncensored", "left", "right"])
    return np.r_[
        np.c_[exact, exact],
        np.c_[np.full(len(left), -np.inf), left],
        np.c_[right, np.full(len(right), np.inf)],
        state["_interval"],
    ]

"""The labels of X's columns: finding a column, and putting labelled values in their order."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

Column = str | int
Label = str | float | None

_SHOWN = 30  # labels in a message
_LOST_NAMES = (
    " Give a name that it has, or a position. In a pipeline, keep the names with "
    "set_output(transform='pandas'), and with verbose_feature_names_out=False in a "
    "ColumnTransformer."
)


@dataclass(frozen=True)
class Header:
    """A label for each column: text, a number, or None where it has neither.

    `names` are those under which results are reported.
    """

    labels: list[Label]
    names: list[str]

    @classmethod
    def from_labels(cls, labels: Iterable[Label]) -> Self:
        """Columns are named x0, x1 and so on, unless their labels are text."""
        own = list(labels)
        return cls(
            own, [each if isinstance(each, str) else f"x{place}" for place, each in enumerate(own)]
        )

    @classmethod
    def of(cls, X: object, n_columns: int) -> Self:
        """The header of a frame, or the empty one of an array."""
        return cls.from_labels(map(_label, getattr(X, "columns", [None] * n_columns)))

    def describe(self, place: int) -> str:
        """Name a column as its user knows it."""
        label = self.labels[place]
        return repr(self.names[place] if label is None else label)

    def position(self, column: object, argument: str, *, reported: bool = True) -> int:
        """Find a column by label or by position, or if `reported` by its entry in `names`.

        Parameters leave those out: where a pipeline has lost a frame's labels, the user's "x1"
        need not be the second column.
        """
        if isinstance(column, bool) or not isinstance(column, str | Real):
            raise ValueError(f"{argument} must name a column, or its position; got {column!r}.")
        known = self.names if reported and isinstance(column, str) else self.labels
        places = [place for place, label in enumerate(known) if label == column]
        if isinstance(column, Integral) and -len(known) <= int(column) < len(known):
            places.append(int(column) % len(known))
        if len(set(places)) > 1:
            raise ValueError(
                f"{argument} names the column {column!r}, which could be the one at position "
                f"{places[0]} or at {places[-1]}: X has the labels {self.labels[:_SHOWN]}. Give "
                "the columns distinct names in text, as with X.rename(columns=str)."
            )
        if not places:
            found = f"the columns {known[:_SHOWN]}" if any(known) else "no column names"
            raise ValueError(
                f"{argument} names the column {column!r}, but X has {found} "
                f"(n_features={len(known)}).{_LOST_NAMES if isinstance(column, str) else ''}"
            )
        return places[0]

    def aligned(self, values: Any, argument: str, *, square: bool = False) -> Any:
        """Put a Series, or a frame's columns, in this order. Other values stay as they are.

        With `square`, a frame is a matrix over the columns, and its rows are ordered too.
        """
        is_frame = hasattr(values, "columns")
        if not is_frame and not hasattr(values, "reindex"):
            return values
        own, array = list(values.columns if is_frame else values.index), np.asarray(values)
        if square and is_frame and len(array) == len(own):
            rows = list(getattr(values, "index", own))
            array = array[self._order(rows if set(rows) == set(own) else own, argument)]
        return array[..., self._order(own, argument)]

    def _order(self, own: list[Any], argument: str) -> list[int] | slice:
        if own == self.labels or None in self.labels:
            return slice(None)
        if missing := [label for label in self.labels if label not in own]:
            if own == list(range(len(own))):  # pandas's numbering of values that have no labels
                return slice(None)
            raise ValueError(
                f"{argument} has the labels {own[:_SHOWN]}, and lacks the columns "
                f"{missing[:_SHOWN]} of X."
            )
        return [own.index(label) for label in self.labels]


def column_names(estimator: BaseEstimator) -> list[str]:
    """The names of the columns that an estimator was fitted to, or x0, x1 and so on."""
    unlabelled = [None] * estimator.n_features_in_
    return Header.from_labels(getattr(estimator, "feature_names_in_", unlabelled)).names


def _label(column: object) -> Label:
    return np.asarray(column).item() if isinstance(column, str | Real) else None

"""Text and categorical columns of a frame, read as the numbers of their levels."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from skdsmle.core.header import Header
from skdsmle.core.reading import NotNumbersError, read_table

# The levels of each such column of X, by its position.
Levels = dict[int, list[str]]

MAX_LEVELS = 500
# Names of types, in pandas and polars. The first kinds declare an order for their levels.
_DECLARED, _CATEGORICAL = re.compile(r"category|Enum"), re.compile(r"category|Enum|Categorical")
_TEXT = re.compile(r"object|str|large_string", re.IGNORECASE)
_AMOUNT = re.compile(r"[$€£]?[-+]?[\d.,]+(\D*)")  # a number with a unit, such as "5 kg"
_GAPS = {"None", "nan", "<NA>", "NaT"}  # as values that are not text print


def find_levels(X: Any, skipped: Collection[int]) -> Levels:
    """The levels that occur, in their declared order or else sorted. Text may spell numbers."""
    levels: Levels = {}
    for place, dtype in enumerate(X.dtypes if hasattr(X, "columns") else []):
        is_categorical = _CATEGORICAL.match(str(dtype))
        if place in skipped or not (is_categorical or _TEXT.match(str(dtype))):
            continue
        distinct = dict.fromkeys(_values(X, place))
        found = {label: value for value in distinct if (label := _label(value)) is not None}
        name = Header.of(X, X.shape[1]).describe(place)
        if not is_categorical and not _are_words(found.values(), name):
            continue
        if len(found) > min(MAX_LEVELS, max(len(X) / 2, 2)):
            raise NotNumbersError(
                f"Column {name} has {len(found)} levels in {len(X)} rows, such as "
                f"{min(found)!r}. A covariate may have {MAX_LEVELS}, and at most one for every two "
                "rows. Convert it to numbers, or drop it."
            )
        order = map(_label, dtype.categories) if _DECLARED.match(str(dtype)) else sorted(found)
        levels[place] = [level for level in order if level in found]
    return levels


def read_coded(
    X: Any, levels: Mapping[int, list[str]], labels: Collection[int] = (), name: str = "X"
) -> np.ndarray:
    """A table in which gaps are NaN. The columns `labels` name groups, and have any levels."""
    if not hasattr(X, "columns") and levels:
        raise ValueError(f"{name} must be a frame, since the fit had text or categorical columns.")
    if not hasattr(X, "columns") or not (levels or labels):
        return read_table(X, name, allow_nan=True)
    table, header = np.empty(X.shape), Header.of(X, X.shape[1])
    if numeric := sorted({*range(X.shape[1])} - {*levels, *labels}):
        table[:, numeric] = read_table(_safe_indexing(X, numeric, axis=1), name, allow_nan=True)
    for place in [*levels, *labels]:
        values = _values(X, place)
        texts = {value: _label(value) for value in dict.fromkeys(values)}
        seen = {text for text in texts.values() if text is not None}
        own = levels.get(place) or sorted(seen)
        numbers = {None: np.nan} | {level: code for code, level in enumerate(own)}
        if unknown := sorted(seen - {*own}):
            raise ValueError(
                f"Column {header.describe(place)} of {name} has the level {unknown[0]!r}, which "
                f"the fit had not. Its levels were {own[:30]}."
            )
        codes = {value: numbers[text] for value, text in texts.items()}
        table[:, place] = [codes[value] for value in values]
    return table


def _label(value: Any) -> str | None:
    """A level's name, or None for a gap. A gap turns 1 into 1.0, so those are one level."""
    if isinstance(value, str):
        return value
    if str(value) in _GAPS:
        return None
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def with_dummies(table: np.ndarray, levels: Levels) -> np.ndarray:
    """Put in each coded column's place a dummy for each of its levels but the first."""
    if not levels:
        return table
    blocks = [
        column[:, None] == np.arange(1, len(levels[place])) if place in levels else column[:, None]
        for place, column in enumerate(table.T)
    ]
    return np.hstack(blocks, dtype=np.float64)


def dummy_names(names: list[str], levels: Levels) -> list[str]:
    """The names of the columns of `with_dummies`."""
    return [
        own
        for place, name in enumerate(names)
        for own in (
            [f"{name}[{each}]" for each in levels[place][1:]] if place in levels else [name]
        )
    ]


def _values(X: Any, place: int) -> list[Any]:
    return _safe_indexing(X, place, axis=1).to_list()


def _are_words(values: Iterable[Any], name: str) -> bool:
    """Whether values are all text that spells no number. What may be either is refused."""
    values = list(values)
    if not all(isinstance(value, str) for value in values):
        return False
    words = [value for value in values if not _is_number(value)]
    units = {match and match[1] for match in map(_AMOUNT.fullmatch, words)}
    if 0 < len(words) < len(values) or (len(words) > len(units) == 1 and None not in units):
        raise NotNumbersError(
            f"Column {name} holds numbers and also text, such as {words[0]!r}. Convert it to "
            "numbers or, if its values are levels, to a categorical type."
        )
    return bool(words)


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True

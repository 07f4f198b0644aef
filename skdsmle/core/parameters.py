"""Reading the parameters that the estimators have in common."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

RandomState = int | np.random.RandomState | np.random.Generator | None


def check_option(value: object, name: str, options: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {options}; got {value!r}.")


def check_flag(value: object, name: str) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")


def check_number(
    value: Any,
    name: str,
    *,
    least: int = 1,
    integer: bool = True,
    also: Sequence[str | None] = (),
) -> None:
    """Accept a finite number that is `least` or more, or one of the settings in `also`."""
    if isinstance(value, str | None) and value in also:
        return
    if not isinstance(value, Integral if integer else Real) or not least <= float(value) < np.inf:
        kind = "an integer" if integer else "a finite number"
        others = "".join(f", or {setting!r}" for setting in also)
        raise ValueError(f"{name} must be {kind} that is {least} or more{others}; got {value!r}.")


def column_names(estimator: Any) -> list[str]:
    """The names of the columns that an estimator was fitted to, or x0, x1 and so on."""
    default = (f"x{column}" for column in range(estimator.n_features_in_))
    return list(getattr(estimator, "feature_names_in_", default))


def position_of(column: object, names: Sequence[str], argument: str) -> int:
    """Turn a column's name or position into its position."""
    if isinstance(column, str) and column in names:
        return names.index(column)
    if isinstance(column, Integral) and -len(names) <= int(column) < len(names):
        return int(column) % len(names)
    raise ValueError(
        f"{argument} must be one of {list(names[:30])}, or its position; got {column!r}."
    )


def as_seed(random_state: RandomState) -> int:
    """Reduce `random_state` to an integer, from which each task derives its own stream."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**63))
    check_number(random_state, "random_state", least=0, also=[None])
    return int(random_state)

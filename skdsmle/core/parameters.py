"""Reading the parameters that the estimators have in common."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

RandomState = int | str | np.random.RandomState | np.random.Generator | None

# By then the error of the draws is far below that of any sample, and only their cost grows.
MAX_DRAWS = 10_000
_MAX_TOTAL_DRAWS = 20_000_000  # where they are held at once, at some hundred bytes each


def is_auto(setting: object) -> bool:
    """Tell "auto" from a setting that may be an array."""
    return isinstance(setting, str) and setting == "auto"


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


def check_draws(n_draws: int | None) -> None:
    check_number(n_draws, "n_draws", also=[None])
    if n_draws is not None and n_draws > MAX_DRAWS:
        raise ValueError(f"n_draws is for each row, and at most {MAX_DRAWS:,}; got {n_draws:,}.")


def as_seed(random_state: RandomState) -> int:
    """Reduce `random_state` to an integer, from which each task derives its own stream."""
    if is_auto(random_state):
        return 0
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**63))
    check_number(random_state, "random_state", least=0, also=["auto", None])
    return int(random_state)


def check_total_draws(n_draws: int | None, n_rows: int) -> None:
    if (n_draws or 0) * n_rows > _MAX_TOTAL_DRAWS:
        raise ValueError(
            f"n_draws={n_draws:,} for each of {n_rows:,} distinct rows is over the limit of "
            f"{_MAX_TOTAL_DRAWS:,} draws in all. Lower it, or leave it at None."
        )

"""An estimator's state: whole after a fit that fails, and readable by every later release."""

from collections.abc import Iterator
from contextlib import contextmanager
from inspect import signature
from typing import Any

from sklearn.base import BaseEstimator

# Raise this when the state changes after a release, and extend the estimators' `_migrate`.
FORMAT = 2
_FORMAT_KEY = "_skdsmle_format"

State = dict[str, Any]


class VersionedEstimator(BaseEstimator):
    """An estimator whose saved state carries a format number. Format 1 had none."""

    def __getstate__(self) -> State:
        return super().__getstate__() | {_FORMAT_KEY: FORMAT}

    def __setstate__(self, state: State) -> None:
        state = dict(state)
        saved_format = state.pop(_FORMAT_KEY, 1)
        if saved_format > FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was saved by a newer skdsmle, in format "
                f"{saved_format}; this one reads formats up to {FORMAT}. Upgrade skdsmle."
            )
        # A parameter that was added since takes its default.
        for name, parameter in signature(type(self)).parameters.items():
            if parameter.default is not parameter.empty:
                state.setdefault(name, parameter.default)
        is_fitted = any(name.endswith("_") for name in state)
        if saved_format < FORMAT and is_fitted:
            self._migrate(state, saved_format)
        super().__setstate__(state)

    def _migrate(self, state: State, saved_format: int) -> None:
        """Bring the state of a fit from an older format to `FORMAT`, in place."""


@contextmanager
def unchanged_on_failure(estimator: BaseEstimator) -> Iterator[None]:
    """Put back every attribute if the block raises. It must replace values, not alter them."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise

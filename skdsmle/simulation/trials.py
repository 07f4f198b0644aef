"""One fit of a study, and the record of many."""

import threading
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.frozen import FrozenEstimator

from skdsmle.core.reporting import warn
from skdsmle.core.threads import SharedContext
from skdsmle.mixture.labels import AnyMixture, align, relabelled
from skdsmle.model_selection.pipelines import fit_front, last_step
from skdsmle.simulation.statistics import (
    Estimates,
    NoStatisticError,
    Statistic,
    estimates_of,
    innermost,
)

_this_thread = threading.local()


@contextmanager
def _noting_convergence() -> Iterator[None]:
    """Turn each ConvergenceWarning into a note for the thread that raised it."""
    show = warnings.showwarning

    def note(message: Any, category: type[Warning], *args: Any, **kwargs: Any) -> None:
        if issubclass(category, ConvergenceWarning):
            _this_thread.converged = False
        else:
            show(message, category, *args, **kwargs)

    with warnings.catch_warnings():
        warnings.simplefilter("always", ConvergenceWarning)
        warnings.showwarning = note
        yield


_NOTING_CONVERGENCE = SharedContext(_noting_convergence)


@dataclass(frozen=True)
class Outcome:
    estimates: Estimates | None
    converged: bool = True
    error: str | None = None


UNFINISHED = Outcome(None, error="Not finished: the run was broken off")


@dataclass(frozen=True)
class Trial:
    """An estimator, what to read from it, and the parameters that mixture labels should match."""

    estimator: BaseEstimator
    statistic: Statistic | None
    alpha: float | None
    reference: Mapping[str, float] = field(default_factory=dict)

    def fit(
        self, seed: int, X: Any, y: Any, sample_weight: np.ndarray | None = None
    ) -> BaseEstimator:
        estimator = clone(self.estimator)
        parts = [estimator, *estimator.get_params().values()]
        # A clone shares its frozen fits with the user's own estimator.
        frozen = [part.estimator for part in parts if isinstance(part, FrozenEstimator)]
        for part in parts:
            is_own = not isinstance(part, type | FrozenEstimator) and all(
                part is not fit for fit in frozen
            )
            # Left unseeded, a fit or a splitter would depend on the worker that happened to run it.
            if is_own and getattr(part, "random_state", 0) is None:
                part.random_state = seed
        if sample_weight is None:
            return estimator.fit(X, y)
        rows = fit_front(estimator, X, y, sample_weight)
        last_step(estimator).fit(rows, y, sample_weight=sample_weight)
        return estimator

    def attempt(self, seed: int, *data: Any) -> tuple[Outcome, BaseEstimator | None]:
        """Fit and read the statistic. Return the outcome, and the fit if there was one."""
        try:
            with _NOTING_CONVERGENCE.entered():
                _this_thread.converged = True
                fitted = self.fit(seed, *data)
                converged = getattr(innermost(fitted), "converged_", _this_thread.converged)
            return Outcome(self._read(fitted), bool(converged)), fitted
        except NoStatisticError:
            raise
        except Exception as error:
            return Outcome(None, error=f"{type(error).__name__}: {error}"), None

    def _read(self, fitted: BaseEstimator) -> Estimates:
        inner = innermost(fitted)
        labels = align(inner, self.reference) if isinstance(inner, AnyMixture) else None
        estimates = estimates_of(fitted, self.statistic, self.alpha)
        if labels and self.statistic is None and estimates.names:
            return replace(estimates, names=relabelled(inner, estimates.names, labels))
        return estimates


@dataclass(frozen=True)
class Record:
    """The outcomes of one trial, with a row for each. What a fit did not give is NaN."""

    names: list[str]
    estimates: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    failed: np.ndarray
    unconverged: np.ndarray
    errors: dict[str, int]

    @classmethod
    def from_outcomes(cls, outcomes: Sequence[Outcome], default_names: Sequence[str] = ()) -> Self:
        """`default_names` name a bare array of their length, or stand in if every fit failed."""
        found = {
            row: outcome.estimates for row, outcome in enumerate(outcomes) if outcome.estimates
        }

        def names_of(estimates: Estimates) -> Sequence[str]:
            size = len(estimates.values)
            numbered = [f"statistic[{place}]" for place in range(size)]
            return estimates.names or (default_names if size == len(default_names) else numbered)

        named = {row: names_of(estimates) for row, estimates in found.items()}
        every = dict.fromkeys(name for names in named.values() for name in names) or default_names
        places = {name: place for place, name in enumerate(every)}
        table = np.full((3, len(outcomes), len(places)), np.nan)
        for row, estimates in found.items():
            columns = [places[name] for name in named[row]]
            table[0, row, columns] = estimates.values
            if estimates.intervals is not None:
                table[1, row, columns], table[2, row, columns] = estimates.intervals
        return cls(
            list(places),
            table[0],
            table[1],
            table[2],
            failed=np.array([outcome.estimates is None for outcome in outcomes]),
            unconverged=np.array([not outcome.converged for outcome in outcomes]),
            errors=dict(
                Counter(outcome.error for outcome in outcomes if outcome.error).most_common()
            ),
        )

    def warn_of_failures(self, label: str) -> None:
        if self.errors.keys() - {UNFINISHED.error}:
            warn(
                f"{self.failed.sum()} of {len(self.failed)} fits of {label} failed, and are NaN. "
                f"Most often: {next(iter(self.errors))}",
                FitFailedWarning,
            )

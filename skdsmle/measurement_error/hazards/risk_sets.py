"""Who is at risk at each event time, with Efron's treatment of ties."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skdsmle.core.weights import Weights

# Tied events are taken to leave in one step each, or in so many steps in all if that is fewer.
_MOST_STEPS, _FEWEST_STEPS = 2_000_000, 8


@dataclass(frozen=True)
class RiskSets:
    """The distinct event `times`. A row is at risk at the first `n_times[row]` of them.

    The events of one time leave in steps. Each step belongs to the time `owners[step]`, has a
    weight of events, and comes when the share `gone` of them has left.
    """

    times: np.ndarray
    n_times: np.ndarray
    events: np.ndarray
    weights: np.ndarray
    owners: np.ndarray
    sizes: np.ndarray
    gone: np.ndarray

    @classmethod
    def of(cls, durations: np.ndarray, events: np.ndarray, weighting: Weights) -> Self:
        times, places = np.unique(durations[events > 0], return_inverse=True)
        tied = weighting[events > 0].summed(places, len(times))
        counts = np.maximum(np.rint(tied.values**2 / tied.squares), 1)
        n_steps = np.minimum(counts, max(_MOST_STEPS // len(times), _FEWEST_STEPS)).astype(np.intp)
        owners = np.repeat(np.arange(len(times)), n_steps)
        ranks = np.arange(len(owners)) - (np.cumsum(n_steps) - n_steps)[owners]
        gone = (ranks + 0.5) / n_steps[owners] - 0.5 / counts[owners]
        n_times = np.searchsorted(times, durations, side="right")
        return cls(
            times, n_times, events, weighting.values, owners, (tied.values / n_steps)[owners], gone
        )

    def baseline(self, risks: np.ndarray) -> "Baseline":
        """The baseline hazard, if rows have these relative risks."""
        return Baseline(self, risks, self.at_risk(risks))

    def at_risk(self, values: np.ndarray) -> np.ndarray:
        """The weighted sum of the rows' values over those at risk at each step."""
        last, leaving = (
            np.bincount(self.n_times, own * self.weights, len(self.times) + 1)[1:]
            for own in [values, values * self.events]
        )
        return np.cumsum(last[::-1])[::-1][self.owners] - self.gone * leaving[self.owners]

    def by_time(self, values: np.ndarray) -> np.ndarray:
        """The sums of the steps' values, with a zero for the time before the first event."""
        return np.bincount(self.owners + 1, values)

    def accumulated(self, values: np.ndarray) -> np.ndarray:
        """The sum of the steps' values over those at which each row is at risk."""
        missed = self.by_time(values * self.gone)[self.n_times]
        return np.cumsum(self.by_time(values))[self.n_times] - self.events * missed


@dataclass(frozen=True)
class Baseline:
    """`totals` are the sums of the `risks` at each step."""

    sets: RiskSets
    risks: np.ndarray
    totals: np.ndarray

    @property
    def jumps(self) -> np.ndarray:
        return self.sets.sizes / self.totals

    def cumulative(self) -> np.ndarray:
        """The cumulative hazard at each event time."""
        return np.cumsum(self.sets.by_time(self.jumps))[1:]

    def exposures(self) -> np.ndarray:
        """The cumulative hazard that each row went through. It is tiny for one never at risk."""
        return np.maximum(self.sets.accumulated(self.jumps), 1e-12 * self.jumps[0])

    def along_history(self, values: np.ndarray, exposures: np.ndarray) -> np.ndarray:
        """Average the values over those at risk, and then over each row's exposure."""
        return self.sets.accumulated(self.jumps * self._means(values)) / exposures

    def at_end(self, values: np.ndarray) -> np.ndarray:
        """Average the values over those at risk at each row's last event time."""
        sets = self.sets
        means = sets.by_time(sets.sizes * self._means(values)) / (sets.by_time(sets.sizes) + 1e-300)
        return means[sets.n_times]

    def _means(self, values: np.ndarray) -> np.ndarray:
        return self.sets.at_risk(values * self.risks) / self.totals

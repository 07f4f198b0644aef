"""The product-limit estimate for one column."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class KaplanMeier:
    """The weight that fails, and that is censored, at each of a run of increasing times."""

    failures: np.ndarray
    censorings: np.ndarray

    @classmethod
    def of(cls, places: np.ndarray, events: np.ndarray, weights: np.ndarray) -> Self:
        """`places` has each row's rank among the distinct times, and `events` is boolean."""
        return cls(np.bincount(places, weights * events), np.bincount(places, weights * ~events))

    @property
    def at_risk(self) -> np.ndarray:
        """A row censored at a time is still at risk there."""
        return np.cumsum((self.failures + self.censorings)[::-1])[::-1]

    @property
    def survival(self) -> np.ndarray:
        """1, and then the survival after each time."""
        at_risk = self.at_risk
        hazards = np.divide(self.failures, at_risk, out=np.zeros(len(at_risk)), where=at_risk > 0)
        return np.r_[1.0, np.cumprod(1 - hazards)]

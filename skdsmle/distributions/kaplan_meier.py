"""The product-limit estimate for one column."""

import numpy as np

_FOLLOWED = 0.15  # so about 2% of the pairs, or more, are followed to both limits


def kaplan_meier(failures: np.ndarray, exits: np.ndarray) -> np.ndarray:
    """Return 1, and then the survival after each of a run of increasing times.

    `exits` counts failures and censorings. A row censored at a time is still at risk there.
    """
    at_risk = np.cumsum(exits[::-1])[::-1]
    hazards = np.divide(failures, at_risk, out=np.zeros(len(exits)), where=at_risk > 0)
    return np.r_[1.0, np.cumprod(1 - hazards)]


def follow_up(times: np.ndarray, events: np.ndarray, weights: np.ndarray) -> float:
    """The time at which the chance of being uncensored becomes too small, or else infinity."""
    levels, places = np.unique(times, return_inverse=True)
    uncensored = kaplan_meier(
        np.bincount(places, weights * (events == 0)), np.bincount(places, weights)
    )
    return float(np.r_[levels, np.inf][np.count_nonzero(uncensored[1:] >= _FOLLOWED)])

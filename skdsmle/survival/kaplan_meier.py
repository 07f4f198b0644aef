"""The product-limit estimate for one column."""

import numpy as np


def kaplan_meier(failures: np.ndarray, exits: np.ndarray) -> np.ndarray:
    """Return 1, and then the survival after each of a run of increasing times.

    `exits` counts failures and censorings. A row censored at a time is still at risk there.
    """
    at_risk = np.cumsum(exits[::-1])[::-1]
    hazards = np.divide(failures, at_risk, out=np.zeros(len(exits)), where=at_risk > 0)
    return np.r_[1.0, np.cumprod(1 - hazards)]

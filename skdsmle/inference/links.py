"""Maps from a parameter's range onto the whole real line."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit


@dataclass(frozen=True)
class Link:
    forward: Callable
    slope: Callable
    inverse: Callable


LINKS = {
    "real": Link(np.positive, np.ones_like, np.positive),
    "positive": Link(np.log, np.reciprocal, np.exp),
    "proportion": Link(logit, lambda share: 1 / (share * (1 - share)), expit),
}

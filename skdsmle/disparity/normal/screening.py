"""The evidence against the rows of one normal column, for which every fit has a closed form."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from skdsmle.core.floats import TINY
from skdsmle.disparity.evidence import Departures, Verdict, keep_all, weigh_evidence
from skdsmle.distributions.normal import normal_log_density

Moments = tuple[float, float]  # a mean and a variance


@dataclass(frozen=True)
class NormalRows:
    """Values with their frequencies. `mean` and `variance` are None unless they are fixed.

    `rounding` is the variance within which values cannot be told apart.
    """

    values: np.ndarray
    weights: np.ndarray
    centre: float
    rounding: float
    mean: float | None
    variance: float | None

    def screen(self, starts: list[Moments]) -> Verdict[Moments]:
        whole = keep_all(self, *self.fit(np.ones(len(self.values), dtype=bool), starts[0]))
        return weigh_evidence(self, whole, [*starts, *self._halves(starts[0])])

    def window(self, verdict: Verdict[Moments]) -> tuple[float, float]:
        """Two ends between which lie the rows that are kept."""
        kept, (below, above) = (
            self.values[verdict.kept],
            (self.values[own] for own in verdict.aside),
        )
        return (kept.min() + below.max(initial=-np.inf)) / 2, (
            kept.max() + above.min(initial=np.inf)
        ) / 2

    def _halves(self, start: Moments) -> list[Moments]:
        """Fits to each side of the centre, which few rows need: their start keeps too many."""
        sides = [self.values <= self.centre, self.values >= self.centre]
        return [self.fit(side, start)[0] for side in sides if side.any()]

    def spare_rows(self, kept: np.ndarray) -> float:
        n_kept, n_free = float(self.weights @ kept), [self.mean, self.variance].count(None)
        return n_kept - n_free if 2 * n_kept > self.weights.sum() else 0.0

    def fit(self, kept: np.ndarray, start: Moments) -> tuple[Moments, float]:
        values, weights = self.values[kept], self.weights[kept]
        mean = np.average(values, weights=weights) if self.mean is None else self.mean
        square = float(np.average((values - mean) ** 2, weights=weights))
        fit = float(mean), self.variance or max(square, self.rounding, TINY)
        return fit, self.log_likelihood(kept, fit)

    def log_likelihood(self, kept: np.ndarray, fit: Moments) -> float:
        weights = self.weights[kept]
        square = max(weights @ (self.values[kept] - fit[0]) ** 2 / weights.sum(), self.rounding)
        with np.errstate(over="ignore"):
            return float(weights.sum() * normal_log_density(square / fit[1], np.log(fit[1])))

    def tails(self, fit: Moments) -> np.ndarray:
        scores = (self.values - fit[0]) / np.sqrt(fit[1])
        return ndtr([scores, -scores])

    def departures(self, fit: Moments) -> Departures:
        offsets = self.values - self.centre
        # Tied rows have no more density than their rounding allows.
        limit = normal_log_density(1.0, np.log(self.rounding + TINY))
        return Departures(np.array([-offsets, offsets]), limits=limit)

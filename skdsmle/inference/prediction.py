"""Intervals for a new y: a distribution with the right two moments, cut where the rows say."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import nnls
from scipy.special import gammainc, gammaincinv, ndtr, ndtri, stdtrit

from skdsmle.core.weights import Weights

_SCORES = np.linspace(-8, 1, 91)  # the normal scores of the levels at which misses are counted
_PRIOR_ROWS = 100.0  # that are taken to fit the distribution, since a few rows show no tail
_HUGE_EXCESS = 100.0  # variances


@dataclass(frozen=True)
class Tails:
    """The shares of `n_rows` fitted rows that fall below, and above, the cuts at each level.

    Under a log link, y given the true covariates has the variance `dispersion` @ (mean, mean²).
    Its distribution is then a gamma, which is rounded down if y `is_whole`. Otherwise it is normal.
    """

    misses: np.ndarray
    n_rows: float
    dispersion: np.ndarray | None
    is_whole: bool

    @classmethod
    def unseen(cls, is_linear: bool) -> Self:
        """Those of a normal y, or of Poisson counts."""
        dispersion = None if is_linear else np.array([1.0, 0.0])
        return cls(np.zeros((2, len(_SCORES))), 0.0, dispersion, not is_linear)

    @classmethod
    def of_normal(cls, residuals: np.ndarray, weighting: Weights) -> Self:
        """From standardised residuals."""
        return cls(_misses(residuals, -residuals, weighting), weighting.total, None, False)

    @classmethod
    def of_positive(
        cls, y: np.ndarray, means: np.ndarray, from_errors: np.ndarray, weighting: Weights
    ) -> Self:
        """`from_errors` is the variance, given each row, of y's mean at the true covariates."""
        powers, unit = np.c_[means, means**2 + from_errors], np.average(y, weights=weighting.values)
        roots = np.sqrt(weighting.values) / (powers @ [unit, 1] + 1e-300)
        design, excesses = powers * [unit, 1] * roots[:, None], (y - means) ** 2 - from_errors
        dispersion, is_whole = nnls(design, excesses * roots)[0] * [unit, 1], not (y % 1).any()
        shapes, scales = _gamma(means, powers @ dispersion + from_errors, is_whole)
        below, above = gammainc(shapes, (y + is_whole) / scales), 1 - gammainc(shapes, y / scales)
        misses = _misses(ndtri(below), ndtri(above), weighting)
        return cls(misses, weighting.total, dispersion, is_whole)

    def interval(
        self, means: np.ndarray, variances: np.ndarray, alpha: float, dof: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray]:
        """`variances` lack only what `dispersion` gives."""
        lower, upper = ndtr(self._cuts(alpha))
        if self.dispersion is None:
            sds = np.sqrt(variances)
            return means + stdtrit(dof, lower) * sds, means - stdtrit(dof, upper) * sds
        variances = variances + np.c_[means, means**2 + variances] @ self.dispersion
        shapes, scales = _gamma(means, variances, self.is_whole)
        # A heap of zeros lies below every cut.
        ends = scales * gammaincinv(shapes, [[lower * (lower > ndtr(_SCORES[0]))], [1 - upper]])
        return tuple(np.floor(ends) if self.is_whole else ends)

    def _cuts(self, alpha: float) -> np.ndarray:
        """The scores of the two levels. The upper cut takes what misses the lower one cannot."""
        below, above = (self.n_rows * self.misses + _PRIOR_ROWS * ndtr(_SCORES)) / (
            self.n_rows + _PRIOR_ROWS
        )
        lower = np.interp(alpha / 2, below, _SCORES)
        if self.is_whole:  # to cut off enough small counts, it would cut off likely ones
            lower = min(lower, ndtri(alpha / 2))
        missed = np.interp(lower, _SCORES, below) * (lower > _SCORES[0])
        return np.array([lower, np.interp(alpha - missed, above, _SCORES)])


def overdispersion(
    counts: np.ndarray, means: np.ndarray, from_errors: np.ndarray, weighting: Weights
) -> float:
    """By how many standard errors counts vary more than a Poisson's at the true covariates."""
    excesses = ((counts - means) ** 2 - counts - from_errors) / (means + from_errors + 1e-300)
    # Bounded from above, so that one huge count does not swell the standard error instead.
    excesses = np.minimum(excesses, _HUGE_EXCESS)
    return float(weighting.values @ excesses / np.sqrt(weighting.squares @ excesses**2 + 1e-300))


def _misses(below: np.ndarray, above: np.ndarray, weighting: Weights) -> np.ndarray:
    """From the scores of each row's two tail chances."""
    places = np.searchsorted(_SCORES, [below, above])
    counts = [np.bincount(own, weighting.values, len(_SCORES) + 1)[:-1] for own in places]
    return np.cumsum(counts, axis=1) / weighting.total


def _gamma(
    means: np.ndarray, variances: np.ndarray, is_whole: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Shapes and scales. Rounding down takes a half from the mean."""
    means = means + is_whole / 2 + 1e-300
    scales = np.maximum((variances + is_whole / 12) / means, 1e-12 * means)
    return means / scales, scales

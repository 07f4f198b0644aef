"""Mixtures of normals on the line: one for all values, or a different one for each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import ndtr, ndtri

from skdsmle.core.rows import slices
from skdsmle.core.stacks import of_rows
from skdsmle.distributions.normal import normal_log_density

_SCORE_ERROR = 1e-8  # in the normal score of a quantile's level
_FARTHEST = 40.0  # a normal score beyond that of any level


@dataclass(frozen=True)
class UnivariateMixture:
    """Each array has shape (components, values), or one column for all. An sd of 0 is an atom."""

    weights: np.ndarray
    means: np.ndarray
    sds: np.ndarray

    @classmethod
    def of(cls, weights: np.ndarray, means: np.ndarray, variances: np.ndarray) -> Self:
        """One mixture for all values."""
        return cls(weights[:, None], means[:, None], np.sqrt(variances)[:, None])

    def __getitem__(self, values: np.ndarray | slice) -> "UnivariateMixture":
        return UnivariateMixture(
            of_rows(self.weights, values), of_rows(self.means, values), of_rows(self.sds, values)
        )

    def pdf(self, x: np.ndarray) -> np.ndarray:
        return self._in_blocks(UnivariateMixture._pdf, x)

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self._in_blocks(UnivariateMixture._cdf, x)

    def quantile(self, levels: np.ndarray) -> np.ndarray:
        """For levels strictly between 0 and 1."""
        return self._in_blocks(UnivariateMixture._quantile, levels)

    def _in_blocks(
        self, function: Callable[["UnivariateMixture", np.ndarray], np.ndarray], values: np.ndarray
    ) -> np.ndarray:
        flat, results = values.ravel(), np.empty(values.size)
        for block in slices(len(flat), len(self.weights)):
            results[block] = function(self[block], flat[block])
        return results.reshape(values.shape)[()]

    def _pdf(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            squares = ((x - self.means) / self.sds) ** 2
        return (self.weights * np.exp(normal_log_density(squares, 2 * np.log(self.sds)))).sum(0)

    def _cdf(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            standardised = (x - self.means) / self.sds
        # A value on an atom gives NaN, and is not below it.
        return np.minimum((self.weights * np.fmin(ndtr(standardised), 1)).sum(axis=0), 1)

    def _quantile(self, levels: np.ndarray) -> np.ndarray:
        """The root lies between the least and the greatest of the components' own quantiles."""
        scores = ndtri(levels)
        own = self.means + self.sds * scores
        low, high = own.min(axis=0), own.max(axis=0)

        def excess(x: np.ndarray, places: np.ndarray) -> np.ndarray:
            """In normal scores, where it is nearly a line."""
            return np.clip(ndtri(self[places]._cdf(x)), -_FARTHEST, _FARTHEST) - scores[places]

        found = find_root(
            excess, (low, high), args=(np.arange(len(levels)),), tolerances={"fatol": _SCORE_ERROR}
        )
        # There is no change of sign where the ends coincide, or the first is a heavy atom.
        return np.where(found.success, found.x, np.where(found.f_bracket[0] > 0, low, high))

"""Rows that were sampled in clusters and within strata."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skdsmle.core.weights import Weights

_TWO_UNITS = 1.5  # counts under sampling weights are not whole


@dataclass(frozen=True)
class SurveyDesign:
    """Each row's stratum and cluster, numbered from 0. Without `clusters`, rows are independent.

    Clusters are taken as drawn with replacement, which is the survey's usual approximation.
    """

    strata: np.ndarray
    clusters: np.ndarray | None

    @classmethod
    def of(cls, strata: np.ndarray | None, clusters: np.ndarray | None) -> Self | None:
        """Read labels. Those of clusters count within their strata."""
        if clusters is None:
            return None if strata is None else cls(_numbered(strata), None)
        strata = _numbered(0 * clusters if strata is None else strata)
        clusters = _numbered(strata * len(strata) + _numbered(clusters))
        if not clusters.any():
            raise ValueError(
                "cluster_column has one cluster, so nothing shows how clusters differ."
            )
        return cls(strata, clusters)

    def dof(self, weights: Weights) -> float:
        """The independent units, less the strata. Those with one unit count as one."""
        sizes = np.bincount(*self._units(weights))
        is_alone = sizes < _TWO_UNITS
        return float(sizes.sum() - np.count_nonzero(~is_alone) - is_alone.any())

    def describe(self) -> str:
        """The end of a title that counts the rows."""
        counts = {"clusters": self.clusters, "strata": self.strata}
        return "".join(
            f" in {own.max() + 1} {name}"
            for name, own in counts.items()
            if own is not None and own.any()
        )

    def covariance(self, influences: np.ndarray, weights: Weights) -> np.ndarray:
        """The covariance of `influences @ weights.values`, from the units' spread in their strata.

        A stratum with one unit has no spread, so that unit is compared with the whole sample.
        """
        strata, counts = self._units(weights)
        totals = influences * weights.values
        totals = totals / counts if self.clusters is None else _sums(totals, self.clusters)
        sizes = np.bincount(strata, counts)
        is_alone = sizes < _TWO_UNITS
        means = _sums(totals * counts, strata) / sizes * ~is_alone
        deviations = totals - means[:, strata]
        factors = sizes / np.where(is_alone, sizes, sizes - 1)
        return deviations * (counts * factors[strata]) @ deviations.T

    def resampled(self, copies: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The factor on each row's weight in one bootstrap sample. A row stands for `copies` rows.

        Rao and Wu draw one unit fewer than a stratum has, since its spread would else be too small
        by that share, which is a half for two clusters. A unit that is alone is dropped or doubled,
        which gives it the variance that it has in `covariance`.
        """
        units = np.arange(len(copies)) if self.clusters is None else self.clusters
        counts = copies if self.clusters is None else 1 * (np.bincount(units, copies) > 0)
        strata, factors = self._strata_of(units), np.ones(len(counts))
        for own in np.split(np.argsort(strata), np.cumsum(np.bincount(strata))[:-1]):
            if (size := counts[own].sum()) > 1:
                drawn = rng.multinomial(size - 1, counts[own] / size)
                factors[own] = drawn / np.maximum(counts[own], 1) * size / (size - 1)
            else:
                factors[own] = 2 * rng.integers(2)
        return factors[units]

    def _units(self, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
        """The stratum of each cluster, or else of each row, and how many units that stands for."""
        if self.clusters is None:
            return self.strata, weights.values**2 / weights.squares
        return self._strata_of(self.clusters), np.ones(self.clusters.max() + 1)

    def _strata_of(self, units: np.ndarray) -> np.ndarray:
        strata = np.empty(units.max() + 1, dtype=np.intp)
        strata[units] = self.strata
        return strata


def _numbered(labels: np.ndarray) -> np.ndarray:
    return np.unique(labels, return_inverse=True)[1]


def _sums(columns: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return np.array([np.bincount(groups, row) for row in columns])

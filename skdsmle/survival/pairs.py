"""Censored pairs as a table of counts, after which no work depends on the number of rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skdsmle.core.columns import find_columns
from skdsmle.core.rows import Rows
from skdsmle.distributions.kaplan_meier import KaplanMeier
from skdsmle.smoothing.kernel import Scale
from skdsmle.survival.axis import RANK_VARIANCE, Axis
from skdsmle.survival.tables import excess_over_independence, share_in_step, tail_sums

_H_AT_ONE_EVENT = 0.5
_H_RATE = -2 / 3  # the bias from dependent censoring is of order h, and must fall faster than noise
_LEAST_UNEXPLAINED = 1e-3  # so that equal times still get a kernel
_CONSTANT = 1e-20  # a variance of ranks that is rounding error
_FOLLOWED = 0.15  # so about 2% of the pairs, or more, are followed to both limits


@dataclass(frozen=True)
class Pairs:
    """`shares` is the share of the `total` rows that has each pair of the axes' outcomes.

    `scale` holds the ranks of the pairs with two events, which the kernel moves both ways, or of
    all pairs if there are not two of those.
    """

    axes: tuple[Axis, Axis]
    shares: np.ndarray
    total: float
    scale: Scale
    limits: np.ndarray

    @classmethod
    def from_arrays(cls, times: np.ndarray, events: np.ndarray, weights: np.ndarray) -> Self:
        rows = Rows.from_array(np.c_[times, events], weights)
        times, events = np.hsplit(rows.values(), 2)
        first, second = (
            Axis.from_column(times[:, column], events[:, column] > 0, rows.weights)
            for column in range(2)
        )
        counts = np.zeros((2 * len(first), 2 * len(second)))
        np.add.at(counts, (first.outcomes, second.outcomes), rows.weights)

        complete = events.all(axis=1)
        chosen = complete if complete.sum() > 1 else slice(None)
        ranks = Rows.from_array(np.c_[first.ranks, second.ranks][chosen], rows.weights[chosen])
        columns = find_columns(ranks, drop_constant=False, drop_collinear=False)
        scale = Scale(ranks, columns, "diag", np.full(2, RANK_VARIANCE), np.zeros(2))
        limits = [
            _follow_up(*column, rows.weights) for column in zip(times.T, events.T, strict=True)
        ]
        return cls((first, second), counts / rows.total, rows.total, scale, np.array(limits))

    @property
    def independent(self) -> np.ndarray:
        """The product of the Kaplan-Meier margins, on the cells."""
        return np.outer(self.axes[0].masses, self.axes[1].masses)

    @property
    def at_risk(self) -> np.ndarray:
        """The number of rows seen to outlive each cell in both columns."""
        by_kind = self.shares.reshape(2, len(self.axes[0]), 2, len(self.axes[1]))
        return self.total * tail_sums(by_kind.sum(axis=(0, 2)))[1:, 1:]

    @property
    def overlap(self) -> np.ndarray:
        """What the axes' product leaves out of a cell in which both times are censored.

        With equal times and one censoring time that is a quarter of the cell, which adds up.
        """
        first, second = (np.diag(axis.compatible[len(axis) :]) for axis in self.axes)
        in_step = share_in_step(self.shares[: len(first), : len(second)])
        return excess_over_independence(first[:, None], second, in_step)

    def automatic_h(self) -> float:
        """Shrink with the events, and with the spread of one rank given the other."""
        rows = self.scale.rows
        covariance = np.cov(rows.values().T, aweights=rows.weights, bias=True)
        variances = np.diag(covariance)
        explained = covariance[0, 1] ** 2 / variances.prod() if variances.min() > _CONSTANT else 0.0
        n_events = max(np.mean([axis.failures.sum() for axis in self.axes]), 1)
        unexplained = max(1 - explained, _LEAST_UNEXPLAINED)
        return float(_H_AT_ONE_EVENT * unexplained * n_events**_H_RATE)


def _follow_up(times: np.ndarray, events: np.ndarray, weights: np.ndarray) -> float:
    """The time at which the chance of being uncensored becomes too small, or else infinity."""
    levels, places = np.unique(times, return_inverse=True)
    uncensored = KaplanMeier.of(places, events == 0, weights).survival
    return float(np.r_[levels, np.inf][np.count_nonzero(uncensored[1:] >= _FOLLOWED)])

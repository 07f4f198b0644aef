"""The likelihood of one family for one column's rows, exact or censored, and its maximum."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from skdsmle.core.floats import TINY
from skdsmle.core.weights import Weights
from skdsmle.disparity.evidence import MARGIN, Departures
from skdsmle.disparity.univariate.column import Column
from skdsmle.distributions.families import Family
from skdsmle.distributions.spans import Spans
from skdsmle.inference.sandwich import influence_covariance, matched_to_model, sandwich
from skdsmle.solvers.newton import Peak, climb, crawl, quadratic
from skdsmle.solvers.solution import Solution

_TRIAL_GAIN = 0.02  # in the total log-likelihood, to which starts and verdicts are compared
_FLAT_GAIN = 2e-4  # likewise, along a ridge, as where a negative binomial tends to a Poisson
_TRIAL_ITERATIONS = 40
_REACH = 2.0  # of one step in a shape or a log scale
_HOPELESS = 5.0  # a mean log-likelihood so far under the median row's calls for a wider start
OUTSIDE = -1e100  # the objective, times how far out, where a row has no likelihood
_WIDENINGS = np.array([1e-3, 0.01, 0.05, 0.2, 0.5, 1, 2, 4, 8, 16, 32])  # of such a start, as logs
_CENSORED_CHANCE = 0.5  # the most that a bound is given under the outliers' own distribution
_SMALL_VALUES_MARGIN = 6.0  # on a log scale they straggle, and a fit without them is far narrower
_LEAST_INFORMATION = 1e-6
_SCORE_STEP = 1e-4  # in axes


@dataclass(frozen=True)
class Likelihood:
    """Rows with their frequencies, and their two ends on the kernel's scale less the median.

    With `blurs_ends`, each outermost row takes the lesser density of two points close beside it.
    That bounds the likelihood of a family whose density can be infinite at an end that moves.
    """

    family: Family
    spans: Spans
    weights: np.ndarray
    offsets: np.ndarray
    blurs_ends: bool = False

    @classmethod
    def of(cls, column: Column, spans: Spans, weights: np.ndarray, *, blurs_ends: bool) -> Self:
        """`column` has one value for each row, and gives the scale and the median."""
        ends = np.array([spans.lower, spans.upper])
        ends = np.where(np.isinf(ends), ends, column.on_kernel_scale(ends))
        offsets = ends - column.centre_and_spread[0]
        return cls(
            column.family, spans, weights, offsets, blurs_ends and column.family.has_moving_end
        )

    def __getitem__(self, kept: np.ndarray) -> Self:
        spans, weights, offsets = self.spans[kept], self.weights[kept], self.offsets[:, kept]
        return replace(self, spans=spans, weights=weights, offsets=offsets)

    @cached_property
    def total(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def n_measured(self) -> float:
        """The rows that are more than a bound."""
        return float(self.weights @ ~self.spans.is_open)

    @cached_property
    def median(self) -> float:
        return float(self.spans.values[np.abs(self.offsets).min(axis=0).argmin()])

    @cached_property
    def _blurred(self) -> tuple[Spans, np.ndarray]:
        """The spans with the outermost moved out, then those moved in; and which those are."""
        spans, values = self.spans, np.unique(self.spans.values)
        if not self.blurs_ends or len(values) < 2:
            return spans, np.zeros(0, dtype=np.intp)
        gaps = np.minimum(np.diff(values), np.median(np.diff(values)) * len(values) / self.total)
        shifts = gaps[-1] * (spans.values == values[-1]) - gaps[0] * (spans.values == values[0])
        ends = np.flatnonzero(shifts * spans.is_exact)
        moves = np.r_[shifts * spans.is_exact, -shifts[ends]] / 4
        both = spans[np.r_[: len(spans), ends]]
        return Spans(both.lower + moves, both.upper + moves, both.entry), ends

    def by_row(self, points: np.ndarray) -> np.ndarray:
        """The log-likelihood of each row, for each of some vectors."""
        (spans, ends), size = self._blurred, len(self.spans)
        logs = spans.log_likelihoods(self.family, self.family.params(points[:, None]))
        logs = logs if logs.ndim == 2 else np.tile(logs, (len(points), 1))
        logs[:, ends] = np.minimum(logs[:, ends], logs[:, size:])
        return logs[:, :size]

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """The mean log-likelihood of each vector."""
        with np.errstate(all="ignore"):
            means = self.by_row(points) @ self.weights / self.total
        return np.where(np.isfinite(means), means, -np.inf)

    def start_at(self, point: np.ndarray) -> Peak:
        return Peak(point, np.diag(self.family.units(point)))

    def maximise(self, starts: Iterable[Peak], tol: float, max_iter: int) -> Solution[Peak]:
        """The highest of the maxima that the starts lead to."""
        reach = np.array([np.inf if name == "loc" else _REACH for name in self.family.free])
        solutions = [
            climb(self, self._hopeful(start), reach, tol, _FLAT_GAIN / self.total, max_iter)
            for start in starts
        ]
        best = max(solutions, key=lambda solution: solution.objective)
        if best.estimate.is_smooth:
            return best
        return crawl(self._sloping, self.start_at(best.estimate.point), tol)

    def roughly(self, *starts: Peak) -> Solution[Peak]:
        """The same, closely enough to compare one fit with another."""
        return self.maximise(starts, _TRIAL_GAIN / self.total, _TRIAL_ITERATIONS)

    def _sloping(self, points: np.ndarray) -> np.ndarray:
        """The objective, with a slope back to where the support holds every row."""
        values = self(points)
        if np.isfinite(values).all():
            return values
        with np.errstate(all="ignore"):
            low, high = self.family.distribution.support(**self.family.params(points))
            first, last = self._blurred[0].upper.min(), self._blurred[0].lower.max()
            short = (np.maximum(low - first, 0) + np.maximum(last - high, 0)) / abs(last - first)
        return np.where(np.isfinite(values), values, OUTSIDE * (1 + np.nan_to_num(short, nan=1e9)))

    def _hopeful(self, start: Peak) -> Peak:
        """The start, or a wider one if it makes some rows all but impossible."""
        (logs,) = np.nan_to_num(self.by_row(start.point[None]), nan=OUTSIDE, neginf=OUTSIDE)
        if logs @ self.weights / self.total > np.median(logs) - _HOPELESS > OUTSIDE / 2:
            return start
        return self.start_at(self._covering(start.point))

    def _covering(self, point: np.ndarray) -> np.ndarray:
        """A vector near `point` under which every row is possible, if a simple move finds one."""
        family = self.family
        moves = np.multiply.outer(np.r_[_WIDENINGS, -_WIDENINGS], np.diag(family.units(point)))
        trials = [point[None], *(point + moves)]
        if "scale" in family.free:
            for shrunk in [point, np.where(family.is_shape, 0, point)]:
                wider = np.tile(shrunk, (len(_WIDENINGS), 1))
                wider[:, -1] += _WIDENINGS
                if "loc" in family.free:
                    wider[:, -2] = self.median + (point[-2] - self.median) * np.exp(_WIDENINGS)
                trials.append(wider)
        points = np.vstack(trials)
        return points[self._sloping(points).argmax()]

    def covariance(self, peak: Peak, sampled: Weights | None = None) -> np.ndarray | None:
        """The inverse of the observed information, or None at an edge, where there is none.

        The curvature is measured over a standard error, which smooths any kinks. `sampled` has the
        rows' sampling weights, whose design effects then scale the variances.
        """
        steps = peak.axes / np.sqrt(self.total)
        information = self.total * quadratic(self, peak.point, steps)[2]
        if not np.isfinite(information).all():
            return None
        # Along a ridge the curvature may come out negative, or as nothing.
        sizes, axes = np.linalg.eigh(information)
        information = axes * np.maximum(np.abs(sizes), _LEAST_INFORMATION) @ axes.T
        modelled = steps.T @ np.linalg.inv(information) @ steps
        if sampled is None:
            return modelled
        shifts = _SCORE_STEP * peak.axes
        scores = self.by_row(peak.point + shifts) - self.by_row(peak.point - shifts)

        def under(weights: Weights) -> np.ndarray:
            meat = influence_covariance(scores / (2 * _SCORE_STEP), weights) / self.total
            return peak.axes.T @ sandwich(information, meat, self.total) @ peak.axes

        as_frequencies = under(Weights.frequencies(sampled.values))
        return matched_to_model(under(sampled), np.diag(as_frequencies), np.diag(modelled))

    # What `weigh_evidence` asks.

    def spare_rows(self, kept: np.ndarray) -> float:
        measured = self.weights * ~self.spans.is_open
        is_bulk = 2 * self.weights @ kept > self.total and 2 * measured @ kept >= self.n_measured
        has_spread = len(np.unique(self.spans.values[kept])) > len(self.family.free)
        n_rows = measured @ kept if self.n_measured else self.weights @ kept
        return float(n_rows - len(self.family.free)) if is_bulk and has_spread else 0.0

    def fit(self, kept: np.ndarray, start: Peak) -> tuple[Peak, float]:
        rows = self[kept]
        solution = rows.roughly(start)
        return solution.estimate, solution.objective * rows.total

    def log_likelihood(self, kept: np.ndarray, fit: Peak) -> float:
        total = float(self._seen_by(fit)[0][kept] @ self.weights[kept])
        return total if total > OUTSIDE else -np.inf

    def tails(self, fit: Peak) -> np.ndarray:
        return self._seen_by(fit)[1]

    def _seen_by(self, fit: Peak) -> tuple[np.ndarray, np.ndarray]:
        """Each row's log-likelihood and tails, which several proposals ask of one fit."""
        if (key := fit.point.tobytes()) not in self._seen:
            tails = self.spans.tails(self.family, self.family.params(fit.point))
            self._seen[key] = np.maximum(self.by_row(fit.point[None])[0], 2 * OUTSIDE), tails
        return self._seen[key]

    @cached_property
    def _seen(self) -> dict[bytes, tuple[np.ndarray, np.ndarray]]:
        return {}

    def departures(self, fit: Peak) -> Departures:
        return self._departures

    @cached_property
    def _departures(self) -> Departures:
        spans, (lower, upper) = self.spans, self.offsets
        has_density = spans.is_exact & (not self.family.discrete)
        stretch = self.family.stretch(spans.values)
        # A time of zero is a rounded small one, and must not look infinitely dense on a log scale.
        stretch = np.maximum(stretch, np.min(stretch, where=stretch > 0, initial=np.inf) / 4)
        widths = np.where(
            spans.is_exact, 1 / stretch, np.where(spans.is_open, np.inf, upper - lower)
        )
        limits = np.where(has_density, np.inf, np.log(np.where(spans.is_open, _CENSORED_CHANCE, 1)))
        margins = (_SMALL_VALUES_MARGIN if self.family.transformed else MARGIN, MARGIN)
        return Departures(np.array([-upper, lower]), np.log(widths + TINY), limits, margins)

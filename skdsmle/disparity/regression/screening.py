"""The evidence against the rows of a regression."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy.special import logit, ndtr, xlogy

from skdsmle.core.rows import systematic_sample
from skdsmle.disparity.evidence import Departures, Verdict, keep_all, set_aside, weigh_evidence
from skdsmle.disparity.normal.screening import NormalRows
from skdsmle.disparity.regression.least_squares import LEAST_SLACK, Line, LinearRows, factor
from skdsmle.disparity.regression.starts import regression_starts
from skdsmle.distributions.normal import normal_log_density
from skdsmle.smoothing.grid import bin_points

# The evidence. The restricted likelihood already pays for what a smaller fit has to estimate.
_MARGIN, _CLUMP_MARGIN = -0.5, 10.0
_COVARIATE_MARGIN = 1.0  # for each covariate, if they are to say which rows are set aside
_DISTANCE_MARGIN = 4.0  # if the distance from the bulk of X is to
_LEAST_SCATTER = 1.0  # variances of the noise, added to a group's sum of squares
_STRAY_MARGIN = 3.0  # for setting rows aside by that distance alone
_GROSS = 5.0  # sds from a start, past which it contradicts a verdict that keeps the row
_NEAREST = 0.5  # sds; a row that a refit has moved to the other side of the line counts as so far

# The sample that is searched.
_SAMPLE_SIZE, _SAMPLE_PER_COEFFICIENT = 1000, 15
_UNREACHED = 0.1  # a row is added if the sample's line has this variance there, in the noise's
_MOST_ADDED = 0.25  # of the sample
_REFITS = 3  # to all the rows
_PAST_THE_SAMPLE = 1.5  # times its remotest kept row, where strays begin if it has any
_MANY = (
    0.05  # of the rows: so many are a group, and where they are set aside the sample's cut holds
)


@dataclass(frozen=True)
class Screened:
    """The rows set aside below and above for their residuals, and the fit to those that are kept.

    `strays` lie so far out in X that most rows there are wrong, and any that fit do so by chance.
    """

    aside: np.ndarray
    strays: np.ndarray
    fit: Line

    @classmethod
    def all_kept(cls, rows: LinearRows) -> Self:
        none = np.zeros((3, len(rows.y)), dtype=bool)
        return cls(none[:2], none[2], rows.line(~none[2], np.zeros(len(rows.design))))

    @cached_property
    def kept(self) -> np.ndarray:
        return ~(self.aside[0] | self.aside[1] | self.strays)

    @cached_property
    def window(self) -> np.ndarray:
        """The standardised residuals at which the rows that are kept give way to the others."""
        scores, (below, above) = self.fit.scores, self.aside
        kept = scores[self.kept]
        nearest = [scores[below].max(initial=-np.inf), scores[above].min(initial=np.inf)]
        return (np.array([kept.min(), kept.max()]) + nearest) / 2


def screen(rows: LinearRows, users_rows: Callable[[np.ndarray | slice], np.ndarray]) -> Screened:
    """Search a sample, and carry its verdict to all the rows."""
    size = max(_SAMPLE_SIZE, _SAMPLE_PER_COEFFICIENT * len(rows.design))
    if len(rows.y) <= size:
        return RegressionRows(rows).screen(users_rows(slice(None)))
    picks, sample = _sample(rows, size)
    found = RegressionRows(sample).screen(users_rows(picks))
    is_many = found.aside @ sample.weights > _MANY * sample.weighting.total
    limits = np.where(is_many, found.window, [-np.inf, np.inf])
    line, strays = rows.carried(found.fit), np.zeros(len(rows.y), dtype=bool)
    if found.strays.any():
        strays = line.remoteness > found.fit.remoteness[found.kept].max() * _PAST_THE_SAMPLE
    low, high = np.clip(_cuts(line, rows.weights * ~strays, rows.rounding), *limits)
    for refit in range(_REFITS):
        proposed = Screened(
            np.array([line.scores < low, line.scores > high]) & ~strays, strays, line
        )
        if refit and np.array_equal(proposed.kept, found.kept):
            break
        line = rows.line(proposed.kept, line.coefficients)
        found = replace(proposed, fit=line)
    return found


def _sample(rows: LinearRows, size: int) -> tuple[np.ndarray, LinearRows]:
    """Evenly picked rows, and some of those that they say little of, such as a rare level's."""
    order = np.argsort(np.abs(rows.y - rows.plain @ rows.design))  # which no affine change alters
    places, counts = systematic_sample(np.cumsum(rows.weights[order]), size)
    picks = order[places]
    information = rows[picks].information(counts)
    reaches = rows.reaches(factor(information + 1e-6 * np.eye(len(information)))[0])
    reaches[picks] = 0
    added = order[(reaches > max(_UNREACHED, 3 * len(information) / size))[order]]
    if len(added) > (most := int(_MOST_ADDED * size)):
        added = added[systematic_sample(np.cumsum(np.minimum(reaches[added], 3)), most)[0]]
    picks, counts = np.r_[picks, added], np.r_[counts, np.ones(len(added))]
    weighting = rows.weighting.frequencies(counts * min(rows.weighting.total / size, 1))
    return picks, replace(rows[picks], weighting=weighting)


def _cuts(line: Line, weights: np.ndarray, rounding: float) -> tuple[float, float]:
    """Among many rows the line is known, and its residuals are judged as one normal column."""
    used = slice(None) if weights.all() else weights > 0
    points, counts, _ = bin_points(line.scores[None, used], weights[used])
    column = NormalRows(points[0], counts, 0.0, rounding / line.sd**2, None, None)
    return column.window(column.screen([(0.0, 1.0)]))


@dataclass(frozen=True)
class RegressionRows:
    """Rows whose residuals are normal, unless they are set aside."""

    rows: LinearRows

    @property
    def weights(self) -> np.ndarray:
        return self.rows.weights

    def screen(self, table: np.ndarray) -> Screened:
        rows, plain, total = self.rows, Screened.all_kept(self.rows), self.weights.sum()
        if len(table) <= len(rows.design) + 1 or not self.spare_rows(plain.kept):
            return plain
        whole = keep_all(self, plain.fit, self.log_likelihood(plain.kept, plain.fit))
        starts = [rows.line(*start) for start in regression_starts(rows, table)]
        verdict, strays = weigh_evidence(self, whole, [*starts, plain.fit]), plain.strays
        for start in starts:
            # Only the leader is followed, so a start that it contradicts gets a search of its own.
            if self.weights @ (verdict.kept & (abs(start.scores) > _GROSS)) > _MANY * total:
                own = weigh_evidence(self, whole, [start])
                verdict = max(verdict, own, key=lambda each: each.score)
        for _ in range(_REFITS):
            remote, signs = self._mostly_wrong(verdict), np.sign(verdict.fit.residuals)
            if not (remote & verdict.kept).any() or not self.spare_rows(verdict.kept & ~remote):
                break
            aside = np.where(remote, [signs < 0, signs >= 0], verdict.aside)
            if (wider := set_aside(self, aside, verdict.fit)).score < verdict.score + _STRAY_MARGIN:
                break
            verdict, strays = wider, strays | remote
        return Screened(verdict.aside & ~strays, strays, verdict.fit)

    def _mostly_wrong(self, verdict: Verdict[Line]) -> np.ndarray:
        """The rows past the distance in X at which those set aside most outnumber the others."""
        remoteness = verdict.fit.remoteness
        order = np.argsort(-remoteness)
        leads = np.cumsum(np.where(verdict.kept, -self.weights, self.weights)[order])
        return (remoteness >= remoteness[order[leads.argmax()]]) & (leads.max() > 0)

    def spare_rows(self, kept: np.ndarray) -> float:
        """Any rows as few as the coefficients have an exact fit, so those count for no majority."""
        size, total = len(self.rows.design), self.weights.sum()
        spare = float(self.weights @ kept) - size
        return spare if 2 * spare > total - size > 0 and kept.sum() > size else 0.0

    def fit(self, kept: np.ndarray, start: Line) -> tuple[Line, float]:
        line = self.rows.line(kept, start.coefficients)
        return line, self.log_likelihood(kept, line)

    def log_likelihood(self, kept: np.ndarray, fit: Line) -> float:
        """The restricted likelihood, which does not reward a few rows for fitting themselves."""
        spare = self.weights @ kept - len(self.rows.design)
        log_density = normal_log_density(1.0, 2 * np.log(self.rows.sd(fit.residuals, kept)))
        return float(spare * log_density - fit.log_information / 2 + self._foreseen(kept, fit))

    def tails(self, fit: Line) -> np.ndarray:
        beyond = ndtr(-np.abs(fit.scores))
        return np.where([fit.scores < 0, fit.scores > 0], beyond, 1 - beyond)

    def departures(self, fit: Line) -> Departures:
        distances = np.maximum([-fit.residuals, fit.residuals], _NEAREST * fit.sd)
        limit = normal_log_density(1.0, np.log(self.rows.rounding))
        return Departures(
            distances, 0.0, limit, (_MARGIN, _MARGIN), _CLUMP_MARGIN, partial(self._rival, fit)
        )

    @cached_property
    def _covariates(self) -> np.ndarray:
        """Centred, and with orthonormal rows under the weights."""
        design = np.r_[np.ones((1, len(self.weights))), self.rows.design]
        whitened = factor(design * self.weights @ design.T)[0].T @ design
        return whitened - np.average(whitened, axis=1, weights=self.weights)[:, None]

    def _rival(self, fit: Line, aside: np.ndarray) -> float:
        """The log-likelihood of the rows set aside, as two clusters or on a line of their own.

        Rows whose X is wrong lie far from the fit, but their y may be no more spread than any. And
        a tight cluster must earn its density here, or it would earn it as part of the bulk.
        """
        counts, as_clusters = aside @ self.weights, 0.0
        for group, count in zip(aside, counts, strict=True):
            if count:
                residuals, weights = fit.residuals[group], self.weights[group]
                centre = weights @ residuals / count
                as_clusters += self._as_normal(residuals - centre, weights, fit.sd)
                as_clusters -= np.log1p(abs(centre) / fit.sd)  # for the choice of that centre
        index = np.flatnonzero(aside[0] | aside[1])
        if len(index) <= 2 * len(self.rows.design):
            return as_clusters
        # Each row is predicted from the others, with all its copies left out.
        rows = self.rows[index]
        root = factor(rows.information(rows.weights))[0]
        residuals = rows.y - root @ (rows.design @ (rows.weights * rows.y) @ root) @ rows.design
        residuals /= np.maximum(1 - rows.weights * rows.reaches(root), LEAST_SLACK)
        # The line also says on which side each row falls, which the split has paid for.
        of_sides = xlogy(counts, counts / counts.sum()).sum()
        return max(as_clusters, self._as_normal(residuals, rows.weights, fit.sd) - of_sides)

    def _as_normal(self, deviations: np.ndarray, weights: np.ndarray, sd: float) -> float:
        variance = (weights @ deviations**2 + _LEAST_SCATTER * sd**2) / weights.sum()
        log_variance = np.log(max(variance, self.rows.rounding))
        return float(weights.sum() * normal_log_density(1.0, log_variance))

    def _foreseen(self, kept: np.ndarray, fit: Line) -> float:
        """What the split gains in likelihood if X gives its chances, by direction or by distance.

        A line can bend to a cluster of leverage points for less than the price of a random split.
        That the rows stand apart in X is the evidence that then remains.
        """
        if kept.all():
            return 0.0
        distances = np.log(fit.remoteness + 1e-12)
        distances -= self.weights @ distances / self.weights.sum()
        distances /= np.sqrt(self.weights @ distances**2 + 1e-12)
        by_direction = _discriminant_gain(self._covariates, kept, self.weights)
        by_distance = _discriminant_gain(distances[None], kept, self.weights)
        return max(
            by_direction - _COVARIATE_MARGIN * (len(self._covariates) - 1),
            by_distance - _DISTANCE_MARGIN,
            0.0,
        )


def _discriminant_gain(features: np.ndarray, kept: np.ndarray, weights: np.ndarray) -> float:
    """The log-likelihood of `kept` under a linear discriminant, less that under a constant chance.

    The `features` are centred, and orthonormal under the weights.
    """
    total = weights.sum()
    share = min(weights @ kept / total, 1 - 1e-12)
    slopes, variance = features @ (weights * kept), share * (1 - share)
    explained = min(slopes @ slopes / total / variance, 1 - 1e-9)
    odds = (slopes @ features - explained * (0.5 - share)) / (variance * (1 - explained))
    odds = np.where(kept, 1, -1) * (odds + logit(share))
    fitted = weights @ (np.minimum(odds, 0) - np.log1p(np.exp(-np.minimum(np.abs(odds), 50))))
    return float(fitted - total * (xlogy(share, share) + xlogy(1 - share, 1 - share)))

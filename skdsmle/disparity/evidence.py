"""Which rows a fit may set aside: only those too unlikely to be chance.

A verdict sets aside some rows on each side. Its score is the likelihood of the others, fitted
alone, plus that of each group under a distribution of its own, plus that of the split. Refitting
the others makes it allow for their error of estimation, and for a family that could bend to take
the rows in. To set any row aside, a verdict must beat the plain likelihood by a margin.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np
from scipy.special import xlogy

from skdsmle.distributions.normal import normal_log_density

Fit = TypeVar("Fit")

# The margin, in log-likelihood. A few clean samples in a thousand reach it.
MARGIN = 3.5  # for each side that loses rows
# It grows with the log of the rows between these numbers, as a gross row's evidence does faster.
_GROWTH, _GROWING_ROWS = 2.0, (10, 50)
_USUAL_SHARE = 0.1  # of the rows; a small sample has clumps by chance, so more need more evidence:
_CLUMP_MARGIN = 40.0  # times the further rows, over the spare ones that are kept
_LEAST_SCATTER = 0.25  # added to a group's sum of squared log distances, so one row has a density
_UNLIKELY = 3e-3  # the chance of a row as far out, under which it may be set aside
_MOST_LIKELY = 0.1  # the share of a group that may fall short of that after the refit
_VALLEY = 0.5  # a cluster is apart if its near edge has under this share of its middle's density
# A row is remote if it lies so many sds of the kept values past this quantile of all the rows.
_REMOTE_BOUND, _REMOTE_VALUE, _RIM = 1.5, 3.0, 0.85

# Proposals.
# Rows are proposed where they are so many times as dense as the fit, and have under this chance.
_EXCESSES = ((3, 1.0), (3, _UNLIKELY), (100, _UNLIKELY))
_ROUNDS = 12
_REFITS = 3  # in a round, of the proposals that score best before one
_REFIT_GAIN, _REFIT_GAIN_PER_ROW = 10.0, 0.05  # a proposal that needs more is not refitted


@dataclass(frozen=True)
class Departures:
    """How far each row lies below the centre and above it, as two rows, on some even scale.

    `log_widths` turn a density on that scale into the row's likelihood, which is at most `limits`.
    `margins` are the evidence that each side needs, and `clump_margin` that for many rows.
    `rival` gives the log-likelihood of the rows set aside, given their sides, under another model.
    """

    distances: np.ndarray
    log_widths: np.ndarray | float = 0.0
    limits: np.ndarray | float = np.inf
    margins: tuple[float, float] = (MARGIN, MARGIN)
    clump_margin: float = _CLUMP_MARGIN
    rival: Callable[[np.ndarray], float] | None = None

    @property
    def is_bound(self) -> np.ndarray:
        """The rows that are open on one side."""
        return np.isinf(self.distances[0]) | np.isinf(self.distances[1])


class Trimmable(Protocol[Fit]):
    """Weighted rows and a model that can be fitted to some of them by maximum likelihood."""

    @property
    def weights(self) -> np.ndarray: ...

    def spare_rows(self, kept: np.ndarray) -> float:
        """The rows beyond one for each parameter, or 0 if `kept` are too few to be the bulk."""

    def fit(self, kept: np.ndarray, start: Fit) -> tuple[Fit, float]:
        """The fit to the `kept` rows, and their log-likelihood."""

    def log_likelihood(self, kept: np.ndarray, fit: Fit) -> float: ...

    def tails(self, fit: Fit) -> np.ndarray:
        """The chance of a row as low as each, and of one as high, as two rows."""

    def departures(self, fit: Fit) -> Departures: ...


@dataclass(frozen=True)
class Verdict(Generic[Fit]):
    """The rows set aside below and above, as two masks, and the likelihood's fit to the others."""

    aside: np.ndarray
    fit: Fit
    score: float

    @property
    def kept(self) -> np.ndarray:
        return _kept(self.aside)


def keep_all(rows: Trimmable[Fit], fit: Fit, log_likelihood: float) -> Verdict[Fit]:
    return Verdict(np.zeros((2, len(rows.weights)), dtype=bool), fit, log_likelihood)


def set_aside(rows: Trimmable[Fit], aside: np.ndarray, start: Fit) -> Verdict[Fit]:
    """Refit the other rows, and score the verdict."""
    fit, log_likelihood = rows.fit(_kept(aside), start)
    return Verdict(aside, fit, log_likelihood + _split_score(rows, aside, fit))


def weigh_evidence(
    rows: Trimmable[Fit], whole: Verdict[Fit], starts: Iterable[Fit]
) -> Verdict[Fit]:
    """The best of the verdicts that robust `starts` lead to, unless keeping all is as good."""
    best, seen = whole, {whole.aside.tobytes()}
    proposals = [(aside, start) for start in starts for aside in _excesses(rows, start)]
    least = whole.score - _REFIT_GAIN - _REFIT_GAIN_PER_ROW * rows.weights.sum()
    for _ in range(_ROUNDS):
        distinct = {(aside.tobytes(), id(fit)): (aside, fit) for aside, fit in proposals}
        hopes = [
            (_split_score(rows, aside, fit) + rows.log_likelihood(_kept(aside), fit), aside, fit)
            for aside, fit in distinct.values()
            if aside.tobytes() not in seen and rows.spare_rows(_kept(aside)) > 0
        ]
        tried: list[Verdict[Fit]] = []
        for hope, aside, start in sorted(hopes, key=lambda each: -each[0]):
            # A pardon may take back a row that is impossible until the fit has moved.
            if aside.tobytes() not in seen and not -np.inf < hope < least and len(tried) < _REFITS:
                seen.add(aside.tobytes())
                tried.append(set_aside(rows, aside, start))
        leader = max(tried, key=lambda verdict: verdict.score, default=None)
        if leader is None or (best is not whole and leader.score < best.score):
            break
        upheld = [verdict for verdict in tried if _is_upheld(rows, verdict)]
        best = max([best, *upheld], key=lambda verdict: verdict.score)
        following = [*_excesses(rows, leader.fit), *_pardons(rows, leader)]
        proposals = [(aside, leader.fit) for aside in following]
    return best


def _kept(aside: np.ndarray) -> np.ndarray:
    return ~(aside[0] | aside[1])


def _is_upheld(rows: Trimmable[Fit], verdict: Verdict[Fit]) -> bool:
    """Whether each group is unlikely under the fit to the others, or else a cluster apart.

    If neither, it is only the tail of a family that does not quite fit.
    """
    weights, sides = rows.weights, rows.departures(verdict.fit).distances
    for group, tails, distances in zip(verdict.aside, rows.tails(verdict.fit), sides, strict=True):
        if (group & (tails > _UNLIKELY)) @ weights > _MOST_LIKELY * (group @ weights):
            marks = np.quantile(
                distances[group], [0, 0.5], weights=weights[group], method="inverted_cdf"
            )
            at_cut, at_middle = (np.abs(distances - marks[:, None]) <= np.ptp(marks) / 2) @ weights
            if at_cut > _VALLEY * at_middle:
                return False
    return True


def _split_score(rows: Trimmable[Fit], aside: np.ndarray, fit: Fit) -> float:
    """A verdict's score, but for the likelihood of the rows kept."""
    kept, weights, departures = _kept(aside), rows.weights, rows.departures(fit)
    is_remote = _is_remote(departures, kept, weights)
    counts = np.r_[(aside & ~is_remote) @ weights, kept @ weights]
    further = max(counts[:2].sum() - _USUAL_SHARE * counts.sum(), 0)
    score = xlogy(counts, counts / counts.sum()).sum() - np.dot(aside.any(1), departures.margins)
    score -= _GROWTH * np.log(np.clip(weights.sum(), *_GROWING_ROWS) / _GROWING_ROWS[0])
    score -= departures.clump_margin * further / rows.spare_rows(kept)
    of_groups = 0.0
    for group, distances in zip(
        aside & ~(is_remote & departures.is_bound), departures.distances, strict=True
    ):
        if count := group @ weights:
            # The group's own distribution is lognormal in the distance, so it spans any sizes.
            logs = np.log(np.where(group, distances, 1))
            squares = (logs - logs[group] @ weights[group] / count) ** 2
            variance = (squares[group] @ weights[group] + _LEAST_SCATTER) / count
            own = normal_log_density(squares / variance, np.log(variance)) - logs
            own = np.minimum(own + departures.log_widths, departures.limits)
            of_groups += own[group] @ weights[group]
    return float(
        score + (max(of_groups, departures.rival(aside)) if departures.rival else of_groups)
    )


def _is_remote(departures: Departures, kept: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """On a side that is censored, the rows that lie far beyond nearly all the others.

    The likelihood takes the censoring as given, and so cannot see that such a row outlasted it. It
    is set aside without the cost of the split.
    """
    distances, is_bound = departures.distances, departures.is_bound
    measured = kept & ~is_bound
    if not is_bound.any() or not measured.any():
        return np.zeros((2, len(kept)), dtype=bool)
    deviations = distances[1, measured] - np.average(
        distances[1, measured], weights=weights[measured]
    )
    sd = np.sqrt(np.average(deviations**2, weights=weights[measured]))
    rims = np.quantile(distances, _RIM, axis=1, weights=weights, method="inverted_cdf")
    is_far = distances > rims[:, None] + sd * np.where(is_bound, _REMOTE_BOUND, _REMOTE_VALUE)
    # An exact value has outlasted the censoring only if much of its side is censored.
    censored = np.isinf(distances[::-1]) @ weights / weights.sum()
    return is_far & (censored[:, None] > np.where(is_bound, 0, 1 - _RIM))


def _excesses(rows: Trimmable[Fit], fit: Fit) -> Iterator[np.ndarray]:
    """Cut each tail where the rows beyond most exceed a multiple of what the fit expects."""
    tails, weights = rows.tails(fit), rows.weights
    tails = np.where(rows.departures(fit).distances > 0, tails, 1)
    order = np.argsort(tails, axis=1)
    chances, shares = np.take_along_axis(tails, order, 1), weights[order].cumsum(1) / weights.sum()
    for multiple, most in _EXCESSES:
        excess = np.where(chances < most, shares - multiple * chances, 0)
        cuts = np.where(excess.max(axis=1) > 0, chances[[0, 1], excess.argmax(axis=1)], -1)
        yield tails <= cuts[:, None]


def _pardons(rows: Trimmable[Fit], verdict: Verdict[Fit]) -> Iterator[np.ndarray]:
    """Take back one side's rows: all, or those short of the widest gap among them."""
    for side, distances in enumerate(rows.departures(verdict.fit).distances):
        if (group := verdict.aside[side]).any():
            nearest = distances[~group].max(initial=0) or distances[group].min()
            steps = np.sort(np.r_[nearest, distances[group]])
            for cut in [np.inf, steps[1:][np.diff(np.log(steps)).argmax()]]:
                aside = verdict.aside.copy()
                aside[side] &= distances >= cut
                yield aside

"""Which rows a fit may set aside: only those too unlikely to be chance.

A verdict sets aside some rows on each side. Its score is the likelihood of the others, fitted
alone, plus that of each group under a distribution of its own, plus that of the split. Refitting
the others makes it allow for their error of estimation, and for a family that could bend to take
the rows in. To set any row aside, a verdict must beat the plain likelihood by a margin.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np
from scipy.special import xlogy

from skdsmle.distributions.normal import normal_log_density

Fit = TypeVar("Fit")

# The margin, in log-likelihood. About one clean sample in 300 reaches it.
MARGIN = 3.5  # for each side that loses rows
_USUAL_SHARE = 0.1  # of the rows; a small sample has clumps by chance, so more need more evidence:
_CLUMP_MARGIN = 40.0  # times the further rows, over the spare ones that are kept
_LEAST_SCATTER = 0.25  # added to a group's sum of squared log distances, so one row has a density
_REMOTE, _RIM = 1.5, 0.85  # sds of the kept values, past this quantile of all the rows

# Proposals.
_EXCESSES = (3, 100)  # rows are proposed where they are so many times as dense as the fit
_ROUNDS = 6
_REFITS = 3  # in a round, of the proposals that score best before one
_REFIT_GAIN, _REFIT_GAIN_PER_ROW = 10.0, 0.05  # a proposal that needs more is not refitted


@dataclass(frozen=True)
class Departures:
    """How far each row lies below the centre and above it, as two rows, on some even scale.

    `log_widths` turn a density on that scale into the row's likelihood, which is at most `limits`.
    `margins` are the evidence that each side needs.
    """

    distances: np.ndarray
    log_widths: np.ndarray | float = 0.0
    limits: np.ndarray | float = np.inf
    margins: tuple[float, float] = (MARGIN, MARGIN)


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


def weigh_evidence(
    rows: Trimmable[Fit], whole: Verdict[Fit], starts: Iterable[Fit]
) -> Verdict[Fit]:
    """The best of the verdicts that robust `starts` lead to, unless keeping all is as good."""
    tried: list[Verdict[Fit]] = []
    seen = {whole.aside.tobytes()}
    proposals = [(aside, start) for start in starts for aside in _excesses(rows, start)]
    slack = _REFIT_GAIN + _REFIT_GAIN_PER_ROW * rows.weights.sum()
    for _ in range(_ROUNDS):
        hopes = [
            (
                _split_score(rows, aside, start) + rows.log_likelihood(_kept(aside), start),
                aside,
                start,
            )
            for aside, start in proposals
            if aside.tobytes() not in seen and rows.spare_rows(_kept(aside)) > 0
        ]
        n_tried = len(tried)
        for hope, aside, start in sorted(hopes, key=lambda each: -each[0]):
            # A pardon may take back a row that is impossible until the fit has moved.
            is_hopeless = -np.inf < hope < whole.score - slack
            if aside.tobytes() not in seen and not is_hopeless and len(tried) < n_tried + _REFITS:
                seen.add(aside.tobytes())
                fit, log_likelihood = rows.fit(_kept(aside), start)
                tried.append(Verdict(aside, fit, log_likelihood + _split_score(rows, aside, fit)))
        if len(tried) == n_tried:
            break
        best = max(tried, key=lambda verdict: verdict.score)
        proposals = [(own, best.fit) for own in [*_excesses(rows, best.fit), *_pardons(rows, best)]]
    return max([whole, *tried], key=lambda verdict: verdict.score)


def _kept(aside: np.ndarray) -> np.ndarray:
    return ~(aside[0] | aside[1])


def _split_score(rows: Trimmable[Fit], aside: np.ndarray, fit: Fit) -> float:
    """A verdict's score, but for the likelihood of the rows kept."""
    kept, weights = _kept(aside), rows.weights
    departures = rows.departures(fit)
    margin = np.dot(aside.any(axis=1), departures.margins)
    aside = aside & ~_is_remote(departures, kept, weights)
    counts = np.r_[aside @ weights, kept @ weights]
    score = xlogy(counts, counts / counts.sum()).sum()
    for group, distances, count in zip(aside, departures.distances, counts[:2], strict=True):
        if count:
            # The group's own distribution is lognormal in the distance, so it spans any sizes.
            logs = np.log(np.where(group, distances, 1))
            squares = (logs - logs[group] @ weights[group] / count) ** 2
            variance = (squares[group] @ weights[group] + _LEAST_SCATTER) / count
            own = normal_log_density(squares / variance, np.log(variance)) - logs
            own = np.minimum(own + departures.log_widths, departures.limits)
            score += own[group] @ weights[group]
    further = max(counts[:2].sum() - _USUAL_SHARE * counts.sum(), 0)
    score -= margin + _CLUMP_MARGIN * further / rows.spare_rows(kept)
    return float(score)


def _is_remote(departures: Departures, kept: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Censored rows whose bounds lie far beyond nearly all the rows, on each side.

    The likelihood takes a bound as given, and so cannot see that it is itself a gross error. Such a
    row is set aside at no cost.
    """
    below, above = departures.distances
    is_bound = np.isinf(below) | np.isinf(above)
    measured = kept & ~is_bound
    if not is_bound.any() or not measured.any():
        return np.zeros((2, len(kept)), dtype=bool)
    sd = np.sqrt(np.cov(above[measured], aweights=weights[measured], ddof=0))
    rims = np.quantile(departures.distances, _RIM, axis=1, weights=weights, method="inverted_cdf")
    return is_bound & (departures.distances > rims[:, None] + _REMOTE * sd)


def _excesses(rows: Trimmable[Fit], fit: Fit) -> Iterator[np.ndarray]:
    """Cut each tail where the rows beyond most exceed a multiple of what the fit expects."""
    tails, weights = rows.tails(fit), rows.weights
    tails = np.where(rows.departures(fit).distances > 0, tails, 1)
    order = np.argsort(tails, axis=1, kind="stable")
    chances, shares = np.take_along_axis(tails, order, 1), weights[order].cumsum(1) / weights.sum()
    for multiple in _EXCESSES:
        excess = shares - multiple * chances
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

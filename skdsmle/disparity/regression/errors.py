"""The sampling error of a robust regression, and the spread of a new y about it."""

import numpy as np

from skdsmle.core.rows import slices
from skdsmle.disparity.regression.least_squares import LEAST_SLACK, Line, LinearRows
from skdsmle.disparity.regression.screening import Screened
from skdsmle.disparity.regression.weighted_likelihood import Trust
from skdsmle.inference.prediction import Tails
from skdsmle.inference.sandwich import influence_covariance

_STEP = 1.0  # sds on each side of a difference, wide enough for some rows to cross a cut
_MOST_LOST = 0.7  # of the information, which one remote row at a cut could else take whole
_THINNING = 1.5  # an exponential tail has 0.7 here, an even spread 1, and a cluster apart far more
_REMOTE = 3.0  # times the mean leverage


def coefficient_covariance(rows: LinearRows, verdict: Screened, trust: Trust) -> np.ndarray:
    """The jackknife's sandwich (HC3), widened for the trust that moves with the line."""
    line, (low, high) = trust.line, verdict.window
    slack = np.minimum(line.spreads**2, 1)
    # A row that is fitted exactly has no residual to show its noise, and takes the others'.
    deleted = np.where(slack > 2 * LEAST_SLACK, line.residuals / slack, line.sd) * trust.of_rows
    # Which remote rows of a long tail were cut is chance too, so they count as lying at the cut.
    is_remote = line.remoteness > _REMOTE * len(rows.design) / rows.weighting.total
    tail = np.flatnonzero(_long_tail(rows, verdict) & is_remote)
    kept = line.scores[verdict.kept]
    deleted[tail] = np.clip(line.scores[tail], kept.min(), kept.max()) * line.sd
    meat = sum(
        influence_covariance(rows.design[:, block] * deleted[block], rows.weighting[block])
        for block in slices(len(deleted), len(rows.design))
    )
    is_near = np.abs(verdict.fit.scores) > min(-low, high) - _STEP
    near = np.flatnonzero((is_near | (trust.table is not None)) & ~verdict.strays)
    scores, cut = line.scores[near], verdict.fit.scores[near]
    before, here, after = (
        trust.at(scores + step) * ((cut + step > low) & (cut + step < high))
        for step in [-_STEP, 0, _STEP]
    )
    losses = here - (after + before) / 2 - scores * (after - before) / (2 * _STEP)
    lost = rows[near].information(losses * rows.weights[near])
    shares, axes = np.linalg.eigh(line.root.T @ lost @ line.root)
    root = line.root @ axes
    inverse = root / (1 - np.clip(shares, 0, _MOST_LOST)) @ root.T
    return inverse @ meat @ inverse


def residual_tails(rows: LinearRows, verdict: Screened, line: Line) -> Tails:
    """From the rows kept, and those set aside that are only a long tail, which new rows share."""
    scores, is_usual = line.scores, verdict.kept | _long_tail(rows, verdict)
    return Tails.of_normal(scores[is_usual], rows.weighting[is_usual])


def _long_tail(rows: LinearRows, verdict: Screened) -> np.ndarray:
    """The rows set aside on a side where they thin out from the edge of those kept."""
    is_tail = np.zeros(len(rows.y), dtype=bool)
    for group, sign in zip(verdict.aside, [-1, 1], strict=True):
        if group.any():
            scores, weights = sign * verdict.fit.scores, rows.weights[group]
            quartile, median = np.quantile(
                scores[group], [0.25, 0.5], weights=weights, method="inverted_cdf"
            )
            edge = scores.max(where=verdict.kept, initial=0)
            is_tail |= group & (quartile - edge < _THINNING * (median - quartile))
    return is_tail

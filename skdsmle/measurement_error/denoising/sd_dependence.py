"""True values that depend on their rows' error sds. The log of such an sd is an exact covariate."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import chdtr

from skdsmle.core.floats import TINY
from skdsmle.core.stacks import of_rows
from skdsmle.core.weights import Weights
from skdsmle.errors.model import Covariates
from skdsmle.errors.stated import RowSds
from skdsmle.measurement_error.observed import ObservedRows
from skdsmle.measurement_error.reduction import ExactRegression
from skdsmle.smoothing.cells import cell_labels, centroids

_TESTED_ROWS = 20_000  # a dependence that needs more to show is too weak to matter
_TWO_TRENDS = 2.0  # added to BIC's price of a squared statistic, since either of two may pay it
_LEAST_SD = 0.01  # of the median, so that rows without error have a logarithm
_LEAST_LOG_RANGE = 1e-3  # sds that differ by less are one sd, rounded in several ways
_LEAST_TRUE_SHARE = 0.1  # of the observed variance, in the weights of the tests
_REWEIGHTINGS = 3  # of the true variance, each of which lets rows with huge errors count less

# Rows with like sds must vary at least as their errors do. If they do not, w gave the sds.
_GROUP_WIDTH = 2.0  # standard errors of the mean log sd, so that a group has a few rows
_SHORTFALL = 0.8
_SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class SdCovariates:
    """The `places` among the noisy covariates of those whose sds count, and the sds' ranges."""

    places: np.ndarray
    lows: np.ndarray
    highs: np.ndarray

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros(0, dtype=np.intp), np.zeros(0), np.zeros(0))

    @classmethod
    def find(cls, sample: ObservedRows, *, always: bool) -> Self:
        """Those that the true values are seen to depend on, or if `always` all that vary."""
        model, found = sample.model, []
        stated = [source.columns[0] for source in model.sources if isinstance(source, RowSds)]
        picks, weights = _tested_rows(sample.weighting)
        errors, exact = of_rows(sample.covariates.errors, picks), sample.regression.exact[picks]
        for place in np.flatnonzero(np.isin(model.columns[model.noisy], stated)):
            sds = np.sqrt(errors[place, place])
            if not sds.any():
                continue
            low = max(sds.min(), _LEAST_SD * np.median(sds[sds > 0]))
            sds, unit = np.maximum(sds, low), sample.regression.units[place]
            if np.log(sds.max() / low) < _LEAST_LOG_RANGE:
                continue
            if always or _depend(sample.points[place, picks], sds / unit, exact, weights):
                found.append((place, low, sds.max()))
        return cls(*map(np.array, zip(*found, strict=True))) if found else cls.none()

    def __len__(self) -> int:
        return len(self.places)

    def appended(self, covariates: Covariates) -> Covariates:
        """Add the log sds as last columns. One outside the fit's range counts as its end."""
        if not len(self):
            return covariates
        sds = np.sqrt(covariates.errors[self.places, self.places]).T
        logs = np.log(np.clip(sds, self.lows, self.highs))
        logs = np.broadcast_to(logs, (len(covariates.values), len(self)))
        return replace(covariates, values=np.c_[covariates.values, logs])

    def extended(self, sample: ObservedRows) -> ObservedRows:
        if not len(self):
            return sample
        covariates, names = self.appended(sample.covariates), sample.model.names
        names = np.r_[names, [f"sd of {name}" for name in names[covariates.noisy[self.places]]]]
        regression = ExactRegression.fit(covariates, sample.weights, names)
        return replace(sample, covariates=covariates, regression=regression)


def _tested_rows(weighting: Weights) -> tuple[np.ndarray, Weights]:
    """An even sample of the rows, weighted as a sample of its own and not for all of them."""
    picks, weights = weighting.thinned(_TESTED_ROWS)
    weights = weights.discounted(np.full(len(picks), min(_TESTED_ROWS / weights.total, 1)))
    least = weights.values * np.minimum(weights.values, 1)
    return picks, replace(weights, squares=np.maximum(weights.squares, least))


def _depend(values: np.ndarray, sds: np.ndarray, exact: np.ndarray, weights: Weights) -> bool:
    price = np.log(weights.total) + _TWO_TRENDS
    has_trend = (_trends(values, sds, exact, weights) ** 2).max() > price
    return bool(has_trend) and not _made_from(values, sds, weights)


def _trends(values: np.ndarray, sds: np.ndarray, exact: np.ndarray, weights: Weights) -> np.ndarray:
    """Score statistics for trends in the true values' mean and variance along the log sd."""
    design, variances = np.c_[np.ones(len(values)), exact], sds**2

    def residuals(target: np.ndarray, precisions: np.ndarray) -> np.ndarray:
        weighted = design.T * (weights.values * precisions)
        return target - design @ np.linalg.lstsq(weighted @ design, weighted @ target)[0]

    precisions = 1 / (variances + np.median(variances))
    for _ in range(_REWEIGHTINGS):
        squares, counted = residuals(values, precisions) ** 2, weights.values * precisions**2
        excess = np.maximum(counted @ (squares - variances), _LEAST_TRUE_SHARE * counted @ squares)
        precisions = 1 / (variances + excess / counted.sum())
    deviations = residuals(values, precisions)
    scores = np.array(
        [
            own * residuals(target, own) * residuals(np.log(sds), own)
            for target, own in [
                (deviations, precisions),
                (deviations**2 - variances, precisions**2),
            ]
        ]
    )
    return scores @ weights.values / np.sqrt(scores**2 @ weights.squares + TINY)


def _made_from(values: np.ndarray, sds: np.ndarray, weights: Weights) -> bool:
    """Whether the sds are a function of the noisy values, as 10% of each is.

    They then tell of the errors too, and given them the rows would seem to have none.
    """
    logs, counts = np.log(sds), weights.values
    groups = cell_labels((logs[None] - logs.min()) / (_GROUP_WIDTH * logs.std() / len(logs) ** 0.5))
    means = centroids(values[None], counts / sds**2, groups)[0][0]
    dof = counts.sum() - (np.bincount(groups, weights.squares) / np.bincount(groups, counts)).sum()
    statistic = counts @ ((values - means[groups]) / sds) ** 2
    return bool(statistic < _SHORTFALL * dof and chdtr(dof, statistic) < _SIGNIFICANCE)

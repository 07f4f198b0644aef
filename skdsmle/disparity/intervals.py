"""Tables of each column's parameters, quantiles and survival probabilities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri

from skdsmle.disparity.univariate.draws import covariance_root
from skdsmle.distributions.product import Margin
from skdsmle.inference import Summary
from skdsmle.inference.sandwich import transform_covariance
from skdsmle.inference.summary import check_alpha
from skdsmle.smoothing.sobol import sobol_levels

_N_DRAWS = 2**11  # of the parameters, from a normal
_DRAWN_IN, _DRAWN_IN_SD = 0.05, 0.955  # a share of draws, and what that leaves of a normal's sd
_LARGEST_SHIFT = 3  # of a shape on its link's scale, past which a normal approximation says nothing


@dataclass(frozen=True)
class Drawn:
    """Draws of some quantities, one to a row, and their weights."""

    values: np.ndarray
    weights: np.ndarray

    def interval(self, alpha: float) -> np.ndarray:
        levels = [alpha / 2, 1 - alpha / 2]
        return np.quantile(self.values, levels, axis=0, weights=self.weights, method="inverted_cdf")

    def covariance(self) -> np.ndarray:
        """In a small sample a quantile's draws may have no variance, so the tails are drawn in."""
        drawn_in = np.clip(self.values, *self.interval(_DRAWN_IN)) / _DRAWN_IN_SD
        with np.errstate(over="ignore", invalid="ignore"):
            return np.cov(drawn_in.T, aweights=self.weights, ddof=0)


@dataclass(frozen=True)
class MarginErrors:
    """A column's fit, with the covariance of its free vector or, in small samples, draws of it."""

    margin: Margin
    covariance: np.ndarray
    draws: np.ndarray | None

    def drawn(self, function: Callable[[dict[str, Any]], np.ndarray]) -> Drawn:
        """A function of parameters of shape (n_draws, 1), over the fit's uncertainty."""
        family, draws = self.margin.family, self.draws
        if draws is None:
            size = len(family.free)
            normals = ndtri(sobol_levels(max(size, 1), _N_DRAWS)[:, :size])
            # A parameter that is not identified, such as t's df for normal data, moves no quantile.
            shifts = normals @ covariance_root(np.nan_to_num(self.covariance, posinf=0)).T
            limits = np.where(family.is_shape, _LARGEST_SHIFT, np.inf)
            points = family.point(self.margin.params) + np.clip(shifts, -limits, limits)
            draws = np.c_[points, np.ones(_N_DRAWS)]
        values = function(family.params(draws[:, None, :-1]))
        values = np.broadcast_to(values, (len(draws), values.shape[-1]))
        is_valid = ~np.isnan(values).any(axis=1)
        return Drawn(values[is_valid], draws[is_valid, -1])


def column_summary(
    title: str, fits: Sequence[MarginErrors], n_rows: float, names: Sequence[str], alpha: float
) -> Summary:
    """The free parameters of independent columns."""
    labels, estimates, ranges, blocks = [], [], [], []
    for fit, name in zip(fits, names, strict=True):
        family, params = fit.margin.family, fit.margin.params
        labels += [f"{parameter}[{name}]" for parameter in family.free]
        estimates += [params[parameter] for parameter in family.free]
        ranges += [family.ranges[parameter].kind for parameter in family.free]
        blocks.append(transform_covariance(fit.covariance, family.jacobian(family.point(params))))
    matrix = block_diag(*blocks)[: len(labels), : len(labels)]
    summary = Summary.from_covariance(
        title, labels, np.array(estimates), matrix, ranges, alpha, n_rows
    )
    ends = np.array([summary.lower, summary.upper])
    for fit, own in zip(fits, np.split(ends, len(fits), axis=1), strict=True):
        if fit.draws is not None and own.size:
            values = fit.margin.family.free_values(fit.draws[:, :-1])
            own[:] = Drawn(values, fit.draws[:, -1]).interval(alpha)
    # An estimate on the edge of its likelihood, as the end of a uniform is, lies past every draw.
    lower, upper = np.minimum(ends[0], estimates), np.maximum(ends[1], estimates)
    return replace(summary, lower=lower, upper=upper)


def quantile_summary(
    fits: Sequence[MarginErrors], levels: np.ndarray, names: Sequence[str], alpha: float
) -> Summary:
    labels = [f"quantile[{level:g}, {name}]" for name in names for level in levels]
    estimates = [fit.margin.family.distribution.ppf(levels, **fit.margin.params) for fit in fits]
    draws = [fit.drawn(partial(fit.margin.family.quantiles, levels)) for fit in fits]
    return _drawn_summary("Quantiles", labels, estimates, draws, alpha)


def survival_summary(
    fits: Sequence[MarginErrors], values: np.ndarray, names: Sequence[str], alpha: float
) -> Summary:
    labels = [f"survival[{value:g}, {name}]" for name in names for value in values]
    estimates = [fit.margin.family.distribution.sf(values, **fit.margin.params) for fit in fits]
    draws = [fit.drawn(partial(fit.margin.family.sf, values)) for fit in fits]
    return _drawn_summary("Survival probabilities", labels, estimates, draws, alpha)


def _drawn_summary(
    title: str,
    labels: list[str],
    estimates: list[np.ndarray],
    draws: list[Drawn],
    alpha: float,
) -> Summary:
    """Functions of the parameters, with intervals from draws of those. That also serves counts."""
    check_alpha(alpha)
    covariance = block_diag(*(own.covariance() for own in draws))
    summary = Summary.from_covariance(
        title, labels, np.concatenate(estimates), covariance, ["real"] * len(labels), alpha
    )
    lower, upper = np.hstack([own.interval(alpha) for own in draws])
    return replace(summary, lower=lower, upper=upper)

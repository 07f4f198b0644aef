"""Parameters drawn in proportion to their likelihood, for intervals that hold in small samples.

The draws are flat in the location and the log scale, which makes intervals exact for any family
of locations and scales, and for their logs: the normal, lognormal and Weibull among them.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import chdtri, logit, ndtri, softmax

from skdsmle.core.floats import TINY
from skdsmle.disparity.univariate.likelihood import Likelihood
from skdsmle.distributions.spans import Spans
from skdsmle.smoothing.sobol import sobol_levels

FEW_ROWS = 150  # for more, the estimates are as good as normal
N_DRAWS = 2**10
_N_PILOT_DRAWS = 2**8
_DOF = 4  # of the t that proposes them, whose tails must be the heavier
_MOST_ROUNDS = 8
_ENOUGH = 0.4  # of the draws, as an effective number: the proposal needs no more adapting
_LEAST = 0.1  # with fewer, the weights are flattened before the proposal follows them
_NEGLIGIBLE = 1e-7  # share
_FARTHEST_SHAPE = 5.0  # from the estimate, on its link's scale: the likelihood may never fall


def likelihood_draws(rows: Likelihood, point: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Vectors, with their shares as a last column, from a t that adapts to the likelihood."""
    rows, sds = _coarsened(rows), np.sqrt(np.diag(covariance))
    narrowing = np.where(rows.family.is_shape, np.minimum(_FARTHEST_SHAPE / 2 / sds, 1), 1)
    centre, root = point, narrowing[:, None] * covariance_root(covariance)

    def weighted(size: int) -> tuple[np.ndarray, np.ndarray]:
        standard, log_chances = _student(len(point), size)
        points = centre + standard @ root.T
        is_near = (np.abs(points - point)[:, rows.family.is_shape] < _FARTHEST_SHAPE).all(axis=1)
        logs = np.full(size, -np.inf)
        logs[is_near] = rows.total * rows(points[is_near]) - log_chances[is_near]
        return points, np.maximum(logs, -1e300)

    for _ in range(_MOST_ROUNDS):
        points, logs = weighted(_N_PILOT_DRAWS)
        shares = softmax(logs)
        is_enough = shares @ shares * len(shares) < 1 / _ENOUGH
        for _ in range(_MOST_ROUNDS):
            if shares @ shares * len(shares) > 1 / _LEAST:
                logs = logs / 2
                shares = softmax(logs)
        centre = shares @ points
        scatter = (points - centre).T * shares @ (points - centre) + root @ root.T / len(shares)
        root = covariance_root(scatter)
        if is_enough:
            break
    points, logs = weighted(N_DRAWS)
    shares = softmax(logs)
    return np.c_[points, shares][shares > _NEGLIGIBLE]


def _coarsened(rows: Likelihood) -> Likelihood:
    """Merge neighbours among exact rows, in groups that shrink to single rows towards the ends."""
    if len(rows.weights) < FEW_ROWS or rows.spans.is_censored or not rows.spans.is_exact.all():
        return rows
    ranks = (np.cumsum(rows.weights) - rows.weights / 2) / rows.total
    # The variance that merging loses must stay small beside the standard errors.
    starts = np.unique((logit(ranks) * 2 * rows.total**0.25).round(), return_index=True)[1]
    weights = np.add.reduceat(rows.weights, starts)
    means = np.add.reduceat(rows.weights * rows.spans.values, starts) / weights
    means = means.round() if rows.family.discrete else means
    return replace(rows[starts], spans=Spans.exact(means), weights=weights)


def normal_draws(n_rows: float, free: list[str]) -> np.ndarray:
    """The same for a standard normal's free location and log scale, which have a closed form."""
    levels = sobol_levels(2, N_DRAWS)
    dof = max(n_rows - ("loc" in free), 1)
    scales = np.sqrt(n_rows / chdtri(dof, levels[:, 0])) if "scale" in free else np.ones(N_DRAWS)
    by_name = {"loc": ndtri(levels[:, 1]) * scales / np.sqrt(n_rows), "scale": np.log(scales)}
    return np.transpose([*(by_name[name] for name in free), np.full(N_DRAWS, 1 / N_DRAWS)])


def covariance_root(covariance: np.ndarray) -> np.ndarray:
    """A square root of a covariance that may be singular, and in very unequal units."""
    sds = np.sqrt(np.abs(np.diag(covariance))) + TINY
    sizes, axes = np.linalg.eigh(covariance / sds / sds[:, None])
    return sds[:, None] * axes * np.sqrt(np.abs(sizes))


@cache
def _student(n_columns: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spread points of a multivariate t, and their log densities less a constant."""
    levels = sobol_levels(n_columns + 1, size)
    points = ndtri(levels[:, :-1]) * np.sqrt(_DOF / chdtri(_DOF, levels[:, -1:]))
    return points, -(_DOF + n_columns) / 2 * np.log1p((points**2).sum(axis=1) / _DOF)

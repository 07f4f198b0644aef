"""Starts for a family that a large share of outliers cannot spoil."""

import itertools

import numpy as np
from scipy.special import ndtri

from skdsmle.disparity.univariate.cells import Column
from skdsmle.distributions.families import Family

_LEVELS = np.linspace(0.1, 0.9, 7)
# The middle of all the rows, then the lowest 60% and the highest 60% as if they were all.
_MODEL_LEVELS = np.array([0.25 + (_LEVELS - 0.1) / 1.6, _LEVELS, _LEVELS])
_DATA_LEVELS = np.array([_MODEL_LEVELS[0], 0.6 * _LEVELS, 0.4 + 0.6 * _LEVELS])
# The grid for each shape.
_GRID_SIZES = {1: 15, 2: 11}  # by the number of shapes; a coarser grid loses the ridge of counts
_LEAST_GRID_SIZE = 5  # for more shapes
_LOG_REACH = 4.0  # of the first, for a shape on a log or logit scale
_CLOSING = 0.3  # of the reach in each round, which covers the last round's cell
_COUNT_CLOSING = 0.5
_COUNT_ROUNDS = 12  # enough to walk to any mean, and then close in

_LEAST_SCALE = 1e-3  # robust sds, for quantiles that tie
_LEAST_COUNT_SD = 0.3  # likewise
_VARIANCE_WEIGHT = 0.02  # against the mean, which a family with one shape must match first


def family_starts(column: Column) -> np.ndarray:
    """Match quantiles, or for counts their mean and sd, on a grid of shapes that closes in."""
    family = column.family
    targets = column.quantiles(_DATA_LEVELS.ravel()).reshape(_DATA_LEVELS.shape)
    shapes = list(itertools.compress(family.free, family.is_shape))
    size = _GRID_SIZES.get(len(shapes), _LEAST_GRID_SIZE)
    grid = np.array(list(itertools.product(np.linspace(-1, 1, size), repeat=len(shapes))))
    reach = np.array([1.0 if family.ranges[name] == "real" else _LOG_REACH for name in shapes])
    best, rows = np.zeros((len(targets), len(family.free))), np.arange(len(targets))
    for _ in range(1 if not shapes else _COUNT_ROUNDS if family.discrete else 2 + len(shapes)):
        points = np.zeros((len(targets), len(grid), len(family.free)))
        points[..., : len(shapes)] = best[:, None, : len(shapes)] + reach * grid
        with np.errstate(all="ignore"):
            match = _match_moments if family.discrete else _match_quantiles
            errors = np.nan_to_num(
                match(family, points, targets, column), nan=np.inf, posinf=np.inf
            )
        if np.isinf(errors.min(axis=1)).any():
            raise ValueError(
                f"No parameters of {family.distribution.name} were found that suit the data and "
                f"the fixed values {family.fixed}."
            )
        chosen = errors.argmin(axis=1)
        best = points[rows, chosen]
        # Counts may have any size, so their grid walks on for as long as its rim is best.
        if not (family.discrete and (np.abs(grid[chosen]) == 1).all(axis=0).any()):
            reach = reach * (_COUNT_CLOSING if family.discrete else _CLOSING)
    return best


def _match_quantiles(
    family: Family, points: np.ndarray, targets: np.ndarray, column: Column
) -> np.ndarray:
    """Return the squared errors, and write the best location and scale into `points`."""
    params, targets = family.params(points[..., None, :]), targets[:, None]
    model = family.forward(family.distribution.ppf(_MODEL_LEVELS[:, None], **params))
    model = np.broadcast_to(model, (*points.shape[:2], len(_LEVELS)))
    # A free scale stands at 1 so far, and a free location at 0.
    if "scale" in family.free and family.transformed:
        points[..., -1] = (targets - model).mean(axis=-1)
        model = model + points[..., -1:]
    elif "scale" in family.free:
        origin = family.fixed.get("loc", model.mean(axis=-1, keepdims=True))
        deviations = targets - family.fixed.get("loc", targets.mean(axis=-1, keepdims=True))
        scales = np.sqrt((deviations**2).sum(axis=-1) / ((model - origin) ** 2).sum(axis=-1))
        points[..., -1] = np.log(np.maximum(scales, column.centre_and_spread[1] * _LEAST_SCALE))
        model = family.fixed.get("loc", 0) + (model - family.fixed.get("loc", 0)) * np.exp(
            points[..., -1:]
        )
    if "loc" in family.free:
        shifts = (targets - model).mean(axis=-1)
        points[..., family.free.index("loc")], model = shifts, model + shifts[..., None]
    return ((targets - model) ** 2).sum(axis=-1)


def _match_moments(
    family: Family, points: np.ndarray, targets: np.ndarray, column: Column
) -> np.ndarray:
    mean, variance = family.distribution.stats(**family.params(points), moments="mv")
    spreads = np.ptp(targets, axis=1) / np.ptp(ndtri(_MODEL_LEVELS), axis=1)
    spreads = np.maximum(spreads, _LEAST_COUNT_SD)[:, None]
    misses = np.arcsinh((mean - targets.mean(axis=1, keepdims=True)) / spreads)
    return misses**2 + _VARIANCE_WEIGHT * np.log(variance / spreads**2) ** 2

"""Starts for a family that a large share of outliers cannot spoil."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skdsmle.disparity.univariate.column import Column
from skdsmle.disparity.univariate.likelihood import Likelihood
from skdsmle.distributions.families import Family
from skdsmle.solvers.newton import Peak

_LEVELS = np.linspace(0.1, 0.9, 7)
_WIDE = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98])
# All the rows; their middle; then the lowest 60% and the highest 60% as if they were all.
_MODEL_LEVELS = np.array([_WIDE, 0.25 + (_LEVELS - 0.1) / 1.6, _LEVELS, _LEVELS])
_DATA_LEVELS = np.array([*_MODEL_LEVELS[:2], 0.6 * _LEVELS, 0.4 + 0.6 * _LEVELS])
_WINDOWS = [(0.15, 0.85), (0, 0.6), (0.4, 1)]  # the same for rows that have no quantiles to match
_WINDOW_TOL, _WINDOW_ITERATIONS = 0.02, 20

# The grid for each shape.
_GRID_SIZES = {1: 15, 2: 8, 3: 4}  # by the number of shapes
_LEAST_GRID_SIZE = 3  # for more shapes
_LOG_REACH = 3.0  # of the first, for a shape on a log or logit scale
_COUNT_REACH = 12.0
_CLOSING = 0.35  # of the reach in each round, which covers the last round's cell
_ROUNDS = 3
_MOST_ROUNDS = 12  # while the error keeps halving at the grid's rim, the grid walks on
_RIVALS = 3  # further starts for a likelihood in several shapes, which may have several peaks

_LEAST_SCALE = 1e-3  # robust sds, for quantiles that tie


@dataclass(frozen=True)
class Starts:
    """Matches to quantiles. Counts and censored rows have none, and use the likelihood of some."""

    column: Column
    rows: Likelihood

    @cached_property
    def _matches(self) -> tuple[np.ndarray, np.ndarray]:
        return _match_on_grids(self.column)

    @cached_property
    def whole(self) -> list[Peak]:
        """Starts for the likelihood of all the rows."""
        rows = self.rows
        if rows.family.discrete:
            grid = _COUNT_REACH * _grid(len(rows.family.free))
            return [rows.start_at(grid[rows(grid).argmax()])]
        matched, rivals = self._matches
        return [rows.start_at(point) for point in [matched[0], *rivals]]

    @cached_property
    def robust(self) -> list[Peak]:
        """Fits to parts of the rows."""
        rows, values = self.rows, self.rows.spans.values
        starts = self.whole * len(_WINDOWS)
        if not rows.family.discrete:
            starts = [rows.start_at(point) for point in self._matches[0][1:]]
            if not rows.spans.is_censored:
                return starts
        windows = np.quantile(values, _WINDOWS, weights=rows.weights, method="inverted_cdf")
        return [
            rows[(values >= low) & (values <= high)]
            .maximise([start], _WINDOW_TOL, _WINDOW_ITERATIONS)
            .estimate
            for start, (low, high) in zip(starts, windows, strict=True)
        ]


def _grid(n_shapes: int) -> np.ndarray:
    # An irrational shift keeps it off the values, such as 0, at which a family degenerates.
    steps = np.linspace(-1, 1, _GRID_SIZES.get(n_shapes, _LEAST_GRID_SIZE)) + np.sqrt(2e-4)
    return np.array(list(itertools.product(steps, repeat=n_shapes)))


def _match_on_grids(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """The best match to each set of quantiles, on grids that close in, and rivals to the first."""
    family = column.family
    targets = column.quantiles(_DATA_LEVELS.ravel()).reshape(_DATA_LEVELS.shape)
    shapes = list(itertools.compress(family.free, family.is_shape))
    grid, each = _grid(len(shapes)), np.arange(len(targets))
    reach = np.array([1.0 if family.ranges[name].low == -np.inf else _LOG_REACH for name in shapes])
    best, least = np.zeros((len(targets), len(family.free))), np.full(len(targets), np.inf)
    rivals, n_closed = best[:0], 0
    for done in range(_MOST_ROUNDS):
        points = np.zeros((len(targets), len(grid), len(family.free)))
        points[..., : len(shapes)] = best[:, None, : len(shapes)] + reach * grid
        with np.errstate(all="ignore"):
            errors = _match_quantiles(family, points, targets, column)
        errors = np.where(np.isfinite(errors), errors, np.inf)
        chosen, lowest = errors.argmin(axis=1), errors.min(axis=1)
        if not done and len(shapes) > 1:
            order = np.argsort(errors[0], kind="stable")
            firsts = np.unique(grid[order] > 0, axis=0, return_index=True)[1]
            rivals = points[0, order[np.sort(firsts)[1 : _RIVALS + 1]]]
        walks = (np.abs(grid[chosen]) > 0.9).any(axis=1) & (lowest < least / 2) & (done > 0)
        best = np.where((lowest < least)[:, None], points[each, chosen], best)
        least = np.minimum(least, lowest)
        if np.isinf(least).any():
            raise ValueError(
                f"No parameters of {family.distribution.name} were found that suit the data and "
                f"the fixed values {family.fixed}."
            )
        if not walks.any():
            reach, n_closed = reach * _CLOSING, n_closed + 1
        if n_closed == _ROUNDS or not shapes:
            break
    return best, rivals


def _match_quantiles(
    family: Family, points: np.ndarray, targets: np.ndarray, column: Column
) -> np.ndarray:
    """Return the squared errors, and write the best location and scale into `points`."""
    params, targets = family.params(points[..., None, :]), targets[:, None]
    model = family.forward(family.quantiles(_MODEL_LEVELS[:, None], params))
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

"""The disparity between one column's cells and a family, as a function of its parameters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skdsmle.core.floats import TINY
from skdsmle.core.weights import Weights
from skdsmle.disparity.disparities import Comparison
from skdsmle.disparity.options import FitOptions
from skdsmle.disparity.univariate.cells import Cells
from skdsmle.disparity.univariate.column import Column
from skdsmle.inference.sandwich import influence_covariance, matched_to_model, sandwich
from skdsmle.solvers.fixed_point import Update

_LOG_NOTHING = -1e4  # a log mass whose exponential is 0 under any model
_STEP = 1e-5  # of a central difference
_LARGEST_SCORE = 1e5  # at the end of a moving support a cell's mass appears from nothing
_RIDGE = 1e-9  # on the information, for a parameter that has none


@dataclass(frozen=True)
class CellDisparity:
    """The disparity as a function of the free parameters, with the location in robust sds."""

    column: Column
    cells: Cells
    options: FitOptions

    @cached_property
    def _is_location(self) -> np.ndarray:
        return np.array([name == "loc" for name in self.column.family.free], dtype=bool)

    @cached_property
    def origin(self) -> np.ndarray:
        return self._is_location * self.column.centre_and_spread[0]

    @cached_property
    def units(self) -> np.ndarray:
        return np.where(self._is_location, self.column.centre_and_spread[1], 1.0)

    @cached_property
    def comparison(self) -> Comparison:
        options, smoothed = self.options, self.cells.smooth(self.cells.masses)
        masses = self.cells.masses if options.sums_over_rows else smoothed
        # An empty cell counts as a model's mass at the least ratio; a sum over rows leaves it out.
        log_masses = np.log(masses + TINY) + _LOG_NOTHING * (options.sums_over_rows & (masses == 0))
        return Comparison(options.disparity, log_masses, np.log(smoothed + TINY), options.constant)

    def _raw_models(self, points: np.ndarray) -> np.ndarray:
        params = self.column.family.params(self.origin + points[..., None, :] * self.units)
        masses = self.cells.model_masses(params)
        return np.broadcast_to(masses, (*points.shape[:-1], len(self.cells.masses)))

    def models(self, points: np.ndarray) -> np.ndarray:
        raw = self._raw_models(points)
        return self.cells.smooth(raw) if self.options.smooths_model else raw

    def _scores(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The log model, its gradient in each cell, and its Fisher information."""
        size = points.shape[1]
        shifts = _STEP * np.r_[np.zeros((1, size)), np.eye(size), -np.eye(size)]
        models = self.models(points[:, None] + shifts) + TINY
        logs = np.log(models)
        scores = (logs[:, 1 : size + 1] - logs[:, size + 1 :]) / (2 * _STEP)
        scores = np.clip(scores, -_LARGEST_SCORE, _LARGEST_SCORE)
        return logs[:, 0], scores, (scores * models[:, :1]) @ scores.mT

    def apply(self, points: np.ndarray) -> Update:
        logs, scores, information = self._scores(points)
        values, cell_scores = self.comparison(logs)
        valid = np.isfinite(values) & np.isfinite(information).all(axis=(1, 2))
        gradients = np.where(valid[:, None], (scores @ cell_scores[..., None])[..., 0], 0)
        information = np.where(valid[:, None, None], information, 0)
        information += _RIDGE * np.eye(points.shape[1])
        # A scoring step, which moves no parameter by more than its unit.
        steps = np.linalg.solve(information, gradients[..., None])[..., 0]
        steps /= np.abs(steps).max(axis=1, initial=1, keepdims=True)
        return Update(points, np.where(valid, -values, -1 / TINY), steps, gradients)

    def covariance(self, point: np.ndarray, n_rows: float, sampled: Weights | None) -> np.ndarray:
        """The sandwich at the model, where every disparity has the likelihood's influence.

        Sampling weights may depend on the values, so `sampled` has those that fell in each cell.
        """
        _, (scores,), (bread,) = self._scores(point[None])
        influences = self.cells.smooth(scores) if self.options.smooths_model else scores

        def under(weights: Weights) -> np.ndarray:
            meat = influence_covariance(influences, weights) / n_rows
            return sandwich(bread, meat, n_rows) * np.outer(self.units, self.units)

        modelled = under(Weights.frequencies(n_rows * self._raw_models(point)))
        if sampled is None:
            return modelled
        as_frequencies = under(Weights.frequencies(sampled.values))
        return matched_to_model(under(sampled), np.diag(as_frequencies), np.diag(modelled))

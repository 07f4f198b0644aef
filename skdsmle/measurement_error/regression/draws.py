"""Draws of each row's true values, fine enough to integrate y's density through a basis."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from skdsmle.core.stacks import invert, times
from skdsmle.distributions.mixture import Mixture
from skdsmle.distributions.noisy import Marginal
from skdsmle.distributions.normal import normal_log_density
from skdsmle.smoothing.sobol import sobol_levels

_LEAST_ERROR = 1e-9  # a variance, which gives a row without error a density
_REACH = 5.0  # of the even draws, in posterior sds
_WIDENING = 1.25  # of the Sobol draws
_SOBOL_GAP = 3.0  # a wide gap between those, in mean gaps


def draw_count(n_noisy: int) -> int:
    return {1: 41, 2: 128}.get(n_noisy, 256)


@dataclass(frozen=True)
class Draws:
    """Likely true values. `moves` from the reduced rows has shape (noisy, draws, rows)."""

    moves: np.ndarray
    log_volumes: np.ndarray

    @classmethod
    def about(
        cls, normal: Mixture, points: np.ndarray, errors: np.ndarray, n_noisy: int, size: int
    ) -> Self:
        """Spread the draws over each row's posterior under one normal component.

        That is widened for a row in its tails, which the true distribution may have longer.
        """
        noisy, errors = slice(n_noisy), positive_errors(errors, n_noisy)
        marginal = Marginal.of(normal, points, errors)
        surprises = marginal.mean_scores[noisy, 0] ** 2 / np.einsum(
            "aai->ai", marginal.precisions[noisy, noisy, 0]
        )
        widening = np.maximum(surprises.mean(axis=0) / 2, 1)
        errors = errors / widening
        marginal = Marginal.of(normal, points, errors)
        mean = -times(errors, marginal.mean_scores[:, 0])[noisy]
        own, precisions = errors[noisy, noisy].T, marginal.precisions[noisy, noisy, 0].T
        roots = np.linalg.cholesky((own - own @ precisions @ own) * widening[:, None, None])
        standard, log_volumes = _standard_draws(n_noisy, size)
        moves = mean[:, None] + np.einsum("iab,bq->aqi", roots, standard)
        return cls(moves, log_volumes[:, None] + np.log(np.einsum("iaa->ia", roots)).sum(axis=1))

    def log_weights(self, errors: np.ndarray) -> np.ndarray:
        """Each draw's volume times the density of the row's error."""
        noisy = slice(len(self.moves))
        precisions, log_determinants = invert(
            positive_errors(errors, len(self.moves))[noisy, noisy]
        )
        squares = (times(precisions[:, :, None], self.moves) * self.moves).sum(axis=0)
        return self.log_volumes + normal_log_density(squares, log_determinants, len(self.moves))

    def points(self, rows: np.ndarray) -> np.ndarray:
        """The draws as reduced points, those of one rank together."""
        points = np.repeat(rows[:, None], self.moves.shape[1], axis=1)
        points[: len(self.moves)] += self.moves
        return points.reshape(len(points), -1)

    def gaps(self, predictors: np.ndarray) -> np.ndarray:
        """The distances between the draws' predictors. Sobol draws are unevenly spaced."""
        if len(self.moves) == 1:
            return np.abs(np.gradient(predictors, axis=0))
        return _SOBOL_GAP * np.ptp(predictors, axis=0, keepdims=True) / len(predictors)


def positive_errors(errors: np.ndarray, n_noisy: int) -> np.ndarray:
    return errors + _LEAST_ERROR * np.diag(np.arange(len(errors)) < n_noisy)[..., None]


def _standard_draws(n_noisy: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    if n_noisy == 1:
        points, spacing = np.linspace(-_REACH, _REACH, max(size, 3), retstep=True)
        return points[None], np.full(len(points), np.log(spacing))
    half = ndtri(sobol_levels(n_noisy, max(size / 2, 1))).T
    points = np.hstack([half, -half])
    log_densities = normal_log_density(points**2, 2 * np.log(_WIDENING)).sum(axis=0)
    return _WIDENING * points, -log_densities - np.log(points.shape[1])

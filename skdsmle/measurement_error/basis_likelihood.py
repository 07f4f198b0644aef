"""The likelihood when a basis makes the predictor nonlinear in the true covariates.

The integral over a row's true values is taken on fixed draws, so the basis is evaluated once. The
law is convolved with the kernel, which makes it smooth enough for those draws.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtri

from skdsmle.core.rows import slices
from skdsmle.core.stacks import invert, of_rows, times
from skdsmle.distributions.gaussians import normalise
from skdsmle.distributions.mixture import Mixture
from skdsmle.distributions.noisy import Marginal
from skdsmle.distributions.normal import normal_log_density
from skdsmle.measurement_error.components import Parameters
from skdsmle.measurement_error.design import Basis
from skdsmle.measurement_error.error_model import Covariates
from skdsmle.measurement_error.law_search import normal_law
from skdsmle.measurement_error.likelihood import Likelihood, Regressors, Smoothing, Terms
from skdsmle.measurement_error.problem import Problem
from skdsmle.smoothing.sobol import sobol_levels

MAX_NUMBERS = 10**8
_REACH = 5.0  # of the even draws, in posterior sds
_WIDENING = 1.25  # of the Sobol draws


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
        """Spread the draws over each row's posterior under a law of one component.

        That law is widened for a row in its tails, which the true law may have longer.
        """
        noisy, errors = slice(n_noisy), _positive(errors, n_noisy)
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
        precisions, log_determinants = invert(_positive(errors, len(self.moves))[noisy, noisy])
        squares = (times(precisions[:, :, None], self.moves) * self.moves).sum(axis=0)
        return self.log_volumes + normal_log_density(squares, log_determinants, len(self.moves))

    def points(self, rows: np.ndarray) -> np.ndarray:
        """The draws as reduced points, those of one rank together."""
        points = np.repeat(rows[:, None], self.moves.shape[1], axis=1)
        points[: len(self.moves)] += self.moves
        return points.reshape(len(points), -1)

    def features(self, basis: Basis, covariates: Covariates, units: np.ndarray) -> np.ndarray:
        """The basis at the draws, of shape (draws, rows, features)."""
        values = np.repeat(covariates.values[None], self.moves.shape[1], axis=0)
        values[..., covariates.noisy] += self.moves.transpose(1, 2, 0) * units
        return basis(values.reshape(-1, values.shape[2])).reshape(*values.shape[:2], -1)


def _positive(errors: np.ndarray, n_noisy: int) -> np.ndarray:
    return errors + 1e-9 * np.diag(np.arange(len(errors)) < n_noisy)[..., None]


def _standard_draws(n_noisy: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    if n_noisy == 1:
        points, spacing = np.linspace(-_REACH, _REACH, max(size, 3), retstep=True)
        return points[None], np.full(len(points), np.log(spacing))
    half = ndtri(sobol_levels(n_noisy, max(size / 2, 1))).T
    points = np.hstack([half, -half])
    log_densities = normal_log_density(points**2, 2 * np.log(_WIDENING)).sum(axis=0)
    return _WIDENING * points, -log_densities - np.log(points.shape[1])


@dataclass(frozen=True)
class _Block:
    """Some rows' draws, and how far those move the features that they move at all."""

    rows: slice
    draws: Draws
    changes: np.ndarray
    to_design: np.ndarray

    def predictor_changes(self, coefficients: np.ndarray) -> np.ndarray:
        return np.tensordot(coefficients @ self.to_design, self.changes, 1)

    def gaps(self, coefficients: np.ndarray) -> np.ndarray:
        """The distances between draws along the predictor. Sobol draws are unevenly spaced."""
        changes = self.predictor_changes(coefficients)
        if len(self.draws.moves) == 1:
            return np.abs(np.gradient(changes, axis=0))
        return 3 * np.ptp(changes, axis=0, keepdims=True) / len(changes)


@dataclass(frozen=True)
class BasisLikelihood(Likelihood):
    """Where the `pilot` coefficients would let y fall between two draws, its density is widened."""

    rows: Regressors
    smoothing: Smoothing
    blocks: list[_Block]
    pilot: np.ndarray

    @classmethod
    def about(
        cls,
        problem: Problem,
        rows: Regressors,
        covariates: Covariates,
        smoothing: Smoothing,
        size: int,
    ) -> Self:
        basis, units, normal = problem.basis, problem.sample.reduction.units, normal_law(rows)
        assert basis is not None
        blocks: list[_Block] = []
        for block in slices(len(rows.outcomes), 4 * size):
            own = rows[block]
            draws = Draws.about(normal, own.points, own.errors, len(units), size)
            changes = draws.features(basis, covariates[block], units) - basis(
                covariates.values[block]
            )
            moved = changes.any(axis=(0, 1))
            if len(rows.outcomes) * size * (moved.sum() + len(units) + 2) > MAX_NUMBERS:
                most = MAX_NUMBERS // (size * (moved.sum() + len(units) + 2))
                raise ValueError(
                    f"This basis serves at most {most:,} distinct rows, and X has "
                    f"{len(rows.outcomes):,}. Use a smaller basis, or lower n_draws."
                )
            changes = np.ascontiguousarray(changes[..., moved].transpose(2, 0, 1))
            blocks.append(_Block(block, draws, changes, problem.whitening.matrix[:, moved]))
        return cls(rows, smoothing, blocks, 2 * problem.naive)

    def tuned(self, parameters: Parameters) -> Self:
        return replace(self, pilot=parameters.coefficients)

    @cached_property
    def _widenings(self) -> list[np.ndarray]:
        held = self.smoothing.y_variance + self.smoothing.residual_variance
        widenings = []
        for block in self.blocks:
            outcomes, gaps = self.rows.outcomes[block.rows], block.gaps(self.pilot)
            own = outcomes.own_variances(held)
            widenings.append(outcomes.response.resolving_variance(outcomes.y, own, gaps))
        return widenings

    @cached_property
    def _log_weights(self) -> list[np.ndarray]:
        errors = self.rows.errors
        return [block.draws.log_weights(of_rows(errors, block.rows)) for block in self.blocks]

    def terms(self, parameters: Parameters) -> Iterator[Terms]:
        law, coefficients = parameters.law, parameters.coefficients
        y_sd = np.sqrt(self.smoothing.y_variance)
        y_moves = np.array([-y_sd, y_sd] if y_sd else [0.0])[:, None, None]
        for block, log_weights, widening in zip(
            self.blocks, self._log_weights, self._widenings, strict=True
        ):
            rows = self.rows[block.rows]
            outcomes, shape = rows.outcomes, log_weights.shape
            marginal = Marginal.of(
                law, block.draws.points(rows.points), self.smoothing.covariance[..., None]
            )
            responsibilities = marginal.log_terms
            log_priors = normalise(responsibilities, least=-100).reshape(shape) + log_weights
            predictor = block.predictor_changes(coefficients)
            predictor += coefficients @ rows.design + outcomes.offsets
            variances = outcomes.own_variances(self.smoothing.total_variance(parameters))
            density = outcomes.response.density(
                outcomes.y + y_moves, predictor, variances + widening
            )
            posterior = log_priors + density.value
            log_densities = normalise(posterior, 1 / len(y_moves), least=-100).mean(axis=0)

            in_predictor = (posterior * density.slope).sum(axis=0)
            in_changes = np.einsum("fqi,qi->fi", block.changes, in_predictor)
            scores = [rows.design * in_predictor.sum(axis=0) + block.to_design @ in_changes]
            if len(parameters.sd):
                scores.append(
                    2 * parameters.sd * (posterior * density.variance_slope).sum(axis=(0, 1))
                )
            responsibilities *= posterior.sum(axis=0).ravel()
            in_law = marginal.parameter_scores(law, responsibilities)
            scores.append(in_law.reshape(-1, *shape).sum(axis=1))
            owners = np.arange(block.rows.start, block.rows.stop)
            yield Terms(owners, np.ones(len(owners)), log_densities, np.vstack(scores))

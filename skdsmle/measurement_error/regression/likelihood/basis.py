"""The likelihood when a basis makes the predictor nonlinear in the true covariates.

The integral over a row's true values is taken on fixed draws, so the basis is evaluated once. The
mixture is convolved with the kernel, which makes it smooth enough for those draws.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from skdsmle.core.rows import slices
from skdsmle.core.stacks import of_rows
from skdsmle.distributions.gaussians import normalise
from skdsmle.distributions.noisy import Marginal
from skdsmle.measurement_error.components.likelihood import Parameters, Terms
from skdsmle.measurement_error.components.points import matched_normal
from skdsmle.measurement_error.regression.data import RegressionData
from skdsmle.measurement_error.regression.design import DesignChanges
from skdsmle.measurement_error.regression.draws import Draws
from skdsmle.measurement_error.regression.likelihood.base import RegressionLikelihood, Smoothing
from skdsmle.measurement_error.regression.rows import Regressors


@dataclass(frozen=True)
class _Block:
    rows: slice
    draws: Draws
    changes: DesignChanges


@dataclass(frozen=True)
class BasisLikelihood(RegressionLikelihood):
    """Where the `pilot` coefficients would let y fall between two draws, its density is widened."""

    blocks: list[_Block]
    pilot: np.ndarray

    @classmethod
    def about(
        cls,
        data: RegressionData,
        picks: np.ndarray,
        rows: Regressors,
        smoothing: Smoothing,
        size: int,
    ) -> Self:
        """`rows` are those of `data` at these `picks`."""
        normal, blocks = matched_normal(rows), []
        for block in slices(len(rows), 4 * size):
            own = rows[block]
            draws = Draws.about(normal, own.points, own.errors, rows.n_noisy, size)
            blocks.append(_Block(block, draws, data.design_changes(picks[block], draws.moves)))
            blocks[-1].changes.check_size(len(rows), rows.n_noisy)
        return cls(rows, smoothing, blocks, 2 * data.naive.coefficients)

    def tuned(self, parameters: Parameters) -> Self:
        return replace(self, pilot=parameters.coefficients)

    @cached_property
    def _widenings(self) -> list[np.ndarray]:
        fixed = self.smoothing.y_variance + self.smoothing.residual_variance
        widenings = []
        for block in self.blocks:
            responses = self.rows.responses[block.rows]
            gaps = block.draws.gaps(block.changes.of_predictor(self.pilot))
            own = responses.own_variances(fixed)
            widenings.append(responses.family.resolving_variance(responses.y, own, gaps))
        return widenings

    @cached_property
    def _log_weights(self) -> list[np.ndarray]:
        errors = self.rows.errors
        return [block.draws.log_weights(of_rows(errors, block.rows)) for block in self.blocks]

    def terms(self, parameters: Parameters) -> Iterator[Terms]:
        mixture, coefficients = parameters.mixture, parameters.coefficients
        y_sd = np.sqrt(self.smoothing.y_variance)
        y_moves = np.array([-y_sd, y_sd] if y_sd else [0.0])[:, None, None]
        for block, log_weights, widening in zip(
            self.blocks, self._log_weights, self._widenings, strict=True
        ):
            rows = self.rows[block.rows]
            responses, shape = rows.responses, log_weights.shape
            marginal = Marginal.of(
                mixture, block.draws.points(rows.points), self.smoothing.covariance[..., None]
            )
            responsibilities = marginal.log_terms
            log_priors = normalise(responsibilities, least=-100).reshape(shape) + log_weights
            predictor = block.changes.of_predictor(coefficients)
            predictor += rows.predictor(coefficients)
            variances = responses.own_variances(self.smoothing.total_variance(parameters))
            density = responses.family.density(
                responses.y + y_moves, predictor, variances + widening
            )
            posterior = log_priors + density.value
            log_densities = normalise(posterior, 1 / len(y_moves), least=-100).mean(axis=0)

            in_predictor = (posterior * density.slope).sum(axis=0)
            in_changes = np.einsum("fqi,qi->fi", block.changes.features, in_predictor)
            scores = [rows.design * in_predictor.sum(axis=0) + block.changes.to_design @ in_changes]
            if len(parameters.sd):
                scores.append(
                    2 * parameters.sd * (posterior * density.variance_slope).sum(axis=(0, 1))
                )
            responsibilities *= posterior.sum(axis=0).ravel()
            in_mixture = marginal.parameter_scores(mixture, responsibilities)
            scores.append(in_mixture.reshape(-1, *shape).sum(axis=1))
            owners = np.arange(block.rows.start, block.rows.stop)
            yield Terms(owners, np.ones(len(owners)), log_densities, np.vstack(scores))

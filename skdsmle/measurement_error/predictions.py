"""The law of y given noisy covariates, under a fitted regression."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from skdsmle.core.rows import slices
from skdsmle.distributions.gaussians import normalise
from skdsmle.distributions.mixture import Mixture
from skdsmle.distributions.noisy import Marginal
from skdsmle.measurement_error.basis_likelihood import Draws, draw_count
from skdsmle.measurement_error.components import Predictor
from skdsmle.measurement_error.design import Basis
from skdsmle.measurement_error.error_model import Covariates
from skdsmle.measurement_error.npmle.blur import blurred_errors
from skdsmle.measurement_error.reduction import Reduction
from skdsmle.measurement_error.responses import Response


@dataclass(frozen=True)
class Predictive:
    """Given a row, the predictor is a mixture of normals, or under a basis of points."""

    response: Response
    slopes: np.ndarray
    basis: Basis | None
    law: Mixture
    smoothing: np.ndarray
    reduction: Reduction

    def features(self, values: np.ndarray) -> np.ndarray:
        return values if self.basis is None else self.basis(values)

    def at_true(self, covariates: Covariates, constants: np.ndarray) -> np.ndarray:
        """The mean of y at covariates without error. `constants` are intercept plus offset."""
        features = self.features(covariates.values)
        return self.response.expectation(features @ self.slopes + constants, np.zeros(1))

    def means(self, covariates: Covariates, constants: np.ndarray) -> np.ndarray:
        means = np.empty(len(constants))
        for block, weights, mean, variance in self._mixtures(covariates):
            normalise(weights)
            expectations = self.response.expectation(mean + constants[block], variance)
            means[block] = np.einsum("ki,ki->i", weights, expectations)
        return means

    def log_densities(
        self, covariates: Covariates, constants: np.ndarray, y: np.ndarray, variances: np.ndarray
    ) -> np.ndarray:
        """`variances` are those of a Gaussian y given the true covariates."""
        log_densities = np.empty(len(y))
        for block, log_weights, mean, variance in self._mixtures(covariates):
            density = self.response.marginal(
                y[block], mean + constants[block], variance + variances[block]
            )
            log_densities[block] = logsumexp(log_weights + density.value, axis=0)
            log_densities[block] -= logsumexp(log_weights, axis=0)
        return log_densities

    def _mixtures(
        self, covariates: Covariates
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
        """For each block of rows: the terms' log weights up to a constant, means and variances."""
        reduction, n_noisy = self.reduction, len(covariates.noisy)
        size = 2 * draw_count(n_noisy)
        for block in slices(
            len(covariates.values), size if self.basis else 2 * self.law.means.size
        ):
            own = covariates[block]
            points, errors = reduction.reduce(own.values), reduction.errors(own)
            if self.basis is None:
                marginal = Marginal.of(
                    self.law, points, blurred_errors(errors, self.smoothing, n_noisy)
                )
                slopes, observed = self.slopes @ reduction.lift, own.values @ self.slopes
                spread = np.tensordot(slopes, errors, 1)
                predictor = Predictor.of(marginal, observed, spread, slopes @ spread)
                yield block, marginal.log_terms, predictor.mean, predictor.variance
                continue
            draws = Draws.about(self.law.moment_matched(), points, errors, n_noisy, size)
            marginal = Marginal.of(self.law, draws.points(points), 0 * errors[..., :1])
            log_weights = draws.log_weights(errors)
            log_weights += normalise(marginal.log_terms).reshape(log_weights.shape)
            means = draws.features(self.basis, own, reduction.units) @ self.slopes
            yield block, log_weights, means, np.zeros((1, 1))

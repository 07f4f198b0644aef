"""The distribution of y given noisy covariates, under a fitted regression."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from skdsmle.core.rows import slices
from skdsmle.core.weights import Weights
from skdsmle.distributions.gaussians import normalise
from skdsmle.distributions.mixture import Mixture
from skdsmle.distributions.noisy import Marginal
from skdsmle.measurement_error.errors.model import Covariates
from skdsmle.measurement_error.npmle.blur import blurred_errors
from skdsmle.measurement_error.reduction import Reduction
from skdsmle.measurement_error.regression.design import Basis
from skdsmle.measurement_error.regression.draws import Draws, draw_count
from skdsmle.measurement_error.regression.families import Family
from skdsmle.measurement_error.regression.predictor import Predictor

_HUGE_EXCESS = 100.0  # variances


class _Terms(NamedTuple):
    """The normal terms of some rows' predictors. The log weights lack a constant."""

    rows: slice
    log_weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    gaps: np.ndarray


@dataclass(frozen=True)
class Predictive:
    """Given a row, the predictor is a mixture of normals, or under a basis of points."""

    family: Family
    slopes: np.ndarray
    basis: Basis | None
    mixture: Mixture
    smoothing: np.ndarray
    reduction: Reduction

    def features(self, values: np.ndarray) -> np.ndarray:
        return values if self.basis is None else self.basis(values)

    def at_true(self, covariates: Covariates, constants: np.ndarray) -> np.ndarray:
        """The mean of y at covariates without error. `constants` are intercept plus offset."""
        features = self.features(covariates.values)
        return self.family.expectation(features @ self.slopes + constants, np.zeros(1))

    def means(self, covariates: Covariates, constants: np.ndarray) -> np.ndarray:
        means = np.empty(len(constants))
        for block, weights, mean, variance, _ in self._mixtures(covariates):
            normalise(weights)
            expectations = self.family.expectation(mean + constants[block], variance)
            means[block] = np.einsum("ki,ki->i", weights, expectations)
        return means

    def log_densities(
        self, covariates: Covariates, constants: np.ndarray, y: np.ndarray, variances: np.ndarray
    ) -> np.ndarray:
        """`variances` are those of a Gaussian y given the true covariates."""
        log_densities = np.empty(len(y))
        for block, log_weights, mean, variance, gaps in self._mixtures(covariates):
            own = variances[block]
            if self.family.is_linear:  # with little scatter, y could fall between two draws
                own = own + self.family.resolving_variance(y[block], own, gaps)
            density = self.family.marginal(y[block], mean + constants[block], variance + own)
            log_densities[block] = logsumexp(log_weights + density.value, axis=0)
            log_densities[block] -= logsumexp(log_weights, axis=0)
        return log_densities

    def excess_variance(
        self, covariates: Covariates, constants: np.ndarray, counts: np.ndarray, weighting: Weights
    ) -> float:
        """By how many standard errors counts vary more than a Poisson's at the true covariates."""
        means = self.means(covariates, constants)
        squared_means = replace(self, slopes=2 * self.slopes).means(covariates, 2 * constants)
        from_errors = np.maximum(squared_means - means**2, 0)
        excesses = ((counts - means) ** 2 - counts - from_errors) / (means + from_errors + 1e-300)
        # Bounded from above, so that one huge count does not swell the standard error instead.
        excesses = np.minimum(excesses, _HUGE_EXCESS)
        return float(
            weighting.values @ excesses / np.sqrt(weighting.squares @ excesses**2 + 1e-300)
        )

    def _mixtures(self, covariates: Covariates) -> Iterator[_Terms]:
        reduction, n_noisy = self.reduction, len(covariates.noisy)
        size = 2 * draw_count(n_noisy)
        for block in slices(
            len(covariates.values), size if self.basis else 2 * self.mixture.means.size
        ):
            own = covariates[block]
            points, errors = reduction.reduce(own.values), reduction.errors(own)
            if self.basis is None:
                marginal = Marginal.of(
                    self.mixture, points, blurred_errors(errors, self.smoothing, n_noisy)
                )
                slopes, observed = self.slopes @ reduction.lift, own.values @ self.slopes
                spread = np.tensordot(slopes, errors, 1)
                predictor = Predictor.of(marginal, observed, spread, slopes @ spread)
                yield _Terms(
                    block, marginal.log_terms, predictor.mean, predictor.variance, np.zeros((1, 1))
                )
                continue
            draws = Draws.about(self.mixture.moment_matched(), points, errors, n_noisy, size)
            marginal = Marginal.of(self.mixture, draws.points(points), 0 * errors[..., :1])
            log_weights = draws.log_weights(errors)
            log_weights += normalise(marginal.log_terms).reshape(log_weights.shape)
            moves = draws.moves * reduction.units[:, None, None]
            means = self.basis.at_moves(own, moves) @ self.slopes
            yield _Terms(block, log_weights, means, np.zeros((1, 1)), draws.gaps(means))

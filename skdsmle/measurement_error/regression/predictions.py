"""The distribution of y given noisy covariates, under a fitted regression."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from skdsmle.core.rows import slices
from skdsmle.distributions.gaussians import normalise
from skdsmle.distributions.mixture import Mixture
from skdsmle.distributions.noisy import Marginal
from skdsmle.errors.hidden import crossed
from skdsmle.errors.model import Covariates
from skdsmle.measurement_error.npmle.blur import blurred_errors
from skdsmle.measurement_error.reduction import Reduction
from skdsmle.measurement_error.regression.design import Basis
from skdsmle.measurement_error.regression.draws import Draws, draw_count
from skdsmle.measurement_error.regression.families import FAMILIES
from skdsmle.measurement_error.regression.limits import beyond_limits
from skdsmle.measurement_error.regression.predictor import PredictorMixture
from skdsmle.measurement_error.regression.quadrature import fine_rule
from skdsmle.measurement_error.regression.rows import Responses


@dataclass(frozen=True)
class Forecast:
    """For each row: the mean of y, the variance that errors give it, and the mean features."""

    means: np.ndarray
    variances: np.ndarray
    features: np.ndarray


@dataclass(frozen=True)
class Predictive:
    """Given a row, the predictor is a mixture of normals, or under a basis of points."""

    intercept: float
    slopes: np.ndarray
    basis: Basis | None
    mixture: Mixture
    smoothing: np.ndarray
    reduction: Reduction

    def features(self, values: np.ndarray) -> np.ndarray:
        return values if self.basis is None else self.basis(values)

    def at_true(self, values: np.ndarray, responses: Responses) -> Forecast:
        """At covariates without error."""
        features = self.features(values)
        predictor = features @ self.slopes + self.intercept + responses.offsets
        return Forecast(responses.family.mean(predictor), responses.variances, features)

    def forecast(self, covariates: Covariates, responses: Responses) -> Forecast:
        means, variances = self.moments(covariates, responses)
        features = self.features(covariates.values).copy()
        plain = Responses.unknown(FAMILIES["gaussian"], len(features))
        for place in range(len(self.slopes)) if self.basis else covariates.noisy:
            alone = replace(self, intercept=0.0, slopes=np.eye(len(self.slopes))[place])
            features[:, place] = alone.means(covariates, plain)
        return Forecast(means, variances, features)

    def means(self, covariates: Covariates, responses: Responses) -> np.ndarray:
        expectation, means = responses.family.expectation, np.empty(len(covariates.values))
        for block, own, _ in self.mixtures(covariates, responses):
            means[block] = own.average(expectation(own.means, own.variances))
        return means

    def moments(self, covariates: Covariates, responses: Responses) -> np.ndarray:
        """The mean of y, and the variance that the errors give it."""
        family, moments = responses.family, np.empty((2, len(covariates.values)))
        for block, own, _ in self.mixtures(covariates, responses):
            means = family.expectation(own.means, own.variances)
            moments[0, block] = mean = own.average(means)
            within = family.mean_variance(means, own.variances)
            moments[1, block] = own.average(within + (means - mean) ** 2)
        return moments

    def chances_of_none(
        self, covariates: Covariates, responses: Responses, exposures: np.ndarray
    ) -> np.ndarray:
        """The chance of a Poisson count of zero, with a column for each of the `exposures`."""
        distinct, places = np.unique(exposures, return_inverse=True)
        chances = np.ones((len(responses.y), len(distinct)))
        for block, own, _ in self.mixtures(covariates, responses):
            for place in np.flatnonzero(distinct):
                means = own.means + np.log(distinct[place])
                logs = responses.family.marginal(np.zeros(1), means, own.variances).value
                chances[block, place] = own.average(np.exp(logs))
        return np.minimum(chances[:, places], 1)

    def log_densities(
        self, covariates: Covariates, responses: Responses, scatter: float
    ) -> np.ndarray:
        """`scatter` is the variance of a Gaussian y given the true covariates."""
        family, log_densities = responses.family, np.empty(len(responses.y))
        for block, own, gaps in self.mixtures(covariates, responses):
            known, variances = responses[block], own.variances + scatter
            if family.is_linear:  # with little scatter, y could fall between two draws
                variances = variances + family.resolving_variance(known.y, variances, gaps)
            values = own.given(family.marginal(known.y, own.means, variances).value)[1]
            if known.sides.any():
                values = np.where(known.sides, beyond_limits(own, known, scatter)[0], values)
            log_densities[block] = values
        return log_densities

    def mixtures(
        self, covariates: Covariates, responses: Responses
    ) -> Iterator[tuple[slice, PredictorMixture, np.ndarray]]:
        """For blocks of rows: their predictors, and how far apart any draws of those are."""
        reduction, n_noisy, hidden = self.reduction, len(covariates.noisy), covariates.hidden
        size = 2 * draw_count(n_noisy) if covariates.errors.any() else 1
        if self.basis and hidden and hidden.n_normal:
            rule = fine_rule(hidden.n_normal)
            covariates = replace(covariates, hidden=hidden.as_moves(rule.points, rule.weights))
        width = size if self.basis else 2 * self.mixture.means.size
        width *= len(covariates.hidden.shares) if covariates.hidden else 1
        for block in slices(len(covariates.values), width):
            own, known = covariates[block], responses[block]
            points, errors = reduction.reduce(own.values), reduction.errors(own)
            constants = self.intercept + known.offsets
            if self.basis is None:
                blurred = blurred_errors(errors, self.smoothing, n_noisy)
                marginal = Marginal.of(self.mixture, points, blurred)
                slopes = self.slopes @ reduction.lift
                observed, hidden = own.values @ self.slopes + constants, reduction.hidden(own)
                terms = PredictorMixture.of(marginal, observed, slopes, errors, hidden, known)
                yield block, terms, np.zeros((1, 1))
                continue
            draws = Draws.about(self.mixture.moment_matched(), points, errors, n_noisy, size)
            marginal = Marginal.of(self.mixture, draws.points(points), 0 * errors[..., :1])
            weights = draws.log_weights(errors)
            weights += normalise(marginal.log_terms).reshape(weights.shape)
            normalise(weights)
            moves = draws.moves * reduction.units[:, None, None]
            if own.hidden:
                moves, weights = own.hidden.added_to(moves), crossed(weights, own.hidden.shares)
            means = self.basis.at_moves(own, moves) @ self.slopes + constants
            gaps = np.vstack(
                [draws.gaps(part) for part in means.reshape(-1, *draws.moves.shape[1:])]
            )
            gaps = gaps if n_noisy == 1 else gaps[:1]
            yield block, PredictorMixture(weights, means, known.variances[None]), gaps

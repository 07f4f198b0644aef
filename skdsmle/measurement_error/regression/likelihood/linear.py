"""The likelihood when the predictor is linear in the true covariates.

Given a node and a component the predictor is then normal, so one integral over it is enough.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skdsmle.core.rows import slices
from skdsmle.core.stacks import times
from skdsmle.distributions.gaussians import normalise
from skdsmle.distributions.noisy import Marginal
from skdsmle.measurement_error.components.likelihood import Parameters, Terms
from skdsmle.measurement_error.regression.likelihood.base import KernelDraws, RegressionLikelihood
from skdsmle.measurement_error.regression.predictor import Predictor
from skdsmle.measurement_error.regression.rows import Regressors


@dataclass(frozen=True)
class LinearLikelihood(RegressionLikelihood):
    """Where y is smoothed, the `draws` have a last row for it."""

    draws: KernelDraws

    @cached_property
    def _nodes(self) -> Regressors:
        nodes, smoothing = self.rows[self.draws.owners], self.smoothing
        moves = self.draws.moves(smoothing.covariance)
        y = nodes.responses.y + np.sqrt(smoothing.y_variance) * self.draws.standard[-1]
        return replace(
            nodes,
            points=nodes.points + moves,
            errors=nodes.errors + smoothing.covariance[..., None],
            design=nodes.design + nodes.lift @ moves,
            responses=replace(nodes.responses, y=y + smoothing.y_slopes @ moves),
        )

    def terms(self, parameters: Parameters) -> Iterator[Terms]:
        mixture, coefficients = parameters.mixture, parameters.coefficients
        slopes, variance = coefficients @ self.rows.lift, self.smoothing.total_variance(parameters)
        # The part of the kernel's move that y shares is no error in the predictor.
        shared = self.smoothing.covariance @ self.smoothing.y_slopes
        for block in slices(len(self.draws.owners), 2 * mixture.means.size):
            nodes = self._nodes[block]
            responses, marginal = nodes.responses, Marginal.of(mixture, nodes.points, nodes.errors)
            observed = nodes.predictor(coefficients)
            spread = np.tensordot(slopes, nodes.errors, 1) - shared[:, None]
            unshared = slopes @ spread - (slopes - self.smoothing.y_slopes) @ shared
            predictor = Predictor.of(marginal, observed, spread, unshared)
            density = responses.family.marginal(
                responses.y, predictor.mean, predictor.variance + responses.own_variances(variance)
            )
            responsibilities = marginal.log_terms + density.value
            log_densities = normalise(responsibilities, least=-100)

            mean_scores = marginal.mean_scores + density.slope * predictor.direction
            in_mean = responsibilities * density.slope
            in_variance = (responsibilities * density.variance_slope).sum(axis=0)
            shifts = (
                in_mean * mean_scores + responsibilities * density.curvature * predictor.direction
            )
            in_slopes = 2 * in_variance * predictor.spread - times(nodes.errors, shifts.sum(axis=1))
            scores = [
                nodes.design * in_mean.sum(axis=0) + nodes.lift @ in_slopes,
                2 * parameters.sd[:, None] * in_variance,
                replace(marginal, mean_scores=mean_scores).parameter_scores(
                    mixture, responsibilities, predictor.direction, density.curvature
                ),
            ]
            yield Terms(
                self.draws.owners[block], self.draws.shares[block], log_densities, np.vstack(scores)
            )

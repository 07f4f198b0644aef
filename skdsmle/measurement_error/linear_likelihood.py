"""The likelihood when the predictor is linear in the true covariates.

Given a node and a component the predictor is then normal, so one integral over it is enough.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from skdsmle.core.rows import slices
from skdsmle.core.stacks import times
from skdsmle.distributions.gaussians import normalise
from skdsmle.distributions.noisy import Marginal
from skdsmle.measurement_error.components import Parameters, Predictor
from skdsmle.measurement_error.likelihood import Likelihood, Regressors, Smoothing, Terms
from skdsmle.smoothing.nodes import Nodes, nodes_about

_CHEAP = 1500  # nodes


@dataclass(frozen=True)
class LinearLikelihood(Likelihood):
    """Node j is row `owners[j]`, moved by `draws[:, j]` kernel sds. A last row of draws moves y."""

    rows: Regressors
    smoothing: Smoothing
    owners: np.ndarray
    shares: np.ndarray
    draws: np.ndarray

    @classmethod
    def about(
        cls,
        rows: Regressors,
        smoothing: Smoothing,
        kernel_size: float,
        rng: np.random.Generator,
        integration: str,
        n_draws: int | None,
    ) -> Self:
        n_rows = len(rows.outcomes)
        centres, ones = (
            np.zeros((len(rows.points) + (smoothing.y_variance > 0), n_rows)),
            np.ones(n_rows),
        )
        nodes = Nodes(centres, ones)
        if kernel_size:
            nodes = nodes_about(centres, ones, kernel_size, rng, integration, n_draws, cheap=_CHEAP)
        draws, shares = nodes.arrays()
        return cls(rows, smoothing, nodes.owners(), shares, draws)

    @cached_property
    def _nodes(self) -> Regressors:
        nodes, covariance = self.rows[self.owners], self.smoothing.covariance
        root = np.linalg.cholesky(covariance) if covariance.any() else covariance
        moves = root @ self.draws[: len(root)]
        y = nodes.outcomes.y + np.sqrt(self.smoothing.y_variance) * self.draws[-1]
        y += self.smoothing.y_slopes @ moves
        return Regressors(
            nodes.points + moves,
            nodes.errors + covariance[..., None],
            nodes.design + nodes.lift @ moves,
            nodes.lift,
            replace(nodes.outcomes, y=y),
        )

    def terms(self, parameters: Parameters) -> Iterator[Terms]:
        law, coefficients = parameters.law, parameters.coefficients
        slopes, variance = coefficients @ self.rows.lift, self.smoothing.total_variance(parameters)
        # The part of the kernel's move that y shares is no error in the predictor.
        shared = self.smoothing.covariance @ self.smoothing.y_slopes
        for block in slices(len(self.owners), 2 * law.means.size):
            nodes = self._nodes[block]
            outcomes, marginal = nodes.outcomes, Marginal.of(law, nodes.points, nodes.errors)
            observed = coefficients @ nodes.design + outcomes.offsets
            spread = np.tensordot(slopes, nodes.errors, 1) - shared[:, None]
            unshared = slopes @ spread - (slopes - self.smoothing.y_slopes) @ shared
            predictor = Predictor.of(marginal, observed, spread, unshared)
            density = outcomes.response.marginal(
                outcomes.y, predictor.mean, predictor.variance + outcomes.own_variances(variance)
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
                    law, responsibilities, predictor.direction, density.curvature
                ),
            ]
            yield Terms(self.owners[block], self.shares[block], log_densities, np.vstack(scores))

"""The fitted distribution of the true covariates, for the equations that rest on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np

from skdsmle.distributions.mixture import FactoredMixture, Mixture
from skdsmle.inference.sandwich import STEP
from skdsmle.measurement_error.components.likelihood import Parameters
from skdsmle.measurement_error.components.points import matched_normal
from skdsmle.measurement_error.regression.data import RegressionData
from skdsmle.measurement_error.regression.influences import Influences
from skdsmle.measurement_error.regression.likelihood.covariates import CovariateModel
from skdsmle.measurement_error.regression.options import CoefficientFit, FitOptions, RegressionFit
from skdsmle.measurement_error.regression.rows import Regressors
from skdsmle.smoothing.kernel import Kernel
from skdsmle.solvers.quasi_newton import damped
from skdsmle.solvers.solution import Solution

# Slightly different mixtures and rows, after a first pair that is the fit's own.
Variants = Sequence[tuple[Mixture, Regressors]]


@dataclass(frozen=True)
class FittedCovariates:
    data: RegressionData
    model: CovariateModel
    solution: Solution[Parameters]

    @classmethod
    def fit(
        cls, data: RegressionData, kernel: Kernel | None, options: FitOptions, *, is_used: bool
    ) -> Self:
        """If it `is_used` for the coefficients, and rows have errors, it bears on their bias."""
        covariance, size = data.scale.describe(kernel)[1], kernel.relative_size if kernel else 0.0
        bears_on_bias = is_used and bool(data.rows.errors.any())
        model = CovariateModel(data.rows, covariance, size, bears_on_bias, options)
        return cls(data, model, model.fit())

    @cached_property
    def mixture(self) -> FactoredMixture:
        """The one that the equations use. For rows without errors, any will do."""
        if self.model.bears_on_bias:
            return self.model.mixture(self.solution.estimate)
        return matched_normal(self.data.rows)

    def with_coefficients(self, fit: CoefficientFit) -> RegressionFit:
        solution = self.solution
        # A search for the mixture that stalls has reached all that its objective can tell apart.
        settled = solution.converged or solution.n_iter < self.model.options.max_iter
        fit = replace(fit, n_iter=fit.n_iter + solution.n_iter, converged=fit.converged and settled)
        objective = solution.objective - self.data.sample.reduction.log_volume
        return RegressionFit(fit, self.model.mixture(solution.estimate), objective)

    def add_influences(
        self, influences: Influences, roots: Callable[[np.ndarray, Variants], np.ndarray]
    ) -> None:
        """Add each row's influence through the mixture, the error model and the indices.

        `roots` takes the places of some rows, and variants of them whose weights stand for all.
        For each it returns a column: a Newton step of the coefficients, up to a constant.
        """
        data, model, parameters = self.data, self.model, self.solution.estimate
        picks, weighting = model.subsample
        for_all = weighting.discounted(
            np.full(len(picks), data.rows.weighting.total / weighting.total)
        )
        rows, vector = data.rows.taken(picks, for_all), parameters.pack()
        variants, uncertainties = [(self.mixture, rows)], []
        for all_rows, uncertainty in chain(data.error_perturbations(), data.index_perturbations()):
            variants.append((self.mixture, all_rows.taken(picks, for_all)))
            uncertainties.append(uncertainty)
        for perturbed in vector + STEP * np.eye(len(vector)) if model.bears_on_bias else ():
            variants.append((model.mixture(parameters.unpack(perturbed)), rows))
        steps = roots(picks, variants)
        changes, in_mixture = np.hsplit(steps[:, 1:] - steps[:, :1], [len(uncertainties)])
        if model.bears_on_bias:
            likelihood = model.likelihood(replace(rows, weighting=weighting))
            information = damped(likelihood.information(parameters))
            on_scores = in_mixture / STEP @ np.linalg.inv(information)
            shares = weighting.values / data.rows.weights[picks]
            influences.of_rows[:, picks] += likelihood.row_scores(parameters, on_scores) * shares
            gradient = likelihood.total(parameters)[1]
            for change, (_, own) in zip(changes.T, variants[1:], strict=False):
                refitted = replace(likelihood, rows=replace(own, weighting=weighting))
                change += on_scores @ (refitted.total(parameters)[1] - gradient)
        for change, uncertainty in zip(changes.T, uncertainties, strict=True):
            influences.add(change, uncertainty)

"""The distribution of the true covariates, from the noisy ones alone. No y can distort it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skdsmle.core.stacks import of_rows
from skdsmle.core.weights import Weights
from skdsmle.distributions.mixture import FactoredMixture
from skdsmle.measurement_error.components.likelihood import (
    MixtureLikelihood,
    NoisyNodes,
    Parameters,
)
from skdsmle.measurement_error.components.points import NoisyPoints, matched_normal
from skdsmle.measurement_error.components.selection import SelectionCriterion
from skdsmle.measurement_error.regression.likelihood.base import KernelDraws
from skdsmle.measurement_error.regression.likelihood.components import choose_components
from skdsmle.measurement_error.regression.options import FitOptions
from skdsmle.measurement_error.regression.rows import Regressors
from skdsmle.smoothing.cells import cell_labels, centroids
from skdsmle.solvers.solution import Solution

# Distinct rows that are fitted: many where they merge into few cells, and else fewer.
_BINNED_ROWS, _UNBINNED_ROWS = 20_000, 5000
_BINNED_COLUMNS = 2
# The narrowest component, against the variance of x given w. The rows cannot rule out narrower
# ones, which would leave a flexible basis free to swing between them.
_RESOLUTION = 0.4
_FEW_CELLS = 300
_CELL_WIDTHS = (0.5, 1.0, 2.0, 4.0)  # in kernel sds; the widest loses about the kernel's variance


def regression_h(n_rows: float) -> float:
    """The default h, which shrinks at the rate that suits a density in two columns."""
    return max(0.05 * (200 / n_rows) ** (1 / 3), 0.01)


@dataclass(frozen=True)
class CovariateLikelihood(MixtureLikelihood):
    """The rows are smoothed by `on_rows`, and the mixture by their errors and `on_model`."""

    draws: KernelDraws
    on_rows: np.ndarray
    on_model: np.ndarray

    @cached_property
    def nodes(self) -> NoisyNodes:
        rows, owners = self.rows, self.draws.owners
        points = rows.points[:, owners] + self.draws.moves(self.on_rows)
        noise = of_rows(rows.errors, owners) + self.on_model[..., None]
        return NoisyNodes(points, noise, owners, self.draws.shares)


@dataclass(frozen=True)
class CovariateModel:
    """How the mixture is fitted: to an even sample of the rows, under the kernel `covariance`.

    If coefficients will rest on it, it `bears_on_bias`. Its components are then chosen by AIC and
    not BIC, and none is narrower than the rows can resolve.
    """

    all_rows: Regressors
    covariance: np.ndarray
    kernel_size: float
    bears_on_bias: bool
    options: FitOptions

    @cached_property
    def subsample(self) -> tuple[np.ndarray, Weights]:
        return self.all_rows.subsample(_BINNED_ROWS if self._can_bin else _UNBINNED_ROWS)

    def fit(self) -> Solution[Parameters]:
        """The objective is a mean over the rows."""
        rows, lost = self.all_rows.taken(*self.subsample), 0 * self.covariance
        if self._can_bin:
            points, lost = _binned(rows, self.covariance)
        likelihood = self.likelihood(points if self._can_bin else rows, lost)
        start = Parameters.of_mixture(matched_normal(likelihood.rows))
        start = choose_components(likelihood, start, self._criterion(rows), self.options)
        tol = self.options.tol * len(start.pack()) * self._dilution(rows)
        solution = likelihood.maximise(start, tol, self.options.max_iter)
        return replace(solution, objective=solution.objective / rows.weighting.total)

    def likelihood(self, rows: NoisyPoints, lost: np.ndarray | float = 0.0) -> CovariateLikelihood:
        """`lost` is the covariance that merging has taken from the rows."""
        draws = KernelDraws.about(len(rows.points), len(rows), self.kernel_size, self.options)
        return CovariateLikelihood(
            rows, draws, self.covariance + lost, self.covariance + self._floor
        )

    def mixture(self, parameters: Parameters) -> FactoredMixture:
        if not self.bears_on_bias:
            return parameters.mixture
        return FactoredMixture.from_mixture(parameters.mixture.widened(self._floor))

    @cached_property
    def _floor(self) -> np.ndarray:
        """The least covariance of a component."""
        if not self.bears_on_bias:
            return 0 * self.covariance
        rows = self.all_rows.taken(*self.subsample)
        normal, errors = matched_normal(rows).covariances[0], np.median(rows.errors, axis=2)
        given_row = errors - errors @ np.linalg.solve(normal + errors, errors)
        return self.covariance + _RESOLUTION * given_row

    @property
    def _can_bin(self) -> bool:
        rows = self.all_rows
        return rows.has_one_error and len(rows.points) <= _BINNED_COLUMNS and self.kernel_size > 0

    def _dilution(self, rows: Regressors) -> float:
        """A mixture that only predicts need be no finer than some thousands of rows make it."""
        return 1.0 if self.bears_on_bias else max(rows.weighting.total / _UNBINNED_ROWS, 1.0)

    def _criterion(self, rows: Regressors) -> SelectionCriterion:
        n_columns, n_noisy = len(rows.points), rows.n_noisy
        if self.bears_on_bias:
            return SelectionCriterion(5 if n_noisy <= 2 else 2, n_columns, 1.0)
        price = np.log(rows.weighting.total / self._dilution(rows)) / 2 * self._dilution(rows)
        return SelectionCriterion(4 if n_noisy <= 2 else 2, max(n_noisy, min(n_columns, 2)), price)


def _binned(rows: NoisyPoints, covariance: np.ndarray) -> tuple[NoisyPoints, np.ndarray]:
    """Merge the rows in the narrowest cells that are few. Also return the covariance lost."""
    whitened = np.linalg.inv(np.linalg.cholesky(covariance)) @ rows.points
    for width in _CELL_WIDTHS:
        labels = cell_labels(whitened / width)
        if labels.max() < _FEW_CELLS:
            break
    points, weights = centroids(rows.points, rows.weights, labels)
    deviations = rows.points - points.take(labels, axis=1)
    lost = deviations * rows.weights @ deviations.T / weights.sum()
    return NoisyPoints(points, rows.errors, Weights.frequencies(weights)), lost

"""What a regression's fit is told, and what it finds."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skdsmle.distributions.mixture import FactoredMixture
from skdsmle.measurement_error.regression.equations.base import Root
from skdsmle.measurement_error.regression.scatter import Scatter
from skdsmle.solvers.solution import Solution


@dataclass(frozen=True)
class FitOptions:
    """`residual_variance` is in the units of a standardised y."""

    residual_variance: float | None
    n_atoms: int | None
    integration: str
    n_draws: int | None
    tol: float
    max_iter: int
    seed: int
    n_threads: int


@dataclass(frozen=True)
class CoefficientFit:
    """On the whitened design, and for a standardised y.

    `model_share` is how far the coefficients lean on a model for the true covariates.
    `excess_spread` is that of a Gaussian y beyond what the errors explain, in standard errors.
    `naive` holds the uncorrected coefficients, unless they are those of the ordinary fit.
    `unchecked` has columns along which only this kind of fit can tell that the data say nothing.
    """

    coefficients: np.ndarray
    covariance: np.ndarray
    scatter: Scatter
    n_iter: int
    converged: bool
    model_share: float
    excess_spread: float = 0.0
    naive: np.ndarray | None = None
    unchecked: np.ndarray | None = None

    @classmethod
    def of(cls, solution: Solution[Root], covariance: np.ndarray, model_share: float) -> Self:
        """From the root of equations that have no scatter."""
        coefficients, scatter = solution.estimate.coefficients, Scatter(0.0)
        return cls(
            coefficients, covariance, scatter, solution.n_iter, solution.converged, model_share
        )


@dataclass(frozen=True)
class RegressionFit:
    """`objective` is a mean over the rows, in the user's units."""

    regression: CoefficientFit
    mixture: FactoredMixture
    objective: float

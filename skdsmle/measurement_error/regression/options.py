"""What a regression's fit is told, and what it finds."""

from dataclasses import dataclass

import numpy as np

from skdsmle.distributions.mixture import FactoredMixture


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
    """

    coefficients: np.ndarray
    covariance: np.ndarray
    residual_variance: float
    n_iter: int
    converged: bool
    model_share: float
    excess_spread: float = 0.0


@dataclass(frozen=True)
class RegressionFit:
    """`objective` is a mean over the rows, in the user's units."""

    regression: CoefficientFit
    mixture: FactoredMixture
    objective: float

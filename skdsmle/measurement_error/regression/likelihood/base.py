"""What the regressions' smoothed likelihoods share: the kernel, and its nodes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skdsmle.measurement_error.components.likelihood import Likelihood, Parameters
from skdsmle.measurement_error.regression.options import FitOptions
from skdsmle.measurement_error.regression.rows import Regressors
from skdsmle.smoothing.nodes import Nodes, nodes_about

_CHEAP = 1500  # so few nodes that a better rule costs little


@dataclass(frozen=True)
class Smoothing:
    """The kernel's covariance over the reduced columns, and its part in a Gaussian y.

    The kernel moves y by `y_slopes` times its move of the point, and by an independent normal of
    `y_variance`. `residual_variance` is the one that is fixed, or else 0.
    """

    covariance: np.ndarray
    y_slopes: np.ndarray
    y_variance: float
    residual_variance: float

    def total_variance(self, parameters: Parameters) -> float:
        return self.y_variance + self.residual_variance + float(parameters.sd @ parameters.sd)


@dataclass(frozen=True)
class RegressionLikelihood(Likelihood):
    """The likelihood of the covariates and y together."""

    rows: Regressors
    smoothing: Smoothing

    def penalty(self, parameters: Parameters) -> tuple[float, np.ndarray]:
        return self.rows.penalty(parameters.coefficients)[:2]


@dataclass(frozen=True)
class KernelDraws:
    """Node j is row `owners[j]`, moved by `standard[:, j]` kernel sds, with a share of it."""

    owners: np.ndarray
    shares: np.ndarray
    standard: np.ndarray

    @classmethod
    def about(cls, n_columns: int, n_rows: int, kernel_size: float, options: FitOptions) -> Self:
        centres, ones = np.zeros((n_columns, n_rows)), np.ones(n_rows)
        nodes, rng = Nodes(centres, ones), np.random.default_rng(options.seed)
        if kernel_size:
            nodes = nodes_about(
                centres, ones, kernel_size, rng, options.integration, options.n_draws, cheap=_CHEAP
            )
        standard, shares = nodes.arrays()
        return cls(nodes.owners(), shares, standard)

    def moves(self, covariance: np.ndarray) -> np.ndarray:
        """The moves of the leading columns, under a kernel of this covariance."""
        root = np.linalg.cholesky(covariance) if covariance.any() else covariance
        return root @ self.standard[: len(root)]

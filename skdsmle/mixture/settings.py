"""DSMixture's parameters: checking them, and the form in which the fit reads them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator

from skdsmle.core.parameters import check_draws, check_number, check_option
from skdsmle.mixture.covariance_types import COVARIANCE_TYPES, CovarianceType
from skdsmle.mixture.given import Given
from skdsmle.mixture.starts import INIT_PARAMS
from skdsmle.smoothing.nodes import INTEGRATIONS


@dataclass(frozen=True)
class Settings:
    """The parameters that do not concern the kernel. None stands for "auto".

    `slack` is the log-likelihood per row and per parameter of a component that may be left unwon.
    """

    component_counts: Sequence[int]
    covariance_type: CovarianceType
    fixed: Given
    start: Given
    integration: str
    n_draws: int | None
    n_init: int | None
    init_params: str
    tol: float | None
    max_iter: int
    n_threads: int
    seed: int
    report: Callable[[str, int, float], None] | None
    slack: float = 0.0

    def rng(self, purpose: int) -> np.random.Generator:
        """A stream for one purpose, which no other use of random numbers can shift."""
        return np.random.default_rng([self.seed, purpose])


def check_parameters(estimator: BaseEstimator) -> None:
    """Check the parameters that do not depend on the data."""
    check_option(estimator.covariance_type, "covariance_type", tuple(COVARIANCE_TYPES))
    check_option(estimator.integration, "integration", INTEGRATIONS)
    check_option(estimator.init_params, "init_params", INIT_PARAMS)
    check_number(estimator.tol, "tol", least=0, integer=False, also=["auto"])
    check_number(estimator.n_components, "n_components", also=["auto"])
    check_number(estimator.n_init, "n_init", also=["auto"])
    check_draws(estimator.n_draws)
    check_number(estimator.max_iter, "max_iter", least=0)
    check_number(estimator.max_components, "max_components")
    check_number(estimator.verbose_interval, "verbose_interval")

"""DSMixture's parameters: checking them, and the form in which the fit reads them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from sklearn.base import BaseEstimator

from skdsmle.core.parameters import check_draws, check_number, check_option, is_auto
from skdsmle.core.rows import Rows
from skdsmle.mixture.covariance_types import COVARIANCE_TYPES, CovarianceType
from skdsmle.mixture.given import UserValues
from skdsmle.mixture.starts import INIT_PARAMS
from skdsmle.mixture.tails import TAILS
from skdsmle.smoothing.nodes import INTEGRATIONS

ComponentCounts = int | str | Sequence[int] | np.ndarray

_TYPICAL_COUNT = 5  # the components for which a choice among several first makes room
_LEAST_ROWS_PER_COMPONENT = 4  # with fewer, a count would reward nothing but collapse


@dataclass(frozen=True)
class MixtureOptions:
    """The parameters that do not concern the kernel. None stands for "auto".

    If `open_ended`, the counts need be tried only until they stop gaining.
    """

    component_counts: Sequence[int]
    open_ended: bool
    covariance_type: CovarianceType
    heavy: bool
    shrinkage: float
    reg_covar: float
    fixed: UserValues
    start: UserValues
    first_dof: float
    integration: str
    n_draws: int | None
    n_init: int | None
    init_params: str
    tol: float | None
    max_iter: int
    n_threads: int
    seed: int
    report: Callable[[str, int, float], None] | None

    @property
    def typical_count(self) -> int:
        """The number of components by which the search's first sample is sized."""
        counts = self.component_counts
        return min(max(counts[0], _TYPICAL_COUNT), counts[-1]) if self.open_ended else counts[-1]

    def rng(self, purpose: int) -> np.random.Generator:
        """A stream for one purpose, which no other use of random numbers can shift."""
        return np.random.default_rng([self.seed, purpose])


def check_parameters(estimator: BaseEstimator) -> None:
    """Check the parameters that do not depend on the data."""
    check_option(estimator.covariance_type, "covariance_type", tuple(COVARIANCE_TYPES))
    check_option(estimator.tails, "tails", TAILS)
    check_option(estimator.integration, "integration", INTEGRATIONS)
    check_option(estimator.init_params, "init_params", INIT_PARAMS)
    check_number(estimator.shrinkage, "shrinkage", least=0, integer=False, also=["auto"])
    check_number(estimator.reg_covar, "reg_covar", least=0, integer=False)
    check_number(estimator.tol, "tol", least=0, integer=False, also=["auto"])
    check_number(estimator.n_init, "n_init", also=["auto"])
    check_draws(estimator.n_draws)
    check_number(estimator.max_iter, "max_iter", least=0)
    check_number(estimator.max_components, "max_components")
    check_number(estimator.verbose_interval, "verbose_interval")


def read_counts(n_components: ComponentCounts, max_components: int, rows: Rows) -> Sequence[int]:
    """The numbers of components to choose among, in increasing order."""
    if is_auto(n_components):
        filled = max(int(rows.total) // _LEAST_ROWS_PER_COMPONENT, 1)
        return range(1, min(max_components, len(rows), filled) + 1)
    given = np.atleast_1d(np.asarray(n_components, dtype=object))
    if not len(given) or not all(isinstance(count, Integral) and int(count) > 0 for count in given):
        raise ValueError(
            "n_components must be an integer that is 1 or more, several of them, or 'auto'; "
            f"got {n_components!r}."
        )
    if max(given) > max(len(rows.X), rows.total):
        raise ValueError(
            f"n_components={max(given)} needs as many samples, and X has n_samples={len(rows.X)}."
        )
    return sorted({int(count) for count in given})

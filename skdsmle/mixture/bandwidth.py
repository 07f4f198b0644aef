"""The automatic h of a mixture: wide enough to stop a collapse, and narrow beside real clusters."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from skdsmle.core.algebra import Full
from skdsmle.distributions.gaussians import Gaussians, n_monomials, normalise
from skdsmle.distributions.mixture import Mixture
from skdsmle.mixture.covariance_types import CovarianceType
from skdsmle.smoothing.kernel import Kernel, least_variance

Result = TypeVar("Result")

_FEW_ROWS = 10_000  # under this, chance alone makes components that a wider kernel must hide
BLURRED = 0.5  # a search cannot see into a component this much narrower than its kernel
_CLEAR = 3.0  # a component this many times wider than the kernel hardly feels it
_NARROWINGS = 4


@dataclass(frozen=True)
class Widths:
    """Least variances, with rounding, as multiples of h times the local covariance."""

    of_all: float
    of_clusters: float


def first_h(n_components: int, n_columns: int, n_rows: float) -> float:
    """The h at which the search begins."""
    # Among K far clusters, the closest pairs overstate the variance about K^(2/d)-fold.
    crowding = (1.5 / n_components) ** (2 / n_columns)
    return 0.03 * min(crowding, 1 if n_rows < _FEW_ROWS else 1 / 3)


def search_ridge(kind: CovarianceType, n_components: int, n_columns: int, n_rows: float) -> float:
    """The multiple of the local variances that the search adds to its kernel.

    With under three rows per column for each covariance, partitions that chance makes flat have a
    higher likelihood than far clusters. A wide, uncorrelated kernel takes that advantage away.
    """
    if kind.shape != "full" or n_components == 1:
        return 0.0
    crowding = (1 if kind.tied else n_components) * n_columns / n_rows
    return 2 * min(crowding, 1.0) if crowding > 1 / 3 else 0.0


def variance_floors(weights: np.ndarray, kind: CovarianceType, n_rows: float) -> np.ndarray:
    """Each component's `least_variance`."""
    return least_variance(n_rows * (np.ones_like(weights) if kind.tied else weights))


def measure_widths(
    mixture: Mixture, algebra: Full, kernel: Kernel, unrounded: np.ndarray, n_rows: float
) -> Widths:
    """Measure a smoothed mixture, fitted to `n_rows` rows, against the covariance `unrounded`."""
    covariances = kernel.unwhiten_covariance(mixture.covariances)
    relative = replace(kernel, covariance=unrounded).whiten_covariance(covariances)
    widths = algebra.eigenvalues(relative).min(axis=-1) - 1
    # What a component owns of the density at its own mean tells a cluster from a ripple.
    gaussians = Gaussians.factor(mixture, algebra)
    ownership = gaussians.log_terms(gaussians.deviations(mixture.means.T))
    normalise(ownership)
    counts = mixture.weights * np.diag(ownership) * n_rows
    # The more rows there are, the more of them can lie close together by chance.
    n_columns = 1 if algebra.diagonal else len(unrounded)
    chance = n_monomials(algebra, len(unrounded)) * max(np.log10(n_rows) - 3, 0)
    is_cluster = counts >= 15 + 3 * n_columns + chance
    return Widths(widths.min(), widths.min(initial=np.inf, where=is_cluster))


def narrowed(
    h: float, least: float, attempt: Callable[[float], tuple[Result, Widths]]
) -> tuple[Result, Widths]:
    """Lower `h` until every well-filled component has at least the width `least`."""
    first = result, widths = attempt(h)
    for _ in range(_NARROWINGS):
        if widths.of_clusters >= least:
            break
        h *= max(widths.of_clusters / (4 * least), 0.01)
        result, widths = attempt(h)
    # A component that is flat under every kernel is a collapse, which the first one prevents.
    return (result, widths) if widths.of_clusters >= least else first


def settled(
    h: float, widths: Widths, n_rows: float, attempt: Callable[[float], tuple[Result, Widths]]
) -> Result:
    """Finish a fit that was found at `h`, where its components had these `widths`."""
    if widths.of_clusters < BLURRED:
        return attempt(h)[0]
    if n_rows < _FEW_ROWS and widths.of_all >= BLURRED:
        # Nothing is collapsing, so the fit may come closer to ordinary maximum likelihood.
        result, closer = attempt(h / 10)
        if closer.of_all >= _CLEAR:
            return result
    if widths.of_clusters < 2 * _CLEAR:
        h *= widths.of_clusters / (4 * _CLEAR)
    return narrowed(h, _CLEAR, attempt)[0]

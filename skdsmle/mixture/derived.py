"""The mixtures that follow from a fitted one: given some of its columns, or along one."""

import numpy as np

from skdsmle.core.floats import TINY
from skdsmle.distributions.gaussians import Gaussians, normalise
from skdsmle.distributions.measurements import Measurements
from skdsmle.distributions.mixture import Mixture
from skdsmle.distributions.univariate import UnivariateMixture


def conditioned(normals: Mixture, row: np.ndarray) -> Mixture:
    """The distribution of the columns in which `row` is NaN, given its other values."""
    normals = Mixture(np.maximum(normals.weights, TINY), normals.means, normals.covariances)
    with np.errstate(over="ignore", invalid="ignore"):
        gaussians = Gaussians.factor(normals, normals.algebra)
        posterior = Measurements.exact(row[None]).posterior(gaussians)
    if not np.isfinite(weights := posterior.log_terms).all():
        raise ValueError("values are so far from the fit that their density overflows.")
    normalise(weights)
    covariances = posterior.summed_covariances(np.ones_like(weights))
    given = Mixture(weights[:, 0], normals.means + posterior.shifts[..., 0], covariances)
    return given.marginal(np.flatnonzero(np.isnan(row)))


def along(normals: Mixture, column: int) -> UnivariateMixture:
    variances = normals.algebra.variances(normals.covariances)
    return UnivariateMixture.of(normals.weights, normals.means[:, column], variances[:, column])

"""The local Laplace objective (Seo 2007, section 5.2), for any model that is a sum of terms."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp


@dataclass(frozen=True)
class Laplace:
    """The objective at each point, and its derivatives by the arguments of `local_laplace`."""

    value: np.ndarray
    by_log_terms: np.ndarray
    by_gradients: np.ndarray
    by_laplacians: np.ndarray


def local_laplace(log_terms: np.ndarray, gradients: np.ndarray, laplacians: np.ndarray) -> Laplace:
    """Approximate the kernel's average of log m by log m + (its Laplacian) / 2.

    The smoothed model is m = sum of exp(`log_terms`), in whitened coordinates. `log_terms` and
    their `laplacians` have shape (..., terms, points), and their `gradients` in the point
    (..., terms, columns, points). The approximation is exact for one Gaussian term.
    """
    log_density = logsumexp(log_terms, axis=-2, keepdims=True)
    shares = np.exp(log_terms - log_density)
    deviations = gradients - (shares[..., None, :] * gradients).sum(axis=-3, keepdims=True)
    curvatures = (laplacians + (deviations**2).sum(axis=-2)) / 2
    correction = (shares * curvatures).sum(axis=-2, keepdims=True)
    return Laplace(
        value=(log_density + correction)[..., 0, :],
        by_log_terms=shares * (1 + curvatures - correction),
        by_gradients=shares[..., None, :] * deviations,
        by_laplacians=shares / 2,
    )

"""How a new row sees a support point.

A fit resolves the true distribution only down to the kernel. So in predictions the kernel weights
support points by their indices, and an error smaller than the kernel is raised to it. A row that
has no error therefore keeps its value, and has a finite density.
"""

import numpy as np

from skdsmle.core.stacks import congruent

_RESOLUTION = 2.0  # in kernel variances: atoms lie too far apart for the kernel alone to join them
_LEAST_VARIANCE = 1e-12  # with neither kernel nor error, it keeps a density finite


def blurred_errors(errors: np.ndarray, smoothing: np.ndarray, n_noisy: int) -> np.ndarray:
    """Return the covariance of each reduced row about a support point."""
    if not smoothing.any():
        return errors + _LEAST_VARIANCE * np.eye(len(errors))[..., None]
    noisy = slice(n_noisy)
    given_indices = np.linalg.inv(np.linalg.inv(smoothing)[noisy, noisy])
    root = np.linalg.cholesky(given_indices)
    relative = congruent(errors[noisy, noisy], np.linalg.inv(root))
    if n_noisy == 1:
        excess = np.maximum(relative, _RESOLUTION) - 1
    else:
        eigenvalues, axes = np.linalg.eigh(relative.T)
        excess = (axes * (np.maximum(eigenvalues, _RESOLUTION) - 1)[:, None] @ axes.mT).T
    blurred = np.repeat(smoothing[..., None], errors.shape[2], axis=2)
    blurred[noisy, noisy] += congruent(excess, root)
    return blurred

"""The automatic h of a mixture: narrow beside every component, and no narrower than it need be."""

from dataclasses import replace

import numpy as np

from skdsmle.distributions.mixture import Mixture
from skdsmle.mixture.covariance_types import CovarianceType
from skdsmle.smoothing.kernel import Kernel, least_variance

GRID_COLUMNS = 2  # up to which `make_nodes` bins the rows, in cells that grow with the kernel
_GRID_H, _DRAWS_H = 0.01, 0.001
BLURRED = 1.0  # a search cannot see into a component that is narrower than its kernel
CLEAR = 10.0  # a component this many times wider than the kernel hardly feels it
TOLERABLE = 3.0  # under this width, a finished fit is worth repeating under a narrower kernel
MOST_NARROWINGS = 4
_STEPS_PER_OCTAVE = 8  # h moves in steps, so that the last digits of a search do not move it
_STEEPEST_NARROWING = 1e-3  # a width under this share of the kernel's cannot be measured


def first_h(n_columns: int) -> float:
    """The h at which the search begins."""
    return _GRID_H if n_columns <= GRID_COLUMNS else _DRAWS_H


def narrowed(h: float, width: float) -> float:
    """The h under which a component that is `width` times as wide as this kernel stands clear."""
    octaves = np.log2(np.clip(width / CLEAR, _STEEPEST_NARROWING, 1))
    return h * float(2 ** (np.round(octaves * _STEPS_PER_OCTAVE) / _STEPS_PER_OCTAVE))


def least_width(mixture: Mixture, kernel: Kernel, unrounded: np.ndarray) -> float:
    """The least variance of a smoothed mixture, with rounding, over the `unrounded` kernel's."""
    covariances = kernel.unwhiten_covariance(mixture.covariances)
    relative = replace(kernel, covariance=unrounded).whiten_covariance(covariances)
    return float(mixture.algebra.eigenvalues(relative).min() - 1)


def variance_floors(weights: np.ndarray, kind: CovarianceType, n_rows: float) -> np.ndarray:
    """Each component's `least_variance`."""
    return least_variance(n_rows * (np.ones_like(weights) if kind.tied else weights))

"""Rules for the mean of a function of standard normal variables."""

from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
from scipy.special import ndtri, roots_hermitenorm

from skdsmle.smoothing.sobol import sobol_levels

_TENSOR_SIZES = {1: 7, 2: 5}  # points along each axis
_REACH = 5.5  # of evenly spaced points, in sds; the sixth moment beyond it is 0.001
_FINE_SIZES = {1: 37, 2: 128}
_MOST_FINE = 256


@dataclass(frozen=True)
class NormalRule:
    """Points, as columns, and weights that sum to 1.

    Integrated by parts, it gives a function's derivatives up to `n_orders`.
    """

    points: np.ndarray
    weights: np.ndarray
    n_orders: int

    def __len__(self) -> int:
        return len(self.weights)


def hermite_rule(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Hermite points, and weights that sum to 1."""
    points, weights = roots_hermitenorm(size)
    return points, weights / weights.sum()


def smooth_rule(n_columns: int) -> NormalRule:
    """Few points, exact for polynomials of degree 5 at least. Some weights may be negative."""
    if n_columns in _TENSOR_SIZES:
        points, weights = hermite_rule(_TENSOR_SIZES[n_columns])
        places = np.array(list(product(range(len(points)), repeat=n_columns))).T
        return NormalRule(points[places], weights[places].prod(axis=0), 2)
    # The fully symmetric rule: the centre, a pair on each axis, and four in each plane.
    axes = np.sqrt(3) * np.eye(n_columns)
    diagonals = [one + sign * other for one, other in combinations(axes, 2) for sign in (-1, 1)]
    half = np.vstack([axes, diagonals])
    weights = np.r_[np.full(n_columns, (4 - n_columns) / 18), np.full(len(diagonals), 1 / 36)]
    points = np.vstack([0 * axes[0], half, -half]).T
    return NormalRule(points, np.r_[1 - 2 * weights.sum(), weights, weights], 1)


def fine_rule(n_columns: int, size: int | None = None) -> NormalRule:
    """Many points, for a function with steps or kinks."""
    size = size or _FINE_SIZES.get(n_columns, _MOST_FINE)
    if n_columns == 1:
        # A spacing of 1 is the widest at which the sum still has a normal's moments.
        points = np.linspace(-_REACH, _REACH, max(size, int(2 * _REACH) + 1))
        weights = np.exp(-(points**2) / 2)
        return NormalRule(points[None], weights / weights.sum(), 2)
    half = ndtri(sobol_levels(n_columns, max(size / 2, 2 * n_columns))).T
    half = np.linalg.solve(np.linalg.cholesky(half @ half.T / half.shape[1]), half)
    return NormalRule(np.hstack([half, -half]), np.full(2 * half.shape[1], 0.5 / half.shape[1]), 1)

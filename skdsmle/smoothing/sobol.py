"""Evenly spread points, for integrals over a model."""

import numpy as np
from scipy.stats import qmc


def sobol_levels(n_columns: int, size: float, seed: int = 0) -> np.ndarray:
    """At least `size` evenly spread points strictly inside the unit cube, one to a row."""
    return qmc.Sobol(n_columns, rng=seed).random_base2(int(np.ceil(np.log2(size)))) + 2.0**-31

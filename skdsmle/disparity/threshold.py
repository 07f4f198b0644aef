"""The log density under which a row is flagged as an outlier."""

import numpy as np

from skdsmle.core.rows import Rows
from skdsmle.distributions.normal import Normal
from skdsmle.distributions.product import Product

_TAIL = 0.025  # the share of the fitted distribution that is flagged
_RIM = 0.005  # the least share of the rows that is flagged
_RIM_ROWS = 10_000  # enough to put 50 rows beyond the rim
_NO_DENSITY = -1e300  # rows outside the support have no density, and must still fall below this


def share_threshold(density: Normal | Product, rows: Rows, share: float) -> float:
    """Flag this share of the rows."""
    log_densities = density.log_density(rows.values())
    # The margin keeps a share that is a whole number of rows from rounding down.
    lowest = np.quantile(log_densities, share + 1e-9, weights=rows.weights, method="inverted_cdf")
    return max(float(lowest), _NO_DENSITY)


def automatic_threshold(density: Normal | Product, rows: Rows) -> float:
    """Flag the distribution's tail, or the rows' own rim if they stop well short of that."""
    level = density.level(_TAIL)
    if rows.total < 1 / _RIM:
        return level
    return max(level, share_threshold(density, rows.thinned(_RIM_ROWS), _RIM))

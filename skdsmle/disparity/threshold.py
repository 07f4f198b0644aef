"""The log density under which a row is flagged as an outlier."""

import numpy as np

from skdsmle.core.rows import Rows
from skdsmle.distributions.normal import Normal
from skdsmle.distributions.product import Product

TAIL = 0.025  # the share of the fitted distribution that is flagged
_RIM = 0.005  # the least share of the rows that is flagged
_RIM_ROWS = 10_000  # enough to put 50 rows beyond the rim
_ROWS_PER_COLUMN = 50  # with fewer, the training rows lie well inside new ones
_NO_DENSITY = -1e300  # rows outside the support have no density, and must still fall below this


def share_threshold(log_densities: np.ndarray, weights: np.ndarray, share: float) -> float:
    """Flag this share of the rows."""
    # The margin keeps a share that is a whole number of rows from rounding down.
    lowest = np.quantile(log_densities, share + 1e-9, weights=weights, method="inverted_cdf")
    return max(float(lowest), _NO_DENSITY)


def automatic_threshold(density: Normal | Product, rows: Rows, n_trusted: float) -> float:
    """Flag the tail of new rows, or the training rows' own rim if they stop well short of that."""
    level = density.level(TAIL, n_trusted) if isinstance(density, Normal) else density.level(TAIL)
    if rows.total < max(1 / _RIM, _ROWS_PER_COLUMN * rows.X.shape[1]):
        return level
    rows = rows.thinned(_RIM_ROWS)
    return max(level, share_threshold(density.log_density(rows.values()), rows.weights, _RIM))

"""Signs that an earlier step of a pipeline has undone the error model."""

import numpy as np

from skdsmle.core.reporting import warn
from skdsmle.measurement_error.sources import Sources


def warn_of_scaling(sources: Sources, X: np.ndarray, weights: np.ndarray) -> None:
    """An absolute variance is rarely meant for a column that was standardised."""
    values, total = X[:, sources.absolute], weights.sum()
    means = weights @ values / total
    squares = weights @ (values - means) ** 2
    is_unit = np.isclose(squares, total, rtol=1e-6) | np.isclose(squares, total - 1, rtol=1e-6)
    scaled = np.array(sources.absolute, dtype=int)[is_unit & (np.abs(means) < 1e-6)]
    if len(scaled):
        warn(
            f"The columns {[sources.names[column] for column in scaled]} are standardised, and "
            "error_variance is read in those units. If it is meant for the raw ones, give "
            "reliability instead, or remove the scaler."
        )


def warn_of_imputation(sources: Sources, X: np.ndarray) -> None:
    """An imputer leaves one value in many rows, whatever their other replicates say."""
    for group in sources.replicates.values():
        disagreeing = X[np.nanmax(X[:, group], axis=1) > np.nanmin(X[:, group], axis=1)]
        for column in group:
            if np.isnan(X[:, column]).any() or not len(disagreeing):
                continue
            levels, counts = np.unique(disagreeing[:, column], return_counts=True)
            runner_up = np.sort(np.r_[1, counts])[-2]
            if counts.max() > 1.5 * runner_up + 4 * np.sqrt(runner_up) and len(levels) > 4:
                warn(
                    f"The replicate column {sources.names[column]!r} holds "
                    f"{levels[counts.argmax()]:.6g} in {counts.max()} rows. If an imputer filled "
                    "those in, the error variance is overstated: leave the gaps as NaN."
                )

"""Spectral degrees of freedom (Seo 2007, sections 1.3.2 and 4.2)."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from skdsmle.core.columns import check_spread, find_columns
from skdsmle.core.header import Header
from skdsmle.core.parameters import check_number
from skdsmle.core.reading import read_table
from skdsmle.core.rows import Rows, slices
from skdsmle.core.weights import Weights
from skdsmle.smoothing.kernel import Kernel, Scale

EXACT_ROWS = 4096  # whose pairs take a few hundredths of a second
FITTED_ROWS = 1024  # for `sdof_`, which must cost little beside a fit
_SURPLUS = 8  # evenly spaced rows for each that is then picked at random


def spectral_dof(
    X: ArrayLike,
    h: float,
    *,
    kernel_scale: str | ArrayLike = "auto",
    sample_weight: ArrayLike | None = None,
    weight_type: str = "auto",
) -> float:
    """Estimate how many cells of a chi-square test the kernel is equivalent to.

    With K the Gaussian kernel of covariance 2H, centred on the data, the estimate is the squared
    mean of K(x_i, x_i) over the mean of K(x_i, x_j)^2 for i != j. It is exact up to 4,096
    distinct rows, and uses that many beyond.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    h : float
        The multiple of the scale matrix that gives H. At 0 the result is infinite.
    kernel_scale : "auto", "covariance", float or array-like, default="auto"
        The scale matrix, as in `DSMixture`.
    sample_weight : array-like of shape (n_samples,), optional
    weight_type : {"auto", "frequency", "sampling"}, default="auto"
        As in `DSMixture`.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(2000, 1))
    >>> round(spectral_dof(X, 0.125, kernel_scale=1.0), 1)
    4.2
    """
    check_number(h, "h", least=0, integer=False)
    data = read_table(X)
    rows = Weights.read(sample_weight, len(data), weight_type).distinct(data)[0]
    header = Header.of(X, data.shape[1])
    names, kernel_scale = header.names, header.aligned(kernel_scale, "kernel_scale", square=True)
    check_spread(rows, names)
    scale = Scale.from_rows(rows, find_columns(rows), names)
    return kernel_dof(rows, scale.kernel_or_none(h, kernel_scale))


def kernel_dof(rows: Rows, kernel: Kernel | None, max_rows: int = EXACT_ROWS) -> float:
    """Compute `spectral_dof` for a given kernel, from at most `max_rows` distinct rows."""
    if kernel is None:
        return np.inf
    if len(rows) > max_rows:
        # Evenly spaced rows have too few close pairs, so the last picks are made at random.
        rows = rows.thinned(_SURPLUS * max_rows)
        order = np.random.default_rng(0).permutation(len(rows))
        rows = replace(rows, index=rows.index[order], weights=rows.weights[order]).thinned(max_rows)
    points = np.ascontiguousarray(kernel.whiten_rows(rows).T)
    shares = rows.weights / rows.total
    # Centring ignores a constant, and K - 1 keeps its digits when the kernel is wide.
    row_means, mean_square = np.zeros(len(rows)), 0.0
    for block in slices(len(rows), 2 * len(rows)):
        # Each block meets itself and the rows after it, which stand for the rows before it too.
        own, later = shares[block], shares[block.start :].copy()
        later[: len(own)] /= 2
        similarity = cdist(points[block], points[block.start :], "sqeuclidean")
        np.expm1(np.multiply(similarity, -0.25, out=similarity), out=similarity)
        row_means[block] += similarity @ later
        row_means[block.start :] += own @ similarity * (later / shares[block.start :])
        mean_square += 2 * own @ np.square(similarity, out=similarity) @ later
    mean = shares @ row_means
    diagonal = mean - 2 * row_means
    centred_square = mean_square - 2 * shares @ row_means**2 + mean**2
    # The share of all pairs in which one copy of a row meets itself.
    self_pairs = shares * np.minimum(rows.weights, 1) / rows.total
    off_diagonal = (centred_square - self_pairs @ diagonal**2) / (1 - self_pairs.sum())
    return float((shares @ diagonal) ** 2 / off_diagonal) if off_diagonal > 0 else np.inf

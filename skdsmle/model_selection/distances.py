"""The quadratic distance between distributions (Seo 2007, 1.3 and 4.2.1)."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from scipy.special import ndtri
from sklearn.base import BaseEstimator

from skdsmle.core.algebra import log_determinant
from skdsmle.core.columns import check_spread, find_columns
from skdsmle.core.header import Header
from skdsmle.core.parameters import check_number, is_auto
from skdsmle.core.reading import read_table
from skdsmle.core.rows import Rows, slices
from skdsmle.distributions.discrete import Discrete
from skdsmle.distributions.mixture import Mixture
from skdsmle.distributions.normal import normal_log_density, squared_distances
from skdsmle.model_selection.densities import characteristic, density_of
from skdsmle.model_selection.pipelines import unwrap
from skdsmle.smoothing.cells import cell_labels, centroids
from skdsmle.smoothing.kernel import Scale
from skdsmle.smoothing.sobol import sobol_levels

H_PER_COLUMN = 0.08  # keeps a few degrees of freedom in one column, and the kernel useful in many
_EXACT_ROWS = 8192  # their pairs take about as long as the frequencies do
_N_FREQUENCIES = 2048
_CELL_WIDTH = 1.0  # in kernel sds; merging then errs by less than a million rows' sampling does


def quadratic_distance(
    X: ArrayLike,
    other: ArrayLike | BaseEstimator,
    h: float | str = "auto",
    *,
    kernel_scale: str | ArrayLike = "auto",
) -> float:
    """Return the integrated squared difference of two distributions, smoothed by one kernel.

    It is exact for samples of up to 8,192 distinct rows, and for normals and their mixtures.
    Past that, 2,048 evenly spread frequencies stand for the kernel, and near rows are merged.
    Other families stand as 8,192
    evenly spread points.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    other : array-like or fitted estimator
        A second sample, whose columns are matched by label if both are frames, or
        a fitted density of this package.
    h : float or "auto", default="auto"
        The kernel's covariance is `h` times the scale matrix of `X`. "auto" is 0.08 local
        covariances for each column.
    kernel_scale : "auto", "covariance", float or array-like, default="auto"

    Examples
    --------
    >>> round(quadratic_distance([[0.0], [1.0]], [[0.0], [1.0]]), 10)
    0.0
    """
    check_number(h, "h", least=0, integer=False, also=["auto"])
    if h == 0:
        raise ValueError("h must be positive: a sample has no density without a kernel.")
    if hasattr(other, "fit"):
        fitted, X = unwrap(other, X)
        theirs, data = density_of(fitted).distribution, fitted.read_rows(X)
        header = Header.of(X, data.shape[1])
    else:
        data, sample = read_table(X), read_table(other, "other")
        header = Header.of(X, data.shape[1])
        if sample.shape[1] != data.shape[1]:
            raise ValueError(f"X has {data.shape[1]} columns, but other has {sample.shape[1]}.")
        sample = read_table(header.aligned(other, "other"), "other")
        theirs = _points(Rows.from_array(np.ascontiguousarray(sample)))
    rows, names = Rows.from_array(np.ascontiguousarray(data)), header.names
    kernel_scale = header.aligned(kernel_scale, "kernel_scale", square=True)
    check_spread(rows, names)
    columns = find_columns(rows, drop_constant=False, drop_collinear=False)
    scale = Scale.from_rows(rows, columns, names)
    size = scale.equivalent_h(H_PER_COLUMN * len(names), kernel_scale) if is_auto(h) else float(h)
    kernel = scale.kernel(size, kernel_scale)
    whitener = kernel.whiten(columns.origin + np.diag(np.diag(kernel.root))) / np.diag(kernel.root)
    ours, theirs = (
        _points(rows).mapped(columns.origin, whitener),
        theirs.mapped(columns.origin, whitener),
    )

    if max(len(ours.weights), len(theirs.weights)) <= _EXACT_ROWS:
        distance = _overlap(ours, ours) - 2 * _overlap(ours, theirs) + _overlap(theirs, theirs)
    else:
        frequencies = kernel_frequencies(len(names), _N_FREQUENCIES, 1.0)
        gaps = _characteristic(ours, frequencies) - _characteristic(theirs, frequencies)
        distance = float(np.mean(np.abs(gaps) ** 2))
    log_peak = normal_log_density(0.0, log_determinant(2 * kernel.covariance), len(names))
    return float(max(distance, 0) * np.exp(log_peak))


def kernel_frequencies(n_columns: int, size: int, h: float) -> np.ndarray:
    """Frequencies whose mean cosine at a lag is the kernel N(0, 2 h I) over its peak."""
    return ndtri(sobol_levels(n_columns, size, seed=1)) / np.sqrt(2 * h)


def _characteristic(distribution: Mixture | Discrete, frequencies: np.ndarray) -> np.ndarray:
    """Merge whitened points in cells if that halves them, and allow for each cell's own spread."""
    if isinstance(distribution, Mixture):
        return characteristic(distribution, frequencies)
    points, labels = distribution.atoms, cell_labels(distribution.atoms / _CELL_WIDTH)
    if 2 * labels.max() > len(labels):
        return characteristic(distribution, frequencies)
    centres, weights = centroids(points, distribution.weights, labels)
    deviations = points - centres.take(labels, axis=1)
    lost = deviations * distribution.weights @ deviations.T
    excesses = np.bincount(labels, distribution.weights * (deviations**2).sum(axis=0))
    excesses -= weights * np.trace(lost)
    merged, uneven = (
        characteristic(Discrete(centres, own), frequencies) for own in [weights, excesses]
    )
    merged -= uneven * (frequencies**2).mean(axis=1) / 2
    return merged * np.exp(-np.vecdot(frequencies @ lost, frequencies) / 2)


def _points(rows: Rows) -> Discrete:
    return Discrete(rows.values().T, rows.weights / rows.total)


def _overlap(first: Mixture | Discrete, second: Mixture | Discrete) -> float:
    """The mean of exp(-|x - y|^2 / 4) over two whitened distributions."""
    if isinstance(first, Mixture):
        # A normal is its mean plus noise, and the noise may as well be on the other side.
        if isinstance(second, Discrete):
            return _overlap(second, first)
        return sum(
            weight * _overlap(Discrete(mean[:, None], np.ones(1)), second.widened(own))
            for weight, mean, own in zip(first.weights, first.means, first.covariances, strict=True)
        )
    points, total = np.ascontiguousarray(first.atoms.T), 0.0
    if isinstance(second, Discrete):
        others = np.ascontiguousarray(second.atoms.T)
        for block in slices(len(first), len(second)):
            similarities = np.exp(cdist(points[block], others, "sqeuclidean") / -4)
            total += float(first.weights[block] @ similarities @ second.weights)
        return total
    widened = second.widened(2 * np.eye(points.shape[1])).covariances
    for weight, mean, covariance in zip(second.weights, second.means, widened, strict=True):
        logs = squared_distances(points, mean, covariance) + log_determinant(covariance / 2)
        total += weight * float(first.weights @ np.exp(logs / -2))
    return total

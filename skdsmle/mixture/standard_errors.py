"""Standard errors of a mixture: the estimator's sandwich, integrated under the fitted model.

The bread is the information of the smoothed model. The meat is the variance, over a row, of the
smoothed model's score averaged over the kernel about that row.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri
from scipy.stats import qmc

from skdsmle.inference import Summary
from skdsmle.inference.sandwich import sandwich, transform_covariance
from skdsmle.mixture.gaussians import Gaussians, Mixture, normalise
from skdsmle.mixture.layout import Layout
from skdsmle.smoothing.rows import slices

MAX_PARAMETERS = 3000
_WORK = 2**30  # draws times squared parameters, where that leaves enough draws


def summarise(
    mixture: Mixture,
    layout: Layout,
    kernel_covariance: np.ndarray,
    n_rows: float,
    column_names: Sequence[str],
    alpha: float,
) -> Summary:
    """Tabulate the free parameters of a mixture that was fitted to `n_rows` rows."""
    if layout.n_parameters > MAX_PARAMETERS:
        raise ValueError(
            f"summary serves at most {MAX_PARAMETERS:,} parameters, and this mixture has "
            f"{layout.n_parameters:,}. Use fewer components, or a simpler covariance_type."
        )
    return Summary.from_covariance(
        f"DSMixture on {n_rows:g} rows",
        layout.names(column_names),
        layout.values(mixture),
        _covariance(mixture, layout, kernel_covariance, n_rows),
        layout.ranges(),
        alpha,
    )


def _covariance(
    mixture: Mixture, layout: Layout, kernel_covariance: np.ndarray, n_rows: float
) -> np.ndarray:
    algebra, kept = layout.covariance_type.algebra, layout.kept_columns
    if algebra.diagonal and kernel_covariance.ndim == 2:
        kernel_covariance = np.diag(kernel_covariance)
    entries = np.ix_(*[kept] * len(algebra.axes))
    own, kernel = (
        np.array([each[entries] for each in mixture.covariances]),
        kernel_covariance[entries],
    )
    raw = Mixture(mixture.weights, mixture.means[:, kept], own)
    smoothed = Gaussians.factor(replace(raw, covariances=own + kernel), algebra)

    bread, meat = np.zeros((2, layout.n_parameters, layout.n_parameters))
    for rows, offsets, weight in _draws(raw, kernel, layout):
        # Two independent averages over the kernel multiply to the square of the exact one.
        scores = np.array([_scores(smoothed, layout, rows + offset) for offset in offsets])
        first, second = (scores[0] + scores[1]) / 2, (scores[2] + scores[3]) / 2
        cross = first @ second.T
        meat += weight / 2 * (cross + cross.T)
        flat = np.hstack(list(scores))
        bread += weight / 4 * (flat @ flat.T)

    # The last free weight is one less the others.
    n_weights = len(layout.weights)
    weights = np.r_[np.eye(n_weights - 1), -np.ones((1, n_weights - 1))] if n_weights else np.eye(0)
    jacobian = block_diag(weights, np.eye(layout.n_parameters - weights.shape[1]))
    return transform_covariance(sandwich(bread, meat, n_rows), jacobian)


def _draws(
    mixture: Mixture, kernel: np.ndarray, layout: Layout
) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """Blocks of rows from each component, two antithetic pairs of offsets, and a row's weight."""
    algebra = layout.covariance_type.algebra
    n_components, n_columns = mixture.means.shape
    size = max(layout.n_parameters, 1)
    wanted = np.clip(_WORK / size**2 / n_components, max(12 * size / n_components, 512), 2**13)
    sobol = qmc.Sobol(3 * n_columns, rng=0).random_base2(int(np.ceil(np.log2(wanted))))
    normals = ndtri(sobol + 2.0**-31).T
    if normals.shape[1] >= 8 * len(normals):
        normals -= normals.mean(axis=1, keepdims=True)
        normals = np.linalg.solve(np.linalg.cholesky(np.cov(normals, bias=True)), normals)
    own, first, second = normals.reshape(3, n_columns, -1)
    root = algebra.root(kernel) if kernel.any() else kernel
    offsets = algebra.apply(root, np.array([first, -first, second, -second]))
    roots = algebra.root(mixture.covariances)
    for weight, mean, root in zip(mixture.weights, mixture.means, roots, strict=True):
        rows = mean[:, None] + algebra.apply(root, own)
        for block in slices(own.shape[1], -(-size // 8)):
            yield rows[:, block], offsets[..., block], weight / own.shape[1]


def _scores(gaussians: Gaussians, layout: Layout, points: np.ndarray) -> np.ndarray:
    """The gradient of the log density in the free parameters, with a column for each point."""
    algebra, kind = gaussians.algebra, layout.covariance_type
    deviations = gaussians.deviations(points)
    responsibilities = gaussians.log_terms(deviations)
    normalise(responsibilities, least=-100.0)
    by_weights = responsibilities[layout.weights] / gaussians.mixture.weights[layout.weights, None]
    pulls = algebra.apply(gaussians.precisions, deviations)
    by_means = pulls * responsibilities[:, None]

    if kind.shape == "full":
        rows, columns = layout.entries
        by_covariances = pulls[:, rows] * pulls[:, columns]
        by_covariances -= gaussians.precisions[:, rows, columns, None]
        by_covariances[:, rows == columns] /= 2
    else:
        by_covariances = (pulls**2 - gaussians.precisions[..., None]) / 2
    by_covariances *= responsibilities[:, None]
    if kind.tied or kind.shape == "spherical":
        by_covariances = by_covariances.sum(axis=0 if kind.tied else 1, keepdims=True)
    return np.vstack(
        [
            by_weights[:-1] - by_weights[-1:],
            by_means[layout.means].reshape(-1, points.shape[1]),
            by_covariances[layout.covariances].reshape(-1, points.shape[1]),
        ]
    )

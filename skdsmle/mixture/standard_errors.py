"""Standard errors of a mixture: the estimator's sandwich, integrated under the fitted model.

The bread is the information of the smoothed model. The meat is the variance, over a row, of the
smoothed model's score averaged over the kernel about that row.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri

from skdsmle.distributions.gaussians import Gaussians, normalise
from skdsmle.distributions.mixture import Mixture
from skdsmle.inference import Summary
from skdsmle.inference.sandwich import sandwich, transform_covariance
from skdsmle.inference.summary import check_variances
from skdsmle.mixture.bandwidth import variance_floors
from skdsmle.mixture.layout import Layout
from skdsmle.smoothing.nodes import Nodes, monte_carlo_nodes, sigma_point_nodes
from skdsmle.smoothing.sobol import sobol_levels

MAX_PARAMETERS = 3000
_MAX_SIGMA_COLUMNS = 15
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
    algebra, kept = layout.covariance_type.algebra, layout.kept_columns
    check_variances(algebra.variances(mixture.covariances).max(axis=0), column_names)
    if algebra.diagonal and kernel_covariance.ndim == 2:
        kernel_covariance = np.diag(kernel_covariance)
    kernel = kernel_covariance[np.ix_(*[kept] * len(algebra.axes))]
    summary = Summary.from_covariance(
        f"DSMixture on {n_rows:g} rows",
        layout.names(column_names),
        layout.values(mixture),
        _covariance(mixture.marginal(kept), layout, kernel, n_rows),
        layout.ranges(),
        alpha,
    )
    # A variance that is reported at its floor may be anything below it.
    floors = algebra.per_matrix(variance_floors(mixture.weights, layout.covariance_type, n_rows))
    at_floor = summary.estimate < 1.001 * layout.values(
        replace(mixture, covariances=floors * kernel_covariance)
    )
    summary.lower[at_floor & (np.array(layout.ranges()) == "positive")] = 0
    return summary


def _covariance(mixture: Mixture, layout: Layout, kernel: np.ndarray, n_rows: float) -> np.ndarray:
    algebra, size = layout.covariance_type.algebra, layout.n_parameters
    smoothed = Gaussians.factor(replace(mixture, covariances=mixture.covariances + kernel), algebra)
    root = algebra.root(kernel) if kernel.any() else kernel
    normals = _normals(len(mixture.weights), len(kernel), size)
    rule = _kernel_rule(normals, smoothed, kernel)

    bread, meat = np.zeros((2, size, size))
    roots = zip(
        algebra.root(mixture.covariances), algebra.root(smoothed.mixture.covariances), strict=True
    )
    for weight, mean, (own, wide) in zip(
        mixture.weights, mixture.means[..., None], roots, strict=True
    ):
        for span in rule.spans(max(2**20 // max(size, 1), 1)):
            draws, share = normals[:, span], weight / normals.shape[1]
            slopes = scores(smoothed, layout, mean + algebra.apply(wide, draws))
            bread += share * (slopes @ slopes.T)
            offsets, weights = rule.block(span)
            rows = np.tile(mean + algebra.apply(own, draws), len(weights) // draws.shape[1])
            slopes = scores(smoothed, layout, rows + algebra.apply(root, offsets)) * weights
            averages = slopes.reshape(size, len(weights) // draws.shape[1], draws.shape[1]).sum(
                axis=1
            )
            meat += share * (averages @ averages.T)

    # The last free weight is one less the others.
    n_weights = len(layout.weights)
    weights = np.r_[np.eye(n_weights - 1), -np.ones((1, n_weights - 1))] if n_weights else np.eye(0)
    jacobian = block_diag(weights, np.eye(size - weights.shape[1]))
    return transform_covariance(sandwich(bread, meat, n_rows), jacobian)


def _normals(n_components: int, n_columns: int, n_parameters: int) -> np.ndarray:
    """Standard normal Sobol points for each component, enough to fill the information matrix."""
    size = max(n_parameters, 1)
    wanted = max(min(_WORK / size**2 / n_components, 2**12), 12 * size / n_components, 512)
    normals = ndtri(sobol_levels(n_columns, wanted)).T
    normals -= normals.mean(axis=1, keepdims=True)
    return normals / normals.std(axis=1, keepdims=True)


def _kernel_rule(normals: np.ndarray, smoothed: Gaussians, kernel: np.ndarray) -> Nodes:
    """Offsets that average over the kernel about each row, with weights that sum to 1 for each."""
    algebra, rng = smoothed.algebra, np.random.default_rng(0)
    centres, ones = np.zeros_like(normals), np.ones(normals.shape[1])
    # An antithetic pair leaves noise of the kernel's share of the variance; sigma points do not.
    share = algebra.variances(algebra.product(smoothed.precisions, kernel)).max()
    if share < 0.1 or len(normals) > _MAX_SIGMA_COLUMNS:
        return monte_carlo_nodes(centres, ones, 2 if share < 0.1 else 32, rng)
    return sigma_point_nodes(centres, ones, rng)


def scores(gaussians: Gaussians, layout: Layout, points: np.ndarray) -> np.ndarray:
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

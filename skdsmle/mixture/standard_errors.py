"""Standard errors of a mixture: the estimator's sandwich, integrated under the fitted model.

The bread is the information of the smoothed model. The meat is the variance, over a row, of the
smoothed model's score averaged over the kernel about that row.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri

from skdsmle.core.rows import Rows, slices
from skdsmle.core.weights import Weights
from skdsmle.distributions.gaussians import Gaussians, normalise
from skdsmle.distributions.mixture import Mixture
from skdsmle.inference import Summary
from skdsmle.inference.sandwich import (
    influence_covariance,
    matched_to_model,
    sandwich,
    transform_covariance,
)
from skdsmle.inference.summary import check_variances
from skdsmle.mixture.bandwidth import variance_floors
from skdsmle.mixture.layout import Layout
from skdsmle.smoothing.nodes import Nodes, monte_carlo_nodes, sigma_point_nodes
from skdsmle.smoothing.sobol import sobol_levels

MAX_PARAMETERS = 3000
_MAX_SIGMA_COLUMNS = 15
_WORK = 2**30  # draws times squared parameters, where that leaves enough draws
_LEAST_SAMPLED = 10_000  # rows, which give a design effect to a few percent


def summarise(
    mixture: Mixture,
    layout: Layout,
    kernel_covariance: np.ndarray,
    n_rows: float,
    covariance: np.ndarray | None,
    title: str,
    column_names: Sequence[str],
    alpha: float,
) -> Summary:
    """Tabulate the free parameters of a mixture that was fitted to `n_rows` rows.

    Without a `covariance`, they get that of so many rows from the mixture itself.
    """
    if layout.n_parameters > MAX_PARAMETERS:
        raise ValueError(
            f"summary serves at most {MAX_PARAMETERS:,} parameters, and this mixture has "
            f"{layout.n_parameters:,}. Use fewer components, or a simpler covariance_type."
        )
    algebra = layout.covariance_type.algebra
    check_variances(algebra.variances(mixture.covariances).max(axis=0), column_names)
    kernel_covariance = _as_stored(kernel_covariance, layout)
    if covariance is None:
        covariance = _covariance(mixture, layout, kernel_covariance, n_rows)
    summary = Summary.from_covariance(
        title,
        layout.names(column_names),
        layout.values(mixture),
        covariance.copy(),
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


def sampling_covariance(
    mixture: Mixture, layout: Layout, kernel_covariance: np.ndarray, rows: Rows, weights: Weights
) -> np.ndarray | None:
    """The sandwich with the rows' design effects, as sampling weights may depend on the values."""
    if layout.n_parameters > MAX_PARAMETERS:
        return None
    kernel = _as_stored(kernel_covariance, layout)
    with np.errstate(over="ignore", invalid="ignore"):  # `summarise` names a column so extreme
        return _covariance(mixture, layout, kernel, weights.total, (rows, weights))


def _as_stored(kernel_covariance: np.ndarray, layout: Layout) -> np.ndarray:
    is_diagonal = layout.covariance_type.algebra.diagonal and kernel_covariance.ndim == 2
    return np.diag(kernel_covariance) if is_diagonal else kernel_covariance


def _covariance(
    mixture: Mixture,
    layout: Layout,
    kernel: np.ndarray,
    n_rows: float,
    sample: tuple[Rows, Weights] | None = None,
) -> np.ndarray:
    algebra, size, kept = layout.covariance_type.algebra, layout.n_parameters, layout.kept_columns
    mixture, kernel = mixture.marginal(kept), kernel[np.ix_(*[kept] * len(algebra.axes))]
    smoothed = Gaussians.factor(replace(mixture, covariances=mixture.covariances + kernel), algebra)
    normals = _normals(len(mixture.weights), len(kernel), size)

    def about_means(covariances: np.ndarray) -> np.ndarray:
        points = mixture.means[..., None] + algebra.apply(algebra.root(covariances), normals)
        return np.hstack(list(points))

    shares = np.repeat(mixture.weights / normals.shape[1], normals.shape[1])
    points, bread = about_means(smoothed.mixture.covariances), np.zeros((size, size))
    for block in slices(len(shares), max(size // 16, 1)):
        slopes = scores(smoothed, layout, points[:, block])
        bread += slopes * shares[block] @ slopes.T
    # The last free weight is one less the others.
    n_weights = len(layout.weights)
    summed = np.r_[np.eye(n_weights - 1), -np.ones((1, n_weights - 1))] if n_weights else np.eye(0)
    jacobian = block_diag(summed, np.eye(size - summed.shape[1]))

    def under(points: np.ndarray, weights: Weights) -> np.ndarray:
        meat = _meat(smoothed, layout, kernel, points, weights) / n_rows
        return transform_covariance(sandwich(bread, meat, n_rows), jacobian)

    modelled = under(about_means(mixture.covariances), Weights.frequencies(n_rows * shares))
    if sample is None:
        return modelled
    picks, weights = sample[1].thinned(max(len(shares), _LEAST_SAMPLED))
    points = sample[0].values().T[kept][:, picks]
    as_frequencies = under(points, Weights.frequencies(weights.values))
    return matched_to_model(under(points, weights), np.diag(as_frequencies), np.diag(modelled))


def _meat(
    smoothed: Gaussians, layout: Layout, kernel: np.ndarray, points: np.ndarray, weights: Weights
) -> np.ndarray:
    """The covariance of the rows' total score, each averaged over the kernel about its row."""
    algebra, size = smoothed.algebra, layout.n_parameters
    root = algebra.root(kernel) if kernel.any() else kernel
    rule, meat = _kernel_rule(points, smoothed, kernel), np.zeros((size, size))
    for span in rule.spans(max(2**20 // max(size, 1), 1)):
        rows, (offsets, shares) = points[:, span], rule.block(span)
        n_nodes = len(shares) // rows.shape[1]
        slopes = scores(smoothed, layout, np.tile(rows, n_nodes) + algebra.apply(root, offsets))
        averages = (slopes * shares).reshape(size, n_nodes, rows.shape[1]).sum(axis=1)
        meat += influence_covariance(averages, weights[span])
    return meat


def _normals(n_components: int, n_columns: int, n_parameters: int) -> np.ndarray:
    """Standard normal Sobol points for each component, enough to fill the information matrix."""
    size = max(n_parameters, 1)
    wanted = max(min(_WORK / size**2 / n_components, 2**12), 12 * size / n_components, 512)
    normals = ndtri(sobol_levels(n_columns, wanted)).T
    normals -= normals.mean(axis=1, keepdims=True)
    return normals / normals.std(axis=1, keepdims=True)


def _kernel_rule(points: np.ndarray, smoothed: Gaussians, kernel: np.ndarray) -> Nodes:
    """Offsets that average over the kernel about each row, with weights that sum to 1 for each."""
    algebra, rng = smoothed.algebra, np.random.default_rng(0)
    centres, ones = np.zeros_like(points), np.ones(points.shape[1])
    # An antithetic pair leaves noise of the kernel's share of the variance; sigma points do not.
    share = algebra.variances(algebra.product(smoothed.precisions, kernel)).max()
    if share < 0.1 or len(points) > _MAX_SIGMA_COLUMNS:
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

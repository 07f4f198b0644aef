"""Nodes for the deconvolution, each with the covariance of its smoothed error."""

import numpy as np

from skdsmle.core.rows import systematic_sample
from skdsmle.core.stacks import invert, of_rows, times
from skdsmle.measurement_error.observed import ObservedRows
from skdsmle.smoothing.cells import cell_labels, centroids
from skdsmle.smoothing.kernel import Kernel
from skdsmle.smoothing.nodes import make_nodes, nodes_about
from skdsmle.solvers.npmle.gradient_function import NodeLikelihood

_NEGLIGIBLE = 5e-5  # of a light row or node: the grid's fringe moves no fit, but draws atoms
_FEW_NODES = 3000  # more than these are merged
_MOST_NODES = 8000  # and more than these are sampled
# In smoothed errors' sds, by the number of columns. Finer cells would merge next to nothing.
_CELL_WIDTHS = {1: [1 / 16, 1 / 8, 1 / 4, 1 / 2], 2: [1 / 4, 1 / 2, 1]}
_WIDE_CELLS = [1 / 2, 1]  # in more columns
_LOG_VARIANCE_STEP = 0.4  # per unit of cell width


def smoothed_likelihood(
    sample: ObservedRows,
    kernel: Kernel | None,
    rng: np.random.Generator,
    integration: str,
    n_draws: int | None,
) -> NodeLikelihood:
    """Smooth the reduced rows, and add the kernel to their errors."""
    points, frequencies, errors = sample.points, sample.weights, sample.errors
    weights = frequencies / frequencies.sum()
    if kernel is None:
        return _few(points, weights, errors, rng)
    whitened, size = kernel.whiten(points.T), kernel.relative_size
    if errors.shape[2] == 1:
        nodes = make_nodes(whitened, frequencies, size, rng, integration, n_draws)
    elif integration == "grid":
        raise ValueError("integration='grid' needs one error variance for all rows. Use 'auto'.")
    else:
        nodes = nodes_about(whitened, weights, size, rng, integration, n_draws)
        errors = errors[..., nodes.owners()]
    whitened, shares = nodes.arrays()
    felt = shares > _NEGLIGIBLE * min(weights.min(), 1 / max(len(shares), _MOST_NODES))
    smoothed = of_rows(errors, felt) + kernel.covariance[..., None]
    return _few(
        kernel.unwhiten(whitened[:, felt]).T, shares[felt] / shares[felt].sum(), smoothed, rng
    )


def _few(
    points: np.ndarray, weights: np.ndarray, covariances: np.ndarray, rng: np.random.Generator
) -> NodeLikelihood:
    """Merge nodes in ever wider cells until few are left, and sample them if that fails."""
    for width in _CELL_WIDTHS.get(len(points), _WIDE_CELLS):
        if len(weights) > _FEW_NODES:
            points, weights, covariances = _merged(points, weights, covariances, width)
    if len(weights) > _MOST_NODES:
        order = rng.permutation(len(weights))
        picks, counts = systematic_sample(np.cumsum(weights[order]), _MOST_NODES)
        points, weights = points[:, order[picks]], counts / counts.sum()
        covariances = of_rows(covariances, order[picks])
    return NodeLikelihood(points, weights, invert(covariances)[0])


def _merged(
    points: np.ndarray, weights: np.ndarray, covariances: np.ndarray, width: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Merge nodes that are near and have like covariances.

    The centroids have less spread than the nodes had, so the covariances lose as much.
    """
    n_columns, classes = len(points), np.zeros(len(weights), dtype=np.intp)
    if covariances.shape[2] > 1:
        log_variances = np.log(np.einsum("aai->ai", covariances))
        classes = cell_labels(log_variances / (_LOG_VARIANCE_STEP * width))
        flat = centroids(covariances.reshape(n_columns**2, -1), weights, classes)[0]
        covariances = flat.reshape(n_columns, n_columns, -1)
    roots = np.linalg.cholesky(covariances.T)
    whitened = times(of_rows(np.linalg.inv(roots).transpose(1, 2, 0), classes), points)
    labels = cell_labels(np.vstack([whitened / width, classes]))
    whitened -= centroids(whitened, weights, labels)[0].take(labels, axis=1)
    retained = np.eye(n_columns) - whitened * weights @ whitened.T
    points, weights = centroids(points, weights, labels)
    class_of_cell = np.empty(len(weights), dtype=np.intp)
    class_of_cell[labels] = classes
    return points, weights, of_rows((roots @ retained @ roots.mT).T, class_of_cell)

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
from skdsmle.distributions.gaussians import Gaussians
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
from skdsmle.mixture.ridges import Ridges, bent_weights
from skdsmle.mixture.scores import scores
from skdsmle.mixture.tails import expanded
from skdsmle.smoothing.nodes import Nodes, monte_carlo_nodes, sigma_point_nodes
from skdsmle.smoothing.sobol import sobol_levels

MAX_PARAMETERS = 3000
_MAX_SIGMA_COLUMNS = 15
_WORK = 2**30  # draws times squared parameters, where that leaves enough draws
_RIDGE_WORK = 2**15  # the same along a ridge, where the information only steers
_MOST_RIDGE_WORK = 2e5  # ridges times squared parameters, which take a few seconds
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
    _widen_along_ridges(summary, mixture, layout, kernel_covariance, n_rows)
    # A variance that is reported at its floor may be anything below it.
    floors = algebra.per_matrix(variance_floors(mixture.weights, layout.covariance_type, n_rows))
    at_floor = summary.estimate < 1.001 * layout.values(
        replace(mixture, covariances=floors * kernel_covariance)
    )
    summary.lower[at_floor & (np.array(layout.ranges()) == "positive")] = 0
    return summary


def _widen_along_ridges(
    summary: Summary, mixture: Mixture, layout: Layout, kernel: np.ndarray, n_rows: float
) -> None:
    n_weights, size = len(layout.weights), layout.n_parameters
    bent = bent_weights(summary.estimate[:n_weights], summary.std_error[:n_weights] ** 2, n_rows)
    if not len(bent) or len(bent) * size**2 > _MOST_RIDGE_WORK:
        return
    mixture, kernel = _on_kept(mixture, kernel, layout)
    layout = replace(layout, kept_columns=np.arange(len(kernel)))
    points, shares = _draws(expanded(mixture, layout.dof).widened(kernel), size, _RIDGE_WORK)
    ridges = Ridges(mixture, layout, kernel, n_rows, points, shares, _jacobian(layout))
    lower, upper = ridges.reach(bent, -ndtri(summary.alpha / 2))
    ranges = np.array(layout.ranges())
    np.minimum(summary.lower, lower.clip(np.where(ranges == "real", -np.inf, 0)), out=summary.lower)
    upper = upper.clip(max=np.where(ranges == "proportion", 1, np.inf))
    np.maximum(summary.upper, upper, out=summary.upper)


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
    size, jacobian = layout.n_parameters, _jacobian(layout)
    mixture, kernel = _on_kept(mixture, kernel, layout)
    normals = expanded(mixture, layout.dof)
    smoothed = Gaussians.factor(normals.widened(kernel), normals.algebra)
    (points, shares), bread = _draws(smoothed.mixture, size, _WORK), np.zeros((size, size))
    drawn = Weights.frequencies(shares)
    for block in slices(len(shares), max(size // 64, 1)):
        _add_products(bread, scores(smoothed, layout, points[:, block]), drawn[block])

    def under(points: np.ndarray, weights: Weights) -> np.ndarray:
        meat = _meat(smoothed, layout, kernel, points, weights) / n_rows
        return transform_covariance(sandwich(bread, meat, n_rows), jacobian)

    modelled = under(_draws(normals, size, _WORK)[0], Weights.frequencies(n_rows * shares))
    if sample is None:
        return modelled
    picks, weights = sample[1].thinned(max(len(shares), _LEAST_SAMPLED))
    points = sample[0].values().T[layout.kept_columns][:, picks]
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
        _add_products(meat, averages, weights[span])
    return meat


def _add_products(total: np.ndarray, columns: np.ndarray, weights: Weights) -> None:
    """Add the columns' weighted outer products. Draws of one component leave most rows zero."""
    live = np.flatnonzero(columns.any(axis=1))
    total[np.ix_(live, live)] += influence_covariance(columns[live], weights)


def _on_kept(mixture: Mixture, kernel: np.ndarray, layout: Layout) -> tuple[Mixture, np.ndarray]:
    kept = layout.kept_columns
    return mixture.marginal(kept), kernel[np.ix_(*[kept] * kernel.ndim)]


def _jacobian(layout: Layout) -> np.ndarray:
    """From the parameters that have scores to all: the last free weight is one less the others."""
    n_weights = len(layout.weights)
    summed = np.r_[np.eye(n_weights - 1), -np.ones((1, n_weights - 1))] if n_weights else np.eye(0)
    return block_diag(summed, np.eye(layout.n_parameters - summed.shape[1]))


def _draws(normals: Mixture, n_parameters: int, work: int) -> tuple[np.ndarray, np.ndarray]:
    """Sobol points from each normal, enough to fill the information matrix, and their shares."""
    size, (count, n_columns), algebra = max(n_parameters, 1), normals.means.shape, normals.algebra
    wanted = max(min(work / size**2 / count, 2**12), 12 * size / count, 512)
    standard = ndtri(sobol_levels(n_columns, wanted)).T
    standard -= standard.mean(axis=1, keepdims=True)
    standard /= standard.std(axis=1, keepdims=True)
    points = normals.means[..., None] + algebra.apply(algebra.root(normals.covariances), standard)
    n_draws = standard.shape[1]
    return np.hstack(list(points)), np.repeat(normals.weights / n_draws, n_draws)


def _kernel_rule(points: np.ndarray, smoothed: Gaussians, kernel: np.ndarray) -> Nodes:
    """Offsets that average over the kernel about each row, with weights that sum to 1 for each."""
    algebra, rng = smoothed.algebra, np.random.default_rng(0)
    centres, ones = np.zeros_like(points), np.ones(points.shape[1])
    # An antithetic pair leaves noise of the kernel's share of the variance; sigma points do not.
    share = algebra.variances(algebra.product(smoothed.precisions, kernel)).max()
    if share < 0.1 or len(points) > _MAX_SIGMA_COLUMNS:
        return monte_carlo_nodes(centres, ones, 2 if share < 0.1 else 32, rng)
    return sigma_point_nodes(centres, ones, rng)

"""A fitted mixture on raw rows: densities, responsibilities and draws."""

from collections.abc import Iterator

import numpy as np

from skdsmle.mixture.algebra import Full
from skdsmle.mixture.gaussians import (
    Gaussians,
    Mixture,
    monomials,
    monomials_pay,
    n_monomials,
    normalise,
)
from skdsmle.smoothing.nodes import make_nodes
from skdsmle.smoothing.rows import Rows, slices


def log_terms(gaussians: Gaussians, X: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield blocks of rows with their log terms, of shape (components, rows)."""
    mixture, algebra = gaussians.mixture, gaussians.algebra
    n_components, n_columns = mixture.means.shape
    origin = mixture.means[mixture.weights.argmax()]
    centred = Gaussians(
        Mixture(mixture.weights, mixture.means - origin, mixture.covariances),
        gaussians.whiteners,
        algebra,
    )
    expand = centred.cancellation < 1e4 and monomials_pay(algebra, n_columns, n_components)
    width = (
        max(n_monomials(algebra, n_columns) // 4, n_components)
        if expand
        else mixture.means.size // 2
    )
    for block in slices(len(X), max(width, 4)):
        points = np.subtract(X[block].T, origin[:, None], order="C")
        with np.errstate(over="ignore", invalid="ignore"):
            if expand:
                terms = centred.coefficients @ monomials(points, algebra)
            else:
                terms = centred.log_terms(centred.deviations(points))
        if not np.isfinite(terms.min()):
            row = block.start + np.isfinite(terms).all(axis=0).argmin()
            raise ValueError(f"Row {row} of X is so far from the fit that its density overflows.")
        yield block, terms


def log_density(gaussians: Gaussians, X: np.ndarray) -> np.ndarray:
    return np.concatenate([normalise(terms) for _, terms in log_terms(gaussians, X)])


def responsibilities(gaussians: Gaussians, X: np.ndarray) -> np.ndarray:
    shares = np.empty((len(X), len(gaussians.log_peaks)))
    for block, terms in log_terms(gaussians, X):
        normalise(terms)
        shares[block] = terms.T
    return shares


def labels(gaussians: Gaussians, X: np.ndarray) -> np.ndarray:
    return np.concatenate([terms.argmax(axis=0) for _, terms in log_terms(gaussians, X)])


def rounded_log_likelihood(
    mixture: Mixture, algebra: Full, rows: Rows, rounding: np.ndarray
) -> float:
    """The total log-likelihood, with data and model both smoothed by the variances `rounding`."""
    covariances = mixture.covariances + algebra.from_variances(rounding)
    gaussians = Gaussians.factor(Mixture(mixture.weights, mixture.means, covariances), algebra)
    # Rounding this fine changes no digit that a comparison of models reads.
    felt = rounding * algebra.variances(gaussians.precisions).max(axis=0) > 1e-10
    if not felt.any():
        return sum(
            float(log_density(gaussians, rows.values(block)) @ rows.weights[block])
            for block in slices(len(rows), 1)
        )
    origin, steps = rows.low[:, None], np.sqrt(rounding)[:, None]
    # Columns with no rounding take part with a kernel far too narrow to matter.
    narrow = 1e-5 / np.sqrt(algebra.variances(gaussians.precisions).max(axis=0))
    steps = np.where(felt[:, None], steps, narrow[:, None])
    points = (rows.values().T - origin) / steps
    rule = "auto" if felt.all() or len(felt) > 2 else "sigma_points"
    nodes = make_nodes(points, rows.weights, 0.2, np.random.default_rng(0), rule)
    return rows.total * sum(
        float(log_density(gaussians, (block * steps + origin).T) @ weights)
        for block, weights in map(nodes.block, nodes.spans(2**14))
    )


def draw(
    mixture: Mixture, algebra: Full, n_samples: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw rows, grouped by component, and their labels."""
    counts = rng.multinomial(n_samples, mixture.weights / mixture.weights.sum())
    parts = [
        mean + algebra.apply(root, rng.standard_normal((len(mean), count))).T
        for mean, root, count in zip(
            mixture.means, algebra.root(mixture.covariances), counts, strict=True
        )
    ]
    return np.vstack(parts), np.repeat(np.arange(len(counts)), counts)

"""A fitted mixture on raw rows: densities, responsibilities and draws."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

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
from skdsmle.smoothing.columns import Columns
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


@dataclass(frozen=True)
class Density:
    """A mixture on the kept columns, times one narrow normal for what the dropped ones add.

    That factor can be huge for new rows, and is the same for every component, so it stays apart.
    """

    gaussians: Gaussians
    columns: Columns
    dropped_variances: np.ndarray

    def labels(self, X: np.ndarray) -> np.ndarray:
        blocks = log_terms(self.gaussians, self._kept(X))
        return np.concatenate([terms.argmax(axis=0) for _, terms in blocks])

    def responsibilities(self, X: np.ndarray) -> np.ndarray:
        shares = np.empty((len(X), len(self.gaussians.log_peaks)))
        for block, terms in log_terms(self.gaussians, self._kept(X)):
            normalise(terms)
            shares[block] = terms.T
        return shares

    def log_density(self, X: np.ndarray) -> np.ndarray:
        return _log_density(self.gaussians, self._kept(X)) + self._log_factor(X)

    def rounded_log_likelihood(self, rows: Rows, rounding: np.ndarray) -> float:
        """The total log-likelihood, with data and model both smoothed by these variances."""
        mixture, algebra, rounding = (
            self.gaussians.mixture,
            self.gaussians.algebra,
            rounding[self.columns.kept],
        )
        covariances = mixture.covariances + algebra.from_variances(rounding)
        gaussians = Gaussians.factor(replace(mixture, covariances=covariances), algebra)
        # Rounding finer than this changes no digit that a comparison of models reads.
        negligible = 1e-10 / algebra.variances(gaussians.precisions).max(axis=0)
        felt, values = rounding > negligible, rows.values()
        if not felt.any():
            return float(self.log_density(values) @ rows.weights)
        origin = self.columns.origin[self.columns.kept, None]
        steps = np.sqrt(np.maximum(rounding, negligible))[:, None]
        points = (self._kept(values).T - origin) / steps
        nodes = make_nodes(points, rows.weights, 0.2, np.random.default_rng(0))
        smoothed = sum(
            _log_density(gaussians, (block * steps + origin).T) @ weights
            for block, weights in map(nodes.block, nodes.spans(2**14))
        )
        return float(rows.total * smoothed + np.sum(self._log_factor(values) * rows.weights))

    def _kept(self, X: np.ndarray) -> np.ndarray:
        return X[:, self.columns.kept] if len(self.columns.dropped) else X

    def _log_factor(self, X: np.ndarray) -> np.ndarray | float:
        if not len(self.columns.dropped):
            return 0.0
        variances = self.dropped_variances[self.columns.dropped]
        squares = self.columns.residuals(X) ** 2 @ (1 / variances)
        return (squares + np.log(2 * np.pi * variances).sum()) / -2


def _log_density(gaussians: Gaussians, X: np.ndarray) -> np.ndarray:
    return np.concatenate([normalise(terms) for _, terms in log_terms(gaussians, X)])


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

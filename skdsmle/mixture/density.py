"""A fitted mixture on raw rows: densities and responsibilities."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from skdsmle.core.columns import Columns
from skdsmle.core.rows import Rows
from skdsmle.core.threads import block_threads, map_blocks
from skdsmle.distributions.gaussians import Gaussians, normalise
from skdsmle.distributions.normal import normal_log_density
from skdsmle.smoothing.nodes import make_nodes

_UNFELT = 1e-10  # of a variance: finer rounding changes no digit that a comparison of models reads
_ROUNDING_SIZE = 0.2  # of a component, as `make_nodes` is told: enough to ask for a fine rule
_BLOCK, _LEAST_BLOCK_ROWS = 2**18, 256  # numbers in a block's largest array, and its rows


def check_terms(log_terms: np.ndarray, rows: range | np.ndarray) -> None:
    if not np.isfinite(log_terms.min()):
        row = rows[np.isfinite(log_terms).all(axis=0).argmin()]
        raise ValueError(f"Row {row} of X is so far from the fit that its density overflows.")


@dataclass(frozen=True)
class Density:
    """A mixture on the kept columns, times one narrow normal for what the dropped ones add.

    That factor can be huge for new rows, and is the same for every component, so it stays apart.
    `gaussians` holds as many normals, side by side, for each of the `n_components`.
    """

    gaussians: Gaussians
    n_components: int
    columns: Columns
    dropped_variances: np.ndarray
    tied: bool
    n_jobs: int | None

    def labels(self, X: np.ndarray) -> np.ndarray:
        def label_of(terms: np.ndarray) -> np.ndarray:
            # With one normal for each component, the log terms rank them already.
            return (terms if len(terms) == self.n_components else self._shares(terms)).argmax(0)

        return self._fill(np.empty(len(X), dtype=np.intp), self._kept(X), label_of)

    def responsibilities(self, X: np.ndarray) -> np.ndarray:
        out = np.empty((len(X), self.n_components))
        return self._fill(out, self._kept(X), lambda terms: self._shares(terms).T)

    def log_density(self, X: np.ndarray) -> np.ndarray:
        return self._fill(np.empty(len(X)), self._kept(X), normalise) + self._log_factor(X)

    def rounded_log_likelihood(self, rows: Rows, rounding: np.ndarray) -> float:
        """The total log-likelihood, with data and model both smoothed by these variances."""
        mixture, algebra, rounding = (
            self.gaussians.mixture,
            self.gaussians.algebra,
            rounding[self.columns.kept],
        )
        gaussians = Gaussians.factor(mixture.widened(algebra.from_variances(rounding)), algebra)
        negligible = _UNFELT / algebra.variances(gaussians.precisions).max(axis=0)
        felt, values = rounding > negligible, rows.values()
        if not felt.any():
            return float(self.log_density(values) @ rows.weights)
        origin = self.columns.origin[self.columns.kept, None]
        steps = np.sqrt(np.maximum(rounding, negligible))[:, None]
        points = (self._kept(values).T - origin) / steps
        nodes = make_nodes(points, rows.weights, _ROUNDING_SIZE, np.random.default_rng(0))
        terms_of = gaussians.row_terms(tied=self.tied)

        def mean_of(span: slice) -> float:
            block, weights = nodes.block(span)
            return normalise(terms_of((block * steps + origin).T)) @ weights

        with block_threads(self.n_jobs) as n_threads:
            smoothed = sum(map_blocks(mean_of, nodes.spans(self._block_rows), n_threads))
        return float(rows.total * smoothed + np.sum(self._log_factor(values) * rows.weights))

    @property
    def _block_rows(self) -> int:
        means = self.gaussians.mixture.means
        shared = self.tied or self.gaussians.algebra.diagonal
        return max(
            _BLOCK // max(2 * max(means.shape) if shared else means.size, 8), _LEAST_BLOCK_ROWS
        )

    def _fill(
        self, out: np.ndarray, X: np.ndarray, read: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Fill `out` with what `read` makes of each block's log terms."""
        terms_of, size = self.gaussians.row_terms(tied=self.tied), self._block_rows

        def fill(start: int) -> None:
            with np.errstate(over="ignore", invalid="ignore"):
                terms = terms_of(X[start : start + size])
            check_terms(terms, range(start, start + size))
            out[start : start + size] = read(terms)

        with block_threads(self.n_jobs) as n_threads:
            list(map_blocks(fill, range(0, len(X), size), n_threads))
        return out

    def _shares(self, terms: np.ndarray) -> np.ndarray:
        normalise(terms)
        if len(terms) == self.n_components:
            return terms
        return terms.reshape(self.n_components, -1, terms.shape[1]).sum(axis=1)

    def _kept(self, X: np.ndarray) -> np.ndarray:
        return X[:, self.columns.kept] if len(self.columns.dropped) else X

    def _log_factor(self, X: np.ndarray) -> np.ndarray | float:
        if not len(self.columns.dropped):
            return 0.0
        variances = self.dropped_variances[self.columns.dropped]
        squares = self.columns.squared_distances(X, variances)
        return normal_log_density(squares, np.log(variances).sum(), len(variances))

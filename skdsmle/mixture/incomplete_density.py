"""A fitted mixture on rows that have gaps or noise: densities, responsibilities and true values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skdsmle.core.columns import Columns, departures
from skdsmle.core.floats import TINY
from skdsmle.core.threads import block_threads, map_blocks
from skdsmle.distributions.gaussians import Gaussians, normalise
from skdsmle.distributions.measurements import Measurements, Posterior
from skdsmle.distributions.mixture import Mixture
from skdsmle.distributions.normal import normal_log_density
from skdsmle.mixture.density import check_terms
from skdsmle.mixture.incomplete_rows import IncompleteRows
from skdsmle.smoothing.nodes import nodes_about

_BLOCK, _LEAST_BLOCK_ROWS = 2**19, 64  # numbers in a block's largest array, and its rows


@dataclass(frozen=True)
class IncompleteDensity:
    """`normals` holds as many, side by side, for each of the `n_components`.

    Constant columns stay apart, as in `Density`. Collinear ones tell what a gap holds, and do not.
    """

    normals: Mixture
    n_components: int
    columns: Columns
    dropped_variances: np.ndarray
    n_jobs: int | None

    def responsibilities(self, measured: Measurements) -> np.ndarray:
        def shares(posterior: Posterior) -> np.ndarray:
            normalise(terms := posterior.log_terms)
            return terms.reshape(self.n_components, -1, terms.shape[1]).sum(axis=1).T

        return self._by_row(measured, shares, (self.n_components,))

    def log_density(self, measured: Measurements) -> np.ndarray:
        densities = self._by_row(measured, lambda posterior: normalise(posterior.log_terms), ())
        constant = self._constant
        observed, values = measured.observed[constant].T, self.columns.origin[constant]
        errors = measured.error_variances[constant].T
        variances, points = self.dropped_variances[constant] + errors, measured.points[constant].T
        squares = departures(np.where(observed & (errors == 0), points, values), values)
        squares += ((points - values) ** 2 / variances * (observed & (errors > 0))).sum(axis=1)
        log_determinants = (np.log(variances) * observed).sum(axis=1)
        return densities + normal_log_density(squares, log_determinants, observed.sum(axis=1))

    def true_values(self, measured: Measurements, *, with_sds: bool) -> list[np.ndarray]:
        """The expectation of each, and if asked its standard deviation."""
        centres = self._gaussians.mixture.means[..., None]

        def moments(posterior: Posterior) -> np.ndarray:
            normalise(shares := posterior.log_terms)
            values = centres + posterior.shifts
            found = [np.einsum("ki,kai->ia", shares, values)]
            if with_sds:
                squares = posterior.variances() + (values - found[0].T) ** 2
                found.append(np.sqrt(np.einsum("ki,kai->ia", shares, squares)))
            return np.stack(found, axis=1)

        found = self._by_row(measured, moments, (1 + with_sds, len(self._varying)))
        is_exact, results = (measured.observed & (measured.error_variances == 0)).T, []
        defaults = [(self.columns.origin, measured.points.T), (np.zeros(1), np.zeros(1))]
        for own, (constant, exact) in zip(found.swapaxes(0, 1), defaults, strict=False):
            result = np.full(is_exact.shape, constant)
            result[:, self._varying] = own
            np.copyto(result, exact, where=is_exact)
            results.append(result)
        return results

    def rounded_log_likelihood(self, rows: IncompleteRows, rounding: np.ndarray) -> float:
        """The total log-likelihood, with data and model both smoothed by these variances."""
        if not rounding.any():
            return float(self.log_density(rows.measured) @ rows.weights)
        origins = np.zeros_like(rows.measured.points)
        nodes = nodes_about(origins, rows.weights, 0.0, np.random.default_rng(0))
        (offsets, weights), measured = nodes.arrays(), rows.measured[nodes.owners()]
        measured = replace(measured, points=measured.points + np.sqrt(rounding)[:, None] * offsets)
        widened = self.normals.widened(self.normals.algebra.from_variances(rounding))
        return float(replace(self, normals=widened).log_density(measured) @ weights)

    @cached_property
    def _constant(self) -> np.ndarray:
        return self.columns.dropped[~self.columns.slopes.any(axis=0)]

    @cached_property
    def _varying(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.columns.origin)), self._constant)

    @cached_property
    def _gaussians(self) -> Gaussians:
        normals = replace(self.normals, weights=np.maximum(self.normals.weights, TINY))
        return Gaussians.factor(normals.marginal(self._varying), normals.algebra)

    def _by_row(
        self,
        measured: Measurements,
        read: Callable[[Posterior], np.ndarray],
        shape: tuple[int, ...],
    ) -> np.ndarray:
        """What `read` makes of each block's posterior, which has this `shape` for each row."""
        gaussians, measured = self._gaussians, measured.marginal(self._varying)
        width = len(self.normals) * measured.width(diagonal=gaussians.algebra.diagonal)
        size, order = max(_BLOCK // width, _LEAST_BLOCK_ROWS), measured.by_pattern
        out = np.empty((len(measured), *shape))

        def fill(start: int) -> None:
            rows = order[start : start + size]
            with np.errstate(over="ignore", invalid="ignore"):
                posterior = measured[rows].posterior(gaussians)
            check_terms(posterior.log_terms, rows)
            out[rows] = read(posterior)

        with block_threads(self.n_jobs) as n_threads:
            list(map_blocks(fill, range(0, len(measured), size), n_threads))
        return out

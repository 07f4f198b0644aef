"""The nodes of rows that have gaps or noise, and the E step on them.

A node sees component k as N(mean, covariance + kernel + noise) on its observed columns. The moments
are those expected of the smoothed true values, so the M step and the prior need no change.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from skdsmle.core.algebra import Full
from skdsmle.core.floats import TINY
from skdsmle.distributions.gaussians import Gaussians, normalise
from skdsmle.distributions.measurements import Measurements, Posterior
from skdsmle.distributions.mixture import Mixture
from skdsmle.mixture.expectation import LEAST_LOG, Expectation, Moments, Sums
from skdsmle.smoothing.nodes import Nodes

_BLOCK = 2**18  # numbers in a block's largest array
_COST = 15  # of a node, in complete ones: 10 to 35 were measured, from 3 columns to 56
_DEFINITE = 1e-13  # of its variances, which keeps a flat covariance definite in the columns
_LEAST_NODES = 128  # in a block, under which the calls cost more than the arithmetic


@dataclass(frozen=True, kw_only=True)
class IncompleteNodes(Nodes):
    """Nodes whose centres hold guesses for their gaps. Only starts are made from those.

    Gaps lie along the data's columns, which whitening mixes. So `measured` has the centres in those
    columns, each in the kernel's units, and `to_columns` leads there.
    """

    measured: Measurements
    to_columns: np.ndarray
    algebra: Full

    @property
    def work(self) -> int:
        return _COST * len(self)

    def taken(self, picks: np.ndarray, weights: np.ndarray) -> "IncompleteNodes":
        centres = self.centres.take(picks, axis=1)
        return replace(self, centres=centres, weights=weights, measured=self.measured[picks])

    def flattened(self) -> "IncompleteNodes":
        points, weights = self.arrays()
        columns = self.algebra.apply(self.to_columns, points)
        measured = replace(self.measured[self.owners()], points=columns)
        flat = replace(self, weights=weights, offsets=None, shares=None)
        return replace(flat, centres=points, measured=measured)

    @cached_property
    def from_columns(self) -> np.ndarray:
        return self.algebra.inverse(self.to_columns)

    def in_columns(self, mixtures: Mixture) -> Gaussians:
        """All the components of one whitened mixture or of a stack, in the columns."""
        means = mixtures.means.reshape(-1, len(self.centres))
        covariances = mixtures.covariances.reshape(len(means), *self.to_columns.shape)
        means = self.algebra.apply(self.to_columns, means.T).T
        covariances = _congruent(self.algebra, self.to_columns, covariances)
        covariances += self.algebra.from_variances(_DEFINITE * self.algebra.variances(covariances))
        weights = np.maximum(mixtures.weights.ravel(), TINY)
        return Gaussians.factor(Mixture(weights, means, covariances), self.algebra)

    def block_size(self, n_components: int) -> int:
        """A power of two, so that stacks of similar sizes share their blocks."""
        width = n_components * self.measured.width(diagonal=self.algebra.diagonal)
        return max(1 << (_BLOCK // width).bit_length(), _LEAST_NODES)

    def redrawn(self, mixture: Mixture) -> "IncompleteNodes":
        """Guess each gap of nodes that have no offsets anew, by a draw from a smoothed mixture."""
        gaussians, rng = self.in_columns(mixture), np.random.default_rng(0)
        points = self.measured.points.copy()
        for span in self.spans(self.block_size(len(mixture))):
            block = self.measured[span]
            posterior = block.posterior(gaussians)
            terms = posterior.log_terms + rng.gumbel(size=posterior.log_terms.shape)
            labels, places = terms.argmax(axis=0), np.arange(len(block))
            draws = rng.normal(
                gaussians.mixture.means[labels] + posterior.shifts[labels, :, places],
                np.sqrt(posterior.variances()[labels, :, places]),
            )
            np.copyto(points[:, span], draws.T, where=~block.observed)
        return replace(self, centres=self.algebra.apply(self.from_columns, points))


class IncompleteExpectation(Expectation):
    """The E step on incomplete nodes. A finite `dof` makes it that of `StudentExpectation`."""

    def __init__(
        self, nodes: IncompleteNodes, tol: float, n_threads: int = 1, dof: float = np.inf
    ) -> None:
        super().__init__(nodes, nodes.algebra, tol, n_threads)
        self._flat, self._dof = nodes.flattened(), dof
        self._blocks: dict[int, list[tuple[Measurements, np.ndarray]]] = {}
        # The objective is that of whitened points, of which a gap takes one column's unit away.
        self._log_unit = np.log(self.algebra.variances(nodes.to_columns)).sum()

    def __call__(self, gaussians: Gaussians) -> tuple[np.ndarray, Moments]:
        algebra, mixtures, back = self.algebra, gaussians.mixture, self._flat.from_columns
        components, stack = self._flat.in_columns(mixtures), mixtures.weights.shape
        blocks = self._cut(self._flat.block_size(mixtures.weights.size))

        def sums_of(span: slice) -> Sums:
            measured, weights = blocks[span.start]
            posterior = measured.posterior(components)
            terms, stretches = self._terms(posterior, measured)
            log_densities = normalise(terms.reshape(*stack, -1), weights, least=LEAST_LOG)
            weighted = posterior.shifts * (terms / stretches)[:, None]
            second = algebra.scatter(weighted, posterior.shifts)
            second += posterior.summed_covariances(terms)
            return [log_densities @ weights, terms.sum(axis=-1), weighted.sum(axis=-1), second]

        spans = [slice(place, place + 1) for place in range(len(blocks))]
        objectives, shares, first, second = self._add_up(sums_of, spans)
        first = algebra.apply(back, first.T).T.reshape(mixtures.means.shape)
        second = _congruent(algebra, back, second).reshape(mixtures.covariances.shape)
        second = (second + algebra.transpose(second)) / 2
        moments = Moments(mixtures.means, shares.reshape(stack), first, second)
        return objectives + self._log_unit, moments

    def _cut(self, size: int) -> list[tuple[Measurements, np.ndarray]]:
        """Blocks of nodes with few patterns of gaps in each, and their weights."""
        measured, size = self._flat.measured, min(size, len(self._flat))
        if size not in self._blocks:
            parts = np.array_split(measured.by_pattern, -(-len(measured) // size))
            self._blocks[size] = [(measured[part], self._flat.weights[part]) for part in parts]
        return self._blocks[size]

    def _terms(
        self, posterior: Posterior, measured: Measurements
    ) -> tuple[np.ndarray, np.ndarray | float]:
        """The log terms, and by how much each node's weight is divided in the sums."""
        if np.isinf(self._dof):
            return np.ascontiguousarray(posterior.log_terms), 1.0
        dof, counts = self._dof, measured.n_observed
        halves = np.arange(len(measured.points) + 1) / 2
        log_peaks = gammaln(dof / 2 + halves) - gammaln(dof / 2) - halves * np.log(dof / 2)
        squares = posterior.squares
        terms = np.add(posterior.log_terms, squares / 2, order="C")
        terms += log_peaks[counts] - (dof + counts) / 2 * np.log1p(squares / dof)
        return terms, (dof + squares) / (dof + counts)


def _congruent(algebra: Full, factor: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    return algebra.product(algebra.product(factor, matrices), algebra.transpose(factor))

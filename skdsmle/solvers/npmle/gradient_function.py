"""The likelihood of a mixing distribution, and its gradient function (Seo 2007, 1.4.1).

Nodes and atoms are columns. Node i sees an atom at a through exp(-(t_i - a)' P_i (t_i - a) / 2).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skdsmle.core.rows import slices
from skdsmle.core.stacks import weighted_mean
from skdsmle.distributions.discrete import Discrete
from skdsmle.smoothing.cells import cell_labels

_LEAST_EXPONENT = -150.0  # at an optimum no node's density is under its own weight
_CANCELLING = 1e7  # squared distances from the origin beyond which multiplying out loses digits


@dataclass(frozen=True)
class NodeLikelihood:
    """Weighted nodes. `precisions` has shape (columns, columns, nodes), or one entry for all."""

    points: np.ndarray
    weights: np.ndarray
    precisions: np.ndarray

    @cached_property
    def metric(self) -> np.ndarray:
        """The map to coordinates in which an average node's precision is the identity."""
        return np.linalg.cholesky(weighted_mean(self.precisions, self.weights)).T

    @cached_property
    def _slopes(self) -> np.ndarray:
        """For each column, the matrix that maps (1, atom) to that column of P_i (t_i - atom)."""
        scores = np.einsum("abi,bi->ai", self.precisions, self.points)
        precisions = np.broadcast_to(self.precisions, (len(scores), *scores.shape))
        return np.concatenate([scores[:, None], -precisions], axis=1)

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, ...]:
        return np.triu_indices(len(self.points))

    @cached_property
    def _coefficients(self) -> np.ndarray:
        scores, (rows, columns) = self._slopes[:, 0], self._pairs
        quadratic = self._slopes[rows, columns + 1] * np.where(rows == columns, 0.5, 1)[:, None]
        return np.vstack([np.einsum("ai,ai->i", scores, self.points) / -2, scores, quadratic])

    def exponents(self, atoms: np.ndarray) -> np.ndarray:
        """The log of `table`."""
        rows, columns = self._pairs
        monomials = np.vstack([np.ones(atoms.shape[1]), atoms, atoms[rows] * atoms[columns]])
        exponents = monomials.T @ self._coefficients
        far = np.flatnonzero(self._coefficients[0] < -_CANCELLING)
        if len(far):
            gaps = self.points[:, None, far] - atoms[:, :, None]
            precisions = -self._slopes[:, 1:, far]
            exponents[:, far] = np.einsum("aji,abi,bji->ji", gaps, precisions, gaps) / -2
        return exponents

    def table(self, atoms: np.ndarray) -> np.ndarray:
        """How each node sees each atom, with a row for each atom."""
        exponents = self.exponents(atoms)
        return np.exp(np.maximum(exponents, _LEAST_EXPONENT, out=exponents), out=exponents)

    def densities(self, mixing: Discrete) -> np.ndarray:
        blocks = slices(len(mixing), len(self.weights))
        return np.sum([mixing.weights[b] @ self.table(mixing.atoms[:, b]) for b in blocks], axis=0)

    def objective(self, densities: np.ndarray) -> float:
        return float(self.weights @ np.log(densities))

    def gradient(self, points: np.ndarray, densities: np.ndarray) -> np.ndarray:
        """The rate at which the objective grows as weight moves to each point."""
        ratios, blocks = self.weights / densities, slices(points.shape[1], len(densities))
        return np.hstack([[], *(self.table(points[:, block]) @ ratios for block in blocks)]) - 1

    def moments(self, points: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each point, the sums of P_i (t_i - point) and of P_i, weighted by its `terms`."""
        n_columns = len(points)
        sums = terms @ self._slopes.reshape(-1, terms.shape[1]).T
        sums = sums.reshape(-1, n_columns, n_columns + 1)
        return sums[..., 0] + np.einsum("jab,bj->ja", sums[..., 1:], points), -sums[..., 1:]

    def derivatives(
        self, points: np.ndarray, densities: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The gradient function plus 1, and its slope and curvature in the `metric`."""
        ratios, parts = self.weights / densities, []
        for block in slices(points.shape[1], len(ratios)):
            own = points[:, block]
            terms, lifted = self.table(own), np.vstack([np.ones(own.shape[1]), own]).T
            terms *= ratios
            slope, precision = self.moments(own, terms)
            squares = [self.moments(own, terms * (lifted @ row))[0] for row in self._slopes]
            parts.append((terms.sum(axis=1), slope, np.stack(squares, axis=1) - precision))
        heights, slopes, curvatures = map(np.concatenate, zip(*parts, strict=True))
        inverse = np.linalg.inv(self.metric)
        return heights, slopes @ inverse, inverse.T @ curvatures @ inverse

    def cover(self, width: float) -> Discrete:
        """Put an atom at the centroid of the nodes in each cell of this width."""
        labels = cell_labels(self.metric @ self.points / width)
        return Discrete(self.points, self.weights).merged(labels)

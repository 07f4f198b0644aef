"""The likelihood of a mixing distribution, and its gradient function (Seo 2007, 1.4.1).

Nodes and atoms are columns. Node i sees an atom at a through exp(-(t_i - a)' P_i (t_i - a) / 2).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from skdsmle.core.rows import slices
from skdsmle.core.stacks import weighted_mean
from skdsmle.distributions.discrete import Discrete
from skdsmle.smoothing.cells import cell_labels

_LEAST_EXPONENT = -150.0  # at an optimum no node's density is under its own weight
_CANCELLING = 1e7  # squared distances from the origin beyond which multiplying out loses digits
_LIKELY = -0.03  # from lower values the gradient function does not rise to 0 between probes
_PROBE_BUDGET = 2**24  # numbers in the table of probes by nodes


@dataclass(frozen=True)
class Peaks:
    """Local maxima of the gradient function, the highest first."""

    points: np.ndarray
    heights: np.ndarray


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
        pulls = np.einsum("abi,bi->ai", self.precisions, self.points)
        precisions = np.broadcast_to(self.precisions, (len(pulls), *pulls.shape))
        return np.concatenate([pulls[:, None], -precisions], axis=1)

    @cached_property
    def _coefficients(self) -> np.ndarray:
        pulls, (rows, columns) = self._slopes[:, 0], np.triu_indices(len(self.points))
        quadratic = self._slopes[rows, columns + 1] * np.where(rows == columns, 0.5, 1)[:, None]
        return np.vstack([np.einsum("ai,ai->i", pulls, self.points) / -2, pulls, quadratic])

    def exponents(self, atoms: np.ndarray) -> np.ndarray:
        """The log of `table`."""
        rows, columns = np.triu_indices(len(atoms))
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


class PeakFinder:
    """Finds the gradient function's local maxima, by Newton's method from fixed probes."""

    def __init__(self, likelihood: NodeLikelihood) -> None:
        self._likelihood = likelihood
        n_columns, n_nodes = likelihood.points.shape
        width = 0.25 if n_columns == 1 else 0.7
        while len(probes := likelihood.cover(width)) * n_nodes > _PROBE_BUDGET and width < 2:
            width *= 1.3
        self._probes, self._width = probes.atoms, width
        self._table = None
        if len(probes) * n_nodes <= _PROBE_BUDGET:
            self._table = likelihood.table(probes.atoms)
        self._neighbours = self._nearest(probes.atoms, 2 * n_columns)

    def find(self, mixing: Discrete, densities: np.ndarray, *, thorough: bool = False) -> Peaks:
        """Climb from the atoms and the best probes, or if `thorough` from every likely place."""
        likelihood = self._likelihood
        if self._table is None:
            heights = likelihood.gradient(self._probes, densities)
        else:
            heights = self._table @ (likelihood.weights / densities) - 1
        is_start = heights >= heights[self._neighbours].max(axis=1)
        starts = np.hstack([mixing.atoms, self._probes[:, is_start]])
        if thorough:
            is_likely = likelihood.gradient(self._halfway, densities) > _LIKELY
            likely = np.hstack([self._probes[:, heights > _LIKELY], self._halfway[:, is_likely]])
            starts = np.hstack([starts, likely])
        points, heights = self._climb(starts, densities, 12 if thorough else 3)
        order = np.argsort(-heights, kind="stable")
        labels = cell_labels(likelihood.metric @ points[:, order] / 0.05)
        distinct = order[np.sort(np.unique(labels, return_index=True)[1])]
        return Peaks(points[:, distinct], heights[distinct] - 1)

    @cached_property
    def _halfway(self) -> np.ndarray:
        """Points between neighbouring probes, in the gaps that sparse nodes leave."""
        probes, metric = self._probes, self._likelihood.metric
        others = probes[:, self._nearest(probes, min(4 * len(probes), 10))]
        points = np.hstack([probes, (probes[:, :, None] + others).reshape(len(probes), -1) / 2])
        firsts = np.unique(cell_labels(metric @ points / self._width), return_index=True)[1]
        return points[:, firsts[firsts >= probes.shape[1]]]

    def _nearest(self, points: np.ndarray, count: int) -> np.ndarray:
        """For each point, its own index and those of its nearest neighbours."""
        places = (self._likelihood.metric @ points).T
        ranks = list(range(1, min(count + 1, len(places)) + 1))
        return np.asarray(KDTree(places).query(places, k=ranks)[1])

    def _climb(
        self, points: np.ndarray, densities: np.ndarray, n_steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        likelihood, inverse = self._likelihood, np.linalg.inv(self._likelihood.metric)
        heights, slopes, curvatures = likelihood.derivatives(points, densities)
        radii, active = np.full(len(heights), 0.5), np.arange(len(heights))
        for _ in range(n_steps):
            eigenvalues, axes = np.linalg.eigh(curvatures[active])
            along = np.einsum("ja,jab->jb", slopes[active], axes)
            # Newton's step along each axis, cut short where the function is flat or convex.
            moves = along / np.maximum(-eigenvalues, np.abs(along) / radii[active, None] + 1e-300)
            promises = np.vecdot(moves, along)
            worth = promises > np.maximum(1e-9, 0.02 * np.abs(heights[active] - 1))
            active, moves = active[worth], np.einsum("jab,jb->aj", axes[worth], moves[worth])
            if not len(active):
                break
            trials = points[:, active] + inverse @ moves
            found = likelihood.derivatives(trials, densities)
            rose = found[0] > heights[active]
            moved = active[rose]
            points[:, moved] = trials[:, rose]
            heights[moved], slopes[moved], curvatures[moved] = (part[rose] for part in found)
            radii[active[~rose]] = np.abs(moves[:, ~rose]).max(axis=0) / 3
        return points, heights

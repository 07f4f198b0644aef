"""The local maxima of the gradient function. Lengths are in sds of an average node."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from skdsmle.core.floats import TINY
from skdsmle.distributions.discrete import Discrete
from skdsmle.smoothing.cells import cell_labels
from skdsmle.solvers.npmle.gradient_function import NodeLikelihood

# Where to start.
_SPACING_ON_LINE = 0.25  # of the probes in one column, where they are cheap
_SPACING = 0.7  # in more: no peak is much narrower than a node's sd
_N_PARTNERS = 10  # with each of which a probe has a point halfway, enough to surround it
_TABLE_BUDGET = 2**24  # numbers in the table of probes by nodes, which saves a tenth of the time
_JITTER = 1e-6  # probes on a grid have equally near neighbours, which rounding must not rank
_LIKELY = -0.03  # from lower values the gradient function does not rise to 0 between probes

# How to climb.
_QUICK_STEPS = 2  # while atoms are still being added, exact peaks only slow the fit
_THOROUGH_STEPS = 12
_FIRST_RADIUS = 0.5  # of the region in which a quadratic model is trusted
_SHRINKAGE = 3  # of that radius, after a step that fell
_LEAST_RISE = 1e-9  # far under any tolerance that the nodes' own error allows
_SAME_PEAK = 0.05


@dataclass(frozen=True)
class Peaks:
    """Local maxima of the gradient function, the highest first."""

    points: np.ndarray
    heights: np.ndarray


class PeakFinder:
    """Finds the gradient function's local maxima, by Newton's method from fixed probes."""

    def __init__(self, likelihood: NodeLikelihood) -> None:
        self._likelihood = likelihood
        n_columns = len(likelihood.points)
        self._spacing = _SPACING_ON_LINE if n_columns == 1 else _SPACING
        self._probes = likelihood.cover(self._spacing).atoms
        fits = self._probes.shape[1] * len(likelihood.weights) <= _TABLE_BUDGET
        self._table = likelihood.table(self._probes) if fits else None
        self._neighbours = self._nearest(self._probes, 2 * n_columns)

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
        points, heights = self._climb(
            starts, densities, _THOROUGH_STEPS if thorough else _QUICK_STEPS
        )
        order = np.argsort(-heights, kind="stable")
        labels = cell_labels(likelihood.metric @ points[:, order] / _SAME_PEAK)
        distinct = order[np.sort(np.unique(labels, return_index=True)[1])]
        return Peaks(points[:, distinct], heights[distinct] - 1)

    @cached_property
    def _halfway(self) -> np.ndarray:
        """Points between neighbouring probes, in the gaps that sparse nodes leave."""
        probes, metric = self._probes, self._likelihood.metric
        others = probes[:, self._nearest(probes, _N_PARTNERS)]
        points = np.hstack([probes, (probes[:, :, None] + others).reshape(len(probes), -1) / 2])
        firsts = np.unique(cell_labels(metric @ points / self._spacing), return_index=True)[1]
        return points[:, firsts[firsts >= probes.shape[1]]]

    def _nearest(self, points: np.ndarray, count: int) -> np.ndarray:
        """For each point, its own index and those of its nearest neighbours."""
        places = (self._likelihood.metric @ points).T
        places = places + _JITTER * np.random.default_rng(0).random(places.shape)
        ranks = list(range(1, min(count + 1, len(places)) + 1))
        return np.asarray(KDTree(places).query(places, k=ranks)[1])

    def _climb(
        self, points: np.ndarray, densities: np.ndarray, n_steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        likelihood, inverse = self._likelihood, np.linalg.inv(self._likelihood.metric)
        heights, slopes, curvatures = likelihood.derivatives(points, densities)
        radii, active = np.full(len(heights), _FIRST_RADIUS), np.arange(len(heights))
        for _ in range(n_steps):
            eigenvalues, axes = np.linalg.eigh(curvatures[active])
            along = np.einsum("ja,jab->jb", slopes[active], axes)
            # Newton's step along each axis, cut short where the function is flat or convex.
            moves = along / np.maximum(-eigenvalues, np.abs(along) / radii[active, None] + TINY)
            worth = np.vecdot(moves, along) > _LEAST_RISE
            active, moves = active[worth], np.einsum("jab,jb->aj", axes[worth], moves[worth])
            if not len(active):
                break
            trials = points[:, active] + inverse @ moves
            found = likelihood.derivatives(trials, densities)
            rose = found[0] > heights[active]
            moved = active[rose]
            points[:, moved] = trials[:, rose]
            heights[moved], slopes[moved], curvatures[moved] = (part[rose] for part in found)
            radii[active[~rose]] = np.abs(moves[:, ~rose]).max(axis=0) / _SHRINKAGE
        return points, heights

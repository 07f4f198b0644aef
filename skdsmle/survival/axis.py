"""One column of censored times, cut into cells on the scale of its event ranks.

The scale is (2 / pi) arcsin(sqrt(rank)), with ranks from 0 to 1. An estimated rank has the same
variance everywhere on it, so cells and kernels narrow towards both ends, where dependence gathers.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import erf

from skdsmle.distributions.kaplan_meier import KaplanMeier

RANK_VARIANCE = 1 / 4 - 2 / np.pi**2  # of untied events, on this scale
MAX_CELLS = 192
MAX_ATOMS = 2048
# Cells and atoms grow as the root of the events, so that their error falls with sampling error.
_CELLS_PER_ROOT = 1.4
_ATOMS_PER_ROOT = 16
_LEAST_CELLS = 24
_LEAST_ATOMS = 256
_NEGLIGIBLE = 1e-12  # of a kernel's peak; products of far tails would be slow, subnormal numbers


@dataclass(frozen=True)
class Atoms:
    """The times that carry mass, which is infinity for mass beyond the last event.

    `positions[i]` is the number of cells that lie before atom i, with the share of its own cell's
    mass as the fraction. A last entry holds the number of cells.
    """

    times: np.ndarray
    positions: np.ndarray

    def passed(self, times: np.ndarray) -> np.ndarray:
        """Count the atoms at or before each time."""
        return np.searchsorted(self.times, times, side="right")


@dataclass(frozen=True)
class Axis:
    """Cells that each end at an event, and one more if Kaplan-Meier leaves mass beyond the last.

    `edges` bound the former on the rank scale. A row has one of twice as many outcomes as there
    are cells: an event in each, and then a censoring in each. `compatible[outcome, cell]` is the
    share of the cell's mass that the outcome allows.
    """

    atoms: Atoms
    edges: np.ndarray
    masses: np.ndarray
    failures: np.ndarray
    compatible: np.ndarray
    outcomes: np.ndarray
    ranks: np.ndarray

    @classmethod
    def from_column(cls, times: np.ndarray, events: np.ndarray, weights: np.ndarray) -> Self:
        levels, level_of_row = np.unique(times, return_inverse=True)
        curve = KaplanMeier.of(level_of_row, events, weights)
        failures, censorings, survival = curve.failures, curve.censorings, curve.survival
        edges = _rank_scale(np.r_[0, np.cumsum(failures)])
        ranks = (edges[:-1] + edges[1:]) / 2

        # An event can have too little weight to move the curve.
        steps, root = np.flatnonzero(np.diff(survival)), np.sqrt(failures.sum())
        ends = _group_ends(steps, ranks, np.clip(_CELLS_PER_ROOT * root, _LEAST_CELLS, MAX_CELLS))
        n_atoms = np.clip(_ATOMS_PER_ROOT * root, _LEAST_ATOMS, MAX_ATOMS)
        atom_ends = np.union1d(ends, _group_ends(steps, ranks, n_atoms))
        bounds = _survival_between(survival, ends)
        cell_of_level = np.searchsorted(ends, np.arange(len(levels))).clip(max=len(bounds) - 2)
        return cls(
            atoms=_atoms(levels, survival, atom_ends, bounds),
            edges=edges[np.r_[0, ends + 1]],
            masses=-np.diff(bounds),
            failures=np.bincount(cell_of_level, failures, len(bounds) - 1),
            compatible=_compatible(cell_of_level, censorings, survival[1:], bounds),
            outcomes=cell_of_level[level_of_row] + (len(bounds) - 1) * ~events,
            ranks=ranks[level_of_row],
        )

    def __len__(self) -> int:
        return len(self.masses)

    def kernel(self, deviation: float) -> np.ndarray:
        """The chance that normal noise moves an event from a cell (column) to a cell (row)."""
        moves, n_ranked = np.eye(len(self)), len(self.edges) - 1
        if deviation > 0:
            centres = (self.edges[:-1] + self.edges[1:]) / 2
            chances = np.diff(erf((self.edges[:, None] - centres) / deviation / 2**0.5), axis=0)
            chances[chances < _NEGLIGIBLE * chances.max(axis=0, initial=0)] = 0
            moves[:n_ranked, :n_ranked] = chances / chances.sum(axis=0)
        return moves


def _rank_scale(cumulative: np.ndarray) -> np.ndarray:
    return np.arcsin(np.sqrt(cumulative / (cumulative[-1] or 1))) * (2 / np.pi)


def _group_ends(steps: np.ndarray, ranks: np.ndarray, size: float) -> np.ndarray:
    """The last of the `steps` in each of `size` equal stretches of the rank scale."""
    if len(steps) <= size:
        return steps
    return steps[np.diff(np.floor(ranks[steps] * int(size)), append=np.inf) > 0]


def _survival_between(survival: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Survival at the borders of groups of times, from 1 down to a single 0."""
    bounds = survival[np.r_[0, ends + 1]]
    return np.r_[bounds[bounds > 0], 0.0]


def _atoms(
    levels: np.ndarray, survival: np.ndarray, ends: np.ndarray, cell_bounds: np.ndarray
) -> Atoms:
    """Put the Kaplan-Meier mass of each group of events at its median."""
    bounds = _survival_between(survival, ends)
    medians = np.searchsorted(-survival[1:], -(bounds[:-1] + bounds[1:]) / 2)
    positions = np.interp(-bounds, -cell_bounds, np.arange(len(cell_bounds)))
    return Atoms(np.r_[levels, np.inf][medians], positions)


def _compatible(
    cells: np.ndarray, censorings: np.ndarray, survival: np.ndarray, bounds: np.ndarray
) -> np.ndarray:
    """A censoring allows all later cells, and a share of its own.

    Kaplan-Meier gives each later time 1 / S(c) of its mass for a row censored at c. The share at
    the harmonic mean of S(c) does the same, so cutting a column into cells leaves that estimate.
    """
    n_cells, censored = len(bounds) - 1, (censorings > 0) & (survival > 0)
    counts = np.bincount(cells, censorings * censored, n_cells)
    inverses = np.bincount(cells[censored], censorings[censored] / survival[censored], n_cells)
    means = np.divide(counts, inverses, out=bounds[:-1].copy(), where=counts > 0)
    shares = np.clip((means - bounds[1:]) / -np.diff(bounds), 0, 1)
    return np.r_[np.eye(n_cells), np.tri(n_cells, k=-1).T + np.diag(shares)]

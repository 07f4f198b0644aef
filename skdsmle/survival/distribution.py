"""The fitted distribution: masses on cells, spread over the atoms within them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skdsmle.core.rows import slices
from skdsmle.core.threads import map_blocks
from skdsmle.survival.axis import Atoms
from skdsmle.survival.tables import excess_over_independence, share_in_step, tail_sums

_ROUNDING = 1e-15  # in a difference of probabilities


@dataclass(frozen=True)
class JointDistribution:
    """Within a cell each time follows Kaplan-Meier, and the two are joined by `share_in_step`."""

    masses: np.ndarray
    atoms: tuple[Atoms, Atoms]

    @cached_property
    def _tails(self) -> np.ndarray:
        return tail_sums(self.masses)

    @cached_property
    def _in_step(self) -> np.ndarray:
        return share_in_step(self.masses)

    def survival(self, points: np.ndarray, n_threads: int = 1) -> np.ndarray:
        start = np.zeros(1, dtype=np.intp)
        whole = self._beyond(start, start)  # which is 1 only up to rounding

        def evaluate(block: slice) -> np.ndarray:
            return (self._beyond(*map(Atoms.passed, self.atoms, points[block].T)) / whole).clip(
                0, 1
            )

        return np.concatenate([*map_blocks(evaluate, [*slices(len(points), 4)], n_threads)])

    def conditional(self, points: np.ndarray, event: bool) -> np.ndarray:
        """Survival in the second column, given survival or else an event in the first."""
        first, second = self.atoms
        # The second row, with no atom passed, gives the chance of the condition.
        outcomes = np.array([second.passed(points[:, 1]), np.zeros(len(points), dtype=np.intp)])
        if event:
            atom = np.searchsorted(first.times, points[:, 0])
            following = np.minimum(atom + 1, len(first.times))
            chances = self._beyond(atom, outcomes) - self._beyond(following, outcomes)
            chances *= np.isfinite(np.r_[first.times, np.inf][atom])
        else:
            chances = self._beyond(first.passed(points[:, 0]), outcomes)
        undefined = np.full(len(points), np.nan)
        return np.divide(chances[0], chances[1], out=undefined, where=chances[1] > 0).clip(0, 1)

    def transposed(self) -> "JointDistribution":
        return JointDistribution(self.masses.T, self.atoms[::-1])

    def table(self, limits: np.ndarray | None = None) -> np.ndarray:
        """The mass of each pair of atoms. A last row and column pool those beyond `limits`."""
        first, second = (np.arange(len(atoms.positions)) for atoms in self.atoms)
        if limits is not None:
            first = np.r_[first[: self.atoms[0].passed(limits[0]) + 1], first[-1]]
            second = np.r_[second[: self.atoms[1].passed(limits[1]) + 1], second[-1]]
        table = np.empty((len(first) - 1, len(second) - 1))
        for block in slices(*table.shape):
            survival = self._beyond(first[block.start : block.stop + 1, None], second)
            table[block] = np.diff(np.diff(survival, axis=0), axis=1)
        table[table < _ROUNDING] = 0
        table /= table.sum()
        return table

    def support(self) -> np.ndarray:
        """The pairs of atoms that have mass, in the order of `table`."""
        places = np.nonzero(self.table())
        return np.c_[self.atoms[0].times[places[0]], self.atoms[1].times[places[1]]]

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        cells = rng.choice(self.masses.size, size, p=self.masses.ravel())
        within, in_step = rng.random((2, size)), self._in_step.ravel()[cells]
        partners = np.where(in_step > 0, within[0], 1 - within[0])
        within[1] = np.where(rng.random(size) < np.abs(in_step), partners, within[1])
        positions = np.unravel_index(cells, self.masses.shape) + within
        return np.column_stack(
            [
                atoms.times[np.searchsorted(atoms.positions[1:-1], position, side="right")]
                for atoms, position in zip(self.atoms, positions, strict=True)
            ]
        )

    def _beyond(self, first_passed: np.ndarray, second_passed: np.ndarray) -> np.ndarray:
        """The mass past so many atoms in each column. The two counts broadcast."""
        row, row_left = self._locate(0, first_passed)
        column, column_left = self._locate(1, second_passed)
        tails, later = self._tails, self._tails[row + 1, column + 1]
        excess = excess_over_independence(row_left, column_left, self._in_step[row, column])
        return (
            later
            + row_left * (tails[row, column + 1] - later)
            + column_left * (tails[row + 1, column] - later)
            + self.masses[row, column] * (row_left * column_left + excess)
        )

    def _locate(self, column: int, passed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cell of the next atom, and the share of that cell's mass that is left."""
        positions = self.atoms[column].positions[passed]
        cells = np.minimum(positions.astype(np.intp), self.masses.shape[column] - 1)
        return cells, cells + 1 - positions

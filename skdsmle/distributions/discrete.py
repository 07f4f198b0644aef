"""A distribution on finitely many points."""

from dataclasses import dataclass

import numpy as np

from skdsmle.smoothing.cells import centroids


@dataclass(frozen=True)
class Discrete:
    """Atoms, one to a column, and their weights."""

    atoms: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.weights)

    def joined(self, atoms: np.ndarray) -> "Discrete":
        """Add atoms that have no weight yet."""
        weights = np.r_[self.weights, np.zeros(atoms.shape[1])]
        return Discrete(np.hstack([self.atoms, atoms]), weights / weights.sum())

    def merged(self, labels: np.ndarray) -> "Discrete":
        """Replace the atoms of each label by their centroid."""
        return Discrete(*centroids(self.atoms, self.weights, labels))

    def kept(self, index: np.ndarray) -> "Discrete":
        """The distribution, given that it is one of these atoms."""
        return Discrete(self.atoms[:, index], self.weights[index] / self.weights[index].sum())

    def mapped(self, origin: np.ndarray, matrix: np.ndarray) -> "Discrete":
        """The distribution of `matrix` (x - `origin`)."""
        return Discrete(matrix @ (self.atoms - origin[:, None]), self.weights)

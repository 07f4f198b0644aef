"""Parts of the true covariates that leave no trace in a row, such as a Berkson error."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skdsmle.core.stacks import of_rows


@dataclass(frozen=True)
class Hidden:
    """What is added to a row's values: one of some `moves`, and a normal with this `covariance`.

    `moves` has the shape (columns, moves, rows), and their chances, `shares`, (moves, rows). One
    entry may stand for all rows.
    """

    covariance: np.ndarray
    moves: np.ndarray
    shares: np.ndarray

    @classmethod
    def normal(cls, covariance: np.ndarray) -> Self:
        return cls(covariance, np.zeros((len(covariance), 1, 1)), np.ones((1, 1)))

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, moves=of_rows(self.moves, rows), shares=of_rows(self.shares, rows))

    def __add__(self, other: "Hidden") -> "Hidden":
        """The sum of two independent parts."""
        shares = crossed(other.shares, self.shares)
        return Hidden(self.covariance + other.covariance, self.added_to(other.moves), shares)

    def added_to(self, nodes: np.ndarray) -> np.ndarray:
        """Each of some nodes, shaped as `moves` are, plus each move."""
        sums = self.moves[:, :, None] + nodes[:, None]
        return sums.reshape(len(sums), -1, sums.shape[-1])

    @property
    def n_normal(self) -> int:
        """The number of columns that have a normal part."""
        return int(np.count_nonzero(np.diag(self.covariance)))

    def mapped(self, matrix: np.ndarray) -> "Hidden":
        """That of `matrix` times the columns."""
        moves = np.tensordot(matrix, self.moves, 1)
        return Hidden(matrix @ self.covariance @ matrix.T, moves, self.shares)

    def as_moves(self, points: np.ndarray, weights: np.ndarray) -> "Hidden":
        """Replace the normal by a rule for `n_normal` standard normal variables."""
        variances, axes = np.linalg.eigh(self.covariance)
        root = (axes * np.sqrt(np.maximum(variances, 0)))[:, len(axes) - len(points) :]
        nodes = Hidden(0 * self.covariance, (root @ points)[..., None], weights[:, None])
        return replace(self, covariance=nodes.covariance) + nodes


def crossed(weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each of some nodes' `weights` times each move's share. Those of one move stay together."""
    products = weights[..., None, :, :] * shares[:, None]
    return products.reshape(*products.shape[:-3], -1, products.shape[-1])

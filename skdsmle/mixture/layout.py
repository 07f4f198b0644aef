"""The free parameters of a mixture, as one named vector."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skdsmle.distributions.mixture import Mixture
from skdsmle.mixture.covariance_types import CovarianceType


@dataclass(frozen=True)
class Layout:
    """Weights, then means, then covariances, leaving out what is fixed or follows from the data.

    `is_fixed` has a row for each of the three, and a column for each component. Heavy tails have
    finite degrees of freedom, `dof`, which come last.
    """

    covariance_type: CovarianceType
    is_fixed: np.ndarray
    kept_columns: np.ndarray
    dof: float = np.inf

    @property
    def heavy(self) -> bool:
        return bool(np.isfinite(self.dof))

    @cached_property
    def weights(self) -> np.ndarray:
        """The components whose weights are estimated. These weights have a known sum."""
        free = np.flatnonzero(~self.is_fixed[0])
        return free if len(free) > 1 else free[:0]

    @cached_property
    def means(self) -> np.ndarray:
        return np.flatnonzero(~self.is_fixed[1])

    @cached_property
    def covariances(self) -> np.ndarray:
        free = np.flatnonzero(~self.is_fixed[2])
        return free[:1] if self.covariance_type.tied else free

    @cached_property
    def entries(self) -> tuple[np.ndarray, ...]:
        """The places of one covariance's parameters, among the kept columns."""
        n_columns, shape = len(self.kept_columns), self.covariance_type.shape
        if shape == "full":
            return np.triu_indices(n_columns)
        return (np.arange(n_columns if shape == "diag" else 1),)

    @property
    def n_parameters(self) -> int:
        """The degrees of freedom."""
        return (
            max(len(self.weights) - 1, 0)
            + len(self.means) * len(self.kept_columns)
            + len(self.covariances) * len(self.entries[0])
            + self.heavy
        )

    def values(self, mixture: Mixture) -> np.ndarray:
        entries = tuple(self.kept_columns[index] for index in self.entries)
        return np.r_[
            mixture.weights[self.weights],
            mixture.means[self.means][:, self.kept_columns].ravel(),
            mixture.covariances[self.covariances][:, *entries].ravel(),
            [self.dof] * self.heavy,
        ]

    def with_values(self, mixture: Mixture, values: np.ndarray) -> Mixture:
        """Undo `values`, for a mixture that has only the kept columns. The tails stay."""
        kind, n_columns = self.covariance_type, len(self.kept_columns)
        weights, means = mixture.weights.copy(), mixture.means.copy()
        covariances = mixture.covariances.copy()
        sizes = [len(self.weights), len(self.means) * n_columns]
        sizes.append(len(self.covariances) * len(self.entries[0]))
        weights[self.weights], free_means, entries, _ = np.split(values, np.cumsum(sizes))
        means[self.means] = free_means.reshape(-1, n_columns)
        entries = entries.reshape(-1, len(self.entries[0]))
        free = np.flatnonzero(~self.is_fixed[2])
        if kind.shape == "full":
            rows, columns = self.entries
            covariances[free[:, None], rows, columns] = entries
            covariances[free[:, None], columns, rows] = entries
        else:
            covariances[free] = entries
        return Mixture(weights, means, covariances)

    def names(self, column_names: Sequence[str]) -> list[str]:
        kind, columns = self.covariance_type, [column_names[index] for index in self.kept_columns]
        names = [f"weight[{label}]" for label in self.weights]
        names += [f"mean[{label}, {column}]" for label in self.means for column in columns]
        for label in self.covariances:
            for entry in zip(*self.entries, strict=True):
                own = [] if kind.tied else [str(label)]
                if kind.shape != "spherical":
                    own += [columns[index] for index in dict.fromkeys(entry)]
                word = "variance" if entry[0] == entry[-1] else "covariance"
                names.append(f"{word}[{', '.join(own)}]")
        return names + ["degrees_of_freedom"] * self.heavy

    def ranges(self) -> list[str]:
        on_diagonal = self.entries[0] == self.entries[-1]
        return (
            ["proportion"] * len(self.weights)
            + ["real"] * (len(self.means) * len(self.kept_columns))
            + np.where(on_diagonal, "positive", "real").tolist() * len(self.covariances)
            + ["positive"] * self.heavy
        )

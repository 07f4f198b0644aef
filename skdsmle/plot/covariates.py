"""The covariates of a measurement-error estimator, and the sizes of their errors."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skdsmle.plot.inputs import Column, Fitted, find_column


@dataclass(frozen=True)
class Layout:
    """Which columns of X measure each covariate, and which of them hold its error's sd."""

    names: list[str]
    members: list[list[int]]
    std_columns: dict[int, int]
    error_variances: np.ndarray

    @classmethod
    def of(cls, fitted: Fitted) -> Self:
        model, names = fitted.model, dict(enumerate(fitted.names))
        groups = {place: [place] for place in names}
        for name, columns in (model.replicates or {}).items():
            group = [find_column(column, fitted.names) for column in columns]
            names[group[0]], groups[group[0]] = str(name), group
            for place in group[1:]:
                del groups[place]
        std_columns = {
            find_column(noisy, fitted.names): find_column(std, fitted.names)
            for noisy, std in (model.error_std_columns or {}).items()
        }
        others = [per_row_column(fitted, name) for name in ["offset_column", "y_error_std_column"]]
        kept = [place for place in groups if place not in {*std_columns.values(), *others}]
        return cls(
            [names[place] for place in kept],
            [groups[place] for place in kept],
            std_columns,
            np.diag(model.error_covariance_),
        )

    def find(self, column: Column | None) -> int:
        """A covariate's position. None is the first that has an error."""
        if column is None:
            return int(np.argmax(self.error_variances > 0))
        return find_column(column, self.names)

    def values(self, data: np.ndarray) -> np.ndarray:
        """The covariates as observed, with replicates averaged."""
        return np.column_stack([np.nanmean(data[:, group], axis=1) for group in self.members])

    def error_sds(self, data: np.ndarray, weights: np.ndarray, covariate: int) -> np.ndarray:
        group = self.members[covariate]
        if group[0] in self.std_columns:
            return data[:, self.std_columns[group[0]]]
        # The fit reports the mean variance, and a row's own falls with its number of replicates.
        shares = 1 / np.isfinite(data[:, group]).sum(axis=1)
        shares /= np.average(shares, weights=weights)
        return np.sqrt(self.error_variances[covariate] * shares)


def per_row_column(fitted: Fitted, parameter: str) -> int | None:
    """The position of the column that a parameter names, if the estimator has it set."""
    column = getattr(fitted.model, parameter, None)
    return None if column is None else find_column(column, fitted.names)

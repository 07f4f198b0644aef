"""What a minimum disparity fit needs besides the data."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skdsmle.disparity.disparities import Disparity
from skdsmle.solvers.fixed_point import Map, ascend
from skdsmle.solvers.solution import Report, Solution

METHODS = ("doubly_smoothed", "data_smoothed", "weighted_likelihood")
_FEW_ROWS = 100  # fewer make a ragged density, in which a robust fit would find false outliers
_FEW_ROWS_RATE = 0.4  # that of Silverman's rule in one column


@dataclass(frozen=True)
class FitOptions:
    """With `refits`, the rows that are kept get their likelihood fit, unless that is misled."""

    disparity: Disparity
    method: str
    tol: float
    max_iter: int
    n_threads: int
    seed: int
    report: Report | None
    refits: bool = False
    with_errors: bool = True

    @property
    def smooths_model(self) -> bool:
        return self.method == "doubly_smoothed"

    @property
    def sums_over_rows(self) -> bool:
        return self.method == "weighted_likelihood"

    @property
    def constant(self) -> float:
        """The constant of a `Comparison` on nodes that cover the data."""
        return 1.0 if self.sums_over_rows else self.disparity.empty_cell

    def at(self, h: float | None, *, with_errors: bool) -> Self:
        """The options of one fit. A given h asks for the disparity's own minimum."""
        refits = h is None and self.smooths_model and self.disparity.is_robust
        options = replace(self, refits=refits, with_errors=with_errors)
        return options.for_likelihood() if h == 0 else options

    def for_likelihood(self) -> Self:
        """The options at h = 0, where only the likelihood can compare rows with a density."""
        return replace(
            self, disparity=Disparity.named("kullback_leibler"), method="doubly_smoothed"
        )

    def automatic_h(self, fixed_h: float, n_columns: int, n_rows: float) -> float:
        """`fixed_h` if the model is smoothed too. If not, consistency needs h to fall with n."""
        if self.smooths_model:
            return fixed_h * max(1.0, (_FEW_ROWS / n_rows) ** _FEW_ROWS_RATE)
        return (4 / (n_columns + 2) / n_rows) ** (2 / (n_columns + 4))

    def descend(self, apply: Map, starts: np.ndarray) -> list[Solution[np.ndarray]]:
        """Take every start to its root. The map's objective is minus the disparity."""
        return ascend(apply, starts, self.tol, self.max_iter, self.report)

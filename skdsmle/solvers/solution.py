"""What every solver returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

Estimate = TypeVar("Estimate")
Other = TypeVar("Other")

Report = Callable[[int, float], None]  # takes the iteration, and the objective after it


@dataclass(frozen=True)
class Solution(Generic[Estimate]):
    """Where a maximisation ended.

    `remaining_gain` is how much more objective the solver expects to be within reach. That is what
    every solver's `tol` bounds.
    """

    estimate: Estimate
    objective: float
    remaining_gain: float
    n_iter: int
    converged: bool

    def with_estimate(self, estimate: Other) -> "Solution[Other]":
        """The same solution in another form, such as parameters in place of their vector."""
        return Solution(estimate, self.objective, self.remaining_gain, self.n_iter, self.converged)

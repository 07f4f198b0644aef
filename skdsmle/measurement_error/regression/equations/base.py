"""Weighted estimating equations: their root, whether it is firm, and each row's influence on it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from skdsmle.core.weights import Weights
from skdsmle.inference.sandwich import MOST_LEVERAGE, STEP
from skdsmle.measurement_error.regression.ordinary import MAX_STEPS, SETTLED, ridged_inverse
from skdsmle.measurement_error.regression.rows import Regressors
from skdsmle.solvers.solution import Solution

_STEP_LENGTHS = (1.0, 0.3, 0.1)
_LONGEST_STEP = 1.0  # in sds of the predictor
# Standard errors. An instrument counts as weak under an F statistic of about 10.
_FIRM = 3.0
_SHARES = np.array([0, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1])
_WIDE_STEP = 1e-3  # for the derivative of a Jacobian, which is itself a difference


@dataclass(frozen=True)
class Linearisation:
    """The equations' totals, and minus their Jacobian.

    `information` is what that would be without the correction for error. It is positive definite.
    """

    totals: np.ndarray
    jacobian: np.ndarray
    information: np.ndarray

    def __add__(self, other: "Linearisation") -> "Linearisation":
        return Linearisation(
            self.totals + other.totals,
            self.jacobian + other.jacobian,
            self.information + other.information,
        )


class Equations(ABC):
    """One equation for each coefficient: a sum over `rows`, with their weights times `precisions`.

    Arrays with an entry for each row have it as their last axis.
    """

    rows: Regressors
    precisions: np.ndarray

    @abstractmethod
    def terms(self, coefficients: np.ndarray) -> np.ndarray:
        """Each row's terms."""

    @abstractmethod
    def row_slopes(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Two vectors whose outer product is the main part of minus each row's Jacobian."""

    @abstractmethod
    def _parts(self, coefficients: np.ndarray) -> Iterable[Linearisation]:
        """The sums over each block of rows."""

    @property
    def weights(self) -> np.ndarray:
        return self.rows.weights * self.precisions

    def totals(self, coefficients: np.ndarray) -> np.ndarray:
        """The totals without the penalty."""
        return self.terms(coefficients) @ self.weights

    def linearised(self, coefficients: np.ndarray) -> Linearisation:
        _, gradient, precision = self.rows.penalty(coefficients)
        return sum(self._parts(coefficients), Linearisation(gradient, precision, precision))


@dataclass(frozen=True)
class Root:
    """Coefficients that solve some equations, and those equations' linearisation there."""

    equations: Equations
    coefficients: np.ndarray
    linearisation: Linearisation

    def is_firm(self) -> bool:
        """Whether the equations still slope, beyond chance, in their flattest direction.

        The correction takes information away. Where it may have taken all, the root has a long
        tail that no standard error describes.
        """
        equations, at = self.equations, self.linearisation
        sizes, axes = np.linalg.eigh(at.information + at.information.T)
        whitener = axes / np.sqrt(np.maximum(sizes / 2, SETTLED * sizes[-1]))
        losses = whitener.T @ (at.information - at.jacobian) @ whitener
        losses, axes = np.linalg.eigh(losses + losses.T)
        retained, direction = 1 - losses[-1] / 2, whitener @ axes[:, -1]
        length = np.linalg.norm(direction)
        terms = equations.terms(self.coefficients)
        perturbed = equations.terms(self.coefficients + STEP / length * direction)
        left, right = equations.row_slopes(self.coefficients)
        influences = direction @ (terms - perturbed) * length / STEP
        influences -= retained * (direction @ left) * (direction @ right)
        # The slope also changes with the root, which has an error of its own.
        beyond = equations.linearised(self.coefficients + _WIDE_STEP / length * direction)
        change = beyond.jacobian - at.jacobian - retained * (beyond.information - at.information)
        influences += direction @ change * length / _WIDE_STEP @ self.inverse @ terms
        variance = equations.rows.weighting.squares @ (equations.precisions * influences) ** 2
        return bool(retained > _FIRM * np.sqrt(variance))

    def influences(self) -> np.ndarray:
        """What each row adds to the root, per unit of weight, against a fit that leaves it out."""
        equations, inverse = self.equations, self.inverse
        influences = inverse @ equations.terms(self.coefficients)
        left, right = equations.row_slopes(self.coefficients)
        # The Jacobian without the row follows from Sherman and Morrison's formula.
        changes = inverse @ left
        changes *= equations.precisions * _own_weights(equations.rows.weighting)
        leverages = np.minimum(np.einsum("ai,ai->i", right, changes), MOST_LEVERAGE)
        changes *= np.einsum("ai,ai->i", right, influences) / (1 - leverages)
        influences += changes
        influences *= equations.precisions
        return influences

    @property
    def inverse(self) -> np.ndarray:
        """The map from a change in the totals to that in the root."""
        return ridged_inverse(self.linearisation.jacobian)


def solve_firmly(
    equations_at: Callable[[float], Equations], start: np.ndarray, least: float = 0.0
) -> tuple[Solution[Root], float]:
    """Find the least share, from `least` to 1, whose equations have a firm root.

    A share leans that far on a model for the true covariates. At 1 there is always a root.
    """
    for share in np.unique(least + (1 - least) * _SHARES):
        solution = solve(equations_at(share), start)
        if share == 1 or (solution.converged and solution.estimate.is_firm()):
            break
    return solution, float(share)


def solve(equations: Equations, start: np.ndarray) -> Solution[Root]:
    """Take Newton steps for as long as they bring the totals nearer to zero."""
    root = Root(equations, start, equations.linearised(start))
    unit = root.linearisation.information[0, 0]
    for n_iter in range(MAX_STEPS):
        totals, information = root.linearisation.totals, root.linearisation.information
        metric = ridged_inverse(information + information.T)
        gap, step = totals @ metric @ totals, root.inverse @ totals
        if gap < SETTLED * unit:
            root = Root(equations, root.coefficients + step, root.linearisation)
            return Solution(root, -gap, gap, n_iter, True)
        longest = min(1, _LONGEST_STEP / np.linalg.norm(step))
        for length in longest * np.array(_STEP_LENGTHS):
            coefficients = root.coefficients + length * step
            trial = equations.linearised(coefficients)
            if trial.totals @ metric @ trial.totals < (1 - length / 2) * gap:
                root = Root(equations, coefficients, trial)
                break
        else:
            break
    return Solution(root, -gap, gap, n_iter, False)


def _own_weights(weighting: Weights) -> np.ndarray:
    """The weight that leaves with one observed row: 1 under frequencies."""
    return weighting.squares / weighting.values

"""The doubly-smoothed likelihood of a regression, whatever its predictor's form."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from skdsmle.core.stacks import of_rows
from skdsmle.measurement_error.components import Parameters
from skdsmle.measurement_error.outcomes import Outcomes
from skdsmle.solvers.quasi_newton import maximise
from skdsmle.solvers.solution import Solution


@dataclass(frozen=True)
class Regressors:
    """Rows of a regression, as columns: their reduced points with their errors, and the design.

    `lift` maps a move of a reduced point to that of the design. Under a basis it is zero.
    """

    points: np.ndarray
    errors: np.ndarray
    design: np.ndarray
    lift: np.ndarray
    outcomes: Outcomes

    def __getitem__(self, rows: np.ndarray | slice) -> "Regressors":
        errors, design = of_rows(self.errors, rows), self.design[:, rows]
        return Regressors(self.points[:, rows], errors, design, self.lift, self.outcomes[rows])


@dataclass(frozen=True)
class Smoothing:
    """The kernel's covariance over the reduced columns, and its part in a Gaussian y.

    The kernel moves y by `y_slopes` times its move of the point, and by an independent normal of
    `y_variance`. `residual_variance` is the one that is held, or else 0.
    """

    covariance: np.ndarray
    y_slopes: np.ndarray
    y_variance: float
    residual_variance: float

    def total_variance(self, parameters: Parameters) -> float:
        return self.y_variance + self.residual_variance + float(parameters.sd @ parameters.sd)


@dataclass(frozen=True)
class Terms:
    """For some nodes: the rows that own them, their shares of those, log densities and scores."""

    owners: np.ndarray
    shares: np.ndarray
    log_densities: np.ndarray
    scores: np.ndarray


class Likelihood(ABC):
    rows: Regressors

    @abstractmethod
    def terms(self, parameters: Parameters) -> Iterator[Terms]: ...

    def tuned(self, parameters: Parameters) -> "Likelihood":
        """This likelihood, with any integration rule suited to parameters like these."""
        return self

    def weighted_terms(self, parameters: Parameters) -> Iterator[tuple[Terms, np.ndarray]]:
        weights = self.rows.outcomes.weights
        return ((terms, terms.shares * weights[terms.owners]) for terms in self.terms(parameters))

    def total(self, parameters: Parameters) -> tuple[float, np.ndarray]:
        """The penalised log-likelihood of all rows, and its gradient."""
        value, pull = self.rows.outcomes.penalty(parameters.coefficients)
        gradient = np.zeros(len(parameters.pack()))
        gradient[: len(pull)] = pull
        for terms, weights in self.weighted_terms(parameters):
            value += weights @ terms.log_densities
            gradient += terms.scores @ weights
        return value, gradient

    def information(self, parameters: Parameters) -> np.ndarray:
        roots = (
            terms.scores * np.sqrt(weights) for terms, weights in self.weighted_terms(parameters)
        )
        return np.asarray(sum(root @ root.T for root in roots))

    def row_scores(self, parameters: Parameters, wanted: np.ndarray) -> np.ndarray:
        """The combinations `wanted` of each row's scores."""
        scores = np.zeros((len(wanted), len(self.rows.outcomes)))
        for terms in self.terms(parameters):
            for total, row in zip(scores, wanted @ terms.scores * terms.shares, strict=True):
                np.add.at(total, terms.owners, row)
        return scores

    def maximise(self, start: Parameters, tol: float, max_iter: int) -> Solution[Parameters]:
        solution = maximise(
            lambda vector: self.total(start.unpack(vector)),
            lambda vector: self.information(start.unpack(vector)),
            start.pack(),
            tol,
            max_iter,
        )
        return solution.with_estimate(start.unpack(solution.estimate))

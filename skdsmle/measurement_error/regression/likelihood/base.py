"""What the smoothed likelihoods share: their parameters, their nodes and their maximisation."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from skdsmle.distributions.mixture import FactoredMixture
from skdsmle.measurement_error.regression.options import FitOptions
from skdsmle.measurement_error.regression.rows import NoisyPoints, Regressors
from skdsmle.smoothing.nodes import Nodes, nodes_about
from skdsmle.solvers.quasi_newton import maximise
from skdsmle.solvers.solution import Solution

_CHEAP = 1500  # so few nodes that a better rule costs little


@dataclass(frozen=True)
class Parameters:
    """Everything that is fitted. `sd` holds the residual sd, or nothing if that is not free."""

    coefficients: np.ndarray
    sd: np.ndarray
    mixture: FactoredMixture

    @classmethod
    def of_mixture(cls, mixture: FactoredMixture) -> Self:
        """Those of a likelihood that has no y."""
        return cls(np.zeros(0), np.zeros(0), mixture)

    def pack(self) -> np.ndarray:
        """Scores are stacked in the same order."""
        return np.concatenate([self.coefficients, self.sd, self.mixture.pack()])

    def unpack(self, vector: np.ndarray) -> "Parameters":
        """Read a vector of this layout."""
        coefficients, sd, rest = np.split(vector, np.cumsum([len(self.coefficients), len(self.sd)]))
        return Parameters(coefficients, sd, self.mixture.unpack(rest))


@dataclass(frozen=True)
class Smoothing:
    """The kernel's covariance over the reduced columns, and its part in a Gaussian y.

    The kernel moves y by `y_slopes` times its move of the point, and by an independent normal of
    `y_variance`. `residual_variance` is the one that is fixed, or else 0.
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


@dataclass(frozen=True)
class Likelihood(ABC):
    rows: NoisyPoints

    @abstractmethod
    def terms(self, parameters: Parameters) -> Iterator[Terms]: ...

    def penalty(self, parameters: Parameters) -> tuple[float, np.ndarray]:
        """What is added to the log-likelihood, and its gradient in the coefficients."""
        return 0.0, 0 * parameters.coefficients

    def tuned(self, parameters: Parameters) -> Self:
        """This likelihood, with any integration rule suited to parameters like these."""
        return self

    def weighted_terms(self, parameters: Parameters) -> Iterator[tuple[Terms, np.ndarray]]:
        weights = self.rows.weights
        return ((terms, terms.shares * weights[terms.owners]) for terms in self.terms(parameters))

    def total(self, parameters: Parameters) -> tuple[float, np.ndarray]:
        """The penalised log-likelihood of all rows, and its gradient."""
        value, on_coefficients = self.penalty(parameters)
        gradient = np.zeros(len(parameters.pack()))
        gradient[: len(on_coefficients)] = on_coefficients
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
        scores = np.zeros((len(wanted), len(self.rows)))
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


@dataclass(frozen=True)
class RegressionLikelihood(Likelihood):
    """The likelihood of the covariates and y together."""

    rows: Regressors
    smoothing: Smoothing

    def penalty(self, parameters: Parameters) -> tuple[float, np.ndarray]:
        return self.rows.penalty(parameters.coefficients)[:2]


@dataclass(frozen=True)
class KernelDraws:
    """Node j is row `owners[j]`, moved by `standard[:, j]` kernel sds, with a share of it."""

    owners: np.ndarray
    shares: np.ndarray
    standard: np.ndarray

    @classmethod
    def about(cls, n_columns: int, n_rows: int, kernel_size: float, options: FitOptions) -> Self:
        centres, ones = np.zeros((n_columns, n_rows)), np.ones(n_rows)
        nodes, rng = Nodes(centres, ones), np.random.default_rng(options.seed)
        if kernel_size:
            nodes = nodes_about(
                centres, ones, kernel_size, rng, options.integration, options.n_draws, cheap=_CHEAP
            )
        standard, shares = nodes.arrays()
        return cls(nodes.owners(), shares, standard)

    def moves(self, covariance: np.ndarray) -> np.ndarray:
        """The moves of the leading columns, under a kernel of this covariance."""
        root = np.linalg.cholesky(covariance) if covariance.any() else covariance
        return root @ self.standard[: len(root)]

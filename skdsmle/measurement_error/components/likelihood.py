"""A likelihood in a Gaussian mixture and any coefficients, and its maximisation."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from skdsmle.core.rows import slices
from skdsmle.core.stacks import of_rows
from skdsmle.distributions.gaussians import normalise
from skdsmle.distributions.mixture import FactoredMixture, Mixture
from skdsmle.distributions.noisy import Marginal
from skdsmle.measurement_error.components.points import NoisyPoints
from skdsmle.solvers.quasi_newton import maximise
from skdsmle.solvers.solution import Solution

_LEAST_LOG_SHARE = -100.0  # of a responsibility, whose square must not be subnormal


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
        first, second = len(self.coefficients), len(self.coefficients) + len(self.sd)
        return Parameters(
            vector[:first], vector[first:second], self.mixture.unpack(vector[second:])
        )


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
class NoisyNodes:
    """Points with their noise, the rows that own them, and their shares of those."""

    points: np.ndarray
    noise: np.ndarray
    owners: np.ndarray
    shares: np.ndarray


@dataclass(frozen=True)
class MixtureLikelihood(Likelihood):
    """The likelihood of the points alone."""

    @cached_property
    def nodes(self) -> NoisyNodes:
        rows = self.rows
        return NoisyNodes(rows.points, rows.errors, np.arange(len(rows)), np.ones(len(rows)))

    def terms(self, parameters: Parameters) -> Iterator[Terms]:
        nodes, mixture = self.nodes, parameters.mixture
        for block, marginal in self._marginals(mixture):
            responsibilities = marginal.log_terms
            log_densities = normalise(responsibilities, least=_LEAST_LOG_SHARE)
            scores = marginal.parameter_scores(mixture, responsibilities)
            yield Terms(nodes.owners[block], nodes.shares[block], log_densities, scores)

    def value(self, mixture: Mixture) -> float:
        """The log-likelihood, without the cost of its gradient."""
        weights = self.nodes.shares * self.rows.weights[self.nodes.owners]
        parts = (
            weights[block] @ normalise(own.log_terms) for block, own in self._marginals(mixture)
        )
        return float(sum(parts))

    def _marginals(self, mixture: Mixture) -> Iterator[tuple[slice, Marginal]]:
        nodes = self.nodes
        for block in slices(len(nodes.owners), 2 * mixture.means.size):
            yield block, Marginal.of(mixture, nodes.points[:, block], of_rows(nodes.noise, block))

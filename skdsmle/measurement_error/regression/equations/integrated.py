"""The equations when y's mean must be integrated: through a basis, or over a hidden part.

They regress y on its mean given the observed w, under a fitted mixture. The instrument T is the
design's mean given w. With m the mean of y at the true x, u the error and S its covariance, the
product of T and m is estimated by the posterior mean of

    the sum over j of (u - S d/dw)^j T  times  (d/dx)^j m / j!.

Every term but the first has the mean zero, by Stein's identity, so the sum is unbiased if the
mixture is right. Cut after the order j, it is also unbiased under any mixture if m is a polynomial
of that degree, and so for squares and interactions under a linear link.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from skdsmle.core.rows import slices
from skdsmle.core.threads import map_blocks
from skdsmle.distributions.mixture import Mixture
from skdsmle.errors.hidden import crossed
from skdsmle.measurement_error.regression.data import RegressionData
from skdsmle.measurement_error.regression.equations.base import Equations, Linearisation
from skdsmle.measurement_error.regression.equations.nodes import RowNodes, Rules
from skdsmle.measurement_error.regression.equations.posterior import Posterior
from skdsmle.measurement_error.regression.equations.under_mixture import Variants
from skdsmle.measurement_error.regression.rows import Regressors


@dataclass(frozen=True)
class IntegratedEquations(Equations):
    """As `share` grows to 1, the orders beyond the first term fade, the highest first.

    Each row is weighted by exp(-`tempering` @ T).
    """

    rows: Regressors
    precisions: np.ndarray
    rules: Rules
    blocks: list[RowNodes]
    tempering: np.ndarray
    share: float
    n_threads: int

    @classmethod
    def about(
        cls,
        data: RegressionData,
        picks: np.ndarray,
        rows: Regressors,
        mixture: Mixture,
        rules: Rules,
        n_threads: int,
    ) -> Self:
        """`rows` are those of `data` at these `picks`."""
        n_nodes = len(mixture) * len(rules)
        blocks = [
            RowNodes.about(data, picks, rows, own, mixture, rules)
            for own in slices(len(rows), 2 * n_nodes)
        ]
        return cls(
            rows, np.ones(len(rows)), rules, blocks, np.zeros(len(rows.design)), 0.0, n_threads
        )

    @property
    def calibrated(self) -> Regressors:
        """The rows, with the design's mean in place of the design."""
        return replace(self.rows, design=np.hstack([block.design for block in self.blocks]))

    def terms(self, coefficients: np.ndarray) -> np.ndarray:
        def of_block(place: int) -> np.ndarray:
            block = self.blocks[place]
            means, instruments = self._means(block, coefficients), block.instruments(self.tempering)
            residuals = self._residuals(block, means, self._node_weights[place])
            return np.einsum("api,ai->pi", instruments, residuals)

        return np.hstack(list(map_blocks(of_block, range(len(self.blocks)), self.n_threads)))

    def row_slopes(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes = [self._slopes(block, self._means(block, coefficients)) for block in self.blocks]
        return np.hstack(slopes), self.calibrated.design

    def mean_variances(self, coefficients: np.ndarray) -> np.ndarray:
        """The variance, given each row, of y's mean at the true covariates."""
        variances = []
        for block in self.blocks:
            means = self._means(block, coefficients)
            means -= (block.shares * means).sum(axis=0)
            variances.append((block.shares * means**2).sum(axis=0))
        return np.hstack(variances)

    def totals_under(self, coefficients: np.ndarray, variants: Variants) -> np.ndarray:
        """The totals, as columns, under slightly different mixtures and rows.

        The nodes stay where they are, so the basis is not evaluated again.
        """
        weights = self.weights

        def of_block(block: RowNodes) -> np.ndarray:
            means = self._means(block, coefficients)
            instruments, totals = block.instruments(self.tempering) * weights[block.rows], []
            for mixture, rows in variants:
                posterior = Posterior.of(mixture, rows[block.rows])
                residuals = self._residuals(block, means, self._weights(block, posterior, rows))
                residuals = block.under_errors(residuals, posterior.errors)
                totals.append(np.einsum("api,ai->p", instruments, residuals))
            return np.transpose(totals)

        return np.sum(list(map_blocks(of_block, self.blocks, self.n_threads)), axis=0)

    def _parts(self, coefficients: np.ndarray) -> Iterable[Linearisation]:
        weights, all_node_weights = self.weights, self._node_weights

        def of_block(place: int) -> Linearisation:
            block, node_weights = self.blocks[place], all_node_weights[place]
            means = self._means(block, coefficients)
            instruments = block.instruments(self.tempering) * weights[block.rows]
            slopes = node_weights * self.rows.responses.family.mean_slope(means)
            in_changes = np.einsum("aqi,fqi->aif", slopes, block.changes.features)
            jacobian = (instruments @ in_changes).sum(axis=0) @ block.changes.to_design.T
            in_design = np.einsum("api,ai->pi", instruments, slopes.sum(axis=1))
            return Linearisation(
                np.einsum("api,ai->p", instruments, self._residuals(block, means, node_weights)),
                jacobian + in_design @ self.rows.design[:, block.rows].T,
                self._slopes(block, means) * weights[block.rows] @ block.design.T,
            )

        return map_blocks(of_block, range(len(self.blocks)), self.n_threads)

    @property
    def _factors(self) -> np.ndarray:
        """The factor on each order of the expansion, from the first."""
        n_orders = self.rules.additive.n_orders
        return np.clip(n_orders * (1 - self.share) - np.arange(n_orders), 0, 1)

    @cached_property
    def _node_weights(self) -> list[np.ndarray]:
        return [self._weights(block, block.posterior, self.rows) for block in self.blocks]

    def _weights(self, block: RowNodes, posterior: Posterior, rows: Regressors) -> np.ndarray:
        """The weights on a block's nodes, under this posterior and these rows' hidden part."""
        weights = posterior.weights(block.posterior.nodes(self.rules.additive), self._factors)
        return crossed(weights, self.rules.hidden_moves(rows[block.rows]).shares)

    def _means(self, block: RowNodes, coefficients: np.ndarray) -> np.ndarray:
        """The mean of y at each node."""
        predictor = self.rows[block.rows].predictor(coefficients)
        return self.rows.responses.family.mean(predictor + block.changes.of_predictor(coefficients))

    def _residuals(
        self, block: RowNodes, means: np.ndarray, node_weights: np.ndarray
    ) -> np.ndarray:
        """What each of the instruments multiplies."""
        residuals = -np.einsum("aqi,qi->ai", node_weights, means)
        residuals[0] += self.rows.responses.y[block.rows]
        return residuals

    def _slopes(self, block: RowNodes, means: np.ndarray) -> np.ndarray:
        slopes = np.einsum("qi,qi->i", block.shares, self.rows.responses.family.mean_slope(means))
        return block.design * (slopes * np.exp(-self.tempering @ block.design))

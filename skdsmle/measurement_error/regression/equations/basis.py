"""The equations when a basis makes the predictor nonlinear in the true covariates.

They regress y on its mean given the observed w, under a fitted mixture. The instrument T is the
design's mean given w. With m the mean of y at the true x, u the error and S its covariance, the
product of T and m is estimated by the posterior mean of

    the sum over j of (u - S d/dw)^j T  times  (d/dx)^j m / j!.

Every term but the first has the mean zero, by Stein's identity, so the sum is unbiased if the
mixture is right. Cut after the order j, it is also unbiased under any mixture if m is a polynomial
of that degree, and so for squares and interactions under a linear link.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from skdsmle.core.rows import slices
from skdsmle.core.stacks import invert, times
from skdsmle.core.threads import map_blocks
from skdsmle.distributions.mixture import Mixture
from skdsmle.measurement_error.regression.data import RegressionData
from skdsmle.measurement_error.regression.design import DesignChanges
from skdsmle.measurement_error.regression.equations.base import Equations, Linearisation
from skdsmle.measurement_error.regression.equations.posterior import Posterior
from skdsmle.measurement_error.regression.quadrature import NormalRule, fine_rule, smooth_rule
from skdsmle.measurement_error.regression.rows import Regressors

_PROBED_ROWS = 200
# The share of the design's spread that few nodes may miss. Its square is about the bias.
_ROUGHNESS = 0.02


@dataclass(frozen=True)
class _Block:
    """Some rows, with the basis at their nodes, whose posterior weights are `shares`.

    `derivatives` are T's, in S d/dw, from the order 0. Those are the design's joint cumulants with
    the true noisy columns. Each has the shape (directions, coefficients, rows).
    """

    rows: slice
    posterior: Posterior
    shares: np.ndarray
    changes: DesignChanges
    derivatives: list[np.ndarray]

    @classmethod
    def about(
        cls,
        data: RegressionData,
        picks: np.ndarray,
        rows: Regressors,
        own: slice,
        mixture: Mixture,
        rule: NormalRule,
    ) -> Self:
        posterior = Posterior.of(mixture, rows[own])
        nodes = posterior.nodes(rule)
        shares = posterior.weights(nodes, np.zeros(0))[0]
        moves = nodes.points.reshape(-1, *shares.shape) - posterior.observed[:, None]
        changes = data.design_changes(picks[own], moves)

        def centred(values: np.ndarray) -> np.ndarray:
            return values - np.einsum("aqi,qi->ai", values, shares)[:, None]

        powers = [np.ones((1, *shares.shape)), moves := centred(moves)]
        if rule.n_orders > 1:
            powers.append(centred((moves[:, None] * moves).reshape(-1, *shares.shape)))
        derivatives = [
            changes.to_design @ np.einsum("aqi,fqi->afi", power * shares, changes.features)
            for power in powers
        ]
        derivatives[0] += rows.design[:, own]
        return cls(own, posterior, shares, changes, derivatives)

    @property
    def design(self) -> np.ndarray:
        """The design's mean given each row."""
        return self.derivatives[0][0]

    def instruments(self, tempering: np.ndarray) -> np.ndarray:
        """The terms of the expansion of T exp(-`tempering` @ T), in -S d/dw."""
        design, first, *rest = self.derivatives
        rates = (tempering @ first)[:, None]
        terms = [design, design * rates - first]
        for second in rest:
            crossed = first[:, None] * rates
            by_product = design * rates[:, None] * rates - crossed - crossed.swapaxes(0, 1)
            own = second - design * (tempering @ second)[:, None]
            terms.append((own + by_product.reshape(second.shape)) / 2)
        return np.concatenate(terms) * np.exp(-tempering @ self.design)

    def under_errors(self, residuals: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Rescale what the instruments multiply, as if their S d/dw had these errors for S."""
        ratios = np.einsum("abi,bci->cai", errors, invert(self.posterior.errors)[0])
        size = len(ratios)
        zeroth, first, second = np.split(residuals, [1, 1 + size])
        if len(second):
            second = times(ratios[:, :, None], second.reshape(size, size, -1))
            second = times(ratios[:, :, None], second.swapaxes(0, 1)).reshape(size**2, -1)
        return np.vstack([zeroth, times(ratios, first), second])


@dataclass(frozen=True)
class BasisEquations(Equations):
    """As `share` grows to 1, the orders beyond the first term fade, the highest first.

    Each row is weighted by exp(-`tempering` @ T).
    """

    rows: Regressors
    precisions: np.ndarray
    rule: NormalRule
    blocks: list[_Block]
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
        rule: NormalRule,
        n_threads: int,
    ) -> Self:
        """`rows` are those of `data` at these `picks`."""
        n_nodes = len(mixture) * len(rule)
        blocks = [
            _Block.about(data, picks, rows, own, mixture, rule)
            for own in slices(len(rows), 2 * n_nodes)
        ]
        return cls(
            rows, np.ones(len(rows)), rule, blocks, np.zeros(len(rows.design)), 0.0, n_threads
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

    def totals_under(
        self, coefficients: np.ndarray, variants: Sequence[tuple[Mixture, Regressors]]
    ) -> np.ndarray:
        """The totals, as columns, under slightly different mixtures and rows.

        The nodes stay where they are, so the basis is not evaluated again.
        """
        weights = self.weights

        def of_block(block: _Block) -> np.ndarray:
            means, nodes = self._means(block, coefficients), block.posterior.nodes(self.rule)
            instruments, totals = block.instruments(self.tempering) * weights[block.rows], []
            for mixture, rows in variants:
                posterior = Posterior.of(mixture, rows[block.rows])
                residuals = self._residuals(block, means, posterior.weights(nodes, self._factors))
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
        n_orders = self.rule.n_orders
        return np.clip(n_orders * (1 - self.share) - np.arange(n_orders), 0, 1)

    @cached_property
    def _node_weights(self) -> list[np.ndarray]:
        posteriors = (block.posterior for block in self.blocks)
        return [
            posterior.weights(posterior.nodes(self.rule), self._factors) for posterior in posteriors
        ]

    def _means(self, block: _Block, coefficients: np.ndarray) -> np.ndarray:
        """The mean of y at each node."""
        predictor = self.rows[block.rows].predictor(coefficients)
        return self.rows.responses.family.mean(predictor + block.changes.of_predictor(coefficients))

    def _residuals(self, block: _Block, means: np.ndarray, node_weights: np.ndarray) -> np.ndarray:
        """What each of the instruments multiplies."""
        residuals = -np.einsum("aqi,qi->ai", node_weights, means)
        residuals[0] += self.rows.responses.y[block.rows]
        return residuals

    def _slopes(self, block: _Block, means: np.ndarray) -> np.ndarray:
        slopes = np.einsum("qi,qi->i", block.shares, self.rows.responses.family.mean_slope(means))
        return block.design * (slopes * np.exp(-self.tempering @ block.design))


def choose_rule(data: RegressionData, mixture: Mixture, n_draws: int | None) -> NormalRule:
    """Few nodes, if on a sample of rows they give the design's mean as many do.

    Refuse rows that are too many even for those.
    """
    picks, weighting = data.rows.subsample(_PROBED_ROWS)
    rows, n_noisy = data.rows.taken(picks, weighting), data.rows.n_noisy
    few, many = smooth_rule(n_noisy), fine_rule(n_noisy, n_draws)
    coarse, fine = (
        _Block.about(data, picks, rows, slice(None), mixture, each) for each in (few, many)
    )
    most_nodes = fine.changes.most_draws(len(data.rows), n_noisy) // len(mixture)
    coarse.changes.check_size(len(data.rows), n_noisy)
    # Each feature is compared in its own units, since whitening would mix rough ones with smooth.
    gaps, means = (
        np.linalg.pinv(data.whitening.matrix) @ each
        for each in (coarse.design - fine.design, fine.design)
    )
    is_rough = (gaps.std(axis=1) > _ROUGHNESS * means.std(axis=1) + 1e-9 * data.whitening.sds).any()
    if not is_rough or most_nodes <= len(few):
        return few
    return many if len(many) <= most_nodes else fine_rule(n_noisy, most_nodes)

"""Nodes for each row's true values, with the design at them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skdsmle.core.stacks import invert, times
from skdsmle.distributions.mixture import Mixture
from skdsmle.errors.hidden import Hidden, crossed
from skdsmle.measurement_error.regression.data import RegressionData
from skdsmle.measurement_error.regression.design import DesignChanges
from skdsmle.measurement_error.regression.equations.posterior import Posterior
from skdsmle.measurement_error.regression.quadrature import NormalRule, fine_rule, smooth_rule
from skdsmle.measurement_error.regression.rows import Regressors

_PROBED_ROWS = 200
# The share of the design's spread that few nodes may miss. Its square is about the bias.
_ROUGHNESS = 0.02


@dataclass(frozen=True)
class Rules:
    """One rule for the additive errors, and one for any hidden normal part."""

    additive: NormalRule
    hidden: NormalRule

    @classmethod
    def for_rows(cls, rows: Regressors, is_fine: bool, size: int | None = None) -> Self:
        """A fine rule has `size` points, by default as many as a step or a kink needs."""

        def rule(n_columns: int, is_needed: bool) -> NormalRule:
            if not is_needed:
                return NormalRule(np.zeros((n_columns, 1)), np.ones(1), 0)
            return fine_rule(n_columns, size) if is_fine else smooth_rule(n_columns)

        n_normal = rows.hidden.n_normal if rows.hidden else 0
        return cls(rule(rows.n_noisy, bool(rows.errors.any())), rule(n_normal, n_normal > 0))

    def __len__(self) -> int:
        return len(self.additive) * len(self.hidden)

    def hidden_moves(self, rows: Regressors) -> Hidden:
        hidden = rows.hidden or Hidden.normal(np.zeros((rows.n_noisy, rows.n_noisy)))
        return hidden.as_moves(self.hidden.points, self.hidden.weights)


@dataclass(frozen=True)
class RowNodes:
    """Some rows, with the design at their nodes, whose posterior weights are `shares`.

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
        rules: Rules,
    ) -> Self:
        posterior, hidden = Posterior.of(mixture, rows[own]), rules.hidden_moves(rows[own])
        nodes = posterior.nodes(rules.additive)
        shares = posterior.weights(nodes, np.zeros(0))[0]
        moves = nodes.points.reshape(-1, *shares.shape) - posterior.observed[:, None]
        changes = data.design_changes(picks[own], hidden.added_to(moves))

        def centred(values: np.ndarray) -> np.ndarray:
            return values - np.einsum("aqi,qi->ai", values, shares)[:, None]

        powers = [np.ones((1, *shares.shape)), moves := centred(moves)]
        if rules.additive.n_orders > 1:
            powers.append(centred((moves[:, None] * moves).reshape(-1, *shares.shape)))
        derivatives = [
            changes.to_design
            @ np.einsum("aqi,fqi->afi", crossed(power * shares, hidden.shares), changes.features)
            for power in powers[: 1 + rules.additive.n_orders]
        ]
        derivatives[0] += rows.design[:, own]
        return cls(own, posterior, crossed(shares, hidden.shares), changes, derivatives)

    @property
    def design(self) -> np.ndarray:
        """The design's mean given each row."""
        return self.derivatives[0][0]

    def instruments(self, tempering: np.ndarray) -> np.ndarray:
        """The terms of the expansion of T exp(-`tempering` @ T), in -S d/dw."""
        design, *rest = self.derivatives
        terms = [design]
        if rest:
            rates = (tempering @ rest[0])[:, None]
            terms.append(design * rates - rest[0])
        for second in rest[1:]:
            mixed = rest[0][:, None] * rates
            by_product = design * rates[:, None] * rates - mixed - mixed.swapaxes(0, 1)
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
        return np.vstack([zeroth, times(ratios, first) if len(first) else first, second])


def choose_rules(data: RegressionData, mixture: Mixture, n_draws: int | None) -> Rules:
    """Few nodes, if on a sample of rows they give the design's mean as many do.

    Refuse rows that are too many even for those.
    """
    picks, weighting = data.rows.subsample(_PROBED_ROWS)
    rows, n_noisy = data.rows.taken(picks, weighting), data.rows.n_noisy
    few, many = Rules.for_rows(rows, False), Rules.for_rows(rows, data.basis is not None, n_draws)
    coarse, fine = (
        RowNodes.about(data, picks, rows, slice(None), mixture, each) for each in (few, many)
    )
    most_nodes = fine.changes.most_draws(len(data.rows), n_noisy) * len(many) // len(fine.shares)
    coarse.changes.check_size(len(data.rows), n_noisy)
    # Each feature is compared in its own units, since whitening would mix rough ones with smooth.
    gaps, means = (
        np.linalg.pinv(data.whitening.matrix) @ each
        for each in (coarse.design - fine.design, fine.design)
    )
    is_rough = (gaps.std(axis=1) > _ROUGHNESS * means.std(axis=1) + 1e-9 * data.whitening.sds).any()
    if not is_rough or most_nodes <= len(few):
        return few
    n_rules = (len(many.additive) > 1) + (len(many.hidden) > 1)
    return (
        many
        if len(many) <= most_nodes
        else Rules.for_rows(rows, True, int(most_nodes ** (1 / n_rules)))
    )

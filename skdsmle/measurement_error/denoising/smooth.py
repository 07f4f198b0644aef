"""The Gaussian mixture that maximises the deconvolution's objective, made safe for new rows."""

from dataclasses import dataclass

import numpy as np

from skdsmle.core.stacks import invert
from skdsmle.core.weights import Weights
from skdsmle.distributions.gaussians import normalise
from skdsmle.distributions.mixture import Mixture
from skdsmle.distributions.noisy import Marginal
from skdsmle.measurement_error.regression.calibration import matched_normal
from skdsmle.measurement_error.regression.likelihood.base import KernelDraws, Parameters
from skdsmle.measurement_error.regression.likelihood.components import SelectionCriterion, _grow
from skdsmle.measurement_error.regression.likelihood.covariates import CovariateLikelihood
from skdsmle.measurement_error.regression.rows import NoisyPoints
from skdsmle.solvers.npmle.gradient_function import NodeLikelihood

_MOST_COMPONENTS = 12
_MOST_ROWS = 10_000  # in the criterion: what only more rows would show changes no answer
_PRICE = 1.0  # of a parameter, as in AIC
_MAX_ITER = 200

# Each component of the tail has 4 times the sd of the last and 1/64 of its weight, as in a t(3).
_TAIL_VARIANCES = 16.0 ** np.arange(4)
_TAIL_SHARES = 64.0 ** -np.arange(4)

_VARIANCE_DOUBT = 5.0


@dataclass(frozen=True)
class SmoothFit:
    """Intervals add `margins` to the components' covariances, for the fit's own error."""

    mixture: Mixture
    margins: np.ndarray


def fit_smooth(nodes: NodeLikelihood, n_rows: float, n_noisy: int) -> SmoothFit:
    weights = Weights.frequencies(min(n_rows, _MOST_ROWS) * nodes.weights)
    rows = NoisyPoints(nodes.points, invert(nodes.precisions)[0], weights)
    d, size = nodes.points.shape
    draws = KernelDraws(np.arange(size), np.ones(size), np.zeros((d, size)))
    likelihood = CovariateLikelihood(rows, draws, np.zeros((d, d)), np.zeros((d, d)))
    start = Parameters.of_mixture(matched_normal(rows))
    criterion = SelectionCriterion(_MOST_COMPONENTS, d, _PRICE)
    mixture = _grow(likelihood, start, criterion, _MAX_ITER).mixture

    marginal = Marginal.of(mixture, rows.points, rows.errors)
    normalise(shares := marginal.log_terms, nodes.weights)
    totals = shares.sum(axis=1)
    observed = np.linalg.inv((marginal.precisions * shares).sum(axis=-1).T / totals[:, None, None])
    of_means = observed / np.maximum(n_rows * totals, 1)[:, None, None]
    mixture = mixture.widened(of_means)
    whole = Mixture(mixture.weights, mixture.means, observed).moment_matched()
    margins = _margins(mixture, observed, of_means, n_rows, n_noisy)
    return SmoothFit(
        _with_tail(mixture, whole, 1 / min(n_rows, _MOST_ROWS)),
        np.concatenate([margins, np.zeros((len(_TAIL_SHARES), d, d))]),
    )


def _margins(mixture, observed, of_means, n_rows, n_noisy):
    def given(covariances):
        return 1 / np.einsum("kaa->ka", np.linalg.inv(covariances))[:, :n_noisy]

    total = given(mixture.moment_matched().covariances)
    own, se2 = given(observed), given(of_means)
    extra = _VARIANCE_DOUBT * se2 * own / (total + np.sqrt(2 * own * se2))
    margins = np.zeros_like(observed)
    margins[:, np.arange(n_noisy), np.arange(n_noisy)] = extra
    return margins


def _with_tail(mixture: Mixture, normal: Mixture, weight: float) -> Mixture:
    """Add ever wider copies of a normal, so that a row far from all others is left near itself."""
    weights = np.r_[mixture.weights, weight * _TAIL_SHARES]
    means = np.vstack([mixture.means, normal.means.repeat(len(_TAIL_SHARES), axis=0)])
    tail = _TAIL_VARIANCES[:, None, None] * normal.covariances
    return Mixture(weights / weights.sum(), means, np.concatenate([mixture.covariances, tail]))

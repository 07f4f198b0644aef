"""The Gaussian mixture that maximises the deconvolution's objective, made safe for new rows."""

from dataclasses import dataclass

import numpy as np

from skdsmle.core.algebra import Full
from skdsmle.core.stacks import invert
from skdsmle.core.weights import Weights
from skdsmle.distributions.discrete import Discrete
from skdsmle.distributions.gaussians import normalise
from skdsmle.distributions.mixture import FactoredMixture, Mixture
from skdsmle.distributions.noisy import Marginal
from skdsmle.measurement_error.components.likelihood import MixtureLikelihood, Parameters
from skdsmle.measurement_error.components.points import NoisyPoints
from skdsmle.measurement_error.denoising.search import best_mixture, smoothest
from skdsmle.measurement_error.observed import ObservedRows
from skdsmle.measurement_error.reduction import Reduction
from skdsmle.smoothing.kernel import Kernel, least_variance
from skdsmle.solvers.npmle.gradient_function import NodeLikelihood
from skdsmle.solvers.quasi_newton import damped

_MOST_ROWS = 10_000  # in the criterion: what only more rows would show changes no answer
# AIC's price of a parameter is 1. A kernel shrinks the gain from a third moment, and its price.
_DISCOUNT, _LEAST_PRICE = 3, 0.5

# Each component of the tail has 4 times the sd of the last and 1/64 of its weight, as in a t(3).
_TAIL_VARIANCES = 16.0 ** np.arange(4)
_TAIL_SHARES = 64.0 ** -np.arange(4)

# The margin of a lone component, without which intervals from 50 very noisy rows cover 90%.
_LONE_MARGIN = 1.5  # squared standard errors of its variance, over the variance of G
_LONE_POWER = 4  # of its weight, so that either of two equal atoms has next to none
# Intervals about two atoms that overlap cover 90% with none of that margin, and 99% with all.
_OVERLAP_SHARE = 0.3


@dataclass(frozen=True)
class SmoothFit:
    """A mixture over reduced columns. Intervals add `margins` to its covariances."""

    mixture: Mixture
    margins: np.ndarray
    reduction: Reduction

    @property
    def is_discrete(self) -> bool:
        """A fit in format 1 has only the maximiser's atoms."""
        return not self.mixture.covariances.any()


def fit_smooth(
    sample: ObservedRows, kernel: Kernel | None, nodes: NodeLikelihood, atoms: Discrete | None
) -> SmoothFit:
    """Each component is widened by the sampling covariance of its mean, so none is an atom."""
    n_rows, n_noisy = sample.weighting.total, len(sample.covariates.noisy)
    counted = min(n_rows, _MOST_ROWS)
    weights = Weights.frequencies(counted * nodes.weights)
    rows = NoisyPoints(nodes.points, invert(nodes.precisions)[0], weights)
    price = max((1 + kernel.relative_size) ** -_DISCOUNT, _LEAST_PRICE) if kernel else 1.0
    fitted = smoothest(best_mixture(rows, atoms, price), rows, n_noisy, price)

    observed, counts = _as_observed(fitted, rows), np.maximum(n_rows * fitted.weights, 1)
    mixture = fitted.widened(observed.covariances / counts[:, None, None])
    if kernel:
        unresolved = _along_indices(kernel.covariance, n_noisy)
        mixture = mixture.widened(least_variance(counts)[:, None, None] * unresolved)
    margins = _variance_margins(mixture, observed, counts)
    margins += _OVERLAP_SHARE * _overlap_margins(mixture, rows, observed, counts, counted / n_rows)
    margins[:, n_noisy:] = 0
    return SmoothFit(
        _with_tail(mixture, observed.moment_matched(), 1 / counted),
        Full().from_variances(np.pad(margins, [(0, len(_TAIL_SHARES)), (0, 0)])),
        sample.reduction,
    )


def _as_observed(mixture: Mixture, rows: NoisyPoints) -> Mixture:
    """Add to each component the noise of its own rows, averaged as precisions."""
    marginal = Marginal.of(mixture, rows.points, rows.errors)
    normalise(shares := marginal.log_terms, rows.weights)
    precisions = (marginal.precisions * (shares / shares.sum(axis=1, keepdims=True))).sum(axis=-1)
    return Mixture(mixture.weights, mixture.means, invert(precisions)[0].T)


def _along_indices(kernel: np.ndarray, n_noisy: int) -> np.ndarray:
    """The part of the kernel that moves the indices, which have no errors to blur them."""
    return kernel[:, n_noisy:] @ np.linalg.solve(kernel[n_noisy:, n_noisy:], kernel[n_noisy:])


def _variance_margins(mixture: Mixture, observed: Mixture, counts: np.ndarray) -> np.ndarray:
    """What intervals add to each variance, since too small a one costs them more than too large.

    It matters where one component is most of G, and the errors could explain much of its spread.
    """
    errors = _conditional_variances(observed) * np.sqrt(2 / counts[:, None])
    whole = _conditional_variances(mixture.moment_matched())
    return _LONE_MARGIN * mixture.weights[:, None] ** _LONE_POWER * errors**2 / (whole + errors)


def _overlap_margins(
    mixture: Mixture, rows: NoisyPoints, observed: Mixture, counts: np.ndarray, share: float
) -> np.ndarray:
    """What the doubt over whose rows are whose adds to the sampling variance of each mean.

    `rows` count for this `share` of the sample. No mean is less certain than one row makes it.
    """
    of_one_row = Full().variances(observed.covariances)
    parameters = Parameters.of_mixture(FactoredMixture.from_mixture(mixture))
    covariance = np.linalg.inv(damped(MixtureLikelihood(rows).information(parameters)))
    of_means = np.diag(covariance).reshape(-1, len(mixture))[1 : len(rows.points) + 1].T * share
    return np.clip(of_means - of_one_row / counts[:, None], 0, of_one_row)


def _conditional_variances(mixture: Mixture) -> np.ndarray:
    """For each component, the variance of each column given the others."""
    return 1 / np.einsum("aak->ka", invert(mixture.covariances.T)[0])


def _with_tail(mixture: Mixture, normal: Mixture, weight: float) -> Mixture:
    """Add ever wider copies of a normal, so that a row far from all others is left near itself."""
    weights = np.r_[mixture.weights, weight * _TAIL_SHARES]
    means = np.vstack([mixture.means, normal.means.repeat(len(_TAIL_SHARES), axis=0)])
    tail = _TAIL_VARIANCES[:, None, None] * normal.covariances
    return Mixture(weights / weights.sum(), means, np.concatenate([mixture.covariances, tail]))

"""Components with t-like tails: each is a few normals with one mean and proportional covariances.

A t distribution is a normal whose covariance is scaled by an inverse gamma variable. Here that
variable takes the values `SCALES`, so the convolution with a kernel stays closed.
"""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from skdsmle.distributions.gaussians import Gaussians
from skdsmle.distributions.mixture import Mixture
from skdsmle.mixture.expectation import Expectation, Moments

TAILS = ("normal", "heavy")
# Octaves where a t has its mass, and then ever longer strides, out to strays at thousands of sds.
SCALES = 2.0 ** np.array([-2, -1, 0, 1, 2, 3, 4.5, 7, 12, 24])
FIRST_DOF = 6.0
LOG_DOF_LIMITS = (0.0, np.log(50))  # from Cauchy's tails to a scale that hardly leaves 1
_LOG_CELLS = np.log(np.gradient(np.log(SCALES)))
_REMOTENESS = (np.log(SCALES) + 1 / SCALES - 1) / 2  # minus the log density, per degree of freedom
_LONGEST_STEP = 0.5  # in the log degrees of freedom


def scale_weights(dof: np.ndarray | float) -> np.ndarray:
    """The probabilities of `SCALES`, along a new last axis."""
    return softmax(_LOG_CELLS - np.multiply.outer(dof, _REMOTENESS), axis=-1)


def dof_scores(dof: float) -> np.ndarray:
    """The slope of each scale's log probability in the degrees of freedom."""
    return scale_weights(dof) @ _REMOTENESS - _REMOTENESS


def expanded(mixture: Mixture, dof: np.ndarray | float, kernel: np.ndarray | float = 0) -> Mixture:
    """Replace each component by its normals, side by side. The `kernel` in it is not scaled.

    With infinite degrees of freedom a component is one normal already.
    """
    if np.isinf(dof).all():
        return mixture
    axis, per_matrix = mixture.weights.ndim - 1, mixture.algebra.per_matrix
    weights = mixture.weights[..., None] * scale_weights(dof)[..., None, :]
    own = np.repeat(mixture.covariances - kernel, len(SCALES), axis=axis)
    return Mixture(
        weights.reshape(*weights.shape[:axis], -1),
        np.repeat(mixture.means, len(SCALES), axis=axis),
        own * per_matrix(np.tile(SCALES, weights.shape[axis])) + kernel,
    )


def heavy_expectation(
    expectation: Expectation, mixtures: Mixture, log_dofs: np.ndarray
) -> tuple[np.ndarray, Moments, np.ndarray]:
    """The E step for a stack of smoothed mixtures. Also return the share of each scale.

    The moments are those at which normal components would have the same gradient. Under a narrow
    kernel they are the familiar ones, with each node weighted by its inverse scale.
    """
    algebra = mixtures.algebra
    identity = algebra.identity(mixtures.means.shape[-1])
    scaled = expanded(mixtures, np.exp(log_dofs), identity)
    # The widest scale magnifies the rounding in a flat covariance, which may outgrow the kernel.
    normals = Gaussians.factor(
        replace(scaled, covariances=algebra.clip(scaled.covariances, 0.5)), algebra
    )
    objectives, moments = expectation(normals)

    def by_scale(values: np.ndarray) -> np.ndarray:
        return values.reshape(*mixtures.weights.shape, len(SCALES), *values.shape[2:])

    gains = algebra.product(mixtures.covariances[:, :, None], by_scale(normals.precisions))
    first = algebra.apply(gains, by_scale(moments.first)[..., None])[..., 0]
    excess = moments.second - algebra.per_matrix(moments.shares) * normals.mixture.covariances
    excess = algebra.product(algebra.product(gains, by_scale(excess)), algebra.transpose(gains))
    shares = by_scale(moments.shares).sum(axis=2)
    second = (algebra.per_matrix(SCALES) * excess).sum(axis=2)
    second += algebra.per_matrix(shares) * mixtures.covariances
    pooled = Moments(mixtures.means, shares, first.sum(axis=2), second)
    return objectives, pooled, by_scale(moments.shares).sum(axis=1)


def dof_step(log_dofs: np.ndarray, scale_shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A step of Fisher scoring in the log degrees of freedom, and the gradient along it."""
    dofs = np.exp(log_dofs)
    chances = scale_weights(dofs)
    expected = chances @ _REMOTENESS
    gradients = dofs * (expected - scale_shares @ _REMOTENESS)
    information = dofs**2 * (chances @ _REMOTENESS**2 - expected**2)
    steps = np.clip(gradients / information, -_LONGEST_STEP, _LONGEST_STEP)
    steps = np.clip(log_dofs + steps, *LOG_DOF_LIMITS) - log_dofs
    return steps, gradients * (steps != 0)

"""How far the parameters of overlapping components can move together.

Such components trade weight along a bent ridge of the likelihood, which flattens as they merge. An
interval from the curvature at the top alone is then too short. So each weight is walked up and
down, with the other parameters refitted to rows from the fit itself, until the likelihood ratio
would refuse it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from skdsmle.core.floats import TINY
from skdsmle.distributions.gaussians import Gaussians, normalise
from skdsmle.distributions.mixture import Mixture
from skdsmle.mixture.layout import Layout
from skdsmle.mixture.scores import scores
from skdsmle.mixture.tails import expanded

_STRIDE = 0.5  # standard errors of the weight
_MOST_STEPS = 12
_MOST_HALVINGS = 5
_LEAST_INFLATION = 1.5  # of a weight's variance over the binomial one, without which none overlap
_STRAIGHT = 0.03  # a standard error of the logit under which the ridge has no room to bend


@dataclass(frozen=True)
class Ridges:
    """The ridges of a `mixture` that was fitted to `n_rows` rows under a `kernel`.

    `points` and `shares` stand for the smoothed fit. `jacobian` maps a step in the parameters
    that have scores to one in all those of the layout, which include the last weight.
    """

    mixture: Mixture
    layout: Layout
    kernel: np.ndarray
    n_rows: float
    points: np.ndarray
    shares: np.ndarray
    jacobian: np.ndarray

    def reach(self, bent: np.ndarray, quantile: float) -> tuple[np.ndarray, np.ndarray]:
        """Each parameter's least and greatest value along the ridges of the `bent` weights."""
        top = self.layout.values(self.mixture)
        ends = [top]
        covariance = self.jacobian @ self._covariance(top)[0] @ self.jacobian.T
        for weight in bent:
            # Across the ridge, the likelihood is taken to curve as it does at the top.
            across = np.diag(covariance) - covariance[weight] ** 2 / covariance[weight, weight]
            for sign in [-1, 1]:
                for values, slack in self._walk(top, weight, sign, quantile**2):
                    half = np.sqrt(slack * np.maximum(across, 0))
                    ends += [values - half, values + half]
        return np.min(ends, axis=0), np.max(ends, axis=0)

    def _walk(
        self, values: np.ndarray, weight: int, sign: int, limit: float
    ) -> Iterator[tuple[np.ndarray, float]]:
        """Yield points of the ridge, and how far the deviance of each is under `limit`."""
        top, row = self._log_likelihood(values), self.jacobian[weight]
        # The points are not quite the fit, so their gradient at it is not quite zero.
        origin, tilt = values, self._covariance(values)[1]
        tilts = tilt @ np.linalg.pinv(self.jacobian)

        def slack_at(trial: np.ndarray) -> float:
            return limit + 2 * (self._log_likelihood(trial) - top - tilts @ (trial - origin))

        for _ in range(_MOST_STEPS):
            covariance, gradient = self._covariance(values)
            along, newton = covariance @ row, covariance @ (gradient - tilt)
            variance = row @ along
            stride = (sign * _STRIDE * np.sqrt(variance) - row @ newton) / variance
            step = self.jacobian @ (newton + stride * along)
            for length in 0.5 ** np.arange(_MOST_HALVINGS):
                if (slack := slack_at(values + length * step)) > 0:
                    break
            else:
                return
            values = values + length * step
            yield values, min(slack, limit)

    def _normals(self, values: np.ndarray) -> Gaussians | None:
        """The smoothed mixture with these parameters, if they make one."""
        mixture, algebra = self.layout.with_values(self.mixture, values), self.mixture.algebra
        if mixture.weights.min() <= 0 or algebra.eigenvalues(mixture.covariances).min() <= 0:
            return None
        return Gaussians.factor(expanded(mixture, self.layout.dof).widened(self.kernel), algebra)

    def _log_likelihood(self, values: np.ndarray) -> float:
        if (normals := self._normals(values)) is None:
            return -np.inf
        return self.n_rows * float(normalise(normals.row_terms()(self.points.T)) @ self.shares)

    def _covariance(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of the information at these parameters, and the gradient."""
        normals = self._normals(values)
        assert normals is not None
        slopes = scores(normals, self.layout, self.points)
        information = self.n_rows * (slopes * self.shares) @ slopes.T
        # A component that has left every point has no information, and stays where it is.
        sizes = np.sqrt(np.diag(information))
        units = np.outer(*[np.where(sizes > np.sqrt(TINY), sizes, 1)] * 2)
        inverse = np.linalg.pinv(information / units, hermitian=True) / units
        return inverse, self.n_rows * slopes @ self.shares


def bent_weights(weights: np.ndarray, variances: np.ndarray, n_rows: float) -> np.ndarray:
    """Which of the free weights, whose estimates have these variances, lie on a bent ridge."""
    spreads = weights * (1 - weights)
    is_bent = variances > np.maximum(
        _LEAST_INFLATION * spreads / n_rows, (_STRAIGHT * spreads) ** 2
    )
    # Two weights with a known sum have one ridge.
    return np.flatnonzero(is_bent[: 1 if len(weights) == 2 else None])

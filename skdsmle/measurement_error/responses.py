"""The laws of y given the linear predictor: Gaussian, Poisson and logistic."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, expit, gammaln, roots_hermitenorm, softmax, wrightomega

from skdsmle.distributions.normal import normal_log_density

_LARGEST = 300.0  # predictors are cut here before they are exponentiated


class LogDensity(NamedTuple):
    """The log density of y, and its first two derivatives in the predictor."""

    value: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray

    @property
    def variance_slope(self) -> np.ndarray:
        """The derivative in the predictor's variance, by the heat equation."""
        return (self.curvature + self.slope**2) / 2


class Residual(NamedTuple):
    value: np.ndarray
    variance: np.ndarray


class Response(ABC):
    """A Gaussian's own variance is passed as part of the predictor's."""

    ratio_name: str | None = None
    has_variance = False
    is_penalised = False
    may_be_overdispersed = False

    @abstractmethod
    def density(self, y: np.ndarray, predictor: np.ndarray, variance: np.ndarray) -> LogDensity:
        """The density at a known predictor. `variance` is y's own, or `resolving_variance`."""

    @abstractmethod
    def marginal(self, y: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> LogDensity:
        """The density when the predictor is normal."""

    @abstractmethod
    def expectation(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """The mean of y when the predictor is normal."""

    @abstractmethod
    def residual(self, y: np.ndarray, predictor: np.ndarray, variance: np.ndarray) -> Residual:
        """Stefanski and Carroll's residual, of mean zero given the sufficient statistic for x.

        `predictor` is at the observed covariates, and `variance` is that of its error.
        """

    def resolving_variance(self, y: np.ndarray, own: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """What `density` must be widened by, to be summed over predictors `gaps` apart.

        `gaps` has a row for each predictor. `own` is the least variance that y has already.
        """
        return np.zeros(1)

    def null_intercept(self, y: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> float:
        """A start for the intercept."""
        return -float(np.average(offsets, weights=weights))


class Gaussian(Response):
    has_variance = True

    def density(self, y: np.ndarray, predictor: np.ndarray, variance: np.ndarray) -> LogDensity:
        gaps = y - predictor
        slope = gaps / variance
        return LogDensity(normal_log_density(slope * gaps, np.log(variance)), slope, -1 / variance)

    def marginal(self, y: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> LogDensity:
        return self.density(y, mean, variance)

    def expectation(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return mean

    def residual(self, y: np.ndarray, predictor: np.ndarray, variance: np.ndarray) -> Residual:
        return Residual((y - predictor) / variance, 1 / variance)

    def resolving_variance(self, y: np.ndarray, own: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        return np.maximum(0.5 * gaps**2 - own, 0)


def _hermite(size: int) -> tuple[np.ndarray, np.ndarray]:
    points, weights = roots_hermitenorm(size)
    return points, weights / weights.sum()


class Logistic(Response):
    ratio_name = "odds ratios"
    is_penalised = True
    _points, _weights = _hermite(12)

    def density(self, y: np.ndarray, predictor: np.ndarray, variance: np.ndarray) -> LogDensity:
        signs = 2 * y - 1
        chances = expit(np.maximum(signs * predictor, -_LARGEST))
        return LogDensity(np.log(chances), signs * (1 - chances), chances * (chances - 1))

    def marginal(self, y: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> LogDensity:
        signs, sds = 2 * y - 1, np.sqrt(np.maximum(variance, 1e-8))
        chances = self._chances(signs * mean, sds)
        total = np.tensordot(self._weights, chances, 1)
        chances *= 1 - chances
        # Differentiating the rule itself keeps the derivatives true to the value at any variance.
        first, second = np.tensordot([self._weights, self._weights * self._points], chances, 1)
        slope = first / total
        return LogDensity(np.log(total), signs * slope, second / (sds * total) - slope**2)

    def expectation(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        if not variance.any():
            return expit(mean)
        return np.tensordot(self._weights, self._chances(mean, np.sqrt(variance)), 1)

    def residual(self, y: np.ndarray, predictor: np.ndarray, variance: np.ndarray) -> Residual:
        chances = expit(predictor + (y - 0.5) * variance)
        return Residual(y - chances, chances * (1 - chances))

    def _chances(self, mean: np.ndarray, sds: np.ndarray) -> np.ndarray:
        shifts = np.clip(np.multiply.outer(-self._points, sds), -_LARGEST, _LARGEST)
        odds = np.exp(shifts) * np.exp(np.clip(-mean, -_LARGEST, _LARGEST))
        odds += 1
        return np.reciprocal(odds, out=odds)


class Poisson(Response):
    ratio_name = "rate ratios"
    may_be_overdispersed = True
    _points, _weights = _hermite(7)
    _window = np.arange(-14.0, 15)[:, None]

    def density(self, y: np.ndarray, predictor: np.ndarray, variance: np.ndarray) -> LogDensity:
        rates = np.exp(np.minimum(predictor, _LARGEST))
        value, slope, curvature = y * predictor - rates - gammaln(y + 1), y - rates, -rates
        if (wide := np.flatnonzero(variance)).size:
            # A negative binomial is wider in the predictor, and has nearly the same area.
            counts, size, rates = y[..., wide], 1 / variance[wide], rates[..., wide]
            constants = -betaln(counts, size) - np.log(counts) - counts * np.log(size)
            value[..., wide] = constants + counts * predictor[..., wide]
            value[..., wide] -= (counts + size) * np.log1p(rates / size)
            slope[..., wide] /= 1 + rates / size
            curvature = np.broadcast_to(curvature, value.shape).copy()
            curvature[..., wide] *= (1 + counts / size) / (1 + rates / size) ** 2
        return LogDensity(value, slope, curvature)

    def resolving_variance(self, y: np.ndarray, own: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """A count of y locates the predictor to a variance of 1 / y."""
        return np.maximum(0.7 * np.mean(gaps**2, axis=0) - 1 / np.maximum(y, 1e-9), 0)

    def marginal(self, y: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> LogDensity:
        """Gauss-Hermite points about the integrand's mode, which is narrow for large counts."""
        variance = np.maximum(variance, 1e-12)
        omega = wrightomega(np.log(variance) + mean + variance * y)
        rate = omega / variance
        shifts = np.multiply.outer(self._points, np.sqrt(variance / (1 + omega)))
        growth = np.expm1(shifts)
        terms = shifts / 2 + 1
        terms *= shifts
        terms -= growth
        terms *= rate
        np.exp(terms, out=terms)
        total = np.tensordot(self._weights, terms, 1)
        terms *= growth
        first = np.tensordot(self._weights, terms, 1) / total
        terms *= growth
        second = np.tensordot(self._weights, terms, 1) / total
        excess = variance * (y - rate)
        at_mode = y * (mean + excess) - rate - gammaln(y + 1) - excess * (y - rate) / 2
        return LogDensity(
            at_mode + np.log(total / np.sqrt(1 + omega)),
            y - rate * (1 + first),
            rate * (rate * (second - first**2) - 1 - first),
        )

    def expectation(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(mean + variance / 2, _LARGEST))

    def residual(self, y: np.ndarray, predictor: np.ndarray, variance: np.ndarray) -> Residual:
        """Sum P(j), proportional to exp(j (e + y q) - j^2 q / 2) / j!, about its mode."""
        variance = np.maximum(variance, 1e-12)
        tilt = np.minimum(predictor, 30.0) + y * variance
        mode = wrightomega(np.log(variance) + tilt + variance / 2) / variance - 0.5
        # The sum is smooth, so every few terms give its mean.
        strides = np.ceil(0.38 / np.sqrt(variance + 1 / (mode + 1)))
        centres = np.maximum(np.round(mode), 14 * strides)
        counts = centres + strides * self._window
        chances = softmax(counts * (tilt - counts * variance / 2) - gammaln(counts + 1), axis=0)
        first, second = np.vstack([self._window.T, self._window.T**2]) @ chances
        return Residual(y - centres - strides * first, strides**2 * (second - first**2))

    def null_intercept(self, y: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> float:
        largest = offsets.max()
        return float(np.log(weights @ y / (weights @ np.exp(offsets - largest))) - largest)


RESPONSES: dict[str, Response] = {
    "gaussian": Gaussian(),
    "poisson": Poisson(),
    "logistic": Logistic(),
}

"""The families of y given the linear predictor: Gaussian, Poisson and logistic."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, expit, gammaln, logit, ndtr, wrightomega
from scipy.stats import kstwobign

from skdsmle.distributions.normal import normal_log_density
from skdsmle.measurement_error.regression.quadrature import hermite_rule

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


class Family(ABC):
    """A canonical link, and the density that goes with it.

    A Gaussian's own variance is passed as part of the predictor's.
    """

    ratio_name: str | None = None
    is_linear = False
    is_penalised = False
    most_power = 0.0  # of the mean, by which `corrected` may weight a row down

    @abstractmethod
    def mean(self, predictor: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def link(self, mean: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def mean_slope(self, mean: np.ndarray) -> np.ndarray:
        """The derivative of the mean in the predictor, at this mean."""

    @abstractmethod
    def cumulant(self, predictor: np.ndarray) -> np.ndarray:
        """The integral of the mean. The ordinary fit maximises y times the predictor, less this."""

    @abstractmethod
    def corrected(
        self, y: np.ndarray, predictor: np.ndarray, variance: np.ndarray, power: float
    ) -> np.ndarray:
        """Return e and k, such that e w + k S b has the mean zero whatever the true x.

        `predictor` is at the observed w, whose error has the covariance S, and `variance` is
        b'S b. Without error, e is the residual over the mean to this `power`.
        """

    @abstractmethod
    def density(self, y: np.ndarray, predictor: np.ndarray, variance: np.ndarray) -> LogDensity:
        """The density at a known predictor. `variance` is y's own, or `resolving_variance`."""

    @abstractmethod
    def marginal(self, y: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> LogDensity:
        """The density when the predictor is normal."""

    @abstractmethod
    def expectation(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """The mean of y when the predictor is normal."""

    def mean_variance(self, expectation: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """The variance of y's mean when the predictor is normal, to the first order at least."""
        return self.mean_slope(expectation) ** 2 * variance

    def calibration_offset(self, variance: np.ndarray) -> np.ndarray:
        """What a calibrated predictor lacks, if the true one has this variance about it."""
        return 0 * variance

    def resolving_variance(self, y: np.ndarray, own: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """What `density` must be widened by, to be summed over predictors `gaps` apart.

        `gaps` has a row for each predictor. `own` is the least variance that y has already.
        """
        return np.zeros(1)

    def null_intercept(self, y: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> float:
        """A start for the intercept."""
        return -float(weights @ offsets / weights.sum())


class Gaussian(Family):
    is_linear = True

    def mean(self, predictor: np.ndarray) -> np.ndarray:
        return predictor

    def link(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def mean_slope(self, mean: np.ndarray) -> np.ndarray:
        return np.ones_like(mean)

    def cumulant(self, predictor: np.ndarray) -> np.ndarray:
        return predictor**2 / 2

    def corrected(
        self, y: np.ndarray, predictor: np.ndarray, variance: np.ndarray, power: float
    ) -> np.ndarray:
        """The method of moments."""
        return np.array([y - predictor, np.ones_like(y)])

    def density(self, y: np.ndarray, predictor: np.ndarray, variance: np.ndarray) -> LogDensity:
        gaps = y - predictor
        slope = gaps / variance
        return LogDensity(normal_log_density(slope * gaps, np.log(variance)), slope, -1 / variance)

    def marginal(self, y: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> LogDensity:
        return self.density(y, mean, variance)

    def expectation(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return mean

    def resolving_variance(self, y: np.ndarray, own: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        return np.maximum(0.5 * gaps**2 - own, 0)


def _logistic_as_normals() -> tuple[np.ndarray, np.ndarray]:
    """The logistic distribution is a normal whose sd is twice a Kolmogorov variable."""
    levels = np.geomspace(0.3, 5.0, 20)
    weights = levels * kstwobign.pdf(levels)
    return (2 * levels) ** 2, weights / weights.sum()


class Logistic(Family):
    ratio_name = "odds ratios"
    is_penalised = True
    _points, _weights = hermite_rule(12)
    _widest_for_hermite = 2.0  # a variance, up to which that rule errs by under 1e-5
    _variances, _shares = _logistic_as_normals()

    def mean(self, predictor: np.ndarray) -> np.ndarray:
        return expit(predictor)

    def link(self, mean: np.ndarray) -> np.ndarray:
        return logit(np.clip(mean, 1e-300, 1 - 1e-16))

    def mean_slope(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def cumulant(self, predictor: np.ndarray) -> np.ndarray:
        return np.maximum(predictor, 0) + np.log1p(np.exp(-np.abs(predictor)))

    def corrected(
        self, y: np.ndarray, predictor: np.ndarray, variance: np.ndarray, power: float
    ) -> np.ndarray:
        """Stefanski and Carroll's conditional score.

        The residual has the mean zero given w + y S b, which is sufficient for x. The instrument,
        w + (y - p) S b, is a function of that statistic and centred on x.
        """
        residuals = y - expit(predictor + (y - 0.5) * variance)
        return np.array([residuals, residuals**2])

    def density(self, y: np.ndarray, predictor: np.ndarray, variance: np.ndarray) -> LogDensity:
        signs = 2 * y - 1
        chances = expit(np.maximum(signs * predictor, -_LARGEST))
        return LogDensity(np.log(chances), signs * (1 - chances), chances * (chances - 1))

    def marginal(self, y: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> LogDensity:
        signs = 2 * y - 1
        total, first, second = self._integrals(signs * mean, variance, derivatives=True)
        slope = first / total
        return LogDensity(np.log(total), signs * slope, second / total - slope**2)

    def expectation(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return self._integrals(mean, variance, derivatives=False)[0]

    def _integrals(
        self, mean: np.ndarray, variance: np.ndarray, *, derivatives: bool
    ) -> np.ndarray:
        """The chance under a normal predictor, and its two derivatives in that one's mean.

        Each rule sums over the narrower of the predictor and the logistic, since the other is
        smooth on its scale.
        """
        integrals = self._over_predictor(mean, variance, derivatives)
        if variance.max() > self._widest_for_hermite:
            mean, variance = np.broadcast_arrays(mean, variance)
            wide = variance > self._widest_for_hermite
            integrals[:, wide] = self._over_logistic(mean[wide], variance[wide])[: len(integrals)]
        return integrals

    def _over_predictor(
        self, mean: np.ndarray, variance: np.ndarray, derivatives: bool
    ) -> np.ndarray:
        sds = np.sqrt(np.maximum(variance, 1e-8))
        shifts = np.clip(np.multiply.outer(-self._points, sds), -_LARGEST, _LARGEST)
        chances = np.exp(shifts) * np.exp(np.clip(-mean, -_LARGEST, _LARGEST))
        chances += 1
        total = np.tensordot(self._weights, np.reciprocal(chances, out=chances), 1)
        if not derivatives:
            return total[None]
        chances *= 1 - chances
        # Differentiating the rule itself keeps the derivatives true to the value.
        first, second = np.tensordot([self._weights, self._weights * self._points], chances, 1)
        return np.array([total, first, second / sds])

    def _over_logistic(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        sds = np.sqrt(np.add.outer(self._variances, variance))
        # Beyond this, even the widest normal's tail would underflow.
        standard = np.maximum(mean, -30 * sds[-1]) / sds
        densities = np.exp(normal_log_density(standard**2, 0.0)) / sds
        return self._shares @ np.array([ndtr(standard), densities, -standard * densities / sds])


class Poisson(Family):
    ratio_name = "rate ratios"
    most_power = 0.5  # which leaves y's part and the mean's equally noisy
    _points, _weights = hermite_rule(7)

    def mean(self, predictor: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(predictor, _LARGEST))

    def link(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean + 1e-300)

    def mean_slope(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def cumulant(self, predictor: np.ndarray) -> np.ndarray:
        return self.mean(predictor)

    def corrected(
        self, y: np.ndarray, predictor: np.ndarray, variance: np.ndarray, power: float
    ) -> np.ndarray:
        """Nakamura's score: (w - t S b) exp(t b'w - t² b'S b / 2) estimates x e^(t b'x)."""
        rest = 1 - power
        observed = y * self.mean(-power * predictor - power**2 / 2 * variance) if power else y
        expected = self.mean(rest * predictor - rest**2 / 2 * variance)
        return np.array([observed - expected, power * observed + rest * expected])

    def calibration_offset(self, variance: np.ndarray) -> np.ndarray:
        return variance / 2

    def density(self, y: np.ndarray, predictor: np.ndarray, variance: np.ndarray) -> LogDensity:
        rates = self.mean(predictor)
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
        return self.mean(mean + variance / 2)

    def mean_variance(self, expectation: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return expectation**2 * np.expm1(np.minimum(variance, _LARGEST / 3))

    def null_intercept(self, y: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> float:
        largest = offsets.max()
        return float(np.log(weights @ y / (weights @ np.exp(offsets - largest))) - largest)


FAMILIES: dict[str, Family] = {
    "gaussian": Gaussian(),
    "poisson": Poisson(),
    "logistic": Logistic(),
}

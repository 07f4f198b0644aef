"""Disparities: the sum of m C(delta) over a model density m, where delta = data / m - 1.

Each is defined by its C alone, scaled so that C(0) = C'(0) = 0 and C''(0) = 1. The residual
adjustment function is A(delta) = (1 + delta) C'(delta) - C(delta).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from typing import Self

import numpy as np

from skdsmle.core.parameters import check_option

Function = Callable[[np.ndarray], np.ndarray]

_RATIO_LIMITS = (1e-8, 1e12)  # of data to model; delta carries no more digits than this
_EMPTY = 0.2  # the ratio under which a C that is infinite for an empty cell goes on as a line
_NEAR_EMPTY = (1e-12, 1e-6)  # ratios at which that is tested
_UNBOUNDED = 5  # the rise of C between them; the slowest infinite C, the logarithm, rises by 14
_STEP = 1e-4  # of a central difference, relative to the ratio
_LEAST_WEIGHT = 1e-4  # a smaller one is 0: none is small enough for a row a billion sds away
_LARGEST_LOG_MASS = 50  # of a trial model at a node, which keeps the sums finite
_COVERING = 2  # a model that describes half of the data is this many times too high there
# Checking a user's C.
_CONCAVE = 1e-6  # a fall in its slope, relative to its curvature, that rounding cannot explain
_SMOOTH = 0.1  # how far two narrow second differences may disagree if it has a curvature at 0


def _kullback_leibler(delta: np.ndarray) -> np.ndarray:
    return (1 + delta) * np.log1p(delta) - delta


def _negative_exponential(delta: np.ndarray) -> np.ndarray:
    return np.expm1(-delta) + delta


def _power_divergence(power: float, delta: np.ndarray) -> np.ndarray:
    if power == 0:
        return _kullback_leibler(delta)
    if power == -1:
        return delta - np.log1p(delta)
    return ((1 + delta) * np.expm1(power * np.log1p(delta)) / power - delta) / (power + 1)


def _blended_hellinger(blend: float, delta: np.ndarray) -> np.ndarray:
    return (delta / (blend * np.sqrt(1 + delta) + 1 - blend)) ** 2 / 2


def _blended_chi_square(blend: float, delta: np.ndarray) -> np.ndarray:
    return delta**2 / (2 * (blend * delta + 1))


_PLAIN: dict[str, Function] = {
    "kullback_leibler": _kullback_leibler,
    "hellinger": partial(_blended_hellinger, 0.5),
    "negative_exponential": _negative_exponential,
    "symmetric_chi_square": partial(_blended_chi_square, 0.5),
    "pearson_chi_square": partial(_blended_chi_square, 0.0),
    "neyman_chi_square": partial(_blended_chi_square, 1.0),
}
# Each family's C, the default of its parameter, and that parameter's range.
_FAMILIES = {
    "power_divergence": (_power_divergence, -0.5, (-10, 10)),
    "blended_hellinger": (_blended_hellinger, 0.5, (0, 1)),
    "blended_chi_square": (_blended_chi_square, 0.5, (0, 1)),
}
DISPARITIES = (*_PLAIN, *_FAMILIES)


@dataclass(frozen=True)
class Disparity:
    """A standardised C, with everything that follows from it. Ratios are data over model."""

    function: Function

    @classmethod
    def named(cls, disparity: str | Function, parameter: float | None = None) -> Self:
        """Read the estimator's `disparity` and `disparity_parameter`."""
        if not isinstance(parameter, Real | None):
            raise ValueError(f"disparity_parameter must be a number or None; got {parameter!r}.")
        if callable(disparity):
            return cls(_standardised(disparity))
        check_option(disparity, "disparity", DISPARITIES)
        if disparity in _PLAIN:
            return cls(_PLAIN[disparity])
        function, default, (least, most) = _FAMILIES[disparity]
        parameter = default if parameter is None else parameter
        if not least <= parameter <= most:
            raise ValueError(
                f"disparity_parameter of {disparity!r} must lie between {least} and {most}; "
                f"got {parameter!r}."
            )
        return cls(partial(function, float(parameter)))

    @cached_property
    def _least_ratio(self) -> float:
        """Where C is left for its tangent. Otherwise one empty cell would decide the fit."""
        nearer, near = self.function(np.array(_NEAR_EMPTY) - 1)
        return _EMPTY if nearer - near > _UNBOUNDED else _RATIO_LIMITS[0]

    def value_and_adjustment(self, ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """C and A. The derivative is a central difference, so that C need not have one."""
        at = np.clip(ratios, self._least_ratio, _RATIO_LIMITS[1])
        below, value, above = self.function(np.multiply.outer([1 - _STEP, 1, 1 + _STEP], at) - 1)
        slope = (above - below) / (2 * _STEP)
        return value + slope * (np.minimum(ratios / at, 1) - 1), slope - value

    @cached_property
    def empty_cell(self) -> float:
        """C(-1), the cost of model mass where there are no data."""
        return float(self.value_and_adjustment(np.array([_RATIO_LIMITS[0]]))[0][0])

    @cached_property
    def is_likelihood(self) -> bool:
        """Whether this is the Kullback-Leibler disparity, which doubts no row."""
        ratios = np.array([0.1, 3, 100])
        return np.allclose(self.value_and_adjustment(ratios)[1], ratios - 1, rtol=1e-6)

    @cached_property
    def is_robust(self) -> bool:
        """Whether a row that is far enough out loses its weight."""
        return not self.weights(np.array([np.inf])).all()

    def weights(self, log_ratios: np.ndarray) -> np.ndarray:
        """The trust in a row, (A + 1) / (delta + 1), held between 0 and 1."""
        ratios = np.exp(np.clip(log_ratios, *np.log(_RATIO_LIMITS)))
        weights = np.minimum((self.value_and_adjustment(ratios)[1] + 1) / ratios, 1)
        return np.where(weights > _LEAST_WEIGHT, weights, 0)


@dataclass(frozen=True)
class Comparison:
    """The data's side of a disparity, on nodes: their masses, and the log density there.

    With model masses m, the disparity is `constant` plus the sum of m (C - `constant`). Any
    constant serves on nodes that cover the model. C(-1) serves on nodes that cover just the data,
    and 1 makes it the weighted-likelihood objective, a mean over the rows.
    """

    disparity: Disparity
    log_masses: np.ndarray
    log_density: np.ndarray
    constant: float

    def __call__(self, log_model: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The disparity of each model, and its fall per unit of log model density at each node."""
        log_ratios = self.log_density - log_model
        clipped = np.clip(log_ratios, *np.log(_RATIO_LIMITS))
        ratios = np.exp(clipped)
        values, adjustments = self.disparity.value_and_adjustment(ratios)
        models = np.exp(
            np.minimum(self.log_masses - np.minimum(log_ratios, clipped), _LARGEST_LOG_MASS)
        )
        scores = models * (adjustments + self.constant)
        # Past the largest ratio the disparity goes on in line with the log ratio.
        terms = models * (values - self.constant) + scores * np.maximum(log_ratios - clipped, 0)
        return terms.sum(axis=-1) + self.constant, scores

    def coverage(self, log_model: np.ndarray) -> np.ndarray:
        """The share of the data that each model, if raised by a factor, would cover."""
        excess = np.maximum(self.log_density - log_model - np.log(_COVERING), 0)
        return np.exp(self.log_masses - excess).sum(axis=-1)


def _standardised(function: Function) -> Function:
    """Shift and scale a user's C, which leaves its minimum disparity estimate unchanged."""
    deltas = np.array([-0.9, -0.5, -1e-2, -1e-3, 0, 1e-3, 1e-2, 0.5, 5])
    values = np.asarray(function(deltas), dtype=np.float64)
    if values.shape != deltas.shape or not np.isfinite(values).all():
        raise ValueError("disparity must map an array of residuals above -1 to finite values.")
    centre, slope = values[4], (values[5] - values[3]) / 2e-3
    wide, middle, narrow = (values[1:4] + values[7:4:-1] - 2 * centre) / deltas[1:4] ** 2
    if wide <= 0 or np.diff(np.diff(values) / np.diff(deltas)).min() < -_CONCAVE * wide:
        raise ValueError("disparity must be a convex function of the residual, and not a line.")
    # A C with a kink or a flat at zero has no curvature there, so a wide secant sets its scale.
    curvature = narrow if narrow > 0 and abs(middle / narrow - 1) < _SMOOTH else wide
    return lambda delta: (function(delta) - centre - slope * delta) / curvature

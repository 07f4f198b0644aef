"""A `scipy.stats` distribution as a family to fit: its parameters, their ranges, and its scale."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import stats
from scipy.special import expit, logit

from skdsmle.distributions.declared import POSITIVE, REAL, WHOLE, Declaration, Range, declaration
from skdsmle.distributions.tabulated import Tabulated, bisected_quantiles, evaluate

_ALIASES = {
    "normal": "norm",
    "weibull": "weibull_min",
    "lognormal": "lognorm",
    "exponential": "expon",
    "gumbel": "gumbel_r",
    "binomial": "binom",
    "negative_binomial": "nbinom",
}
_STEP = 1e-6  # of a central difference


def find_distribution(distribution: Any) -> Any:
    """Return the scipy distribution that a name or an object stands for."""
    found = distribution
    if isinstance(distribution, str):
        found = getattr(stats, _ALIASES.get(distribution, distribution), None)
    if not isinstance(found, stats.rv_continuous | stats.rv_discrete):
        raise ValueError(
            "distribution must be 'normal', or a scipy.stats distribution such as 'gamma' or "
            f"scipy.stats.gamma, with any known parameters in `fixed`; got {distribution!r}."
        )
    return found


@dataclass(frozen=True)
class Family:
    """A distribution with some parameters fixed. Free ones are vectors on the whole real line."""

    distribution: Any
    declared: Declaration
    ranges: dict[str, Range]
    fixed: dict[str, float]

    @classmethod
    def of(cls, distribution: Any, given: Mapping[str, float | None]) -> Self:
        """Fix what is `given`, and the ends of a bounded support unless they are given as None."""
        declared, discrete = declaration(distribution), isinstance(distribution, stats.rv_discrete)
        ranges = declared.shapes | (
            {"loc": WHOLE} if discrete else {"loc": REAL, "scale": POSITIVE}
        )
        if unknown := set(given) - set(ranges):
            raise ValueError(
                f"fixed names {sorted(unknown)}, but the parameters are {list(ranges)}."
            )
        low, high = declared.ends
        defaults: dict[str, float | None] = {}
        if discrete or (low >= 0 and (declared.shapes or np.isinf(high))):
            defaults["loc"] = 0.0
        on_unit = (low, high) == (0, 1) and declared.shapes and given.get("loc", 0) is not None
        if not discrete and (on_unit or not declared.is_scaled):
            defaults["scale"] = 1.0
        fixed = {
            name: value for name, value in (defaults | dict(given)).items() if value is not None
        }
        if missing := [name for name, own in ranges.items() if own.whole and name not in fixed]:
            raise ValueError(
                f"{distribution.name} has whole numbers among its parameters, which are not "
                f"estimated: give them, as in fixed={dict.fromkeys(missing, 10)}."
            )
        family = cls(distribution, declared, ranges, fixed)
        numbers = all(isinstance(value, Real) and np.isfinite(value) for value in fixed.values())
        if not numbers or np.isnan(family._example_ends).all():
            raise ValueError(f"fixed holds a value that {distribution.name} cannot take: {fixed}.")
        return family

    @property
    def discrete(self) -> bool:
        return isinstance(self.distribution, stats.rv_discrete)

    @cached_property
    def free(self) -> list[str]:
        return [name for name in self.ranges if name not in self.fixed]

    def params(self, points: np.ndarray) -> dict[str, Any]:
        """Every parameter by name, for vectors along the last axis."""
        params: dict[str, Any] = dict(self.fixed)
        with np.errstate(over="ignore", invalid="ignore"):
            for place, name in enumerate(self.free):
                params[name] = self.ranges[name].value(points[..., place], params)
        return {name: params[name] for name in self.ranges}

    def point(self, params: Mapping[str, Any]) -> np.ndarray:
        """Undo `params`, for one set of them."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.array([self.ranges[name].free(params[name], params) for name in self.free])

    def free_values(self, points: np.ndarray) -> np.ndarray:
        """The free parameters in place of their vectors."""
        params = self.params(points)
        return np.transpose([params[name] for name in self.free]).reshape(points.shape)

    def jacobian(self, point: np.ndarray) -> np.ndarray:
        """The derivative of each free parameter, a row, in each entry of the vector."""
        steps = np.diag(_STEP * np.maximum(np.abs(point), 1))
        changes = self.free_values(point + steps) - self.free_values(point - steps)
        return changes.T / (2 * np.diag(steps))

    def units(self, point: np.ndarray) -> np.ndarray:
        """A change in each entry of the vector that is large, in any units of the data."""
        scale = self.params(point).get("scale", 1.0)
        return np.array([scale if name == "loc" else 1.0 for name in self.free])

    @cached_property
    def is_shape(self) -> np.ndarray:
        return np.array([name not in {"loc", "scale"} for name in self.free], dtype=bool)

    @cached_property
    def _examples(self) -> dict[str, Any]:
        """A few sets of parameters, from small to large."""
        return self.params(np.array([-9, -0.4, 0.6, 3])[:, None] + np.zeros(len(self.free)))

    @cached_property
    def _example_ends(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            ends = self.distribution.support(**self._examples)
        return np.array(np.broadcast_arrays(*ends, np.ones(4))[:2], dtype=float)

    @cached_property
    def support(self) -> tuple[float, float]:
        """The ends that no free parameter can move past."""
        if self.discrete:
            return np.nanmin(self._example_ends[0]), np.nanmax(self._example_ends[1])
        low, high = self.declared.ends
        if "loc" not in self.fixed or low < 0:
            return -np.inf, np.inf
        return self.fixed["loc"], self.fixed["loc"] + high * self.fixed.get("scale", np.inf)

    @cached_property
    def has_moving_end(self) -> bool:
        """Whether an end of the support depends on a free parameter."""
        return bool((np.nanmax(self._example_ends, 1) != np.nanmin(self._example_ends, 1)).any())

    def has_density_at(self, end: float) -> bool:
        """Whether the density at an end of the support is finite and positive for any shapes."""
        return bool(np.isfinite(self.log_density(np.array(end), self._examples)).all())

    @property
    def transformed(self) -> bool:
        """Whether the kernel works on a log or logit scale, so that it stays within the support."""
        return not self.discrete and bool(np.isfinite(self.support[0]))

    def forward(self, values: np.ndarray) -> np.ndarray:
        """Map values to the kernel's scale."""
        if not self.transformed:
            return values
        low, high = self.support
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(values - low) if np.isinf(high) else logit((values - low) / (high - low))

    def backward(self, points: np.ndarray) -> np.ndarray:
        if not self.transformed:
            return points
        low, high = self.support
        return low + (np.exp(points) if np.isinf(high) else (high - low) * expit(points))

    def stretch(self, values: np.ndarray) -> np.ndarray:
        """The factor that turns a density of the values into one on the kernel's scale."""
        if not self.transformed:
            return np.ones_like(values)
        low, high = self.support
        return (values - low) * (1 if np.isinf(high) else (high - values) / (high - low))

    def log_density(self, values: np.ndarray, params: Mapping[str, Any]) -> np.ndarray:
        method = self.distribution.logpmf if self.discrete else self.distribution.logpdf
        with np.errstate(all="ignore"):
            return evaluate(method, values, params)

    def cdf(self, values: np.ndarray, params: Mapping[str, Any]) -> np.ndarray:
        """For a vector of values, and parameters that are numbers or of shape (..., 1)."""
        return self._tail("cdf", values, params)

    def sf(self, values: np.ndarray, params: Mapping[str, Any]) -> np.ndarray:
        return self._tail("sf", values, params)

    def _tail(self, name: str, values: np.ndarray, params: Mapping[str, Any]) -> np.ndarray:
        values = np.floor(values) if self.discrete else values
        with np.errstate(all="ignore"):
            if not self.declared.has_cdf:
                return getattr(Tabulated.of(self.distribution, params), name)(values)
            # A circular cdf counts the turns.
            return np.clip(getattr(self.distribution, name)(values, **params), 0, 1)

    def quantiles(self, levels: np.ndarray, params: Mapping[str, Any]) -> np.ndarray:
        """Many quantiles quickly. Where the family has no cdf they are good to three digits."""
        with np.errstate(all="ignore"):
            if not self.declared.has_cdf:
                found = Tabulated.of(self.distribution, params).quantiles(levels)
                return np.ceil(found) if self.discrete else found
            if self.declared.has_quantiles:
                # At an extreme shape scipy may warn that it has only a best guess, which serves.
                with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                    return self.distribution.ppf(levels, **params)
            found = bisected_quantiles(
                lambda values: self.cdf(values, params),
                levels,
                params["loc"],
                params.get("scale", 1),
            )
            return np.floor(found) if self.discrete else found

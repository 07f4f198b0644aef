"""A `scipy.stats` distribution as a family to fit: its parameters, their ranges, and its scale."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import stats
from scipy.special import expit, logit

from skdsmle.inference.links import LINKS

_ALIASES = {
    "normal": "norm",
    "weibull": "weibull_min",
    "lognormal": "lognorm",
    "exponential": "expon",
    "gumbel": "gumbel_r",
    "binomial": "binom",
    "negative_binomial": "nbinom",
}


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
    ranges: dict[str, str]
    fixed: dict[str, float]

    @classmethod
    def of(cls, distribution: Any, given: Mapping[str, float | None]) -> Self:
        """Fix what is `given`, and the ends of a bounded support unless they are given as None."""
        ranges, example = _shape_ranges(distribution)
        discrete = isinstance(distribution, stats.rv_discrete)
        ranges |= {"loc": "integer"} if discrete else {"loc": "real", "scale": "positive"}
        if unknown := set(given) - set(ranges):
            raise ValueError(
                f"fixed names {sorted(unknown)}, but the parameters are {list(ranges)}."
            )
        low, high = distribution.support(*example)
        defaults: dict[str, float | None] = {"loc": 0.0} if discrete or low >= 0 else {}
        if not discrete and example and (low, high) == (0, 1):
            defaults["scale"] = 1.0
        elif not discrete and np.isfinite(high) and not example:
            defaults = {}
        fixed = {
            name: value for name, value in (defaults | dict(given)).items() if value is not None
        }
        for name, kind in ranges.items():
            if kind == "integer" and name not in fixed:
                raise ValueError(
                    f"{distribution.name}'s {name!r} is a whole number, and is not estimated: "
                    f"give it, as in fixed={{{name!r}: 10}}."
                )
        trial = dict(zip(ranges, example, strict=False)) | fixed
        numbers = all(isinstance(value, Real) and np.isfinite(value) for value in fixed.values())
        if (
            not numbers
            or fixed.get("scale", 1) <= 0
            or (len(fixed) == len(ranges) and np.isnan(distribution.support(**trial)[0]))
        ):
            raise ValueError(f"fixed holds a value that {distribution.name} cannot take: {fixed}.")
        return cls(distribution, ranges, fixed)

    @property
    def discrete(self) -> bool:
        return isinstance(self.distribution, stats.rv_discrete)

    @cached_property
    def free(self) -> list[str]:
        return [name for name in self.ranges if name not in self.fixed]

    def params(self, points: np.ndarray) -> dict[str, Any]:
        """Every parameter by name, for vectors along the last axis."""
        free = {
            name: LINKS[self.ranges[name]].inverse(points[..., place])
            for place, name in enumerate(self.free)
        }
        return {name: free.get(name, self.fixed.get(name)) for name in self.ranges}

    def point(self, params: Mapping[str, Any]) -> np.ndarray:
        """Undo `params`, for one set of them."""
        return np.array([LINKS[self.ranges[name]].forward(params[name]) for name in self.free])

    def slopes(self, params: Mapping[str, Any]) -> np.ndarray:
        """The derivative of each free parameter in its own entry of the vector."""
        return np.array([1 / LINKS[self.ranges[name]].slope(params[name]) for name in self.free])

    @cached_property
    def is_shape(self) -> np.ndarray:
        return np.array([name not in {"loc", "scale"} for name in self.free], dtype=bool)

    @cached_property
    def support(self) -> tuple[float, float]:
        """The ends that no free parameter can move past."""
        if "loc" not in self.fixed:
            return -np.inf, np.inf
        low, high = self.distribution.support(*_shape_ranges(self.distribution)[1])
        if self.discrete:
            ends = self.distribution.support(
                **self.params(np.array([-0.5, 0.5])[:, None] + np.zeros(len(self.free)))
            )
            low, high = np.broadcast_arrays(*ends, np.ones(2))[:2]
            return (low[0] if low[0] == low[1] else -np.inf), (
                high[0] if high[0] == high[1] else np.inf
            )
        if low < 0:
            return -np.inf, np.inf
        bounded = high == 1 and "scale" in self.fixed
        return self.fixed["loc"], self.fixed["loc"] + self.fixed["scale"] if bounded else np.inf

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
            return method(values, **params)


def _shape_ranges(distribution: Any) -> tuple[dict[str, str], tuple[float, ...]]:
    """Find each shape's range, which scipy keeps private, by trial. Also give valid shapes."""
    names = (distribution.shapes or "").replace(",", " ").split()
    if not names:
        return {}, ()
    trials = np.array(list(itertools.product([2.0, 0.5, 7.0, 20.0], repeat=len(names))))
    with np.errstate(all="ignore"):
        valid = ~np.isnan(distribution.support(*trials.T)[0])
        if not valid.any():
            raise ValueError(
                f"No valid shapes were found for the distribution {distribution.name}."
            )
        example, ranges = trials[valid.argmax()], {}
        for place, name in enumerate(names):
            probes = np.tile(example, (3, 1))
            probes[:, place] = -0.25, example[place] + 0.01, max(example[place], 1) + 0.5
            negative, fractional, large = ~np.isnan(distribution.support(*probes.T)[0])
            bounded = "positive" if large else "proportion"
            ranges[name] = "integer" if not fractional else "real" if negative else bounded
    return ranges, tuple(example)

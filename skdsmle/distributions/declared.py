"""What scipy's manual says of each family, where scipy offers no public way to ask.

A shape is positive unless it is listed. `tests/distributions` holds the lists to scipy's own.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import expit, logit


@dataclass(frozen=True)
class Range:
    """A parameter's range, and a map onto the real line. An end may be an earlier shape: "-a"."""

    low: float | str = -np.inf
    high: float | str = np.inf
    whole: bool = False

    @property
    def kind(self) -> str:
        """The nearest of the ranges that `Summary` knows."""
        if isinstance(self.low, str) or self.low < 0:
            return "real"
        return "proportion" if self.high == 1 else "positive"

    def value(self, free: Any, params: Mapping[str, Any]) -> Any:
        if self.low == -np.inf:
            return free
        low, high = self._ends(params)
        return low + (np.exp(free) if self.high == np.inf else (high - low) * expit(free))

    def free(self, value: Any, params: Mapping[str, Any]) -> Any:
        if self.low == -np.inf:
            return value
        low, high = self._ends(params)
        return np.log(value - low) if self.high == np.inf else logit((value - low) / (high - low))

    def _ends(self, params: Mapping[str, Any]) -> list[Any]:
        return [
            (-params[end[1:]] if end[0] == "-" else params[end]) if isinstance(end, str) else end
            for end in (self.low, self.high)
        ]


REAL, POSITIVE, PROPORTION, WHOLE = Range(), Range(0), Range(0, 1), Range(whole=True)
_URN = {"M": WHOLE, "n": WHOLE, "N": WHOLE}
_SHAPES: dict[str, dict[str, Range]] = {
    "bernoulli": {"p": PROPORTION},
    "betabinom": {"n": WHOLE},
    "betanbinom": {"n": WHOLE},
    "binom": {"n": WHOLE, "p": PROPORTION},
    "boltzmann": {"N": WHOLE},
    "crystalball": {"m": Range(1)},
    "dpareto_lognorm": {"u": REAL},
    "erlang": {"a": WHOLE},
    "gausshyper": {"c": REAL, "z": Range(-1)},
    "genextreme": {"c": REAL},
    "gengamma": {"c": REAL},
    "genhyperbolic": {"p": REAL, "b": Range("-a", "a")},
    "geninvgauss": {"p": REAL},
    "genpareto": {"c": REAL},
    "geom": {"p": PROPORTION},
    "hypergeom": _URN,
    "irwinhall": {"n": WHOLE},
    "johnsonsb": {"a": REAL},
    "johnsonsu": {"a": REAL},
    "kappa4": {"h": REAL, "k": REAL},
    "ksone": {"n": WHOLE},
    "kstwo": {"n": WHOLE},
    "logser": {"p": PROPORTION},
    "loguniform": {"b": Range("a")},
    "nbinom": {"p": PROPORTION},
    "nchypergeom_fisher": _URN,
    "nchypergeom_wallenius": _URN,
    "nct": {"nc": REAL},
    "nhypergeom": {"M": WHOLE, "n": WHOLE, "r": WHOLE},
    "norminvgauss": {"b": Range("-a", "a")},
    "pearson3": {"skew": REAL},
    "randint": {"low": WHOLE, "high": WHOLE},
    "reciprocal": {"b": Range("a")},
    "skewcauchy": {"a": Range(-1, 1)},
    "skewnorm": {"a": REAL},
    "trapezoid": {"c": PROPORTION, "d": Range("c", 1)},
    "triang": {"c": PROPORTION},
    "truncnorm": {"a": REAL, "b": Range("a")},
    "truncpareto": {"b": REAL, "c": Range(1)},
    "truncweibull_min": {"b": Range("a")},
    "tukeylambda": {"lam": REAL},
    "wrapcauchy": {"c": PROPORTION},
    "zipf": {"a": Range(1)},
    "zipfian": {"n": WHOLE},
}
# Positive families whose lower end is not declared, as it depends on a shape.
_POSITIVE = {"irwinhall", "loguniform", "reciprocal", "truncweibull_min"}
# The scale is that of a circle, or else repeats the shapes.
_UNSCALED = {"genexpon", "loguniform", "reciprocal", "vonmises", "wrapcauchy"}
_CIRCULAR = {"vonmises"}
# These define a cdf, but as an integral or a sum for each value.
_INTEGRATED = {"genhyperbolic", "geninvgauss", "hypergeom", "ksone", "kstwo", "skewnorm"}
_COSTLY = (
    "scipy finds each value of its density by a numerical integral, so a fit takes many minutes"
)
REFUSED = {
    "levy_stable": _COSTLY,
    "studentized_range": _COSTLY,
    "poisson_binom": "its parameter is a list of any length",
}


@dataclass(frozen=True)
class Declaration:
    """A family's shapes, the ends of its standard form, and what it computes directly."""

    shapes: dict[str, Range]
    ends: tuple[float, float]
    is_scaled: bool
    is_circular: bool
    has_cdf: bool
    has_quantiles: bool


def declaration(distribution: Any) -> Declaration:
    """Look up one of scipy's families. A user's own declares its shapes by refusing others."""
    names = (distribution.shapes or "").replace(",", " ").split()
    is_scipys = type(getattr(stats, str(distribution.name), None)) is type(distribution)
    name = distribution.name if is_scipys else None
    if name in REFUSED:
        raise ValueError(f"The distribution {name} is not fitted: {REFUSED[name]}.")
    if is_scipys:
        shapes = {shape: _SHAPES.get(distribution.name, {}).get(shape, POSITIVE) for shape in names}
    else:
        shapes = accepted_ranges(distribution)
    has_cdf = _defines(distribution, "_cdf") and name not in _INTEGRATED
    return Declaration(
        shapes,
        (0.0 if name in _POSITIVE else distribution.a, distribution.b),
        is_scaled=name not in _UNSCALED,
        is_circular=name in _CIRCULAR,
        has_cdf=has_cdf,
        has_quantiles=_defines(distribution, "_ppf"),
    )


def _defines(distribution: Any, hook: str) -> bool:
    """Whether a family overrides one of the methods that scipy documents for subclasses."""
    generic = (
        stats.rv_discrete if isinstance(distribution, stats.rv_discrete) else stats.rv_continuous
    )
    return getattr(type(distribution), hook) is not getattr(generic, hook)


def accepted_ranges(distribution: Any) -> dict[str, Range]:
    """Each shape's range, from the values at which `support` is defined."""
    names = (distribution.shapes or "").replace(",", " ").split()
    if not names:
        return {}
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
            bounded = POSITIVE if large else PROPORTION
            ranges[name] = WHOLE if not fractional else REAL if negative else bounded
    return ranges

"""Probabilities and quantiles of families for which scipy would integrate or search per value."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import stats
from scipy.special import expit

_LONG = 300  # values, for which a call for each set of parameters is the faster
_N_CELLS = 384
_REAL_REACH = 8.0  # of the inverse sinh of a standardised value
_LOG_REACH = 3.3  # of the inverse sinh of its log or logit
# Every count up to 256, and then steps of 3%.
_COUNTS = np.unique(np.r_[np.arange(256), np.geomspace(256, 1e12, 750).round()])
_BISECTIONS = 34  # of the inverse sinh, which leave eight digits
_BISECTED_REACH = 40.0


@dataclass(frozen=True)
class Tabulated:
    """For each set of parameters, the edges of cells that cover the support, and their masses."""

    edges: np.ndarray
    masses: np.ndarray

    @classmethod
    def of(cls, distribution: Any, params: Mapping[str, Any]) -> Self:
        """Parameters are numbers, or have the shape (..., 1)."""
        shapes = {name: own for name, own in params.items() if name not in {"loc", "scale"}}
        low, high = distribution.support(**shapes)
        if isinstance(distribution, stats.rv_discrete):
            steps = _COUNTS if np.isfinite(low).all() else np.r_[-_COUNTS[:0:-1], _COUNTS]
            edges = np.minimum(np.where(np.isfinite(low), low - 1, 0) + steps, high)
            middles = np.ceil((edges[..., 1:] + edges[..., :-1]) / 2)
            middles = np.where(np.diff(edges) > 0, middles, np.inf)
            masses = distribution.pmf(middles, **shapes) * np.diff(edges)
        else:
            points = _spread_over(low, high)
            edges = points[..., ::2]
            masses = evaluate(distribution.pdf, points[..., 1::2], shapes) * np.diff(edges)
        masses = np.nan_to_num(masses, posinf=0)
        edges = params["loc"] + params.get("scale", 1) * edges
        return cls(edges, masses / masses.sum(axis=-1, keepdims=True))

    def cdf(self, values: np.ndarray) -> np.ndarray:
        return _interpolate(values, self.edges, _running(self.masses))

    def sf(self, values: np.ndarray) -> np.ndarray:
        return _interpolate(values, self.edges, _running(self.masses[..., ::-1])[..., ::-1])

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        return _interpolate(levels, _running(self.masses), self.edges)


def evaluate(method: Callable, values: np.ndarray, params: Mapping[str, Any]) -> np.ndarray:
    """Call a scipy method on vectors of values, with parameters of shape (..., 1).

    A family with several shapes has a costly constant. scipy finds it anew for each value, unless
    the shapes are single numbers and some value is NaN.
    """
    if len(params.keys() - {"loc", "scale"}) < 2 or np.shape(values)[-1:] < (_LONG,):
        return method(values, **params)

    def once(row: np.ndarray, *numbers: np.ndarray) -> np.ndarray:
        return method(np.append(row, np.nan), **dict(zip(params, numbers, strict=True)))[:-1]

    each = np.vectorize(once, signature="(n)" + ",(k)" * len(params) + "->(n)", otypes=[float])
    return each(values, *map(np.atleast_1d, params.values()))


def bisected_quantiles(
    cdf: Callable[[np.ndarray], np.ndarray], levels: np.ndarray, loc: Any, scale: Any
) -> np.ndarray:
    """The least values at which `cdf` reaches the levels, all found at once."""
    points, step = np.zeros(np.shape(levels)), _BISECTED_REACH
    for _ in range(_BISECTIONS):
        step /= 2
        points = points + np.where(cdf(loc + scale * np.sinh(points)) >= levels, -step, step)
    return loc + scale * np.sinh(points + step)


def _spread_over(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Edges and middles of cells, which are finest near the origin or an end."""
    steps = np.linspace(-1, 1, 2 * _N_CELLS + 1)
    logs = np.sinh(_LOG_REACH * steps)
    from_low = np.where(np.isfinite(high), low + (high - low) * expit(logs), low + np.exp(logs))
    unbounded = np.where(np.isfinite(high), high - np.exp(-logs), np.sinh(_REAL_REACH * steps))
    return np.where(np.isfinite(low), from_low, unbounded)


def _running(masses: np.ndarray) -> np.ndarray:
    return np.insert(np.cumsum(masses, axis=-1), 0, 0, axis=-1)


_interpolate = np.vectorize(np.interp, signature="(m),(n),(n)->(m)", otypes=[float])

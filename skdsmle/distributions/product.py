"""Independent columns, each of which follows a `scipy.stats` distribution."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import qmc

from skdsmle.core.floats import LARGEST_LOG, TINY
from skdsmle.distributions.discrete import Discrete
from skdsmle.distributions.families import Family
from skdsmle.distributions.spans import Spans

_N_ATOMS = 2**13  # quantiles that stand for a margin in an integral
_N_LEVEL_POINTS = 2**10  # rows from which a quantile of the log density is read
_NEGLIGIBLE_TAIL = 1e-9
_LEAST_INTERVAL = 1e-12  # the probability under which a difference of cdfs is rounding error
_TIE = 1e-9  # keeps a level under the counts that lie exactly on it


@dataclass(frozen=True)
class Margin:
    """One column's family and parameters, and the step to which its values are rounded, or 0.

    In an L2 score a density counts up to `ceiling`, since that of a pole has no finite square.
    """

    family: Family
    params: dict[str, float]
    step: float = 0.0
    ceiling: float = np.inf

    def to_scipy(self) -> Any:
        return self.family.distribution(**self.params)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        return self.family.quantiles(levels, self.params)

    def log_density(self, values: np.ndarray) -> np.ndarray:
        return self.family.log_density(self._inside(values), self.params)

    def _inside(self, values: np.ndarray) -> np.ndarray:
        """A zero that came from rounding stands for a small value, which has a density."""
        if not self.step:
            return values
        low, high = self.family.support
        return values + self.step / 4 * ((values == low) * 1.0 - (values == high))

    def log_likelihoods(self, spans: Spans) -> np.ndarray:
        """The log density of each exact row, and the log probability of each other."""
        values = np.where(spans.is_exact, self._inside(spans.values), np.nan)
        lower, upper = np.where(spans.is_exact, values, [spans.lower, spans.upper])
        return Spans(lower, upper, spans.entry).log_likelihoods(self.family, self.params)

    def log_tails(self, spans: Spans) -> np.ndarray:
        """The log chance of a row as far out as each must be, on either side."""
        return np.log(np.clip(2 * spans.tails(self.family, self.params).min(axis=0), TINY, 1))

    def capped_density(self, values: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(self.log_density(values), min(np.log(self.ceiling), LARGEST_LOG)))

    def unrounded(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Replace each rounded value by a draw from among those that round to it."""
        if not self.step:
            return values
        ends = values + self.step * np.array([[-0.5], [0.5]])
        low, high = (self.family.cdf(end, self.params) for end in ends)
        levels = low + (high - low) * rng.random(len(values))
        return np.where(high - low > _LEAST_INTERVAL, self.quantiles(levels), values)

    def atoms(self) -> Discrete:
        """Values and their probabilities, for integrals."""
        low, high = self.quantiles(np.array([_NEGLIGIBLE_TAIL, 1 - _NEGLIGIBLE_TAIL]))
        if self.family.discrete and high - low < _N_ATOMS:
            values = np.arange(low, high + 1)
            return Discrete(values[None], self.family.distribution.pmf(values, **self.params))
        values = self.quantiles((np.arange(_N_ATOMS) + 0.5) / _N_ATOMS)
        return Discrete(values[None], np.full(_N_ATOMS, 1 / _N_ATOMS))


@dataclass(frozen=True)
class Product:
    """The product of its margins. It offers what `Normal` does."""

    margins: list[Margin]

    def log_density(self, X: np.ndarray) -> np.ndarray:
        total = np.zeros(len(X))
        for margin, column in self.paired(X):
            total += margin.log_density(column)
        return total

    def l2_scores(self, X: np.ndarray) -> np.ndarray:
        """2 f(x) less the integral of f squared, for each row. The cap leaves it proper."""
        densities, overlap = np.ones(len(X)), 1.0
        for margin, column in self.paired(X):
            discrete = margin.atoms()
            densities *= margin.capped_density(column)
            capped = margin.capped_density(discrete.atoms[0])
            shares = np.exp(
                np.minimum(np.log(margin.ceiling) - margin.log_density(discrete.atoms[0]), 0)
            )
            overlap *= (capped * shares) @ discrete.weights
        return 2 * densities - overlap

    def level(self, tail: float) -> float:
        """The log density under which lies the probability `tail`, or for counts just less."""
        cube = qmc.LatinHypercube(len(self.margins), scramble=False, rng=0)
        log_densities = self.log_density(self.quantiles(cube.random(_N_LEVEL_POINTS)))
        return float(np.quantile(log_densities, tail, method="lower")) - _TIE

    def draw(self, n_samples: int, rng: np.random.Generator) -> np.ndarray:
        columns = [
            margin.family.distribution.rvs(size=n_samples, random_state=rng, **margin.params)
            for margin in self.margins
        ]
        return np.transpose(columns)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Map rows of probabilities to rows of values."""
        return np.transpose([margin.quantiles(own) for margin, own in self.paired(levels)])

    def unrounded(self, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.column_stack([margin.unrounded(column, rng) for margin, column in self.paired(X)])

    def paired(self, X: np.ndarray) -> list[tuple[Margin, np.ndarray]]:
        """Each margin with its column of `X`."""
        return list(zip(self.margins, X.T, strict=True))

"""Fitted distributions: their densities, their L2 scores and their draws."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtri
from scipy.stats import qmc

from skdsmle.core.rows import slices
from skdsmle.distributions.families import Family

_N_LEVELS = 2**13


def squared_distances(X: np.ndarray, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The squared Mahalanobis distance of each row."""
    sds = np.sqrt(np.diag(covariance))
    whitener = np.linalg.inv(np.linalg.cholesky(covariance / sds / sds[:, None])) / sds
    distances = np.empty(len(X))
    for block in slices(*X.shape):
        deviations = np.subtract(X[block].T, mean[:, None], order="C")
        whitened = whitener * deviations if len(mean) == 1 else whitener @ deviations
        distances[block] = np.einsum("ij,ij->j", whitened, whitened)
    return distances


@dataclass(frozen=True)
class NormalLaw:
    """A multivariate normal. Columns other than the `kept` follow from those."""

    mean: np.ndarray
    covariance: np.ndarray
    kept: np.ndarray

    @property
    def _log_peak(self) -> float:
        return float(-np.log(np.diag(np.linalg.cholesky(2 * np.pi * self.covariance))).sum())

    def log_density(self, X: np.ndarray) -> np.ndarray:
        return self._log_peak - squared_distances(X, self.mean, self.covariance) / 2

    def l2_scores(self, X: np.ndarray) -> np.ndarray:
        """2 f(x) less the integral of f squared, for each row, on the kept columns."""
        kept = NormalLaw(
            self.mean[self.kept], self.covariance[np.ix_(self.kept, self.kept)], self.kept
        )
        overlap = np.exp(kept._log_peak - len(self.kept) / 2 * np.log(2))
        return 2 * np.exp(kept.log_density(X[:, self.kept])) - overlap

    def level(self, tail: float) -> float:
        """The log density under which lies the probability `tail`."""
        return float(self._log_peak - chdtri(len(self.kept), tail) / 2)

    def draw(self, n_samples: int, rng: np.random.Generator) -> np.ndarray:
        return rng.multivariate_normal(self.mean, self.covariance, n_samples, method="cholesky")


@dataclass(frozen=True)
class ProductLaw:
    """Independent columns, each with a family, its parameters and its rounding step."""

    families: list[Family]
    params: list[dict[str, Any]]
    steps: np.ndarray

    def log_density(self, X: np.ndarray) -> np.ndarray:
        total = np.zeros(len(X))
        for family, params, (column, step) in self._with(zip(X.T, self.steps, strict=True)):
            # A zero that came from rounding stands for a small value, which has a density.
            low, high = family.support
            inward = step / 4 * ((column == low) * 1.0 - (column == high)) if step else 0
            total += family.log_density(column + inward, params)
        return total

    def unrounded(self, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Replace each rounded value by a draw from the law, among the values that round to it."""
        X = X.copy()
        for place in np.flatnonzero(self.steps):
            law = self.families[place].distribution(**self.params[place])
            low, high = law.cdf(X[:, place] + self.steps[place] * np.array([[-0.5], [0.5]]))
            levels = low + (high - low) * rng.random(len(X))
            X[:, place] = np.where(high - low > 1e-12, law.ppf(levels), X[:, place])
        return X

    def l2_scores(self, X: np.ndarray) -> np.ndarray:
        """2 f(x) less the integral of f squared, for each row, on the kernel's scale."""
        densities, overlap = np.ones(len(X)), 1.0
        for family, params, (column, (values, shares)) in self._with(
            zip(X.T, self.atoms(), strict=True)
        ):
            densities *= _stretched_density(family, params, column)
            overlap *= _stretched_density(family, params, values) @ shares
        return 2 * densities - overlap

    def level(self, tail: float) -> float:
        """The log density under which lies the probability `tail`, or for counts just less."""
        levels = qmc.LatinHypercube(len(self.families), scramble=False, rng=0).random(2**10)
        return (
            float(np.quantile(self.log_density(self.quantiles(levels)), tail, method="lower"))
            - 1e-9
        )

    def draw(self, n_samples: int, rng: np.random.Generator) -> np.ndarray:
        pairs = zip(self.families, self.params, strict=True)
        return np.transpose(
            [
                family.distribution.rvs(size=n_samples, random_state=rng, **params)
                for family, params in pairs
            ]
        )

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Map rows of probabilities to rows of values."""
        return np.transpose(
            [family.distribution.ppf(own, **params) for family, params, own in self._with(levels.T)]
        )

    def atoms(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each column, values and their probabilities, for integrals over its law."""
        atoms = []
        for family, params in zip(self.families, self.params, strict=True):
            levels = (np.arange(_N_LEVELS) + 0.5) / _N_LEVELS
            low, high = family.distribution.ppf([1e-9, 1 - 1e-9], **params)
            if family.discrete and high - low < _N_LEVELS:
                values = np.arange(low, high + 1)
                atoms.append((values, family.distribution.pmf(values, **params)))
            else:
                atoms.append(
                    (family.distribution.ppf(levels, **params), np.full(_N_LEVELS, 1 / _N_LEVELS))
                )
        return atoms

    def _with(self, columns: Any) -> Any:
        return zip(self.families, self.params, columns, strict=True)


def _stretched_density(family: Family, params: dict[str, Any], values: np.ndarray) -> np.ndarray:
    stretch = family.stretch(values)
    # At an end of the support the density may be infinite, but on the kernel's scale it is 0.
    return np.exp(np.where(stretch > 0, family.log_density(values, params), -np.inf)) * stretch

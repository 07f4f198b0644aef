"""Choosing the components of the law: split the least normal one while that pays."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.cluster import kmeans_plusplus

from skdsmle.core.stacks import times, weighted_mean
from skdsmle.distributions.mixture import FactoredMixture, Mixture
from skdsmle.distributions.noisy import Marginal
from skdsmle.measurement_error.components import Parameters
from skdsmle.measurement_error.likelihood import Likelihood, Regressors

_ROUGH = 0.004  # the tolerance of a fit that is only compared, against a component's price
_FIRST_LOOK = 12  # iterations
_SHARE_SPLIT = 0.7  # of a component's variance along the split, that goes between its halves


def normal_law(rows: Regressors) -> FactoredMixture:
    """One component, by the method of moments, that keeps some variance in each direction."""
    weights = rows.outcomes.weights
    mean = np.average(rows.points, axis=1, weights=weights)
    observed = np.atleast_2d(np.cov(rows.points, aweights=weights, bias=True))
    root = np.linalg.cholesky(observed + 1e-10 * np.eye(len(mean)))
    inverse = np.linalg.inv(root)
    noise, axes = np.linalg.eigh(inverse @ weighted_mean(rows.errors, weights) @ inverse.T)
    factor = root @ axes * np.sqrt(np.maximum(1 - noise, 0.1))
    return FactoredMixture.from_roots(np.ones(1), mean[None], _triangular(factor)[None])


def calibration(law: Mixture, points: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The moves from the points to their posterior means, under a law of one component."""
    return -times(errors, Marginal.of(law, points, errors).mean_scores[:, 0])


def atoms_law(rows: Regressors, n_atoms: int, seed: int) -> FactoredMixture:
    """Atoms at well-spread rows, after calibration."""
    points = rows.points + calibration(normal_law(rows), rows.points, rows.errors) / 2
    weights, count = rows.outcomes.weights, min(n_atoms, points.shape[1])
    atoms = kmeans_plusplus(points.T, count, sample_weight=weights, random_state=seed % 2**32)[0]
    return FactoredMixture.from_roots(np.full(count, 1 / count), atoms, np.zeros((*atoms.shape, 0)))


@dataclass(frozen=True)
class Effort:
    """The most components, the leading columns that they follow, and a parameter's price."""

    most: int
    n_watched: int
    price: float


def grow(likelihood: Likelihood, start: Parameters, effort: Effort, max_iter: int) -> Parameters:
    """Add components while each gains its price."""
    n_columns = start.law.means.shape[1]
    price = (n_columns + 1) * (n_columns + 2) / 2 * effort.price
    best = likelihood.maximise(start, _ROUGH * price, max_iter)
    while len(best.estimate.law) < effort.most:
        departure = max(
            _departures(likelihood, best.estimate, effort.n_watched),
            key=lambda each: each.statistic,
        )
        if departure.statistic < price / 3:
            break
        split = replace(best.estimate, law=departure.split(best.estimate.law))
        trial = likelihood.maximise(split, _ROUGH * price, min(max_iter, _FIRST_LOOK))
        # A needless component creeps, and would take most of the time.
        if not trial.converged and trial.objective > best.objective + price / 5:
            trial = likelihood.maximise(trial.estimate, _ROUGH * price, min(max_iter, 50))
        if trial.objective < best.objective + price:
            break
        best = trial
    return best.estimate


@dataclass(frozen=True)
class _Departure:
    """The direction in which a component is least normal, and Jarque and Bera's statistic."""

    component: int
    direction: np.ndarray
    skewness: float
    kurtosis: float
    statistic: float

    def split(self, law: FactoredMixture) -> FactoredMixture:
        root = law.roots[self.component]
        covariance = root @ root.T
        ridge = (1e-3 * np.trace(covariance) + 1e-12) * np.eye(len(root))
        direction = np.pad(self.direction, (0, len(root) - len(self.direction)))
        axis = root.T @ np.linalg.solve(covariance + ridge, direction)
        axis /= np.linalg.norm(axis) + 1e-300
        if self.kurtosis > 2 * abs(self.skewness):  # long tails on both sides
            shares, places, spreads = np.array([0.8, 0.2]), np.zeros(2), np.array([0.6, 1.9])
        else:
            skewness = np.clip(2 * self.skewness, -2, 2)
            shares = (1 + np.array([1, -1]) * skewness / np.sqrt(4 + skewness**2)) / 2
            places = np.array([-1, 1]) * np.sqrt(_SHARE_SPLIT * shares[::-1] / shares)
            spreads = np.full(2, np.sqrt(1 - _SHARE_SPLIT))
        shift = root @ axis
        roots = [_triangular(root + (spread - 1) * np.outer(shift, axis)) for spread in spreads]
        means = law.means[self.component] + np.outer(places, shift)
        others = np.arange(len(law)) != self.component
        return FactoredMixture.from_roots(
            np.r_[law.weights[others], law.weights[self.component] * shares],
            np.vstack([law.means[others], means]),
            np.concatenate([law.roots[others], roots]),
        )


def _departures(likelihood: Likelihood, parameters: Parameters, n_watched: int) -> list[_Departure]:
    """A component's scores for its mean are normal if the component is, so look at those."""
    law, first = parameters.law, len(parameters.coefficients) + len(parameters.sd)
    wanted = slice(first, first + len(law) + law.means.size)
    parts = [(terms.scores[wanted], each) for terms, each in likelihood.weighted_terms(parameters)]
    scores, weights = (np.hstack(part) for part in zip(*parts, strict=True))
    responsibilities = np.maximum(scores[: len(law)] + law.weights[:, None], 1e-9)
    pulls = scores[len(law) :].reshape(-1, *responsibilities.shape) / responsibilities
    return [
        _departure(component, pulls[:n_watched, component], weights * responsibilities[component])
        for component in range(len(law))
    ]


def _departure(component: int, cloud: np.ndarray, weights: np.ndarray) -> _Departure:
    shares = weights / weights.sum()
    cloud = cloud - (cloud @ shares)[:, None]
    covariance = cloud * shares @ cloud.T
    ridge = (1e-9 * np.trace(covariance) + 1e-300) * np.eye(len(cloud))
    whitener = np.linalg.inv(np.linalg.cholesky(covariance + ridge))
    cloud = whitener @ cloud
    heavy = cloud * (shares * (cloud**2).sum(axis=0))
    axes = np.vstack([heavy.sum(axis=1), np.linalg.eigh(heavy @ cloud.T)[1].T])
    axes /= np.linalg.norm(axes, axis=1, keepdims=True) + 1e-300
    along = axes @ cloud
    cubes = along * along * along
    skewness, kurtosis = cubes @ shares, (cubes * along) @ shares - 3
    statistics = weights.sum() * (skewness**2 / 6 + kurtosis**2 / 24)
    best = statistics.argmax()
    return _Departure(
        component, axes[best] @ whitener, skewness[best], kurtosis[best], statistics[best]
    )


def _triangular(factor: np.ndarray) -> np.ndarray:
    """A lower triangular root of factor @ factor.T, which may be singular."""
    return np.asarray(np.linalg.qr(factor.T, mode="r")).T

"""Choosing the mixture's components: split the least normal one while that pays."""

from dataclasses import dataclass, replace

import numpy as np

from skdsmle.distributions.mixture import FactoredMixture
from skdsmle.measurement_error.components.likelihood import Likelihood, Parameters
from skdsmle.measurement_error.components.points import triangular_root

# Shares of a component's price.
_ROUGH = 0.004  # the tolerance of a fit that is only compared
_WORTH_A_TRY = 1 / 3  # the departure from a normal; a split gains about half of that statistic
_PROMISING = 1 / 5  # the gain at a first look, for which a split gets a second
_FIRST_LOOK, _SECOND_LOOK = 12, 50  # iterations
_SHARE_SPLIT = 0.7  # of a component's variance along the split, that goes between its halves
# A core and a tail with one mean, which together keep the variance.
_TAIL_SHARES, _TAIL_SPREADS = np.array([0.8, 0.2]), np.array([0.6, 1.9])


@dataclass(frozen=True)
class SelectionCriterion:
    """The most components, the leading columns that they follow, and a parameter's price."""

    most: int
    n_watched: int
    price: float

    def of_component(self, n_columns: int) -> float:
        """The price of a weight, a mean and a covariance."""
        return (n_columns + 1) * (n_columns + 2) / 2 * self.price


def grow(
    likelihood: Likelihood, start: Parameters, criterion: SelectionCriterion, max_iter: int
) -> Parameters:
    """Add components while each gains its price."""
    price = criterion.of_component(start.mixture.means.shape[1])
    best = likelihood.maximise(start, _ROUGH * price, max_iter)
    while len(best.estimate.mixture) < criterion.most:
        departure = max(
            _departures(likelihood, best.estimate, criterion.n_watched),
            key=lambda each: each.statistic,
        )
        if departure.statistic < _WORTH_A_TRY * price:
            break
        split = replace(best.estimate, mixture=departure.split(best.estimate.mixture))
        trial = likelihood.maximise(split, _ROUGH * price, min(max_iter, _FIRST_LOOK))
        # A needless component creeps, and would take most of the time.
        if not trial.converged and trial.objective > best.objective + _PROMISING * price:
            trial = likelihood.maximise(trial.estimate, _ROUGH * price, min(max_iter, _SECOND_LOOK))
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

    def split(self, mixture: FactoredMixture) -> FactoredMixture:
        root = mixture.roots[self.component]
        covariance = root @ root.T
        ridge = (1e-3 * np.trace(covariance) + 1e-12) * np.eye(len(root))
        direction = np.pad(self.direction, (0, len(root) - len(self.direction)))
        axis = root.T @ np.linalg.solve(covariance + ridge, direction)
        axis /= np.linalg.norm(axis) + 1e-300
        if self.kurtosis > 2 * abs(self.skewness):  # long tails on both sides
            shares, places, spreads = _TAIL_SHARES, np.zeros(2), _TAIL_SPREADS
        else:
            skewness = np.clip(2 * self.skewness, -2, 2)
            shares = (1 + np.array([1, -1]) * skewness / np.sqrt(4 + skewness**2)) / 2
            places = np.array([-1, 1]) * np.sqrt(_SHARE_SPLIT * shares[::-1] / shares)
            spreads = np.full(2, np.sqrt(1 - _SHARE_SPLIT))
        shift = root @ axis
        roots = [triangular_root(root + (spread - 1) * np.outer(shift, axis)) for spread in spreads]
        means = mixture.means[self.component] + np.outer(places, shift)
        others = np.arange(len(mixture)) != self.component
        return FactoredMixture.from_roots(
            np.r_[mixture.weights[others], mixture.weights[self.component] * shares],
            np.vstack([mixture.means[others], means]),
            np.concatenate([mixture.roots[others], roots]),
        )


def _departures(likelihood: Likelihood, parameters: Parameters, n_watched: int) -> list[_Departure]:
    """A component's scores for its mean are normal if the component is, so look at those."""
    mixture, first = parameters.mixture, len(parameters.coefficients) + len(parameters.sd)
    wanted = slice(first, first + len(mixture) + mixture.means.size)
    parts = [(terms.scores[wanted], each) for terms, each in likelihood.weighted_terms(parameters)]
    scores, weights = (np.hstack(part) for part in zip(*parts, strict=True))
    responsibilities = np.maximum(scores[: len(mixture)] + mixture.weights[:, None], 1e-9)
    mean_scores = scores[len(mixture) :].reshape(-1, *responsibilities.shape) / responsibilities
    return [
        _departure(
            component, mean_scores[:n_watched, component], weights * responsibilities[component]
        )
        for component in range(len(mixture))
    ]


def _departure(component: int, scores: np.ndarray, weights: np.ndarray) -> _Departure:
    shares = weights / weights.sum()
    scores = scores - (scores @ shares)[:, None]
    covariance = scores * shares @ scores.T
    ridge = (1e-9 * np.trace(covariance) + 1e-300) * np.eye(len(scores))
    whitener = np.linalg.inv(np.linalg.cholesky(covariance + ridge))
    scores = whitener @ scores
    heavy = scores * (shares * (scores**2).sum(axis=0))
    axes = np.vstack([heavy.sum(axis=1), np.linalg.eigh(heavy @ scores.T)[1].T])
    axes /= np.linalg.norm(axes, axis=1, keepdims=True) + 1e-300
    along = axes @ scores
    cubes = along * along * along
    skewness, kurtosis = cubes @ shares, (cubes * along) @ shares - 3
    statistics = weights.sum() * (skewness**2 / 6 + kurtosis**2 / 24)
    best = statistics.argmax()
    return _Departure(
        component, axes[best] @ whitener, skewness[best], kurtosis[best], statistics[best]
    )

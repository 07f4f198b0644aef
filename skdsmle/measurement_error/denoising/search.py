"""The Gaussian mixture with the best AIC: by splitting one normal, and by merging the atoms."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from skdsmle.core.stacks import invert, weighted_mean
from skdsmle.distributions.discrete import Discrete
from skdsmle.distributions.mixture import FactoredMixture, Mixture
from skdsmle.measurement_error.components.likelihood import MixtureLikelihood, Parameters
from skdsmle.measurement_error.components.points import NoisyPoints, matched_normal, triangular_root
from skdsmle.measurement_error.components.selection import SelectionCriterion, grow

_MOST_COMPONENTS = 24
_MAX_ITER = 200
_MOST_ATOMS = 64  # the heaviest are merged; a G that needs more is no comb
_CHANCE_GAIN = 0.25  # what an atom gains on a smooth truth by chance, in log-likelihood
_FIRST_VARIANCE = 0.02  # of the noise: a root of 0 would have no gradient

_FLOOR = 0.4  # of the variance of x given its row; narrower components look alike in the rows
_OBJECTION = 2.0  # the loss in log-likelihood that rules the floor out, as a 5% test would
_ROUGH = 0.02  # the tolerance of the refit, which is small beside that loss
_REFIT_STEPS = 20


def best_mixture(rows: NoisyPoints, atoms: Discrete | None, price: float) -> Mixture:
    """Any `atoms` maximise the likelihood of the rows, and a parameter has this `price`.

    Splits follow skewness and kurtosis, and so miss a comb. The atoms show one.
    """
    likelihood, n_columns = MixtureLikelihood(rows), len(rows.points)
    criterion = SelectionCriterion(_MOST_COMPONENTS, n_columns, price)

    def grown(start: FactoredMixture) -> Mixture:
        return grow(likelihood, Parameters.of_mixture(start), criterion, _MAX_ITER).mixture

    def penalised(mixture: Mixture) -> float:
        return likelihood.value(mixture) - len(mixture) * criterion.of_component(n_columns)

    best = grown(matched_normal(rows))
    if atoms is None:
        return best
    maximiser = Mixture(atoms.weights, atoms.atoms.T, np.zeros(atoms.atoms.T.shape))
    if likelihood.value(maximiser) - likelihood.value(best) < _CHANCE_GAIN * len(atoms):
        return best
    noise = np.linalg.inv(_mean_precision(rows))
    merged = max(
        _merged(atoms.kept(np.argsort(atoms.weights)[-_MOST_ATOMS:]), noise), key=penalised
    )
    if penalised(merged) < penalised(best):
        return best
    return grown(FactoredMixture.from_mixture(merged))


def smoothest(mixture: Mixture, rows: NoisyPoints, n_noisy: int, price: float) -> Mixture:
    """Refit with no component narrower than the errors resolve, unless the rows object.

    The likelihood is nearly flat in a narrow component's variance, so its maximum is often a spike.
    """
    precision = np.linalg.inv(matched_normal(rows).covariances[0]) + _mean_precision(rows)
    floor, noisy = np.zeros_like(precision), slice(n_noisy)
    floor[noisy, noisy] = _FLOOR * np.linalg.inv(precision[noisy, noisy])
    excesses, axes = np.linalg.eigh(mixture.covariances - floor)
    if excesses.min() >= 0:
        return mixture
    sds = np.sqrt(np.maximum(excesses, _FIRST_VARIANCE * np.diag(floor)[noisy].min()))
    roots = np.array([triangular_root(factor) for factor in axes * sds[:, None]])
    start = Parameters.of_mixture(FactoredMixture.from_roots(mixture.weights, mixture.means, roots))
    floored = MixtureLikelihood(replace(rows, errors=rows.errors + floor[..., None]))
    found = floored.maximise(start, _ROUGH * price, _REFIT_STEPS)
    if found.objective < MixtureLikelihood(rows).value(mixture) - _OBJECTION * price:
        return mixture
    return found.estimate.mixture.widened(floor)


def _mean_precision(rows: NoisyPoints) -> np.ndarray:
    return weighted_mean(invert(rows.errors)[0], rows.weights)


def _merged(atoms: Discrete, noise: np.ndarray) -> Iterator[Mixture]:
    """Merge in turn the pair that differs least from one normal, as seen through the noise.

    The cost is Runnalls's (2007) bound on the Kullback-Leibler divergence.
    """
    weights, means = atoms.weights, atoms.atoms
    covariances = np.repeat(_FIRST_VARIANCE * noise[..., None], len(atoms), axis=2)
    while True:
        if len(weights) <= _MOST_COMPONENTS:
            yield Mixture(weights, means.T, covariances.T)
        if len(weights) == 1:
            return
        first, second = np.triu_indices(len(weights), 1)
        totals = weights[first] + weights[second]
        shares, gaps = weights[second] / totals, means[:, second] - means[:, first]
        joined = (1 - shares) * (covariances[..., first] + shares * gaps * gaps[:, None])
        joined += shares * covariances[..., second]
        own = weights * invert(covariances + noise[..., None])[1]
        pair = np.argmin(totals * invert(joined + noise[..., None])[1] - own[first] - own[second])
        kept = np.delete(np.arange(len(weights)), [first[pair], second[pair]])
        means = np.c_[means[:, kept], means[:, first[pair]] + shares[pair] * gaps[:, pair]]
        covariances = np.dstack([covariances[..., kept], joined[..., pair]])
        weights = np.r_[weights[kept], totals[pair]]

"""A test of fit by quadratic distance, which allows for estimated parameters."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc
from sklearn.base import BaseEstimator

from skdsmle.core.floats import TINY
from skdsmle.core.rows import Rows, slices
from skdsmle.core.weights import Weights
from skdsmle.model_selection.densities import GaussianDensity, ProductDensity, density_of, waves
from skdsmle.model_selection.distances import H_PER_COLUMN, kernel_frequencies
from skdsmle.model_selection.pipelines import unwrap

MAX_PARAMETERS = 1500
# Up to so many columns, so many frequencies stand for the kernel, whose detail grows with them.
_FREQUENCIES = {1: 64, 3: 128, np.inf: 256}
_LEAST_DRAWS = 2**13  # from the fit, for the features' moments
_DRAWS_PER_FEATURE = 16
_LEFT_OUT = 1024  # of the draws, to measure how far the regression on them overfits
_MOST_LEVERAGE = 0.5
_DESIGN_ROWS = 4096  # enough for a design effect that is good to a few percent
_NEGLIGIBLE = 1e-9  # a variance, of features of size 1, that is rounding error
_BLOCK_GAIN = 16  # products of features gain more from long blocks than from the cache

Features = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class GoodnessOfFit:
    """The result of `goodness_of_fit`. `sdof` is the null degrees of freedom."""

    statistic: float
    pvalue: float
    sdof: float


def goodness_of_fit(
    estimator: BaseEstimator, X: ArrayLike, sample_weight: ArrayLike | None = None
) -> GoodnessOfFit:
    """Test whether the rows come from the family of a fitted `DSMixture` or `DSMinDisparity`.

    The statistic is n times a quadratic distance between the rows and the fit, less the part that
    a change in the free parameters could remove. Its null distribution is thus the same
    however they were estimated, on these rows or on others. Outliers count against the fit, even a
    robust one. Under sampling weights, it is divided by their design effect.

    Examples
    --------
    >>> from skdsmle import DSMinDisparity
    >>> X = np.random.default_rng(0).exponential(size=(200, 1))
    >>> goodness_of_fit(DSMinDisparity("normal").fit(X), X).pvalue < 0.001
    True
    """
    estimator, X = unwrap(estimator, X)
    density = density_of(estimator)
    data = estimator.read_rows(X)
    if density.n_parameters > MAX_PARAMETERS:
        raise ValueError(
            f"goodness_of_fit serves at most {MAX_PARAMETERS:,} parameters, and this fit has "
            f"{density.n_parameters:,}."
        )
    observed, weights = estimator.read_weights(sample_weight, len(data)).distinct(data)
    rows, widening = density.without_rounding(observed)
    n_columns = density.coordinates(data[:1]).shape[1]
    n_frequencies = next(count for most, count in _FREQUENCIES.items() if n_columns <= most)
    frequencies = kernel_frequencies(n_columns, n_frequencies, H_PER_COLUMN * n_columns + widening)
    expected = density.characteristic(frequencies)
    expected = np.r_[expected.real, expected.imag]

    def features(rows: np.ndarray) -> np.ndarray:
        """Waves and scores, which all have mean zero under the fit."""
        centred = waves(density.coordinates(rows), frequencies) - expected
        return np.hstack([centred, density.scores(rows)])

    projection, variances, score_test = _residual_waves(density, features, len(expected))
    totals = np.zeros(projection.shape[1])
    for block in slices(len(rows), len(totals) // _BLOCK_GAIN):
        totals += rows.weights[block] @ features(rows.values(block))
    statistic = float(np.sum((projection @ totals) ** 2) / rows.total / n_frequencies)
    scores = totals[len(expected) :]
    statistic /= float(1 + scores @ score_test @ scores / rows.total)
    if weights.is_sampling:
        statistic /= _design_effect(lambda rows: features(rows) @ projection.T, observed, weights)
    return _test(statistic, variances / n_frequencies)


def _residual_waves(
    density: GaussianDensity | ProductDensity, features: Features, n_waves: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The map from features to what the scores leave of the waves, and its principal variances.

    The map is a regression on draws, so it has errors of its own. Under the last matrix, the rows'
    scores give the share that those add to the variances.
    """
    width = n_waves + density.n_parameters
    draws, shares = density.draws(max(_LEAST_DRAWS, _DRAWS_PER_FEATURE * width))
    moments = np.zeros((width, width))
    for block in slices(len(draws), width // _BLOCK_GAIN):
        weighted = features(draws[block]) * np.sqrt(shares[block, None])
        moments += weighted.T @ weighted
    units = np.sqrt(np.diag(moments)[n_waves:])
    units = np.where(units > 0, units, 1.0)
    information = moments[n_waves:, n_waves:] / units / units[:, None]
    inverse = np.linalg.pinv(information, _NEGLIGIBLE, hermitian=True)
    slopes = (moments[:n_waves, n_waves:] / units) @ inverse / units
    variances = np.linalg.eigvalsh(
        moments[:n_waves, :n_waves] - slopes @ moments[n_waves:, :n_waves]
    )
    projection, inverse = np.c_[np.eye(n_waves), -slopes], inverse / units / units[:, None]
    # Residuals are as much too small in the regression as they are too large when left out of it.
    some = np.random.default_rng(0).choice(len(draws), min(_LEFT_OUT, len(draws)), replace=False)
    own = features(draws[some])
    leverages = shares[some] * np.vecdot(own[:, n_waves:] @ inverse, own[:, n_waves:])
    sizes = shares[some] * np.sum((own @ projection.T) ** 2, axis=1) + TINY
    widening = np.average(1 / (1 - np.minimum(leverages, _MOST_LEVERAGE)), weights=sizes)
    score_test = inverse * (widening - 1) / max(density.n_parameters, 1)
    return projection, np.maximum(variances, 0) * widening, score_test


def _design_effect(residuals: Features, rows: Rows, weights: Weights) -> float:
    """Rao and Scott's first-order correction: the statistic's mean over that for frequencies."""
    picks, weights = weights.thinned(_DESIGN_ROWS)
    sizes = np.sum(residuals(rows.values()[picks]) ** 2, axis=1)
    return float(sizes @ weights.squares / (sizes @ weights.values))


def _test(statistic: float, variances: np.ndarray) -> GoodnessOfFit:
    """Refer a weighted sum of chi-squares to a shifted one with the same first three moments."""
    first, second, third = (np.sum(variances**power) for power in [1, 2, 3])
    if first < _NEGLIGIBLE:
        raise ValueError(
            "The free parameters can match any data of this kind, so there is nothing to test."
        )
    dof = second**3 / third**2
    matched = (statistic - first) * np.sqrt(dof / second) + dof
    return GoodnessOfFit(statistic, float(chdtrc(dof, max(matched, 0))), float(first**2 / second))

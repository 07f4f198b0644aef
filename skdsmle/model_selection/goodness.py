"""A test of fit by quadratic distance, which allows for estimated parameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc

from skdsmle.core.rows import slices
from skdsmle.model_selection.densities import density_of, waves
from skdsmle.model_selection.distances import H_PER_COLUMN, kernel_frequencies
from skdsmle.model_selection.pipelines import unwrap

MAX_PARAMETERS = 1500


@dataclass(frozen=True)
class GoodnessOfFit:
    """The result of `goodness_of_fit`. `sdof` is the degrees of freedom of the null law."""

    statistic: float
    pvalue: float
    sdof: float


def goodness_of_fit(
    estimator: Any, X: ArrayLike, sample_weight: ArrayLike | None = None
) -> GoodnessOfFit:
    """Test whether the rows come from the family of a fitted `DSMixture` or `DSMinDisparity`.

    The statistic is n times a quadratic distance between the rows and the fit, less the part that
    a change in the free parameters could remove. Its null law is thus the same however they were
    estimated, on these rows or on others. Outliers count against the fit, even a robust one.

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
    rows = estimator.read_weights(sample_weight, len(data)).distinct(data)[0]
    rows, widening = density.without_rounding(rows)
    n_columns = density.coordinates(data[:1]).shape[1]
    n_frequencies = 64 if n_columns == 1 else 128 if n_columns <= 3 else 256
    frequencies = kernel_frequencies(n_columns, n_frequencies, H_PER_COLUMN * n_columns + widening)
    expected = density.characteristic(frequencies)
    expected = np.r_[expected.real, expected.imag]

    def features(rows: np.ndarray) -> np.ndarray:
        """Waves and scores, which all have mean zero under the fit."""
        return np.hstack(
            [waves(density.coordinates(rows), frequencies) - expected, density.scores(rows)]
        )

    size, width = len(expected), len(expected) + density.n_parameters
    draws, shares = density.draws(max(2**13, 16 * width))
    moments = np.zeros((width, width))
    for block in slices(len(draws), width // 16):
        weighted = features(draws[block]) * np.sqrt(shares[block, None])
        moments += weighted.T @ weighted
    units = np.sqrt(np.diag(moments)[size:]) + 1e-300
    information = moments[size:, size:] / units / units[:, None]
    slopes = (
        (moments[:size, size:] / units) @ np.linalg.pinv(information, 1e-9, hermitian=True) / units
    )
    eigenvalues = np.linalg.eigvalsh(moments[:size, :size] - slopes @ moments[size:, :size]) / len(
        frequencies
    )

    totals = np.sum(
        [
            rows.weights[block] @ features(rows.values(block))
            for block in slices(len(rows), width // 16)
        ],
        axis=0,
    )
    statistic = float(
        np.sum((totals[:size] - slopes @ totals[size:]) ** 2) / rows.total / len(frequencies)
    )
    first, second, third = (np.sum(np.maximum(eigenvalues, 0) ** power) for power in [1, 2, 3])
    if first < 1e-9:
        raise ValueError(
            "The free parameters can match any data of this kind, so there is nothing to test."
        )
    # The null law is a weighted sum of chi-squares; a shifted one matches its first three moments.
    dof = second**3 / third**2
    matched = (statistic - first) * np.sqrt(dof / second) + dof
    return GoodnessOfFit(statistic, float(chdtrc(dof, max(matched, 0))), float(first**2 / second))

"""The local covariance: the spread within clusters, untouched by outliers."""

import numpy as np
from scipy.special import gammainc, gammaincinv

_N_PAIRS = 8192
_PAIR_BUDGET = 2**23  # numbers, which only very wide data exceed
_LEAST_PAIRS = 256

# The share of the pairs that counts as close. The wider middle stages let the metric take the
# data's shape.
_FRACTIONS = (0.05, 0.1, 0.2, 0.1, 0.05, 0.05)
_FIRST_FRACTION = 0.02  # in each column alone, which keeps far clusters apart from the start

# For each column of a full covariance. Fewer close pairs, or pairs from fewer rows, would find a
# flat direction by chance.
_ROWS_NEEDED = 2
_PAIRS_NEEDED = 20
_SINGULAR = 1e-14  # a ratio of eigenvalues that is rounding error

# Close pairs stop at a gap between clusters.
_INNER = 1 / 20  # of the close pairs: these lie within clusters even if there are hundreds
_GAP = 10  # times the squared distance that a normal would have, going by the inner pairs


def local_covariance(
    values: np.ndarray, weights: np.ndarray, rounding: np.ndarray, *, diagonal: bool
) -> np.ndarray:
    """Estimate a covariance from the closest pairs of rows, measured in its own metric.

    For normal data it is close to the ordinary covariance. With `diagonal`, return variances.
    """
    n_rows, n_columns = values.shape
    if not diagonal and n_rows < 2 * n_columns + 2:
        return np.diag(local_covariance(values, weights, rounding, diagonal=True))
    differences = _pair_differences(values, weights, rounding)
    n_pairs = differences.shape[1]
    sizes = np.sort(np.abs(differences), axis=1)
    n_zero = (sizes == 0).sum(axis=1)
    places = n_zero + (_FIRST_FRACTION * (n_pairs - n_zero)).astype(np.intp)
    units = sizes[np.arange(n_columns), np.minimum(places, n_pairs - 1)]
    differences /= np.where(units > 0, units, 1.0)[:, None]
    least = (1 if diagonal else n_columns) * max(_ROWS_NEEDED / n_rows, _PAIRS_NEEDED / n_pairs)

    covariance = np.ones(n_columns) if diagonal else np.eye(n_columns)
    whitened = differences
    for fraction in np.clip(_FRACTIONS, min(least, 0.5), None):
        distances = np.einsum("ij,ij->j", whitened, whitened)
        closest = differences.compress(_is_close(distances, fraction, least, n_columns), axis=1)
        # The share of a normal's variance that its innermost `fraction` holds.
        retained = gammainc(n_columns / 2 + 1, gammaincinv(n_columns / 2, fraction)) / fraction
        closest /= np.sqrt(2 * retained * closest.shape[1])
        if diagonal:
            variances = np.einsum("ij,ij->i", closest, closest)
            covariance = np.where(variances > 0, variances, covariance)
            whitened = differences / np.sqrt(covariance)[:, None]
            continue
        trimmed = closest @ closest.T
        eigenvalues, axes = np.linalg.eigh(trimmed)
        if eigenvalues[0] > _SINGULAR * eigenvalues[-1]:
            covariance = trimmed
            whitened = (axes / np.sqrt(eigenvalues)).T @ differences
    return covariance * (units**2 if diagonal else np.outer(units, units))


def _is_close(distances: np.ndarray, fraction: float, least: float, n_columns: int) -> np.ndarray:
    """Pick the closest `fraction` of the pairs, or fewer if that would reach across a wide gap."""
    inner = min(max(_INNER * fraction, least), fraction)
    places = (np.array([inner, fraction]) * len(distances)).astype(int)
    near, far = np.partition(distances, places)[places]
    normal_ratio = gammaincinv(n_columns / 2, fraction) / gammaincinv(n_columns / 2, inner)
    return distances <= (min(far, _GAP * normal_ratio * near) if near > 0 else far)


def _pair_differences(values: np.ndarray, weights: np.ndarray, rounding: np.ndarray) -> np.ndarray:
    """Differences of random pairs of distinct rows, one pair to a column."""
    n_rows, n_columns = values.shape
    # A fixed seed makes the kernel a function of the data alone.
    rng = np.random.default_rng(0)
    n_pairs = int(np.clip(_PAIR_BUDGET // n_columns, _LEAST_PAIRS, _N_PAIRS))
    # No row may take so many of the draws that it meets only itself.
    chances = np.minimum(weights, weights.sum() - weights.max() + weights.min())
    draws = np.repeat(np.arange(n_rows), rng.multinomial(2 * n_pairs, chances / chances.sum()))
    first, second = rng.permutation(draws).reshape(2, n_pairs)
    distinct = first != second
    differences = values.take(first[distinct], axis=0) - values.take(second[distinct], axis=0)
    differences = np.ascontiguousarray(differences.T)
    # Without noise of the size of the rounding, the closest pairs would all be ties.
    for column in np.flatnonzero(rounding):
        noise = np.random.default_rng(column + 1).standard_normal(differences.shape[1])
        differences[column] += np.sqrt(2 * rounding[column]) * noise
    return differences

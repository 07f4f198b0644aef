"""The sandwich covariance of an M-estimator."""

import numpy as np

from skdsmle.core.weights import Weights

STEP = 1e-6  # the step of a forward difference, for a quantity of order 1
MOST_LEVERAGE = 0.99  # a row's leverage can reach 1, and under error pass it
_FLAT = 1e-12  # the share of the largest information under which a direction has none
_INVOLVED = 1e-6  # the squared loading on such directions that is more than rounding error


def influence_covariance(influences: np.ndarray, weights: Weights) -> np.ndarray:
    """The covariance of `influences @ weights.values`, with a column for each independent row.

    If a column is the change in an estimate per unit of its row's weight, this is the estimate's
    sandwich covariance. If it is the row's score, this is the meat. How rows were sampled, and so
    which of them are independent, enters nowhere else.
    """
    roots = influences * np.sqrt(weights.squares)  # a product with its own transpose costs half
    return roots @ roots.T


def matched_to_model(
    sampled: np.ndarray, as_frequencies: np.ndarray, modelled: np.ndarray
) -> np.ndarray:
    """Rescale a covariance from rows with sampling weights, so that it shares a model's variances.

    `as_frequencies` has the same rows' variances, were their weights frequencies, and `modelled`
    the model's for those. The result is the model's variances times each one's design effect.
    That ratio is far steadier than the rows' own high moments, and is 1 for equal weights.
    """
    is_known = np.isfinite(modelled) & (as_frequencies > 0)
    factors = np.sqrt(np.divide(modelled, as_frequencies, np.ones(len(modelled)), where=is_known))
    return sampled * np.outer(factors, factors)


def sandwich(bread: np.ndarray, meat: np.ndarray, n_rows: float) -> np.ndarray:
    """Return bread^-1 meat bread^-1 / `n_rows`, for a symmetric, non-negative `bread`.

    A parameter that the data cannot tell from others gets an infinite variance, and NaN
    covariances.
    """
    units = np.sqrt(np.diag(bread))
    units = np.where(units > 0, units, 1.0)
    eigenvalues, vectors = np.linalg.eigh(bread / units / units[:, None])
    known = eigenvalues > _FLAT * eigenvalues.max(initial=0)
    inverse = (
        (vectors[:, known] / eigenvalues[known]) @ vectors[:, known].T / units / units[:, None]
    )
    covariance = inverse @ meat @ inverse / n_rows
    is_unknown = (vectors[:, ~known] ** 2).sum(axis=1) > _INVOLVED
    return mark_unknown((covariance + covariance.T) / 2, is_unknown)


def transform_covariance(covariance: np.ndarray, jacobian: np.ndarray) -> np.ndarray:
    """The delta method, in which only what depends on an unknown parameter becomes unknown."""
    is_unknown = np.isinf(np.diag(covariance))
    known = jacobian[:, ~is_unknown]
    transformed = known @ covariance[np.ix_(~is_unknown, ~is_unknown)] @ known.T
    return mark_unknown(transformed, np.count_nonzero(jacobian[:, is_unknown], axis=1) > 0)


def mark_unknown(covariance: np.ndarray, is_unknown: np.ndarray) -> np.ndarray:
    """Give these parameters infinite variances and NaN covariances, in place."""
    unknown = np.flatnonzero(is_unknown)
    covariance[unknown] = covariance[:, unknown] = np.nan
    covariance[unknown, unknown] = np.inf
    return covariance

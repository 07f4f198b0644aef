"""The standard errors of a fitted normal."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag

from skdsmle.core.rows import slices
from skdsmle.core.weights import Weights
from skdsmle.distributions.families import Family
from skdsmle.distributions.normal import Normal
from skdsmle.inference import Summary
from skdsmle.inference.sandwich import influence_covariance, matched_to_model

MAX_SUMMARY_COLUMNS = 75
# Under sampling weights the fit must find the errors, and their cost grows as columns ** 4.
MAX_SAMPLING_COLUMNS = 30


def normal_vector_covariances(family: Family, scales: np.ndarray, n_rows: float) -> np.ndarray:
    """For each column of a normal, the covariance of its free location and log scale."""
    variances = {"loc": scales**2 / n_rows, "scale": np.full(len(scales), 0.5 / n_rows)}
    stacked = np.array([variances[name] for name in family.free]).reshape(
        len(family.free), len(scales)
    )
    return stacked.T[..., None] * np.eye(len(family.free))


def sampled_vector_covariances(
    family: Family, normal: Normal, X: np.ndarray, weights: Weights
) -> np.ndarray:
    """The same from the rows themselves, as sampling weights may depend on their values."""
    sds, covariances = np.sqrt(np.diag(normal.covariance)), []
    modelled = normal_vector_covariances(family, sds, weights.total)
    for column, mean, sd, own in zip(X.T, normal.mean, sds, modelled, strict=True):
        scores = np.where(weights.values > 0, (column - mean) / sd, 0)
        by_name = {"loc": scores, "scale": scores**2 - 1}
        terms = np.reshape([by_name[name] for name in family.free], (-1, len(X)))
        sampled = influence_covariance(terms, weights)
        covariances.append(matched_to_model(sampled, terms**2 @ weights.values, np.diag(own)))
    return np.array(covariances)


def sampled_moment_covariance(normal: Normal, X: np.ndarray, weights: Weights) -> np.ndarray | None:
    """The covariance of the standardised means and second moments, from the rows themselves."""
    if not 1 < X.shape[1] <= MAX_SAMPLING_COLUMNS:
        return None
    sds, (rows, columns) = np.sqrt(np.diag(normal.covariance)), _entries(X.shape[1])
    correlations = normal.covariance[rows, columns] / sds[rows] / sds[columns]
    modelled = normal_moment_covariance(normal.covariance, weights.total)
    sampled, as_frequencies = np.zeros_like(modelled), np.zeros(len(modelled))
    for block in slices(len(X), len(sds)):
        scores = np.where(weights.values[block] > 0, ((X[block] - normal.mean) / sds).T, 0)
        terms = np.r_[scores, scores[rows] * scores[columns] - correlations[:, None]]
        sampled += influence_covariance(terms, weights[block])
        as_frequencies += terms**2 @ weights.values[block]
    return matched_to_model(sampled, as_frequencies, np.diag(modelled))


def normal_moment_covariance(covariance: np.ndarray, n_rows: float) -> np.ndarray:
    """The same for so many rows from the normal itself."""
    n_columns = len(covariance)
    if n_columns > MAX_SUMMARY_COLUMNS:
        raise ValueError(
            f"summary serves at most {MAX_SUMMARY_COLUMNS} columns; X has {n_columns}."
        )
    sds, (rows, columns) = np.sqrt(np.diag(covariance)), _entries(n_columns)
    correlation = covariance / sds / sds[:, None]
    products = correlation[np.ix_(rows, rows)] * correlation[np.ix_(columns, columns)]
    products += correlation[np.ix_(rows, columns)] * correlation[np.ix_(columns, rows)]
    return block_diag(correlation, products) / n_rows


def _entries(n_columns: int) -> np.ndarray:
    """The rows and the columns of a covariance's diagonal, and then of its upper triangle."""
    every = np.arange(n_columns)
    return np.c_[[every, every], np.triu_indices(n_columns, 1)]


def normal_estimates(mean: np.ndarray | None, covariance: np.ndarray) -> np.ndarray:
    """The locations unless `mean` is None, then the scales, and then the covariances."""
    above = covariance[np.triu_indices(len(covariance), 1)]
    return np.r_[[] if mean is None else mean, np.sqrt(np.diag(covariance)), above]


def normal_summary(
    title: str,
    mean: np.ndarray | None,
    covariance: np.ndarray,
    moment_covariance: np.ndarray,
    n_rows: float,
    names: Sequence[str],
    alpha: float,
) -> Summary:
    """Locations unless `mean` is None, scales and covariances, for several columns.

    At a normal model the kernel leaves the influence function that of the sample moments.
    """
    sds, (rows, columns) = np.sqrt(np.diag(covariance)), _entries(len(covariance))
    units = np.r_[sds, np.where(rows == columns, sds[rows] / 2, sds[rows] * sds[columns])]
    errors = moment_covariance * np.outer(units, units)
    labels = [f"scale[{name}]" for name in names]
    labels += [
        f"covariance[{names[i]}, {names[j]}]" for i, j in zip(rows, columns, strict=True) if i != j
    ]
    estimates = normal_estimates(mean, covariance)
    ranges = np.where(rows == columns, "positive", "real").tolist()
    if mean is None:
        errors = errors[len(sds) :, len(sds) :]
    else:
        labels, ranges = [f"loc[{name}]" for name in names] + labels, ["real"] * len(sds) + ranges
    return Summary.from_covariance(title, labels, estimates, errors, ranges, alpha, n_rows)

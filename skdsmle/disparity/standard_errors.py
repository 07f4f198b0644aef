"""Tables of a minimum disparity fit's parameters and quantiles."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri

from skdsmle.core.rows import slices
from skdsmle.core.weights import Weights
from skdsmle.distributions.families import Family
from skdsmle.distributions.normal import Normal
from skdsmle.distributions.product import Product
from skdsmle.inference import Summary
from skdsmle.inference.sandwich import influence_covariance, matched_to_model
from skdsmle.inference.summary import check_alpha
from skdsmle.smoothing.sobol import sobol_levels

MAX_SUMMARY_COLUMNS = 75
# Under sampling weights the fit must find the errors, and their cost grows as columns ** 4.
MAX_SAMPLING_COLUMNS = 30
_N_DRAWS = 2**12  # of the parameters, for the interval of a quantile
_LARGEST_SHIFT = 3  # of a shape on its link's scale, past which a normal approximation says nothing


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


def column_summary(
    title: str,
    product: Product,
    covariances: np.ndarray,
    n_rows: float,
    names: Sequence[str],
    alpha: float,
) -> Summary:
    """The free parameters of independent columns."""
    labels, estimates, ranges, blocks = [], [], [], []
    for margin, covariance, name in zip(product.margins, covariances, names, strict=True):
        family, params = margin.family, margin.params
        labels += [f"{parameter}[{name}]" for parameter in family.free]
        estimates += [params[parameter] for parameter in family.free]
        ranges += [family.ranges[parameter] for parameter in family.free]
        slopes = family.slopes(params)
        blocks.append(covariance * np.outer(slopes, slopes))
    matrix = block_diag(*blocks)[: len(labels), : len(labels)]
    return Summary.from_covariance(
        title, labels, np.array(estimates), matrix, ranges, alpha, n_rows
    )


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
    estimates = np.where(rows == columns, sds[rows], covariance[rows, columns])
    ranges = np.where(rows == columns, "positive", "real").tolist()
    if mean is None:
        errors = errors[len(sds) :, len(sds) :]
    else:
        labels, ranges = [f"loc[{name}]" for name in names] + labels, ["real"] * len(sds) + ranges
        estimates = np.r_[mean, estimates]
    return Summary.from_covariance(title, labels, estimates, errors, ranges, alpha, n_rows)


def quantile_summary(
    product: Product,
    covariances: np.ndarray,
    levels: np.ndarray,
    names: Sequence[str],
    alpha: float,
) -> Summary:
    """Quantiles, with intervals from normal draws of the parameters. That also serves counts."""
    check_alpha(alpha)
    estimates, draws = [], []
    for margin, covariance in zip(product.margins, covariances, strict=True):
        family, params = margin.family, margin.params
        size = len(family.free)
        normals = ndtri(sobol_levels(max(size, 1), _N_DRAWS)[:, :size])
        # A parameter that is not identified, such as t's df for normal data, moves no quantile.
        variances, axes = np.linalg.eigh(np.nan_to_num(covariance, posinf=0))
        shifts = normals * np.sqrt(np.maximum(variances, 0)) @ axes.T
        shifts[:, family.is_shape] = np.clip(
            shifts[:, family.is_shape], -_LARGEST_SHIFT, _LARGEST_SHIFT
        )
        varied = family.params((family.point(params) + shifts)[:, None])
        estimates.append(margin.quantiles(levels))
        draws.append(
            np.broadcast_to(family.distribution.ppf(levels, **varied), (len(shifts), len(levels)))
        )
    labels = [f"quantile[{level:g}, {name}]" for name in names for level in levels]
    covariance = block_diag(*(np.cov(own.T) for own in draws))
    summary = Summary.from_covariance(
        "Quantiles", labels, np.concatenate(estimates), covariance, ["real"] * len(labels), alpha
    )
    lower, upper = np.nanquantile(np.hstack(draws), [alpha / 2, 1 - alpha / 2], axis=0)
    return replace(summary, lower=lower, upper=upper)

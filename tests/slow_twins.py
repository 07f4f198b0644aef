"""Slow, obvious versions of what the package computes quickly."""

import itertools

import numpy as np
from scipy.special import logsumexp, roots_hermitenorm
from scipy.stats import multivariate_normal

COVARIANCE_TYPES = ["full", "tied", "diag", "spherical"]


def blobs(n_rows=300, n_columns=2, n_components=2, gap=4.0, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(n_components, size=n_rows)
    directions = np.linalg.qr(rng.normal(size=(n_columns, n_columns))).Q
    centres = [
        gap * directions[k % n_columns] * (k + n_columns - 1) / n_columns
        for k in range(n_components)
    ]
    spreads = 0.7 + 0.2 * labels[:, None]
    return np.array(centres)[labels] + spreads * rng.normal(size=(n_rows, n_columns))


def full_covariances(model):
    n_components, n_columns = model.means_.shape
    covariances = model.covariances_
    if model.covariance_type == "tied":
        return np.array([covariances] * n_components)
    if model.covariance_type == "full":
        return covariances
    return np.array([np.eye(n_columns) * variances for variances in covariances])


def log_terms(X, weights, means, covariances):
    return np.array(
        [
            np.log(weight) + multivariate_normal(mean, covariance).logpdf(X)
            for weight, mean, covariance in zip(weights, means, covariances, strict=True)
        ]
    )


def kernel_average(function, X, kernel_covariance, order=20):
    """The mean over rows of E function(x + e), by a tensor Gauss-Hermite rule."""
    roots, weights = roots_hermitenorm(order)
    root, total = np.linalg.cholesky(kernel_covariance), 0.0
    for index in itertools.product(range(order), repeat=X.shape[1]):
        share = np.prod(weights[list(index)] / weights.sum())
        total += share * function(X + root @ roots[list(index)]).mean()
    return total


def smoothed_objective(X, weights, means, covariances, kernel_covariance, order=20):
    def log_density(points):
        return logsumexp(log_terms(points, weights, means, covariances + kernel_covariance), axis=0)

    return kernel_average(log_density, X, kernel_covariance, order)

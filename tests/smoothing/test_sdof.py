import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from skdsmle import spectral_dof


def slow_dof(X, kernel_covariance):
    gram = multivariate_normal(cov=2 * kernel_covariance).pdf(X[:, None] - X)
    centring = np.eye(len(X)) - 1 / len(X)
    centred = centring @ gram @ centring
    return np.diag(centred).mean() ** 2 / (centred[np.triu_indices(len(X), 1)] ** 2).mean()


def normal_dof(n_columns, width):
    """The closed form for N(0, I) data and a quadratic kernel of covariance `width` I."""
    volume = [(width + multiple) ** (-n_columns / 2) for multiple in range(5)]
    square = volume[0] * volume[4] - 2 * volume[1] * volume[3] + volume[2] ** 2
    return (volume[0] - volume[2]) ** 2 / square


@given(st.integers(0, 999), st.integers(1, 4), st.floats(0.01, 10))
def test_small_samples_match_the_definition_with_weights_as_repeats(seed, n_columns, h):
    rng = np.random.default_rng(seed)
    X, counts = rng.normal(size=(30, n_columns)), rng.integers(4, size=30)
    repeated = X.repeat(counts, axis=0)
    expected = slow_dof(repeated, h * np.cov(repeated.T, bias=True))
    assert spectral_dof(repeated, h, kernel_scale="covariance") == pytest.approx(expected)
    weighted = spectral_dof(X, h, kernel_scale="covariance", sample_weight=counts)
    assert weighted == pytest.approx(expected)


@pytest.mark.parametrize(
    ("n_columns", "width", "known"),
    [(1, 0.25, 4.2096604), (2, 0.25, 19.5575221), (5, 1.0, 79.9449606)],
)
def test_large_samples_match_the_closed_form_in_bounded_memory(n_columns, width, known):
    assert normal_dof(n_columns, width) == pytest.approx(known)
    X = np.random.default_rng(0).normal(size=(200_000, n_columns))
    tracemalloc.start()
    estimate = spectral_dof(X, width / 2, kernel_scale=1.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert estimate == pytest.approx(known, rel=0.04)
    assert peak < 30e6


def test_limits_in_h():
    X = np.random.default_rng(0).normal(size=(1000, 3))
    assert spectral_dof(X, 0) == np.inf
    assert spectral_dof(X, 1e9, kernel_scale="covariance") == pytest.approx(3, rel=0.01)
    with pytest.raises(ValueError, match="h must be"):
        spectral_dof(X, -1)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from slow_twins import kernel_average

from skdsmle.smoothing.laplace import local_laplace
from skdsmle.smoothing.nodes import make_nodes


def nodes_of(X, integration, n_draws=None, frequencies=None):
    frequencies = np.ones(len(X)) if frequencies is None else frequencies
    return make_nodes(X.T, frequencies, 0.03, np.random.default_rng(0), integration, n_draws)


def two_terms(X, sd):
    """The log terms of two normals that are 3 sd apart."""
    return np.array(
        [-(((X - shift * sd) / sd) ** 2).sum(axis=1) / 2 for shift in [0, 3 / X.shape[1] ** 0.5]]
    )


@pytest.mark.parametrize("n_columns", [1, 2, 3])
@pytest.mark.parametrize(
    ("integration", "n_draws", "sd", "tolerance"),
    [
        ("grid", None, 1.5, 1e-4),
        ("grid", None, 6.0, 1e-6),
        ("sigma_points", None, 1.5, 5e-3),
        ("sigma_points", None, 6.0, 2e-5),
        ("monte_carlo", 2, 6.0, 2e-3),
        ("monte_carlo", 200, 1.5, 5e-3),
        ("laplace", None, 6.0, 5e-4),
        ("laplace", None, 20.0, 5e-6),
    ],
)
def test_each_rule_matches_brute_force(n_columns, integration, n_draws, sd, tolerance):
    X = np.random.default_rng(1).normal(sd, sd, (300, n_columns))
    exact = kernel_average(lambda X: np.logaddexp(*two_terms(X, sd)), X, np.eye(n_columns), 20)
    points, weights = nodes_of(X, integration, n_draws).arrays()
    terms = two_terms(points.T, sd)
    values = np.logaddexp(*terms)
    if integration == "laplace":
        gradients = np.array([points, points - 3 * sd / n_columns**0.5]) / -(sd**2)
        values = local_laplace(terms, gradients, np.full((2, 1), -n_columns / sd**2)).value
    assert values @ weights == pytest.approx(exact, abs=tolerance)


@given(st.integers(0, 999), st.integers(1, 3), st.sampled_from(["grid", "sigma_points", "auto"]))
def test_nodes_have_the_mean_and_covariance_of_the_smoothed_data(seed, n_columns, integration):
    rng = np.random.default_rng(seed)
    X = rng.normal(0, 10 ** rng.uniform(-1, 2), (40, n_columns))
    frequencies = rng.integers(1, 50, 40)
    points, weights = nodes_of(X, integration, frequencies=frequencies).arrays()
    assert weights.sum() == pytest.approx(1)
    assert_allclose(points @ weights, np.average(X, axis=0, weights=frequencies), atol=1e-5)
    expected = np.cov(X.T, fweights=frequencies, bias=True) + np.eye(n_columns)
    assert_allclose(
        np.cov(points, aweights=weights, bias=True), np.squeeze(expected), rtol=1e-6, atol=1e-4
    )


@pytest.mark.parametrize("n_columns", [1, 2])
def test_binned_grid_stays_small_and_exact_with_far_clusters_and_outliers(n_columns):
    X = np.random.default_rng(0).normal(0, 6, (200_000, n_columns))
    X[::2] += 1e7
    X[1] = -1e12
    nodes = nodes_of(X, "auto")
    points, weights = nodes.arrays()
    assert len(nodes) < 12_000
    near, rows = np.abs(points[0]) < 1e3, X[np.abs(X[:, 0]) < 1e3]
    assert weights[points[0] < -1e11].sum() == pytest.approx(1 / len(X), rel=1e-4)
    covariance = np.cov(points[:, near], aweights=weights[near], bias=True)
    assert_allclose(
        covariance, np.squeeze(np.cov(rows.T, bias=True) + np.eye(n_columns)), atol=1e-3
    )


def test_thinning_keeps_a_lone_outlier_at_its_own_weight():
    X = np.random.default_rng(0).normal(0, 6, (100_000, 4))
    X[777, 2] = 1e6
    points, weights = nodes_of(X, "auto").thinned(1000, np.random.default_rng(0)).arrays()
    assert len(weights) == 1001
    assert weights.sum() == pytest.approx(1)
    assert weights[points[2] > 1e5] == pytest.approx([1e-5])


@pytest.mark.parametrize(("shape", "message"), [((10, 4), "at most 3"), ((20_000, 3), "limit")])
def test_grids_past_the_limits_are_refused(shape, message):
    with pytest.raises(ValueError, match=message):
        nodes_of(np.random.default_rng(0).normal(0, 1e4, shape), "grid")

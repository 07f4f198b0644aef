"""The fit maximises the objective that the docs state."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import logsumexp
from sklearn.mixture import GaussianMixture
from slow_twins import COVARIANCE_TYPES, blobs, full_covariances, log_terms, smoothed_objective

from skdsmle import DSMixture
from skdsmle.distributions.gaussians import Gaussians
from skdsmle.distributions.mixture import Mixture
from skdsmle.mixture import covariance_types
from skdsmle.mixture.expectation import Expectation
from skdsmle.smoothing.nodes import make_nodes

THESIS_MODEL = {"weights": [0.5, 0.5], "means": {0: 0.0}, "covariances": {0: 1.0}}


def thesis_sample(n_rows, variance, seed=0):
    rng = np.random.default_rng(seed)
    second = rng.random(n_rows) < 0.5
    return rng.normal(2 * second, np.where(second, variance**0.5, 1))[:, None]


def laplace_objective(X, weights, means, covariances, kernel):
    def log_density(shift):
        return logsumexp(log_terms(X + shift, weights, means, covariances + kernel), axis=0).mean()

    steps = 1e-2 * np.linalg.cholesky(kernel).T
    curvature = sum(log_density(step) - 2 * log_density(0) + log_density(-step) for step in steps)
    return log_density(0) + curvature / 2e-4


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("integration", ["grid", "laplace"])
def test_the_fit_is_a_stationary_point_of_the_slow_objective(covariance_type, integration):
    X = blobs(150, gap=5)
    model = DSMixture(
        2, covariance_type=covariance_type, h=0.2, kernel_scale=1.0, integration=integration
    )
    model.set_params(shrinkage=0).fit(X)
    slow = smoothed_objective if integration == "grid" else laplace_objective

    def objective(step):
        means = model.means_ + step[1:5].reshape(2, 2)
        stretch = step[5:7] if covariance_type != "tied" else step[[5, 5]]
        covariances = full_covariances(model) * np.exp(stretch)[:, None, None]
        covariances[0, 0, 0] += step[7] * (covariance_type in {"full", "diag"})
        covariances += step[8] * (covariance_type in {"full", "tied"})
        weights = model.weights_ + step[0] * np.array([1, -1])
        return slow(X, weights, means, covariances, model.kernel_covariance_)

    assert model.objective_ == pytest.approx(objective(np.zeros(9)), abs=1e-5)
    slopes = [(objective(step) - objective(-step)) / 2e-3 for step in 1e-3 * np.eye(9)]
    assert np.abs(slopes).max() < 2e-4


@pytest.mark.parametrize("h", [0.025, 0.5])
def test_the_thesis_model_matches_a_direct_maximisation(h):
    X = thesis_sample(100, 1.0)
    model = DSMixture(2, fixed=THESIS_MODEL, h=h, kernel_scale=1.0).fit(X)

    def loss(free):
        covariances = np.array([[[1.0]], [[free[1]]]])
        return -smoothed_objective(X, [0.5, 0.5], [0, free[0]], covariances, np.array([[h]]))

    direct = minimize(loss, [2, 1], method="Nelder-Mead", options={"xatol": 1e-6}).x
    assert_allclose([model.means_[1, 0], model.covariances_[1, 0, 0]], direct, atol=5e-4)
    assert (model.weights_[0], model.means_[0, 0], model.covariances_[0, 0, 0]) == (0.5, 0, 1)


@pytest.mark.parametrize("h", [0.025, 0.2, 1.0])
@pytest.mark.parametrize("fixed", [THESIS_MODEL, None])
def test_consistency_at_a_fixed_h_even_above_a_variance(h, fixed):
    def error(n_rows, seed):
        model = DSMixture(2, fixed=fixed, h=h, kernel_scale=1.0).fit(
            thesis_sample(n_rows, 0.1, seed)
        )
        return np.hypot(model.means_[1, 0] - 2, model.covariances_[1, 0, 0] - 0.1)

    small, large = (
        np.mean([error(n_rows, seed) for seed in range(4)]) for n_rows in [2000, 500_000]
    )
    assert large < min(0.005, small / 4)


@pytest.mark.parametrize("integration", ["auto", "sigma_points"])
def test_consistency_above_a_variance_in_four_columns(integration):
    rng = np.random.default_rng(0)
    second = rng.random((100_000, 1)) < 0.5
    X = second + rng.normal(size=(100_000, 4)) * np.where(second, 0.1**0.5, 1)
    model = DSMixture(2, h=0.2, kernel_scale=1.0, integration=integration).fit(X)
    assert_allclose(model.means_, [[0] * 4, [1] * 4], atol=0.02)
    assert_allclose(model.covariances_[1], 0.1 * np.eye(4), atol=0.005)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("h", [0, 1e-7])
def test_h_near_zero_is_ordinary_maximum_likelihood(covariance_type, h):
    X = blobs(400, 3, 3)
    model = DSMixture(3, covariance_type=covariance_type, shrinkage=0, h=h, tol=1e-12).fit(X)
    peer = GaussianMixture(
        3,
        covariance_type=covariance_type,
        reg_covar=0,
        tol=1e-13,
        max_iter=5000,
        n_init=3,
        random_state=0,
    )
    peer.fit(X)
    order = np.argsort(peer.means_[:, 0])
    assert_allclose(model.weights_, peer.weights_[order], atol=1e-4)
    assert_allclose(model.means_, peer.means_[order], atol=1e-4)
    for name in ["covariances_", "precisions_", "precisions_cholesky_"]:
        expected = getattr(peer, name)
        assert_allclose(
            getattr(model, name),
            expected if covariance_type == "tied" else expected[order],
            atol=1e-3,
        )
    assert model.objective_ == pytest.approx(peer.score(X), abs=1e-6)
    assert (model.aic(X), model.bic(X)) == pytest.approx((peer.aic(X), peer.bic(X)))


@pytest.mark.parametrize("h", ["auto", 0, 2.0])
def test_one_component_is_the_sample_mean_and_covariance(h):
    X = np.random.default_rng(0).exponential(size=(30_000, 6))
    model = DSMixture(shrinkage=0, h=h).fit(X)
    assert_allclose(model.means_[0], X.mean(axis=0), rtol=1e-6)
    assert_allclose(model.covariances_[0], np.cov(X.T, bias=True), atol=1e-6)


@given(st.integers(0, 999), st.sampled_from(COVARIANCE_TYPES), st.integers(1, 4))
def test_the_objective_never_falls(seed, covariance_type, n_columns):
    X = blobs(80, n_columns, gap=2, seed=seed)
    model = DSMixture(2, covariance_type=covariance_type, means_init=X[:2]).fit(X)
    assert np.diff(model.lower_bounds_).min(initial=0) > -1e-9


@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize(("offset", "tol"), [(0, 1e-4), (0, 1e-13), (1e8, 1e-7)])
@pytest.mark.parametrize("n_rows", [500, 150_000])
def test_each_arithmetic_of_the_e_step_matches_the_slow_one(kind, offset, tol, n_rows):
    rng = np.random.default_rng(0)
    X = offset + 3 * rng.normal(size=(n_rows, 4))
    nodes = make_nodes(X.T, np.ones(n_rows), 0.03, rng)
    weights, means, variances = np.array([0.3, 0.7]), X[:2], rng.uniform(4, 9, (2, 4))
    matrices = variances[..., None] * np.eye(4) + (kind == "full")
    arithmetic = covariance_types.COVARIANCE_TYPES[kind].algebra
    mixture = Mixture(weights, means, matrices if kind == "full" else variances)
    objectives, moments = Expectation(nodes, arithmetic, tol, 2)(
        Gaussians.factor(mixture[None], arithmetic)
    )

    points, shares = nodes.arrays()
    terms = log_terms(points.T, weights, means, matrices)
    owned = np.exp(terms - logsumexp(terms, axis=0)) * shares
    deviations = points - means[..., None]
    second = np.einsum("kn,kin,kjn->kij", owned, deviations, deviations)
    accuracy = 2e-5 if tol == 1e-4 else 1e-10
    assert objectives[0] == pytest.approx(logsumexp(terms, axis=0) @ shares, abs=accuracy)
    assert_allclose(moments.shares[0], owned.sum(axis=1), atol=accuracy)
    assert_allclose(moments.first[0], np.einsum("kn,kin->ki", owned, deviations), atol=accuracy)
    expected = second if kind == "full" else np.einsum("kii->ki", second)
    assert_allclose(moments.second[0], expected, atol=10 * accuracy)

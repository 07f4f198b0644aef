import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.stats import multivariate_normal, norm

from skdsmle import DSMinDisparity
from skdsmle.disparity.disparities import DISPARITIES
from skdsmle.disparity.options import METHODS


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def location_and_scale(model):
    return np.r_[model.params_["loc"], model.params_["scale"]]


def negative_exponential(delta):
    return np.exp(-delta) - 1 + delta


@pytest.mark.parametrize(
    ("name", "kernel_sd", "references"),
    [
        ("newcomb", 2.039559, [27.7321, 5.0207, 27.7469, 5.0535, 27.7359, 5.0241]),
        ("short", 0.196181, [8.4465, 0.4453, 8.3844, 0.3391, 8.3840, 0.3335]),
        ("telephone_fault", 93.167484, [117.2625, 125.9569, 118.3793, 128.4398, 117.8514, 126.955]),
        ("chem", 0.295468, [3.1475, 0.5686, 3.1401, 0.5615, 3.1332, 0.5479]),
        ("abbey", 2.372318, [11.4675, 4.6333, 10.8972, 4.3022, 10.9625, 4.1840]),
    ],
)
def test_public_data_match_the_brute_force_references(public_data, name, kernel_sd, references):
    disparities = ["hellinger", "negative_exponential", "symmetric_chi_square"]
    for disparity, reference in zip(disparities, np.reshape(references, (3, 2)), strict=True):
        model = DSMinDisparity(disparity=disparity, h=kernel_sd**2, kernel_scale=1.0)
        model.fit(public_data(f"{name}.csv"))
        assert_allclose(location_and_scale(model), reference, atol=1e-3 * reference[1])


@pytest.mark.parametrize("distribution", ["normal", "norm"])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("function", [negative_exponential, np.abs])
def test_each_method_minimises_its_slow_objective(rng, distribution, method, function):
    x = np.r_[rng.normal(size=190), rng.normal(5, 1, 10)]
    points = x if method == "weighted_likelihood" else np.linspace(-8, 10, 3601)
    data = norm.pdf(points[:, None], x, 0.4).mean(axis=1)

    def objective(free):
        model = norm.pdf(points, free[0], np.hypot(free[1], 0.4 * (method == "doubly_smoothed")))
        delta = data / model - 1
        if method == "weighted_likelihood":
            scale = 1 if function is negative_exponential else 4
            return np.mean((function(delta) / scale + delta) / (1 + delta))
        return function(delta) @ model * 0.005

    model = DSMinDisparity(
        distribution, disparity=function, method=method, h=0.16, kernel_scale=1.0
    )
    found = location_and_scale(model.fit(x[:, None]))
    slow = minimize(objective, found, method="Nelder-Mead", options={"xatol": 1e-5, "fatol": 1e-10})
    assert_allclose(found, slow.x, atol=0.03 if function is np.abs else 0.004)
    if function is negative_exponential:
        assert model.objective_ == pytest.approx(slow.fun, abs=1e-3)


@pytest.mark.parametrize("n_columns", [2, 3])
def test_several_columns_match_a_dense_integral(rng, n_columns):
    X = rng.normal(size=(200, n_columns))
    X[:20] += 3
    model = DSMinDisparity(h=0.4, kernel_scale=1.0).fit(X)
    points = np.stack(np.meshgrid(*[np.arange(-6, 8, 0.5)] * n_columns), -1).reshape(-1, n_columns)
    data = np.mean([multivariate_normal(row, 0.4).pdf(points) for row in X], axis=0)

    def objective(free):
        covariance = model.covariance_ * np.exp(free[-1]) + 0.4 * np.eye(n_columns)
        density = multivariate_normal(model.location_ + free[:-1], covariance).pdf(points)
        return negative_exponential(data / density - 1) @ density * 0.5**n_columns

    assert np.abs(minimize(objective, np.zeros(n_columns + 1)).x).max() < (
        1e-3 if n_columns == 2 else 0.02
    )


@pytest.mark.parametrize("n_columns", [1, 2, 4, 8])
def test_the_likelihood_and_h_of_zero_give_the_sample_moments(rng, n_columns):
    X = rng.standard_t(2, size=(200, n_columns))
    for model in [DSMinDisparity(disparity="kullback_leibler"), DSMinDisparity(h=0)]:
        assert_allclose(model.fit(X).location_, X.mean(axis=0))
        assert_allclose(model.covariance_, np.atleast_2d(np.cov(X.T, bias=True)))
        assert_allclose(model.observation_weights_, 1, rtol=1e-6)


@pytest.mark.parametrize("n_columns", [1, 2, 3])
def test_berans_fit_has_the_kernel_in_its_covariance(rng, n_columns):
    X = rng.normal(size=(300, n_columns))
    both, beran = (DSMinDisparity(method=method, h=0.3).fit(X) for method in METHODS[:2])
    assert_allclose(beran.location_, both.location_, atol=1e-4)
    assert_allclose(beran.covariance_, both.covariance_ + both.kernel_covariance_, atol=1e-4)


@pytest.mark.parametrize("disparity", DISPARITIES)
@pytest.mark.parametrize("n_columns", [1, 2, 3])
def test_every_disparity_is_near_the_sample_moments_on_clean_data(rng, disparity, n_columns):
    X = rng.normal(size=(5000, n_columns))
    model = DSMinDisparity(disparity=disparity).fit(X)
    assert_allclose(model.covariance_, np.atleast_2d(np.cov(X.T)), atol=0.03)


@pytest.mark.parametrize("n_columns", [1, 2, 3, 5, 8, 20])
@pytest.mark.parametrize("kind", ["cluster", "point", "one direction", "far row"])
def test_outliers_are_found_and_ignored(rng, n_columns, kind):
    X = rng.normal(size=(2000, n_columns))
    X[:600] = {
        "cluster": X[:600] + 8,
        "point": 6 * np.eye(n_columns)[0],
        "one direction": X[:600] + 7 * np.eye(n_columns)[-1],
        "far row": 1e9 * X[:600],
    }[kind]
    model = DSMinDisparity().fit(X)
    assert_allclose(model.location_, X[600:].mean(axis=0), atol=0.05)
    assert_allclose(model.covariance_, np.atleast_2d(np.cov(X[600:].T)), atol=0.1)
    assert (
        np.median(model.observation_weights_[:600])
        < 0.1
        < 0.9
        < np.median(model.observation_weights_[600:])
    )
    assert (model.predict(X[600:]) < 0).mean() < 0.04
    assert kind == "point" or (model.predict(X[:600]) < 0).mean() > 0.9


def test_roots_list_the_wide_fit_that_was_passed_over(rng):
    X = np.r_[rng.normal(size=600), rng.normal(8, 1, 400)][:, None]
    scales = [
        root["params"]["scale"][0]
        for root in DSMinDisparity(disparity="hellinger", h=0.1).fit(X).roots_
    ]
    assert scales[0] == pytest.approx(1, abs=0.1)
    assert max(scales) > 3


def test_coarse_rounding(rng):
    location, scale = location_and_scale(DSMinDisparity().fit(rng.normal(0, 0.5, (500, 1)).round()))
    assert abs(location) < 0.05
    assert 0.5 < scale < 0.62


def test_collinear_and_constant_data(rng):
    x = rng.normal(size=300)
    model = DSMinDisparity().fit(np.c_[x, 2 * x, 0 * x])
    assert_allclose(model.covariance_[:2, :2], x.var() * np.array([[1, 2], [2, 4]]), rtol=0.02)
    assert model.predict([[1, 2, 0], [1, 1, 0]]).tolist() == [1, -1]
    with pytest.raises(ValueError, match="constant"):
        DSMinDisparity().fit(np.full((20, 2), 3.0))


@given(st.integers(0, 999), st.integers(1, 7), st.sampled_from(["normal", "logistic"]))
def test_units_origins_row_order_and_weights_as_repeats(seed, n_columns, distribution):
    rng = np.random.default_rng(seed)
    X, counts = rng.standard_t(4, size=(150, n_columns)), rng.integers(3, size=150)
    units = 10.0 ** rng.uniform(-9, 9, n_columns)
    weighted = DSMinDisparity(distribution).fit(X, sample_weight=counts)
    other = DSMinDisparity(distribution).fit(
        (rng.permutation(X.repeat(counts, axis=0)) + 9) * units
    )
    assert_allclose(
        other.score_samples((X + 9) * units) + np.log(units).sum(),
        weighted.score_samples(X),
        rtol=1e-3,
    )


def test_held_parameters(rng):
    X = np.r_[rng.normal(1, 2, (500, 2)), np.full((50, 2), 30)]
    model = DSMinDisparity(fixed={"scale": 2}).fit(X[:, :1])
    assert_allclose(location_and_scale(model), [X[:500, 0].mean(), 2], atol=0.03)
    assert model.summary().names.tolist() == ["loc[x0]"]
    model = DSMinDisparity(fixed={"loc": [1, 1.1]}).fit(X)
    assert_allclose(location_and_scale(model), [1, 1.1, 2, 2], rtol=0.06)
    assert model.summary().names.tolist() == ["scale[x0]", "scale[x1]", "covariance[x0, x1]"]


@pytest.mark.parametrize(
    "shape", [(10, 1), (15, 2), (20, 5), (30, 10), (60, 20), (100, 20), (60, 5)]
)
def test_small_clean_samples_keep_their_rows_and_lose_gross_outliers(rng, shape):
    doubted = []
    for X in rng.normal(size=(15, *shape)):
        doubted.append(np.mean(DSMinDisparity().fit(X).observation_weights_ < 0.1))
        X[:2] += 30
        assert DSMinDisparity().fit(X).observation_weights_[:2].max() == 0
    assert np.mean(doubted) < 0.04


@pytest.mark.parametrize("n_columns", [2, 3, 7])
def test_pearsons_disparity_doubts_no_row_in_any_dimension(rng, n_columns):
    X = rng.normal(10 * (np.arange(500) < 100)[:, None], size=(500, n_columns))
    assert DSMinDisparity(disparity="pearson_chi_square").fit(X).location_.min() > 1.5


@pytest.mark.parametrize("digits", [1, 12])
@pytest.mark.parametrize("n_others", [0, 6])
def test_a_majority_of_ties_is_refused_by_name(rng, digits, n_others):
    heaped = rng.gamma(3, 2, 1000).round(digits) * (rng.random(1000) > 0.55)
    X = np.c_[rng.normal(size=(1000, n_others)), heaped]
    with pytest.raises(ValueError, match=rf"'x{n_others}' has a heap: 5\d% of its rows equal 0"):
        DSMinDisparity().fit(X)
    assert DSMinDisparity(h=0).fit(X).params_["scale"][-1] == pytest.approx(heaped.std())


def test_new_rows_are_flagged_at_the_nominal_rate_after_a_fit_to_few(rng):
    model = DSMinDisparity().fit(rng.normal(size=(250, 50)))
    assert (model.predict(rng.normal(size=(5000, 50))) < 0).mean() == pytest.approx(
        0.025, abs=0.015
    )


def test_columns_that_add_up_but_for_their_rounding_keep_its_variance():
    parts = np.random.default_rng(0).normal(25, 1, (80, 6))
    X = np.c_[parts.round(2), (parts[:, 0].round(2) + parts[:, 1].round(2))]
    X[:8, -1] += 0.01
    model = DSMinDisparity().fit(X)
    assert 1e-6 < np.linalg.eigvalsh(model.covariance_)[0] < 1e-4
    assert model.score_samples(X).min() > -30

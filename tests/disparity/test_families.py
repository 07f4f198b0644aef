import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import minimize

from skdsmle import DSMinDisparity
from skdsmle.disparity.options import METHODS

FAMILIES = {
    "gamma": {"a": 3.0, "scale": 2.0},
    "weibull_min": {"c": 1.5, "scale": 2e5},
    "lognorm": {"s": 0.4, "scale": 1e-3},
    "expon": {"scale": 7.0},
    "logistic": {"loc": 5e6, "scale": 2.0},
    "gumbel_r": {"loc": -3.0, "scale": 0.5},
    "t": {"df": 4.0, "loc": 1.0, "scale": 2.0},
    "beta": {"a": 2.0, "b": 30.0},
    "poisson": {"mu": 4.0},
    "binom": {"p": 0.1},
    "nbinom": {"n": 3.0, "p": 0.2},
}


def sample(name, n_rows=2000):
    fixed = {"n": 60} if name == "binom" else {}
    law = getattr(stats, name)(**FAMILIES[name], **fixed)
    return law, fixed, law.rvs((n_rows, 1), np.random.default_rng(0))


def likelihood_fit(name, fixed, X):
    """The estimates, and their errors from the observed information."""
    law, truth = getattr(stats, name), np.array(list(FAMILIES[name].values()))
    units = np.array([1.0 if key == "loc" else value for key, value in FAMILIES[name].items()])
    density = law.logpmf if isinstance(law, stats.rv_discrete) else law.logpdf

    def loss(free):
        return -density(
            X, **dict(zip(FAMILIES[name], truth + free * units, strict=True)), **fixed
        ).sum()

    best = minimize(
        loss,
        0 * truth,
        method="Nelder-Mead",
        options={"initial_simplex": 0.05 * np.eye(len(truth) + 1, len(truth), -1)},
    ).x
    steps = 1e-3 * np.eye(len(truth))
    hessian = [
        [
            loss(best + a + b) - loss(best + a - b) - loss(best - a + b) + loss(best - a - b)
            for a in steps
        ]
        for b in steps
    ]
    return truth + best * units, np.sqrt(np.diag(np.linalg.inv(hessian))) * 2e-3 * units


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("method", METHODS)
def test_clean_data_give_the_likelihood_fit_and_its_errors(name, method):
    _, fixed, X = sample(name)
    estimates, errors = likelihood_fit(name, fixed, X)
    summary = DSMinDisparity(name, fixed=fixed, method=method).fit(X).summary()
    # Smoothing the data alone widens the fit by the kernel, which is a few errors here.
    allowed = {"doubly_smoothed": 0.7, "weighted_likelihood": 1.5, "data_smoothed": 3}[method]
    assert np.abs((summary.estimate - estimates) / errors).max() < allowed
    assert_allclose(summary.std_error, errors, rtol=0.2)


@pytest.mark.parametrize("name", FAMILIES)
def test_h_of_zero_and_the_likelihood_disparity_are_maximum_likelihood(name):
    _, fixed, X = sample(name, 300)
    estimates, errors = likelihood_fit(name, fixed, X)
    model = DSMinDisparity(getattr(stats, name), fixed=fixed, h=0, disparity="kullback_leibler")
    assert np.abs((model.fit(X).summary().estimate - estimates) / errors).max() < 0.03


@pytest.mark.parametrize("name", FAMILIES)
def test_thirty_percent_of_outliers_are_ignored(name):
    law, fixed, X = sample(name)
    far = law.mean() + law.std() * (
        (100 if name == "t" else 12) + np.random.default_rng(1).random((600, 1))
    )
    X[:600] = far.round() if X.dtype.kind == "i" else far
    estimates, errors = likelihood_fit(name, fixed, X[600:])
    model = DSMinDisparity(name, fixed=fixed).fit(X)
    assert np.abs((model.summary().estimate - estimates) / errors).max() < 1.5
    assert (
        model.observation_weights_[:600].max()
        < 0.05
        < 0.9
        < model.observation_weights_[600:].mean()
    )
    assert (model.predict(X[:600]) < 0).all()


@pytest.mark.parametrize(
    ("name", "draw", "expected"),
    [
        ("gamma", lambda rng: rng.gamma(0.3, 1, 1000), [0.30, 0.92]),
        ("gamma", lambda rng: np.r_[rng.gamma(3, 2, 1000), 1e4], [2.99, 2.01]),
        ("gamma", lambda rng: rng.gamma(1.2, 2, 1000).round(1), [1.20, 2.00]),
        ("weibull_min", lambda rng: 2 * rng.weibull(1.2, 5000) // 0.5 * 0.5 + 0.25, [1.19, 2.02]),
        ("nbinom", lambda rng: rng.negative_binomial(3, 1e-4, 5000), [3, 1e-4]),
    ],
)
def test_skew_a_far_row_rounding_bins_and_sparse_counts(name, draw, expected):
    model = DSMinDisparity(name).fit(draw(np.random.default_rng(0))[:, None])
    assert_allclose(model.summary().estimate, expected, rtol=0.03)


def test_columns_are_fitted_alone_with_their_own_fixed_values():
    X = np.random.default_rng(0).gamma([2, 5], [1, 3], (500, 2)) + np.array([0, 10])
    both = DSMinDisparity("gamma", fixed={"loc": [0, 10]}).fit(X)
    assert both.params_["a"][1] == pytest.approx(
        DSMinDisparity("gamma").fit(X[:, 1:] - 10).params_["a"][0]
    )
    assert_allclose(both.score_samples(X), sum(both.to_scipy(j).logpdf(X[:, j]) for j in [0, 1]))


def test_a_freed_location_is_estimated():
    X = np.random.default_rng(0).gamma(3, 2, (5000, 1)) - 20
    summary = DSMinDisparity("gamma", fixed={"loc": None}).fit(X).summary()
    assert np.abs((summary.estimate - [3, -20, 2]) / summary.std_error).max() < 3


@pytest.mark.parametrize(
    ("settings", "values", "message"),
    [
        ({"distribution": "gamma"}, [-1, 1, 2], "Negative values.*'loc': None"),
        ({"distribution": "beta"}, [0.5, 1, 2], "between 0 and 1"),
        ({"distribution": "poisson"}, [0.5, 1, 2], "whole numbers"),
        ({"distribution": "binom"}, [0, 1, 2], "fixed={'n'"),
        ({"distribution": "binom", "fixed": {"n": 1}}, [0, 1, 2], "between 0 and 1"),
        ({"distribution": "gamma"}, [2, 2, 2], "constant"),
        ({"distribution": "gamma", "fixed": {"shape": 2}}, [1, 2, 3], "parameters are"),
        ({"distribution": "gamma", "fixed": {"a": -2}}, [1, 2, 3], "fixed"),
        ({"distribution": "normal", "fixed": {"scale": -2}}, [1, 2, 3], "fixed"),
        ({"distribution": stats.gamma(2)}, [1, 2, 3], "distribution must be"),
        ({"distribution": "gauss"}, [1, 2, 3], "distribution must be"),
    ],
)
def test_what_a_family_cannot_take_is_named(settings, values, message):
    with pytest.raises(ValueError, match=message):
        DSMinDisparity(**settings).fit(np.reshape(values, (-1, 1)))


@pytest.mark.parametrize("seed", range(6))
def test_fractional_weights(seed):
    rng = np.random.default_rng(seed)
    X = rng.gamma(3, size=(500, 1))
    weighted = DSMinDisparity("gamma").fit(X, sample_weight=rng.uniform(0.9, 1.1, 500))
    assert_allclose(weighted.params_["a"], DSMinDisparity("gamma").fit(X).params_["a"], rtol=0.02)


def test_zeros_from_rounding_are_ordinary_rows():
    X = np.random.default_rng(0).gamma(2, 2, (2000, 1)).round()
    model = DSMinDisparity("gamma", contamination=0.01).fit(X)
    assert np.isfinite(model.decision_function(X)).all()
    assert model.predict([[0], [40]]).tolist() == [1, -1]


@pytest.mark.parametrize(
    ("law", "fixed"),
    [
        (stats.gengamma(2, 1.5), {}),
        (stats.skewnorm(30), {}),
        (stats.gamma(4e6, scale=1 / 4e3), {}),
        (stats.truncnorm(-1, 3, 145, 13), {}),
        (stats.uniform(3, 2), {}),
        (stats.crystalball(1, 3), {}),
        (stats.mielke(10, 4), {}),
        (stats.norminvgauss(1.25, 0.5), {}),
        (stats.vonmises(4, 3.1), {}),
        (stats.triang(0.3, 10, 5), {"loc": None}),
        (stats.yulesimon(3), {}),
        (stats.logser(0.6), {}),
        (stats.hypergeom(30, 12, 6), {"M": 30, "n": 12, "N": 6}),
    ],
    ids=lambda own: own.dist.name if hasattr(own, "dist") else "",
)
def test_an_awkward_family_is_fitted_about_as_well_as_by_its_truth(law, fixed):
    x = law.rvs(200, random_state=8)
    truth = (law.logpmf if hasattr(law, "pmf") else law.logpdf)(x).sum()
    model = DSMinDisparity(law.dist.name, fixed=fixed).fit(x[:, None])
    assert -1 < model.score_samples(x[:, None]).sum() - truth < 8


def test_h_of_zero_follows_a_far_row_overdispersion_and_the_ends_of_a_uniform():
    x = np.r_[np.random.default_rng(0).gamma(3, 2, 300), 1e4]
    for name, values, expected in [
        ("gamma", x, stats.gamma.fit(x, floc=0)[::2]),
        ("gumbel_l", x, stats.gumbel_l.fit(x)),
        ("poisson", x.round(), [x.round().mean()]),
        ("uniform", x, [x.min(), np.ptp(x)]),
    ]:
        model = DSMinDisparity(name, h=0).fit(values[:, None])
        assert_allclose(model.summary().estimate, expected, rtol=1e-4)


def test_a_users_own_counts():
    class Halving(stats.rv_discrete):
        def _pmf(self, k, rate):
            return np.exp(-rate * k) * -np.expm1(-rate)

    x = stats.geom(0.3).rvs(500, random_state=0) - 1
    model = DSMinDisparity(Halving(name="halving")).fit(np.r_[x, 10**9][:, None])
    assert model.params_["rate"][0] == pytest.approx(np.log1p(1 / x.mean()), rel=1e-4)


def test_a_family_that_would_take_minutes_is_refused_at_once():
    with pytest.raises(ValueError, match="numerical integral"):
        DSMinDisparity("levy_stable").fit([[1], [2], [4]])

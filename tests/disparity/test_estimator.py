import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import quad
from sklearn.covariance import EmpiricalCovariance
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from skdsmle import BandwidthSearch, DSMinDisparity, bootstrap

X = np.random.default_rng(0).gamma(3, 2, (400, 2))


@pytest.mark.filterwarnings("ignore:h has no effect")
@parametrize_with_checks(
    [
        DSMinDisparity(),
        BandwidthSearch(DSMinDisparity(), h_grid=[0.2, 0.5], cv=2),
        DSMinDisparity(method="weighted_likelihood", contamination=0.1),
        DSMinDisparity("logistic", contamination=0.1),
    ]
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_the_normal_has_the_attributes_of_a_covariance_estimator():
    model, peer = DSMinDisparity(h=0).fit(X), EmpiricalCovariance().fit(X)
    assert_allclose(model.precision_, peer.precision_)
    assert_allclose(model.mahalanobis(X), peer.mahalanobis(X))
    assert_allclose(
        model.score_samples(X),
        stats.multivariate_normal(peer.location_, peer.covariance_).logpdf(X),
    )
    assert not hasattr(DSMinDisparity("gamma"), "mahalanobis")


@pytest.mark.parametrize("name", ["normal", "gamma", "poisson"])
def test_score_is_the_l2_score_in_the_datas_units(name):
    x = X[:, 0].round() + 1
    model = DSMinDisparity(name).fit(x[:, None])
    law = model.to_scipy()
    if name == "poisson":
        expected = 2 * law.pmf(x).mean() - (law.pmf(np.arange(99)) ** 2).sum()
    else:
        expected = 2 * law.pdf(x).mean() - quad(lambda t: law.pdf(t) ** 2, -50, 50, points=[0])[0]
    assert model.score(x[:, None]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ["normal", "gamma"])
def test_draws_and_flags_follow_the_fit(name):
    model = pickle.loads(
        pickle.dumps(DSMinDisparity(name).fit(pd.DataFrame(X, columns=["a", "b"])))
    )
    draws = pd.DataFrame(model.sample(20_000, random_state=0), columns=["a", "b"])
    assert stats.kstest(draws["b"], model.to_scipy("b").cdf).pvalue > 0.01
    assert (model.predict(draws) < 0).mean() == pytest.approx(0.025, abs=0.006)
    assert (DSMinDisparity(name, contamination=0.1).fit_predict(X) < 0).sum() == 40


def test_errors_of_a_normal_and_of_its_quantiles_have_the_closed_form():
    data = np.random.default_rng(0).normal(size=(2000, 2)) @ [[1, 1], [0, 3]]
    model = DSMinDisparity().fit(data)
    (a, b), c = model.params_["scale"], model.covariance_[0, 1]
    assert_allclose(
        model.summary().std_error * 2000**0.5,
        [a, b, a / 2**0.5, b / 2**0.5, np.hypot(a * b, c)],
        rtol=0.01,
    )
    table, z = model.quantile([0.5, 0.99]), stats.norm.ppf([0.5, 0.99])
    assert table.names[1] == "quantile[0.99, x0]"
    assert_allclose(table.estimate[:2], model.location_[0] + a * z)
    assert_allclose(
        (table.upper - table.lower)[:2], 3.92 * a * np.sqrt((1 + z**2 / 2) / 2000), rtol=0.02
    )


@pytest.mark.parametrize("name", ["normal", "gamma"])
def test_searches_and_the_bootstrap(name):
    model, grid = DSMinDisparity(name), [0.05, 0.5]
    ours, theirs = BandwidthSearch(model, h_grid=grid, cv=3), GridSearchCV(model, {"h": grid}, cv=3)
    assert_allclose(
        ours.fit(X).cv_results_["mean_test_score"], theirs.fit(X).cv_results_["mean_test_score"]
    )
    assert 5 <= BandwidthSearch(model, criterion="sdof").fit(X).best_estimator_.sdof_ <= 80
    assert bootstrap(model, X, n_resamples=3).names == model.fit(X).summary().names.tolist()


def test_outliers_in_the_folds_do_not_steer_a_search_over_the_disparity():
    data = np.r_[np.random.default_rng(0).normal(size=300), np.full(30, 9.0)]
    search = GridSearchCV(
        DSMinDisparity(disparity="power_divergence"), {"disparity_parameter": [0, -0.5]}
    )
    assert search.fit(np.random.default_rng(0).permutation(data)[:, None]).best_index_ == 1


def test_too_few_iterations_draw_one_warning():
    with pytest.warns(ConvergenceWarning, match="max_iter") as caught:
        assert not DSMinDisparity(max_iter=1).fit(X).converged_
    assert len(caught) == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "mle"},
        {"contamination": 0.9},
        {"h": -1},
        {"fixed": {"loc": [0, 0, 0]}},
        {"fixed": {"scale": 1}},
    ],
)
def test_a_bad_parameter_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        DSMinDisparity(**settings).fit(X)


def test_a_search_says_when_h_has_no_effect():
    wide = np.random.default_rng(0).normal(size=(200, 6))
    with pytest.warns(UserWarning, match="h has no effect"):
        BandwidthSearch(DSMinDisparity(), h_grid=[0.2, 1], cv=2).fit(wide)

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.exceptions import FitFailedWarning
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks
from slow_twins import blobs

from skdsmle import BandwidthSearch, DSMixture, log_score, spectral_dof

X = blobs(200)
GRID = [0.3, 0, 0.01, 3.0]
FOLDS = KFold(3, shuffle=True, random_state=0)


@parametrize_with_checks(
    [BandwidthSearch(DSMixture()), BandwidthSearch(DSMixture(2), h_grid=[0.1, 1], cv=2)]
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("estimator", "name", "data"),
    [
        (DSMixture(2), "h", X),
        (DSMixture(3, covariance_type="diag"), "h", blobs(200, 4, 3)),
        (DSMixture(range(1, 4), kernel_scale="covariance"), "h", X),
        (DSMixture(3, tol=1e-9), "h", blobs(45_000, 5, 3)),
        (
            make_pipeline(StandardScaler(), make_pipeline("passthrough", DSMixture(2))),
            "pipeline__dsmixture__h",
            X,
        ),
    ],
)
def test_results_agree_with_grid_search(estimator, name, data):
    ours = BandwidthSearch(estimator, h_grid=GRID, cv=FOLDS).fit(data)
    theirs = GridSearchCV(estimator, {name: GRID}, cv=FOLDS).fit(data)
    assert set(theirs.cv_results_) < set(ours.cv_results_)
    for key in ["split0_test_score", "mean_test_score", "std_test_score"]:
        assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], atol=1e-4)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    assert ours.best_params_ == {name: ours.best_h_}
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=3e-5)
    assert ours.score(data) == pytest.approx(theirs.score(data), abs=1e-4)


def test_the_table_holds_each_h_with_its_degrees_of_freedom():
    table = pd.DataFrame(BandwidthSearch(DSMixture(2), h_grid=GRID, n_jobs=2).fit(X).cv_results_)
    assert_allclose(table["sdof"], [spectral_dof(X, h) for h in GRID])
    assert_array_equal(table["criterion"], table["mean_test_score"])


def test_several_scores_groups_and_a_rule_for_refitting():
    labels, groups = DSMixture(2).fit_predict(X), np.arange(200) % 4
    settings = {"scoring": {"log": log_score, "rand": "adjusted_rand_score"}, "cv": GroupKFold(4)}
    ours = BandwidthSearch(DSMixture(2), h_grid=GRID, refit="log", **settings)
    theirs = GridSearchCV(DSMixture(2), {"h": GRID}, refit="log", **settings)
    ours.fit(X, labels, groups=groups), theirs.fit(X, labels, groups=groups)
    for key in ["mean_test_log", "mean_test_rand"]:
        assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], atol=1e-4)
    assert ours.best_params_ == theirs.best_params_
    assert ours.set_params(refit=lambda results: 3).fit(X, labels, groups=groups).best_h_ == 3
    with pytest.raises(ValueError, match="refit must name"):
        ours.set_params(refit=True).fit(X, labels, groups=groups)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("scoring", [None, log_score])
def test_weights_reach_every_step_and_the_scores(routing, scoring):
    counts, halves = np.random.default_rng(0).integers(4, size=200), np.arange(200) % 2

    def search(halves):
        cv = [(np.flatnonzero(halves == half), np.flatnonzero(halves != half)) for half in [0, 1]]
        return BandwidthSearch(
            make_pipeline(StandardScaler(), DSMixture(2)), cv=cv, scoring=scoring
        )

    with config_context(enable_metadata_routing=routing):
        weighted = search(halves).fit(X, sample_weight=counts)
        repeated = search(halves.repeat(counts)).fit(X.repeat(counts, axis=0))
    assert_allclose(weighted.cv_results_["criterion"], repeated.cv_results_["criterion"], rtol=1e-6)
    assert_allclose(weighted.score_samples(X), repeated.score_samples(X), rtol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"scoring": lambda estimator, X, y: estimator.score(X)},
        {"scoring": "adjusted_rand_score"},
        {"estimator": make_pipeline(make_column_transformer((StandardScaler(), [0])), DSMixture())},
    ],
)
def test_what_cannot_take_the_weights_draws_a_warning(settings):
    search = BandwidthSearch(DSMixture(), h_grid=[0.1]).set_params(**settings)
    with pytest.warns(UserWarning, match="sample_weight"):
        search.fit(X, X[:, 0] > 0, sample_weight=np.ones(200))


def test_it_nests_and_delegates():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "note": "text"})
    pipeline = make_pipeline(make_column_transformer(("passthrough", ["a", "b"])), DSMixture(2))
    nested = cross_val_score(BandwidthSearch(pipeline, h_grid=[0.01], cv=2), frame, cv=FOLDS)
    assert_allclose(nested, cross_val_score(DSMixture(2, h=0.01), X, cv=FOLDS))

    search = BandwidthSearch(DSMixture(2), h_grid=GRID).fit(frame[["a", "b"]])
    assert search.feature_names_in_.tolist() == ["a", "b"]
    assert "mean[0, a]" in search.summary(alpha=0.1).names
    assert search.bic(frame[["a", "b"]]) == search.best_estimator_.bic(frame[["a", "b"]])
    assert get_tags(search).estimator_type == get_tags(DSMixture()).estimator_type
    assert not hasattr(search.set_params(refit=False).fit(X), "predict")
    assert not hasattr(search, "best_estimator_")


@pytest.mark.parametrize("kernel_scale", ["auto", 1.0])
def test_the_automatic_grid_reaches_a_very_narrow_cluster_in_any_units(kernel_scale):
    data = 1e5 * np.random.default_rng(0).normal(0, np.repeat([1e-3, 10], [60, 940]))[:, None]
    search = BandwidthSearch(DSMixture(2, kernel_scale=kernel_scale)).fit(data)
    assert search.best_estimator_.covariances_.min() ** 0.5 == pytest.approx(100, rel=0.3)


def test_a_failed_h_is_shown_and_never_chosen():
    heap = np.r_[np.random.default_rng(0).normal(size=100), np.full(50, 9.0)][:, None]
    with pytest.warns(FitFailedWarning, match="5 fits .*unbounded"):
        search = BandwidthSearch(DSMixture(2), h_grid=[0, 0.1]).fit(heap)
    assert (search.best_h_, search.cv_results_["rank_test_score"].tolist()) == (0.1, [2, 1])
    with pytest.raises(ValueError, match="Every h failed"):
        search.set_params(h_grid=[0]).fit(heap)


@pytest.mark.parametrize("shape", [(26, 1), (200, 2), (3000, 1), (1000, 8), (50_000, 2)])
def test_sdof_picks_inside_the_range_without_fitting(shape, monkeypatch):
    monkeypatch.setattr(DSMixture, "_fit_prepared", None)
    data = np.random.default_rng(0).normal(size=shape)
    search = BandwidthSearch(DSMixture(2), criterion="sdof", refit=False).fit(data)
    assert 5 <= spectral_dof(data, search.best_h_) <= len(data) / 5
    target = max(len(data) / 10, len(data) ** 0.5)
    assert spectral_dof(data, search.best_h_) == pytest.approx(target, rel=0.15)
    assert search.cv_results_["sdof"].max() == pytest.approx(len(data) / 5, rel=0.05)


def test_sdof_picks_from_a_given_grid():
    search = BandwidthSearch(DSMixture(2), criterion="sdof", h_grid=[0, 1e-4, 0.1, 100]).fit(X)
    assert search.best_h_ == search.best_estimator_.h_ == 0.1
    assert np.isnan(search.cv_results_["criterion"]).tolist() == [True, True, False, True]


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({"criterion": "sdof"}, X[:24], "over 25"),
        ({"criterion": "sdof"}, (X[:, :1] > 0) * 1.0, "rounding"),
        ({"criterion": "sdof", "h_grid": [100]}, X, "h_grid"),
        ({"criterion": "sdof", "cv": 3}, X, "no cv"),
        ({"criterion": "variance_matching"}, X, "measurement error"),
        ({"criterion": "best"}, X, "criterion"),
        ({"h_grid": []}, X, "h_grid"),
        ({"h_grid": [-1]}, X, "h_grid"),
        ({"scoring": "best"}, X, "scoring"),
        ({"estimator": GaussianMixture()}, X, "GridSearchCV"),
    ],
)
def test_what_cannot_be_served_is_named(settings, data, message):
    with pytest.raises(ValueError, match=message):
        BandwidthSearch(DSMixture()).set_params(**settings).fit(data)


def test_log_score_puts_different_estimators_on_one_scale():
    peer = GaussianMixture(2, tol=1e-9, random_state=0).fit(X)
    assert log_score(peer, X) == pytest.approx(peer.score(X))
    assert log_score(DSMixture(2, shrinkage=0).fit(X), X) == pytest.approx(peer.score(X), abs=1e-5)


def test_the_estimators_own_h_is_kept_against_noise():
    def lucky_on_one_fold(estimator, rows, y=None):
        return float(estimator.h_ > 0.5 and X[0, 0] in rows)

    search = BandwidthSearch(DSMixture(), scoring=lucky_on_one_fold).fit(X)
    assert search.best_h_ == DSMixture().fit(X).h_
    assert search.cv_results_["rank_test_score"][search.best_index_] > 1


@pytest.mark.parametrize("peak", [2e-4, 0.1, 30])
def test_the_automatic_grid_goes_on_while_an_edge_wins(peak):
    def closeness(estimator, X, y=None):
        return -abs(np.log(estimator.h_ / peak))

    search = BandwidthSearch(DSMixture(), scoring=closeness, cv=2).fit(X)
    h_grid = search.cv_results_["h"]
    assert h_grid[0] < search.best_h_ < h_grid[-1]
    assert 0.65 < search.best_h_ / peak < 1.5
    assert {len(column) for column in search.cv_results_.values()} == {len(h_grid)}
    assert (len(h_grid) == 8) == (peak == 0.1)

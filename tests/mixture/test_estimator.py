import inspect
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from slow_twins import COVARIANCE_TYPES, blobs, full_covariances, log_terms

from skdsmle import DSMixture, spectral_dof

X = blobs()


@parametrize_with_checks(
    [DSMixture(), DSMixture([1, 2]), DSMixture(2, tails="heavy")]
    + [DSMixture(2, covariance_type=kind) for kind in COVARIANCE_TYPES]
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_everything_public_in_gaussian_mixture_is_here():
    ours, theirs = DSMixture().fit(X), GaussianMixture().fit(X)
    assert {name for name in dir(theirs) if name[0] != "_"} <= set(dir(ours))
    assert set(inspect.signature(GaussianMixture).parameters) <= set(ours.get_params())


def test_pipeline_grid_search_clone_and_pickle():
    pipeline = make_pipeline(StandardScaler(), DSMixture(2))
    search = GridSearchCV(pipeline, {"dsmixture__h": [0, 0.03, 300]}, error_score="raise").fit(X)
    assert search.best_params_["dsmixture__h"] < 300
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))
    assert_array_equal(
        clone(search.best_estimator_).fit(X).predict_proba(X), search.predict_proba(X)
    )


def test_fitted_state_is_arrays_numbers_and_strings():
    model = DSMixture(2, fixed={"means": {0: [0, 0]}}).fit(X)
    state = {name: value for name, value in vars(model).items() if name not in model.get_params()}
    plain = np.ndarray | int | float | str | None
    assert all(isinstance(value, plain) for value in [*state.pop("_labels"), *state.values()])
    assert model.sdof_ == pytest.approx(spectral_dof(X, model.h_))


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("gap", [3, 1e7])
def test_predictions_match_scipy(covariance_type, gap):
    data = blobs(2000, 3, 3, gap)
    model = DSMixture(3, covariance_type=covariance_type).fit(data)
    new = blobs(40_000, 3, 3, gap)
    terms = log_terms(new, model.weights_, model.means_, full_covariances(model))
    assert_allclose(model.score_samples(new), logsumexp(terms, axis=0), atol=1e-7)
    assert_allclose(model.predict_proba(new), softmax(terms, axis=0).T, atol=1e-9)
    assert_array_equal(model.predict(new), terms.argmax(axis=0))


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_draws_follow_the_fit(covariance_type):
    model = DSMixture(2, covariance_type=covariance_type).fit(X @ [[1, 1], [0, 1]])
    draws, labels = model.sample(200_000, random_state=0)
    assert labels.mean() == pytest.approx(model.weights_[1], abs=0.005)
    assert_allclose(draws[labels == 1].mean(axis=0), model.means_[1], atol=0.02)
    assert_allclose(np.cov(draws[labels == 1].T), full_covariances(model)[1], atol=0.03)


def test_every_kind_of_input_gives_one_fit_and_is_left_alone():
    integers = (10 * X).astype(int)
    expected = DSMixture(2).fit(integers).means_
    frozen = integers.astype(float)
    frozen.flags.writeable = False
    frames = [pd.DataFrame(integers, dtype="Int64"), pl.DataFrame(integers)]
    for data in [
        integers.tolist(),
        integers.astype("f4"),
        frozen,
        np.asfortranarray(frozen),
        *frames,
    ]:
        assert_array_equal(DSMixture(2).fit(data).means_, expected)


@pytest.mark.parametrize("init_params", ["kmeans", "k-means++", "random", "random_from_data"])
@pytest.mark.parametrize("random_state", [None, np.random.RandomState(1), np.random.default_rng(1)])
def test_every_start_and_source_of_randomness_reaches_the_optimum(init_params, random_state):
    model = DSMixture(2, init_params=init_params, n_init=3, random_state=random_state).fit(X)
    assert_allclose(model.means_, DSMixture(2).fit(X).means_, atol=1e-3)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_starting_values_are_used_as_given(covariance_type):
    peer = GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(X[:50])
    start = {
        "weights_init": peer.weights_,
        "means_init": peer.means_,
        "precisions_init": peer.precisions_,
    }
    model = DSMixture(2, covariance_type=covariance_type, max_iter=0, **start).fit(X)
    assert_allclose(model.score_samples(X), peer.score_samples(X))


def test_a_warm_start_continues_and_warns_until_it_has_converged():
    model = DSMixture(2, h=0.1, means_init=X[:2], warm_start=True, max_iter=1)
    objectives = []
    for _ in range(3):
        with pytest.warns(ConvergenceWarning, match="max_iter") as caught:
            objectives.append(model.fit(X).objective_)
        assert (len(caught), model.converged_, model.n_iter_) == (1, False, 1)
    assert objectives[0] < objectives[1] < objectives[2]
    assert model.set_params(max_iter=100).fit(X).converged_
    assert model.fit(X).n_iter_ <= 2
    with pytest.raises(ValueError, match="warm_start"):
        model.set_params(n_components=3).fit(X)


def test_fixed_values_find_their_own_clusters():
    shares = [0.3, 0.05, 0.4, 0.1, 0.15]
    rng = np.random.default_rng(0)
    data = rng.normal(10.0 * rng.choice(5, 4000, p=shares))[:, None]
    model = DSMixture(5, fixed={"weights": shares}).fit(data)
    assert_allclose(model.means_[:, 0], [0, 10, 20, 30, 40], atol=0.3)
    partial = DSMixture(5, fixed={"weights": {1: 0.3}, "means": {0: 30}}).fit(data)
    assert_allclose(partial.means_[:2, 0], [30, 0], atol=0.3)
    assert (partial.weights_[1], partial.weights_.sum()) == pytest.approx((0.3, 1))


@pytest.mark.parametrize(
    ("covariance_type", "covariances"),
    [
        ("full", [np.eye(2)] * 2),
        ("tied", np.eye(2)),
        ("diag", np.ones((2, 2))),
        ("spherical", [1, 1]),
    ],
)
def test_fixed_covariances_give_one_model_whatever_their_type(covariance_type, covariances):
    model = DSMixture(
        2, covariance_type=covariance_type, fixed={"covariances": covariances}, h=0
    ).fit(X)
    responsibilities = softmax(log_terms(X, model.weights_, model.means_, [np.eye(2)] * 2), axis=0)
    assert_allclose(
        model.means_, responsibilities @ X / responsibilities.sum(axis=1)[:, None], atol=1e-4
    )
    assert_array_equal(model.covariances_, covariances)
    assert model.aic(X) == pytest.approx(-2 * len(X) * model.score(X) + 2 * 5)


def test_verbose_shows_progress(capsys):
    DSMixture(2, verbose=1, verbose_interval=1).fit(X)
    assert "iteration 1:" in capsys.readouterr().out


@pytest.mark.parametrize(
    "parameters",
    [
        {"n_components": 0},
        {"n_components": 2.5},
        {"covariance_type": "round"},
        {"n_components": []},
        {"n_components": [0, 1]},
        {"tails": "long"},
        {"shrinkage": -1},
        {"reg_covar": -1},
        {"h": -1},
        {"h": np.nan},
        {"h": "small"},
        {"integration": "exact"},
        {"n_draws": 0},
        {"tol": None},
        {"n_init": 0},
        {"random_state": "0"},
        {"fixed": {"mean": [0, 0]}},
        {"fixed": {"weights": [0.5, 0.6]}},
        {"fixed": {"means": {2: [0, 0]}}},
        {"fixed": {"means": {0: 0.0}}},
        {"fixed": {"covariances": {0: [[1, 2], [2, 1]]}}},
        {"fixed": {"weights": [1.0]}, "n_components": "auto"},
        {"fixed": {"means": [[0, 0], None]}},
        {"kernel_scale": "wide", "h": 0},
        {"means_init": np.zeros((3, 2))},
    ],
)
def test_a_bad_parameter_is_named(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        DSMixture(**{"n_components": 2} | parameters).fit(X)


def test_counting_on_many_rows_ends_in_the_fit_of_that_count():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 3)) + 2.5 * np.eye(3)[rng.integers(3, size=12_000)]
    counted = DSMixture("auto").fit(X)
    assert_allclose(counted.means_, DSMixture(3).fit(X).means_, atol=1e-3)

"""Inputs on which other libraries raise, or are silently wrong."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from slow_twins import COVARIANCE_TYPES, blobs

from skdsmle import DSMixture

y = np.repeat([0, 1], 500)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def agreement(X, labels, **parameters):
    return adjusted_rand_score(labels, DSMixture(len(set(labels)), **parameters).fit_predict(X))


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_float32_far_from_the_origin(rng, covariance_type):
    X = (1e4 + rng.normal(size=(1000, 2)) + 8 * y[:, None]).astype("f4")
    assert agreement(X, y, covariance_type=covariance_type) == 1


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("h", ["auto", 0])
def test_collinear_and_constant_columns(rng, covariance_type, h):
    free = 1e6 * rng.normal(4 * y[:, None], size=(1000, 2))
    X = np.c_[free, free.sum(axis=1), np.full(1000, 0.1)]
    model = DSMixture(2, covariance_type=covariance_type, h=h).fit(X)
    assert np.isfinite([model.score(X), model.bic(X), *model.summary().std_error]).all()
    assert adjusted_rand_score(y, model.predict(X)) > 0.95
    if covariance_type in {"full", "tied"}:
        plain = DSMixture(2, covariance_type=covariance_type, h=h).fit(free)
        assert_allclose(model.predict_proba(X), plain.predict_proba(free), atol=1e-3)
        drawn = model.sample(50, random_state=0)[0]
        assert_allclose(drawn[:, 2], drawn[:, :2].sum(axis=1), atol=1e2)


@given(st.integers(0, 999), st.sampled_from(["full", "tied", "diag"]), st.integers(1, 4))
def test_a_fit_ignores_units_origins_and_row_order(seed, covariance_type, n_columns):
    rng = np.random.default_rng(seed)
    X = blobs(200, n_columns, 3, seed=seed)
    units = 10.0 ** rng.uniform(-30, 30, n_columns)
    model = DSMixture(3, covariance_type=covariance_type).fit(X)
    other = DSMixture(3, covariance_type=covariance_type).fit(rng.permutation(X + 100) * units)
    assert_allclose(other.predict_proba((X + 100) * units), model.predict_proba(X), atol=2e-3)
    assert other.objective_ + np.log(units).sum() == pytest.approx(model.objective_, abs=1e-7)


@pytest.mark.parametrize("n_columns", [2, 5])
def test_a_large_fit_ignores_units_row_order_threads_and_float32(rng, n_columns):
    X = blobs(60_000, n_columns, 3)
    means = DSMixture(3, n_jobs=1).fit(X).means_
    assert_allclose(DSMixture(3, n_jobs=2).fit(rng.permutation(X)).means_, means, rtol=1e-9)
    assert_allclose(DSMixture(3).fit((1e-4 * X).astype("f4")).means_ * 1e4, means, atol=3e-3)


def test_tiny_units(rng):
    X = rng.normal(6 * y)[:, None]
    assert_allclose(DSMixture(2).fit(1e-4 * X).covariances_ * 1e8, DSMixture(2).fit(X).covariances_)
    assert agreement(1e-4 * X, y) > 0.98


@pytest.mark.parametrize("shape", [(1000, 1), (100_000, 1), (20_000, 2), (3000, 3)])
def test_rounding_is_not_taken_for_clusters(rng, shape):
    X = rng.normal(0, 1.5, shape).round()
    assert DSMixture("auto").fit(X).n_components_ == 1
    assert np.argmin([DSMixture(count).fit(X).bic(X) for count in [1, 2, 5, 10]]) == 0


def test_heavy_overlap_reaches_the_optimum(rng):
    X = np.r_[rng.normal(0, 1, 15000), rng.normal(2, 1, 5000)][:, None]
    start = {
        "means_init": [[0], [2]],
        "weights_init": [0.75, 0.25],
        "precisions_init": np.ones((2, 1, 1)),
    }
    peer = GaussianMixture(2, tol=1e-10, max_iter=5000, **start).fit(X)
    model = DSMixture(2).fit(X)
    assert_allclose(model.weights_, peer.weights_, atol=0.003)
    assert_allclose(model.weights_, [0.75, 0.25], atol=0.03)


@pytest.mark.parametrize("angle", [0, 0.3, np.pi / 4])
def test_clusters_hidden_behind_a_wide_column(rng, angle):
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    assert agreement(np.c_[rng.normal(0, 30, 1000), rng.normal(6 * y)] @ rotation, y) > 0.98


@pytest.mark.parametrize("n_columns", [1, 2, 5])
@pytest.mark.parametrize("size", [300, 30_000])
def test_near_clusters_stay_apart_beside_a_far_cluster_or_row(rng, n_columns, size):
    labels = np.repeat([0, 1, 2], size)
    X = rng.normal(np.array([0, 1, 1000])[labels, None], 0.1, (3 * size, n_columns))
    assert agreement(X, labels) == 1
    X, labels = X[: 2 * size + 1], labels[: 2 * size + 1]
    X[-1] = 1e9
    assert agreement(X, labels) == 1
    assert DSMixture("auto").fit(X).n_components_ == 3
    assert np.isfinite(DSMixture().fit(X).score(X))


@pytest.mark.parametrize("n_columns", [1, 2, 5])
@pytest.mark.parametrize("inner_share", [0.05, 0.5, 0.9])
def test_concentric_clusters(rng, n_columns, inner_share):
    spreads = np.where(np.arange(2000) < 2000 * inner_share, 0.01, 10)
    model = DSMixture(2).fit(spreads[:, None] * rng.normal(size=(2000, n_columns)))
    assert_allclose(np.sort(model.covariances_[:, 0, 0]) ** 0.5, [0.01, 10], rtol=0.2)


@pytest.mark.parametrize(("n_columns", "side"), [(1, 8), (1, 20), (2, 5)])
def test_many_separated_clusters_are_counted(rng, n_columns, side):
    centres = np.indices([side] * n_columns).reshape(n_columns, -1).T
    X = rng.normal(centres.repeat(100, axis=0), 0.1)
    assert DSMixture("auto").fit(X).n_components_ == len(centres)


@pytest.mark.parametrize(("n_columns", "n_components"), [(20, 3), (10, 30)])
def test_clusters_that_lie_millions_of_sd_apart_keep_their_covariances(
    rng, n_columns, n_components
):
    centres = 1e6 * rng.normal(size=(n_components, n_columns))
    X = rng.normal(centres[rng.integers(n_components, size=9000)])
    assert_allclose(np.linalg.eigvalsh(DSMixture(n_components).fit(X).covariances_), 1, atol=0.6)


@pytest.mark.parametrize("shape", [(100, 40), (150, 40), (300, 60), (600, 150)])
def test_far_clusters_with_hardly_more_rows_than_columns(rng, shape):
    labels = rng.integers(3, size=shape[0])
    assert agreement(rng.normal(rng.normal(size=(3, shape[1]))[labels]), labels) == 1


@pytest.mark.parametrize("zero_share", [0.2, 0.6])
def test_a_heap_of_zeros_does_not_blur_the_other_clusters(rng, zero_share):
    X = rng.normal(10.0 * rng.integers(1, 5, (3000, 1)), 0.5) * (rng.random((3000, 1)) > zero_share)
    model = DSMixture("auto").fit(X)
    assert_allclose(model.covariances_.ravel(), [0, 0.25, 0.25, 0.25, 0.25], atol=0.06)
    assert model.summary().to_frame().loc["variance[0, x0]", "lower"] == 0


def test_rows_that_break_a_linear_relation_are_still_assigned(rng):
    X = np.c_[
        rng.normal(5 * y[:, None], size=(1000, 2)), np.eye(4)[rng.integers(4, size=1000)], 0 * y
    ]
    model = DSMixture(2).fit(X)
    X[:, 2:6], X[:, 6] = 0, 1e6
    assert adjusted_rand_score(y, model.predict(X)) > 0.98
    assert model.score(X) < -1e6


def test_a_redundant_column_shifts_every_criterion_alike(rng):
    X = np.c_[rng.normal(5 * y[:, None], size=(1000, 2)), np.eye(3)[rng.integers(3, size=1000)]]
    wide, narrow = np.c_[X, X[:, :2].sum(axis=1)], X[:, :4]
    shifts = [
        DSMixture(k).fit(wide).bic(wide) - DSMixture(k).fit(narrow).bic(narrow) for k in [1, 2]
    ]
    assert shifts[0] == pytest.approx(shifts[1], abs=0.01)


def test_given_means_keep_a_rare_cluster(rng):
    centres = 10 * np.eye(3, 30)
    X = rng.normal(centres.repeat([30_000, 30_000, 150], axis=0))
    assert DSMixture(3, means_init=centres).fit(X).weights_[2] * len(X) == pytest.approx(150, abs=1)


def test_shares_as_weights_and_tiny_samples_do_not_inflate_the_count(rng):
    X = rng.normal(size=(200, 2))
    assert DSMixture("auto").fit(X, sample_weight=np.full(200, 1 / 200)).n_components_ == 1
    assert DSMixture("auto", covariance_type="tied").fit(X[:10]).n_components_ <= 2


def test_fill_values_are_fitted_while_float64_can_and_else_named(rng):
    X = rng.normal(5 * y[:, None], size=(1000, 3))
    X[:5, 1] = 1e12
    assert DSMixture(3).fit(X).score_samples(X).min() > -20
    X[:5, 1] = 9.97e36
    with pytest.raises(ValueError, match=r"x1.*fill values"):
        DSMixture(3).fit(X)


def test_histogram_counts_equal_repeated_rows(rng):
    counts, edges = np.histogram(rng.normal(4 * y), 40)
    centres = ((edges[1:] + edges[:-1]) / 2)[:, None]
    repeated = centres.repeat(counts, axis=0)
    weighted, plain = DSMixture(2).fit(centres, sample_weight=counts), DSMixture(2).fit(repeated)
    assert_allclose(weighted.score_samples(centres), plain.score_samples(centres), rtol=1e-10)
    assert_allclose(weighted.summary().std_error, plain.summary().std_error, rtol=1e-8)
    assert weighted.bic(centres, counts) == pytest.approx(plain.bic(repeated))
    assert weighted.score(centres, sample_weight=counts) == pytest.approx(plain.score(repeated))
    pure = DSMixture(2, shrinkage=0)
    normalised = pure.fit(centres, sample_weight=counts / counts.sum()).covariances_
    assert_allclose(normalised, pure.fit(repeated).covariances_, rtol=0.01)


def test_a_million_rows_need_little_memory(rng):
    X = rng.normal(size=(10**6, 8))
    tracemalloc.start()
    DSMixture(10, tol=1e-5).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6


def test_very_wide_data_are_refused_with_a_mend_that_works():
    with pytest.raises(ValueError, match="diag"):
        DSMixture(2).fit(np.eye(2000))
    assert np.isfinite(DSMixture(2, covariance_type="diag").fit(np.eye(2000)).score(np.eye(2000)))


def test_too_many_components_do_not_ruin_held_out_scores():
    for seed in range(5):
        train, test = np.split(blobs(2060, 4, seed=seed), [60])
        assert DSMixture(6).fit(train).score(test) > DSMixture(2).fit(train).score(test) - 12


def test_ordinary_likelihood_says_when_it_has_no_maximum(rng):
    X = np.r_[rng.normal(size=100), np.full(50, 9.0)][:, None]
    with pytest.raises(ValueError, match="unbounded"):
        DSMixture(2, h=0).fit(X)
    assert DSMixture(2).fit(X).covariances_.min() > 1e-3


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.full((20, 2), 3.0), "constant"),
        ([[1.0, 2.0]], "1 sample"),
        ([[0.0], [1e200], [1.0]], "x0.*units"),
        ([[0.0, np.nan], [1.0, np.nan]], "NaN"),
        ([[0.0], [1.0]], "n_components=3"),
    ],
)
def test_impossible_data_get_an_error_that_names_the_cause(X, message):
    with pytest.raises(ValueError, match=message):
        DSMixture(3).fit(X)

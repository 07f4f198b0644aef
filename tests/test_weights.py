"""Frequencies are repeated rows, and sampling weights have no scale, in every estimator."""

import numpy as np
import pytest
from estimators import CASES, FRAME, N_ROWS, fit, outputs
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone

import skdsmle as ds
from skdsmle.core.weights import Weights
from skdsmle.inference.sandwich import influence_covariance

RNG = np.random.default_rng(1)
COUNTS, SURVEY = RNG.integers(0, 4, N_ROWS), RNG.uniform(500, 1500, N_ROWS)
BARE = [name for name in CASES if name != "search"]
WITH_SUMMARY = [name for name in CASES if hasattr(CASES[name][0], "summary")]


def assert_same_fit(found, expected, rtol=1e-5):
    for method, values in outputs(expected).items():
        assert_allclose(outputs(found)[method], values, rtol=rtol, atol=1e-7, err_msg=method)


@pytest.mark.parametrize("name", BARE)
def test_whole_numbers_are_repeated_rows(name):
    (estimator, y), rows = CASES[name], np.arange(N_ROWS).repeat(COUNTS)
    repeated = clone(estimator).fit(FRAME.iloc[rows], None if y is None else y[rows])
    weighted = fit(name, weights=COUNTS)
    assert_same_fit(weighted, repeated)
    assert (weighted.weight_type_, weighted.n_samples_) == ("frequency", len(rows))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("factor", [1e-200, 1 / 1500, 1e6])
def test_the_scale_of_sampling_weights_changes_nothing(name, factor):
    assert_same_fit(fit(name, weights=factor * SURVEY), fit(name, weights=SURVEY), rtol=1e-3)


@pytest.mark.parametrize("name", BARE)
def test_whole_numbers_can_be_declared_sampling_weights(name):
    declared = fit(name, weights=1000 * COUNTS, weight_type="sampling")
    assert_same_fit(declared, fit(name, weights=COUNTS / 7), rtol=1e-3)
    assert (declared.weight_type_, declared.n_samples_) == ("sampling", np.count_nonzero(COUNTS))


@pytest.mark.parametrize("name", BARE)
def test_equal_sampling_weights_are_no_weights(name):
    found, expected = outputs(fit(name, weights=np.full(N_ROWS, 999.5))), outputs(fit(name))
    for method in expected:
        assert_allclose(found[method], expected[method], rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("name", WITH_SUMMARY)
def test_a_title_says_how_weights_were_read(name):
    assert (
        f"{COUNTS.sum()} rows with frequency weights" in fit(name, weights=COUNTS).summary().title
    )
    assert f"{N_ROWS} rows with sampling weights" in fit(name, weights=SURVEY).summary().title
    assert "weights" not in fit(name).summary().title


@pytest.mark.parametrize("spread", [0.1, 1.0])
def test_survey_weights_make_no_components_and_no_misfit(spread):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(500, 1)), 1000 * rng.lognormal(0, spread, 500)
    model = ds.DSMixture("auto").fit(X, sample_weight=weights)
    assert model.n_components_ == 1
    assert model.bic(X, weights) == pytest.approx(model.bic(X, weights / 1e6))
    assert ds.goodness_of_fit(model, X, weights).pvalue > 0.01


@pytest.mark.parametrize(
    "estimator",
    [
        ds.DSMixture(),
        ds.DSMinDisparity(disparity="kullback_leibler"),
        ds.DSMinDisparity("norm", disparity="kullback_leibler"),
    ],
)
@pytest.mark.parametrize("n_columns", [1, 2])
def test_a_mean_has_the_linearised_error_under_weights_that_depend_on_it(estimator, n_columns):
    rng = np.random.default_rng(0)
    X = rng.normal(0, 0.7, (1000, n_columns))
    weights = np.exp(np.minimum(X[:, 0] ** 2 / 2, 2))  # a normal sampled more near its centre
    deviations = X[:, 0] - np.average(X[:, 0], weights=weights)
    linearised = np.linalg.norm(weights * deviations) / weights.sum()
    found = clone(estimator).fit(X, sample_weight=weights).summary().std_error[0]
    assert_allclose(found, linearised, rtol=0.03)


@given(st.integers(0, 999), st.sampled_from(["frequency", "sampling"]))
def test_the_sandwich_of_merged_rows_is_that_of_the_rows(seed, weight_type):
    rng = np.random.default_rng(seed)
    X, given_weights = rng.integers(3, size=(30, 2)) * 1.0, rng.integers(1, 9, 30)
    rows, weights = Weights.read(given_weights, 30, weight_type).distinct(X)
    power = 2 if weight_type == "sampling" else 1
    expected = X.T * given_weights**power @ X / given_weights.sum() ** 2
    assert_allclose(influence_covariance(rows.values().T / weights.total, weights), expected)


def test_the_test_of_fit_keeps_its_size_under_weights_that_depend_on_the_rows():
    pvalues = []
    for seed in range(60):
        X = np.random.default_rng(seed).normal(size=(900, 1))
        chances = np.where(np.abs(X[:, 0]) < 1, 0.99, 0.15)
        kept = np.random.default_rng([seed, 1]).random(len(X)) < chances
        X, weights = X[kept], 1 / chances[kept]
        model = ds.DSMinDisparity(h=0).fit(X, sample_weight=weights)
        pvalues.append(ds.goodness_of_fit(model, X, weights).pvalue)
    assert 0.38 < np.mean(pvalues) < 0.62

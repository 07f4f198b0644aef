import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LinearRegression
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skdsmle import BandwidthSearch, DSMixture, bootstrap
from skdsmle.datasets import make_noisy_regression, make_normal_mixture


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_regression_errors_match_the_robust_formula(frame):
    X, y = make_noisy_regression(300, random_state=0)
    result = bootstrap(
        LinearRegression(), frame({"w": X[:, 0], "z": X[:, 1]}), y, n_resamples=500, verbose=False
    )
    solver = np.linalg.pinv(np.c_[np.ones(300), X])
    residuals = y - np.c_[np.ones(300), X] @ solver @ y
    summary = result.summary()
    assert summary.names.tolist() == ["intercept", "w", "z"]
    assert_allclose(summary.estimate, solver @ y)
    assert_allclose(summary.std_error, np.sqrt(solver**2 @ residuals**2), rtol=0.1)
    assert_allclose(summary.p_value, 2 / 501)


def test_frequencies_are_resampled_as_the_rows_they_stand_for():
    values, counts = np.arange(6.0), np.array([40, 30, 15, 0, 10, 5])
    peer = stats.bootstrap([values.repeat(counts)], np.mean, method="percentile", rng=0)
    result = bootstrap(
        DSMixture(), values[:, None], n_resamples=500, sample_weight=counts, verbose=False
    )
    summary = result.summary()
    assert_allclose([summary.lower[0], summary.upper[0]], peer.confidence_interval, atol=0.05)
    as_frequencies = DSMixture(weight_type="frequency")
    with pytest.raises(ValueError, match="whole numbers"):
        bootstrap(as_frequencies, values[:, None], n_resamples=5, sample_weight=counts * 1.01)


@pytest.mark.parametrize(
    "estimator",
    [
        DSMixture(),
        make_pipeline(FunctionTransformer(), DSMixture()),
        BandwidthSearch(DSMixture(), criterion="sdof"),
    ],
)
def test_sampling_weights_stay_with_their_rows(estimator):
    rng = np.random.default_rng(0)
    values = rng.normal(size=300)
    weights = 1000 * np.exp(values / 2)
    result = bootstrap(estimator, values[:, None], n_resamples=150, sample_weight=weights)
    mean = np.average(values, weights=weights)
    linearised = np.linalg.norm(weights * (values - mean)) / weights.sum()
    assert_allclose(result.estimate[0], mean)
    assert_allclose(result.summary().std_error[0], linearised, rtol=0.15)


@pytest.mark.parametrize("estimator", [DSMixture(2), GaussianMixture(2)])
def test_aligned_mixtures_have_the_errors_of_the_sandwich(estimator):
    X = np.random.default_rng(0).normal(np.repeat([[0, 0], [0, 8]], 200, axis=0))
    summary = bootstrap(estimator, X, n_resamples=100, verbose=False).summary()
    sandwich = DSMixture(2).fit(X).summary()
    assert summary.names.tolist() == sandwich.names.tolist()
    assert_allclose(np.sort(summary.std_error), np.sort(sandwich.std_error), rtol=0.25)


def test_failed_resamples_are_nan_and_counted_in_the_title():
    with pytest.warns(FitFailedWarning, match="constant"):
        result = bootstrap(DSMixture(), [[0], [0], [1]], n_resamples=40)
    assert 0 < result.failed.sum() == np.isnan(result.estimates).all(axis=1).sum()
    assert f"{result.failed.sum()} failed" in str(result.summary())
    assert np.isfinite(result.summary().std_error).all()


def test_components_with_equal_fixed_values_are_aligned_too():
    X = make_normal_mixture(200, mean=5, random_state=0)
    result = bootstrap(
        DSMixture(2, fixed={"covariances": {0: 1.0, 1: 1.0}}), X, n_resamples=30, verbose=False
    )
    assert result.summary().std_error.max() < 0.2


def test_frequencies_serve_an_estimator_that_takes_no_weights():
    X, counts = np.arange(4.0)[:, None], [5, 0, 1, 4]
    result = bootstrap(GaussianMixture(), X, n_resamples=3, sample_weight=counts)
    assert result.estimate[0] == pytest.approx(1.4)

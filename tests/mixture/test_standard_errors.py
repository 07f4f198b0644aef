import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from slow_twins import COVARIANCE_TYPES, blobs

from skdsmle import DSMixture


@pytest.mark.parametrize("h", [0, "auto", 3.0, 100.0])
def test_one_component_has_the_textbook_errors(h):
    X = blobs(500) * [1e-5, 1e5]
    model = DSMixture(shrinkage=0, h=h).fit(pd.DataFrame(X, columns=["a", "b"]))
    (aa, ab), (_, bb) = model.covariances_[0]
    summary = model.summary()
    assert summary.names.tolist() == [
        "mean[0, a]",
        "mean[0, b]",
        "variance[0, a]",
        "covariance[0, a, b]",
        "variance[0, b]",
    ]
    assert_allclose(summary.estimate, [*X.mean(axis=0), aa, ab, bb])
    variances = np.array([aa, bb, 2 * aa**2, aa * bb + ab**2, 2 * bb**2]) / 500
    assert_allclose(summary.std_error, variances**0.5, rtol=0.02)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("h", [0.01, 1.0])
def test_errors_match_the_spread_over_repeated_samples(covariance_type, h):
    rng = np.random.default_rng(0)
    settings = {"covariance_type": covariance_type, "h": h, "kernel_scale": 1.0}
    truth = DSMixture(2, **settings).fit(blobs(1500, gap=6))
    estimates = []
    for _ in range(150):
        X = truth.set_params(random_state=rng).sample(1500)[0]
        fit = DSMixture(2, means_init=truth.means_, **settings).fit(X)
        estimates.append(fit._layout.values(fit._mixture))
    ratios = np.std(estimates, axis=0) / truth.summary().std_error
    # The sd of 150 estimates has a relative error of 6%.
    assert np.abs(ratios - 1).max() < 0.2
    assert abs(ratios.mean() - 1) < 0.08


def test_thesis_model_has_two_parameters_with_the_spread_of_its_tables():
    fixed = {"weights": [0.5, 0.5], "means": {0: 0.0}, "covariances": {0: 1.0}}
    rng = np.random.default_rng(0)
    X = rng.normal(2.0 * rng.integers(2, size=(500_000, 1)))
    summary = DSMixture(2, fixed=fixed, h=0.1, kernel_scale=1.0).fit(X).summary()
    assert summary.names.tolist() == ["mean[1, x0]", "variance[1, x0]"]
    # Seo (2007), Tables 6.1 and 6.2, at n = 500.
    assert_allclose(summary.std_error * 1000**0.5, [0.0897, 0.1330], rtol=0.05)


def test_too_many_parameters_are_refused():
    with pytest.raises(ValueError, match="3,000 parameters"):
        DSMixture().fit(np.random.default_rng(0).normal(size=(500, 80))).summary()

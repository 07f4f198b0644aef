import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit, logit
from scipy.stats import norm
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


def test_intervals_on_a_ridge_are_those_of_the_profile_likelihood():
    rng = np.random.default_rng(2)
    second = rng.random(400) < 0.3
    model = DSMixture(2, h=0).fit(rng.normal(3.5 * second, np.where(second, 1, 2))[:, None])
    table = model.summary().to_frame()
    grid = np.linspace(-12, 14, 600)
    density = np.exp(model.score_samples(grid[:, None]))

    def deviance(weight):
        def loss(free):
            parts = norm.pdf(grid[:, None], free[:2], np.exp(free[2:])) @ [weight, 1 - weight]
            return 2 * 400 * np.average(np.log(density / parts), weights=density)

        return minimize(loss, np.r_[model.means_[:, 0], np.log(model.covariances_.ravel()) / 2]).fun

    estimate, error, lower, upper = table.iloc[0][["estimate", "std_error", "lower", "upper"]]
    wald = expit(logit(estimate) + np.array([-1.96, 1.96]) * error / estimate / (1 - estimate))
    # Wald's interval stops short on one side, and the walk goes on to the likelihood ratio's end.
    assert min(map(deviance, wald)) < 3
    assert [deviance(lower), deviance(upper)] == pytest.approx([3.84, 3.84], abs=0.25)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_overlap_leaves_every_interval_about_its_estimate_and_in_range(covariance_type):
    X = np.c_[blobs(120, 2, 3, gap=1.5), np.ones(120)]
    summary = DSMixture(3, covariance_type=covariance_type).fit(X).summary()
    assert ((summary.lower <= summary.estimate) & (summary.estimate <= summary.upper)).all()
    assert summary.lower[:3].min() >= 0
    assert summary.upper[:3].max() <= 1

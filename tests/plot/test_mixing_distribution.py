import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from skdsmle import DSDeconvolution, DSErrorsInVariables
from skdsmle.datasets import make_noisy_covariate
from skdsmle.plot import MixingDistributionDisplay


def test_the_three_curves_are_the_fit_and_two_empirical_distributions():
    noisy, true = make_noisy_covariate(100, return_true=True, random_state=0)
    X, counts = noisy[:, ::-1], np.arange(100) % 3
    model = DSDeconvolution(error_variance={1: 0.2}).fit(X)
    display = MixingDistributionDisplay.from_estimator(
        model, X, kind="cdf", true_values=true[:, 0], sample_weight=counts
    )
    x, atoms = display.line_.get_xdata()[:, None], model.support_[:, 1]
    assert np.isin(atoms, x).all()
    assert display.line_.get_drawstyle() == "steps-post"
    assert_allclose(display.line_.get_ydata(), model.cdf(x[:, 0], 1))
    assert_allclose(display.observed_.get_ydata(), (X[:, 1].repeat(counts) <= x).mean(axis=1))
    assert_allclose(display.true_.get_ydata(), (true[:, 0] <= x).mean(axis=1))
    with pytest.raises(ValueError, match="true_values"):
        MixingDistributionDisplay.from_estimator(model, true_values=true)


def test_a_regression_on_replicates_shows_the_true_law_and_the_averages():
    rng = np.random.default_rng(0)
    true = rng.normal(size=1000)
    X = pd.DataFrame(true[:, None] + rng.normal(size=(1000, 2)), columns=["a", "b"])
    X.loc[::3, "a"] = np.nan
    model = DSErrorsInVariables(replicates={"level": ["a", "b"]}).fit(X, rng.normal(true))
    display = MixingDistributionDisplay.from_estimator(model, X, column="level")
    x, fitted = display.line_.get_data()
    assert_allclose(fitted, norm.cdf(x), atol=0.04)
    averages = X.mean(axis=1).to_numpy()
    assert_allclose(display.observed_.get_ydata(), (averages <= x[:, None]).mean(axis=1))
    assert display.ax_.get_xlabel() == "level"
    assert MixingDistributionDisplay.from_estimator(model).observed_ is None


def test_a_deconvolution_shows_its_density_beside_histograms():
    rng = np.random.default_rng(0)
    true = rng.gamma(3, size=2000)
    X = rng.normal(true)[:, None]
    model = DSDeconvolution(error_variance=1).fit(X)
    display = MixingDistributionDisplay.from_estimator(model, X, true_values=true)
    x, fitted = display.line_.get_data()
    assert display.ax_.get_ylabel() == "density"
    assert_allclose(fitted, model.pdf(x), atol=1e-3)
    for line, values in [(display.observed_, X), (display.true_, true)]:
        shares = line.get_ydata() * (x[1] - x[0])
        assert_allclose([shares.sum(), shares[x < 2].sum()], [1, (values < 2).mean()], atol=0.02)
    with pytest.raises(ValueError, match="kind"):
        MixingDistributionDisplay.from_estimator(model, kind="pdf")


def test_a_spike_keeps_its_mass_and_leaves_room_for_the_histogram():
    X = np.random.default_rng(0).normal(np.tile([-3, 3], 5000))[:, None]
    model = DSDeconvolution(error_variance=1.1).fit(X)
    display = MixingDistributionDisplay.from_estimator(model, X)
    assert_allclose(np.trapezoid(display.fitted, display.grid), 1, atol=1e-3)
    assert display.ax_.get_ylim()[1] < display.fitted.max() / 2

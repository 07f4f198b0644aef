import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from skdsmle import DSMixture
from skdsmle.datasets import make_normal_mixture
from skdsmle.plot import LikelihoodSurfaceDisplay

FIXED = {"weights": [0.5, 0.5], "means": {0: 0.0}, "covariances": {0: 1.0}}
MEANS, VARIANCES = [-1.0, 0.5, 2.0], [1e-3, 0.3]


def fit(n_samples):
    X = make_normal_mixture(n_samples, random_state=0)
    return DSMixture(2, fixed=FIXED, h=0.025, kernel_scale=1.0).fit(X), X


def slow_objective(X, mean, variance, h):
    shifts = np.linspace(-6, 6, 121)
    points = X + np.sqrt(h) * shifts
    densities = norm.pdf(points, 0, np.sqrt(1 + h)) + norm.pdf(points, mean, np.sqrt(variance + h))
    return np.average(np.log(densities / 2).mean(axis=0), weights=norm.pdf(shifts))


@pytest.mark.parametrize("n_samples", [100, 2500])
@pytest.mark.parametrize("h", [0, 0.025])
def test_values_are_the_thesis_objective(n_samples, h):
    model, X = fit(n_samples)
    display = LikelihoodSurfaceDisplay.from_estimator(
        model, X, smoothed=h > 0, means=MEANS, variances=VARIANCES
    )
    expected = [[slow_objective(X, mean, variance, h) for mean in MEANS] for variance in VARIANCES]
    assert_allclose(display.values, expected, atol=1e-3)


def test_the_mark_is_on_the_summit():
    model, X = fit(100)
    display = LikelihoodSurfaceDisplay.from_estimator(model, X)
    row, column = np.unravel_index(display.values.argmax(), display.values.shape)
    assert_allclose(display.marker_.get_xydata(), [[display.means[column], display.variances[row]]])
    assert display.contours_.levels[-1] == pytest.approx(model.objective_, abs=1e-4)


def test_only_the_raw_surface_is_unbounded():
    model, X = fit(100)
    grid = {"means": X[:2, 0], "variances": [1e-200, 1e-100]}
    raw = LikelihoodSurfaceDisplay.from_estimator(model, X, smoothed=False, **grid).values
    assert_allclose(raw[0] - raw[1], np.log(1e50) / 100)
    smoothed = LikelihoodSurfaceDisplay.from_estimator(model, X, **grid).values
    assert_allclose(smoothed[0], smoothed[1])


def test_weights_are_repeats():
    (model, X), counts = fit(30), np.arange(30) % 3
    grid = {"means": MEANS, "variances": VARIANCES}
    assert_allclose(
        LikelihoodSurfaceDisplay.from_estimator(model, X, sample_weight=counts, **grid).values,
        LikelihoodSurfaceDisplay.from_estimator(model, X.repeat(counts, axis=0), **grid).values,
    )


@pytest.mark.parametrize("bad", [{"component": 2}, {"variances": [0, 1]}, {"means": [1]}])
def test_bad_arguments_are_named(bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))} must"):
        LikelihoodSurfaceDisplay.from_estimator(*fit(30), **bad)


def test_two_columns_are_refused():
    X = np.random.default_rng(0).normal(size=(50, 2))
    with pytest.raises(ValueError, match="one column"):
        LikelihoodSurfaceDisplay.from_estimator(DSMixture().fit(X), X)

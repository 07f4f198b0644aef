import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from skdsmle import DSMinDisparity
from skdsmle.plot import RobustFitDisplay


def test_planted_outliers_are_marked_outside_the_ellipse():
    clean = np.random.default_rng(0).multivariate_normal([1, 2], [[1, 0.8], [0.8, 1]], 200)
    planted = np.array([[5.0, -3], [-4, 6], [8, -2]])
    X = np.r_[clean, planted, [[1, 1e6]]]
    model = DSMinDisparity().fit(X)
    display = RobustFitDisplay.from_estimator(model, X, threshold=0.01)
    assert_array_equal(display.doubted_.get_xydata(), planted)
    assert_array_equal(display.data_.get_offsets(), clean)
    assert_allclose(model.mahalanobis(display.line_.get_xydata()), stats.chi2(2).ppf(0.975))
    ((x, y),) = display.pinned_.get_xydata()
    assert x == 1
    assert 6 < y < display.ax_.get_ylim()[1] < 10


def test_a_far_row_is_counted_but_does_not_squash_the_density():
    X = np.r_[np.random.default_rng(0).gamma(3, 2, 399), 1e4][:, None]
    model = DSMinDisparity("gamma").fit(X)
    display = RobustFitDisplay.from_estimator(model, X)
    x, density = display.line_.get_data()
    assert_allclose(density, stats.gamma.pdf(x, model.params_["a"], scale=model.params_["scale"]))
    heights, edges, _ = display.data_.get_data()
    assert heights @ np.diff(edges) == pytest.approx(399 / 400)
    assert display.ax_.get_xlim()[1] < 50
    assert display.pinned_.get_label() == "beyond the axes (1)"


def test_counts_get_a_bar_and_a_probability_each():
    counts = np.random.default_rng(0).poisson([1, 4], (300, 2))
    model = DSMinDisparity("poisson").fit(counts)
    display = RobustFitDisplay.from_estimator(model, counts, columns=1)
    x, chances = display.line_.get_data()
    assert_array_equal(x, np.arange(len(x)))
    assert_allclose(chances, stats.poisson.pmf(x, model.params_["mu"][1]))
    assert_allclose(display.data_.get_data().values, np.bincount(counts[:, 1]) / 300)
    with pytest.raises(ValueError, match="each column alone"):
        RobustFitDisplay.from_estimator(model, counts, columns=[0, 1])
    with pytest.raises(ValueError, match="the 300 rows of the fit"):
        RobustFitDisplay.from_estimator(model, counts[:10])

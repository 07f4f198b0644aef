import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import sem
from sklearn.model_selection import GridSearchCV, KFold

from skdsmle import BandwidthSearch, DSDeconvolution, DSMixture, log_score, spectral_dof
from skdsmle.datasets import make_noisy_covariate, make_normal_mixture
from skdsmle.plot import BandwidthSearchDisplay

X = make_normal_mixture(150, mean=4, random_state=0)


def test_the_curve_and_its_band_are_those_of_a_grid_search():
    folds = KFold(3)
    scoring = {"other": lambda estimator, X: -estimator.h, "log": log_score}
    search = BandwidthSearch(
        DSMixture(2), h_grid=[0.3, 0, 0.1], cv=folds, scoring=scoring, refit="log"
    )
    display = BandwidthSearchDisplay.from_estimator(search.fit(X))
    peer = GridSearchCV(DSMixture(2), {"h": [0, 0.1, 0.3]}, cv=folds).fit(X)
    expected = np.c_[[0, 0.1, 0.3], peer.cv_results_["mean_test_score"]]
    assert_allclose(display.lines_[0].get_xydata(), expected, atol=1e-4)
    scores = np.array([peer.cv_results_[f"split{fold}_test_score"] for fold in range(3)])
    assert_allclose(display.std_errors, sem(scores - scores[:, [peer.best_index_]]), atol=1e-4)
    assert display.best_.get_xdata()[0] == peer.best_params_["h"]
    assert display.ax_.get_ylabel() == "held-out log"


def test_the_shading_and_the_top_ticks_follow_the_degrees_of_freedom():
    grid = np.geomspace(1e-4, 10, 16)
    search = BandwidthSearch(DSMixture(2), criterion="sdof", h_grid=grid).fit(X)
    display = BandwidthSearchDisplay.from_estimator(search)
    display.figure_.canvas.draw()
    ends = display.range_.get_bbox().intervalx
    assert_allclose([spectral_dof(X, h) for h in ends], [150 / 5, 5], rtol=0.02)
    labels = display.ax_.get_xticklabels(minor=True)
    assert len(labels) > 5
    for label in labels:
        expected = spectral_dof(X, label.get_position()[0])
        assert float(label.get_text().split()[-1]) == pytest.approx(expected, rel=0.05)


def test_there_is_no_shading_outside_the_range_or_without_n():
    wide = BandwidthSearch(DSMixture(), h_grid=[5, 10], cv=2).fit(X)
    assert BandwidthSearchDisplay.from_estimator(wide).range_ is None
    bare = BandwidthSearch(DSMixture(), criterion="sdof", refit=False).fit(X)
    assert BandwidthSearchDisplay.from_estimator(bare).range_ is None
    assert BandwidthSearchDisplay.from_estimator(bare, n_samples=150).range_ is not None


def test_variance_matching_shows_the_signed_gap():
    noisy = make_noisy_covariate(100, random_state=0)
    model = DSDeconvolution(error_variance={0: 0.2}, kernel_scale="covariance")
    search = BandwidthSearch(model, criterion="variance_matching", h_grid=[0.2, 0.1]).fit(noisy)
    h, gaps = BandwidthSearchDisplay.from_estimator(search).lines_[0].get_data()
    assert_array_equal(h[[0, -1]], [0.1, 0.2])
    expected = [model.set_params(h=value).fit(noisy).variance_gap_ for value in h]
    assert_allclose(gaps, expected, atol=1e-3)

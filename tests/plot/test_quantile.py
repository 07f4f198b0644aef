import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from skdsmle import DSMinDisparity
from skdsmle.plot import QuantileDisplay

VALUES = np.sort(np.random.default_rng(0).gamma(3, 2, 99))


def test_rows_stand_at_their_ranks_inside_the_band_and_a_far_one_is_pinned():
    X = np.r_[VALUES, 1e6][:, None]
    model = DSMinDisparity("gamma").fit(X)
    display = QuantileDisplay.from_estimator(model, X)
    across, up = display.data_.get_data()
    assert_allclose([across, up], [model.to_scipy().ppf(np.arange(1, 100) / 100), VALUES])
    lower, upper = (np.interp(across, display.grid, end) for end in [display.lower, display.upper])
    assert ((lower < up) & (up < upper)).mean() > 0.9
    assert upper[49] - lower[49] < 2
    assert VALUES[-1] < display.doubted_.get_ydata()[0] < display.ax_.get_ylim()[1] < 100


def test_return_levels_of_censored_rows_follow_kaplan_and_meier():
    is_exact = np.arange(99) % 3 > 0
    X = np.c_[VALUES, is_exact]
    model = DSMinDisparity("gamma", observed_column=1).fit(X)
    display = QuantileDisplay.from_estimator(model, X, kind="return_level")
    curve = stats.ecdf(stats.CensoredData.right_censored(VALUES, ~is_exact)).sf
    assert_allclose(1 / display.positions, curve.evaluate(VALUES[is_exact]), atol=0.03)
    table = model.quantile(1 - 1 / display.grid)
    assert_allclose([display.fitted, display.upper], [table.estimate, table.upper])

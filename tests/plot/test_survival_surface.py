import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skdsmle import DSBivariateSurvival
from skdsmle.datasets import make_censored_pairs
from skdsmle.plot import SurvivalSurfaceDisplay


def test_contours_are_those_of_independent_exponentials():
    times = np.random.default_rng(0).exponential([1, 5], (3000, 2))
    model = DSBivariateSurvival().fit(times, np.ones_like(times))
    display = SurvivalSurfaceDisplay.from_estimator(model, limits=[3, 10])
    contours = display.contours_
    assert len(contours.get_paths()) == 20
    for low, band in zip(contours.levels, contours.get_paths(), strict=False):
        assert_allclose(np.exp(-band.vertices @ [1, 1 / 5]), low + 0.025, atol=0.025 + 0.03)
    assert (display.ax_.get_xlim(), display.ax_.get_ylim()) == ((0, 3), (0, 10))
    with pytest.raises(ValueError, match="limits must"):
        SurvivalSurfaceDisplay.from_estimator(model, limits=[1, np.inf])


def test_marks_point_to_where_the_events_may_lie():
    times, events = make_censored_pairs(100, random_state=0)
    model = DSBivariateSurvival().fit(times, events)
    display = SurvivalSurfaceDisplay.from_estimator(model, times, events)
    marks = {line.get_marker(): line.get_xydata() for line in display.data_}
    assert_array_equal(marks["o"], times[events.all(axis=1)])
    assert_array_equal(marks[">"], times[~events[:, 0] & events[:, 1]])
    assert_array_equal(marks["^"], times[events[:, 0] & ~events[:, 1]])
    assert (times < [display.ax_.get_xlim()[1], display.ax_.get_ylim()[1]]).all()

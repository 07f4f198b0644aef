import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from skdsmle.distributions.kaplan_meier import KaplanMeier


@given(st.integers(0, 999))
def test_tied_and_weighted_rows_give_scipys_curve_for_the_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    times, events, counts = rng.integers(8, size=30), rng.random(30) < 0.6, rng.integers(4, size=30)
    levels, places = np.unique(times, return_inverse=True)
    repeated = stats.CensoredData.right_censored(times.repeat(counts), ~events.repeat(counts))
    expected = stats.ecdf(repeated).sf.evaluate(levels)
    assert_allclose(KaplanMeier.of(places, events, counts).survival, np.r_[1, expected], atol=1e-14)

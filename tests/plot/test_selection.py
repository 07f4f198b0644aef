import pytest
from numpy.testing import assert_allclose
from slow_twins import blobs

from skdsmle import DSMixture
from skdsmle.plot import SelectionDisplay

X = blobs(200, gap=6)


def test_the_curve_is_the_criterion_over_its_least():
    model = DSMixture(range(1, 4), shrinkage=0).fit(X)
    display = SelectionDisplay.from_estimator(model)
    bics = [DSMixture(count, shrinkage=0).fit(X).bic(X) for count in [1, 2]]
    assert_allclose(display.line_.get_xydata()[:2], [[1, bics[0] - bics[1]], [2, 0]], atol=0.01)
    assert display.best_.get_xdata()[0] == 2
    assert display.ax_.get_ylabel().startswith("BIC")


def test_a_mixture_that_chose_nothing_is_refused():
    with pytest.raises(ValueError, match="did not choose"):
        SelectionDisplay.from_estimator(DSMixture(2).fit(X))

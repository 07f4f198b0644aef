import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from skdsmle import Summary
from skdsmle.inference.sandwich import sandwich


def table(names=("a", "b", "c"), alpha=0.1):
    ranges = ["real", "positive", "proportion"]
    estimate = np.array([-1, 0.5, 0.5])
    return Summary.from_covariance("fit", names, estimate, np.eye(3) / 4, ranges, alpha)


def test_intervals_are_wald_intervals_that_stay_in_range():
    summary, z = table(), norm.ppf(0.95)
    assert_allclose(summary.lower, [-1 - z / 2, np.exp(-z) / 2, 1 / (1 + np.exp(2 * z))])
    assert_allclose(summary.upper, [-1 + z / 2, np.exp(z) / 2, 1 / (1 + np.exp(-2 * z))])
    assert_allclose(summary.p_value, 2 * norm.sf([2, 1, 1]))
    assert summary.to_frame().loc["b", "std_error"] == 0.5
    assert "90% intervals" in str(summary)


def test_names_stay_text_in_html():
    html = table(["<script>alert(1)</script>", "a&b", "c"])._repr_html_()
    assert "<script>" not in html
    assert "&lt;script&gt;" in html


@pytest.mark.parametrize("alpha", [0, 95, "0.05"])
def test_a_bad_level_is_refused(alpha):
    with pytest.raises(ValueError, match="alpha"):
        table(alpha=alpha)


def test_sandwich_is_free_of_units_and_marks_what_is_not_identified():
    bread = np.array([[1e-20, 0, 0], [0, 1, 1], [0, 1, 1]])
    assert_allclose(np.diag(sandwich(bread, 2 * bread, 10)), [2e19, np.inf, np.inf])

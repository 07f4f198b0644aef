import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

from skdsmle.measurement_error.regression.families import FAMILIES

quick = settings(max_examples=40)
DISTRIBUTIONS = {
    "logistic": lambda predictor: stats.bernoulli(expit(predictor)),
    "poisson": lambda predictor: stats.poisson(np.exp(predictor)),
}


def arrays(*numbers):
    return (np.array([number], dtype=float) for number in numbers)


@quick
@given(
    st.sampled_from(list(DISTRIBUTIONS)),
    st.floats(-4, 6),
    st.floats(1e-3, 1.5),
    st.floats(0.01, 0.99),
)
def test_marginals_match_a_fine_integral(family, mean, variance, level):
    y, points = DISTRIBUTIONS[family](mean).ppf(level), np.linspace(-9, 9, 4001)

    def slow(centre):
        terms = DISTRIBUTIONS[family](centre + np.sqrt(variance) * points).pmf(y) * stats.norm.pdf(
            points
        )
        return np.log(np.trapezoid(terms, points))

    below, at, above = (slow(mean + step) for step in [-1e-3, 0, 1e-3])
    expected = at, (above - below) / 2e-3, (above - 2 * at + below) / 1e-6
    found = np.ravel(FAMILIES[family].marginal(*arrays(y, mean, variance)))
    assert_allclose(found, expected, rtol=0.02, atol=5e-3)


@pytest.mark.parametrize("variance", [2.1, 25, 400])
@pytest.mark.parametrize("mean", [-12, -3, 0.5, 6])
def test_the_logistic_integral_holds_for_a_wide_predictor(mean, variance):
    points = np.linspace(-9, 9, 20_001)
    slow = np.trapezoid(expit(mean + variance**0.5 * points) * stats.norm.pdf(points), points)
    assert_allclose(FAMILIES["logistic"].expectation(*arrays(mean, variance)), slow, rtol=1e-3)


RESPONSES = {  # values of y and their chances, given its mean
    "gaussian": lambda mean: ([mean - 1, mean + 9], [0.9, 0.1]),
    "poisson": lambda mean: ([0, 5 * mean], [0.8, 0.2]),
    "logistic": lambda mean: ([0, 1], [1 - mean, mean]),
}


@quick
@given(
    st.sampled_from(list(FAMILIES)),
    st.floats(-2, 2),
    st.floats(-1.5, 1.5),
    st.floats(0, 1),
    st.floats(0, 0.5),
)
def test_corrected_terms_have_the_mean_zero_at_any_true_value(name, true, slope, variance, power):
    family, (errors, weights) = FAMILIES[name], np.polynomial.hermite_e.hermegauss(80)
    values, chances = RESPONSES[name](family.mean(np.float64(slope * true)))
    y, noisy = np.meshgrid(np.array(values, dtype=float), true + errors * variance**0.5)
    chances = np.outer(weights / weights.sum(), chances)
    power = min(power, family.most_power)
    residuals, on_errors = family.corrected(y, slope * noisy, slope**2 * variance + 0 * y, power)
    for terms in [residuals, residuals * noisy + on_errors * variance * slope]:
        assert abs((chances * terms).sum()) < 1e-6

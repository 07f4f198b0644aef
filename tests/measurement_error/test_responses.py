import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, gammaln, softmax

from skdsmle.measurement_error.responses import RESPONSES

quick = settings(max_examples=40)
LAWS = {
    "logistic": lambda predictor: stats.bernoulli(expit(predictor)),
    "poisson": lambda predictor: stats.poisson(np.exp(predictor)),
}


def arrays(*numbers):
    return (np.array([number], dtype=float) for number in numbers)


@quick
@given(st.sampled_from(list(LAWS)), st.floats(-4, 6), st.floats(1e-3, 1.5), st.floats(0.01, 0.99))
def test_marginals_match_a_fine_integral(family, mean, variance, level):
    y, points = LAWS[family](mean).ppf(level), np.linspace(-9, 9, 4001)

    def slow(centre):
        terms = LAWS[family](centre + np.sqrt(variance) * points).pmf(y) * stats.norm.pdf(points)
        return np.log(np.trapezoid(terms, points))

    below, at, above = (slow(mean + step) for step in [-1e-3, 0, 1e-3])
    expected = at, (above - below) / 2e-3, (above - 2 * at + below) / 1e-6
    found = np.ravel(RESPONSES[family].marginal(*arrays(y, mean, variance)))
    assert_allclose(found, expected, rtol=0.02, atol=5e-3)


@quick
@given(st.integers(0, 40) | st.integers(0, 3000), st.floats(-1, 1), st.floats(0, 1))
@example(2, 0.0, 0.0)
@example(6, 0.0, 0.0)
def test_the_poisson_residual_matches_the_whole_sum(y, miss, variance):
    predictor, counts = np.log(y + 1) + miss, np.arange(12_000)
    logs = counts * (predictor + y * variance) - counts**2 * variance / 2 - gammaln(counts + 1)
    found = RESPONSES["poisson"].residual(*arrays(y, predictor, variance))
    mean = softmax(logs) @ counts
    expected = y - mean, softmax(logs) @ (counts - mean) ** 2
    assert_allclose(np.ravel(found), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("family", list(LAWS))
def test_residuals_are_orthogonal_to_the_sufficient_statistic_at_a_fixed_true_value(family):
    true, slope, error_variance = 0.7, 1.2, 0.6
    errors, weights = np.polynomial.hermite_e.hermegauss(60)
    y, noisy = np.meshgrid(np.arange(2.0 if family == "logistic" else 40), true + errors * 0.6**0.5)
    chances = (LAWS[family](slope * true).pmf(y) * weights[:, None] / weights.sum()).ravel()
    variance = np.array([slope**2 * error_variance])
    residuals = RESPONSES[family].residual(y.ravel(), slope * noisy.ravel(), variance).value
    statistic = (noisy + slope * error_variance * y).ravel()
    assert_allclose(chances * residuals @ np.vander(statistic, 3), 0, atol=1e-4)
    assert abs(chances * residuals @ noisy.ravel()) > 0.05

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kstest, norm
from sklearn.linear_model import LinearRegression, LogisticRegression

from skdsmle import datasets


def test_mixtures_follow_their_distribution_functions():
    X = datasets.make_normal_mixture(20_000, variance=0.1, random_state=0)
    assert kstest(X[:, 0], lambda x: (norm.cdf(x) + norm.cdf(x, 2, 0.1**0.5)) / 2).pvalue > 0.01
    X = datasets.make_contaminated_normal(20_000, contamination=0.3, random_state=0)
    assert kstest(X[:, 0], lambda x: 0.7 * norm.cdf(x) + 0.3 * norm.cdf(x, 0, 5)).pvalue > 0.01


def test_noisy_designs_have_the_stated_coefficients():
    noisy, y, true = datasets.make_noisy_regression(
        50_000, error_variance=0.5, return_true=True, random_state=0
    )
    line = LinearRegression().fit(true, y)
    assert_allclose(
        [line.intercept_, *line.coef_, np.std(y - line.predict(true))], [1, 2, 4, 1], atol=0.02
    )
    assert_allclose(np.var(noisy - true, axis=0), [0.5, 0], atol=0.01)
    assert_allclose(LogisticRegression().fit(true[:, 1:], true[:, 0] == -2).coef_, 1, atol=0.03)
    assert_array_equal(
        datasets.make_noisy_covariate(50_000, error_variance=0.5, random_state=0), noisy
    )


@pytest.mark.parametrize(
    "settings", [{"n_samples": 0}, {"contamination": 2}, {"outlier_variance": -1}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        datasets.make_contaminated_normal(**settings)

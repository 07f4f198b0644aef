"""Deming's and York's lines, correlated errors, limits, and intervals for y and its scatter."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import minimize
from sklearn.preprocessing import PolynomialFeatures

from skdsmle import DSErrorsInVariables, DSErrorsInVariablesClassifier, log_score

BY_ROW = {"error_std_columns": {0: 1}, "y_error_std_column": 2}
ROUGH_G = {"n_atoms": 1, "tol": 100}  # which is quick, where the coefficients do not rest on G
CORRELATED = BY_ROW | {"y_error_correlation_columns": {0: 3}}


@given(st.integers(0, 1000), st.floats(0.05, 20))
def test_deming_has_its_closed_form(seed, ratio):
    rng = np.random.default_rng(seed)
    true = rng.gamma(3, size=25)
    w, y = rng.normal(true, 0.5), rng.normal(1 - 2 * true, 0.5 * ratio**0.5)
    (ww, wy), (_, yy) = np.cov(w, y)
    slope = (yy - ratio * ww + np.hypot(yy - ratio * ww, 2 * ratio**0.5 * wy)) / (2 * wy)
    model = DSErrorsInVariables(error_ratio={0: ratio}).fit(w[:, None], y)
    assert_allclose(
        [model.intercept_, *model.coef_], [y.mean() - slope * w.mean(), slope], rtol=1e-6
    )
    squares = np.sum((y - model.predict(w[:, None], exact=True)) ** 2) / 23
    assert_allclose(model.residual_variance_, squares * ratio / (ratio + slope**2), rtol=1e-6)


def test_york_on_pearsons_data():
    """With York's weights. The line is 5.4799 - 0.4805 x."""
    x = [0, 0.9, 1.8, 2.6, 3.3, 4.4, 5.2, 6.1, 6.5, 7.4]
    y = [5.9, 5.4, 4.4, 4.6, 3.5, 3.7, 2.8, 2.8, 2.4, 1.5]
    weights = [
        [1000, 1000, 500, 800, 200, 80, 60, 20, 1.8, 1],
        [1, 1.8, 4, 8, 20, 20, 70, 70, 100, 500],
    ]
    model = DSErrorsInVariables(residual_variance=0, **BY_ROW)
    model.fit(np.c_[x, np.power(weights, -0.5).T], y)
    assert_allclose([model.intercept_, *model.coef_], [5.4799, -0.4805], atol=1e-4)


def york(w, w_sds, y_sds, rho, y):
    def misfit(line):
        variances = y_sds**2 + line[1] ** 2 * w_sds**2 - 2 * line[1] * rho * w_sds * y_sds
        return np.sum((y - line[0] - line[1] * w) ** 2 / variances)

    return minimize(misfit, np.polyfit(w, y, 1)[::-1], method="Nelder-Mead", tol=1e-10).x


def test_hoggs_rows_use_their_correlations(public_data):
    table = public_data("hogg2010.csv")[["x", "sigma_x", "sigma_y", "rho_xy", "y"]].to_numpy()[4:]
    exact = DSErrorsInVariables(residual_variance=0, **CORRELATED).fit(table[:, :4], table[:, 4])
    assert_allclose(exact.summary().estimate, york(*table.T), rtol=1e-6)
    model = DSErrorsInVariables(**CORRELATED).fit(table[:, :4], table[:, 4])
    assert model.coef_[0] == pytest.approx(exact.coef_[0], abs=0.02)
    assert abs(model.coef_[0] - 2.3) > 0.07  # the slope without them
    lower, upper = model.residual_variance_interval()
    assert lower == model.residual_variance_ == 0 < upper < 40**2


def test_correlated_errors_bias_neither_the_slope_nor_the_density():
    rng = np.random.default_rng(0)
    true, shared, own = rng.normal(size=(3, 5000))
    (w_sds, y_sds), rho = rng.uniform(0.4, 1, (2, 5000)), rng.uniform(0.3, 0.9, 5000)
    X = np.c_[true + w_sds * shared, w_sds, y_sds, rho]
    y = rng.normal(-true, 0.5) + y_sds * (rho * shared + np.sqrt(1 - rho**2) * own)
    model = DSErrorsInVariables(**CORRELATED).fit(X, y)
    assert_allclose([*model.coef_, model.residual_variance_], [-1, 0.25], atol=0.05)
    assert DSErrorsInVariables(**BY_ROW).fit(X[:, :3], y).coef_[0] > -0.75
    covariance, variance = rho * w_sds * y_sds - 1, 1 + w_sds**2
    given_w = stats.norm(
        covariance / variance * X[:, 0], np.sqrt(1.25 + y_sds**2 - covariance**2 / variance)
    )
    assert log_score(model, X, y) == pytest.approx(given_w.logpdf(y).mean(), abs=0.003)


@pytest.mark.parametrize(("censored", "side"), [("right", 1), ("left", -1)])
def test_without_error_limits_give_the_tobit_fit(censored, side):
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    y = rng.normal(x)
    is_exact = side * y < 0.2
    y[~is_exact] = side * 0.2

    def log_likelihoods(line):
        standard = (y - line[0] - line[1] * x) / line[2]
        return np.where(
            is_exact,
            stats.norm.logpdf(standard) - np.log(line[2]),
            stats.norm.logsf(side * standard),
        )

    tobit = minimize(
        lambda line: -log_likelihoods(line).sum(), [0, 1, 1], method="Nelder-Mead", tol=1e-9
    ).x
    model = DSErrorsInVariables(error_variance={0: 0}, y_observed_column=1, y_censored=censored)
    model.fit(X := np.c_[x, is_exact], y)
    assert_allclose(
        [model.intercept_, *model.coef_, model.residual_variance_**0.5], tobit, atol=1e-3
    )
    assert_allclose(model.log_likelihoods(X, y), log_likelihoods(tobit), atol=0.01)
    assert model.score(X, y) > 1 - np.var(y - model.predict(X)) / np.var(y)


def test_limits_with_a_noisy_skewed_covariate():
    rng = np.random.default_rng(0)
    true = rng.gamma(2, 0.7, 8000)
    y = rng.normal(true, 0.5)
    model = DSErrorsInVariables(error_variance={0: 0.5}, y_observed_column=1, y_censored="left")
    summary = model.fit(np.c_[rng.normal(true, 0.5**0.5), y > 1], np.maximum(y, 1)).summary()
    assert abs(summary.estimate[1] - 1) < 3 * summary.std_error[1] < 0.06
    lower, upper = model.residual_variance_interval(0.001)
    assert 0.1 < lower < 0.25 < upper < 0.4


def test_a_level_that_has_only_limits_is_refused():
    rng = np.random.default_rng(0)
    true, is_faint = rng.normal(size=100), np.arange(100) < 10
    X = np.c_[rng.normal(true, 0.5), is_faint, ~is_faint]
    with pytest.raises(ValueError, match=r"slopes of \['x1'\], as when a level has only limits"):
        DSErrorsInVariables(error_variance={0: 0.25}, y_observed_column=2).fit(X, rng.normal(true))


def test_a_few_residuals_that_are_alike_do_not_show_the_errors_to_be_too_large():
    """Their variance is 0.6 of the stated one, which is common among 12 normal rows."""
    x = np.arange(12.0)
    X, y = np.c_[x, np.full(12, 0.01), np.ones(12)], x + 0.7 * np.tile([1, -1, -1, 1], 3)
    assert DSErrorsInVariables(**BY_ROW).fit(X, y).residual_variance_ == 0
    with pytest.warns(UserWarning, match="closer to the fit"):
        DSErrorsInVariables(**BY_ROW).fit(X, y, sample_weight=np.full(12, 30))


def test_without_error_the_scatters_interval_is_the_chi_squares():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 1))
    model = DSErrorsInVariables(error_variance={0: 0}).fit(x, x[:, 0] + rng.uniform(-1, 1, 400))
    expected = model.residual_variance_ * 398 / stats.chi2.isf([0.05, 0.95], 398)
    assert_allclose(model.residual_variance_interval(0.1), expected, rtol=1e-3)


@pytest.mark.parametrize("variance", [0, 0.03])
def test_the_scatters_interval_covers_at_and_near_zero(variance):
    rng, model, ends = np.random.default_rng(0), DSErrorsInVariables(**BY_ROW, **ROUGH_G), []
    for true in rng.normal(size=(100, 40)):
        sds = rng.uniform(0.1, 0.4, (2, 40))
        y = rng.normal(true, np.sqrt(sds[1] ** 2 + variance))
        ends.append(
            model.fit(np.c_[rng.normal(true, sds[0]), sds.T], y).residual_variance_interval()
        )
    lower, upper = np.transpose(ends)
    assert np.mean((lower <= variance) & (variance <= upper)) > 0.92
    assert 0.03 < upper.min() < np.median(upper) < 0.15


@pytest.mark.parametrize("basis", [None, PolynomialFeatures(include_bias=False)])
@pytest.mark.parametrize(
    ("family", "respond"),
    [
        ("gaussian", lambda x, rng: rng.normal(x)),
        ("gaussian", lambda x, rng: x + rng.lognormal(size=len(x))),
        ("poisson", lambda x, rng: rng.poisson(np.exp(2 + x / 2) * rng.gamma(2, 0.5, len(x)))),
        (
            "poisson",
            lambda x, rng: np.exp(x / 2) * rng.gamma(4, size=len(x)) * (rng.random(len(x)) < 0.7),
        ),
    ],
)
def test_intervals_for_a_new_y_cover(family, respond, basis):
    rng = np.random.default_rng(0)
    true = rng.gamma(4, 0.5, (8000, 1)) - 2
    X, y = rng.normal(true, 0.6), respond(true[:, 0], rng)
    model = DSErrorsInVariables(error_variance=0.36, family=family, basis=basis).fit(
        X[:3000], y[:3000]
    )
    for rows, exact, alpha in [(X, False, 0.05), (true, True, 0.05), (X, False, 0.2)]:
        lower, upper = model.predict_interval(rows[3000:], alpha, exact=exact)
        assert np.mean((y[3000:] < lower) | (y[3000:] > upper)) == pytest.approx(
            alpha, abs=0.025 if exact else 0.02
        )


def test_the_curves_interval_is_the_summarys_at_zero():
    rng = np.random.default_rng(0)
    true = rng.normal(size=300)
    model = DSErrorsInVariablesClassifier(error_variance=0.3).fit(
        rng.normal(true, 0.55)[:, None], rng.logistic(true) > 0
    )
    summary, ends = model.summary(0.1), model.predict_interval([[0.0]], 0.1, exact=True, mean=True)
    assert_allclose(np.ravel(ends), stats.logistic.cdf([summary.lower[0], summary.upper[0]]))
    lower, upper = model.predict_interval([[-2.0], [2]], mean=True)
    assert (
        (lower < (chances := model.predict_proba([[-2.0], [2]])[:, 1])) & (chances < upper)
    ).all()
    with pytest.raises(ValueError, match="mean=True"):
        model.predict_interval([[0.0]])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"error_ratio": {0: 1}, "family": "poisson"}, "error_ratio need family"),
        ({"error_ratio": {0: 0}}, "must be positive"),
        ({"error_ratio": {0: 1}, "error_variance": {1: 0.1}}, "error_ratio cannot be combined"),
        ({"error_ratio": {0: 1}, "residual_variance": 1}, "with residual_variance"),
        (
            CORRELATED | {"basis": PolynomialFeatures()},
            "basis cannot be combined with y_error_corr",
        ),
        (CORRELATED | {"y_error_std_column": None}, "needs y_error_std_column"),
        (BY_ROW | {"y_error_correlation_columns": {0: 4}}, "between -1 and 1"),
        (BY_ROW | {"y_error_correlation_columns": {4: 3}}, "not noisy"),
        (BY_ROW | {"y_observed_column": 3}, "must be true or 1"),
        (BY_ROW | {"y_observed_column": 5}, "nearly every y as a limit"),
        (BY_ROW | {"y_observed_column": 5, "refine": False}, "refine=False cannot"),
        (BY_ROW | {"y_censored": "left"}, "needs y_observed_column"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(settings, message):
    rng = np.random.default_rng(0)
    X = np.c_[
        rng.normal(size=60), rng.uniform(0.1, 0.3, (60, 3)), rng.normal(0, 2, 60), np.zeros(60)
    ]
    with pytest.raises(ValueError, match=message):
        DSErrorsInVariables(**settings).fit(X, rng.poisson(3, 60))

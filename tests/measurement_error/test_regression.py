import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import root
from scipy.special import expit
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures, SplineTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from skdsmle import (
    BandwidthSearch,
    DSErrorsInVariables,
    DSErrorsInVariablesClassifier,
    bootstrap,
    log_score,
    replicate,
)

FAMILIES = ["gaussian", "poisson", "logistic"]


def estimator(family, **settings):
    if family == "logistic":
        return DSErrorsInVariablesClassifier(**settings)
    return DSErrorsInVariables(family=family, **settings)


def respond(family, predictor, rng):
    if family == "logistic":
        return (rng.logistic(predictor) > 0).astype(int)
    return rng.poisson(np.exp(predictor)) if family == "poisson" else rng.normal(predictor, 0.5)


def sample(family, n_rows, rng):
    """The coefficients are 0.2, 0.8, -0.5 and 0.3, and the error variance 0.4."""
    exact = np.c_[rng.normal(size=n_rows), rng.integers(2, size=n_rows)]
    true = exact @ [0.5, 0.5] + rng.gamma(4, 0.4, n_rows) - 1.6
    y = respond(family, 0.2 + np.c_[true, exact] @ [0.8, -0.5, 0.3], rng)
    return np.c_[rng.normal(true, 0.4**0.5), exact], y


def assert_covers(model, truth, first=1):
    summary = model.summary()
    errors = (summary.estimate[first:] - truth) / summary.std_error[first:]
    assert np.abs(errors).max() < 3.3, summary


@pytest.mark.filterwarnings("ignore:y lies closer")
@parametrize_with_checks(
    [estimator(family, reliability={0: 0.95}) for family in FAMILIES],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "its data have more columns than rows"
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


class TestCasesThatTripThePeers:
    @pytest.fixture(autouse=True)
    def _generator(self):
        self.rng = np.random.default_rng(0)

    def normal(self, sd):
        return self.rng.normal(0, sd, 2000)

    def test_correlated_errors(self):
        first, covariance = self.normal(1), [[0.5, 0.25], [0.25, 0.5]]
        true = np.c_[first, 0.6 * first + self.normal(0.8)]
        X = true + self.rng.multivariate_normal([0, 0], covariance, 2000)
        model = DSErrorsInVariables(error_variance=covariance).fit(
            X, true @ [1, -1] + self.normal(0.5)
        )
        assert_allclose(model.coef_, [1, -1], atol=0.1)

    def test_an_exact_proxy_gets_no_credit(self):
        exact = self.normal(1)
        true = 0.8 * exact + self.normal(0.6)
        X, y = np.c_[true + self.normal(1), exact], true + self.normal(0.5)
        model = DSErrorsInVariables(error_variance={0: 1}).fit(X, y)
        assert_covers(model, [1, 0])
        assert model.summary().naive[2] > 0.5

    def test_errors_that_depend_on_a_group(self):
        group = self.rng.integers(2, size=2000)
        true = group + self.normal(1)
        X = np.c_[true + group * self.normal(1.5), group, 1.5 * group]
        model = DSErrorsInVariables(error_std_columns={0: 2}).fit(X, true + self.normal(0.5))
        assert_allclose(model.coef_, [1, 0], atol=0.12)

    def test_scatter_beside_a_known_error_in_y(self):
        true = self.normal(1)
        X, y = np.c_[true + self.normal(0.5), np.full(2000, 0.2)], true + self.normal(1.04**0.5)
        model = DSErrorsInVariables(error_variance=0.25, y_error_std_column=1).fit(X, y)
        assert_allclose([*model.coef_, model.residual_variance_], [1, 1], atol=0.1)

    def test_counts_on_a_skewed_covariate(self):
        true = self.rng.gamma(4, 0.5, 2000) - 2
        model = DSErrorsInVariables(error_variance=0.5, family="poisson")
        model.fit(np.c_[true + self.normal(0.5**0.5)], self.rng.poisson(np.exp(0.8 * true)))
        assert_allclose(model.coef_, [0.8], atol=0.07)

    def test_an_interaction(self):
        true, group = self.normal(1), self.rng.integers(2, size=2000)
        X = pd.DataFrame({"x": true + self.normal(0.5**0.5), "z": group})
        basis = PolynomialFeatures(interaction_only=True, include_bias=False)
        model = DSErrorsInVariables(error_variance={"x": 0.5}, basis=basis)
        model.fit(X, true + group + true * group + self.normal(0.5))
        assert_allclose(model.coef_, [1, 1, 1], atol=0.15)
        assert model.summary().names.tolist() == ["intercept", "x", "z", "x z"]
        assert not hasattr(basis, "n_features_in_")


@pytest.mark.parametrize("family", FAMILIES)
def test_no_bias_lasts_when_x_depends_on_z_in_mean_and_spread(family):
    rng = np.random.default_rng(0)
    exact = np.c_[rng.normal(size=(30_000, 2)), rng.integers(2, size=30_000)]
    true = rng.normal(
        np.sin(2 * exact[:, 0]) + exact[:, 1] * exact[:, 2] / 2, 0.4 + 0.6 * exact[:, 2]
    )
    y = respond(family, 0.2 + np.c_[true, exact] @ [0.7, -0.3, 0.1, 0.3], rng)
    model = estimator(family, error_variance={0: 0.5}).fit(
        np.c_[rng.normal(true, 0.5**0.5), exact], y
    )
    assert_covers(model, [0.2, 0.7, -0.3, 0.1, 0.3], first=0)
    assert model.summary().std_error.max() < 0.03


@pytest.mark.parametrize("family", FAMILIES)
def test_five_noisy_covariates(family):
    rng = np.random.default_rng(0)
    exact, slopes = rng.normal(size=(6000, 2)), np.array([0.4, -0.4, 0.3, -0.3, 0.4, 0.2, 0])
    true = exact[:, :1] / 2 + rng.choice([-1, 1], (6000, 5))
    model = estimator(family, error_variance=[0.5] * 5 + [0, 0])
    model.fit(
        np.c_[rng.normal(true, 0.5**0.5), exact], respond(family, np.c_[true, exact] @ slopes, rng)
    )
    assert_covers(model, slopes)
    assert_allclose(model.coef_, slopes, atol=0.11)


@pytest.mark.parametrize(
    ("family", "n_noisy"), [*((name, 1) for name in FAMILIES), ("gaussian", 2)]
)
def test_a_square_through_a_basis(family, n_noisy):
    rng = np.random.default_rng(1)
    true = rng.normal(size=(2000, n_noisy))
    basis = FunctionTransformer(lambda values: np.c_[values, values[:, 0] ** 2])
    slopes = np.r_[np.full(n_noisy, 0.8), -0.5]
    y = respond(family, 0.5 + basis.transform(true) @ slopes, rng)
    model = estimator(family, error_variance=0.4, basis=basis).fit(rng.normal(true, 0.4**0.5), y)
    assert_covers(model, slopes)
    assert abs(model.coef_[-1] + 0.5) < abs(model.summary().naive[-1] + 0.5) / 2


@pytest.mark.parametrize("curve", [lambda x: x**3, np.exp])
def test_a_steep_basis_with_little_scatter(curve):
    rng, slopes = np.random.default_rng(0), []
    model = DSErrorsInVariables(error_variance=0.5, basis=FunctionTransformer(curve))
    for true in rng.normal(size=(8, 1500, 1)):
        slopes.append(
            model.fit(rng.normal(true, 0.5**0.5), rng.normal(curve(true[:, 0]), 0.2)).coef_
        )
    assert_covers(model, [1])
    assert abs(np.mean(slopes) - 1) < 0.15


@pytest.mark.parametrize(("intercept", "shape"), [(1, 5), (2, 2), (3, 10)])
def test_overdispersed_counts_are_not_overcorrected(intercept, shape):
    rng = np.random.default_rng(0)
    true, exact = rng.normal(size=(2, 2000))
    X, means = (
        np.c_[rng.normal(true, 0.5**0.5), exact],
        np.exp(intercept + 0.5 * true + 0.3 * exact),
    )
    model = DSErrorsInVariables(error_variance={0: 0.5}, family="poisson")
    assert not model.fit(X, rng.poisson(means)).overdispersed_
    assert model.fit(X, rng.poisson(means * rng.gamma(shape, 1 / shape, 2000))).overdispersed_
    assert_covers(model, [intercept, 0.5, 0.3], first=0)
    assert model.summary().std_error.max() < 0.04


@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_level_with_no_events_or_one_row_is_not_significant(family, refine):
    rng = np.random.default_rng(0)
    true, rare = rng.normal(size=2000), np.arange(2000) < (1 if family == "gaussian" else 20)
    y = respond(family, true / 2 - 3, rng)
    y[rare] = true[rare] / 2 - 2.7 if family == "gaussian" else 0
    model = estimator(family, error_variance={0: 0.5}, refine=refine)
    assert model.fit(np.c_[rng.normal(true, 0.5**0.5), rare], y).summary().p_value[2] > 0.1
    assert_covers(model, [0.5, 0])


def test_errors_that_exceed_the_scatter_are_noticed():
    rng = np.random.default_rng(0)
    true = rng.normal(size=2000)
    with pytest.warns(UserWarning, match="closer to the fit than the stated errors"):
        DSErrorsInVariables(error_variance=0.6).fit(
            np.c_[rng.normal(true, 0.5)], rng.normal(true, 0.5)
        )


def test_a_basis_gets_frames_and_may_have_dependent_features():
    rng = np.random.default_rng(0)
    true, levels = rng.uniform(-2, 2, 1500), np.linspace(-1.2, 1.2, 9)
    basis = make_column_transformer((SplineTransformer(n_knots=6), ["x"]))
    model = DSErrorsInVariables(error_variance=0.1, basis=basis)
    model.fit(pd.DataFrame({"x": rng.normal(true, 0.1**0.5)}), rng.normal(np.sin(1.5 * true), 0.2))
    curve = model.predict(pd.DataFrame({"x": levels}), exact=True)
    assert_allclose(curve, np.sin(1.5 * levels), atol=0.08)


@pytest.mark.parametrize("refine", [True, False])
def test_intervals_cover_with_few_replicates(refine):
    def sampler(rng):
        true = rng.normal(size=300)
        X = rng.normal(true[:, None], 0.6, (300, 2))
        X[60:, 1] = np.nan
        return X, rng.normal(true, 0.3 if refine else 0.6)

    model = DSErrorsInVariables(replicates={"x": [0, 1]}, refine=refine)
    study = replicate(
        {"model": model}, sampler, n_replications=120, truth={"x": 1.0}, verbose=False
    )
    summary = study.summary()
    assert 0.9 <= summary.coverage[summary.parameter == "x"].item() <= 0.995


def test_an_estimated_variance_widens_the_interval():
    rng = np.random.default_rng(0)
    true = rng.normal(size=2000)
    X, y = rng.normal(true[:, None], 0.7, (2000, 2)), rng.normal(true, 0.3)
    X[100:, 1] = np.nan
    estimated = DSErrorsInVariables(replicates={"x": [0, 1]}).fit(X, y)
    sds = np.sqrt(np.nanvar(np.diff(X), ddof=1) / 2 / (~np.isnan(X)).sum(axis=1))
    known = DSErrorsInVariables(error_std_columns={0: 1}).fit(np.c_[np.nanmean(X, axis=1), sds], y)
    assert_allclose(estimated.coef_, known.coef_, rtol=1e-3)
    assert estimated.summary().std_error[1] > 2 * known.summary().std_error[1]


@pytest.mark.parametrize(
    ("family", "mean"), [("gaussian", np.positive), ("poisson", np.exp), ("logistic", expit)]
)
def test_the_naive_fit_is_the_ordinary_one_and_so_is_ours_without_error(family, mean):
    X, y = sample(family, 3000, np.random.default_rng(0))
    design = np.c_[np.ones(3000), X]
    expected = root(lambda slopes: (y - mean(design @ slopes)) @ design, np.zeros(4), tol=1e-12).x
    summary = estimator(family, error_variance={0: 0.0}).fit(X, y).summary()
    assert_allclose(summary.naive, expected, atol=1e-6)
    assert_allclose(summary.estimate, expected, atol=2e-3 if family == "logistic" else 1e-4)


@pytest.mark.parametrize("basis", [None, FunctionTransformer()])
@pytest.mark.parametrize("family", FAMILIES)
def test_predictions_integrate_over_the_fitted_law(family, basis):
    rng = np.random.default_rng(0)
    true = rng.normal(rng.choice([-1.5, 1.0], 800), 0.5)
    X, y = np.c_[rng.normal(true, 0.7)], respond(family, 0.7 * true, rng)
    model = estimator(family, error_variance=0.49, basis=basis).fit(X, y)
    edges = np.linspace(-7, 7, 2801)
    levels = (edges[1:] + edges[:-1]) / 2
    posterior = np.diff(model.cdf(edges)) * stats.norm.pdf(X[:20], levels, 0.7)
    posterior /= posterior.sum(axis=1, keepdims=True)
    predictor = model.intercept_ + model.coef_ * levels
    if family == "gaussian":
        means, predict = predictor, model.predict
        densities = stats.norm.pdf(y[:20, None], means, model.residual_variance_**0.5)
    elif family == "poisson":
        means, predict = np.exp(predictor), model.predict
        densities = stats.poisson.pmf(y[:20, None], means)
    else:
        means, densities = expit(predictor), stats.bernoulli.pmf(y[:20, None], expit(predictor))

        def predict(rows, **options):
            return model.predict_proba(rows, **options)[:, 1]

    assert_allclose(predict(levels[:, None], exact=True), means)
    assert_allclose(predict(X[:20]), posterior @ means, atol=1e-3)
    expected = np.log((posterior * densities).sum(axis=1)).mean()
    assert_allclose(log_score(model, X[:20], y[:20]), expected, atol=1e-3)


def test_offsets_and_rate_ratios():
    rng = np.random.default_rng(0)
    true, exposure = rng.normal(size=2000), rng.uniform(1e3, 1e5, 2000)
    X = pl.DataFrame({"log years": np.log(exposure), "<dose>": rng.normal(true, 0.6)})
    y = rng.poisson(exposure * np.exp(0.5 * true - 9))
    model = DSErrorsInVariables(family="poisson", error_variance=0.36, offset_column=0).fit(X, y)
    assert_covers(model, [-9, 0.5], first=0)
    assert_allclose(model.predict(X).sum(), y.sum(), rtol=0.02)
    logs, ratios = model.summary(), model.summary(exponentiate=True)
    for name in ["naive", "estimate", "lower", "upper"]:
        assert_allclose(getattr(ratios, name), np.exp(getattr(logs, name)))
    assert "rate ratios" in repr(ratios)
    assert ratios.to_frame().columns[0] == "naive"


@settings(max_examples=9)
@given(st.sampled_from(FAMILIES), st.integers(0, 1000), st.booleans())
def test_units_row_order_and_weights_do_not_matter(family, seed, refine):
    rng = np.random.default_rng(seed)
    (X, y), counts = sample(family, 200, rng), rng.integers(4, size=200)
    model = estimator(family, reliability={0: 0.75}, refine=refine)
    expected = model.fit(X, y, sample_weight=counts).summary()
    rows = rng.permutation(np.repeat(np.arange(200), counts))
    assert_allclose(model.fit(X[rows], y[rows]).summary().covariance, expected.covariance)
    units, y_unit = np.array([1e-7, 1e9, 3]), 1e-12 if family == "gaussian" else 1
    model.fit((X + 50) * units, y * y_unit, sample_weight=counts)
    assert_allclose(model.coef_ * units / y_unit, expected.estimate[1:], atol=2e-3)


def test_an_exposure_without_its_log_is_refused():
    X, y = sample("poisson", 50, np.random.default_rng(0))
    with pytest.raises(ValueError, match="log of an exposure"):
        estimator("poisson", reliability={0: 0.8}, offset_column=1).fit(X * [1, 1000, 1], y)


def test_constant_and_dependent_columns_get_no_estimate():
    X, y = sample("gaussian", 300, np.random.default_rng(0))
    expected = DSErrorsInVariables(error_variance={0: 0.4}).fit(X, y)
    model = clone(expected).fit(np.c_[X, 1 - X[:, 2], np.full(300, 7.0)], y)
    assert_allclose(model.coef_, [*expected.coef_, 0, 0], atol=2e-3)
    assert np.isinf(model.summary().std_error).tolist() == [False] * 4 + [True] * 2


def test_separable_classes_give_a_finite_fit_and_labels_are_kept():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 2))
    labels = np.where(X[:, 0] > 0, "case", "control")
    with pytest.warns(ConvergenceWarning, match="separable"):
        model = DSErrorsInVariablesClassifier(reliability={0: 0.7}).fit(X, labels)
    assert -100 < model.coef_[0] < -2
    assert np.isinf(model.summary().std_error[1])
    assert model.score(X, labels) > 0.9
    assert_array_equal(model.decision_function(X) > 0, model.predict(X) == "control")


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (DSErrorsInVariables(family="gamma"), None, "family must be"),
        (DSErrorsInVariables(family="poisson"), np.arange(-1, 49), "negative"),
        (DSErrorsInVariables(family="poisson"), np.zeros(50), "y is constant"),
        (
            DSErrorsInVariables(family="poisson", residual_variance=1),
            None,
            "need family='gaussian'",
        ),
        (DSErrorsInVariables(), np.ones(50), "y is constant"),
        (DSErrorsInVariables(basis=np.square), None, "FunctionTransformer"),
        (DSErrorsInVariables(basis=PolynomialFeatures(12)), None, "coefficients need more"),
        (DSErrorsInVariables(offset_column=0), None, "claimed by"),
        (DSErrorsInVariables(y_error_std_column=1), None, "holds error sds"),
        (DSErrorsInVariablesClassifier(), np.arange(50) % 3, "Only binary"),
    ],
)
def test_bad_input_is_refused(model, y, message):
    X, counts = sample("poisson", 50, np.random.default_rng(0))
    with pytest.raises(ValueError, match=message):
        model.set_params(reliability={0: 0.8}).fit(X, counts if y is None else y)


@pytest.mark.parametrize("family", ["gaussian", "logistic"])
def test_per_row_columns_travel_through_every_tool(family):
    rng = np.random.default_rng(0)
    true, sds = rng.normal(size=300), rng.uniform(0, 1, 300)
    X = pd.DataFrame({"sd": sds, "w": rng.normal(true, sds), "offset": rng.normal(size=300)})
    y = respond(family, true + X.offset, rng)
    model = estimator(family, error_std_columns={"w": "sd"}, offset_column="offset")
    pipeline, splits = (
        make_pipeline(FunctionTransformer(), model),
        [(np.arange(200), np.arange(200, 300))],
    )
    expected = log_score(clone(model).set_params(h=0.1).fit(X[:200], y[:200]), X[200:], y[200:])
    search = BandwidthSearch(pipeline, h_grid=[0.01, 0.1], cv=splits).fit(X, y)
    grid = GridSearchCV(model, {"h": [0.1]}, cv=splits, scoring=log_score).fit(X, y)
    assert_allclose([search.cv_results_["criterion"][1], grid.best_score_], expected)
    assert cross_validate(search, X, y, cv=[(np.arange(300),) * 2])["test_score"] > 0.6
    resampled = bootstrap(model, X, y, n_resamples=40, verbose=False).summary()
    assert_allclose(resampled.std_error, model.fit(X, y).summary().std_error, rtol=0.35)
    assert BandwidthSearch(model, criterion="variance_matching").fit(X, y).best_h_ > 0

"""Mixtures of rows that have gaps or noise, against slow and obvious versions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal, norm
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from skdsmle import BandwidthSearch, DSImputer, DSMixture, bootstrap, goodness_of_fit
from skdsmle.distributions.gaussians import Gaussians
from skdsmle.distributions.measurements import Measurements
from skdsmle.distributions.mixture import Mixture
from skdsmle.mixture.covariance_types import COVARIANCE_TYPES
from skdsmle.mixture.labels import components

SHAPE = np.array([[1.0, 0.6, 0.3], [0.6, 1.0, -0.2], [0.3, -0.2, 1.0]])
TRUTH = DSMixture.from_parameters([0.4, 0.6], [[0, 0, 0], [5, -4, 4]], [SHAPE, SHAPE / 2])
SDS = {0: 3, 1: 4, 2: 5}


def with_gaps(X, share=0.25, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def with_noise(X, size=1.0):
    rng = np.random.default_rng(0)
    sds = size * rng.uniform(0.2, 1.2, X.shape)
    return np.c_[rng.normal(X, sds), sds]


X, LABELS = TRUTH.sample(300, random_state=0)
GAPPY = with_gaps(X)
FRAME = pd.DataFrame(GAPPY, columns=["a", "b", "c"])


def slow_posterior(mixture, row, noise):
    """For each component: its log term, and the mean and covariance of the true row."""
    seen, found = ~np.isnan(row), []
    for weight, mean, own in zip(mixture.weights, mixture.means, mixture.matrices, strict=True):
        total = (own + noise)[np.ix_(seen, seen)]
        term = multivariate_normal.logpdf(row[seen], mean[seen], total) if seen.any() else 0
        gain = own[:, seen] @ np.linalg.inv(total)
        found.append(
            (np.log(weight) + term, mean + gain @ (row - mean)[seen], own - gain @ own[seen])
        )
    return [np.array(part) for part in zip(*found, strict=True)]


def slow_em_step(mixture, rows, noises):
    posteriors = [slow_posterior(mixture, *pair) for pair in zip(rows, noises, strict=True)]
    terms, values, covariances = (np.array(part) for part in zip(*posteriors, strict=True))
    shares = softmax(terms, axis=1)
    scaled = shares / shares.sum(axis=0)
    means = np.einsum("ik,ika->ka", scaled, values)
    squares = covariances + np.einsum("ika,ikb->ikab", values - means, values - means)
    stepped = Mixture(shares.mean(axis=0), means, np.einsum("ik,ikab->kab", scaled, squares))
    return stepped, logsumexp(terms, axis=1).mean()


@parametrize_with_checks([DSImputer(1)])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.integers(0, 10**6),
    st.integers(1, 5),
    st.booleans(),
    st.sampled_from(["none", "shared", "uncorrelated", "correlated"]),
    st.sampled_from([0.0, 0.4]),
)
def test_every_posterior_is_the_textbook_one(seed, n_columns, diagonal, noise, share):
    rng, n_rows = np.random.default_rng(seed), 9
    roots = rng.normal(size=(2, n_columns, n_columns + 2))
    covariances = (roots**2).sum(axis=2) if diagonal else roots @ roots.mT
    mixture = Mixture(np.array([0.3, 0.7]), rng.normal(size=(2, n_columns)), covariances)
    rows = with_gaps(rng.normal(size=(n_rows, n_columns)), share, seed)
    noisy = np.arange(0, n_columns * (noise != "none"), 2)
    roots = rng.normal(size=(1 if noise == "shared" else n_rows, len(noisy), 3))
    errors = roots @ roots.mT * (np.eye(len(noisy)) if noise == "uncorrelated" else 1)
    noises = np.zeros((n_rows, n_columns, n_columns))
    noises[:, noisy[:, None], noisy] = errors
    measured = replace(Measurements.exact(rows), noisy=noisy, errors=errors.T)

    posterior = measured.posterior(Gaussians.factor(mixture, mixture.algebra))
    slow = [slow_posterior(mixture, *pair) for pair in zip(rows, noises, strict=True)]
    terms, values, spreads = (np.stack(part, axis=-1) for part in zip(*slow, strict=True))
    assert_allclose(posterior.log_terms, terms, atol=1e-9)
    assert_allclose(mixture.means[..., None] + posterior.shifts, values, atol=1e-9)
    assert_allclose(posterior.variances(), np.einsum("kaai->kai", spreads), atol=1e-9)
    weights = rng.random((2, n_rows))
    sums = np.einsum("kaai,ki->ka" if diagonal else "kabi,ki->kab", spreads, weights)
    assert_allclose(posterior.summed_covariances(weights), sums, atol=1e-9)


def test_one_component_is_the_textbook_em_for_a_normal():
    rows = GAPPY[:60]
    normal = Mixture(np.ones(1), np.zeros((1, 3)), np.eye(3)[None])
    for _ in range(40):
        normal, _ = slow_em_step(normal, rows, np.zeros(len(rows)))
    for options, tolerance in [({"h": 0, "tol": 1e-14}, 1e-6), ({"shrinkage": 0}, 2e-3)]:
        model = DSMixture(**options).fit(rows)
        assert_allclose(model.means_, normal.means, atol=tolerance)
        assert_allclose(model.covariances_, normal.covariances, atol=tolerance)


@pytest.mark.parametrize("kind", COVARIANCE_TYPES)
@pytest.mark.parametrize("noisy", [False, True])
def test_the_unsmoothed_fit_is_a_fixed_point_of_em(kind, noisy):
    table = with_noise(X[::2], 0.3) if noisy else X[::2].copy()
    table[:, :3] = with_gaps(table[:, :3])
    table = table[~np.isnan(table[:, :3]).all(axis=1)]
    noises = table[:, 3:, None] ** 2 * np.eye(3) if noisy else np.zeros(len(table))
    model = DSMixture(
        2, covariance_type=kind, error_std_columns=SDS if noisy else None, h=0, tol=1e-13
    ).fit(table)
    fit = components(model)
    stepped, score = slow_em_step(fit, table[:, :3], noises)
    own = np.einsum("kaa->ka", stepped.covariances) if fit.algebra.diagonal else stepped.covariances
    assert_allclose(fit.means, stepped.means, atol=1e-5)
    assert_allclose(fit.covariances, COVARIANCE_TYPES[kind].pool(own, fit.weights), atol=1e-5)
    assert_allclose([model.score(table), model.objective_], score, atol=1e-8)
    expected = -2 * len(table) * score + model.n_parameters_ * np.log(len(table))
    assert_allclose(model.bic(table), expected)


@pytest.mark.parametrize("variance", [0, [0, 0, 0], {}, {"x": 0}])
def test_errors_of_zero_give_the_plain_fit(variance):
    frame = pd.DataFrame(X, columns=["x", "y", "z"])
    model = DSMixture(2, error_variance=variance).fit(frame)
    assert_allclose(model.covariances_, DSMixture(2).fit(X).covariances_)


def test_noise_that_explains_all_the_spread_is_no_collapse():
    for h in [0, "auto"]:
        assert DSMixture(error_variance=1.5, h=h).fit(X[LABELS == 0, :1]).covariances_.item() < 0.1


@pytest.mark.parametrize("tails", ["normal", "heavy"])
def test_gaps_that_depend_on_another_column_leave_no_bias(tails):
    rows, labels = TRUTH.sample(12_000, random_state=1)
    is_high = (
        rows[:, 0] > TRUTH.means_[labels, 0] + np.random.default_rng(0).normal(size=12_000) / 2
    )
    rows[is_high, 1] = np.nan
    model = DSMixture(2, tails=tails).fit(rows)
    assert np.nanmean(rows[labels == 0, 1]) < -0.35
    assert_allclose(model.means_, TRUTH.means_, atol=0.06)
    assert_allclose(model.covariances_, TRUTH.covariances_, atol=0.1)


def test_noise_is_taken_out_of_the_components():
    rows = TRUTH.sample(6000, random_state=1)[0]
    errors = np.array([[0.5, 0.2, 0], [0.2, 0.5, 0], [0, 0, 0]])
    shared = rows + np.random.default_rng(0).multivariate_normal(np.zeros(3), errors, len(rows))
    for table, source in [
        (with_noise(rows), {"error_std_columns": SDS}),
        (with_gaps(shared, 0.1), {"error_variance": errors}),
    ]:
        model = DSMixture(2, **source).fit(table)
        assert_allclose(model.covariances_, TRUTH.covariances_, atol=0.12)
        values, sds = model.impute(table, return_std=True)
        assert 0.94 < np.mean(np.abs(values - rows)[:, 0] < 1.96 * sds[:, 0]) < 0.96


@pytest.mark.parametrize("shrinkage", ["auto", 0])
def test_the_components_are_counted_through_gaps_and_noise(shrinkage):
    table = with_noise(X)
    table[:, :3] = with_gaps(table[:, :3], 0.2)
    model = DSMixture("auto", error_std_columns=SDS, shrinkage=shrinkage).fit(table)
    assert model.n_components_ == 2
    assert adjusted_rand_score(LABELS, model.predict(table)) > 0.9


def test_weights_are_repeats_and_units_and_order_do_not_matter():
    counts, units = np.random.default_rng(0).integers(0, 4, len(X)), np.array([1e-6, 1.0, 1e8])
    model = DSMixture(2).fit(GAPPY, sample_weight=counts)
    other = DSMixture(2).fit(np.repeat(GAPPY, counts, axis=0)[::-1] * units + 5 * units)
    assert_allclose(other.means_ / units - 5, model.means_, atol=1e-5)
    assert_allclose(other.impute((GAPPY + 5) * units) / units - 5, model.impute(GAPPY), atol=1e-4)
    sampled = [DSMixture(2).fit(GAPPY, sample_weight=(counts + 0.3) * each) for each in [1, 77]]
    assert_allclose(sampled[0].means_, sampled[1].means_, atol=1e-5)


def test_a_row_with_nothing_observed_gets_the_mixture_and_changes_no_fit():
    empty = np.full((2, 3), np.nan)
    model = DSMixture(2).fit(np.r_[empty, X])
    assert_array_equal(model.means_, DSMixture(2).fit(X).means_)
    assert_allclose(model.predict_proba(empty), [model.weights_] * 2)
    assert_allclose(model.score_samples(empty), 0, atol=1e-12)
    assert_allclose(model.impute(empty), [model.weights_ @ model.means_] * 2)


def test_imputed_values_are_those_of_the_slow_posterior_and_exact_ones_stay():
    values, sds = TRUTH.impute(GAPPY[:40], return_std=True)
    for row, value, sd in zip(GAPPY[:40], values, sds, strict=True):
        terms, means, covariances = slow_posterior(components(TRUTH), row, 0)
        assert_allclose(value, softmax(terms) @ means, atol=1e-10)
        spreads = np.einsum("kaa->ka", covariances) + (means - value) ** 2
        assert_allclose(sd**2, softmax(terms) @ spreads, atol=1e-10)
        assert_array_equal(value[~np.isnan(row)], row[~np.isnan(row)])


def test_a_constant_column_is_filled_and_a_total_gives_its_parts_away():
    table = np.c_[X, X[:, 0] + X[:, 1], np.full(len(X), 7.0)]
    gappy = with_gaps(table, 0.15)
    is_implied = np.isnan(gappy[:, [0, 1, 3]]).sum(axis=1) <= 1
    for training, tolerance in [(table, 1e-3), (gappy, 0.3)]:
        model = DSMixture(2).fit(training)
        filled = model.impute(gappy)
        assert_allclose(
            filled[is_implied][:, [0, 1, 3]], table[is_implied][:, [0, 1, 3]], atol=tolerance
        )
        assert_allclose(filled[:, 4], 7)
        whole = ~np.isnan(gappy).any(axis=1)
        assert_allclose(
            model.score_samples(gappy)[whole], model.score_samples(table[whole]), atol=1e-3
        )


@pytest.mark.parametrize("kind", COVARIANCE_TYPES)
@pytest.mark.parametrize("tails", ["normal", "heavy"])
def test_marginal_times_conditional_is_the_joint_density(kind, tails):
    whole = pd.DataFrame(X, columns=FRAME.columns)
    model, row = DSMixture(2, covariance_type=kind, tails=tails).fit(whole), whole[:1]
    margin = model.marginal(["c", "a"]).score_samples(row[["c", "a"]])
    assert_allclose(margin, model.score_samples(row.assign(b=np.nan)))
    rest = model.conditional(row[["c", "a"]].iloc[0])
    assert list(rest.feature_names_in_) == ["b"]
    assert_allclose(margin + rest.score_samples(row[["b"]]), model.score_samples(row))


def test_cdf_is_the_closed_form_and_quantile_inverts_it():
    x = np.array([[-5.0, -3.0], [0.0, 1.5]])
    expected = 0.4 * norm.cdf(x) + 0.6 * norm.cdf(x, -4, np.sqrt(0.5))
    assert_allclose(TRUTH.cdf(x, 1), expected)
    assert_allclose(TRUTH.quantile(expected, "x1"), x, atol=1e-6)


def test_the_imputer_keeps_names_and_drops_the_sds():
    frame = FRAME.assign(a_sd=np.where(FRAME.a.isna(), np.nan, 0.3))[["a_sd", "a", "b", "c"]]
    imputer = DSImputer(error_std_columns={"a": "a_sd"}).set_output(transform="pandas")
    filled = make_pipeline(imputer).fit_transform(frame)
    assert list(filled.columns) == ["a", "b", "c"]
    gaps = np.isnan(GAPPY)
    assert np.std((filled.to_numpy() - X)[gaps]) < 0.55 * np.std((X.mean(axis=0) - X)[gaps])


def test_searches_and_the_bootstrap_take_gaps():
    search = BandwidthSearch(DSMixture(2), h_grid=[0.01, 0.1], cv=2).fit(FRAME)
    assert_allclose(search.best_estimator_.means_, TRUTH.means_, atol=0.3)
    frame = FRAME.assign(sd=0.2)[["sd", "a", "b", "c"]]
    result = bootstrap(DSMixture(error_std_columns={"a": "sd"}), frame, n_resamples=20)
    assert list(result.summary().names[:3]) == ["mean[0, a]", "mean[0, b]", "mean[0, c]"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DSMixture().fit(FRAME.assign(b=np.nan)), "'b'.*no observed value"),
        (lambda: DSMixture().fit(FRAME * np.nan), "no observed value"),
        (lambda: DSMixture(error_std_columns={"a": "b"}).fit(FRAME.abs()), "NaN for its sd"),
        (lambda: DSMixture(error_std_columns={0: 1}).fit(X), "negative"),
        (lambda: DSMixture(integration="grid").fit(FRAME), "gaps or noise"),
        (lambda: goodness_of_fit(TRUTH, GAPPY), "complete and exact"),
        (lambda: TRUTH.predict([[1e200, np.nan, 0]]), "Row 0.*overflows"),
        (lambda: TRUTH.marginal([0, 0]), "each once"),
        (lambda: TRUTH.conditional([1.0]), "dict by column"),
        (lambda: TRUTH.conditional({0: 1, 1: 1, 2: 1}), "every column"),
        (lambda: DSMixture().fit(FRAME).summary(), "bootstrap"),
        (lambda: DSMixture(n_draws=9000).fit(with_gaps(TRUTH.sample(3000, 0)[0])), "draws in all"),
        (lambda: TRUTH.quantile(1.0), "between 0 and 1"),
    ],
)
def test_what_cannot_be_served_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()

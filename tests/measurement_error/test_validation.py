"""Reference columns, separate studies, misclassification and Berkson error."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import root
from scipy.special import expit
from sklearn.base import clone
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures

from skdsmle import (
    DSErrorsInVariables,
    DSErrorsInVariablesClassifier,
    DSErrorsInVariablesCox,
    bootstrap,
    log_score,
)
from skdsmle.errors.small_fits import LeastSquares

FAMILIES = ["gaussian", "poisson", "logistic", "cox"]
GOLD = {"reference_columns": {"w": "gold"}}


def estimator(family, **settings):
    kinds = {"logistic": DSErrorsInVariablesClassifier, "cox": DSErrorsInVariablesCox}
    return (
        kinds[family](**settings)
        if family in kinds
        else DSErrorsInVariables(family=family, **settings)
    )


def respond(family, predictor, rng):
    if family == "cox":
        times = rng.exponential(np.exp(-predictor))
        return np.c_[np.minimum(times, 1), times < 1]
    if family == "logistic":
        return 1.0 * (rng.logistic(predictor) > 0)
    return rng.poisson(np.exp(predictor)) if family == "poisson" else rng.normal(predictor, 0.5)


def reported(n_rows, rng, spread=1.0):
    z = rng.normal(size=n_rows)
    x = 0.4 * z + spread * (rng.gamma(4, 0.5, n_rows) - 2)
    return pd.DataFrame({"w": rng.normal(2 + 0.7 * x + 0.3 * z, 0.6), "z": z, "gold": x})


def labelled(n_rows, rng, spread=1.0):
    z = rng.normal(size=n_rows)
    x = 1.0 * (rng.logistic(z / 2 + spread - 2) > 0)
    return pd.DataFrame({"w": 1.0 * (rng.random(n_rows) < 0.1 + 0.7 * x), "z": z, "gold": x})


def assert_corrected(model, truth):
    summary = model.summary()
    estimate, error, naive = (
        each[-len(truth) :] for each in [summary.estimate, summary.std_error, summary.naive]
    )
    assert (np.abs(estimate - truth) < 3.3 * error).all(), summary
    assert np.abs(naive - truth).max() > 3.3 * error.max(), summary


@pytest.mark.parametrize("is_separate", [False, True])
@pytest.mark.parametrize("draw", [reported, labelled])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_takes_every_study(family, draw, is_separate):
    rng = np.random.default_rng(0)
    X = draw(16_000 if family == "logistic" else 8000, rng)
    y = respond(family, (0.8 * X.gold - 0.3 * X.z).to_numpy(), rng)
    study = draw(4000, rng, 1.5) if is_separate else None
    X.loc[0 if is_separate else 3000 :, "gold"] = np.nan
    assert_corrected(estimator(family, validation_data=study, **GOLD).fit(X, y), [0.8, -0.3])


@pytest.mark.parametrize("draw", [reported, labelled])
@pytest.mark.parametrize("by", ["y", "w", "every case"])
def test_rows_may_be_picked_by_the_response_or_the_measurement(draw, by):
    rng = np.random.default_rng(0)
    X = draw(20_000, rng)
    y = respond("logistic", (X.gold - 0.3 * X.z - 2).to_numpy(), rng)
    chances = {"y": 0.1 + 0.6 * y, "w": 0.1 + 0.5 * (X.w > X.w.mean()), "every case": 0.2 + y}[by]
    X["gold"] = X.gold.where(rng.random(len(X)) < chances)
    summary = DSErrorsInVariablesClassifier(**GOLD).fit(X, y).summary()
    assert (np.abs(summary.estimate - [-2, 1, -0.3]) < 3.3 * summary.std_error).all(), summary
    plain = DSErrorsInVariablesClassifier(error_variance={0: 0}).fit(X[["w", "z"]], y)
    assert_allclose(summary.naive, plain.summary().naive, atol=1e-6)


def test_a_separate_study_gives_the_inverted_regression():
    rng = np.random.default_rng(0)
    X, study = reported(500, rng), reported(200, rng)
    y = rng.normal(X.gold)
    design = np.c_[np.ones(200), study.gold, study.z]
    (a, b, c), (squares,) = np.linalg.lstsq(design, study.w)[:2]
    by_hand = DSErrorsInVariables(error_variance={0: squares / 197 / b**2})
    by_hand.fit(np.c_[(X.w - a - c * X.z) / b, X.z], y)
    for rows in [X.assign(gold=np.nan), X[["w", "z"]]]:
        model = DSErrorsInVariables(validation_data=study[["gold", "z", "w"]], **GOLD).fit(rows, y)
        assert_allclose(model.summary().estimate, by_hand.summary().estimate, rtol=1e-8)
        assert model.summary().std_error[1] > 1.1 * by_hand.summary().std_error[1]
    as_arrays = DSErrorsInVariables(reference_columns={0: 2}, validation_data=study.to_numpy())
    assert_allclose(as_arrays.fit(X.assign(gold=np.nan).to_numpy(), y).coef_, by_hand.coef_)


@pytest.mark.parametrize(
    ("draw", "is_separate"), [(reported, True), (labelled, False), (labelled, True)]
)
def test_the_calibrations_uncertainty_is_the_bootstraps(draw, is_separate):
    rng = np.random.default_rng(0)
    X = draw(1000, rng, 1.5)
    y = rng.normal(2 * X.gold, 0.5)
    X.loc[0 if is_separate else 200 :, "gold"] = np.nan
    study = draw(300, rng, 2) if is_separate else None
    model = DSErrorsInVariables(validation_data=study, n_atoms=1, tol=100, **GOLD)
    resampled = bootstrap(model, X, y, n_resamples=60, verbose=False).summary()
    assert_allclose(model.fit(X, y).summary().std_error, resampled.std_error, rtol=0.25)


def test_a_sub_studys_uncertainty_is_the_jackknifes():
    rng = np.random.default_rng(0)
    X = reported(150, rng)
    y, rows = rng.normal(X.gold, 0.5), np.arange(150)
    X.loc[60:, "gold"] = np.nan
    model = DSErrorsInVariables(n_atoms=1, tol=100, **GOLD)
    changes = [clone(model).fit(X[rows != row], y[rows != row]).coef_ for row in rows]
    expected = np.linalg.norm(changes - model.fit(X, y).coef_, axis=0)
    assert_allclose(model.summary().std_error[1:], expected, rtol=0.1)


def test_a_few_labels_that_are_all_right_leave_room_for_wrong_ones():
    """A test that errs in a tenth of its rows passes 15 of them one time in five."""
    rng = np.random.default_rng(0)
    true, rows = 1.0 * (np.arange(4000) % 2), np.arange(4000)
    w = np.where((rng.random(4000) < 0.1) & (rows >= 15), 1 - true, true)
    X = np.c_[w, np.where(rows < 15, true, np.nan)]
    summary = DSErrorsInVariables(reference_columns={0: 1}).fit(X, rng.normal(true, 0.5)).summary()
    assert summary.estimate[1] < 0.85 < 1 < summary.upper[1] < 1.3
    assert_allclose(
        (summary.upper - summary.estimate) / summary.std_error, 2.160 * (14 / 13) ** 0.5, rtol=1e-3
    )


def test_a_calibrations_influences_are_those_of_leaving_a_row_out():
    rng = np.random.default_rng(0)
    design, targets = np.c_[np.ones(15), rng.standard_t(3, 15)], rng.normal(size=(15, 1))
    fit, influences = LeastSquares.fit(design, targets, np.ones(15))
    without = [LeastSquares.fit(design, targets, kept)[0].coefficients for kept in 1 - np.eye(15)]
    assert_allclose(influences[:2], fit.coefficients - np.hstack(without))


def test_two_references_whose_errors_are_related():
    rng = np.random.default_rng(0)
    true = rng.normal(size=(6000, 2)) @ [[1, 0.5], [0, 1]]
    measured = true @ [[0.8, 0.2], [0.1, 0.6]] + rng.normal(size=(6000, 2)) @ [[0.6, 0.4], [0, 0.4]]
    y = rng.normal(true @ [1, -1], 0.5)
    true[1000:, 0] = true[800:, 1] = np.nan
    model = DSErrorsInVariables(reference_columns={0: 2, 1: 3}).fit(np.c_[measured, true], y)
    assert_corrected(model, [1, -1])


@pytest.mark.parametrize("draw", [reported, labelled])
def test_an_interaction_with_a_validated_covariate(draw):
    rng = np.random.default_rng(0)
    X = draw(4000, rng)
    y = rng.normal(X.gold * (1 + X.z), 0.5)
    X.loc[800:, "gold"] = np.nan
    basis = PolynomialFeatures(interaction_only=True, include_bias=False)
    model = DSErrorsInVariables(basis=basis, **GOLD).fit(X, y)
    assert_corrected(model, [1, 0, 1])
    assert_allclose(model.predict(X[:800]), model.predict(X[:800], exact=True), atol=1e-3)
    assert abs(np.polyfit(model.predict(X[800:]), y[800:], 1)[0] - 1) < 0.06


def test_labels_may_be_text_and_predictions_mix_the_two_values():
    rng = np.random.default_rng(0)
    X = labelled(3000, rng)
    y = respond("poisson", X.gold.to_numpy(), rng)
    X.loc[600:, "gold"] = np.nan
    words = X.assign(**{name: X[name].map({0: "never", 1: "smoker"}) for name in ["w", "gold"]})
    numbers, model = (estimator("poisson", **GOLD).fit(each, y) for each in [X, words])
    assert_allclose(model.coef_, numbers.coef_)
    assert model.coef_names_.tolist() == ["w[smoker]", "z"]
    design = np.c_[np.ones(3000), X.z, X.w]
    logits = root(
        lambda own: (X.gold[:600] - expit(design[:600] @ own)) @ design[:600], np.zeros(3)
    ).x
    at = [model.predict(words[["z"]].assign(gold=each), exact=True) for each in ["never", "smoker"]]
    expected = at[0] + expit(design @ logits) * (at[1] - at[0])
    assert_allclose(model.predict(words)[600:], expected[600:], rtol=1e-3)


def test_gaps_do_not_make_a_references_levels_other_than_its_measurements():
    rng = np.random.default_rng(0)
    X = labelled(300, rng)
    y, model = rng.normal(X.gold), DSErrorsInVariables(**GOLD)
    X = X.assign(w=X.w.astype(int), gold=X.gold[:100])
    expected = model.fit(X, y).coef_
    for columns in [["w"], ["w", "gold"]]:
        assert_allclose(model.fit(X.astype(dict.fromkeys(columns, "category")), y).coef_, expected)


def test_a_perfect_test_changes_nothing():
    rng = np.random.default_rng(0)
    X = labelled(1000, rng).eval("w = gold")
    y = rng.normal(X.gold)
    summary = DSErrorsInVariables(**GOLD).fit(X.assign(gold=X.gold[:200]), y).summary()
    assert_allclose(summary.estimate, summary.naive, atol=2e-3)
    assert summary.std_error[1] < 0.08


class TestBerkson:
    @pytest.fixture(autouse=True)
    def _doses(self):
        self.rng = np.random.default_rng(0)
        self.set = self.rng.choice([-1.0, 0, 1, 2], (12_000, 1))
        self.true = self.rng.normal(self.set[:, 0], 1.2)

    def test_closed_forms_for_a_linear_and_a_log_linear_mean(self):
        for family, shift in [("gaussian", 0), ("poisson", 1.44 / 2)]:
            y = respond(family, self.true / 2, self.rng)
            model = estimator(family, berkson_variance=1.44).fit(self.set, y)
            naive = model.summary().naive
            assert_allclose(
                model.summary().estimate, [naive[0] - shift * naive[1] ** 2, naive[1]], atol=1e-4
            )
            assert_allclose(model.predict(self.set).mean(), y.mean(), rtol=1e-4)
            ordinary = clone(model).set_params(berkson_variance={0: 0}).fit(self.set, y)
            assert log_score(model, self.set, y) > log_score(ordinary, self.set, y) - 1e-9
            if family == "gaussian":
                assert model.residual_variance_ == pytest.approx(0.25, abs=0.04)

    @pytest.mark.parametrize("family", ["logistic", "cox"])
    def test_slopes_that_it_flattens(self, family):
        y = respond(family, 1.2 * self.true - 1, self.rng)
        assert_corrected(estimator(family, berkson_variance=1.44).fit(self.set, y), [1.2])

    def test_a_step_through_a_basis(self):
        basis = FunctionTransformer(lambda values: np.abs(values))
        model = DSErrorsInVariables(berkson_variance=1.44, basis=basis)
        y = self.rng.normal(np.abs(self.true), 0.3)
        assert_corrected(model.fit(self.set, y), [1])
        at_zero = self.set[:, 0] == 0
        assert model.predict([[0.0]]) == pytest.approx(y[at_zero].mean(), abs=0.05)

    def test_beside_an_additive_error(self):
        doses, true = self.set[:5000, 0], self.true[:5000]
        other = self.rng.normal(doses / 2)
        y = respond("logistic", true - other, self.rng)
        model = DSErrorsInVariablesClassifier(berkson_variance={0: 1.44}, error_variance={1: 0.4})
        assert_corrected(model.fit(np.c_[doses, self.rng.normal(other, 0.4**0.5)], y), [1, -1])


def test_waist_and_visceral_fat(public_data):
    table = public_data("vat.csv")
    model = DSErrorsInVariables(reference_columns={"wc": "vat"})
    summary = model.fit(table[["wc", "vat", "age", "sex", "tbf"]], table.ir_ln).summary()
    assert summary.naive[1] == pytest.approx(0.097, abs=1e-3)
    assert abs(summary.estimate[1] - 0.208) < summary.std_error[1] < 0.026


ROWS, LABELS = reported(200, np.random.default_rng(0)), labelled(200, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("settings", "X", "message"),
    [
        (GOLD, ROWS.assign(gold=ROWS.gold[:4]), "in 4 rows"),
        (GOLD, ROWS.assign(gold=np.nan), "in 0 rows"),
        (GOLD, ROWS.assign(gold=1.0), "must vary"),
        (GOLD, ROWS.assign(w=ROWS.w[:100]), "'w' contains NaN"),
        (GOLD, ROWS.assign(gold=ROWS.gold.where(ROWS.w > 2)), "cannot calibrate the rest"),
        (GOLD | {"validation_data": ROWS[["gold", "z"]]}, ROWS, "in validation_data"),
        (GOLD | {"validation_data": ROWS.to_numpy()[:, :2]}, ROWS, "the 3 columns of X"),
        (GOLD | {"validation_data": LABELS.assign(w=ROWS.w)}, LABELS, "must have two values"),
        ({"validation_data": ROWS, "reliability": {0: 0.5}}, ROWS, "needs reference_columns"),
        (GOLD | {"error_variance": {"w": 1}}, ROWS, "claimed by"),
        (GOLD | {"error_variance": {"z": 0.1}}, LABELS, "misclassified.*additive"),
        (GOLD | {"refine": False}, LABELS, "refine=False.*misclassified"),
        ({"berkson_variance": {"w": 1}, "refine": False}, ROWS, "refine=False.*berkson"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(settings, X, message):
    with pytest.raises(ValueError, match=message):
        DSErrorsInVariables(**settings).fit(X, ROWS.z + ROWS.gold)

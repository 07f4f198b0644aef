"""Clusters, strata, and columns of text."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skdsmle import DSErrorsInVariables, DSErrorsInVariablesClassifier, bootstrap
from skdsmle.core.weights import Weights
from skdsmle.inference.survey import SurveyDesign

RNG = np.random.default_rng(0)
SITES = np.arange(1200) % 24
TRUE = RNG.normal(RNG.normal(size=24)[SITES])
FRAME = pd.DataFrame(
    {
        "diet": RNG.choice(["omnivore", "vegan", "fish"], 1200),
        "w": RNG.normal(TRUE, 0.5),
        "site": [f"site {place % 2}" for place in SITES],
        "region": SITES // 2,
    }
)
Y = RNG.normal(TRUE + (FRAME.diet == "vegan") + RNG.normal(size=24)[SITES])
NOISY, GROUPS = (
    {"error_variance": {"w": 0.25}},
    {"cluster_column": "site", "strata_column": "region"},
)


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ({"cluster_column": "SDMVPSU"}, [0.707515, 0.00484429, 0.112589, 0.0120196, 0.00255249]),
        ({}, [0.560178, 0.00368494, 0.126809, 0.00932512, 0.00348287]),
    ],
)
def test_nhanes_has_the_errors_of_rs_survey_package(public_data, groups, expected):
    """They are those of svyglm in survey 4.5."""
    table = public_data("nhanes.csv")
    X = table[["Age", "Gender", "BMI", "SDMVSTRA", *groups.values()]]
    X = X.assign(pressure=table.filter(like="BPSys").mean(axis=1))
    model = DSErrorsInVariablesClassifier(
        error_variance={"pressure": 1e-6}, strata_column="SDMVSTRA", **groups
    )
    summary = model.fit(X, table.Diabetes, sample_weight=table.WTMEC2YR).summary()
    assert_allclose(summary.std_error, expected, rtol=0.02)


def test_the_errors_come_from_the_differences_of_paired_clusters():
    weights = np.random.default_rng(1).uniform(1, 3, 1200)
    model = DSErrorsInVariables(error_variance={"w": 0}, **GROUPS)
    summary = model.fit(FRAME.drop(columns="diet"), Y, sample_weight=weights).summary()
    design = np.c_[np.ones(1200), FRAME.w]
    changes = np.linalg.solve(
        design.T * weights @ design, design.T * weights * (Y - design @ summary.naive)
    )
    differences = changes @ (np.eye(12)[FRAME.region] * (-1) ** SITES[:, None])
    assert_allclose(summary.covariance, differences @ differences.T, rtol=0.01)
    assert "24 clusters in 12 strata" in summary.title
    assert_allclose(
        (summary.upper - summary.estimate) / summary.std_error, 2.179 * (13 / 12) ** 0.5, rtol=1e-3
    )


@pytest.mark.parametrize("refine", [True, False])
def test_copies_within_a_cluster_add_nothing(refine):
    X = FRAME[["w"]].assign(person=np.arange(1200))
    model = DSErrorsInVariables(cluster_column="person", refine=refine, **NOISY)
    once = clone(model).set_params(cluster_column=None).fit(X[["w"]], Y).summary()
    thrice = model.fit(pd.concat([X] * 3), np.tile(Y, 3)).summary()
    assert_allclose(thrice.std_error, once.std_error, rtol=0.03)


@pytest.mark.parametrize(
    "groups", [GROUPS, {"cluster_column": "region"}, {"strata_column": "region"}]
)
def test_the_bootstrap_follows_the_design(groups):
    X, y = FRAME[["w", *groups.values()]][:240], Y[:240]
    model = DSErrorsInVariables(n_atoms=1, tol=100, **NOISY, **groups)
    pipeline = make_pipeline(FunctionTransformer(), model)
    resampled = bootstrap(pipeline, X, y, n_resamples=80, verbose=False).summary()
    assert_allclose(resampled.std_error, model.fit(X, y).summary().std_error, rtol=0.25)


@pytest.mark.parametrize(
    ("convert", "levels"),
    [
        (lambda frame: frame, ["omnivore", "vegan"]),
        (lambda frame: pl.DataFrame(frame.to_dict("list")), ["omnivore", "vegan"]),
        (
            lambda frame: pl.DataFrame(frame.to_dict("list")).cast({"diet": pl.Categorical}),
            ["omnivore", "vegan"],
        ),
        (
            lambda frame: pl.DataFrame(frame.to_dict("list")).cast(
                {"diet": pl.Enum(["vegan", "fish", "omnivore"])}
            ),
            ["fish", "omnivore"],
        ),
        (
            lambda frame: frame.astype(
                {"diet": pd.CategoricalDtype(["none", "omnivore", "vegan", "fish"])}
            ),
            ["vegan", "fish"],
        ),
    ],
)
def test_text_is_coded_against_its_first_level(convert, levels):
    X = convert(FRAME)
    model = DSErrorsInVariables(**NOISY, **GROUPS).fit(X, Y)
    assert model.coef_names_.tolist() == [*(f"diet[{level}]" for level in levels), "w"]
    dummies = np.c_[FRAME.diet.to_numpy(str)[:, None] == levels, FRAME.w]
    expected = DSErrorsInVariables(error_variance={2: 0.25}).fit(dummies, Y)
    assert_allclose(model.coef_, expected.coef_)
    assert_allclose(model.predict(X[:5]), expected.predict(dummies[:5]), atol=0.01)
    assert_allclose(
        model.predict(X[["w", "diet"]], exact=True), expected.predict(dummies, exact=True)
    )


def test_exact_rows_need_only_the_true_covariates():
    X = pd.DataFrame({"a": FRAME.w, "b": RNG.normal(TRUE, 0.5), "z": SITES, "log years": 1.0})
    model = DSErrorsInVariables(replicates={"x": ["a", "b"]}, offset_column="log years").fit(X, Y)
    true = pd.DataFrame({"z": [0, 2], "x": [1.0, 3.0]})
    expected = model.intercept_ + true[["x", "z"]].to_numpy() @ model.coef_
    assert_allclose(model.predict(true, exact=True), expected)
    assert_allclose(model.predict(true[["x", "z"]].to_numpy(), exact=True), expected)
    assert_allclose(model.predict(true.assign(**{"log years": 2}), exact=True), expected + 2)
    for wrong in [true[["x"]], true.assign(other=1)]:
        with pytest.raises(ValueError, match="feature names"):
            model.predict(wrong, exact=True)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (FRAME.assign(diet=[f"person {row}" for row in range(1200)]), "'diet' has 1200 levels"),
        (FRAME.assign(diet=[f"{value:.0f} kg" for value in TRUE]), "'diet' holds numbers and also"),
        (
            FRAME.assign(diet=["<0.1", *TRUE[1:].round().astype(str)]),
            "'diet' holds numbers and also text",
        ),
        (FRAME.assign(diet=FRAME.diet[1:]), "'diet' contains NaN"),
        (FRAME.assign(site=FRAME.site[1:]), "'site' contains NaN"),
        (FRAME.assign(site=1, region=1), "one cluster"),
        (FRAME.assign(w=FRAME.diet), "'w' has the levels"),
    ],
)
def test_ambiguous_columns_are_refused_by_name(X, message):
    with pytest.raises(ValueError, match=message):
        DSErrorsInVariables(**NOISY, **GROUPS).fit(X, Y)


def test_new_rows_may_have_new_clusters_but_no_new_level():
    model = DSErrorsInVariables(**NOISY, **GROUPS).fit(FRAME, Y)
    assert_allclose(model.predict(FRAME.assign(site="elsewhere")), model.predict(FRAME))
    with pytest.raises(ValueError, match="'diet' of X has the level 'keto'"):
        model.predict(FRAME.assign(diet="keto"))


def test_a_level_may_be_called_none_but_a_missing_date_is_no_cluster():
    X = FRAME[["w"]].assign(exercise=FRAME.diet.replace("vegan", "None"))
    assert "exercise[fish]" in DSErrorsInVariables(**NOISY).fit(X, Y).coef_names_
    X = FRAME[["w"]].assign(day=pd.Series(pd.to_datetime(SITES, unit="D"))[1:])
    with pytest.raises(ValueError, match="'day' contains NaN"):
        DSErrorsInVariables(cluster_column="day", **NOISY).fit(X, Y)


def test_a_first_level_with_one_row_leaves_the_others_intervals():
    X, model = FRAME[["w", "diet"]], DSErrorsInVariables(**NOISY)
    expected = model.fit(X[1:], Y[1:]).predict_interval(X[1:9], exact=True, mean=True)
    model.fit(X.assign(diet=["atkins", *X.diet[1:]]), Y)
    assert np.isinf(model.summary().std_error[0])
    assert_allclose(model.predict_interval(X[1:9], exact=True, mean=True), expected, atol=1e-3)


def test_a_resample_without_the_first_level_is_not_coded_against_another():
    X = FRAME[["w", "diet"]][:100].assign(diet=["atkins", *FRAME.diet[1:100]])
    y, model = Y[:100] + 50 * (X.diet != "atkins"), DSErrorsInVariables(**NOISY)
    with pytest.warns(FitFailedWarning, match=r"lacks one of the first levels \['atkins'\]"):
        resampled = bootstrap(model, X, y, n_resamples=8, verbose=False)
    assert resampled.estimates[~resampled.failed, 2:].min() > 40


def test_a_unit_alone_in_its_stratum_still_varies_and_costs_no_freedom():
    design, rng = SurveyDesign.of(SITES, SITES), np.random.default_rng(0)
    values, weights = Y - Y.mean(), Weights.frequencies(np.ones(1200))
    totals = [design.resampled(np.ones(1200), rng) @ values for _ in range(500)]
    assert_allclose(np.var(totals), design.covariance(values[None], weights), rtol=0.2)
    assert design.dof(weights) == 23
    assert SurveyDesign.of(np.arange(1200), None).dof(weights) == 1199

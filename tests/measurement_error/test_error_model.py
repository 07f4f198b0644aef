import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skdsmle import DSDeconvolution, DSErrorsInVariables


@pytest.fixture
def study():
    rng = np.random.default_rng(0)
    age = rng.normal(50, 10, 2000)
    true = rng.normal(100 + age / 2, 10)
    first, second = rng.normal(true, 8, (2, 2000))
    frame = pd.DataFrame({"age": age, "sbp1": first, "sbp2": second, "sd": 8.0})
    return frame, rng.normal(0.1 * true + 0.05 * age)


@pytest.mark.parametrize(
    "source",
    [
        {"error_variance": {1: 64}},
        {"error_variance": {-1: 64.0}},
        {"error_variance": [0, 64]},
        {"error_variance": np.diag([0, 64])},
        {"error_variance": pd.Series({"sbp1": 64})},
        {"error_variance": pd.DataFrame(np.diag([64, 0]), columns=["sbp1", "age"])},
    ],
)
def test_every_form_of_a_variance_gives_one_fit(study, source):
    X, y = study[0][["age", "sbp1"]], study[1]
    expected = DSErrorsInVariables(error_variance={"sbp1": 64}).fit(X, y)
    assert_array_equal(DSErrorsInVariables(**source).fit(X, y).coef_, expected.coef_)


def test_a_reliability_or_a_column_of_sds_equals_the_variance_it_implies(study):
    frame, y = study
    X = frame[["age", "sbp1"]]
    expected = DSErrorsInVariables(error_variance={"sbp1": 64}).fit(X, y).coef_
    share = 1 - 64 / X.sbp1.var(ddof=0)
    for reliability in [{"sbp1": share}, [1, share]]:
        assert_allclose(
            DSErrorsInVariables(reliability=reliability).fit(X, y).coef_, expected, 1e-5
        )
    by_row = DSErrorsInVariables(error_std_columns={"sbp1": "sd"})
    assert_allclose(by_row.fit(frame[["sd", "age", "sbp1"]], y).coef_, expected, 1e-5)
    assert by_row.coef_names_.tolist() == ["age", "sbp1"]


def test_replicates_with_gaps_give_the_pooled_variance(study):
    X = study[0][["sbp1", "age", "sbp2"]].copy()
    X["sbp2"] += 6
    X.loc[:1200, "sbp2"] = np.nan
    X.loc[1900:, "sbp1"] = np.nan
    before = X.copy()
    model = DSDeconvolution(replicates={"sbp": ["sbp1", "sbp2"]}).fit(X)
    single = (X.sbp1 - X.sbp2).var() / 2
    counts = X[["sbp1", "sbp2"]].count(axis=1)
    assert_allclose(model.error_covariance_, np.diag([np.mean(single / counts), 0]))
    assert model.get_feature_names_out().tolist() == ["sbp", "age"]
    assert_array_equal(model.transform(X)[:, 1], X.age)
    pd.testing.assert_frame_equal(X, before)


def test_replicates_taken_together_reveal_correlated_errors():
    rng = np.random.default_rng(0)
    true = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 4000)
    errors = rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], (2, 4000))
    model = DSErrorsInVariables(replicates={"a": [0, 2], "b": [1, 3]})
    model.fit(np.hstack(true + errors), rng.normal(true @ [1, -1], 0.5))
    assert_allclose(model.error_covariance_, [[0.5, 0.35], [0.35, 0.5]], atol=0.03)
    assert_allclose(model.coef_, [1, -1], atol=0.06)


def test_polars_frames_and_nullable_columns_work(study):
    frame, y = study
    X = frame[["age", "sbp1", "sbp2"]].round()
    X.loc[:500, "sbp2"] = np.nan
    model = DSErrorsInVariables(replicates={"sbp": [1, 2]})
    expected = model.fit(X.to_numpy(), y).coef_
    for other in [X.astype("Int64"), pl.DataFrame(X.to_dict("list")), X.astype("f4")]:
        assert_allclose(model.fit(other, y).coef_, expected)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({}, "No column is noisy"),
        ({"error_variance": 0}, "No column is noisy"),
        ({"error_variance": {"sbp1": -1}}, "error_variance of 'sbp1' must be"),
        ({"error_variance": {"sbp1": np.nan}}, "error_variance of 'sbp1' must be"),
        ({"error_variance": "large"}, "error_variance of 'age' must be"),
        ({"error_variance": [1, 2]}, "has 2 entries"),
        ({"error_variance": np.full((4, 4), 2) - np.eye(4)}, "positive semi-definite"),
        ({"error_variance": {"sbp": 1}}, "names the column 'sbp'"),
        ({"error_variance": {7: 1}}, "names the column 7"),
        ({"error_variance": {"sbp1": 1, 1: 2}}, "twice"),
        ({"error_variance": {"sd": 1}}, "'sd' is constant"),
        ({"reliability": {"sbp1": 80}}, "at most 1"),
        ({"reliability": {"sbp1": 0.8}, "error_variance": {"sbp1": 1}}, "exactly one source"),
        ({"replicates": {"sbp": ["sbp1"]}}, "two or more"),
        ({"replicates": ["sbp1", "sbp2"]}, "must be a dict"),
        ({"replicates": {"sbp": ["sbp1", "sbp1"]}}, "claimed by"),
        ({"error_std_columns": {"sbp1": "sbp1"}}, "claimed by"),
    ],
)
def test_a_bad_error_model_is_refused(study, source, message):
    with pytest.raises(ValueError, match=message):
        DSDeconvolution(**source).fit(study[0])


def test_gaps_are_allowed_only_where_a_replicate_remains(study):
    model, X = DSDeconvolution(replicates={"sbp": ["sbp1", "sbp2"]}), study[0]
    with pytest.raises(ValueError, match="'age' contains NaN"):
        model.fit(X.assign(age=X.age.where(X.index != 3)))
    with pytest.raises(ValueError, match="from row 3, have NaN in all"):
        model.fit(X.mask(np.outer(X.index == 3, [0, 1, 1, 0]) > 0))
    with pytest.raises(ValueError, match="No row has two measurements of 'sbp'"):
        model.fit(X.assign(sbp2=np.nan))


def test_an_error_above_the_conditional_variance_gives_both_numbers(study):
    X, y = study[0][["age", "sbp1"]], study[1]
    left = np.var(X.sbp1 - np.polyval(np.polyfit(X.age, X.sbp1, 1), X.age), ddof=2)
    assert left < 175 < X.sbp1.var()
    with pytest.raises(ValueError, match=f"'sbp1', 175, is not below .* {left:.4g}"):
        DSErrorsInVariables(error_variance={"sbp1": 175}).fit(X, y)
    with pytest.raises(ValueError, match="'sbp1', 640, is not below"):
        DSDeconvolution(error_variance={"sbp1": 640}).fit(X)


def test_one_row_without_error_does_not_excuse_the_others(study):
    X = study[0][["sbp1", "sd"]].assign(sd=20.0 * (study[0].index > 0))
    with pytest.raises(ValueError, match="is not below"):
        DSErrorsInVariables(error_std_columns={0: 1}).fit(X, study[1])


def test_errors_that_swamp_a_combination_of_columns_are_refused(study):
    with pytest.raises(ValueError, match="a combination of"):
        DSErrorsInVariables(error_variance=90).fit(study[0][["sbp1", "sbp2"]], study[1])


def test_a_scaler_leaves_unit_free_sources_right(study):
    frame, y = study
    for source, columns, rtol in [
        ({"reliability": {1: 0.7}}, ["age", "sbp1"], 1e-6),
        ({"replicates": {"sbp": [1, 2]}}, ["age", "sbp1", "sbp2"], 2e-3),
    ]:
        X = frame[columns]
        scaled = make_pipeline(StandardScaler(), DSErrorsInVariables(**source)).fit(X, y)
        raw = DSErrorsInVariables(**source).fit(X, y)
        assert_allclose(scaled.predict(X, exact=True), raw.predict(X, exact=True), rtol=rtol)


def test_a_scaler_before_absolute_errors_is_noticed(study):
    frame, y = study
    scaler = StandardScaler().set_output(transform="pandas")
    X = scaler.fit_transform(frame.assign(sd=frame.age / 5)[["sbp1", "sd"]])
    with pytest.warns(UserWarning, match=r"\['sbp1'\] are standardised"):
        DSErrorsInVariables(error_variance={"sbp1": 0.3}).fit(X, y)
    with pytest.raises(ValueError, match="'sd' holds error sds, but has the negative"):
        DSErrorsInVariables(error_std_columns={"sbp1": "sd"}).fit(X, y)


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_lost_names_get_the_mend(study, output):
    front = ColumnTransformer([("keep", "passthrough", ["age", "sbp1"])]).set_output(
        transform=output
    )
    with pytest.raises(ValueError, match=r"set_output.*verbose_feature_names_out=False"):
        make_pipeline(front, DSErrorsInVariables(reliability={"sbp1": 0.7})).fit(*study)


@pytest.mark.parametrize(("strategy", "decimals"), [("mean", 8), ("median", 0)])
def test_imputed_replicates_are_noticed(study, strategy, decimals):
    X = study[0][["age", "sbp1", "sbp2"]].round(decimals)
    model = DSErrorsInVariables(replicates={"sbp": ["sbp1", "sbp2"]}).fit(X, study[1])
    X.loc[:300, "sbp2"] = np.nan
    imputer = SimpleImputer(strategy=strategy).set_output(transform="pandas")
    with pytest.warns(UserWarning, match="replicate column 'sbp2'"):
        make_pipeline(imputer, model).fit(X, study[1])

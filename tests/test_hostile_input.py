"""Every estimator, on hostile but ordinary input: the right answer, or an error with the cause."""

import numpy as np
import pandas as pd
import pytest
from estimators import FRAME, TAKE_GAPS, fit
from numpy.testing import assert_allclose

# For each estimator, an output that does not depend on the columns' units.
CASES = {
    "mixture": "predict_proba",
    "normal": "mahalanobis",
    "gamma": "predict",
    "deconvolution": "score_samples",
    "linear": "predict",
    "poisson": "predict",
    "logistic": "predict_proba",
    "survival": "survival_function",
}
WITH_SCALES = [name for name in CASES if name != "survival"]


def output(name, X):
    values = getattr(fit(name, X), CASES[name])(X)
    return values - values.mean() if name == "deconvolution" else values


def with_value(value):
    return FRAME.assign(a=FRAME.a.where(FRAME.index != 3, value))


REGRESSIONS = ["linear", "poisson", "logistic", "cox"]


@pytest.mark.parametrize("name", CASES)
def test_dtypes_and_units_do_not_change_the_answer(name):
    expected = output(name, FRAME)
    assert_allclose(output(name, FRAME.astype({"a": "Float64", "b": "Int64"})), expected)
    if name not in REGRESSIONS:  # which take a categorical column as levels
        assert_allclose(output(name, FRAME.astype({"b": "category"})), expected)
    for factor in [2.0**-300, 2.0**300]:
        assert_allclose(output(name, FRAME * factor), expected, rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("X", "cause"),
    [
        (with_value(np.inf), "infinity"),
        (FRAME[:0], "0 sample"),
        (FRAME.assign(a=pd.Categorical(["low", "high"] * 60)), "'low'"),
    ],
)
def test_unusable_values_are_refused(name, X, cause):
    with pytest.raises(ValueError, match=cause):
        fit(name, X)


@pytest.mark.parametrize("name", [name for name in CASES if name not in TAKE_GAPS])
@pytest.mark.parametrize("dtype", ["float64", "Float64"])
def test_gaps_are_refused_where_they_are_not_served(name, dtype):
    with pytest.raises(ValueError, match="NaN"):
        fit(name, with_value(np.nan).astype(dtype))


@pytest.mark.parametrize("name", WITH_SCALES)
@pytest.mark.parametrize("X", [FRAME[:1], FRAME * 0 + 1])
def test_data_without_spread_are_refused(name, X):
    with pytest.raises(ValueError, match=r"constant|one class"):
        fit(name, X)


@pytest.mark.parametrize("name", [name for name in WITH_SCALES if name != "gamma"])
@pytest.mark.parametrize(
    ("X", "mend"), [(FRAME * 1e200, "units"), (with_value(1e30), "fill values")]
)
def test_what_float64_cannot_hold_is_refused(name, X, mend):
    with pytest.raises(ValueError, match=f"'a'.*{mend}"):
        fit(name, X)


@pytest.mark.parametrize("name", ["mixture", "normal"])
@pytest.mark.parametrize("factor", [1e-100, 1e100])
def test_standard_errors_that_float64_cannot_hold_are_refused(name, factor):
    with pytest.raises(ValueError, match=r"'a'.*Change its units"):
        fit(name, FRAME * factor).summary()


@pytest.mark.parametrize("name", ["deconvolution", "linear", "poisson", "logistic"])
def test_more_columns_than_rows_are_refused(name):
    with pytest.raises(ValueError, match="8 distinct rows"):
        fit(name, np.random.default_rng(0).normal(size=(8, 20)))


@pytest.mark.parametrize("name", CASES)
def test_reordered_columns_are_refused(name):
    with pytest.raises(ValueError, match="order"):
        getattr(fit(name, FRAME), CASES[name])(FRAME[["b", "a"]])

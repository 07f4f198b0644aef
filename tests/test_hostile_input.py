"""Every estimator, on hostile but ordinary input: the right answer, or an error with the cause."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import skdsmle as ds

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"a": RNG.gamma(5, 1, 120).round(1), "b": RNG.poisson(6, 120) + 1.0})
COUNTS, NOISY = RNG.poisson(FRAME.a / 2), {"reliability": {0: 0.8}}
# Each estimator with its y, and an output that does not depend on the columns' units.
CASES = {
    "mixture": (ds.DSMixture(2), None, "predict_proba"),
    "normal": (ds.DSMinDisparity(), None, "mahalanobis"),
    "gamma": (ds.DSMinDisparity("gamma"), None, "predict"),
    "deconvolution": (ds.DSDeconvolution(**NOISY), None, "score_samples"),
    "linear": (ds.DSErrorsInVariables(**NOISY), COUNTS, "predict"),
    "poisson": (ds.DSErrorsInVariables(family="poisson", **NOISY), COUNTS, "predict"),
    "logistic": (ds.DSErrorsInVariablesClassifier(**NOISY), COUNTS > 2, "predict_proba"),
    "survival": (ds.DSBivariateSurvival(), RNG.random((120, 2)) < 0.7, "survival_function"),
}
WITH_SCALES = [name for name in CASES if name != "survival"]


def fit(name, X):
    estimator, y, _ = CASES[name]
    return clone(estimator).fit(X, None if y is None else y[: len(X)])


def output(name, X):
    values = getattr(fit(name, X), CASES[name][2])(X)
    return values - values.mean() if name == "deconvolution" else values


def with_value(value):
    return FRAME.assign(a=FRAME.a.where(FRAME.index != 3, value))


@pytest.mark.parametrize("name", CASES)
def test_dtypes_and_units_do_not_change_the_answer(name):
    expected = output(name, FRAME)
    for X in [FRAME.astype({"a": "Float64", "b": "Int64"}), FRAME.astype({"b": "category"})]:
        assert_allclose(output(name, X), expected)
    for factor in [2.0**-300, 2.0**300]:
        assert_allclose(output(name, FRAME * factor), expected, rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("X", "cause"),
    [
        (with_value(np.nan), "NaN"),
        (with_value(np.nan).astype("Float64"), "NaN"),
        (with_value(np.inf), "infinity"),
        (FRAME[:0], "0 sample"),
        (FRAME.assign(b=pd.Categorical(["low", "high"] * 60)), "'low'"),
    ],
)
def test_unusable_values_are_refused(name, X, cause):
    with pytest.raises(ValueError, match=cause):
        fit(name, X)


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
        getattr(fit(name, FRAME), CASES[name][2])(FRAME[["b", "a"]])

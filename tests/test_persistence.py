"""Every estimator survives joblib and skops."""

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import skdsmle
from skdsmle import (
    BandwidthSearch,
    DSBivariateSurvival,
    DSDeconvolution,
    DSErrorsInVariables,
    DSErrorsInVariablesClassifier,
    DSErrorsInVariablesCox,
    DSImputer,
    DSMinDisparity,
    DSMixture,
    DSRobustRegressor,
)

RNG = np.random.default_rng(0)
TRUE = RNG.normal(5, 0.7, 80)
X = pd.DataFrame({"a": RNG.normal(TRUE, 0.2), "b": RNG.normal(TRUE, 0.2), "z": RNG.gamma(9, 1, 80)})
Y, COUNTS = RNG.normal(TRUE), RNG.poisson(TRUE)
REPLICATES = {"level": ["a", "b"]}

CASES = {
    "mixture": (DSMixture(2), X, None),
    "fixed mixture": (DSMixture(2, covariance_type="diag", fixed={"weights": {0: 0.5}}), X, None),
    "imputer": (DSImputer(2, error_variance={"a": 0.04}), X.assign(b=X.b[:60]), None),
    "normal": (DSMinDisparity(), X, None),
    "gamma": (DSMinDisparity("gamma"), X, None),
    "poisson": (DSMinDisparity("poisson"), COUNTS[:, None], None),
    "robust line": (
        DSRobustRegressor(),
        X.assign(kind=pd.cut(X.z, 3, labels=["low", "middle", "high"])),
        Y + 9 * (COUNTS > 8),
    ),
    "deconvolution": (DSDeconvolution(replicates=REPLICATES), X, None),
    "linear": (DSErrorsInVariables(replicates=REPLICATES), X, Y),
    "counts": (DSErrorsInVariables(reliability={"a": 0.9}, family="poisson"), X[["a"]], COUNTS),
    "basis": (DSErrorsInVariables(error_variance=0.04, basis=PolynomialFeatures()), X[["a"]], Y),
    "logistic": (
        DSErrorsInVariablesClassifier(replicates=REPLICATES),
        X,
        np.where(Y > 5, "high", "low"),
    ),
    "validated": (
        DSErrorsInVariables(reference_columns={"a": "b"}, cluster_column="z"),
        X.assign(b=X.b[:40], kind=pd.cut(X.z, 3, labels=["low", "middle", "high"])),
        Y,
    ),
    "cox": (DSErrorsInVariablesCox(replicates=REPLICATES), X, np.c_[np.exp(-Y), COUNTS > 3]),
    "survival": (DSBivariateSurvival(), X[["a", "z"]], RNG.random((80, 2)) < 0.7),
    "search": (
        BandwidthSearch(make_pipeline(StandardScaler(), DSMixture(2)), h_grid=[0.1, 1], cv=2),
        X,
        None,
    ),
    "search of a regression": (
        BandwidthSearch(DSErrorsInVariables(replicates=REPLICATES), h_grid=[0.1, 1], cv=2),
        X,
        Y,
    ),
}
ON_ROWS = ["predict", "predict_proba", "score_samples", "transform", "survival_function"]


def through_joblib(estimator, path):
    joblib.dump(estimator, path)
    return joblib.load(path)


def through_skops(estimator, path):
    skops.io.dump(estimator, path)
    # A user should have to trust the estimators, and nothing from inside them.
    public = [getattr(skdsmle, name) for name in skdsmle.__all__]
    return skops.io.load(path, trusted=[each for each in public if isinstance(each, type)])


def behaviour(estimator, X, y):
    results = {name: getattr(estimator, name)(X) for name in ON_ROWS if hasattr(estimator, name)}
    if hasattr(estimator, "summary"):
        results |= vars(estimator.summary())
    if hasattr(estimator, "score"):
        results["score"] = estimator.score(X, y)
    return results | {"attributes": sorted(vars(estimator))}


@pytest.fixture(scope="module", params=CASES)
def fitted(request):
    estimator, X, y = CASES[request.param]
    return clone(estimator).fit(X, y), X, y


@pytest.mark.parametrize("round_trip", [through_joblib, through_skops])
def test_a_loaded_fit_behaves_as_the_saved_one(fitted, round_trip, tmp_path):
    estimator, X, y = fitted
    loaded = round_trip(estimator, tmp_path / "model")
    assert repr(loaded) == repr(estimator)
    found = behaviour(loaded, X, y)
    for name, expected in behaviour(estimator, X, y).items():
        if np.asarray(expected).dtype.kind == "f":
            # Loading may change an array's order in memory, and so the last digit of a product.
            assert_allclose(found[name], expected, rtol=1e-9, atol=1e-14, err_msg=name)
        else:
            assert_array_equal(found[name], expected, err_msg=name)


def test_no_estimator_is_left_out():
    public = [getattr(skdsmle, name) for name in skdsmle.__all__]
    classes = {
        each for each in public if isinstance(each, type) and issubclass(each, BaseEstimator)
    }
    assert {type(estimator) for estimator, _, _ in CASES.values()} == classes

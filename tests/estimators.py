"""One small case of every estimator, for the tests that run over them all."""

import numpy as np
import pandas as pd
from sklearn.base import clone

import skdsmle as ds

N_ROWS = 120
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"a": RNG.gamma(5, 1, N_ROWS).round(1), "b": RNG.poisson(6, N_ROWS) + 1.0})
Y, NOISY = RNG.poisson(FRAME.a / 2), {"reliability": {0: 0.8}}
# Each estimator with its y.
CASES = {
    "mixture": (ds.DSMixture(2), None),
    "normal": (ds.DSMinDisparity(), None),
    "gamma": (ds.DSMinDisparity("gamma"), None),
    "robust line": (ds.DSRobustRegressor(), Y + 20.0 * (np.arange(N_ROWS) % 15 == 0)),
    "deconvolution": (ds.DSDeconvolution(**NOISY), None),
    "linear": (ds.DSErrorsInVariables(**NOISY), Y),
    "poisson": (ds.DSErrorsInVariables(family="poisson", **NOISY), Y),
    "logistic": (ds.DSErrorsInVariablesClassifier(**NOISY), Y > 2),
    "cox": (ds.DSErrorsInVariablesCox(**NOISY), np.c_[RNG.exponential(5 / FRAME.a), Y != 2]),
    "survival": (ds.DSBivariateSurvival(), RNG.random((N_ROWS, 2)) < 0.7),
    "search": (ds.BandwidthSearch(ds.DSMixture(), h_grid=[0.2], cv=2), None),
}
TAKE_GAPS = {"mixture", "search"}
ON_ROWS = [
    "predict",
    "predict_proba",
    "score_samples",
    "decision_function",
    "mahalanobis",
    "transform",
    "survival_function",
]


def fit(name, X=FRAME, weights=None, **parameters):
    estimator, y = CASES[name]
    y = None if y is None else y[: len(X)]
    return clone(estimator).set_params(**parameters).fit(X, y, sample_weight=weights)


def outputs(model, X=FRAME):
    """All that a fit says of these rows, and of its own errors."""
    found = {method: getattr(model, method)(X) for method in ON_ROWS if hasattr(model, method)}
    if hasattr(model, "summary"):
        found["std_error"] = model.summary().std_error
    if hasattr(model, "quantile"):
        quantile = model.quantile(0.9)
        found["quantile"] = getattr(quantile, "estimate", quantile)
    return found

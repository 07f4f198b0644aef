"""Save small fits of every estimator, with their answers, in a folder named for the release.

Run it once for each release, with that release first on the path and on the oldest dependencies,
since NumPy and skops read older files but need not read newer ones:

    PYTHONPATH=<a checkout of the release> python tests/saved/write.py
"""

from contextlib import suppress
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import skops.io
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import skdsmle as ds

ON_ROWS = [
    "predict",
    "predict_proba",
    "score_samples",
    "decision_function",
    "mahalanobis",
    "transform",
    "survival_function",
    "bic",
]
IN_SUMMARY = ["estimate", "std_error", "lower", "upper"]


def make_table():
    rng, size = np.random.default_rng(0), 60
    true, sd = rng.normal(5, 0.7, size), rng.uniform(0.1, 0.4, size)
    table = pd.DataFrame({"a": rng.normal(true, sd), "b": rng.normal(true, sd), "sd": sd})
    return table.assign(
        gappy=table.b.where(table.index % 5 > 0),
        z=rng.gamma(9, 1, size),
        groups=rng.normal(4 * (table.index % 2)),
        twice=2 * table.a + 1,
        y=rng.normal(true),
        y_sd=rng.uniform(0.1, 0.5, size),
        counts=rng.poisson(true),
        offset=rng.normal(0, 0.1, size),
        first=rng.random(size) < 0.7,
        second=rng.random(size) < 0.7,
    )


def make_cases(table):
    """Each estimator with its X and y."""
    pair, noisy = table[["groups", "z"]], table[["a", "z"]]
    gappy, replicates = table[["a", "gappy", "z"]], {"replicates": {"level": ["a", "gappy"]}}
    with_sds, sds = table[["a", "sd"]], {"error_std_columns": {"a": "sd"}}
    labels = np.where(table.y > 5, "high", "low")
    linear, logistic = ds.DSErrorsInVariables, ds.DSErrorsInVariablesClassifier
    held = ds.DSMixture(2, covariance_type="diag", fixed={"weights": {0: 0.5}})
    scaled = make_pipeline(StandardScaler(), ds.DSMixture(2))
    poisson = linear(reliability={"a": 0.9}, family="poisson", offset_column="offset")
    return {
        "mixture": (ds.DSMixture(2), pair, None),
        "mixture_fixed": (held, pair.to_numpy(), None),
        "mixture_collinear": (ds.DSMixture(2), table[["groups", "a", "twice"]], None),
        "normal": (ds.DSMinDisparity(), noisy, None),
        "gamma": (ds.DSMinDisparity("gamma"), noisy, None),
        "binomial": (ds.DSMinDisparity("binom", fixed={"n": 30}), table[["counts"]], None),
        "deconvolution_replicates": (ds.DSDeconvolution(**replicates), gappy, None),
        "deconvolution_sds": (ds.DSDeconvolution(**sds), with_sds, None),
        "linear_replicates": (linear(**replicates), gappy, table.y),
        "linear_sds": (
            linear(**sds, y_error_std_column="y_sd"),
            table[["a", "sd", "y_sd"]],
            table.y,
        ),
        "linear_atoms": (linear(error_variance={"a": 0.06}, n_atoms=3), noisy, table.y),
        "linear_basis": (
            linear(error_variance=0.06, basis=PolynomialFeatures()),
            table[["a"]],
            table.y,
        ),
        "poisson": (poisson, table[["a", "offset"]], table.counts),
        "logistic_replicates": (logistic(**replicates), gappy, labels),
        "logistic_sds": (logistic(**sds), with_sds, labels),
        "survival": (ds.DSBivariateSurvival(), noisy, table[["first", "second"]]),
        "search": (ds.BandwidthSearch(linear(**sds), h_grid=[0.1, 1], cv=2), with_sds, table.y),
        "search_pipeline": (ds.BandwidthSearch(scaled, h_grid=[0.1, 1], cv=2), pair, None),
    } | cases_since_0_3(table)


def cases_since_0_3(table):
    linear, gappy = ds.DSErrorsInVariables, table[["groups", "a", "gappy"]]
    kinds = table[["a"]].assign(kind=np.where(table["first"], "first", "other"))
    validated = kinds.assign(gold=table.b.where(table.index % 2 > 0), site=table.index % 12)
    labels = table[["z"]].assign(w=table.a > 5, gold=(1.0 * (table.b > 5)).where(table.index < 40))
    limited = table[["a", "sd", "y_sd", "offset", "first"]]
    on_y = {"y_error_std_column": "y_sd", "y_error_correlation_columns": {"a": "offset"}}
    reference, outcomes = {"reference_columns": {"a": "gold"}}, table[["z", "first"]]
    return {
        "mixture_heavy": (ds.DSMixture("auto", tails="heavy"), table[["groups", "z"]], None),
        "mixture_gaps": (ds.DSMixture(2), gappy, None),
        "mixture_noise": (ds.DSMixture(2, error_std_columns={0: 1}), table[["groups", "sd"]], None),
        "imputer": (ds.DSImputer(), gappy, None),
        "weibull_censored": (ds.DSMinDisparity("weibull", observed_column="first"), outcomes, None),
        "robust_regression": (ds.DSRobustRegressor(), kinds, table.y),
        "linear_validated": (linear(**reference, cluster_column="site"), validated, table.y),
        "linear_misclassified": (linear(reference_columns={"w": "gold"}), labels, table.y),
        "linear_deming": (linear(error_ratio={"a": 1.0}), table[["a"]], table.b),
        "linear_limits": (
            linear(error_std_columns={"a": "sd"}, y_observed_column="first", **on_y),
            limited,
            table.y,
        ),
        "poisson_berkson": (
            linear(berkson_variance={"a": 0.1}, family="poisson"),
            kinds,
            table.counts,
        ),
        "cox": (ds.DSErrorsInVariablesCox(reliability={"a": 0.9}), kinds, outcomes),
    }


def parameters(fitted):
    """The public attributes that are numbers."""
    public = {name: value for name, value in vars(fitted).items() if name.endswith("_")}
    public |= {f"params_{name}": value for name, value in public.get("params_", {}).items()}
    return {
        name: value
        for name, value in public.items()
        if isinstance(value, int | float | np.ndarray) and np.asarray(value).dtype.kind in "bif"
    }


def answers(fitted, X, y):
    found = {name: getattr(fitted, name)(X) for name in ON_ROWS if hasattr(fitted, name)}
    if hasattr(fitted, "score"):
        found["score"] = fitted.score(X, y)
    # A mixture with gaps has no summary, nor a misclassified covariate a cdf.
    with suppress(AttributeError, ValueError):
        found |= {name: getattr(fitted.summary(), name) for name in IN_SUMMARY}
    with suppress(AttributeError, ValueError):
        found["cdf"] = fitted.cdf([4.0, 5.0, 6.0])
    with suppress(AttributeError, ValueError):
        found["interval"] = np.array(fitted.predict_interval(X))
    if hasattr(fitted, "quantile"):
        quantiles = fitted.quantile([0.1, 0.9])
        found["quantile"] = getattr(quantiles, "estimate", quantiles)
    if hasattr(fitted, "gradient"):
        found["gradient"] = fitted.gradient(fitted.support_ + 0.1)
    if hasattr(fitted, "log_likelihoods"):
        found["log_likelihoods"] = fitted.log_likelihoods(X, y)
    return found


def main():
    folder, table, expected = Path(__file__).parent / ds.__version__, make_table(), {}
    folder.mkdir()
    for name, (estimator, X, y) in make_cases(table).items():
        estimator.fit(X, y)
        joblib.dump(estimator, folder / f"{name}.joblib", compress=9)
        skops.io.dump(estimator, folder / f"{name}.skops", compression=8)
        expected[name] = {"parameters": parameters(estimator), "answers": answers(estimator, X, y)}
    columns = {name: table[name].to_numpy() for name in table}
    joblib.dump({"columns": columns, "expected": expected}, folder / "expected.joblib", compress=9)


if __name__ == "__main__":
    main()

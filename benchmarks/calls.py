"""Time every public call at three sizes, on arrays and frames, for doc/benchmarks.md."""

from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from report import main, timed
from scipy.stats import gamma
from sklearn.covariance import MinCovDet
from sklearn.linear_model import HuberRegressor
from sklearn.mixture import GaussianMixture

import skdsmle as ds

SIZES = [100, 10**4, 10**6]


def tables(n_rows):
    """Inputs by name: skewed, correlated and rounded, unlike those of the other benchmarks."""
    rng = np.random.default_rng(11)
    groups = rng.choice(3, n_rows, p=[0.5, 0.3, 0.2])
    shear = np.triu(np.ones((4, 4)))
    exact = np.c_[rng.uniform(30, 70, n_rows).round(), rng.integers(2, size=n_rows)]
    true = rng.beta(2, 4, n_rows) * 5 + exact[:, 0] / 40
    predictor = 0.6 * true - 0.02 * exact[:, 0] + 0.3 * exact[:, 1] - 1
    lives = rng.weibull(1.5, (n_rows, 2)) * rng.gamma(3, 1, (n_rows, 1))
    ends = rng.uniform(0, 8, (n_rows, 1))
    clusters = (rng.normal(size=(n_rows, 4)) + 4 * np.eye(4)[groups]) @ shear
    return {
        "clusters": clusters,
        "gappy": np.where(rng.random(clusters.shape) < 0.1, np.nan, clusters),
        "heavy": rng.standard_t(5, (n_rows, 4)) @ shear,
        "positive": rng.gamma(2.5, 40, (n_rows, 1)).round(2),
        "noisy": np.c_[rng.normal(true[:, None], 0.8, (n_rows, 2)), exact],
        "gaussian": rng.normal(predictor),
        "counts": rng.poisson(np.exp(predictor)),
        "labels": rng.logistic(predictor) > 0,
        "times": np.minimum(lives, ends),
        "events": lives < ends,
        "outcomes": np.c_[
            np.minimum(lives[:, 0] / np.exp(predictor), 4), lives[:, 0] < 4 * np.exp(predictor)
        ],
    }


def estimator_calls(label, model, X, y, methods):
    yield f"`{label}.fit`", lambda: model.fit(X, y)
    for method in methods.split():
        arguments = {"summary": (), "score": (X, y), "sample": (len(X),)}.get(method, (X,))
        yield (
            f"`{label}.{method}`",
            lambda method=method, arguments=arguments: getattr(model, method)(*arguments),
        )


def all_calls(data):
    source, noisy = {"replicates": {"x": [0, 1]}}, data["noisy"]
    mixture, robust = ds.DSMixture(3), ds.DSMinDisparity()
    for case in [
        (
            "DSMixture(3)",
            mixture,
            data["clusters"],
            None,
            "predict predict_proba score bic sample summary",
        ),
        ("DSMinDisparity()", robust, data["heavy"], None, "predict mahalanobis score summary"),
        (
            "DSMinDisparity('gamma')",
            ds.DSMinDisparity("gamma"),
            data["positive"],
            None,
            "predict score summary",
        ),
        ("DSImputer(3)", ds.DSImputer(3), data["gappy"], None, "transform"),
        (
            "DSRobustRegressor",
            ds.DSRobustRegressor(),
            noisy,
            data["gaussian"],
            "predict predict_interval summary",
        ),
        (
            "DSDeconvolution",
            ds.DSDeconvolution(**source),
            noisy,
            None,
            "transform score predict_interval",
        ),
        (
            "DSErrorsInVariables",
            ds.DSErrorsInVariables(**source),
            noisy,
            data["gaussian"],
            "predict predict_interval score summary",
        ),
        (
            "DSErrorsInVariables('poisson')",
            ds.DSErrorsInVariables(family="poisson", **source),
            noisy,
            data["counts"],
            "predict",
        ),
        (
            "DSErrorsInVariablesClassifier",
            ds.DSErrorsInVariablesClassifier(**source),
            noisy,
            data["labels"],
            "predict_proba",
        ),
        (
            "DSErrorsInVariablesCox",
            ds.DSErrorsInVariablesCox(**source),
            noisy[: 10**5],
            data["outcomes"][: 10**5],
            "predict score",
        ),
        (
            "DSBivariateSurvival",
            ds.DSBivariateSurvival(),
            data["times"],
            data["events"],
            "survival_function score sample",
        ),
    ]:
        yield from estimator_calls(*case)
    yield "`compare_distributions`", lambda: ds.compare_distributions(data["positive"])
    yield "`spectral_dof`", lambda: ds.spectral_dof(data["clusters"], 0.1)
    yield "`quadratic_distance`", lambda: ds.quadratic_distance(data["clusters"], mixture)
    yield "`goodness_of_fit`", lambda: ds.goodness_of_fit(robust, data["heavy"])
    for criterion in ["cv", "sdof"]:
        search = ds.BandwidthSearch(mixture, criterion=criterion)
        yield (
            f"`BandwidthSearch`, mixture, {criterion}",
            lambda search=search: search.fit(data["clusters"]),
        )
    search = ds.BandwidthSearch(ds.DSDeconvolution(**source), criterion="variance_matching")
    yield "`BandwidthSearch`, variance matching", lambda: search.fit(noisy)
    yield (
        "`bootstrap`, 10 robust fits",
        lambda: ds.bootstrap(robust, data["heavy"], n_resamples=10, verbose=False),
    )


def peers(data):
    """Another library's nearest call, by our call's label. MinCovDet cannot fit many rows."""
    clusters, heavy, positive = data["clusters"], data["heavy"], data["positive"][:, 0]
    mixture, robust = GaussianMixture(3, random_state=0), MinCovDet(random_state=0)
    yield "`DSMixture(3).fit`", "`GaussianMixture`", lambda: mixture.fit(clusters)
    for method in ["predict", "predict_proba", "score", "bic", "sample"]:
        call = partial(getattr(mixture, method), len(clusters) if method == "sample" else clusters)
        yield f"`DSMixture(3).{method}`", "`GaussianMixture`", call
    if len(heavy) < 10**5:
        yield "`DSMinDisparity().fit`", "`MinCovDet`", lambda: robust.fit(heavy)
    else:
        robust.fit(heavy[:1000])
    for method in ["mahalanobis", "score"]:
        yield f"`DSMinDisparity().{method}`", "`MinCovDet`", partial(getattr(robust, method), heavy)
    yield (
        "`DSMinDisparity('gamma').fit`",
        "`gamma.fit`, not robust",
        lambda: gamma.fit(positive, floc=0),
    )
    huber = partial(HuberRegressor().fit, data["noisy"], data["gaussian"])
    yield "`DSRobustRegressor.fit`", "`HuberRegressor`", huber
    design = sm.add_constant(np.c_[data["noisy"][:, :2].mean(axis=1), data["noisy"][:, 2:]])
    for label, model in [
        ("DSErrorsInVariables", partial(sm.OLS, data["gaussian"])),
        (
            "DSErrorsInVariables('poisson')",
            partial(sm.GLM, data["counts"], family=sm.families.Poisson()),
        ),
        (
            "DSErrorsInVariablesClassifier",
            partial(sm.GLM, data["labels"], family=sm.families.Binomial()),
        ),
    ]:
        yield (
            f"`{label}.fit`",
            "statsmodels, uncorrected",
            lambda model=model: model(design).fit().bse,
        )


def calls():
    rows = {}
    for n_rows in SIZES:
        arrays, ours = tables(n_rows), {}
        frames = {
            name: pd.DataFrame(table).add_prefix("column ") if table.ndim == 2 else pd.Series(table)
            for name, table in arrays.items()
        }
        for (label, on_array), (_, on_frame) in zip(
            all_calls(arrays), all_calls(frames), strict=True
        ):
            ours[label], on_frames = (timed(call, budget=0.3)[0] for call in (on_array, on_frame))
            times = 1000 * ours[label], 1000 * on_frames
            cell = " / ".join(f"{time:.1f}" if time < 10 else f"{time:,.0f}" for time in times)
            rows.setdefault(label, {"Call": label, "Peer": ""})[f"n = {n_rows:,}"] = cell
        for label, peer, call in peers(arrays):
            rows[label]["Peer"] = peer
            rows[label][f"n = {n_rows:,}"] += (
                f" (**{timed(call, budget=0.3)[0] / ours[label]:.2g}**)"
            )
    return rows.values()


if __name__ == "__main__":
    main("benchmarks.md", {"calls": calls})

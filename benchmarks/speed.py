"""Time the package against its peers, and write the tables of doc/benchmarks.md."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from joblib.externals.loky import get_reusable_executor
from report import main, peak_megabytes, timed
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV

from skdsmle import BandwidthSearch, DSMixture, replicate
from skdsmle.datasets import make_normal_mixture

N_HELD_OUT = 100_000


def clusters(n_rows, n_columns, n_components, gap, seed=100, typical=np.median):
    """Normal clusters of unequal size and shape, the `typical` one `gap` sd from its nearest."""
    rng = np.random.default_rng([seed, n_columns, n_components])
    centres = rng.normal(size=(n_components, n_columns))
    centres *= gap / typical(np.sort(cdist(centres, centres), axis=1)[:, 1])
    labels = rng.choice(n_components, n_rows, p=rng.dirichlet(np.full(n_components, 6.0)))
    X = rng.normal(size=(n_rows, n_columns))
    for label, centre in enumerate(centres):
        axes = np.linalg.qr(rng.normal(size=(n_columns, n_columns))).Q
        spreads = np.exp(rng.uniform(-0.25, 0.25, n_columns))
        X[labels == label] = centre + X[labels == label] * spreads @ axes
    return X


def fit_row(n_rows, n_columns, n_components, gap, covariance_type="full", n_init=1):
    X, new = np.split(clusters(n_rows + N_HELD_OUT, n_columns, n_components, gap), [n_rows])
    peer = partial(GaussianMixture, n_components, covariance_type=covariance_type, random_state=0)
    seconds, ours = timed(DSMixture(n_components, covariance_type=covariance_type).fit, X)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        tight_seconds, tight = timed(peer(tol=1e-6, max_iter=500, n_init=n_init).fit, X)
        loose_seconds, loose = timed(peer(n_init=n_init).fit, X)
    score = ours.score(new)
    return {
        "n": f"{n_rows:,}",
        "d": n_columns,
        "K": n_components,
        "Gap": gap,
        "Ours, s": f"{seconds:.3f}",
        "Our score": f"{score:.5f}",
        "Tight: iterations": tight.n_iter_,
        "Tight: ratio": f"**{tight_seconds / seconds:.1f}**",
        "Tight: our gain": f"{score - tight.score(new):+.1e}",
        "Default: ratio": f"{loose_seconds / seconds:.1f}",
        "Default: our gain": f"{score - loose.score(new):+.1e}",
    }


def million():
    for design in [(1, 2, 2.8), (1, 2, 2.5), (1, 3, 2.5), (2, 3, 2.6), (2, 6, 3.5)]:
        yield fit_row(10**6, *design)


def many_columns():
    for design in [
        (3, 5, 3.5),
        (3, 10, 3.5),
        (6, 7, 3),
        (12, 5, 3),
        (12, 10, 3.5),
        (20, 5, 2.5),
        (20, 10, 3),
    ]:
        yield fit_row(10**5, *design)


def small():
    for design in [
        (400, 1, 2, 2.5),
        (150, 2, 2, 2.5),
        (400, 2, 3, 3),
        (400, 4, 3, 3),
        (1000, 8, 4, 3.5),
    ]:
        yield fit_row(*design, n_init=10)


def separated():
    for design in [(10**5, 1, 2), (10**5, 2, 4), (10**5, 5, 3), (10**5, 20, 5), (10**6, 8, 4)]:
        yield fit_row(*design, 12)


def other_types():
    for kind in ["tied", "diag", "spherical"]:
        for design in [(10**6, 2, 3, 3), (10**5, 12, 5, 3)]:
            yield {"Type": kind} | fit_row(*design, kind)
    for kind in ["full", "tied", "diag"]:
        yield {"Type": kind} | fit_row(10**5, 50, 5, 3, kind)


def prediction():
    designs = [("full", 1, 2), ("full", 2, 3), ("full", 8, 5), ("full", 20, 10), ("full", 50, 5)]
    for kind, n_columns, n_components in [
        *designs,
        ("tied", 20, 5),
        ("diag", 20, 5),
        ("spherical", 50, 5),
    ]:
        X = clusters(500_000, n_columns, n_components, 4)
        row = {"Type": kind, "d": n_columns, "K": n_components}
        for label, data in [("", X), (", frame", pd.DataFrame(X).add_prefix("x"))]:
            ours = DSMixture(n_components, covariance_type=kind).fit(data[:5000])
            peer = GaussianMixture(n_components, covariance_type=kind, random_state=0).fit(
                data[:5000]
            )
            for method in ["predict_proba", "score_samples", "predict"][: 1 if label else 3]:
                ratio = (
                    timed(getattr(peer, method), data)[0] / timed(getattr(ours, method), data)[0]
                )
                row[f"`{method}`{label}"] = f"{ratio:.1f}"
        yield row


def growth():
    for n_columns in [2, 8]:
        for n_rows in [10**4, 10**5, 10**6, 10**7]:
            X = clusters(n_rows, n_columns, 4, 4)
            seconds, model = timed(DSMixture(4).fit, X)
            peak = peak_megabytes(DSMixture(4).fit, X)
            yield {
                "n": f"{n_rows:,}",
                "d": n_columns,
                "`fit`, s": f"{seconds:.2f}",
                "Input, MB": f"{X.nbytes / 1e6:.0f}",
                "Peak beyond it, MB": f"{peak:.0f}",
                "`bic`, s": f"{timed(model.bic, X)[0]:.3f}",
                "`summary`, s": f"{timed(model.summary)[0]:.3f}",
                '`n_components="auto"`, s': f"{timed(DSMixture('auto').fit, X)[0]:.1f}"
                if n_rows <= 10**6
                else "",
            }


def search():
    for design in [(300, 1, 2), (1000, 2, 3), (3000, 6, 4), (10**5, 2, 4), (10**5, 10, 5)]:
        X, model = clusters(*design, 3.5), DSMixture(design[2])
        for grid in [np.geomspace(0.003, 0.3, 5), np.geomspace(0.001, 1, 8)]:
            seconds, ours = timed(BandwidthSearch(model, h_grid=grid, cv=5).fit, X)
            peer_seconds, peer = timed(GridSearchCV(model, {"h": grid}, cv=5).fit, X)
            gap = ours.cv_results_["mean_test_score"] - peer.cv_results_["mean_test_score"]
            yield {
                "n": f"{design[0]:,}",
                "d": design[1],
                "K": design[2],
                "Values of h": len(grid),
                "Ours, s": f"{seconds:.2f}",
                "Ratio": f"**{peer_seconds / seconds:.1f}**",
                "Largest difference in score": f"{np.abs(gap).max():.0e}",
            }


def parallel():
    def study(n_replications, n_jobs):
        get_reusable_executor().shutdown()
        return replicate(
            {"ours": DSMixture(2), "peer": GaussianMixture(2)},
            lambda rng: make_normal_mixture(300, mean=3, random_state=rng),
            n_replications=n_replications,
            n_jobs=n_jobs,
            verbose=False,
        )

    for count in [600, 1200]:
        (one, serial), (two, both) = timed(study, count, 1), timed(study, count, 2)
        gaps = [
            np.abs(serial.estimates[name] - both.estimates[name]).max() for name in serial.names
        ]
        yield {
            "Replications": count,
            "`n_jobs=1`, s": f"{one:.1f}",
            "`n_jobs=2`, s": f"{two:.1f}",
            "Ratio": f"**{one / two:.2f}**",
            "Largest difference in an estimate": f"{max(gaps):.0e}",
        }


if __name__ == "__main__":
    tables = [
        million,
        many_columns,
        small,
        separated,
        other_types,
        prediction,
        growth,
        search,
        parallel,
    ]
    main("benchmarks.md", {table.__name__: table for table in tables})

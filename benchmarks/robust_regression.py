"""Measure DSRobustRegressor beside least squares and R's lmrob, and write its tables.

The tables "outliers" and "speed" need `Rscript` on the path, with robustbase.
"""

import subprocess
from functools import partial
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from regression_designs import clean, least_squares, polluted
from report import main, peak_megabytes, repeat, timed

from skdsmle import DSRobustRegressor


def lmrob(samples, n_runs=1):
    """A row for each sample: the seconds, and then the coefficients."""
    with TemporaryDirectory() as folder:
        np.vstack([np.c_[X, y] for X, y, _ in samples]).tofile(path := Path(folder) / "rows")
        sizes = map(str, [*samples[0][0].shape, n_runs])
        command = ["Rscript", Path(__file__).with_name("lmrob.R"), path, *sizes]
        output = subprocess.run(command, capture_output=True, check=True, text=True).stdout
    return np.loadtxt(StringIO(output), ndmin=2)


def one_clean_fit(n_rows, covariates, noise, rng):
    model = DSRobustRegressor().fit(*clean(rng, n_rows, 5, covariates, noise))
    table, (X, y) = model.summary(), clean(rng, 200, 5, covariates, noise)
    errors, covers = table.estimate[1:] - 1, ((table.lower < 1) & (table.upper > 1))[1:]
    lower, upper = model.predict_interval(X)
    squares = [errors @ errors, ((table.naive[1:] - 1) ** 2).sum()]
    shares = [covers[0], covers[1:].mean(), np.mean((lower < y) & (y < upper))]
    return [*squares, errors[0], model.intercept_, *shares, model.doubted_share_]


def without_outliers():
    noises = ["exponential", "lognormal", "t, 3 dof", "heteroscedastic"]
    designs = [(own, "normal") for own in ["normal", "skewed", "binary"]]
    for covariates, noise in [
        *designs,
        *(("normal", own) for own in noises),
        ("skewed", "heteroscedastic"),
    ]:
        for n_rows in [50, 500]:
            means = repeat(partial(one_clean_fit, n_rows, covariates, noise), 400).mean(axis=0)
            yield {
                "Covariates": covariates,
                "Noise": noise,
                "n": n_rows,
                "Efficiency": f"{means[1] / means[0]:.3f}",
                "Bias: first slope, intercept": f"{means[2]:.3f}, {means[3]:.2f}",
                "Covered, %: first slope, others, new y": ", ".join(
                    f"{100 * own:.1f}" for own in means[4:7]
                ),
                "Doubted, %": f"{100 * means[7]:.1f}",
            }


def outliers():
    far = ["vertical", "shifted x", "scattered x", "tight cluster", "wide cluster"]
    near = ["tight cluster", "wide cluster", "vertical", "shifted x"]
    for n_columns, share, kind, distance in [
        *((n_columns, 0.35, kind, 10) for kind in far for n_columns in [5, 20]),
        *((5, 0.2, kind, 3) for kind in near),
    ]:
        rngs = map(np.random.default_rng, range(100, 130))
        samples = [polluted(rng, 500, n_columns, share, kind, distance) for rng in rngs]
        models = [DSRobustRegressor().fit(X, y) for X, y, _ in samples]
        fits = {
            "Ours": [np.r_[model.intercept_, model.coef_] for model in models],
            "Inliers alone": [least_squares(X[count:], y[count:]) for X, y, count in samples],
            "`lmrob`": lmrob(samples)[:, 1:],
            "Least squares": [least_squares(X, y) for X, y, _ in samples],
        }
        truth = np.r_[0, np.ones(n_columns)]
        yield {"Outliers": f"{share:.0%} {kind}", "At, sd": distance, "Covariates": n_columns} | {
            name: f"{np.sqrt(((own - truth) ** 2).sum(axis=1).mean()):.2f}"
            for name, own in fits.items()
        }


def speed():
    fit = DSRobustRegressor().fit
    for n_rows, n_columns in [(50, 5), (1000, 5), (10**4, 10), (10**5, 10), (10**6, 10)]:
        sample = X, y, _ = polluted(np.random.default_rng(0), n_rows, n_columns, 0.1, "cluster")
        seconds, peer = timed(fit, X, y)[0], lmrob([sample], 5 if n_rows < 10**6 else 1)[0, 0]
        yield {
            "n": f"{n_rows:,}",
            "Covariates": n_columns,
            "Ours, ms": f"{1e3 * seconds:.0f}",
            "Peak, MB": f"{peak_megabytes(fit, X, y):.0f}",
            "`lmrob` over ours": f"**{peer / seconds:.1f}**",
        }


if __name__ == "__main__":
    main("robust_regression.md", {"clean": without_outliers, "outliers": outliers, "speed": speed})

"""Time DSMinDisparity against its peers, and write its table in doc/benchmarks.md.

It needs `Rscript` on the path, with robustbase.
"""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from report import main, timed
from scipy.stats import CensoredData, weibull_min
from sklearn.covariance import MinCovDet
from statsmodels.robust.scale import Huber

from skdsmle import DSMinDisparity

RNG = np.random.default_rng(100)


def polluted(n_rows, n_columns):
    X = RNG.normal(size=(n_rows, n_columns)) @ RNG.normal(size=(n_columns, n_columns))
    X[: n_rows // 20] += 8 * X.std(axis=0)
    return RNG.permutation(X)


def lifetimes(n_rows, *, censored):
    """Times and whether they are failures, with a twentieth of the times 50 times too long."""
    lives, limits = 2 * RNG.weibull(1.5, n_rows), RNG.uniform(0, 4, n_rows)
    X = np.c_[np.minimum(lives, limits), lives < limits] if censored else lives[:, None]
    X[: n_rows // 20, 0] *= 50
    return RNG.permutation(X)


def covmcd(X):
    with TemporaryDirectory() as folder:
        X.tofile(path := Path(folder) / "rows")
        command = ["Rscript", Path(__file__).with_name("covmcd.R"), path, str(X.shape[1])]
        return float(subprocess.run(command, capture_output=True, check=True).stdout)


def censored_fit(X):
    return weibull_min.fit(CensoredData.right_censored(X[:, 0], X[:, 1] == 0), floc=0)


PEERS = {
    "`MinCovDet`": lambda X: timed(MinCovDet(random_state=0).fit, X)[0],
    "R's `covMcd`": covmcd,
    "statsmodels' `Huber`": lambda X: timed(Huber(), X[:, 0])[0],
    "`weibull_min.fit(floc=0)`": lambda X: timed(lambda: weibull_min.fit(X[:, 0], floc=0))[0],
    "The same, on `CensoredData`": lambda X: timed(censored_fit, X)[0],
}


def disparity():
    shapes = [(1000, 2), (1000, 5), (1000, 10), (10**4, 2), (10**4, 5), (10**5, 5), (10**6, 5)]
    censored = {"observed_column": 1}
    for name, settings, X, peer in [
        ("normal", {}, polluted(100, 1), "`MinCovDet`"),
        ("normal", {}, polluted(10**4, 20), "`MinCovDet`"),
        *(("normal", {}, polluted(*shape), "R's `covMcd`") for shape in shapes),
        ("normal", {}, polluted(10**6, 1), "statsmodels' `Huber`"),
        ("weibull", {}, lifetimes(10**6, censored=False), "`weibull_min.fit(floc=0)`"),
        ("weibull", censored, lifetimes(10**5, censored=True), "The same, on `CensoredData`"),
        (
            "weibull",
            censored | {"h": 0},
            lifetimes(10**5, censored=True),
            "The same, on `CensoredData`",
        ),
    ]:
        seconds, model = timed(DSMinDisparity(name, **settings).fit, X)
        yield {
            "Fit": name + ", censored" * bool(settings) + ", `h=0`" * ("h" in settings),
            "n": f"{len(X):,}",
            "d": len(model.value_names()),
            "Ours, ms": f"{1e3 * seconds:.1f}",
            "Peer": peer,
            "Ratio": f"**{PEERS[peer](X) / seconds:.1f}**",
        }


if __name__ == "__main__":
    main("benchmarks.md", {"disparity": disparity})

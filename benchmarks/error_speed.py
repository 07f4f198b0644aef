"""Time the measurement-error estimators against their peers, for doc/benchmarks.md."""

import subprocess
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from error_baselines import simex, statsmodels_glm
from error_designs import ON_Y, SIZES, Design, exact_covariates, true_covariate
from report import main, peak_megabytes, timed
from scipy import stats
from sklearn.mixture import GaussianMixture
from study_designs import respond

from skdsmle import DSDeconvolution, DSErrorsInVariables, DSErrorsInVariablesCox
from skdsmle.datasets import make_noisy_covariate, make_noisy_regression


def log_likelihood(noisy, atoms, weights):
    kept = weights > 0
    return np.log(stats.norm.pdf(noisy, atoms[kept]) @ weights[kept]).mean()


def mixsqp(noisy):
    with tempfile.TemporaryDirectory() as folder:
        noisy.tofile(path := Path(folder) / "noisy")
        script = Path(__file__).with_name("mixsqp.R")
        output = subprocess.run(["Rscript", script, path], capture_output=True, check=True).stdout
    numbers = np.array(output.split(), dtype=float)
    return numbers[0], *numbers[1:].reshape(2, -1)


def deconvolution_peers():
    rng = np.random.default_rng(5)
    laws = {
        "Three points": rng.choice([-2.0, 0, 3], 10**5),
        "Normal": rng.normal(0, 1.5, 10**5),
        "Gamma": rng.gamma(2, 1.5, 10**5),
    }
    for name, true in laws.items():
        noisy = rng.normal(true)[:, None]
        seconds, ours = timed(DSDeconvolution(error_variance=1).fit, noisy)
        their_seconds, atoms, weights = mixsqp(noisy)
        mixture = GaussianMixture(3, tol=1e-7, max_iter=1000, random_state=0)
        gain = log_likelihood(noisy, ours.support_[:, 0], ours.weights_)
        yield {
            "X": name,
            "Ours, s": f"{seconds:.3f}",
            "mixsqp: ratio": f"**{their_seconds / seconds:.1f}**",
            "mixsqp: our gain": f"{gain - log_likelihood(noisy, atoms, weights):+.1e}",
            "`GaussianMixture`: ratio": f"{timed(mixture.fit, noisy)[0] / seconds:.0f}",
        }


def deconvolution_sizes():
    rng = np.random.default_rng(6)
    true, sds = rng.gamma(3, 0.7, (10**6, 2)), rng.uniform(0.3, 1.5, (10**6, 1))
    noisy, by_row = rng.normal(true, 0.7), np.c_[rng.normal(true[:, :1], sds), sds]
    exact, first = rng.normal(true[:, :1]), {"error_variance": {0: 0.49}}
    sds = 0.7 * np.exp(rng.normal(-0.2 * true[:, :1], 0.3))
    telling = np.c_[rng.normal(true[:, :1], sds), sds]
    cases = [
        ("Design 10.1", [200], make_noisy_covariate(random_state=0), {"error_variance": {0: 0.2}}),
        ("One column", [10**5, 10**6], noisy[:, :1], first),
        ("Per-row variances", [10**5, 10**6], by_row, {"error_std_columns": {0: 1}}),
        (
            "Per-row variances that depend on X",
            [10**4, 10**6],
            telling,
            {"error_std_columns": {0: 1}},
        ),
        ("Two noisy columns", [10**5, 10**6], noisy, {"error_variance": 0.49}),
        ("One noisy, one exact", [10**4, 10**6], np.c_[noisy[:, :1], exact], first),
    ]
    for name, sizes, X, source in cases:
        for n_rows in sizes:
            fit, rows = DSDeconvolution(**source).fit, X[:n_rows]
            seconds, model = timed(fit, rows)
            yield {
                "Data": name,
                "n": f"{n_rows:,}",
                "Fit, s": f"{seconds:.3f}",
                "Memory, MB": f"{peak_megabytes(fit, rows):.0f}",
                "Atoms": len(model.weights_),
                "`max_gradient_`": f"{model.max_gradient_:.0e}",
            }


def summarise(model, X, y):
    return model.fit(X, y).summary()


def regression():
    X, y = make_noisy_regression(200, random_state=0)
    cases = [("Design 10.2", DSErrorsInVariables(error_variance={0: 0.1}), X, y, "gaussian", 0.1)]
    for n_rows, family, law in product([1000, 10**5], SIZES, ["normal", "skewed", "two-point"]):
        if n_rows == 1000 or law == "skewed":
            design = Design(family, law, 0.6, n_rows)
            data = design.sample(np.random.default_rng(8))
            cases.append(
                (f"{family}, {law}", design.estimator(), *data, family, design.error_variance)
            )
    for name, model, X, y, family, variance in cases:
        seconds = timed(summarise, model, X, y)[0]
        arguments = X, y, family, variance, np.random.default_rng(0), 100, statsmodels_glm
        yield {
            "Design": name,
            "n": f"{len(y):,}",
            "Ours, s": f"{seconds:.3f}",
            "Memory, MB": f"{peak_megabytes(summarise, model, X, y):.0f}",
            "SIMEX: ratio": f"**{timed(simex, *arguments)[0] / seconds:.1f}**",
        }


def ordinary_fits():
    import statsmodels.api as sm

    families = {"poisson": sm.families.Poisson(), "logistic": sm.families.Binomial()}

    def theirs(family, X, y):
        design = sm.add_constant(X)
        model = sm.OLS(y, design) if family == "gaussian" else sm.GLM(y, design, families[family])
        return model.fit().summary()

    for family, n_rows in product(SIZES, [10**5, 10**6]):
        design = Design(family, "skewed", 0.6, n_rows)
        X, y = design.sample(np.random.default_rng(8))
        seconds = timed(summarise, design.estimator(), X, y)[0]
        yield {
            "Family": family,
            "n": f"{n_rows:,}",
            "Ours, s": f"{seconds:.3f}",
            "Memory, MB": f"{peak_megabytes(summarise, design.estimator(), X, y):.0f}",
            "Our time over statsmodels'": f"**{seconds / timed(theirs, family, X, y)[0]:.2f}**",
        }


def cox():
    import pandas as pd
    from lifelines import CoxPHFitter

    for law, n_rows in product(["normal", "skewed"], [1000, 10**5]):
        rng = np.random.default_rng(9)
        exact = exact_covariates(n_rows, rng)
        true = true_covariate(law, exact, rng)[0]
        X, y = np.c_[rng.normal(true, 0.8), exact], respond("cox", true + exact @ ON_Y, rng)
        frame, model = (
            pd.DataFrame(np.c_[X, y]).rename(columns=str),
            DSErrorsInVariablesCox(error_variance={0: 0.64}),
        )
        seconds = timed(summarise, model, X, y)[0]
        theirs = timed(CoxPHFitter().fit, frame, "7", "8")[0]
        yield {
            "X": law,
            "n": f"{n_rows:,}",
            "Ours, s": f"{seconds:.3f}",
            "Memory, MB": f"{peak_megabytes(summarise, model, X, y):.0f}",
            "Our time over lifelines'": f"**{seconds / theirs:.2f}**",
        }


if __name__ == "__main__":
    tables = [deconvolution_peers, deconvolution_sizes, regression, ordinary_fits, cox]
    main("benchmarks.md", {table.__name__: table for table in tables})

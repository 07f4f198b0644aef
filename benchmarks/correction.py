"""Simulate the measurement-error estimators' accuracy, and write doc/correction.md."""

import warnings
from functools import cache, partial
from itertools import product

import numpy as np
from error_baselines import conditional_score, regression_calibration, simex
from error_designs import SIZES, Design
from joblib import Parallel, delayed
from report import main
from scipy import stats
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import FunctionTransformer

from skdsmle import BandwidthSearch, DSDeconvolution
from skdsmle.datasets import make_noisy_covariate

LAWS = ["normal", "skewed", "two-point"]
REPLICATIONS = {"gaussian": 400, "poisson": 250, "logistic": 200}


def repeat(task, count):
    """Stack what `task` returns for each of `count` generators."""
    jobs = (delayed(task)(np.random.default_rng([7, seed])) for seed in range(count))
    return np.array(Parallel(n_jobs=-1)(jobs))


def recovery():
    def task(n_rows, rng):
        X, true = make_noisy_covariate(n_rows, return_true=True, random_state=rng)
        model = partial(DSDeconvolution, error_variance={0: 0.2})
        fits = [
            model().fit(X),
            model().fit(np.c_[X, rng.normal(size=(n_rows, 5))]),
            BandwidthSearch(model(), criterion="variance_matching").fit(X).best_estimator_,
        ]
        distances = [
            stats.wasserstein_distance(fit.support_[:, 0], true[:, 0], fit.weights_) for fit in fits
        ]
        return np.array(distances) / stats.wasserstein_distance(X[:, 0], true[:, 0])

    for n_rows, count in [(200, 60), (2000, 10), (20_000, 4)]:
        means = [f"{mean:.3f}" for mean in repeat(partial(task, n_rows), count).mean(axis=0)]
        headings = ["Default", "With five more exact columns", "Variance matching"]
        yield {"n": f"{n_rows:,}", "Samples": count} | dict(zip(headings, means, strict=True))


def thesis_scheme():
    def task(h, rng):
        X, true = make_noisy_covariate(200, return_true=True, random_state=rng)
        model = partial(DSDeconvolution, error_variance={0: 0.2}, h=h, kernel_scale="covariance")
        best, held = model().fit(X), model(solver="thesis").fit(X)
        unit = stats.wasserstein_distance(X[:, 0], true[:, 0])
        distances = [
            stats.wasserstein_distance(fit.support_[:, 0], true[:, 0], fit.weights_) / unit
            for fit in (best, held)
        ]
        return [200 * (best.objective_ - held.objective_), held.max_gradient_, *distances]

    headings = ["Shortfall", "Its largest gradient", "Distance, maximiser", "Distance, scheme"]
    for h in [0.01, 0.04, 0.1]:
        means = [f"{mean:.3f}" for mean in repeat(partial(task, h), 20).mean(axis=0)]
        yield {"h": h} | dict(zip(headings, means, strict=True))


def denoising():
    def task(atoms, by_row, rng):
        sds = rng.uniform(0.5, 1.4, 10_000) if by_row else np.ones(10_000)
        true = rng.normal(size=10_000) if atoms is None else rng.choice(atoms, 10_000)
        X = np.c_[rng.normal(true, sds), sds]
        bayes = X[:, 0] / (1 + sds**2)
        if atoms is not None:
            bayes = softmax(stats.norm.logpdf(X[:, :1], atoms, X[:, 1:]), axis=1) @ atoms
        denoised = DSDeconvolution(error_std_columns={0: 1}).fit_transform(X)[:, 0]
        return np.mean((denoised - true) ** 2) / np.mean((bayes - true) ** 2)

    laws = {
        "Normal": None,
        "Two points": np.array([-1.0, 1]),
        "Mostly zero": np.r_[np.zeros(9), 3.3],
    }
    for (name, atoms), by_row in product(laws.items(), [False, True]):
        ratios = repeat(partial(task, atoms, by_row), 20)
        yield {
            "X": name,
            "Error sd": "0.5 to 1.4, by row" if by_row else 1,
            "Mean ratio": f"{ratios.mean():.3f}",
            "Worst": f"{ratios.max():.3f}",
        }


def _ours(design, X, y, **settings):
    """The estimates, whether each interval covers, and whether the fit converged."""
    if design.term:
        settings["basis"] = FunctionTransformer(design.features)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fit = design.estimator(**settings).fit(X, y)
    summary = fit.summary()
    covers = (summary.lower < design.truth) & (design.truth < summary.upper)
    return [summary.estimate, covers, np.full(len(covers), fit.converged_)]


def _alone(design, rng):
    return _ours(design, *design.sample(rng))


def _with_rivals(design, rng):
    X, y = design.sample(rng)
    arguments = X, y, design.family, design.error_variance
    return [
        *_ours(design, X, y),
        _ours(design, X, y, refine=False)[0],
        conditional_score(*arguments),
        regression_calibration(*arguments),
        simex(*arguments, rng, n_draws=25),
    ]


@cache
def _study(design):
    return repeat(partial(_with_rivals, design), REPLICATIONS[design.family])


def _main_designs():
    return [Design(*settings) for settings in product(SIZES, LAWS, [0.5, 0.8])]


def _labels(design):
    return {"Family": design.family, "X": design.law, "Ratio": design.ratio}


def _bias(estimates, truth):
    relative = estimates / truth - 1
    return f"{relative.mean():+.1%} ± {stats.sem(relative, axis=None):.1%}"


def _accuracy(design, results):
    return {
        "Bias": _bias(results[:, 0, 1], design.truth[1]),
        "Coverage, noisy": f"{results[:, 1, 1].mean():.3f}",
        "Coverage, exact": f"{results[:, 1, 2:].mean():.3f}",
        "Unconverged": int((1 - results[:, 2, 0]).sum()),
    }


def bias():
    for design in _main_designs():
        results = _study(design)
        rivals = results[:, 5:, 1].mean(axis=0) / design.truth[1] - 1
        yield (
            _labels(design)
            | _accuracy(design, results)
            | {
                "Bias of calibration": f"{rivals[0]:+.1%}",
                "Bias of SIMEX": f"{rivals[1]:+.1%}",
            }
        )


def precision():
    headings, ratios = ["Default", "`refine=False`", "Plain conditional score"], {}
    for design in _main_designs():
        squares = (_study(design)[:, :, 1] - design.truth[1]) ** 2
        errors = np.nanmean(squares, axis=0)
        ratios[design] = errors[[0, 3, 4]] / errors[5:].min()
        cells = [f"{ratio:.2f}" for ratio in ratios[design]]
        if failures := np.isnan(squares[:, 4]).sum():
            cells[-1] += f" ({failures} failed)"
        yield _labels(design) | dict(zip(headings, cells, strict=True))
    means = stats.gmean([ratio for design, ratio in ratios.items() if design.law != "normal"])
    cells = dict(zip(headings, (f"**{mean:.2f}**" for mean in means), strict=True))
    yield {"Family": "Geometric mean", "X": "not normal", "Ratio": ""} | cells


def small_logistic():
    for law in LAWS:
        design = Design("logistic", law, 0.5, n_rows=1000)
        results = repeat(partial(_alone, design), 500)
        largest = {"Largest slope": f"{np.abs(results[:, 0, 1]).max():.2f}"}
        yield {"X": law} | _accuracy(design, results) | largest


def large():
    for family, law in product(SIZES, ["curved mean", "varying spread", "skewed", "two-point"]):
        design = Design(family, law, 0.5, n_rows=30_000)
        results = repeat(partial(_alone, design), 12)
        errors = results[:, 0] - design.truth
        worst = np.abs(errors.mean(axis=0)).argmax()
        yield {
            "Family": family,
            "X": law,
            "Bias of the slope": _bias(results[:, 0, 1], design.truth[1]),
            "Largest bias of any coefficient": (
                f"{errors[:, worst].mean():+.4f} ± {stats.sem(errors[:, worst]):.4f}"
            ),
            "Coverage, all": f"{results[:, 1].mean():.2f}",
        }


def several():
    for family, law in product(SIZES, LAWS):
        design = Design(family, law, 0.5, n_noisy=5)
        results = repeat(partial(_alone, design), {"gaussian": 200, "poisson": 100}.get(family, 40))
        yield {
            "Family": family,
            "X": law,
            "Bias, mean of five": _bias(results[:, 0, 1:6], design.truth[1:6]),
            "Coverage, noisy": f"{results[:, 1, 1:6].mean():.3f}",
            "Unconverged": int((1 - results[:, 2, 0]).sum()),
        }


def basis():
    terms = [
        ("normal", "square"),
        ("skewed", "square"),
        ("skewed", "interaction"),
        ("two-point", "interaction"),
    ]
    for family, (law, term) in product(SIZES, terms):
        design = Design(family, law, 0.5, term=term)
        results = repeat(partial(_alone, design), {"gaussian": 100, "poisson": 60}.get(family, 24))
        yield {
            "Family": family,
            "X": law,
            "Term": term,
            "Bias, slope": _bias(results[:, 0, 1], design.truth[1]),
            "Bias, term": _bias(results[:, 0, -1], design.truth[-1]),
            "Coverage of both": f"{results[:, 1, [1, -1]].mean():.2f}",
            "Unconverged": int((1 - results[:, 2, 0]).sum()),
        }


if __name__ == "__main__":
    tables = [
        recovery,
        thesis_scheme,
        denoising,
        bias,
        precision,
        small_logistic,
        large,
        several,
        basis,
    ]
    main("correction.md", {table.__name__: table for table in tables})

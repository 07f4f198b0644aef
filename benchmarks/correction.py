"""Simulate the measurement-error estimators' accuracy, and write doc/correction.md."""

import warnings
from functools import cache, partial
from itertools import product

import numpy as np
from error_baselines import regression_calibration, simex
from error_designs import RESPONSES, SIZES, Design
from joblib import Parallel, delayed
from real_regressions import listed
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


@cache
def _real(name):
    """For each listed regression: our RMSE, calibration's, and how many of our fits warned."""
    results = {}
    for regression in listed(name):
        errors = repeat(regression.errors, 60)
        results[regression] = [*np.sqrt((errors[:, :2] ** 2).mean(axis=0)), errors[:, 2].sum()]
    return results


def real_sets():
    for regression, (ours, theirs, _) in _real("noise_sets.csv").items():
        yield {
            "Data": f"{regression.package}/{regression.item}",
            "Family": regression.family,
            "y on x": f"`{regression.y}` on `{regression.covariate}`",
            "Ours": f"{ours:.3f}",
            "Calibration": f"{theirs:.3f}",
            "Ratio": f"{ours / theirs:.2f}",
        }


def real_lists():
    for name in ["noise_sets.csv", "more_noise_sets.csv", "fresh_noise_sets.csv"]:
        ours, theirs, n_warned = np.transpose(list(_real(name).values()))
        ratios, is_linear = ours / theirs, np.array([x.family == "gaussian" for x in _real(name)])
        yield {
            "List": f"`{name}`",
            "Sets": len(ratios),
            "Geometric mean": f"**{stats.gmean(ratios):.2f}**",
            "Worst, linear": f"{ratios[is_linear].max():.2f}" if is_linear.any() else "",
            "Worst, others": f"{ratios[~is_linear].max():.2f}",
            "Fits that warned": int(n_warned.sum()),
        }


def _ours(design, X, y, **settings):
    """The estimates, whether each interval covers, and the standard errors."""
    if design.term:
        settings["basis"] = FunctionTransformer(design.features)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        summary = design.estimator(**settings).fit(X, y).summary()
    covers = (summary.lower < design.truth) & (design.truth < summary.upper)
    return [summary.estimate, covers, summary.std_error]


def _alone(design, rng):
    return _ours(design, *design.sample(rng))


def _with_rivals(design, rng):
    X, y = design.sample(rng)
    arguments = X, y, design.family, design.error_variance
    rivals = regression_calibration(*arguments), simex(*arguments, rng, n_draws=25)
    return [*_ours(design, X, y), *rivals]


def _bias(estimates, truth):
    relative = estimates / truth - 1
    return f"{relative.mean():+.1%} ± {stats.sem(relative, axis=None):.1%}"


def _accuracy(design, results, places=(1,)):
    """Pooled over the coefficients at these places."""
    estimates, covers, errors = results[:, :3, places].swapaxes(0, 1)
    return {
        "Bias": _bias(estimates, design.truth[[*places]]),
        "Coverage": f"{covers.mean():.3f}",
        "Error / sd": f"{(errors.mean(axis=0) / estimates.std(axis=0)).mean():.2f}",
    }


def covariates():
    for family, law, ratio in product(SIZES, LAWS, [0.5, 0.8]):
        design = Design(family, law, ratio)
        results = repeat(partial(_with_rivals, design), REPLICATIONS[family])
        errors = results[:, [0, 3, 4], 1] / design.truth[1] - 1
        squares = (errors**2).mean(axis=0)
        yield (
            {"Family": family, "X": law, "Ratio": ratio}
            | _accuracy(design, results)
            | {
                "Bias of calibration": f"{errors[:, 1].mean():+.1%}",
                "Bias of SIMEX": f"{errors[:, 2].mean():+.1%}",
                "MSE over the better's": f"{squares[0] / squares[1:].min():.2f}",
            }
        )


def _response_designs(term):
    for family, ratio in product(SIZES, [0.5, 0.25]):
        for response in RESPONSES[family]:
            n_rows = (8000 if response == "0/1" else 2000) * (2 if ratio < 0.5 else 1)
            design = Design(family, "skewed", ratio, n_rows, term=term, response=response)
            yield {"Family": family, "y": response, "Ratio": ratio, "n": f"{n_rows:,}"}, design


def responses():
    for labels, design in _response_designs(None):
        yield labels | _accuracy(design, repeat(partial(_alone, design), 300))


def responses_with_a_square():
    for labels, design in _response_designs("square"):
        results = repeat(partial(_alone, design), 100)
        yield (
            labels
            | _accuracy(design, results, [1, -1])
            | {
                "Bias": _bias(results[:, 0, 1], design.truth[1]),
                "Bias of the square": _bias(results[:, 0, -1], design.truth[-1]),
            }
        )


def other_designs():
    cases = [
        *((f"1,000 rows, {law}", Design("logistic", law, 0.5, 1000), 300) for law in LAWS),
        *(("Five noisy, skewed", Design(each, "skewed", 0.5, n_noisy=5), 100) for each in SIZES),
    ]
    for family in SIZES:
        for law in ["curved mean", "varying spread"]:
            cases.append((f"30,000 rows, {law}", Design(family, law, 0.5, 30_000), 50))
        design = Design(family, "two-point", 0.5, term="interaction")
        cases.append(("An interaction, two-point", design, 100))
    for name, design, count in sorted(cases, key=lambda case: list(SIZES).index(case[1].family)):
        places = [-1] if design.term else range(1, 1 + design.n_noisy)
        results = repeat(partial(_alone, design), count)
        labels = {"Family": design.family, "Design": name, "Samples": count}
        yield labels | _accuracy(design, results, places)


if __name__ == "__main__":
    tables = [
        recovery,
        thesis_scheme,
        denoising,
        real_sets,
        real_lists,
        covariates,
        responses,
        responses_with_a_square,
        other_designs,
    ]
    main("correction.md", {table.__name__: table for table in tables})

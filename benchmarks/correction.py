"""Simulate the measurement-error estimators' accuracy, and write doc/correction.md."""

import warnings
from functools import partial
from itertools import product

import numpy as np
from error_baselines import regression_calibration, simex
from error_designs import RESPONSES, SIZES, Design
from real_regressions import listed
from report import main, repeat
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import FunctionTransformer

LAWS = ["normal", "skewed", "two-point"]
REPLICATIONS = {"gaussian": 400, "poisson": 250, "logistic": 200}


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
            n_rows = (8000 if "0/1" in response else 2000) * (2 if ratio < 0.5 else 1)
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
        real_sets,
        real_lists,
        covariates,
        responses,
        responses_with_a_square,
        other_designs,
    ]
    main("correction.md", {table.__name__: table for table in tables})

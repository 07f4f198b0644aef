"""Simulate validation studies, surveys, limits and survival times, for doc/studies.md."""

from functools import partial
from itertools import product

import numpy as np
from error_designs import MEANS, RESPONSES
from report import main, repeat
from scipy import stats
from study_designs import SLOPES, Study, deviations, respond

from skdsmle import DSErrorsInVariables, DSErrorsInVariablesCox

SHAPES = ["normal", "skewed"]
DESIGNS = {
    "internal": "Sub-study of 20%",
    "picked_by_y": "Sub-study picked by y",
    "external": "Separate study of 500",
    "misclassified": "Misclassified, sub-study of 15%",
    "misclassified_external": "Misclassified, separate study of 1,000",
    "berkson": "Berkson",
    "clusters": "50 clusters in 5 strata",
}
GAUSSIAN_DESIGNS = {
    "correlated": "Correlated errors",
    "limits": "Upper limits",
    "deming": "Deming, n = 200",
}


def _slope(study, rng):
    summary = study.fit(rng).summary()
    return [summary.estimate[-2], summary.lower[-2] < SLOPES[study.family] < summary.upper[-2]]


def designs():
    for design, family in [*product(DESIGNS, SLOPES), *product(GAUSSIAN_DESIGNS, ["gaussian"])]:
        row = {"Design": (DESIGNS | GAUSSIAN_DESIGNS)[design], "Family": family}
        covered = []
        for shape in SHAPES:
            slopes, covers = repeat(partial(_slope, Study(design, family, shape)), 100).T
            errors = slopes / SLOPES[family] - 1
            row[f"Bias, {shape} x"] = f"{errors.mean():+.1%} ± {stats.sem(errors):.1%}"
            covered.append(covers)
        yield row | {"Coverage": f"{np.mean(covered):.3f}"}


def cox():
    def task(shape, slope, n_rows, rng):
        x = deviations(shape, n_rows, rng)
        w, y = rng.normal(x)[:, None], respond("cox", slope * x, rng)
        summary = DSErrorsInVariablesCox(error_variance=1.0).fit(w, y).summary()
        calibrated = summary.naive[0] / (1 - 1 / w.var(ddof=1))
        return [summary.estimate[0], calibrated, summary.lower[0] < slope < summary.upper[0]]

    for shape, slope, n_rows in product(SHAPES, [0.5, 1.0], [500, 5000]):
        ours, theirs, covers = repeat(partial(task, shape, slope, n_rows), 200).T
        yield {
            "X": shape,
            "Slope": slope,
            "n": f"{n_rows:,}",
            "Bias": f"{ours.mean() / slope - 1:+.1%} ± {stats.sem(ours) / slope:.1%}",
            "Coverage": f"{covers.mean():.3f}",
            "Bias of calibration": f"{theirs.mean() / slope - 1:+.1%}",
        }


def predictions():
    def task(family, response, n_rows, rng):
        x = deviations("skewed", n_rows + 2000, rng)[:, None]
        means = MEANS[family](2 + SLOPES[family] * x[:, 0])
        w, y = rng.normal(x, 0.7), RESPONSES[family][response](means, x[:, 0], rng)
        model = DSErrorsInVariables(error_variance=0.49, family=family).fit(w[:n_rows], y[:n_rows])
        cases = [(w, y, {}), (x, y, {"exact": True}), (x, means, {"exact": True, "mean": True})]
        covered = []
        for X, target, options in cases:
            lower, upper = model.predict_interval(X[n_rows:], **options)
            covered.append(np.mean((lower <= target[n_rows:]) & (target[n_rows:] <= upper)))
        return covered

    for family in ["gaussian", "poisson"]:
        for response, n_rows in product([*RESPONSES[family]][:5], [50, 1000]):
            covered = repeat(partial(task, family, response, n_rows), 100).mean(axis=0)
            headings = ["New y, noisy X", "New y, true X", "The curve"]
            cells = dict(zip(headings, map("{:.3f}".format, covered), strict=True))
            yield {"Family": family, "y": response, "n": f"{n_rows:,}"} | cells


def scatter():
    def task(variance, n_rows, rng):
        x, (x_sds, y_sds) = rng.normal(size=n_rows), rng.uniform(0.1, 0.5, (2, n_rows))
        model = DSErrorsInVariables(error_std_columns={0: 1}, y_error_std_column=2)
        y = rng.normal(x, np.sqrt(y_sds**2 + variance))
        lower, upper = model.fit(
            np.c_[rng.normal(x, x_sds), x_sds, y_sds], y
        ).residual_variance_interval()
        return [lower <= variance <= upper, model.residual_variance_ == 0]

    for variance, n_rows in product([0, 0.02, 0.25], [20, 200]):
        covers, is_zero = repeat(partial(task, variance, n_rows), 400).mean(axis=0)
        yield {
            "Variance": variance,
            "n": n_rows,
            "Coverage": f"{covers:.3f}",
            "Estimated as 0": f"{is_zero:.2f}",
        }


if __name__ == "__main__":
    main("studies.md", {table.__name__: table for table in [designs, cox, predictions, scatter]})

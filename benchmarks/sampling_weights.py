"""Coverage of 95% intervals under sampling weights: python benchmarks/sampling_weights.py

Rows of a population are kept with a known chance, and weighted by its inverse. The chance is
either unrelated to the row, or rises with its values, so that an unweighted fit is biased.
"""

import argparse
import re
import warnings

import numpy as np
from scipy.special import expit
from scipy.stats import rankdata

import skdsmle as ds


def normal(rng, size):
    return rng.normal(size=(size, 1)), None


def correlated(rng, size):
    return rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], size), None


def two_normals(rng, size):
    return rng.normal(5.0 * (rng.random((size, 1)) < 0.6)), None


def gamma(rng, size):
    return rng.gamma(3, 2, (size, 1)), None


def counts(rng, size):
    return rng.poisson(4, (size, 1)), None


def regression(response):
    def draw(rng, size):
        true = rng.normal(size=size)
        return rng.normal(true, 0.5)[:, None], response(rng, 0.5 * true)

    return draw


NOISY = {"error_variance": 0.25}
# Each estimator with its population, and the true values in the order of its summary.
DESIGNS = {
    "mixture, one normal": (ds.DSMixture(), normal, [0, 1]),
    "mixture, two normals": (ds.DSMixture(2), two_normals, [0.4, 0.6, 0, 5, 1, 1]),
    "robust normal": (ds.DSMinDisparity(), normal, [0, 1]),
    "robust normal, two columns": (ds.DSMinDisparity(), correlated, [0, 0, 1, 1, 0.5]),
    "robust gamma": (ds.DSMinDisparity("gamma"), gamma, [3, 2]),
    "robust Poisson": (ds.DSMinDisparity("poisson"), counts, [4]),
    "linear": (
        ds.DSErrorsInVariables(**NOISY),
        regression(lambda rng, predictor: rng.normal(predictor)),
        [0, 0.5],
    ),
    "Poisson": (
        ds.DSErrorsInVariables(family="poisson", **NOISY),
        regression(lambda rng, predictor: rng.poisson(np.exp(predictor))),
        [0, 0.5],
    ),
    "logistic": (
        ds.DSErrorsInVariablesClassifier(**NOISY),
        regression(lambda rng, predictor: rng.logistic(predictor) > 0),
        [0, 0.5],
    ),
}


def survey(population, rng, n_rows, informative):
    """About `n_rows` rows, with weights near 1,000 that vary tenfold."""
    X, y = population(rng, 2 * n_rows)
    related = X[:, 0] if y is None else y
    ranks = rankdata(related) / len(X) if informative else rng.random(len(X))
    chances = 0.05 + 0.9 * expit(6 * (ranks - 0.5))
    kept = rng.random(len(X)) < chances
    return X[kept], None if y is None else y[kept], 500 / chances[kept]


def coverage(design, n_rows, informative, n_samples):
    (estimator, population, truth), hits = design, []
    for seed in range(n_samples):
        X, y, weights = survey(population, np.random.default_rng(seed), n_rows, informative)
        summary = estimator.fit(X, y, sample_weight=weights).summary()
        hits.append((summary.lower <= truth) & (truth <= summary.upper))
    return np.mean(hits, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="the designs to run")
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--samples", type=int, default=1000)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Fit | Weights unrelated to the rows | Weights that depend on them |\n|---|---|---|")
    for name, design in DESIGNS.items():
        if re.search(options.pattern, name):
            found = [coverage(design, options.rows, each, options.samples) for each in [0, 1]]
            cells = [f"{100 * own.min():.1f} to {100 * own.max():.1f}" for own in found]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

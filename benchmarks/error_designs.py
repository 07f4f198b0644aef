"""Simulated regressions with noisy covariates and six mixed exact ones."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from skdsmle import DSErrorsInVariables, DSErrorsInVariablesClassifier

SIZES = {"gaussian": 500, "poisson": 1000, "logistic": 5000}
SLOPES = {"gaussian": 2.0, "poisson": 0.7, "logistic": 1.0}
ON_X = np.array([0.5, -0.3, 0.3, 0.5, -0.4, 0.2])
ON_Y = np.array([0.3, 0.2, -0.2, 0.4, -0.3, 0.0])


def exact_covariates(n_rows, rng):
    """Two normal, a uniform, two binary and a skewed one, all of mean zero."""
    return np.c_[
        rng.normal(size=(n_rows, 2)),
        rng.uniform(-1.7, 1.7, n_rows),
        (rng.random((n_rows, 2)) < [0.5, 0.25]) - np.array([0.5, 0.25]),
        rng.gamma(4, 0.5, n_rows) - 2,
    ]


def true_covariate(law, exact, rng):
    """Return x, and its variance given the exact covariates."""
    n_rows, mean = len(exact), exact @ ON_X
    if law == "two-point":
        chances = expit(1.5 * mean)
        return np.where(rng.random(n_rows) < chances, 1.0, -1.0), 4 * chances * (1 - chances)
    if law == "skewed":
        return mean + 0.8 * (rng.gamma(2, 1, n_rows) - 2) / np.sqrt(2), 0.64
    if law == "curved mean":
        mean = mean + 0.5 * np.sin(2 * exact[:, 0]) + exact[:, 1] * exact[:, 3]
    variance = 0.64 * (1 + 1.5 * exact[:, 3]) if law == "varying spread" else 0.64
    return rng.normal(mean, np.sqrt(variance)), variance


def _lognormal(n_rows, rng):
    return (rng.lognormal(size=n_rows) - np.exp(0.5)) / np.sqrt(np.e**2 - np.e)


def _binary(mean, x, rng):
    return 1.0 * (rng.random(len(x)) < mean)


# For each family: ways to draw a y that has a given mean, from that mean and the true x.
RESPONSES = {
    "gaussian": {
        "normal": lambda mean, x, rng: rng.normal(mean),
        "heteroscedastic": lambda mean, x, rng: rng.normal(mean, 0.7 * np.exp(x / 2)),
        "lognormal": lambda mean, x, rng: mean + _lognormal(len(x), rng),
        "t, 3 d.f.": lambda mean, x, rng: mean + rng.standard_t(3, len(x)),
    },
    "poisson": {
        "Poisson": lambda mean, x, rng: rng.poisson(mean),
        "overdispersed": lambda mean, x, rng: rng.poisson(mean * rng.gamma(2, 0.5, len(x))),
        "underdispersed": lambda mean, x, rng: np.floor(mean + rng.random(len(x))),
        "zero-inflated": lambda mean, x, rng: rng.poisson(mean / 0.6) * (rng.random(len(x)) < 0.6),
        "rates": lambda mean, x, rng: mean * rng.gamma(4, 0.25, len(x)),
        "0/1": _binary,
    },
    "logistic": {"0/1": _binary, "0/1, rare": _binary},
}
MEANS = {"gaussian": np.positive, "poisson": np.exp, "logistic": expit}


@dataclass(frozen=True)
class Design:
    """`ratio` is Var(x | z) / Var(w | z). `term` adds x squared, or x times a binary covariate.

    `response` is an entry of `RESPONSES`, by default the family's own distribution.
    """

    family: str
    law: str
    ratio: float
    n_rows: int | None = None
    n_noisy: int = 1
    term: str | None = None
    response: str | None = None

    @cached_property
    def error_variance(self):
        rng = np.random.default_rng(0)
        variance = np.mean(true_covariate(self.law, exact_covariates(10**5, rng), rng)[1])
        return variance * (1 / self.ratio - 1)

    @property
    def truth(self):
        slopes = SLOPES[self.family] * (-1.0) ** np.arange(self.n_noisy) / np.sqrt(self.n_noisy)
        extra = {None: [], "square": [-0.3], "interaction": [0.5]}[self.term]
        intercept = -1.0 if self.family == "logistic" else 0.5
        slopes = np.r_[slopes, ON_Y, SLOPES[self.family] * np.array(extra)]
        if (self.family, self.response) == ("poisson", "0/1"):  # risks that stay under 1
            return np.r_[-2.5, 0.6 * slopes]
        return np.r_[-3.0 if self.response == "0/1, rare" else intercept, slopes]

    def features(self, covariates):
        other = {"square": 0, "interaction": self.n_noisy + 3}.get(self.term)
        if other is None:
            return covariates
        return np.c_[covariates, covariates[:, 0] * covariates[:, other]]

    def sample(self, rng):
        exact = exact_covariates(self.n_rows or SIZES[self.family], rng)
        shuffles = [np.roll(exact, place, axis=1) for place in range(1, self.n_noisy)]
        true = np.transpose([true_covariate(self.law, z, rng)[0] for z in [exact, *shuffles]])
        predictor = self.truth[0] + self.features(np.c_[true, exact]) @ self.truth[1:]
        X = np.c_[rng.normal(true, np.sqrt(self.error_variance)), exact]
        draws = RESPONSES[self.family]
        draw = draws[self.response or next(iter(draws))]
        return X, draw(MEANS[self.family](predictor), true[:, 0], rng)

    def estimator(self, **settings):
        settings["error_variance"] = dict.fromkeys(range(self.n_noisy), self.error_variance)
        if self.family == "logistic":
            return DSErrorsInVariablesClassifier(**settings)
        return DSErrorsInVariables(family=self.family, **settings)

"""Compare DSBivariateSurvival with Dabrowska's estimator; write doc/survival.md."""

import tracemalloc
from functools import partial

import numpy as np
from report import main, timed
from scipy import stats
from sklearn.base import BaseEstimator
from surpyval.multivariate import Dabrowska

from skdsmle import DSBivariateSurvival, replicate
from skdsmle.datasets import make_censored_pairs

# Every design has unit exponential margins, so these are the points' marginal survivals.
LEVELS = np.stack(np.meshgrid(*[np.linspace(0.9, 0.2, 8)] * 2), axis=-1).reshape(-1, 2)
POINTS = -np.log(LEVELS)


class Peer(BaseEstimator):
    def fit(self, times, events):
        self.fitted_ = Dabrowska.fit(times, c=1 - events)
        return self

    def survival_function(self, points):
        return self.fitted_.sf(points)


def squared_errors(estimators, sampler, truth, n_replications):
    """Each replication's mean squared error over the points, by estimator."""
    study = replicate(
        estimators,
        sampler,
        n_replications=n_replications,
        statistic=lambda fit: np.mean((fit.survival_function(POINTS) - truth) ** 2),
        verbose=False,
    )
    return {name: errors[:, 0] for name, errors in study.estimates.items()}


def against_peer(sampler, truth, replications):
    """The ratio of the mean squared errors, with the standard error of a paired ratio."""
    row = {}
    for n_rows, count in replications.items():
        estimators = {"ours": DSBivariateSurvival(), "peer": Peer()}
        ours, peer = squared_errors(estimators, partial(sampler, n_rows), truth, count).values()
        ratio = ours.mean() / peer.mean()
        row[f"n = {n_rows:,}"] = f"{ratio:.2f} ± {stats.sem(ours - ratio * peer) / peer.mean():.2f}"
    return row


def clayton_copula(levels, tau):
    if tau in (0, 1):
        return levels.min(axis=1) if tau else levels.prod(axis=1)
    strength = 2 * tau / (1 - tau)
    return ((levels**-strength).sum(axis=1) - 1) ** (-1 / strength)


def clayton_pairs(n_rows, rng, tau=0.5, **design):
    return make_censored_pairs(n_rows, kendall_tau=tau, random_state=rng, **design)


def clayton():
    for common in [False, True]:
        for tau in [0, 0.25, 0.5, 0.8]:
            sampler = partial(clayton_pairs, tau=tau, common_censoring=common)
            yield {
                "Censoring times": "Common" if common else "Independent",
                "Kendall's tau": tau,
            } | against_peer(sampler, clayton_copula(LEVELS, tau), {200: 200, 2000: 50})


def censored(true, ends):
    return np.minimum(true, ends), true <= ends


def others():
    normal = stats.multivariate_normal(cov=[[1, -0.6], [-0.6, 1]], seed=0)

    def opposed(n_rows, rng):
        true = -stats.norm.logcdf(normal.rvs(n_rows, rng))
        return censored(true, rng.uniform(0, 2.5, (n_rows, 2)))

    def early(n_rows, rng):
        true = -np.log(-np.expm1(-clayton_pairs(n_rows, rng, censoring=0)[0]))
        return censored(true, np.minimum(rng.exponential(3, (n_rows, 1)), 1.7))

    def shocked(n_rows, rng):
        shocks = rng.exponential(2, (n_rows, 3))
        return censored(np.minimum(shocks[:, :2], shocks[:, 2:]), rng.exponential(1.5, (n_rows, 2)))

    def rounded(n_rows, rng):
        true = np.ceil(4 * clayton_pairs(n_rows, rng, censoring=0)[0])
        return censored(true / 4, np.ceil(rng.exponential(6, (n_rows, 2))) / 4)

    for label, sampler, truth in [
        ("Normal copula, -0.6; uniform censoring", opposed, normal.cdf(stats.norm.ppf(LEVELS))),
        (
            "Clayton reversed; common censoring, and an end of study",
            early,
            LEVELS.sum(axis=1) - 1 + clayton_copula(1 - LEVELS, 0.5),
        ),
        ("A common shock, a third equal", shocked, np.sqrt(LEVELS.prod(1) * LEVELS.min(1))),
        (
            "All equal; common censoring",
            partial(clayton_pairs, tau=1, common_censoring=True),
            clayton_copula(LEVELS, 1),
        ),
        ("Clayton in steps of 0.25", rounded, clayton_copula(np.exp(-(POINTS // 0.25) / 4), 0.5)),
        (
            "Clayton, 65% censored",
            partial(clayton_pairs, censoring=0.65),
            clayton_copula(LEVELS, 0.5),
        ),
    ]:
        yield {"Design": label} | against_peer(sampler, truth, {200: 150, 2000: 40})


def scaled_errors(estimators, n_rows, common, count):
    sampler = partial(clayton_pairs, n_rows, common_censoring=common)
    errors = squared_errors(estimators, sampler, clayton_copula(LEVELS, 0.5), count)
    return {
        name: f"{n_rows * own.mean():.2f} ± {n_rows * stats.sem(own):.2f}"
        for name, own in errors.items()
    }


def rate():
    for n_rows, count in {200: 200, 2000: 80, 10_000: 40, 50_000: 30}.items():
        row = {"n": f"{n_rows:,}"}
        for label, common in [("Independent censoring", False), ("Common censoring", True)]:
            row |= scaled_errors({label: DSBivariateSurvival()}, n_rows, common, count)
        yield row


def bandwidth():
    for h in ["auto", 0, 0.03, 0.3]:
        estimators = {
            f"`refine={refine}`": DSBivariateSurvival(h=h, refine=refine)
            for refine in [True, False]
        }
        yield {"h": h} | scaled_errors(estimators, 2000, True, 40)


def fit_and_evaluate(estimator, times, events):
    return estimator.fit(times, events).survival_function(POINTS)


def speed():
    for n_rows in [200, 3000, 100_000]:
        data = clayton_pairs(n_rows, 0)
        ours = timed(fit_and_evaluate, DSBivariateSurvival(), *data)[0]
        peer = timed(fit_and_evaluate, Peer(), *data)[0] if n_rows <= 3000 else None
        tracemalloc.start()
        fit_and_evaluate(DSBivariateSurvival(), *data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield {
            "n": f"{n_rows:,}",
            "Seconds": f"{ours:.3f}",
            "Dabrowska, seconds": f"{peer:.3f}" if peer else "not run",
            "Speed-up": f"{peer / ours:.1f}" if peer else "",
            "Peak MB allocated": f"{peak / 1e6:.0f}",
        }


if __name__ == "__main__":
    main(
        "survival.md",
        {table.__name__: table for table in [clayton, others, rate, bandwidth, speed]},
    )

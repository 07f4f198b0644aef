"""Simulate DSMinDisparity's efficiency, robustness and inference; write doc/robustness.md."""

import itertools
from functools import partial

import numpy as np
from report import main
from scipy import stats
from sklearn.base import BaseEstimator, clone
from sklearn.covariance import EmpiricalCovariance, MinCovDet

from skdsmle import DSMinDisparity, DSMixture, goodness_of_fit, replicate

run = partial(replicate, n_jobs=-1, verbose=False)
FAMILIES = {
    "normal": {"loc": 3.0, "scale": 2.0},
    "gamma": {"a": 2.0, "scale": 3.0},
    "weibull_min": {"c": 1.5, "scale": 2.0},
    "lognorm": {"s": 0.7, "scale": 5.0},
    "poisson": {"mu": 6.0},
}
SHAPES = FAMILIES | {"genextreme": {"c": -0.2, "loc": 10.0, "scale": 2.0}}


def law(name):
    return getattr(stats, "norm" if name == "normal" else name)(**SHAPES[name])


class Likelihood(BaseEstimator):
    """scipy's maximum likelihood fit, to the first `n_rows` rows."""

    def __init__(self, name, n_rows=None):
        self.name, self.n_rows = name, n_rows

    def fit(self, X, y=None):
        x, family = X[: self.n_rows, 0], law(self.name).dist
        if self.name == "poisson":
            self.values_ = [x.mean()]
        else:
            self.values_ = family.fit(x) if self.name == "normal" else family.fit(x, floc=0)[::2]
        return self


class Inliers(EmpiricalCovariance):
    """The sample moments of the first 70% of the rows."""

    def fit(self, X, y=None):
        return super().fit(X[: int(0.7 * len(X))])


def one_column(name, sampler, n_replications, n_inliers=None):
    return (
        run(
            {"ours": DSMinDisparity(name), "likelihood": Likelihood(name, n_inliers)},
            sampler,
            n_replications=n_replications,
            truth={f"{parameter}[x0]": value for parameter, value in FAMILIES[name].items()},
            statistic={"likelihood": lambda fit: fit.values_},
        )
        .summary()
        .to_frame()
    )


def clean():
    for name in FAMILIES:
        table = one_column(name, partial(law(name).rvs, (500, 1)), 1000)
        for parameter, row in table.loc["ours"].iterrows():
            yield {
                "Family": name,
                "Parameter": parameter.removesuffix("[x0]"),
                "Efficiency": f"{table.loc['likelihood', parameter].mse / row.mse:.3f}",
                "Coverage": f"{row.coverage:.3f}",
            }


def contaminated():
    for name in FAMILIES:
        own, row = law(name), {"Family": name}
        for distance in [8, 30]:

            def sampler(rng, own=own, distance=distance):
                far = own.mean() + own.std() * (distance + rng.exponential(size=(150, 1)))
                return np.r_[
                    own.rvs((350, 1), rng), far.round() if own.dist.name == "poisson" else far
                ]

            table = one_column(name, sampler, 200, 350)
            row[f"{distance} sd away"] = (
                f"{np.sqrt(table.loc['ours'].mse / table.loc['likelihood'].mse).max():.2f}"
            )
        yield row


SMALL = ["normal", "weibull_min", "gamma", "lognorm", "genextreme"]


def small_fit(name, seed, n_rows):
    """Errors of ours and of maximum likelihood, hits of the intervals, and a gross row's fate."""
    own, truth = law(name), np.array(list(SHAPES[name].values()))
    X = own.rvs((n_rows, 1), np.random.default_rng([n_rows, seed]))
    model = DSMinDisparity(name).fit(X)
    table, level = model.summary(), model.quantile(0.99)
    targets = np.r_[truth, own.ppf(0.99)]
    hits = (np.r_[table.lower, level.lower] < targets) & (targets < np.r_[table.upper, level.upper])
    ignored = np.nan
    if seed % 10 == 0:
        X[: n_rows // 10] = 100 * own.mean() * np.linspace(1, 1.5, n_rows // 10)[:, None]
        ignored = DSMinDisparity(name).fit(X).observation_weights_[0] < 0.1
    return (table.estimate - truth) ** 2, (table.naive - truth) ** 2, hits, ignored


def small():
    for name, n_rows in itertools.product(SMALL, [10, 15, 20, 50]):
        count = 200 if name == "genextreme" else 400
        fits = [small_fit(name, seed, n_rows) for seed in range(count)]
        ours, plain, hits, ignored = (np.nanmean(own, axis=0) for own in zip(*fits, strict=True))
        yield {
            "Family": name,
            "n": n_rows,
            "Efficiency": f"{(plain / ours).min():.2f}",
            "Coverage, parameters": f"{hits[:-1].min():.3f} to {hits[:-1].max():.3f}",
            "Coverage, 0.99 quantile": f"{hits[-1]:.3f}",
            "Gross rows ignored": f"{ignored:.2f}",
        }


def censored_rows(kind, share, own, rng, n_rows=200):
    """Each row's lower end, upper end and entry, with about `share` of the rows censored."""
    entry = own.ppf(rng.uniform(-0.25, 0.75, 4 * n_rows).clip(0)) * (kind == "right, late entry")
    values = own.rvs(4 * n_rows, rng)
    entry, values = (each[values > entry][:n_rows] for each in [entry, values])
    # As a level of what is left of the distribution, a limit has a mean of 1 - share.
    levels = np.full(n_rows, 1 - share)
    if kind != "right, at one time":
        levels = rng.beta(4 * (1 - share), 4 * share, n_rows)
    limits = own.isf(levels if kind == "left" else own.sf(entry) * (1 - levels))
    if kind == "left":
        return np.c_[np.where(values < limits, 0, values), np.maximum(values, limits), entry]
    if kind == "interval":
        gap, is_seen = own.std(), rng.random(n_rows) > share
        phase = gap * rng.random(n_rows)
        lower = (values - phase) // gap * gap + phase
        return np.c_[np.where(is_seen, values, [np.maximum(lower, 0), lower + gap]).T, entry]
    return np.c_[np.minimum(values, limits), np.where(values > limits, np.inf, values), entry]


def censored():
    kinds = ["right", "right, at one time", "right, late entry", "left", "interval"]
    designs = [
        *itertools.product(["weibull_min"], kinds),
        ("lognorm", "right"),
        ("lognorm", "left"),
    ]
    for (name, kind), share in itertools.product(designs, [0.3, 0.7]):
        model = DSMinDisparity(name, interval_columns=(0, 1), entry_column=2)
        rng, truth, errors = np.random.default_rng(0), list(SHAPES[name].values()), []
        for _ in range(40):
            X = censored_rows(kind, share, law(name), rng)
            clean, factors = model.fit(X).summary(), np.c_[[100, 100, 1]].T
            long, early = X.copy(), X.copy()
            long[:20] *= factors
            early[:20] = law(name).median() / 1000 * rng.uniform(0.5, 1.5, (20, 1)) * [1, 1, 0]
            inliers = clone(model).set_params(h=0).fit(X[20:]).summary()
            gross = [model.fit(own).summary().estimate for own in [long, early]]
            errors.append(np.array([clean.estimate, clean.naive, inliers.estimate, *gross]) - truth)
        ours, plain, inliers, long, early = np.mean(np.square(errors), axis=0)
        yield {
            "Family": name,
            "Censoring": kind,
            "Share": f"{share:.0%}",
            "Efficiency": f"{(plain / ours).min():.2f}",
            "Times 100": f"{np.sqrt(long / inliers).max():.2f}",
            "Early failures": f"{np.sqrt(early / inliers).max():.2f}",
        }


def correlated(n_columns):
    """A mixing matrix for columns with a correlation of 0.7 between neighbours."""
    return np.linalg.cholesky(0.7 ** np.abs(np.subtract.outer(*[np.arange(n_columns)] * 2)))


def squared_errors(estimators, n_columns, n_replications, shift=None):
    """Mean squared errors of the location and the covariance, after whitening by the truth."""
    mixing = correlated(n_columns)
    whitener = np.linalg.inv(mixing)

    def sampler(rng):
        X = rng.normal(size=(2000, n_columns))
        X[1400:] += 0 if shift is None else shift
        return X @ mixing.T

    def errors(fit):
        misses = whitener @ fit.covariance_ @ whitener.T - np.eye(n_columns)
        return [np.sum((whitener @ fit.location_) ** 2), np.sum(misses**2)]

    study = run(estimators, sampler, n_replications=n_replications, statistic=errors)
    return {name: estimates.mean(axis=0) for name, estimates in study.estimates.items()}


def multivariate():
    for n_columns in [2, 3, 4, 6, 7, 10, 20]:
        ours, mixing = {"ours": DSMinDisparity()}, correlated(n_columns)
        plain = squared_errors(ours | {"peer": EmpiricalCovariance()}, n_columns, 200)
        everywhere = np.linalg.solve(mixing, np.full(n_columns, 6.0))
        far = squared_errors(ours | {"peer": Inliers()}, n_columns, 60, everywhere)
        peers = {"inliers": Inliers(), "peer": MinCovDet()}
        near = squared_errors(ours | peers, n_columns, 12, 6 * np.eye(n_columns)[-1])
        yield {
            "d": n_columns,
            "Efficiency, location": f"{plain['peer'][0] / plain['ours'][0]:.2f}",
            "Efficiency, covariance": f"{plain['peer'][1] / plain['ours'][1]:.2f}",
            "Every coordinate": f"{np.sqrt(far['ours'] / far['peer']).max():.2f}",
            "One direction": f"{np.sqrt(near['ours'] / near['inliers']).max():.2f}",
            "One direction, `MinCovDet`": f"{np.sqrt(near['peer'] / near['inliers']).max():.2f}",
        }


class Tested(BaseEstimator):
    def __init__(self, estimator):
        self.estimator = estimator

    def fit(self, X, y=None):
        self.pvalue_ = goodness_of_fit(self.estimator.fit(X), X).pvalue
        return self


def rejections():
    def normal(shape):
        return lambda rng: rng.normal(size=shape) @ correlated(shape[1]).T

    def draws(own, n_rows):
        return lambda rng: own.rvs((n_rows, 1), rng)

    def two_clusters(rng):
        return normal((500, 2))(rng) + 4 * rng.integers(2, size=(500, 1)) * [1, -1]

    for label, estimator, sampler, count in [
        ("Normal, n = 100", DSMinDisparity(), normal((100, 1)), 500),
        ("Normal, n = 500, 2 correlated columns", DSMinDisparity(), normal((500, 2)), 500),
        ("Normal, n = 500, 5 correlated columns", DSMinDisparity(), normal((500, 5)), 500),
        ("Gamma, n = 500", DSMinDisparity("gamma"), draws(law("gamma"), 500), 500),
        ("Poisson, n = 500", DSMinDisparity("poisson"), draws(law("poisson"), 500), 500),
        ("`DSMixture(2)`, n = 500, 2 columns", DSMixture(2), two_clusters, 500),
        ("Wrong: normal for t(5), n = 500", DSMinDisparity(), draws(stats.t(5), 500), 100),
        (
            "Wrong: lognormal for gamma, n = 500",
            DSMinDisparity("lognorm"),
            draws(law("gamma"), 500),
            100,
        ),
        ("Wrong: one normal for two clusters", DSMinDisparity(), two_clusters, 100),
    ]:
        study = run(
            {"test": Tested(estimator)},
            sampler,
            n_replications=count,
            statistic=lambda fit: fit.pvalue_ < 0.05,
        )
        summary = study.summary()
        yield {
            "Fit and data": label,
            "Rejected at 5%": f"{summary.mean[0]:.3f} ± {summary.bias_error[0]:.3f}",
        }


if __name__ == "__main__":
    main(
        "robustness.md",
        {
            table.__name__: table
            for table in [clean, small, contaminated, censored, multivariate, rejections]
        },
    )

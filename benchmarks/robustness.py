"""Simulate DSMinDisparity's efficiency, robustness and inference; write doc/robustness.md."""

from functools import partial

import numpy as np
from report import main
from scipy import stats
from sklearn.base import BaseEstimator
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


def law(name):
    return getattr(stats, "norm" if name == "normal" else name)(**FAMILIES[name])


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
        ("Normal, n = 100", DSMinDisparity(), normal((100, 1)), 2000),
        ("Normal, n = 500, 2 correlated columns", DSMinDisparity(), normal((500, 2)), 1000),
        ("Normal, n = 500, 5 correlated columns", DSMinDisparity(), normal((500, 5)), 1000),
        ("Gamma, n = 500", DSMinDisparity("gamma"), draws(law("gamma"), 500), 1000),
        ("Poisson, n = 500", DSMinDisparity("poisson"), draws(law("poisson"), 500), 1000),
        ("`DSMixture(2)`, n = 500, 2 columns", DSMixture(2), two_clusters, 1000),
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
        {table.__name__: table for table in [clean, contaminated, multivariate, rejections]},
    )

import os
import warnings
from functools import partial

import numpy as np
import pytest
from distributed import Client, LocalCluster
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import t
from sklearn.base import BaseEstimator
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

from skdsmle import BandwidthSearch, DSMixture, bootstrap, replicate
from skdsmle.datasets import make_noisy_regression, make_normal_mixture


def small_study(n_jobs):
    estimators = {
        "ours": DSMixture(2),
        "peer": GaussianMixture(2, init_params="random", max_iter=2, tol=3e-4),
    }

    sampler = partial(make_normal_mixture, 60, mean=5)
    return replicate(
        estimators, lambda rng: sampler(random_state=rng), n_replications=12, n_jobs=n_jobs
    )


def assert_same(study, other):
    for name, estimates in study.estimates.items():
        assert_allclose(other.estimates[name], estimates, rtol=1e-9)
        assert_array_equal(other.unconverged[name], study.unconverged[name])


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_results_do_not_depend_on_the_backend(backend):
    serial = small_study(1)
    assert 0 < serial.unconverged["peer"].sum() < 12
    with parallel_config(backend=backend):
        assert_same(serial, small_study(2))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_multiprocessing_backend_agrees_too():
    X = make_normal_mixture(random_state=0)
    with parallel_config(backend="multiprocessing"):
        parallel = bootstrap(DSMixture(), X, n_resamples=8, n_jobs=2)
    assert_allclose(parallel.estimates, bootstrap(DSMixture(), X, n_resamples=8).estimates)


def test_a_dask_cluster_does_the_work_and_agrees():

    X = make_normal_mixture(random_state=0)
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        LocalCluster(host="127.0.0.1", processes=True, **settings) as cluster,
        Client(cluster) as client,
        parallel_config(backend="dask"),
    ):
        study = small_study(-1)
        runners = bootstrap(
            DSMixture(2), X, n_resamples=40, statistic=lambda _: os.getpid(), n_jobs=-1
        )
        workers = set(client.run(os.getpid).values())
    assert set(runners.estimates[:, 0]) == workers
    assert os.getpid() not in workers
    assert_same(small_study(1), study)


def test_figures_and_their_errors_match_normal_theory():
    n_rows, count = 10, 600
    summary = replicate(
        {"normal": DSMixture(shrinkage=0)},
        lambda rng: rng.normal(size=(n_rows, 1)),
        n_replications=count,
        truth={"mean[0, x0]": 0, "variance[0, x0]": 1},
        verbose=False,
    ).summary()
    mean, variance = (summary.to_frame().loc["normal"].iloc[row] for row in [0, 1])
    covers = 2 * t(n_rows - 1).cdf(1.96 * (1 - 1 / n_rows) ** 0.5) - 1
    for row, figure, value in [
        (mean, "bias", 0),
        (mean, "sd", n_rows**-0.5),
        (mean, "mse", 1 / n_rows),
        (mean, "coverage", covers),
        (variance, "bias", -1 / n_rows),
        (variance, "mse", (2 * n_rows - 1) / n_rows**2),
    ]:
        assert abs(row[figure] - value) < 3 * row[f"{figure}_error"]
    errors = mean[["bias_error", "sd_error", "mse_error", "coverage_error"]].to_numpy(float)
    variances = [1 / n_rows, 1 / (2 * n_rows), 2 / n_rows**2, covers * (1 - covers)]
    assert_allclose(errors, np.sqrt(np.array(variances) / count), rtol=0.2)


def test_every_estimator_sees_the_same_sample_even_after_one_overwrites_it():
    study = replicate(
        {"first": LinearRegression(copy_X=False), "second": make_pipeline(LinearRegression())},
        lambda rng: make_noisy_regression(error_variance=0, random_state=rng),
        n_replications=30,
        truth={"intercept": 1, "x0": 2, "x1": 4},
    )
    assert_allclose(study.estimates["first"], study.estimates["second"])
    assert np.abs(study.summary().bias).max() < 0.05
    assert np.isnan(study.summary().coverage).all()


class Moody(BaseEstimator):
    def fit(self, X, y=None):
        self.first_ = X[0, 0]
        if self.first_ < 0.25:
            raise FloatingPointError("too small")
        if self.first_ > 0.75:
            warnings.warn("too large", ConvergenceWarning, stacklevel=1)
        return self


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_failed_and_unconverged_fits_are_counted_and_shown(n_jobs):
    with pytest.warns(FitFailedWarning) as caught, parallel_config(backend="threading"):
        study = replicate(
            {"moody": Moody(), "witness": KMeans(1), "hopeless": LogisticRegression()},
            lambda rng: rng.random((1, 1)),
            n_replications=60,
            statistic={
                "moody": lambda fit: {"first": fit.first_},
                "witness": lambda fit: fit.cluster_centers_,
            },
            n_jobs=n_jobs,
        )
    draws = study.estimates["witness"][:, 0]
    assert_allclose(study.estimates["moody"][:, 0], np.where(draws < 0.25, np.nan, draws))
    summary = study.summary()
    assert summary.n_failed.tolist() == [(draws < 0.25).sum(), 0, 60]
    assert summary.n_unconverged.tolist() == [(draws > 0.75).sum(), 0, 0]
    assert study.errors["moody"] == {"FloatingPointError: too small": (draws < 0.25).sum()}
    assert len(caught) == 2
    assert "n_failed" in str(summary)


@pytest.mark.parametrize("truth", [None, {"mean[0, x1]": 8.0}])
@pytest.mark.parametrize(
    "statistic",
    [None, lambda fit: {"mean[0, x1]": getattr(fit, "best_estimator_", fit).means_[0, 1]}],
)
def test_mixture_labels_are_aligned(truth, statistic):
    estimators = {
        "ours": DSMixture(2),
        "peer": GaussianMixture(2, covariance_type="diag"),
        "search": BandwidthSearch(DSMixture(2), criterion="sdof"),
    }
    centres = np.repeat([[0, 0], [0, 8]], 50, axis=0)
    study = replicate(
        estimators,
        lambda rng: rng.normal(centres),
        n_replications=10,
        truth=truth,
        statistic=statistic,
    )
    means = np.array(
        [study.estimates[name][:, study.names[name].index("mean[0, x1]")] for name in estimators]
    )
    assert np.ptp(means) < 1
    assert truth is None or means.min() > 7


def test_concentric_components_are_told_apart_by_their_variances():
    study = replicate(
        {"ours": DSMixture(2)},
        lambda rng: rng.normal(0, np.repeat([[5], [0.1]], 100, axis=0)),
        n_replications=10,
        truth={"variance[0, x0]": 25, "variance[1, x0]": 0.01},
    )
    assert study.estimates["ours"][:, study.names["ours"].index("variance[0, x0]")].min() > 10


def test_a_progress_bar_appears_only_when_asked_for_or_when_the_run_is_long(capsys, monkeypatch):
    def stderr(**settings):
        replicate(
            {"a": KMeans(1)},
            lambda rng: rng.random((2, 1)),
            n_replications=3,
            statistic=lambda _: 0,
            **settings,
        )
        return capsys.readouterr().err

    monkeypatch.setattr("skdsmle.simulation.running._QUIET_SECONDS", 1e3)
    assert not stderr()
    assert "3/3" in stderr(verbose=True)
    monkeypatch.setattr("skdsmle.simulation.running._QUIET_SECONDS", 0)
    assert "3/3" in stderr()
    assert not stderr(verbose=False)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"estimators": [DSMixture()]}, "estimators"),
        ({"estimators": {"a": DSMixture}}, "estimators"),
        ({"estimators": {"a": KMeans(2)}}, "pass statistic"),
        ({"sampler": np.eye(3)}, "sampler"),
        ({"sampler": lambda rng: (1, 2, 3)}, "sampler"),
        ({"n_replications": 0}, "n_replications"),
        ({"statistic": {"b": len}}, "statistic"),
        ({"truth": [0, 1]}, "truth"),
    ],
)
def test_bad_arguments_are_named(settings, message):
    good = {
        "estimators": {"a": DSMixture()},
        "sampler": lambda rng: rng.random((9, 1)),
        "n_replications": 2,
    }
    with pytest.raises(ValueError, match=message):
        replicate(**good | settings)


def test_a_misspelt_truth_draws_a_warning_with_the_right_names():
    with pytest.warns(UserWarning, match=r"'mu'.*mean\[0, x0\]"):
        replicate(
            {"a": DSMixture()}, lambda rng: rng.random((9, 1)), n_replications=2, truth={"mu": 0}
        )


def test_a_fit_with_fewer_components_takes_the_labels_that_it_matches():
    study = replicate(
        {"auto": DSMixture(range(1, 4))},
        lambda rng: rng.normal(8 * rng.integers(rng.integers(2), 3, (150, 1))),
        n_replications=8,
        truth={f"mean[{label}, x0]": 8 * label for label in range(3)},
        verbose=False,
    )
    summary = study.summary().to_frame().loc["auto"]
    assert summary["mse"].max() < 0.1
    assert summary.loc["mean[0, x0]", "n_used"] < summary.loc["mean[2, x0]", "n_used"] == 8


def test_a_shuffling_splitter_is_seeded():
    def estimates():
        lasso = {"lasso": LassoCV(cv=KFold(3, shuffle=True))}
        return replicate(
            lasso, lambda rng: (rng.random((30, 3)), rng.random(30)), n_replications=5
        ).estimates

    assert_array_equal(estimates()["lasso"], estimates()["lasso"])


@pytest.mark.parametrize("backend", ["sequential", "loky"])
def test_finished_work_is_kept_when_a_run_breaks_off(backend):
    def sampler(rng):
        X = rng.normal(size=(20, 1))
        if np.array_equal(X, fatal):
            if backend == "loky":
                os._exit(1)
            raise KeyboardInterrupt
        return X

    samples, fatal, estimators = [], None, {"normal": DSMixture()}
    whole = replicate(
        estimators,
        lambda rng: samples.append(sampler(rng)) or samples[-1],
        n_replications=60,
        verbose=False,
    )
    fatal = samples[-5]
    with parallel_config(backend), pytest.warns(UserWarning, match="broken off"):
        study = replicate(estimators, sampler, n_replications=60, n_jobs=2, verbose=False)
    kept = ~study.failed["normal"]
    assert (55 if backend == "sequential" else 1) <= kept.sum() < 60
    assert_allclose(study.estimates["normal"][kept], whole.estimates["normal"][kept])
    assert np.isnan(study.estimates["normal"][~kept]).all()

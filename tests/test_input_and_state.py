"""Every estimator reads its input, and keeps its state, in one way."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from threading import Event, get_ident

import numpy as np
import pandas as pd
import polars as pl
import pytest
from estimators import CASES, FRAME, N_ROWS, NOISY, TAKE_GAPS, Y, fit, outputs
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, PolynomialFeatures
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_info, threadpool_limits

import skdsmle as ds
from skdsmle.core.state import FORMAT

NOISY_CASES = [name for name, case in CASES.items() if "reliability" in case[0].get_params()]
REGRESSIONS = ["linear", "poisson", "logistic"]
DENSITIES = ["mixture", "normal", "gamma"]
BARE = [name for name in CASES if name != "search"]
KERNELS_ON_X = [name for name in BARE if name != "robust line"]  # whose default fit has no steps
SAMPLERS = [name for name in BARE if hasattr(CASES[name][0], "sample")]


def assert_same(found, expected, **tolerances):
    assert found.keys() == expected.keys()
    for method in expected:
        assert_allclose(found[method], expected[method], err_msg=method, **tolerances)


@pytest.mark.parametrize("name", NOISY_CASES)
def test_an_integer_label_is_never_taken_for_another_column(name):
    X, error = FRAME.set_axis([1, 2], axis=1), {"reliability": None}
    with pytest.raises(ValueError, match="position 0 or at 1"):
        fit(name, X, error_variance={1: 0.36}, **error)
    by_label = fit(name, X, error_variance={2: 0.36}, **error)
    assert_array_equal(np.diag(by_label.error_covariance_), [0, 0.36])


@pytest.mark.parametrize(
    ("name", "ask"),
    [
        ("gamma", lambda model, column: model.to_scipy(column).mean()),
        ("deconvolution", lambda model, column: model.cdf(5.0, column)),
        ("linear", lambda model, column: model.cdf(5.0, column)),
        ("survival", lambda model, column: model.marginal_survival(5.0, column)),
    ],
)
def test_a_fit_finds_its_columns_by_integer_labels(name, ask):
    model = fit(name, FRAME.set_axis([1, 2], axis=1))
    assert ask(model, 2) == ask(fit(name), "b") != ask(model, 0)
    with pytest.raises(ValueError, match="position 0 or at 1"):
        ask(model, 1)


@pytest.mark.parametrize("name", CASES)
def test_reordered_integer_labels_are_refused(name):
    X = FRAME.set_axis([7, 8], axis=1)
    with pytest.raises(ValueError, match="order"):
        outputs(fit(name, X), X[[8, 7]])


@pytest.mark.parametrize("name", KERNELS_ON_X)
def test_kernel_scale_is_read_by_label(name):
    expected = fit(name, h=0.1, kernel_scale=[1.0, 4.0]).kernel_covariance_
    series = pd.Series({"b": 4.0, "a": 1.0})
    matrix = pd.DataFrame(np.diag(series), series.index, series.index)
    for given in [series, matrix, matrix.loc[["a", "b"]], pl.from_pandas(matrix)]:
        assert_allclose(fit(name, h=0.1, kernel_scale=given).kernel_covariance_, expected)
    with pytest.raises(ValueError, match=r"kernel_scale.*lacks.*'a'"):
        fit(name, kernel_scale=series.rename({"a": "c"}))


def test_given_parameters_are_read_by_label():
    mean, covariance = FRAME.mean(), FRAME.cov()
    turned = covariance.loc[["b", "a"], ["b", "a"]]
    for fixed in [
        {"means": {0: mean[::-1]}, "covariances": {0: turned}},
        {"means": mean[::-1].to_frame().T, "covariances": [turned]},
    ]:
        model = ds.DSMixture(fixed=fixed).fit(FRAME)
        assert_allclose(model.means_[0], mean)
        assert_allclose(model.covariances_[0], covariance)
    assert_allclose(fit("normal", fixed={"loc": mean[::-1]}).location_, mean)
    assert_allclose(fit("gamma", fixed={"a": mean[::-1]}).params_["a"], mean)


def test_other_labelled_arguments_are_read_by_label():
    turned, scale = FRAME[["b", "a"]], pd.Series({"b": 4.0, "a": 1.0})
    assert ds.quadratic_distance(FRAME, turned) == pytest.approx(0, abs=1e-12)
    for function, other in [(ds.spectral_dof, 0.1), (ds.quadratic_distance, FRAME + 1)]:
        assert function(FRAME, other, kernel_scale=scale) == function(
            FRAME, other, kernel_scale=[1.0, 4.0]
        )
    deconvolution, survival = fit("deconvolution"), fit("survival")
    assert_allclose(deconvolution.gradient(turned), deconvolution.gradient(FRAME.to_numpy()))
    assert survival.rank_correlation(limits=scale + 4) == survival.rank_correlation(limits=[5, 8])


def hiding(values, place):
    hidden = np.array(values, dtype=float)
    hidden[place] = -999
    return np.ma.masked_equal(hidden, -999)


@pytest.mark.parametrize("name", CASES)
def test_masked_entries_are_missing(name):
    X, y = FRAME.to_numpy(), CASES[name][1]
    masked = hiding(X, (3, 1))
    if name in TAKE_GAPS:
        filled = masked.filled(np.nan)
        scores = [fit(name, table).score_samples(table) for table in [masked, filled]]
        np.testing.assert_array_equal(*scores)
    else:
        with pytest.raises(ValueError, match=r"'x1'.*NaN"):
            fit(name, masked)
        with pytest.raises(ValueError, match=r"'x1'.*NaN"):
            outputs(fit(name, np.ma.array(X)), masked)
    with pytest.raises(ValueError, match=r"sample_weight.*NaN"):
        fit(name, weights=hiding(np.ones(N_ROWS), 3))
    if y is not None:
        with pytest.raises(ValueError, match="NaN"):
            clone(CASES[name][0]).fit(X, hiding(y, 3))


@pytest.mark.parametrize("name", NOISY_CASES)
def test_masked_replicates_are_gaps(name):
    X = hiding(np.c_[FRAME.a, FRAME.a + np.sin(np.arange(N_ROWS))], (slice(None, None, 3), 1))
    source = {"reliability": None, "replicates": {"a": [0, 1]}}
    filled = X.filled(np.nan)
    assert_same(outputs(fit(name, X, **source), X), outputs(fit(name, filled, **source), filled))


DAYS = pd.to_datetime("2020-01-01") + pd.to_timedelta(FRAME.b, "D")
UNUSABLE = {
    "NaN": (FRAME.b.where(FRAME.index != 3), "NaN"),
    "infinity": (FRAME.b.where(FRAME.index != 3, np.inf), "infinity"),
    "text": (FRAME.b.map("{} kg".format), "numbers"),
    "dates": (DAYS, "dates"),
    "spans": ((DAYS - DAYS[0]).to_numpy("timedelta64[us]"), "dates"),
    "days": (DAYS.dt.date, "dates|numbers"),
}


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        (name, fault)
        for name in CASES
        for fault in UNUSABLE
        if fault != "NaN" or name not in TAKE_GAPS
    ],
)
@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_an_unusable_column_is_named(name, fault, library):
    column, cause = UNUSABLE[fault]
    X = library.DataFrame({"a": FRAME.a.tolist(), "b": column.tolist()})
    with pytest.raises(ValueError, match=f"Column 'b'.*({cause})"):
        fit(name, X)


@pytest.mark.parametrize("name", CASES)
def test_an_unusable_column_of_new_rows_is_named(name):
    model = fit(name)
    for fault in ["infinity" if name in TAKE_GAPS else "NaN", "text", "dates"]:
        column, cause = UNUSABLE[fault]
        with pytest.raises(ValueError, match=f"Column 'b'.*{cause}"):
            outputs(model, FRAME.assign(b=column))


@pytest.mark.parametrize("name", CASES)
def test_a_refit_that_fails_leaves_the_old_fit_whole(name):
    model, y = fit(name), CASES[name][1]
    before = pickle.dumps(model)
    relabelled = np.where(y, "yes", "no") if name == "logistic" else y
    # The weights are read after the columns have been recorded, and the kernel later still.
    with pytest.raises(ValueError, match="sample_weight"):
        model.fit(FRAME[["b", "a"]], relabelled, sample_weight=[1, 2])
    prefix = "estimator__" * (name == "search")
    with pytest.raises(ValueError, match="kernel_scale"):
        model.set_params(**{f"{prefix}kernel_scale": "junk"}).fit(FRAME[["b", "a"]], relabelled)
    model.set_params(**{f"{prefix}kernel_scale": "auto"})
    assert vars(model).keys() == vars(pickle.loads(before)).keys()
    assert_same(outputs(model), outputs(pickle.loads(before)))


@pytest.mark.parametrize("name", CASES)
def test_a_first_fit_that_fails_leaves_it_unfitted(name):
    model = clone(CASES[name][0])
    with pytest.raises(ValueError, match="sample_weight"):
        model.fit(FRAME, CASES[name][1], sample_weight=[1, 2])
    with pytest.raises(NotFittedError):
        check_is_fitted(model)


@pytest.mark.parametrize("name", CASES)
def test_no_parameter_changes_a_fit_until_the_next(name):
    model, y = fit(name), CASES[name][1]
    expected, score = outputs(model), model.score(FRAME, y)
    others = {"distribution": "lognormal", "fixed": {"loc": -1.0}, "family": "gaussian"}
    for parameter in model.get_params(deep=False).keys() - {"n_jobs", "random_state", "estimator"}:
        model.set_params(**{parameter: others.get(parameter, "junk")})
    assert_same(outputs(model), expected)
    assert model.score(FRAME, y) == score


@pytest.mark.parametrize("name", SAMPLERS)
def test_draws_are_fresh_unless_a_seed_is_set(name):
    def draw(model, **seed):
        drawn = model.sample(20, **seed)
        return drawn[0] if isinstance(drawn, tuple) else drawn

    model, seeded = fit(name), fit(name, random_state=0)
    assert not np.array_equal(draw(model), draw(model))
    assert_array_equal(draw(model, random_state=3), draw(seeded, random_state=3))
    assert_array_equal(draw(seeded), draw(seeded))
    assert_same(outputs(model), outputs(seeded))


@pytest.mark.parametrize("name", CASES)
def test_row_order_changes_nothing(name):
    estimator, y = CASES[name]
    order = np.random.default_rng(0).permutation(N_ROWS)
    shuffled = clone(estimator).fit(FRAME.iloc[order], None if y is None else y[order])
    assert_same(outputs(shuffled), outputs(fit(name)), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("distribution", ["normal", "norm"])
def test_many_shuffled_rows_are_flagged_alike(distribution):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(30_000, 2))
    first, second = (ds.DSMinDisparity(distribution).fit(own) for own in [X, rng.permutation(X)])
    assert 100 < (first.predict(X) < 0).sum() < 200
    assert_array_equal(first.predict(X), second.predict(X))


@pytest.mark.parametrize("name", ["mixture", "normal", "search", *NOISY_CASES])
def test_a_constant_column_has_no_units(name):
    def answers(unit):
        model, new = fit(name, FRAME.assign(c=3 * unit)), FRAME[:4]
        found = outputs(model, new.assign(c=unit * np.array([3, 3, 3.0001, 50])))
        found.pop("quantile", None)
        if "transform" in found:
            found["transform"] /= [1, 1, unit]
        return found

    assert_same(answers(1e4), answers(1.0), rtol=1e-6)
    if name in DENSITIES:
        usual = outputs(fit(name), FRAME[:4])["score_samples"]
        losses = usual - answers(1.0)["score_samples"]
        assert_allclose(losses - losses[0], [0, 0, 50, 50], atol=0.1)


@pytest.mark.parametrize("name", BARE)
def test_overlapping_fits_leave_the_blas_as_it_was(name, monkeypatch):
    """Both fits pause where they find `sdof_`, so that the first to start is the first to end."""
    arrived, released = [Event(), Event()], [Event(), Event()]
    turns, distances = iter(range(2)), ds.smoothing.sdof.cdist
    seen = set()

    def pause(*arguments):
        if (thread := get_ident()) not in seen:
            seen.add(thread)
            turn = next(turns)
            arrived[turn].set()
            released[turn].wait(60)
        return distances(*arguments)

    monkeypatch.setattr(ds.smoothing.sdof, "cdist", pause)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        before, fits = threadpool_info(), []
        for event in arrived:
            fits.append(pool.submit(fit, name))
            assert event.wait(60)
        for event, future in zip(released, fits, strict=True):
            event.set()
            future.result()
        assert threadpool_info() == before


@pytest.mark.parametrize("name", BARE)
def test_a_frozen_step_is_left_as_it_is(name):
    estimator, y = CASES[name]
    frozen = FrozenEstimator(MaxAbsScaler().fit(2 * FRAME))
    weights = 1 + np.arange(N_ROWS) % 2
    search = ds.BandwidthSearch(make_pipeline(frozen, estimator), h_grid=[0.2], cv=2)
    found = search.fit(FRAME, y, weights).best_estimator_[-1]
    expected = fit(name, frozen.transform(FRAME), weights, h=0.2)
    assert_allclose(found.kernel_covariance_, expected.kernel_covariance_)


@pytest.mark.parametrize("name", REGRESSIONS)
def test_a_frozen_basis_is_used_as_it_is(name):
    X, basis = FRAME[["a"]], PolynomialFeatures()
    frozen = fit(name, X, basis=FrozenEstimator(clone(basis).fit(X)))
    assert_allclose(frozen.coef_, fit(name, X, basis=basis).coef_)


@pytest.mark.parametrize("name", [*DENSITIES, "search"])
def test_a_frozen_fit_is_tested_as_itself(name):
    model = fit(name)
    for function in [
        ds.goodness_of_fit,
        ds.log_score,
        lambda fit, X: ds.quadratic_distance(X, fit),
    ]:
        assert function(FrozenEstimator(model), FRAME) == function(model, FRAME)


def arrays_in(value):
    if isinstance(value, dict | list | tuple):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from arrays_in(entry)
    elif isinstance(value, np.ndarray) and value.dtype.kind == "f":
        yield value


@pytest.mark.parametrize("name", [*DENSITIES, *NOISY_CASES])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_saved_fit_holds_no_row(name, weighted):
    rng = np.random.default_rng(0)
    X = np.c_[FRAME.a + rng.random(N_ROWS), rng.uniform(0.3, 0.9, N_ROWS)]
    source = {"reliability": None, "error_std_columns": {0: 1}} if name in NOISY_CASES else {}
    weights = rng.uniform(1, 2, N_ROWS) if weighted else None
    model = fit(name, X, weights, **source)
    stored = np.concatenate([array.ravel() for array in arrays_in(model.__getstate__())])
    centred = X[:, 0] - np.average(X[:, 0], weights=weights)
    for values in [X[:, 0], centred / np.sqrt(np.average(centred**2, weights=weights))]:
        assert np.nanmin(np.abs(stored[:, None] - values)) > 1e-10


@pytest.mark.parametrize("columns", [[0, 1], [0, 1, 2]])
def test_a_saved_deconvolution_keeps_its_gradient_without_the_rows(columns):
    rng = np.random.default_rng(0)
    X = np.c_[FRAME.a, rng.uniform(0.1, 1.5, N_ROWS), FRAME.b][:, columns]
    model = ds.DSDeconvolution(error_std_columns={0: 1}).fit(X)
    points = np.r_[model.support_, rng.uniform(-5, 20, (200, len(columns) - 1))]
    loaded = deepcopy(deepcopy(model))
    assert loaded._node_fields["precisions"].shape[2] == 1
    assert_allclose(loaded.gradient(points), model.gradient(points), atol=1e-7)


@pytest.mark.parametrize(
    "name", [name for name in BARE if "n_draws" in CASES[name][0].get_params()]
)
def test_too_many_draws_are_refused(name):
    with pytest.raises(ValueError, match=r"n_draws.*at most"):
        fit(name, n_draws=100_000)


def test_too_many_draws_in_all_are_refused():
    X = np.random.default_rng(0).normal(size=(5000, 1))
    with pytest.raises(ValueError, match="draws in all"):
        ds.DSDeconvolution(n_draws=10_000, **NOISY).fit(X)


@pytest.mark.parametrize("name", BARE)
def test_junk_in_any_parameter_is_refused(name):
    for parameter in CASES[name][0].get_params().keys() - {"verbose", "warm_start"}:
        with pytest.raises(ValueError, match=parameter):
            fit(name, **{parameter: "junk"})


@pytest.mark.parametrize("name", CASES)
def test_weights_that_leave_one_row_are_refused(name):
    with pytest.raises(ValueError, match="Row 2 has 99% of sample_weight"):
        fit(name, weights=np.where(np.arange(N_ROWS) == 2, 1.0, 1e-4))


def test_degenerate_robust_fits_name_their_cause():
    with pytest.raises(ValueError, match="Row 0 has 90% of sample_weight"):
        ds.DSMinDisparity().fit([[1, 0, 1], [0, 0, 0]], sample_weight=[0.645, 0.071])
    for distribution in ["gamma", "weibull", "beta"]:
        with pytest.raises(ValueError, match="'x0' holds only 0 and 1"):
            ds.DSMinDisparity(distribution).fit((Y[:, None] > 4) * 1.0)


@pytest.mark.parametrize("name", KERNELS_ON_X)
def test_the_convergence_warning_points_at_the_caller(name):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        clone(CASES[name][0]).set_params(max_iter=1, tol=0).fit(FRAME, CASES[name][1])
    (warning,) = (each for each in caught if each.category is ConvergenceWarning)
    assert warning.filename == __file__


@pytest.mark.parametrize("name", CASES)
def test_a_newer_format_is_refused(name, monkeypatch):
    model = fit(name)
    assert_same(outputs(deepcopy(model)), outputs(model))
    with monkeypatch.context() as patch:
        patch.setattr("skdsmle.core.state.FORMAT", FORMAT + 1)
        saved = pickle.dumps(model)
    with pytest.raises(ValueError, match=f"newer skdsmle, in format {FORMAT + 1}"):
        pickle.loads(saved)

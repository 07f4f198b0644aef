"""Invariances, hard and bad input, and work with the tools around the estimator."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, KFold

from skdsmle import BandwidthSearch, DSBivariateSurvival, bootstrap
from skdsmle.datasets import make_censored_pairs

TIMES, EVENTS = make_censored_pairs(150, random_state=0)
POINTS = np.random.default_rng(0).exponential(0.6, (30, 2))


def surface(times=TIMES, events=EVENTS, weights=None, points=POINTS, **settings):
    return DSBivariateSurvival(**settings).fit(times, events, weights).survival_function(points)


@settings(max_examples=80)
@given(
    st.lists(
        st.tuples(st.integers(0, 5), st.integers(0, 5), st.booleans(), st.booleans()),
        min_size=1,
        max_size=12,
    )
)
def test_any_small_sample_gives_a_distribution(rows):
    times, events = np.hsplit(np.array(rows), 2)
    model = DSBivariateSurvival().fit(times, events)
    lines = np.r_[-1:6, np.inf]
    points = np.stack(np.meshgrid(lines, lines), axis=-1).reshape(-1, 2)
    survival = model.survival_function(points).reshape(8, 8)
    masses = np.diff(np.diff(survival, axis=0), axis=1)
    assert masses.min() > -1e-14
    assert masses.sum() == pytest.approx(1)
    for column in range(2):
        assert set(model.support_[:, column]) <= {*times[events[:, column] == 1, column], np.inf}
    assert not events.any() or -1 <= model.score(times, events) <= 1e-12


@given(st.integers(0, 2**32), st.floats(0, 1), st.floats(0, 0.9), st.booleans())
def test_order_monotone_changes_and_copies_do_not_matter(seed, tau, censoring, common):
    rng = np.random.default_rng(seed)
    times, events = make_censored_pairs(
        60, kendall_tau=tau, censoring=censoring, common_censoring=common, random_state=rng
    )
    counts = rng.integers(4, size=60)
    copies = rng.permutation(np.arange(60).repeat(counts))

    def changed(values):
        return np.c_[1e200 * values[:, 0], np.log1p(values[:, 1])]

    expected = surface(changed(times[copies]), events[copies], points=changed(POINTS))
    assert_allclose(surface(times, events, counts), expected, atol=1e-9)


def test_the_columns_are_treated_alike():
    swapped = surface(TIMES[:, ::-1], EVENTS[:, ::-1], points=POINTS[:, ::-1])
    assert_allclose(swapped, surface(), atol=1e-7)


def test_one_row_is_a_point_mass():
    model = DSBivariateSurvival().fit([[0, 2]], [[1, 0]])
    assert model.support_.tolist() == model.sample().tolist() == [[0, np.inf]]
    assert model.survival_function([[-1, 5], [0, 0]]).tolist() == [1, 0]


def test_rows_of_negligible_weight_change_little():
    weights = np.where(np.arange(150) % 3, 2, 1e-25)
    kept = weights == 2
    assert_allclose(surface(weights=weights), surface(TIMES[kept], EVENTS[kept], 2), atol=0.01)


def test_containers_and_types_give_one_fit_and_are_left_alone():
    days, points = np.ceil(100 * TIMES), 100 * POINTS
    days.flags.writeable = False
    expected = surface(days, points=points)
    for times, events in [
        (days.astype(np.float32), EVENTS.astype(np.float32)),
        (days.astype(np.uint16), EVENTS.astype(np.int8)),
        (days.tolist(), EVENTS.tolist()),
        (pd.DataFrame(days, columns=["a", "b"]).convert_dtypes(), pd.DataFrame(EVENTS)),
        (pl.DataFrame(days), pl.DataFrame(EVENTS)),
    ]:
        assert_array_equal(surface(times, events, points=points), expected)


def test_column_names_are_used_and_checked():
    frame = pd.DataFrame(TIMES, columns=["left", "right"])
    model = DSBivariateSurvival().fit(frame, EVENTS)
    assert model.marginal_survival(1, "right") == model.survival_function([[-1, 1]])[0]
    with pytest.raises(ValueError, match="feature names"):
        model.survival_function(frame[["right", "left"]])


@pytest.mark.parametrize(
    ("times", "events", "message"),
    [
        ([[1, -2]], [[1, 1]], "times must not be negative"),
        ([[1, np.nan]], [[1, 1]], "times contains missing"),
        ([[1, np.inf]], [[1, 0]], "times holds infinity"),
        ([[1, "soon"]], [[1, 1]], "times must hold numbers"),
        (np.empty((0, 2)), np.empty((0, 2)), "0 sample"),
        ([[1, 2, 3]], [[1, 1, 1]], "times must have shape"),
        ([[1, 2]], [1], "events must have shape"),
        ([[1, 2]], [[1, 1], [0, 0]], "times has 1 rows, and events has 2"),
        ([[1, 2]], [[1, 2]], "events must be 1 .* got 2"),
        ([[1, 2]], [[1, None]], "events contains missing"),
        ([[1, 2]], None, "events is required"),
    ],
)
def test_bad_data_are_named(times, events, message):
    with pytest.raises(ValueError, match=message):
        DSBivariateSurvival().fit(times, events)


@pytest.mark.parametrize(
    "setting",
    [
        {"h": -1},
        {"tol": "tight"},
        {"max_iter": 0},
        {"refine": "no"},
        {"integration": "laplace"},
        {"kernel_scale": [[1, 0.5], [0.5, 1]]},
    ],
    ids=str,
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        surface(**setting)


def test_bad_questions_are_named():
    with pytest.raises(NotFittedError):
        DSBivariateSurvival().survival_function(POINTS)
    model = DSBivariateSurvival().fit(TIMES, EVENTS)
    for message, question in {
        "points contains missing": lambda: model.survival_function([[1, np.nan]]),
        "points must have shape": lambda: model.survival_function([1, 2]),
        "column names the column 2": lambda: model.marginal_survival([1], 2),
        "given names the column": lambda: model.conditional_survival(POINTS, "left"),
        "method must be": lambda: model.rank_correlation("pearson"),
        "limits must be": lambda: model.rank_correlation(limits=[1, 2, 3]),
        "n_samples must be": lambda: model.sample(0),
    }.items():
        with pytest.raises(ValueError, match=message):
            question()


def test_a_fit_cut_short_says_so(capsys):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = DSBivariateSurvival(max_iter=2, verbose=1).fit(TIMES, EVENTS)
    assert (model.converged_, model.n_iter_) == (False, 2)
    assert "objective" in capsys.readouterr().out


def test_the_kernel_follows_h_and_its_scale():
    model = DSBivariateSurvival(h=0.01, kernel_scale=[1.0, 4.0]).fit(TIMES, EVENTS)
    assert_allclose(model.kernel_covariance_, np.diag([0.01, 0.04]))
    assert_allclose(surface(kernel_scale=3.0), surface(), atol=1e-7)


def test_state_is_plain_and_survives_pickling():
    def is_plain(value):
        if isinstance(value, list | tuple):
            return all(map(is_plain, value))
        return isinstance(value, np.ndarray | float | int | str | None)

    model = DSBivariateSurvival().fit(TIMES, EVENTS)
    expected = model.survival_function(POINTS)
    assert all(map(is_plain, vars(model).values()))
    assert_array_equal(pickle.loads(pickle.dumps(model)).survival_function(POINTS), expected)


@pytest.mark.parametrize("routing", [False, True])
def test_both_searches_give_the_same_scores(routing):
    grid, folds = [0.0, 0.02, 0.5], KFold(3)
    with sklearn.config_context(enable_metadata_routing=routing):
        ours = BandwidthSearch(DSBivariateSurvival(), h_grid=grid, cv=folds).fit(TIMES, EVENTS)
        theirs = GridSearchCV(DSBivariateSurvival(), {"h": grid}, cv=folds).fit(TIMES, EVENTS)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert ours.best_params_ == theirs.best_params_


@pytest.mark.parametrize("criterion", ["cv", "sdof"])
def test_automatic_grids_lead_to_a_fit_near_the_default(criterion):
    search = BandwidthSearch(DSBivariateSurvival(), criterion=criterion).fit(TIMES, EVENTS)
    assert (np.diff(search.cv_results_["sdof"]) < 0).all()
    assert search.best_estimator_.sdof_ == pytest.approx(
        search.cv_results_["sdof"][search.best_index_]
    )
    assert_allclose(search.best_estimator_.survival_function(POINTS), surface(), atol=0.05)


def test_bootstrap_errors_are_binomial_without_censoring():
    times, events = make_censored_pairs(150, censoring=0, random_state=1)
    bands = bootstrap(
        DSBivariateSurvival(),
        times,
        events,
        n_resamples=80,
        statistic=lambda fit: fit.survival_function([[0.3, 0.3], [0.5, 1.0]]),
    ).summary()
    assert_allclose(
        bands.std_error, np.sqrt(bands.estimate * (1 - bands.estimate) / 150), rtol=0.25
    )


def test_many_rows_take_little_memory():
    times, events = make_censored_pairs(100_000, random_state=0)
    tracemalloc.start()
    try:
        surface(times, events)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_swapped_event_columns_and_time_spans_are_refused():
    times, events = (
        pd.DataFrame(table, columns=["a", "b"]) for table in make_censored_pairs(50, random_state=0)
    )
    with pytest.raises(ValueError, match="put them in the order"):
        DSBivariateSurvival().fit(times, events[["b", "a"]])
    with pytest.raises(ValueError, match="divide each span by a unit"):
        DSBivariateSurvival().fit(times.apply(pd.to_timedelta, unit="D"), events)
    assert np.isnan(DSBivariateSurvival().fit(times, events * 0).score(times, events))

"""Agreement with known laws, Kaplan-Meier and published surfaces."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from skdsmle import DSBivariateSurvival
from skdsmle.datasets import make_censored_pairs

POINTS = np.stack(np.meshgrid(*[np.linspace(0, 1.2, 7)] * 2), axis=-1).reshape(-1, 2)


def clayton(tau):
    if tau in (0, 1):
        return np.exp(-(POINTS.max(axis=1) if tau else POINTS.sum(axis=1)))
    strength = 2 * tau / (1 - tau)
    return (np.exp(strength * POINTS).sum(axis=1) - 1) ** (-1 / strength)


def empirical(times, points=POINTS):
    return (times > points[:, None]).all(axis=2).mean(axis=1)


def kaplan_meier(times, events, points):
    return stats.ecdf(stats.CensoredData.right_censored(times, ~events)).sf.evaluate(points)


@pytest.mark.parametrize("common", [False, True])
@pytest.mark.parametrize("tau", [0, 0.5, 0.9, 1])
def test_the_generator_and_the_fit_follow_claytons_law(tau, common):
    times, events, true = make_censored_pairs(
        8000, kendall_tau=tau, common_censoring=common, return_true=True, random_state=0
    )
    assert_allclose(empirical(true), clayton(tau), atol=0.015)
    assert events.mean() == pytest.approx(0.6, abs=0.015)
    assert np.array_equal(*times[~events.any(axis=1)].T) == common
    model = DSBivariateSurvival().fit(times, events)
    assert_allclose(model.survival_function(POINTS), clayton(tau), atol=0.02)
    assert model.rank_correlation() == pytest.approx(tau, abs=0.025)
    for column in range(2):
        expected = kaplan_meier(times[:, column], events[:, column], POINTS[:, 0])
        assert_allclose(model.marginal_survival(POINTS[:, 0], column), expected, atol=0.012)


@pytest.mark.parametrize("design", [{"kendall_tau": 1.1}, {"censoring": 1}, {"censoring": -0.1}])
def test_the_generator_refuses_impossible_designs(design):
    with pytest.raises(ValueError, match=next(iter(design))):
        make_censored_pairs(**design)


@pytest.mark.parametrize("tau", [0, 0.6])
def test_without_censoring_it_is_near_the_empirical_law_and_no_worse(tau):
    errors = []
    for seed in range(30):
        times, events = make_censored_pairs(200, kendall_tau=tau, censoring=0, random_state=seed)
        fitted = DSBivariateSurvival().fit(times, events).survival_function(POINTS)
        assert_allclose(fitted, empirical(times), atol=0.045)
        assert_allclose(
            fitted[POINTS.min(axis=1) == 0], empirical(times)[POINTS.min(axis=1) == 0], atol=1e-3
        )
        errors.append((np.array([fitted, empirical(times)]) - clayton(tau)) ** 2)
    ours, plain = np.mean(errors, axis=(0, 2))
    assert ours < plain


@pytest.mark.parametrize("h", ["auto", 0, 0.5])
@pytest.mark.parametrize("step", [1e-9, 0.3])
def test_beside_a_column_without_events_the_margin_is_kaplan_meier(h, step):
    times, events = make_censored_pairs(300, random_state=1)
    times = times // step
    model = DSBivariateSurvival(h=h).fit(times, events & [True, False])
    expected = kaplan_meier(times[:, 0], events[:, 0], times[:, 0])
    assert_allclose(model.marginal_survival(times[:, 0]), expected, atol=1e-9)
    assert model.marginal_survival(1e300, 1) == pytest.approx(1)
    assert np.isnan(model.rank_correlation())


def test_equal_times_stay_on_the_diagonal():
    times, events = make_censored_pairs(400, kendall_tau=1, common_censoring=True, random_state=2)
    model = DSBivariateSurvival().fit(times, events)
    expected = kaplan_meier(times[:, 0], events[:, 0], POINTS.max(axis=1))
    assert_allclose(model.survival_function(POINTS), expected, atol=0.002)
    assert model.weights_ @ np.equal(*model.support_.T) > 0.98


def test_an_end_of_study_leaves_the_survivors_at_infinity():
    true = make_censored_pairs(1000, censoring=0, random_state=3)[0]
    model = DSBivariateSurvival().fit(np.minimum(true, 0.3), true <= 0.3)
    assert_allclose(
        model.survival_function(POINTS), empirical(true, POINTS.clip(max=0.3)), atol=0.01
    )
    beyond = model.weights_ @ np.isinf(model.support_)
    assert_allclose(beyond, (true > 0.3).mean(axis=0), atol=1e-4)


def test_discrete_times_with_zeros_and_tied_censorings():
    rng = np.random.default_rng(4)
    true = np.floor(2 * make_censored_pairs(20_000, censoring=0, random_state=rng)[0])
    ends = rng.integers(4, size=true.shape)
    model = DSBivariateSurvival().fit(np.minimum(true, ends), true <= ends)
    points = np.argwhere(np.ones((5, 5))) - 1
    assert_allclose(model.survival_function(points), empirical(true, points), atol=0.01)


@pytest.mark.parametrize(("name", "gap"), [("diabetic_pairs", 0.03), ("kidney_pairs", 0.075)])
def test_public_pairs_are_near_dabrowskas_surface(public_data, name, gap):
    """The kidney data have 38 pairs, so one standard error is about 0.08."""
    data = public_data(f"{name}.csv")
    reference = public_data("pairs_reference.csv").query("data == @name & estimator == 'dabrowska'")
    model = DSBivariateSurvival().fit(data[["time1", "time2"]], data[["event1", "event2"]])
    fitted = model.survival_function(reference[["t1", "t2"]].to_numpy())
    assert_allclose(fitted, reference["S"], atol=gap)


def test_the_rank_correlation_keeps_to_the_region_that_heavy_censoring_leaves():
    rng = np.random.default_rng(0)
    true = -stats.norm.logsf(rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 20_000))
    ends = rng.exponential(1 / 9, true.shape)
    model = DSBivariateSurvival().fit(np.minimum(true, ends), true < ends)
    np.testing.assert_allclose(model.limits_, -np.log(0.15) / 9, rtol=0.05)
    expected = stats.kendalltau(*np.minimum(true, model.limits_).T).statistic
    assert model.rank_correlation() == pytest.approx(expected, abs=0.04)

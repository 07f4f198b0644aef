"""Everything that a fit reports, against sums over `support_` and `weights_`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from skdsmle import DSBivariateSurvival
from skdsmle.datasets import make_censored_pairs


@pytest.fixture(scope="module", params=["moderate", "equal", "opposed"])
def model(request):
    rng = np.random.default_rng(0)
    tau = 0.4 if request.param == "moderate" else 1
    true = make_censored_pairs(120, kendall_tau=tau, censoring=0, random_state=rng)[0]
    if request.param == "opposed":
        true[:, 1] = 0.5 / true[:, 0]
    ends = np.minimum(rng.exponential(3, (120, 1)), 2)
    return DSBivariateSurvival().fit(np.minimum(true, ends), true <= ends)


@pytest.fixture(scope="module")
def points(model):
    rng, support = np.random.default_rng(1), model.support_
    ends = [[0, 0], [-1, 0.5], [-np.inf, -np.inf], [np.inf, 0], [0, np.inf], [1e300, 1e300]]
    return np.r_[rng.exponential(0.7, (40, 2)), rng.choice(support, 40), ends]


def test_joint_and_marginal_survival_are_sums_of_weights(model, points):
    beyond, weights = model.support_ > points[:, None], model.weights_
    assert_allclose(model.survival_function(points), beyond.all(axis=2) @ weights, atol=1e-10)
    for column in range(2):
        marginal = model.marginal_survival(points[:, column], column)
        assert_allclose(marginal, beyond[..., column] @ weights, atol=1e-10)
    assert model.survival_function([[-1, -np.inf], [np.inf, -1]]).tolist() == [1, 0]
    assert model.marginal_survival(0.5).shape == ()


@pytest.mark.parametrize("given", [0, 1])
@pytest.mark.parametrize("event", [False, True])
def test_conditional_survival_is_a_ratio_of_weights(model, points, given, event):
    support, weights, expected = model.support_, model.weights_, []
    for point in points:
        own = support[:, given]
        met = own > point[given]
        if event:
            met = np.isfinite(own) & (own == own[own >= point[given]].min(initial=np.inf))
        outlives = support[met, 1 - given] > point[1 - given]
        expected.append(np.average(outlives, weights=weights[met]) if met.any() else np.nan)
    assert_allclose(model.conditional_survival(points, given, event=event), expected, atol=1e-8)


def test_draws_follow_the_fit(model, points):
    draws = model.sample(200_000, random_state=0)
    observed = [((draws[:, 0] > first) & (draws[:, 1] > second)).mean() for first, second in points]
    assert_allclose(observed, model.survival_function(points), atol=0.004)


@pytest.mark.parametrize(
    ("limits", "within"), [(None, False), (None, True), ([1.0, 1.5], False), (1.5, True)]
)
def test_rank_correlations_are_those_of_draws(model, limits, within):
    draws = model.sample(60_000, random_state=0)
    draws[draws > (model.limits_ if limits is None else limits)] = np.inf
    draws = draws[np.isfinite(draws).all(axis=1)] if within else draws
    for method, twin in [("kendall", stats.kendalltau), ("spearman", stats.spearmanr)]:
        correlation = model.rank_correlation(method, limits=limits, within=within)
        assert correlation == pytest.approx(twin(*draws.T).statistic, abs=0.012)


def test_blocks_and_threads_do_not_change_survival(model, points):
    threaded = DSBivariateSurvival(n_jobs=2)
    vars(threaded).update(vars(model) | {"n_jobs": 2})
    many = threaded.survival_function(np.tile(points, (700, 1)))
    assert_array_equal(many, np.tile(model.survival_function(points), 700))

import numpy as np
import pytest

from skdsmle import DSBivariateSurvival
from skdsmle.datasets import make_censored_pairs


@pytest.fixture(scope="module")
def model():
    times, events = make_censored_pairs(300, random_state=0)
    return DSBivariateSurvival().fit(np.ceil(5 * times), events)


def grid_of(model):
    return np.stack(np.meshgrid(*model._scoring_times), axis=-1).reshape(-1, 2)


def plain_brier(model, true):
    points = grid_of(model)
    return np.mean(((true[:, None] > points).all(axis=2) - model.survival_function(points)) ** 2)


def uncensored(times, events, point):
    """The reversed Kaplan-Meier, in which an event leaves before a censoring at the same time."""
    chance = 1.0
    for time in np.unique(times[~events & (times <= point)]):
        lost = np.sum(~events & (times == time))
        chance *= 1 - lost / (lost + np.sum(times > time))
    return chance


def test_without_censoring_it_is_the_mean_squared_error(model):
    times, events = make_censored_pairs(50, censoring=0, random_state=1)
    assert model.score(5 * times, events) == pytest.approx(-plain_brier(model, 5 * times))


def test_rows_are_weighted_by_the_inverse_chance_of_being_uncensored(model):
    times, events = make_censored_pairs(200, censoring=0.3, random_state=2)
    times, terms, points = np.ceil(5 * times), [], grid_of(model)
    for point, survival in zip(points, model.survival_function(points), strict=True):
        beyond = times > point
        for first, second in [(0, 1), (1, 0)]:
            kept = beyond[:, first]
            chance = uncensored(times[:, first], events[:, first], point[first])
            chance *= uncensored(times[kept, second], events[kept, second], point[second])
            if chance:
                share = beyond.all(axis=1).mean() / chance
                terms.append(share * (1 - survival) ** 2 + (1 - share) * survival**2)
    assert model.score(times, events) == pytest.approx(-np.mean(terms))


@pytest.mark.parametrize("common", [False, True])
def test_censoring_does_not_shift_it(model, common):
    times, events, true = make_censored_pairs(
        20_000, common_censoring=common, return_true=True, random_state=3
    )
    assert model.score(5 * times, events) == pytest.approx(-plain_brier(model, 5 * true), abs=0.002)


def test_it_prefers_the_right_dependence_and_counts_weights_as_copies():
    times, events = make_censored_pairs(1000, kendall_tau=0.7, random_state=4)
    rng = np.random.default_rng(0)
    order, held_out = rng.permutation(500), (times[500:], events[500:])
    right = DSBivariateSurvival().fit(times[:500], events[:500])
    shuffled = (np.c_[array[:500, 0], array[order, 1]] for array in (times, events))
    assert right.score(*held_out) > DSBivariateSurvival().fit(*shuffled).score(*held_out) + 0.003
    counts = rng.integers(3, size=500)
    copies = (array.repeat(counts, axis=0) for array in held_out)
    assert right.score(*held_out, counts) == pytest.approx(right.score(*copies))


def test_many_rows_score_as_their_parts_do(model):
    times, events = make_censored_pairs(24_000, censoring=0.3, random_state=3)
    parts = [model.score(5 * times[part::3], events[part::3]) for part in range(3)]
    assert model.score(5 * times, events) == pytest.approx(np.mean(parts), abs=2e-4)

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skdsmle.solvers.fixed_point import Ascent, Update, ascend
from skdsmle.solvers.multistart import race


def run(apply, starts, max_rounds, margin=np.inf):
    ascent = Ascent(apply, starts, 1e-12)
    merits = race(
        ascent,
        max_rounds=max_rounds,
        margin=margin,
        n_finalists=5,
        halve_every=1000,
        penalty=lambda points: np.zeros(len(points)),
    )
    return ascent, merits


@given(st.integers(0, 999))
def test_a_map_that_needs_thousands_of_steps_converges_in_under_a_hundred(seed):
    rng = np.random.default_rng(seed)
    axes, optimum = np.linalg.qr(rng.normal(size=(5, 5))).Q, rng.normal(size=5)
    curvature = axes * [1e-3, 1e-2, 0.3, 0.6, 1] @ axes.T

    def apply(points):
        gradients = (optimum - points) @ curvature
        return Update(
            points, np.vecdot(gradients, points - optimum) / 2, gradients, gradients.copy()
        )

    ascent, _ = run(apply, rng.normal(size=(1, 5)), 99)
    assert ascent.converged[0]
    assert_allclose(ascent.points[0], optimum, atol=1e-3)
    assert np.diff(ascent.traces[0]).min() > -1e-12


def test_a_race_returns_each_distinct_optimum_once_and_best_first():
    def apply(points):
        gradients = -4 * points**3 + 4 * points + 0.1
        objectives = (-((points**2 - 1) ** 2) + 0.1 * points)[:, 0]
        return Update(points, objectives, gradients / 30, gradients)

    starts = np.linspace(-1.5, 1.5, 8)[:, None]
    roots = np.sort(np.roots([-4, 0, 4, 0.1]))
    assert_allclose(run(apply, starts, 200)[0].points[:, 0], roots[[2, 0]], atol=1e-5)
    assert_allclose(run(apply, starts, 200, margin=0)[0].points[:, 0], roots[[2]], atol=1e-5)


def test_each_start_has_a_solution_of_its_own():
    def apply(points):
        return Update(points, np.cos(points[:, 0]), -np.sin(points) / 2, -np.sin(points))

    starts = np.array([[0.0], [5.5]])
    at_top, on_slope = ascend(apply, starts.copy(), 1e-12, 1)
    assert (at_top.converged, at_top.n_iter) == (True, 0)
    assert (on_slope.converged, on_slope.n_iter) == (False, 1)
    assert on_slope.remaining_gain > 0.01
    assert_allclose(ascend(apply, starts, 1e-12, 50)[1].estimate, 2 * np.pi, atol=1e-5)

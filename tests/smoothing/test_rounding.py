import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skdsmle.smoothing.rounding import lattice_step


def step_of(values):
    return lattice_step(*np.unique(values, return_counts=True))


@given(st.integers(0, 999), st.sampled_from([0.01, 0.25, 1]), st.sampled_from([1e-6, 2.54, 1e8]))
def test_a_lattice_is_found_in_any_units_and_despite_a_stray_value(seed, step, unit):
    values = step * np.round(np.random.default_rng(seed).gamma(2, 1, 2000) / step) + 0.123
    values[0] = 1e3 * np.pi
    assert step_of(np.float32(values * unit).astype(float)) == pytest.approx(step * unit, rel=1e-4)


def test_ties_alone_make_no_lattice():
    values = np.random.default_rng(0).normal(size=200)
    assert step_of(np.repeat(values, 3)) == step_of(np.maximum(values, 0)) == 0

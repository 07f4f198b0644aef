import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from skdsmle.core.columns import find_columns
from skdsmle.core.rows import Rows
from skdsmle.core.weights import Weights


@given(st.integers(0, 999), st.integers(1, 12), st.integers(2, 300))
def test_rows_are_the_distinct_rows_in_an_order_free_of_input_order_and_units(seed, width, length):
    rng = np.random.default_rng(seed)
    X = rng.integers(3, size=(length, width)).astype(float)
    rows = Rows.from_array(X)
    distinct, counts = np.unique(X, axis=0, return_counts=True)
    order = np.lexsort(rows.values().T[::-1])
    assert_array_equal(rows.values()[order], distinct)
    assert_array_equal(rows.weights[order], counts)

    units = 10.0 ** rng.uniform(-8, 8, width)
    other = Rows.from_array((rng.permutation(distinct.repeat(counts, axis=0)) + 5) * units)
    assert_allclose(other.values() / units - 5, rows.values(), atol=1e-9)
    assert_array_equal(Rows.from_array(distinct, counts).values(), rows.values())


def test_a_thinned_sample_follows_the_frequencies():
    X = np.arange(10_000.0)[:, None]
    sample = Rows.from_array(X, np.r_[10_000, np.ones(9999)]).thinned(100)
    assert (sample.weights[0], sample.total, len(sample)) == (50, 100, 51)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 2], "one weight for each"),
        ([0, 0, 0], "zero"),
        ([1, -1, 1], "Negative"),
        ([1, np.nan, 1], "NaN"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        Weights.read(weights, 3)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_dependent_columns_are_dropped_and_restored(dtype):
    free = np.random.default_rng(0).normal(size=(500, 3)) * [1, 1e6, 1e-3]
    X = np.c_[free[:, 0], np.full(500, 7), free[:, 1], 2 + free[:, :2] @ [1e6, -2], free[:, 2]]
    X = X.astype(dtype).astype(float)
    columns = find_columns(Rows.from_array(X))
    assert columns.kept.tolist() == [0, 2, 4]
    assert np.abs((columns.restore_points(X[:, columns.kept]) - X) / X.max(axis=0)).max() < 1e-6


def test_far_rows_and_rare_exceptions_do_not_pass_for_collinearity():
    X = np.random.default_rng(0).normal(size=(50_000, 2))
    broken = np.c_[X, X.sum(axis=1)]
    broken[123, 2] += 1
    for data in [np.r_[X, [[1e9, 1e9]]], X + 1e8 * (np.arange(len(X)) % 2)[:, None], broken]:
        assert not len(find_columns(Rows.from_array(data)).dropped)

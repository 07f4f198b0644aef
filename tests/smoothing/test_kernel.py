import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import eigvalsh

from skdsmle.core.columns import find_columns
from skdsmle.core.rows import Rows
from skdsmle.smoothing.kernel import Scale


def scale_of(X, shape="full"):
    rows = Rows.from_array(X)
    return Scale.from_rows(rows, find_columns(rows), "abcdefghijklm", shape)


@pytest.mark.parametrize("n_columns", [1, 2, 5, 13])
def test_local_covariance_of_a_normal_is_near_its_covariance_despite_outliers(n_columns):
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(n_columns, n_columns)) * 10.0 ** rng.uniform(-3, 3, n_columns)
    X = rng.normal(size=(5000, n_columns)) @ mixing
    X[:20] *= 1e9
    ratios = eigvalsh(scale_of(X).local, mixing.T @ mixing)
    assert ratios.min() > 0.4
    assert ratios.max() < 2.5


def test_local_covariance_ignores_the_distance_between_clusters():
    X = np.random.default_rng(0).normal(size=(2000, 3)) + 1e4 * (np.arange(2000) % 2)[:, None]
    assert np.linalg.eigvalsh(scale_of(X).local).max() < 4


def test_rounding_floor_is_a_quarter_of_the_squared_step():
    X = np.random.default_rng(0).normal(0, 3, (3000, 4))
    X[:, 1], X[:, 2], X[:, 3] = X[:, 1].round(), X[:, 2].round(1), X[:, 3].round(2)
    X[0] = X[1] = X[np.abs(X[:, 0]).argmax()]
    assert_allclose(scale_of(X).rounding, [0, 1 / 4, 1e-2 / 4, 1e-4 / 4], rtol=1e-6)


def test_only_the_automatic_scale_has_a_floor_and_it_does_not_grow_with_h():
    X = np.random.default_rng(0).normal(0, 3, (1000, 2)).round()
    scale = scale_of(X)
    assert_allclose(
        2 * scale.kernel(1).covariance - scale.kernel(2).covariance, np.eye(2) / 4, atol=1e-12
    )
    assert_allclose(scale.kernel(0.5, "covariance").covariance, np.cov(X.T, bias=True) / 2)
    assert_allclose(scale.kernel(0.5, 1.0).covariance, np.eye(2) / 2)
    assert_allclose(scale.kernel(0.5, [2, 4]).covariance, np.diag([1, 2]))
    assert_allclose(scale.kernel(0.5, [[2, 1], [1, 4]]).covariance, [[1, 0.5], [0.5, 2]])


@pytest.mark.parametrize(
    ("shape", "kernel_scale"),
    [
        ("full", "robust"),
        ("full", 0.0),
        ("full", np.nan),
        ("full", [1, 2, 3]),
        ("full", [[1, 2], [2, 1]]),
        ("full", [[1, 0.5], [0, 1]]),
        ("diag", [[2, 1], [1, 2]]),
        ("spherical", [1, 2]),
    ],
)
def test_bad_kernel_scales_are_named(shape, kernel_scale):
    with pytest.raises(ValueError, match="kernel_scale"):
        scale_of(np.random.default_rng(0).normal(size=(50, 2)), shape).kernel(1.0, kernel_scale)

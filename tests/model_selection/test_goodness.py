import tracemalloc

import numpy as np
import pytest
from scipy import stats
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from slow_twins import blobs

from skdsmle import DSMinDisparity, DSMixture, goodness_of_fit, quadratic_distance
from skdsmle.model_selection.densities import density_of, waves
from skdsmle.model_selection.goodness import _residual_waves

GRID = np.linspace(-15, 40, 2201)


def smoothed(x, weights=None):
    return np.average(stats.norm.pdf(GRID[:, None], np.ravel(x), 0.5), axis=1, weights=weights)


@pytest.mark.parametrize("n_rows", [100, 9000])
@pytest.mark.parametrize("other", [None, DSMixture(2), DSMinDisparity(), DSMinDisparity("gamma")])
def test_the_distance_is_the_integral_of_the_squared_difference(n_rows, other):
    X, Y = np.random.default_rng(0).gamma([[[2]], [[3]]], size=(2, n_rows, 1))
    theirs = (
        smoothed(Y)
        if other is None
        else smoothed(GRID, np.exp(other.fit(Y).score_samples(GRID[:, None])))
    )
    expected = np.sum((smoothed(X) - theirs) ** 2) * 0.025
    distance = quadratic_distance(X, Y if other is None else other, 0.25, kernel_scale=1.0)
    assert distance == pytest.approx(expected, rel=1e-3)


def test_the_distance_in_several_columns_matches_the_double_sum():
    X, Y, kernel = blobs(40, 3), blobs(30, 3, seed=1), 0.3 * np.eye(3) + 0.2
    gram = stats.multivariate_normal(cov=2 * kernel).pdf(np.r_[X, Y][:, None] - np.r_[X, Y])
    signs = np.r_[np.full(40, 1 / 40), np.full(30, -1 / 30)]
    assert quadratic_distance(X, Y, 1, kernel_scale=kernel) == pytest.approx(signs @ gram @ signs)


@pytest.mark.parametrize(
    ("estimator", "draw"),
    [
        (DSMinDisparity(), lambda rng: rng.normal(size=(300, 2)) @ [[1, 5], [0, 1]]),
        (DSMinDisparity("gamma"), lambda rng: rng.gamma(2, size=(300, 1))),
        (DSMinDisparity("poisson"), lambda rng: rng.poisson(3, (300, 1))),
        (DSMinDisparity("nbinom"), lambda rng: rng.poisson(0.5, (500, 1))),
        (DSMinDisparity("gamma"), lambda rng: rng.gamma(1.2, 2, (1000, 1)).round()),
        (
            DSMinDisparity("gamma", fixed={"a": 2, "scale": 1}),
            lambda rng: rng.gamma(2, size=(300, 1)),
        ),
        (DSMinDisparity(), lambda rng: rng.normal(size=(1000, 1)).round()),
        (DSMixture(2), lambda rng: rng.normal(4 * rng.integers(2, size=(300, 1)))),
    ],
)
def test_true_nulls_give_uniform_p_values(estimator, draw):
    samples = [draw(np.random.default_rng(seed)) for seed in range(50)]
    assert (
        stats.kstest(
            [goodness_of_fit(estimator.fit(X), X).pvalue for X in samples], "uniform"
        ).pvalue
        > 0.01
    )


def test_wrong_families_are_rejected_and_right_ones_not():
    X, x = blobs(600, gap=5), np.random.default_rng(0).gamma(2, size=(600, 1))
    one, two = (make_pipeline(StandardScaler(), DSMixture(count)).fit(X) for count in [1, 2])
    assert goodness_of_fit(one, X).pvalue < 1e-6 < 0.01 < goodness_of_fit(two, X).pvalue
    wrong, right = (DSMinDisparity(name).fit(x) for name in ["lognorm", "gamma"])
    assert goodness_of_fit(wrong, x).pvalue < 1e-3 < 0.01 < goodness_of_fit(right, x).pvalue


def test_many_rows_need_little_memory():
    X = np.random.default_rng(0).normal(size=(100_000, 2))
    tracemalloc.start()
    result = goodness_of_fit(DSMinDisparity(method="weighted_likelihood").fit(X), X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert result.pvalue > 0.01


def test_bad_input_is_named():
    X = blobs(50)
    with pytest.raises(ValueError, match="DSMixture or DSMinDisparity"):
        goodness_of_fit(GaussianMixture().fit(X), X)
    with pytest.raises(ValueError, match="not fitted"):
        goodness_of_fit(DSMixture(), X)
    with pytest.raises(ValueError, match="columns"):
        quadratic_distance(X, X[:, :1])
    with pytest.raises(ValueError, match="h must"):
        quadratic_distance(X, X, 0)


def test_null_variances_in_many_columns_are_those_of_fresh_rows():
    rng = np.random.default_rng(0)
    model = DSMinDisparity(h=0).fit(rng.normal(size=(500, 26)))
    density, frequencies = density_of(model), rng.normal(0, 0.3, (32, 26))
    expected = density.characteristic(frequencies)

    def features(rows):
        centred = (
            waves(density.coordinates(rows), frequencies) - np.r_[expected.real, expected.imag]
        )
        return np.c_[centred, density.scores(rows)]

    projection, variances, score_test = _residual_waves(density, features, 64)
    fresh = features(model.sample(5000, random_state=0))
    inflations = 1 + np.vecdot(fresh[:, 64:] @ score_test, fresh[:, 64:])
    sizes = np.sum((fresh @ projection.T) ** 2, axis=1) / inflations
    # The regression's own residuals are a tenth too small, and these rows are good to 1.5%.
    assert sizes.mean() == pytest.approx(variances.sum(), rel=0.04)


def test_the_distance_of_many_merged_rows_has_its_closed_form():
    X = stats.qmc.MultivariateNormalQMC(np.zeros(2), rng=0).random(2**15)
    other = DSMixture.from_parameters([1.0], [[0.1, 0]], [np.eye(2)])
    expected = 2 * (1 - np.exp(-0.01 / (4 * 1.2))) / (4 * np.pi * 1.2)
    assert quadratic_distance(X, other, 0.2, kernel_scale=1.0) == pytest.approx(expected, rel=0.02)

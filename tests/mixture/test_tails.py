import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_t
from slow_twins import COVARIANCE_TYPES, blobs

from skdsmle import DSMixture, goodness_of_fit
from skdsmle.distributions.gaussians import Gaussians
from skdsmle.distributions.mixture import Mixture
from skdsmle.mixture.expectation import Expectation
from skdsmle.mixture.scores import scores
from skdsmle.mixture.tails import heavy_expectation
from skdsmle.smoothing.nodes import Nodes


def populations(rng, n_rows, centres, shares):
    labels = rng.choice(len(shares), n_rows, p=shares)
    noise = multivariate_t.rvs(np.zeros(centres.shape[1]), df=6, size=n_rows, random_state=rng)
    return centres[labels] + noise.reshape(n_rows, -1)


@pytest.mark.parametrize("dof", [3, 6, 15])
def test_the_density_and_its_draws_are_close_to_a_t(dof):
    scale = np.array([[2, 1], [1, 3.0]])
    model = DSMixture.from_parameters([1], [[0, 0]], [scale], degrees_of_freedom=dof)
    X, labels = model.sample(20_000, random_state=0)
    gaps = model.score_samples(X) - multivariate_t.logpdf(X, [0, 0], scale, dof)
    assert 0 <= gaps.mean() + 1e-3 < 0.005
    assert not labels.any()


def test_a_rare_population_is_counted_among_the_strays_of_large_ones():
    shares = [0.6, 0.398, 0.002]
    X = populations(np.random.default_rng(0), 40_000, 9 * np.eye(3)[::-1], shares)
    model = DSMixture("auto", tails="heavy").fit(X)
    assert_allclose(np.sort(model.weights_)[::-1], shares, rtol=0.3)
    assert model.degrees_of_freedom_ == pytest.approx(6, abs=0.6)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_strays_neither_widen_a_component_nor_make_one(covariance_type):
    X = blobs(400, gap=8)
    strays = np.random.default_rng(0).normal(0, 100, (4, 2))
    model = DSMixture("auto", covariance_type=covariance_type, tails="heavy")
    clean = model.fit(X).means_
    assert_allclose(model.fit(np.r_[X, strays]).means_, clean, atol=0.1)
    assert model.covariances_.max() < 2


def test_the_scores_are_the_slopes_of_the_log_density():
    def model(mean=1.0, scale=2.0, dof=5.0, weight=0.3):
        return DSMixture.from_parameters(
            [weight, 1 - weight], [[mean], [4.0]], [scale, 1.0], degrees_of_freedom=dof
        )

    X = np.linspace(-6, 9, 7)[:, None]
    normals, layout = model().fitted_density()
    found = scores(Gaussians.factor(normals, normals.algebra), layout, X.T)
    for row, name, value in [(0, "weight", 0.3), (1, "mean", 1), (3, "scale", 2), (5, "dof", 5)]:
        ahead, behind = (model(**{name: value + step}).score_samples(X) for step in [1e-5, -1e-5])
        assert_allclose(found[row], (ahead - behind) / 2e-5, atol=1e-7)


def test_errors_are_those_of_a_t_and_its_fit_passes_the_test():
    X = populations(np.random.default_rng(0), 4000, np.zeros((1, 1)), [1.0])
    model = DSMixture(tails="heavy").fit(X)
    table, dof = model.summary().to_frame(), model.degrees_of_freedom_
    variance = model.covariances_.item() * (dof + 3) / (dof + 1) / len(X)
    assert table.loc["mean[0, x0]", "std_error"] == pytest.approx(variance**0.5, rel=0.03)
    assert table.loc["degrees_of_freedom", "lower"] < 6 < table.loc["degrees_of_freedom", "upper"]
    assert goodness_of_fit(model, X).pvalue > 0.01 > goodness_of_fit(DSMixture().fit(X), X).pvalue


def test_rounding_in_a_long_flat_component_leaves_its_widest_normal_definite():
    axes = np.random.default_rng(0).normal(size=(8, 1, 3, 1))
    mixtures = Mixture(np.ones((8, 1)), np.zeros((8, 1, 3)), np.eye(3) + 1e12 * axes @ axes.mT)
    expectation = Expectation(Nodes(np.eye(3), np.full(3, 1 / 3)), mixtures.algebra, 1e-9)
    assert np.isfinite(heavy_expectation(expectation, mixtures, np.zeros(8))[0]).all()

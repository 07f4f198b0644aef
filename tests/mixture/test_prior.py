"""The prior's estimates, its evidence, and how it fades."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_t
from slow_twins import COVARIANCE_TYPES, blobs

from skdsmle import DSMixture
from skdsmle.distributions.gaussians import Gaussians
from skdsmle.distributions.mixture import Mixture
from skdsmle.mixture import covariance_types
from skdsmle.mixture.em import Estimates, Model
from skdsmle.mixture.expectation import StudentExpectation
from skdsmle.mixture.given import UserValues
from skdsmle.mixture.prior import Prior
from skdsmle.smoothing.nodes import Nodes
from skdsmle.solvers.fixed_point import ascend

POINTS = 10 * blobs(60, 3, gap=2).T
NODES = Nodes(POINTS, np.full(60, 1 / 60))


def test_far_clusters_get_the_closed_form_about_the_harmonic_mean():
    rng = np.random.default_rng(0)
    groups = [rng.normal(0, 1, 12), rng.normal(1000, 3, 30)]
    model = DSMixture(2, h=1e-9).fit(np.concatenate(groups)[:, None])
    counts, weight = np.array([12, 30]), 5
    scatters = counts * [group.var() for group in groups]
    variances = scatters / counts
    for _ in range(200):
        variances = (weight / np.mean(1 / variances) + scatters) / (weight + counts - 1)
    predictive = variances * (1 + 1 / counts) * (weight + counts - 1) / (weight + counts - 3)
    assert_allclose(model.covariances_.ravel(), predictive, rtol=1e-3)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("tails", ["normal", "heavy", "student"])
def test_the_iteration_settles_where_its_objective_is_flat(covariance_type, tails):
    kind, rng = covariance_types.COVARIANCE_TYPES[covariance_type], np.random.default_rng(0)
    prior = Prior(kind, np.ones(3) if kind.algebra.diagonal else np.tri(3), 60, 1.0)
    model = Model(2, 3, kind, UserValues(), prior, tails == "heavy")
    expectation = model.expectation(NODES, 0.0, 1)
    if tails == "student":
        expectation = StudentExpectation(NODES, kind.algebra, 0.0, 5.0)

    def point():
        weights = rng.dirichlet([20, 20], 1)
        variances = kind.algebra.from_variances(rng.uniform(80, 160, (1, 2, 3)))
        covariances = kind.pool(variances + 20 * rng.random(), weights)
        mixture = Mixture(weights, rng.normal(10, 5, (1, 2, 3)), covariances)
        return model.pack(Estimates(mixture, rng.uniform(4, 9, 1)))

    step, start = model.em_map(expectation), point()
    direction = point() - start
    direction[:, :2] = 0  # the weights take EM's step, and leave the prior's terms aside

    def slope(at):
        ahead, behind = (step(at + sign * 1e-5 * direction).objectives[0] for sign in [1, -1])
        return (ahead - behind) / 2e-5

    top = ascend(step, start, 1e-13, 1000)[0].estimate[None]
    assert abs(slope(top)) < 1e-3 * abs(slope(start))


@pytest.mark.parametrize("offset", [0, 1e8])
def test_the_searchs_tails_are_students(offset):
    weights, means = np.array([0.3, 0.7]), offset + POINTS.T[:2]
    mixture = Mixture(weights, means, np.array([50 * np.eye(3) + 20, 90 * np.eye(3)]))
    nodes = Nodes(POINTS + offset, NODES.weights)
    objectives, moments = StudentExpectation(nodes, mixture.algebra, 0.0, 5.0)(
        Gaussians.factor(mixture[None], mixture.algebra)
    )
    terms = np.log(weights[:, None]) + [
        multivariate_t.logpdf(nodes.centres.T, mean, scale, 5)
        for mean, scale in zip(means, mixture.covariances, strict=True)
    ]
    assert objectives[0] == pytest.approx(logsumexp(terms, axis=0).mean())
    assert_allclose(moments.shares[0], np.exp(terms - logsumexp(terms, axis=0)).mean(axis=1))


def test_it_fades_with_the_rows_and_with_its_strength():
    def departure(n_rows, shrinkage):
        X = blobs(n_rows, 3, gap=6)
        shrunk, pure = (DSMixture(2, shrinkage=each).fit(X) for each in [shrinkage, 0])
        return np.abs(shrunk.covariances_ - pure.covariances_).max()

    assert departure(100, 5) > departure(100, 1) > 5 * departure(100, 0.05)
    assert departure(100, 1) > 30 * departure(10_000, 1)


def test_it_is_off_at_h_zero_and_with_fixed_values():
    X = blobs(100)
    models = [DSMixture(2), DSMixture(2, h=0), DSMixture(2, fixed={"weights": [0.5, 0.5]})]
    assert [model.fit(X).shrinkage_ for model in models] == [1, 0, 0]


@pytest.mark.parametrize("n_columns", [1, 3, 10, 20])
def test_fifty_rows_of_one_normal_are_one_component(n_columns):
    rng = np.random.default_rng(0)
    for X in rng.normal(size=(3, 50, n_columns)) @ rng.normal(size=(n_columns, n_columns)):
        assert DSMixture("auto").fit(X).n_components_ == 1


@pytest.mark.parametrize("shrinkage", ["auto", 0])
def test_a_range_is_chosen_among_and_recorded(shrinkage):
    X = blobs(300, 2, 3, gap=6)
    model = DSMixture([5, 2, 3], shrinkage=shrinkage).fit(X)
    assert_array_equal(model.selection_["n_components"], [2, 3, 5])
    assert (model.n_components_, model.selection_["criterion"].argmin()) == (3, 1)
    assert model.n_parameters_ == 17
    assert (model.selection_["criterion"][1] == pytest.approx(model.bic(X))) == (shrinkage == 0)
    assert DSMixture(range(4, 6), shrinkage=shrinkage).fit(X).n_components_ == 4
    assert DSMixture(3).fit(X).selection_ is None


def test_counting_up_to_the_limit_draws_a_warning():
    with pytest.warns(UserWarning, match="max_components=2"):
        DSMixture("auto", max_components=2).fit(blobs(300, 2, 3, gap=6))


def test_h_does_not_jump_with_the_number_of_rows():
    X = blobs(10_000, 3)
    assert DSMixture(2).fit(X).h_ == DSMixture(2).fit(X[1:]).h_

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal
from slow_twins import log_terms

from skdsmle.distributions.gaussians import Gaussians, monomials
from skdsmle.distributions.mixture import FactoredMixture, Mixture
from skdsmle.distributions.noisy import Marginal

SEEDS, COLUMNS = st.integers(0, 999), st.integers(1, 4)


def some_mixture(rng, n_columns, *, atoms=False):
    roots = np.tril(rng.normal(0, 0.3, (3, n_columns, n_columns))) + 2 * np.eye(n_columns)
    weights, means = rng.dirichlet([5, 5, 5]), rng.normal(0, 2, (3, n_columns))
    return FactoredMixture.from_roots(weights, means, roots[..., :0] if atoms else roots)


def noisy_case(seed, n_columns, atoms):
    rng = np.random.default_rng(seed)
    points, factors = (
        rng.normal(0, 3, (n_columns, 6)),
        rng.normal(size=(6, n_columns, n_columns + 3)),
    )
    return some_mixture(rng, n_columns, atoms=atoms), points, (factors @ factors.mT).T


@given(SEEDS, COLUMNS, st.booleans())
def test_every_route_to_the_log_terms_agrees_with_scipy(seed, n_columns, diagonal):
    rng = np.random.default_rng(seed)
    mixture, X = some_mixture(rng, n_columns), rng.normal(0, 3, (7, n_columns))
    if diagonal:
        mixture = Mixture(mixture.weights, mixture.means, np.einsum("kaa->ka", mixture.covariances))
    expected = log_terms(X, mixture.weights, mixture.means, mixture.matrices)
    gaussians = Gaussians.factor(mixture, mixture.algebra)
    assert_allclose(gaussians.log_terms(gaussians.deviations(X.T)), expected)
    assert_allclose(gaussians.row_terms()(X), expected)
    assert_allclose(gaussians.coefficients @ monomials(X.T, mixture.algebra), expected)
    no_noise = np.zeros((n_columns, n_columns, 1))
    assert_allclose(Marginal.of(mixture, X.T, no_noise).log_terms, expected)


@given(SEEDS, COLUMNS, st.booleans())
def test_each_point_sees_the_components_through_its_own_noise(seed, n_columns, atoms):
    mixture, points, noise = noisy_case(seed, n_columns, atoms)
    expected = [
        log_terms(point, mixture.weights, mixture.means, mixture.covariances + own)
        for point, own in zip(points.T, noise.T, strict=True)
    ]
    assert_allclose(Marginal.of(mixture, points, noise).log_terms.T, expected)


@given(SEEDS, COLUMNS, st.booleans())
def test_parameter_scores_match_finite_differences(seed, n_columns, atoms):
    mixture, points, noise = noisy_case(seed, n_columns, atoms)

    def log_densities(vector):
        return logsumexp(Marginal.of(mixture.unpack(vector), points, noise).log_terms, axis=0)

    marginal = Marginal.of(mixture, points, noise)
    scores = marginal.parameter_scores(mixture, softmax(marginal.log_terms, axis=0))
    assert_allclose(scores.T, approx_fprime(mixture.pack(), log_densities), atol=1e-4)


def test_a_mapped_margin_has_the_moments_of_the_mapped_draws():
    rng = np.random.default_rng(0)
    mixture, columns = some_mixture(rng, 3), np.array([2, 0])
    origin, matrix = np.array([1.0, -2]), np.array([[1, 0.5], [0, -1]])
    draws = (mixture.draw(200_000, rng)[0][:, columns] - origin) @ matrix.T
    matched = mixture.marginal(columns).mapped(origin, matrix).moment_matched()
    assert_allclose(matched.means[0], draws.mean(axis=0), atol=0.03)
    assert_allclose(matched.covariances[0], np.cov(draws.T), atol=0.1)


def test_widening_is_convolution():
    rng = np.random.default_rng(1)
    mixture, noise = some_mixture(rng, 2), multivariate_normal(cov=[[2, 1], [1, 3]])
    widened, point = mixture.widened(noise.cov), np.array([0.5, -1])
    density = np.exp(log_terms(point, widened.weights, widened.means, widened.covariances)).sum()
    assert noise.pdf(point - mixture.draw(200_000, rng)[0]).mean() == pytest.approx(density, 0.02)

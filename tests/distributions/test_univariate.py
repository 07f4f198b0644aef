import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from skdsmle.distributions.univariate import UnivariateMixture

LEVELS = np.array([1e-9, 0.01, 0.3, 0.5, 0.975, 1 - 1e-6])


@given(st.integers(0, 999), st.integers(1, 5), st.sampled_from([1, len(LEVELS)]))
def test_it_is_the_weighted_sum_of_scipys_normals(seed, n_components, n_mixtures):
    rng, shape = np.random.default_rng(seed), (n_components, n_mixtures)
    weights = rng.dirichlet(np.ones(n_components), n_mixtures).T
    means, sds = rng.normal(0, 10, shape), rng.lognormal(0, 2, shape)
    mixture, normals = UnivariateMixture(weights, means, sds), stats.norm(means, sds)
    x = mixture.quantile(LEVELS)
    assert_allclose((weights * normals.cdf(x)).sum(axis=0), LEVELS, rtol=1e-7)
    assert_allclose(mixture.cdf(x), LEVELS, rtol=1e-7)
    assert_allclose(mixture.pdf(x), (weights * normals.pdf(x)).sum(axis=0))


def test_atoms_make_steps():
    atoms = UnivariateMixture.of(np.array([0.5, 0.3, 0.2]), np.array([1.0, 2, 4]), np.zeros(3))
    assert_array_equal(atoms.cdf(np.array([-np.inf, 1, 3, 4, np.inf])), [0, 0.5, 0.8, 1, 1])
    assert_allclose(atoms.quantile(np.array([0.1, 0.6, 0.99])), [1, 2, 4])

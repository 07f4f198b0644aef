import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import root
from scipy.special import expit

from skdsmle.solvers.quasi_newton import maximise

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2000, 3)) @ [[1, 1, 1], [0, 0.05, 0], [0, 0, 1]]
Y = RNG.logistic(X @ [1, -0.5, 0.5]) > 0


def log_likelihood(slopes):
    return Y @ X @ slopes - np.logaddexp(0, X @ slopes).sum(), (Y - expit(X @ slopes)) @ X


def information(slopes):
    scores = X.T * (Y - expit(X @ slopes))
    return scores @ scores.T


BEST = root(lambda slopes: log_likelihood(slopes)[1], np.zeros(3), tol=1e-12).x


def test_it_finds_the_maximum_of_an_ill_conditioned_likelihood_in_few_steps():
    solution = maximise(log_likelihood, information, np.zeros(3), 1e-10, 20)
    assert solution.converged
    assert_allclose(solution.estimate, BEST, atol=1e-4)
    assert solution.objective == pytest.approx(log_likelihood(BEST)[0], abs=1e-8)


@pytest.mark.parametrize("max_iter", [0, 2])
def test_running_out_of_iterations_is_no_convergence(max_iter):
    solution = maximise(log_likelihood, information, np.zeros(3), 1e-10, max_iter)
    assert (solution.converged, solution.n_iter) == (False, max_iter)


@pytest.mark.parametrize("spoil", [lambda value: -value, lambda value: np.nan])
def test_a_failed_line_search_is_no_convergence(spoil):
    def spoilt(slopes):
        value, gradient = log_likelihood(slopes)
        return spoil(value), gradient

    assert not maximise(spoilt, information, np.zeros(3), 1e-6, 100).converged

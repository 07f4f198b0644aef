import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import approx_fprime
from sklearn.preprocessing import PolynomialFeatures

from skdsmle import DSErrorsInVariables, DSErrorsInVariablesClassifier
from skdsmle.datasets import make_noisy_regression
from skdsmle.distributions.mixture import FactoredMixture
from skdsmle.measurement_error.components.likelihood import Likelihood, Parameters


@pytest.mark.parametrize(
    ("basis", "refine"), [(None, False), (PolynomialFeatures(), False), (None, True)]
)
@pytest.mark.parametrize("family", ["gaussian", "poisson", "logistic"])
def test_gradients_match_finite_differences(family, basis, refine, monkeypatch):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(60, 4)), rng.uniform(0, 0.5, 60)]
    y = {
        "gaussian": rng.normal,
        "poisson": rng.poisson,
        "logistic": lambda rate: rng.logistic(rate) > 1,
    }
    settings = {
        "error_variance": {0: 0.3},
        "error_std_columns": {1: 4},
        "basis": basis,
        "refine": refine,
    }
    model = DSErrorsInVariablesClassifier(**settings)
    if family != "logistic":
        model = DSErrorsInVariables(family=family, **settings)
    seen = []

    def stop(likelihood, start, *_):
        seen.extend([likelihood, start])
        raise StopIteration

    monkeypatch.setattr(Likelihood, "maximise", stop)
    with pytest.raises(StopIteration):
        model.fit(X, y[family](np.exp(X[:, 0] / 2)), sample_weight=rng.integers(1, 3, 60))
    likelihood, start = seen
    law = FactoredMixture.from_roots(
        np.array([0.3, 0.7]), np.zeros((2, 4)), np.array([np.eye(4)] * 2)
    )
    layout = Parameters(start.coefficients, start.sd, law)
    vector = layout.pack() + rng.normal(0, 0.1, len(layout.pack()))
    expected = approx_fprime(vector, lambda point: likelihood.total(layout.unpack(point))[0], 1e-7)
    assert_allclose(likelihood.total(layout.unpack(vector))[1], expected, rtol=1e-3, atol=0.02)


def test_a_held_variance_gives_the_objective_of_the_thesis():
    X, y = make_noisy_regression(50, error_variance=0.5, random_state=0)
    model = DSErrorsInVariables(
        error_variance={0: 0.5},
        refine=False,
        residual_variance=1.0,
        n_atoms=8,
        h=0.1,
        kernel_scale="covariance",
        integration="monte_carlo",
        n_draws=200,
    ).fit(X, y)
    kernel = 0.1 * np.cov(X.T, bias=True)
    assert_allclose(model.kernel_covariance_, kernel)
    nodes = X + np.random.default_rng(0).multivariate_normal([0, 0], kernel, (4000, 50))
    normal = stats.multivariate_normal(cov=kernel + np.diag([0.5, 0]))
    seen = normal.pdf(nodes[:, :, None] - model.support_)

    def objective(coefficients):
        means = coefficients[0] + model.support_ @ coefficients[1:]
        return np.log(seen * stats.norm.pdf(y[:, None], means) @ model.weights_).mean()

    fitted = np.r_[model.intercept_, model.coef_]
    assert_allclose(model.objective_, objective(fitted), atol=0.01)
    assert all(
        objective(fitted + move) < objective(fitted) for move in 0.05 * np.r_[np.eye(3), -np.eye(3)]
    )
    assert model.residual_variance_ == pytest.approx(1)
    assert not model.covariances_.any()


@pytest.mark.parametrize("h", [0, 0.02, 0.5])
def test_for_normal_data_the_maximiser_is_the_method_of_moments_at_any_h(h):
    true, error, scatter = stats.qmc.MultivariateNormalQMC(np.zeros(3), rng=0).random(1024).T
    noisy, y = true + 0.7 * error, 2 * true + scatter
    model = DSErrorsInVariables(error_variance=0.49, refine=False, h=h, tol=1e-8).fit(
        noisy[:, None], y
    )
    moments = np.cov(noisy, y, bias=True)
    slope = moments[0, 1] / (moments[0, 0] - 0.49)
    assert_allclose(model.coef_, [slope], rtol=1e-5)
    assert_allclose(model.residual_variance_, moments[1, 1] - slope * moments[0, 1], rtol=1e-4)
    assert abs(model.variance_gap_) < 1e-4
    # Fuller (1987), Theorem 1.2.1.
    variance = (moments[0, 0] * np.var(y - slope * noisy) + (slope * 0.49) ** 2) / 1024
    assert_allclose(model.summary().std_error[1], variance**0.5 / (moments[0, 0] - 0.49), rtol=0.08)

"""The usual corrections for a first column with a known error variance.

Each returns the intercept and the slopes.
"""

import numpy as np
from scipy.special import expit

INFLATIONS = np.array([0.5, 1.0, 1.5, 2.0])


def glm(X, y, family, start=None):
    design = np.c_[np.ones(len(X)), X]
    if family == "gaussian":
        return np.linalg.solve(design.T @ design, design.T @ y)
    if start is None:
        start = np.linalg.lstsq(design, np.log((y + y.mean()) / 2))[0] * (family == "poisson")
    coefficients = start
    for _ in range(50):
        predictor = design @ coefficients
        mean = np.exp(predictor) if family == "poisson" else expit(predictor)
        variance = mean if family == "poisson" else mean * (1 - mean)
        step = np.linalg.solve(design.T * variance @ design, design.T @ (y - mean))
        coefficients = coefficients + step
        if np.abs(design @ step).max() < 1e-4:
            return coefficients
    raise RuntimeError("Newton's method did not converge.")


def statsmodels_glm(X, y, family, start=None):
    import statsmodels.api as sm

    laws = {"gaussian": sm.families.Gaussian, "poisson": sm.families.Poisson}
    law = laws.get(family, sm.families.Binomial)()
    return sm.GLM(y, sm.add_constant(X), family=law).fit().params


def regression_calibration(X, y, family, error_variance):
    exact = np.c_[np.ones(len(X)), X[:, 1:]]
    residuals = X[:, 0] - exact @ np.linalg.lstsq(exact, X[:, 0])[0]
    variance = residuals @ residuals / (len(X) - exact.shape[1])
    return glm(np.c_[X[:, 0] - residuals * error_variance / variance, X[:, 1:]], y, family)


def simex(X, y, family, error_variance, rng, n_draws=100, fit=glm):
    """Cook and Stefanski's method, with the quadratic extrapolation of R's simex."""
    means, noisier = [fit(X, y, family)], X.copy()
    for inflation in INFLATIONS:
        fits = []
        for _ in range(n_draws):
            noisier[:, 0] = rng.normal(X[:, 0], np.sqrt(inflation * error_variance))
            fits.append(fit(noisier, y, family, fits[-1] if fits else means[-1]))
        means.append(np.mean(fits, axis=0))
    return np.array([1, -1, 1]) @ np.polyfit(np.r_[0, INFLATIONS], means, 2)

"""The fit for a linear mean when some values of y are limits.

The method of moments is linear in y and its square, so it holds for their means given what was
seen. Those need a distribution for y, which is normal. Rows that are no limits need none.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import approx_fprime, root

from skdsmle.distributions.mixture import Mixture
from skdsmle.distributions.noisy import Marginal
from skdsmle.inference.sandwich import STEP
from skdsmle.measurement_error.regression.calibration import Calibration
from skdsmle.measurement_error.regression.data import RegressionData
from skdsmle.measurement_error.regression.equations.corrected import CorrectedEquations
from skdsmle.measurement_error.regression.equations.linear_mean import squared_residuals
from skdsmle.measurement_error.regression.equations.precisions import inverse_variances
from skdsmle.measurement_error.regression.equations.under_mixture import FittedCovariates, Variants
from skdsmle.measurement_error.regression.influences import Influences
from skdsmle.measurement_error.regression.limits import beyond_limits
from skdsmle.measurement_error.regression.options import CoefficientFit, FitOptions
from skdsmle.measurement_error.regression.predictor import PredictorMixture
from skdsmle.measurement_error.regression.rows import Regressors
from skdsmle.measurement_error.regression.scatter import Scatter

_REWEIGHTINGS = 3  # the weights need only be roughly right
_TOL = 1e-10  # a relative step
_SOLVED = 1e-6  # a mean term, for a standardised y
_DEPENDENT = 1e-11  # eigenvalues of a moment matrix that are rounding


@dataclass(frozen=True)
class LimitedEquations:
    """The parameters are the coefficients and then the scatter, which may be negative here.

    `precisions` has a row for the coefficients' equations, and one for the scatter's.
    """

    rows: Regressors
    mixture: Mixture
    precisions: np.ndarray
    fixed: float | None

    def terms(self, parameters: np.ndarray) -> np.ndarray:
        rows, coefficients, scatter = self.rows, parameters[:-1], parameters[-1]
        places, limited, marginal = self._limited
        y, variances = rows.responses.y.copy(), np.zeros(len(rows))
        mixture = PredictorMixture.of_rows(marginal, limited, coefficients)
        _, y[places], variances[places] = beyond_limits(mixture, limited.responses, max(scatter, 0))
        rows = replace(rows, responses=replace(rows.responses, y=y))
        squares, known = squared_residuals(rows, coefficients)
        excesses = squares + variances - known if self.fixed is None else self.fixed + 0 * y
        rows = rows.with_errors_scaled(rows.dof_share(len(coefficients) - rows.n_noisy))
        terms = CorrectedEquations(rows, self.precisions[0], 0.0, 1).terms(coefficients)
        return np.vstack([terms * self.precisions[0], (excesses - scatter) * self.precisions[1]])

    def means(self, parameters: np.ndarray) -> np.ndarray:
        return self.terms(parameters) @ self.rows.weights / self.rows.weighting.total

    def jacobian(self, parameters: np.ndarray) -> np.ndarray:
        return approx_fprime(parameters, self.means, STEP)

    @cached_property
    def _limited(self) -> tuple[np.ndarray, Regressors, Marginal]:
        places = np.flatnonzero(self.rows.responses.sides)
        rows = self.rows[places]
        return places, rows, Marginal.of(self.mixture, rows.points, rows.errors)


def fit_limited(covariates: FittedCovariates, options: FitOptions) -> CoefficientFit:
    data, fixed = covariates.data, options.residual_variance
    _refuse_unseen(data)
    rows, total = data.rows, data.rows.weighting.total
    reliabilities = Calibration.of(rows).reliabilities(rows.n_noisy)
    parameters = np.r_[data.naive.coefficients, data.naive.dispersion(rows)]
    is_even = rows.has_one_error and not np.ptp(rows.responses.variances)
    for _ in range(1 if is_even else _REWEIGHTINGS):
        known = squared_residuals(rows, parameters[:-1])[1]
        precisions = inverse_variances(known, max(parameters[-1], 0))
        precisions = np.array([reliabilities * precisions, precisions**2])
        precisions /= np.average(precisions, axis=1, weights=rows.weights)[:, None]
        equations = LimitedEquations(rows, covariates.mixture, precisions, fixed)
        solution = root(equations.means, parameters, jac=equations.jacobian, tol=_TOL)
        parameters = solution.x
    inverse = -np.linalg.pinv(equations.jacobian(parameters))
    influences = Influences(inverse @ equations.terms(parameters) / total)

    def roots(picks: np.ndarray, variants: Variants) -> np.ndarray:
        own = precisions[:, picks]
        moved = [LimitedEquations(each, mixture, own, fixed) for mixture, each in variants]
        return inverse @ np.transpose([each.means(parameters) for each in moved])

    covariates.add_influences(influences, roots)
    covariance = data.covariance(influences) / rows.dof_share(len(parameters))
    scatter = Scatter(max(parameters[-1], 0) if fixed is None else fixed)
    if fixed is None:
        scatter = Scatter.estimated(scatter.variance, covariance[-1, -1], known, rows.weighting)
    converged = np.abs(solution.fun).max() < _SOLVED
    return CoefficientFit(parameters[:-1], covariance[:-1, :-1], scatter, 1, converged, 0.0)


def _refuse_unseen(data: RegressionData) -> None:
    """Limits bound a slope on one side only, so the exact rows must determine every one."""
    design = data.design[:, data.responses.sides == 0]
    is_unseen = data.is_moved(null_space(design @ design.T, rcond=_DEPENDENT))[1:]
    if is_unseen.any():
        raise ValueError(
            "The rows whose y is exact, by y_observed_column, say nothing of the slopes of "
            f"{np.array(data.names)[is_unseen].tolist()}, as when a level has only limits. Merge "
            "that level with another, or leave the covariate out."
        )

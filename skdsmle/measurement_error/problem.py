"""A regression's checked data, with all the work on them that does not depend on h."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from skdsmle.inference.sandwich import NUDGE, mark_unknown
from skdsmle.measurement_error.design import Basis, Whitening
from skdsmle.measurement_error.glm import dispersion, fit_glm
from skdsmle.measurement_error.likelihood import Regressors
from skdsmle.measurement_error.outcomes import Outcomes
from skdsmle.measurement_error.reduction import Reduction
from skdsmle.measurement_error.sample import Sample
from skdsmle.smoothing.kernel import Scale


@dataclass(frozen=True)
class Problem:
    """A Gaussian y is held less its offset and `y_origin`, and in units of `y_unit`."""

    sample: Sample
    basis: Basis | None
    names: list[str]
    whitening: Whitening
    design: np.ndarray
    outcomes: Outcomes
    y_origin: float
    y_unit: float

    @classmethod
    def from_sample(cls, sample: Sample, outcomes: Outcomes, basis: Basis | None) -> Self:
        features, weights, names = (
            sample.covariates.values,
            sample.weights,
            sample.model.names.tolist(),
        )
        if basis is not None:
            basis = basis.fitted(features, weights)
            features = basis(features)
            names = basis.feature_names(features.shape[1])
        whitening = Whitening.fit(features, weights, names)
        origin, unit = 0.0, 1.0
        if outcomes.response.has_variance:
            y = outcomes.y - outcomes.offsets
            origin = float(np.average(y, weights=weights))
            largest = np.abs(y - origin).max()
            unit = largest * np.sqrt(np.average(((y - origin) / largest) ** 2, weights=weights))
            variances = outcomes.variances / unit**2
            outcomes = replace(outcomes, y=(y - origin) / unit, offsets=0 * y, variances=variances)
        return cls(
            sample, basis, names, whitening, whitening.design(features), outcomes, origin, unit
        )

    @property
    def scale(self) -> Scale:
        return self.sample.scale

    @cached_property
    def naive(self) -> np.ndarray:
        return fit_glm(self.design, self.outcomes)

    @cached_property
    def naive_dispersion(self) -> float:
        return dispersion(self.design, self.naive, self.outcomes)

    @cached_property
    def rows(self) -> Regressors:
        return self._rows(self.sample.reduction)

    def _rows(self, reduction: Reduction) -> Regressors:
        points = reduction.reduce(self.sample.covariates.values)
        lift = np.zeros((len(self.design), len(points)))
        if self.basis is None:
            lift = self.whitening.matrix @ reduction.lift
        return Regressors(points, self.sample.errors, self.design, lift, self.outcomes)

    def in_users_units(self, coefficients: np.ndarray) -> np.ndarray:
        """The intercept, and then the features' slopes."""
        converted = self.y_unit * self.whitening.to_features @ coefficients
        converted[0] += self.y_origin
        return converted

    def covariance_in_users_units(self, covariance: np.ndarray) -> np.ndarray:
        """A feature that was left out has an infinite variance."""
        jacobian = self.y_unit * self.whitening.to_features
        return mark_unknown(jacobian @ covariance @ jacobian.T, ~jacobian.any(axis=1))

    @property
    def log_volume(self) -> float:
        """What the change to reduced columns and a standardised y adds to a log density."""
        return self.sample.reduction.log_volume + float(np.log(self.y_unit))

    def error_perturbations(self) -> Iterator[tuple[Regressors, np.ndarray]]:
        """The rows with each estimated error variance nudged, and their influences in nudges."""
        sample = self.sample
        for model, influences in sample.model.perturbations(sample.X, sample.weights):
            errors = sample.reduction.errors(model.read(sample.X))
            yield replace(self.rows, errors=errors), influences

    def index_perturbations(self) -> Iterator[tuple[Regressors, np.ndarray]]:
        """The same for each slope of the indices, unless those span all the exact covariates."""
        regression, total = self.sample.regression, self.sample.weights.sum()
        n_exact, n_noisy = regression.slopes.shape
        for exact, noisy in np.ndindex(n_exact * (n_exact > n_noisy), n_noisy):
            nudge = np.zeros((n_exact, n_noisy))
            nudge[exact, noisy] = NUDGE
            influences = regression.exact[:, exact] * regression.residuals[:, noisy] / total
            yield self._rows(regression.reduction(nudge)), influences / NUDGE

"""A regression's checked data, with the work on them that does not depend on h."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtr

from skdsmle.errors.model import Covariates
from skdsmle.errors.source import Uncertainty
from skdsmle.inference.sandwich import STEP
from skdsmle.inference.survey import SurveyDesign
from skdsmle.measurement_error.observed import ObservedRows
from skdsmle.measurement_error.reduction import Reduction
from skdsmle.measurement_error.regression.design import Basis, DesignChanges, Whitening
from skdsmle.measurement_error.regression.influences import Influences
from skdsmle.measurement_error.regression.ordinary import OrdinaryFit, fit_ordinary
from skdsmle.measurement_error.regression.rows import Penalty, Regressors, Responses
from skdsmle.smoothing.kernel import Scale

_NOTICEABLE = 1e-4  # a change in the predictor, over one sd of a feature
# Rows that errors should carry over the boundary, of which none do in 2% of samples.
_MISSING_CROSSINGS = 4.0

# The rows with an estimated quantity perturbed, and that quantity's uncertainty.
Perturbation = tuple[Regressors, Uncertainty]


@dataclass(frozen=True)
class RegressionData:
    """A Gaussian y is kept less its offset and `y_origin`, and in units of `y_unit`."""

    sample: ObservedRows
    basis: Basis | None
    names: list[str]
    whitening: Whitening
    design: np.ndarray
    responses: Responses
    y_origin: float
    y_unit: float
    survey: SurveyDesign | None

    @classmethod
    def from_sample(
        cls,
        sample: ObservedRows,
        responses: Responses,
        basis: Basis | None,
        survey: SurveyDesign | None,
    ) -> Self:
        _refuse_two_values(sample)
        features, weights = sample.covariates.values, sample.weights
        names = sample.model.names.tolist()
        if basis is not None:
            basis = basis.fitted(features, weights)
            features = basis(features)
            names = basis.feature_names(features.shape[1])
        whitening = Whitening.fit(features, weights, names)
        origin, unit = 0.0, 1.0
        if responses.family.is_linear:
            y, shares = responses.y - responses.offsets, weights / weights.sum()
            origin = float(shares @ y)
            largest = np.abs(y - origin).max()
            unit = largest * np.sqrt(shares @ ((y - origin) / largest) ** 2)
            variances = responses.variances / unit**2
            responses = replace(
                responses, y=(y - origin) / unit, offsets=0 * y, variances=variances
            )
        design = whitening.design(features)
        return cls(sample, basis, names, whitening, design, responses, origin, unit, survey)

    @property
    def scale(self) -> Scale:
        return self.sample.scale

    @cached_property
    def rows(self) -> Regressors:
        sample = self.sample
        return Regressors(
            sample.points,
            sample.errors,
            sample.weighting,
            len(sample.covariates.noisy),
            self.design,
            self._lift(sample.reduction),
            self.responses,
            Penalty((len(self.design) + 1) / 4 * self.responses.family.is_penalised),
            sample.reduction.hidden(sample.covariates),
        )

    @cached_property
    def naive(self) -> OrdinaryFit:
        return fit_ordinary(replace(self.rows, penalty=Penalty()))

    def is_unknown(self, unchecked: np.ndarray | None) -> np.ndarray:
        """Whether the data leave the intercept, and each slope, with no standard error.

        That is so for a feature that was left out, where the ordinary fit has no residuals, and
        along any further `unchecked` directions.
        """
        is_unknown = self.is_moved(self._unchecked) | ~self.whitening.to_features.any(axis=1)
        return is_unknown if unchecked is None else is_unknown | self.is_moved(unchecked)

    def is_moved(self, directions: np.ndarray) -> np.ndarray:
        """Whether any of these changes in the coefficients moves the intercept, and each slope."""
        changes = np.abs(self.whitening.to_features @ directions)
        return changes.max(axis=1, initial=0) * np.r_[1, self.whitening.sds] > _NOTICEABLE

    @cached_property
    def _unchecked(self) -> np.ndarray:
        return self.naive.unchecked_directions(self.rows)

    @cached_property
    def face_rows(self) -> Regressors:
        """The rows as an analysis takes them that ignores the errors, systematic ones too."""
        sample, rows = self.sample, self.rows
        values = sample.model.face_values(sample.X)
        if sample.given is sample.weighting and np.array_equal(values, sample.covariates.values):
            return rows
        design = self.whitening.design(self.basis(values) if self.basis else values)
        return replace(rows, design=design, weighting=sample.given)

    @cached_property
    def at_face_value(self) -> np.ndarray:
        """That analysis's coefficients."""
        if self.face_rows is self.rows:
            return self.naive.coefficients
        return fit_ordinary(replace(self.face_rows, penalty=Penalty())).coefficients

    @cached_property
    def is_too_separable(self) -> bool:
        """Whether the observed covariates tell every row's class, as their errors forbid."""
        rows, coefficients = self.rows, self.naive.coefficients
        if not rows.responses.family.is_penalised:
            return False
        predictor = rows.predictor(coefficients)
        if ((predictor > 0) != rows.responses.y).any():
            return False
        sds = np.sqrt(rows.predictor_errors(coefficients)[1]) + 1e-300
        return bool(rows.weights @ ndtr(-np.abs(predictor) / sds) > _MISSING_CROSSINGS)

    def design_changes(self, picks: np.ndarray, moves: np.ndarray) -> DesignChanges:
        """What these moves of the picked rows' reduced noisy columns do to the features."""
        covariates = self.sample.covariates[picks]
        moves = moves * self.sample.reduction.units[:, None, None]
        if self.basis is None:
            return DesignChanges(moves, self.whitening.matrix[:, covariates.noisy])
        changes = self.basis.at_moves(covariates, moves)
        changes = changes.transpose(2, 0, 1) - self.basis(covariates.values).T[:, None]
        moved = changes.any(axis=(1, 2))
        return DesignChanges(np.ascontiguousarray(changes[moved]), self.whitening.matrix[:, moved])

    def in_users_units(self, coefficients: np.ndarray) -> np.ndarray:
        """The intercept, and then the features' slopes."""
        converted = self.y_unit * self.whitening.to_features @ coefficients
        converted[0] += self.y_origin
        return converted

    def covariance(self, influences: Influences) -> np.ndarray:
        return influences.covariance(self.sample.weighting, self.survey)

    def covariance_in_users_units(self, covariance: np.ndarray) -> np.ndarray:
        jacobian = self.y_unit * self.whitening.to_features
        return jacobian @ covariance @ jacobian.T

    def error_perturbations(self) -> Iterator[Perturbation]:
        """One for each quantity of the error model that was estimated."""
        sample = self.sample
        for model, uncertainty in sample.model.perturbations(sample.X, sample.weighting):
            yield self._with_covariates(model.read(sample.X)), uncertainty

    def index_perturbations(self) -> Iterator[Perturbation]:
        """One for each slope of the indices, unless those span all the exact covariates."""
        regression, total = self.sample.regression, self.sample.weights.sum()
        n_exact, n_noisy = regression.slopes.shape
        for exact, noisy in np.ndindex(n_exact * (n_exact > n_noisy), n_noisy):
            step = np.zeros((n_exact, n_noisy))
            step[exact, noisy] = STEP
            reduction = regression.reduction(step)
            points = reduction.reduce(self.sample.covariates.values)
            influences = regression.exact[:, exact] * regression.residuals[:, noisy] / total
            rows = replace(self.rows, points=points, lift=self._lift(reduction))
            yield rows, Uncertainty(influences / STEP)

    def _with_covariates(self, covariates: Covariates) -> Regressors:
        """The rows, had their noisy covariates and errors been these."""
        rows, reduction, noisy = self.rows, self.sample.reduction, covariates.noisy
        rows = replace(
            rows, errors=reduction.errors(covariates), hidden=reduction.hidden(covariates)
        )
        changes = covariates.values[:, noisy] - self.sample.covariates.values[:, noisy]
        if not changes.any():
            return rows
        moves = reduction.projection[:, noisy] @ changes.T
        return replace(rows, points=rows.points + moves, design=rows.design + rows.lift @ moves)

    def _lift(self, reduction: Reduction) -> np.ndarray:
        if self.basis is None:
            return self.whitening.matrix @ reduction.lift
        return np.zeros((len(self.design), len(reduction.projection)))


def _refuse_two_values(sample: ObservedRows) -> None:
    """An additive error would spread a column's values. A wrong label is another kind of error."""
    covariates, model = sample.covariates, sample.model
    for place, variances in zip(covariates.noisy, np.diagonal(covariates.errors).T, strict=True):
        column = sample.X[:, model.columns[place]]
        low, high = np.nanmin(column), np.nanmax(column)
        if variances.any() and low < high and not ((column > low) & (column < high)).any():
            raise ValueError(
                f"Column {model.names[place]!r} has only the values {low:g} and {high:g}, so it "
                "cannot hold an additive error. If it is exact, name only the noisy columns, as "
                "in error_variance={column: variance}. For a wrong label, see reference_columns."
            )

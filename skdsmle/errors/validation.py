"""Errors that a validation study shows, since it has the true values of some rows."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, Self, TypeVar

import numpy as np

from skdsmle.core.weights import Weights
from skdsmle.errors.selection import balancing_factors
from skdsmle.errors.small_fits import Standardiser
from skdsmle.errors.source import ErrorSource, Uncertainty
from skdsmle.inference.sandwich import STEP

Source = TypeVar("Source", covariant=True)

_LEAST_DOF = 3  # of the validated rows, under which an error's variance is mere chance


@dataclass(frozen=True)
class Study:
    """Measurements, their true values with NaN where unknown, and the exact covariates."""

    measured: np.ndarray
    true: np.ndarray
    exact: np.ndarray
    weights: np.ndarray

    @property
    def validated(self) -> np.ndarray:
        """The weights, or zero for a row that lacks a true value."""
        return self.weights * ~np.isnan(self.true).any(axis=1)

    @property
    def n_coefficients(self) -> int:
        """Those of one calibration: a constant, the measurements and the exact covariates."""
        return 1 + self.measured.shape[1] + int(np.count_nonzero(self.exact.std(axis=0)))


@dataclass(frozen=True)
class Estimate(Generic[Source]):
    """Parameters of order 1, and the source that any such vector gives.

    `influences` has a column for each row of X, and `outside` for each of a separate study.
    """

    vector: np.ndarray
    source_at: Callable[[np.ndarray], Source]
    influences: np.ndarray
    outside: np.ndarray


@dataclass(frozen=True)
class Validated(ErrorSource):
    """`reference_columns`. X may lack the `references` if there is a `separate` study.

    `coefficients` act on a constant, the `exact` columns and the measurements.
    """

    references: np.ndarray
    exact: np.ndarray
    coefficients: np.ndarray
    separate: Study | None = field(default=None, kw_only=True)

    @abstractmethod
    def _estimate(self, own: Study) -> Estimate[Self]: ...

    @property
    def columns_with_gaps(self) -> list[int]:
        return self.references.tolist()

    def true_values(self, X: np.ndarray) -> np.ndarray:
        return self._or_true(X, X[:, self.columns])

    def row_factors(self, X: np.ndarray, weights: np.ndarray, y: np.ndarray) -> np.ndarray | None:
        own = self._study(X, weights)
        if self.separate or not 0 < own.validated.sum() < weights.sum():
            return None
        return balancing_factors(own.measured, own.true, own.exact, y, weights)

    def check_sample(self, X: np.ndarray, weights: np.ndarray, names: Sequence[str]) -> None:
        study, labels = self.separate or self._study(X, weights), [names[c] for c in self.columns]
        kept, place = study.validated > 0, "validation_data" if self.separate else "X"
        n_needed = study.n_coefficients + _LEAST_DOF
        if max(kept.sum(), study.validated.sum()) < n_needed:
            raise ValueError(
                f"{place} has the true values of {labels} in {kept.sum()} rows. To learn their "
                f"errors, given the exact covariates, reference_columns needs {n_needed}."
            )
        if not np.ptp(np.c_[study.measured, study.true][kept], axis=0).all():
            raise ValueError(f"{labels} and their references must vary in the validated rows.")

    def estimated(self, X: np.ndarray, weights: np.ndarray) -> Self:
        estimate = self._estimate(self._study(X, weights))
        return estimate.source_at(estimate.vector)

    def perturbations(
        self, X: np.ndarray, weighting: Weights
    ) -> Iterator[tuple[Self, Uncertainty]]:
        estimate = self._estimate(self._study(X, weighting.values))
        for direction, influences in zip(
            np.eye(len(estimate.vector)), estimate.influences, strict=False
        ):
            yield (
                estimate.source_at(estimate.vector + STEP * direction),
                Uncertainty(influences / STEP),
            )
        # Along the axes of their covariance, a separate study's errors are independent.
        axes, sds, _ = np.linalg.svd(estimate.outside, full_matrices=False)
        for direction, sd in zip(axes.T, sds, strict=True):
            yield (
                estimate.source_at(estimate.vector + STEP * direction),
                Uncertainty(outside=sd / STEP),
            )

    def dof(self, X: np.ndarray, weighting: Weights) -> float:
        study = self.separate or self._study(X, weighting.values**2 / weighting.squares)
        return float(study.validated.sum() - study.n_coefficients)

    def _study(self, X: np.ndarray, weights: np.ndarray) -> Study:
        return Study(X[:, self.columns], self._true(X), X[:, self.exact], weights)

    def _true(self, X: np.ndarray) -> np.ndarray:
        if len(self.references):
            return X[:, self.references]
        return np.full((len(X), len(self.columns)), np.nan)

    def _or_true(self, X: np.ndarray, values: np.ndarray) -> np.ndarray:
        true = self._true(X)
        return np.where(np.isnan(true), values, true)

    def _combined(self, X: np.ndarray) -> np.ndarray:
        """The `coefficients`, applied to each row."""
        return self.coefficients[0] + X[:, np.r_[self.exact, self.columns]] @ self.coefficients[1:]

    @staticmethod
    def _predictors(study: Study) -> tuple[Standardiser, np.ndarray]:
        """The columns on which `coefficients` act, standardised."""
        columns = np.c_[study.exact, study.measured]
        standardiser = Standardiser.of(columns, study.weights)
        return standardiser, standardiser.design(columns)

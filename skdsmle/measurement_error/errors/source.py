"""What every source of error offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from skdsmle.core.weights import Weights


@dataclass(frozen=True)
class ErrorSource(ABC):
    """The errors of some covariates, which are independent of those of any other source.

    `columns` are the covariates' places in X.
    """

    columns: np.ndarray

    @abstractmethod
    def covariances(self, X: np.ndarray) -> np.ndarray:
        """The errors' covariance matrices, with the rows on a last axis, or one entry for all."""

    def values(self, X: np.ndarray) -> np.ndarray:
        """The measurements, with any systematic error taken out."""
        return X[:, self.columns]

    def face_values(self, X: np.ndarray) -> np.ndarray:
        """The covariates as an analysis that ignores their errors would take them."""
        return X[:, self.columns]

    @property
    def columns_with_gaps(self) -> list[int]:
        """The columns of X that may hold NaN."""
        return []

    def check_rows(self, X: np.ndarray, names: Sequence[str]) -> None:
        """Refuse rows that this source cannot read."""
        return

    def estimated(self, X: np.ndarray, weights: np.ndarray, names: Sequence[str]) -> Self:
        """The source, with what it learns from the rows of a fit."""
        return self

    def perturbations(self, X: np.ndarray, weighting: Weights) -> Iterator[tuple[Self, np.ndarray]]:
        """For each estimate: the source with it nudged, and the rows' influences, in nudges."""
        return iter(())

    def variance_trend(self, X: np.ndarray, weighting: Weights) -> float:
        """How much the errors' variance is seen to change over one sd of a covariate.

        It is a share of their mean variance, and counts only what `covariances` leaves out.
        """
        return 0.0

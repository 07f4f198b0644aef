"""What every source of error offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from skdsmle.core.weights import Weights
from skdsmle.errors.hidden import Hidden


@dataclass(frozen=True)
class Uncertainty:
    """Of an estimate, in steps: each row's influence on it, or its sd in another study."""

    influences: np.ndarray | float = 0.0
    outside: float = 0.0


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

    def true_values(self, X: np.ndarray) -> np.ndarray:
        """The covariates of rows that are said to have no error."""
        return self.face_values(X)

    def hidden(self, X: np.ndarray) -> Hidden | None:
        """Any part of the true values that is independent of the measurements."""
        return None

    @property
    def columns_with_gaps(self) -> list[int]:
        """The columns of X that may hold NaN."""
        return []

    def check_rows(self, X: np.ndarray, names: Sequence[str]) -> None:
        """Refuse rows that this source cannot read."""
        return

    def check_sample(self, X: np.ndarray, weights: np.ndarray, names: Sequence[str]) -> None:
        """Refuse the rows of a fit if this source cannot learn from them."""
        return

    def row_factors(self, X: np.ndarray, weights: np.ndarray, y: np.ndarray) -> np.ndarray | None:
        """Any factors on the rows' weights that the way of measuring calls for."""
        return None

    def estimated(self, X: np.ndarray, weights: np.ndarray) -> Self:
        """The source, with what it learns from the rows of a fit."""
        return self

    def perturbations(
        self, X: np.ndarray, weighting: Weights
    ) -> Iterator[tuple[Self, Uncertainty]]:
        """For each estimate: the source with it perturbed, and its uncertainty."""
        return iter(())

    def dof(self, X: np.ndarray, weighting: Weights) -> float:
        """The degrees of freedom of a study that the errors are learnt from."""
        return np.inf

    def variance_trend(self, X: np.ndarray, weighting: Weights) -> float:
        """How much the errors' variance is seen to change over one sd of a covariate.

        It is a share of their mean variance, and counts only what `covariances` leaves out.
        """
        return 0.0

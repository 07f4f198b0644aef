"""Errors whose size the user states: outright, as a share or a ratio, or for each row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skdsmle.core.reporting import warn
from skdsmle.core.weights import Weights
from skdsmle.errors.hidden import Hidden
from skdsmle.errors.small_fits import LeastSquares, Standardiser
from skdsmle.errors.source import ErrorSource, Uncertainty
from skdsmle.inference.sandwich import STEP


@dataclass(frozen=True)
class KnownCovariance(ErrorSource):
    """`error_variance`: one covariance matrix for all rows."""

    covariance: np.ndarray

    def covariances(self, X: np.ndarray) -> np.ndarray:
        return self.covariance[..., None]

    def check_sample(self, X: np.ndarray, weights: np.ndarray, names: Sequence[str]) -> None:
        """An absolute variance is rarely meant for a column that was standardised."""
        values, total = self.values(X), weights.sum()
        means = weights @ values / total
        squares = weights @ (values - means) ** 2
        is_unit = np.isclose(squares, total, rtol=1e-6) | np.isclose(squares, total - 1, rtol=1e-6)
        if len(scaled := np.sort(self.columns[is_unit & (np.abs(means) < 1e-6)])):
            warn(
                f"The columns {[names[column] for column in scaled]} are standardised, and "
                "error_variance is read in those units. If it is meant for the raw ones, give "
                "reliability instead, or remove the scaler."
            )


@dataclass(frozen=True)
class Reliability(ErrorSource):
    """`reliability`: the true covariate has this `share` of one column's variance."""

    share: float
    variance: float = 0.0

    def covariances(self, X: np.ndarray) -> np.ndarray:
        return np.full((1, 1, 1), self.variance)

    def estimated(self, X: np.ndarray, weights: np.ndarray) -> Self:
        return replace(self, variance=float(np.average(self._squares(X, weights), weights=weights)))

    def perturbations(
        self, X: np.ndarray, weighting: Weights
    ) -> Iterator[tuple[Self, Uncertainty]]:
        if self.variance:
            influences = (self._squares(X, weighting.values) / self.variance - 1) / weighting.total
            perturbed = replace(self, variance=(1 + STEP) * self.variance)
            yield perturbed, Uncertainty(influences / STEP)

    def _squares(self, X: np.ndarray, weights: np.ndarray) -> np.ndarray:
        column = X[:, self.columns[0]]
        return (1 - self.share) * (column - np.average(column, weights=weights)) ** 2


@dataclass(frozen=True)
class RowSds(ErrorSource):
    """`error_std_columns`: one covariate, whose error's sd is in another column."""

    sd_column: int

    def covariances(self, X: np.ndarray) -> np.ndarray:
        return X[None, None, :, self.sd_column] ** 2

    def check_rows(self, X: np.ndarray, names: Sequence[str]) -> None:
        check_sds(X[:, self.sd_column], names[self.sd_column])


@dataclass(frozen=True)
class Berkson(ErrorSource):
    """`berkson_variance`: the true values scatter about the stated ones, with this covariance."""

    covariance: np.ndarray

    def covariances(self, X: np.ndarray) -> np.ndarray:
        return 0 * self.covariance[..., None]

    def hidden(self, X: np.ndarray) -> Hidden:
        return Hidden.normal(self.covariance)


@dataclass(frozen=True)
class ErrorRatio(ErrorSource):
    """`error_ratio`: all of y's scatter is an error, with `ratios` times each one's variance.

    The columns `exact` are the other covariates. While it is estimated, y is X's last column.
    """

    ratios: np.ndarray
    exact: np.ndarray
    y_variance: float = 0.0

    def covariances(self, X: np.ndarray) -> np.ndarray:
        return np.diag(self.y_variance / self.ratios)[..., None]

    def estimated(self, X: np.ndarray, weights: np.ndarray) -> Self:
        """In units that make the errors alike, it is the least variance in any direction."""
        design = Standardiser.of(X[:, self.exact], weights).design(X[:, self.exact])
        alike = np.c_[self.values(X) * np.sqrt(self.ratios), X[:, -1]]
        alike -= np.average(alike, axis=0, weights=weights)
        least = np.linalg.eigvalsh(LeastSquares.fit(design, alike, weights)[0].covariance)[0]
        dof = max(weights.sum() - design.shape[1] - len(self.ratios), 1)
        return replace(self, y_variance=max(least, 0) * (1 + len(self.ratios) / dof))


def check_sds(sds: np.ndarray, name: str) -> None:
    if (least := sds.min()) < 0:
        raise ValueError(
            f"Column {name!r} holds error sds, but has the negative value {least:.3g}. Keep such "
            "columns out of any scaler."
        )

"""Errors that show in repeated measurements."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Self

import numpy as np

from skdsmle.core.reporting import warn
from skdsmle.core.weights import Weights
from skdsmle.errors.source import ErrorSource, Uncertainty
from skdsmle.inference.sandwich import STEP

_DOF_PER_SHIFT = 10  # with fewer, a shift between occasions cannot be told from the errors
_CHANCE = 2.0  # standard errors of a trend that are not counted
_SHRINKAGE = 0.9  # of the covariances, at each step towards a valid matrix
_FEW_LEVELS = 4  # among so few values, one may well be much the commonest


@dataclass(frozen=True)
class Replicates(ErrorSource):
    """`replicates`: covariates that were measured on the same occasions, and may share errors.

    `groups` has a row of X's columns for each covariate, and `shifts` what each occasion adds to
    every reading. `covariance` is that of the errors of one occasion.
    """

    labels: list[str]
    groups: np.ndarray
    shifts: np.ndarray
    covariance: np.ndarray

    @classmethod
    def from_groups(cls, groups: dict[str, list[int]]) -> Self:
        table = np.array(list(groups.values()))
        return cls(table[:, 0], list(groups), table, np.zeros(table.shape), np.eye(len(table)))

    @property
    def columns_with_gaps(self) -> list[int]:
        return self.groups.ravel().tolist()

    def values(self, X: np.ndarray) -> np.ndarray:
        return np.nanmean(self._readings(X), axis=1).T

    def face_values(self, X: np.ndarray) -> np.ndarray:
        return np.nanmean(X.T[self.groups], axis=1).T

    def covariances(self, X: np.ndarray) -> np.ndarray:
        present = ~np.isnan(X.T[self.groups])
        shares = present / present.sum(axis=1, keepdims=True)
        return self.covariance[..., None] * np.einsum("aji,bji->abi", shares, shares)

    def check_rows(self, X: np.ndarray, names: Sequence[str]) -> None:
        for group in self.groups:
            if (empty := np.flatnonzero(np.isnan(X.T[group]).all(axis=0))).size:
                raise ValueError(
                    f"{len(empty)} rows, from row {empty[0]}, have NaN in all of the "
                    f"replicates {[names[column] for column in group]}. Remove those rows."
                )

    def check_sample(self, X: np.ndarray, weights: np.ndarray, names: Sequence[str]) -> None:
        for label, group, own in zip(self.labels, self.groups, X.T[self.groups], strict=True):
            if (~np.isnan(own)).sum(axis=0).max() < 2:
                raise ValueError(
                    f"No row has two measurements of {label!r}, so its replicates cannot give an "
                    "error variance. Use error_variance."
                )
            _warn_of_imputation(own, [names[column] for column in group])

    def estimated(self, X: np.ndarray, weights: np.ndarray) -> Self:
        readings = X.T[self.groups]
        shifted = replace(self, shifts=np.array([_shifts(own, weights) for own in readings]))
        covariance = np.zeros_like(self.covariance)
        for (first, second), products, dofs in shifted._products(X, weights):
            covariance[first, second] = weights @ products / (weights @ dofs)
            covariance[second, first] = covariance[first, second]
        # Covariances from different sets of rows need not fit together.
        while np.isfinite(covariance).all() and np.linalg.eigvalsh(covariance)[0] < 0:
            covariance *= np.where(np.eye(len(covariance)), 1, _SHRINKAGE)
        return replace(shifted, covariance=covariance)

    def perturbations(
        self, X: np.ndarray, weighting: Weights
    ) -> Iterator[tuple[Self, Uncertainty]]:
        weights, sds = weighting.values, np.sqrt(np.diag(self.covariance))
        for (first, second), products, dofs in self._products(X, weights):
            if size := sds[first] * sds[second]:
                covariance, entry = self.covariance.copy(), self.covariance[first, second]
                covariance[first, second] = covariance[second, first] = entry + STEP * size
                # The step keeps the influences from vanishing where all pairs differ alike.
                influences = (products - dofs * entry) / size + STEP * dofs
                # Few pairs tend to understate their fourth moment, so a normal's is the least.
                normal = (1 + (entry / size) ** 2) * (weighting.squares @ dofs)
                influences *= np.sqrt(max(normal / (weighting.squares @ influences**2), 1))
                influences /= weights @ dofs * STEP
                yield replace(self, covariance=covariance), Uncertainty(influences)
        for place, own in enumerate(self._readings(X)):
            # Without gaps, the shifts cancel in every row's mean.
            if self.shifts[place].any() and np.isnan(own).any() and sds[place]:
                influences = _shift_solver(own, weights) @ _deviations(own) / sds[place]
                for step, on_shift in zip(np.eye(len(own)), influences, strict=True):
                    shifts = self.shifts.copy()
                    shifts[place] += STEP * sds[place] * _centred(step, own, weights)
                    yield replace(self, shifts=shifts), Uncertainty(on_shift / STEP)

    def variance_trend(self, X: np.ndarray, weighting: Weights) -> float:
        """Under normal errors of one size, a row's spread says nothing of its mean."""
        weights, trends = weighting.values, [0.0]
        levels = self.values(X).T
        for (first, second), squares, dofs in self._products(X, weights):
            if first == second and (total := weights @ squares):
                centred = levels[first] - np.average(levels[first], weights=weights)
                centred /= np.sqrt(np.average(centred**2, weights=weights))
                terms = centred * (squares - dofs * self.covariance[first, first]) / total
                trend = weights @ terms
                error = np.sqrt(weighting.squares @ (terms - trend * squares / total) ** 2)
                trends.append(abs(trend) - _CHANCE * error)
        return max(trends)

    def _readings(self, X: np.ndarray) -> np.ndarray:
        """The readings less their shifts, of shape (covariates, occasions, rows)."""
        return X.T[self.groups] - self.shifts[..., None]

    def _products(
        self, X: np.ndarray, weights: np.ndarray
    ) -> Iterator[tuple[tuple[int, int], np.ndarray, np.ndarray]]:
        """For each pair of covariates: the rows' sums of products, and their degrees of freedom."""
        readings = self._readings(X)
        for first, second in combinations_with_replacement(range(len(readings)), 2):
            both = readings[[first, second]]
            shared = ~np.isnan(both).any(axis=0)
            dofs = np.maximum(shared.sum(axis=0) - 1.0, 0)
            n_shifts = (shared[:, dofs > 0].any(axis=1).sum() - 1) * self.shifts[first].any()
            if weights @ dofs > n_shifts and dofs.any():
                one, other = (_deviations(np.where(shared, own, np.nan)) for own in both)
                dofs *= 1 - n_shifts / (weights @ dofs)
                yield (first, second), (one * other).sum(axis=0), dofs


def _deviations(readings: np.ndarray) -> np.ndarray:
    """Each reading less its row's mean, and 0 for a gap. Occasions are on the first axis."""
    present = ~np.isnan(readings)
    filled = np.where(present, readings, 0)
    return present * (filled - filled.sum(axis=0) / np.maximum(present.sum(axis=0), 1))


def _shifts(readings: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """What each occasion adds to all rows, which is no error of any: a two-way layout's effects."""
    present = ~np.isnan(readings)
    dofs = present.sum(axis=0) - 1
    if weights @ dofs < _DOF_PER_SHIFT * (present[:, dofs > 0].any(axis=1).sum() - 1):
        return np.zeros(len(readings))
    shifts = _shift_solver(readings, weights) @ _deviations(readings) @ weights
    return _centred(shifts, readings, weights)


def _shift_solver(readings: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The inverse of the shifts' normal equations."""
    present = ~np.isnan(readings)
    information = np.diag(present @ weights) - present * (weights / present.sum(axis=0)) @ present.T
    return np.linalg.pinv(information, rtol=1e-9, hermitian=True)


def _centred(shifts: np.ndarray, readings: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Add the constant with which the shifts leave the covariate's mean as it is."""
    present = ~np.isnan(readings)
    return shifts - np.average(shifts @ present / present.sum(axis=0), weights=weights)


def _warn_of_imputation(readings: np.ndarray, names: Sequence[str]) -> None:
    """An imputer leaves one value in many rows, whatever their other replicates say."""
    disagree = np.nanmax(readings, axis=0) > np.nanmin(readings, axis=0)
    for name, column in zip(names, readings, strict=True):
        if np.isnan(column).any() or not disagree.any():
            continue
        levels, counts = np.unique(column[disagree], return_counts=True)
        runner_up = np.sort(np.r_[1, counts])[-2]
        # Half as common again as any other value, and four standard errors more.
        if counts.max() > 1.5 * runner_up + 4 * np.sqrt(runner_up) and len(levels) > _FEW_LEVELS:
            warn(
                f"The replicate column {name!r} holds {levels[counts.argmax()]:.6g} in "
                f"{counts.max()} rows. If an imputer filled those in, the error variance is "
                "overstated: leave the gaps as NaN."
            )

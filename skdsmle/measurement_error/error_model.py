"""The error model W = X + U, with U normal: from X's columns to covariates and their errors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Self

import numpy as np

from skdsmle.core.header import Header
from skdsmle.core.stacks import of_rows
from skdsmle.inference.sandwich import NUDGE
from skdsmle.measurement_error.sources import Sources

MAX_NOISY = 30
_DOF_PER_SHIFT = 10


@dataclass(frozen=True)
class Covariates:
    """Observed covariates. `errors` has shape (noisy, noisy, rows), or one entry for all rows."""

    values: np.ndarray
    noisy: np.ndarray
    errors: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> "Covariates":
        return Covariates(self.values[rows], self.noisy, of_rows(self.errors, rows))


@dataclass(frozen=True)
class ErrorModel:
    """Where each covariate is in X, and the size of its error.

    For each noisy covariate, `members` lists the columns that measure it, padded with -1, and
    `std_columns` holds its column of sds, or -1. `covariance` is that of single measurements.
    `reliability` is NaN unless it gave the variance.
    """

    columns: np.ndarray
    names: np.ndarray
    noisy: np.ndarray
    members: np.ndarray
    std_columns: np.ndarray
    reliability: np.ndarray
    covariance: np.ndarray

    @classmethod
    def from_sources(cls, sources: Sources) -> Self:
        """Lay the model out. The variances that depend on the data await `estimated`."""
        columns, noisy = sources.covariates, sources.noisy
        if len(noisy) > MAX_NOISY:
            raise ValueError(f"{len(noisy)} columns are noisy; the limit is {MAX_NOISY}.")
        groups = {group[0]: group for group in sources.replicates.values()}
        labels = {group[0]: name for name, group in sources.replicates.items()}
        members = np.full((len(noisy), max(map(len, groups.values()), default=1)), -1)
        for row, column in zip(members, noisy, strict=True):
            group = groups.get(column, [column])
            row[: len(group)] = group
        covariance = np.zeros((len(noisy), len(noisy)))
        if sources.absolute:
            places = np.searchsorted(noisy, sources.absolute)
            covariance[np.ix_(places, places)] = sources.covariance
        return cls(
            columns=np.array(columns),
            names=np.array([labels.get(column, sources.names[column]) for column in columns]),
            noisy=np.searchsorted(columns, noisy),
            members=members,
            std_columns=np.array([sources.std_columns.get(column, -1) for column in noisy]),
            reliability=np.array([sources.reliability.get(column, np.nan) for column in noisy]),
            covariance=covariance,
        )

    @property
    def replicated(self) -> np.ndarray:
        """The noisy covariates that have replicates."""
        return np.flatnonzero((self.members >= 0).sum(axis=1) > 1)

    def renamed(self, column_names: Sequence[str] | np.ndarray) -> np.ndarray:
        """The covariates' names, were X's columns so named. Replicates keep their own."""
        names, merged = (
            np.array(column_names, dtype=object)[self.columns],
            self.noisy[self.replicated],
        )
        names[merged] = self.names[merged].tolist()
        return names

    def header(self, of_X: Header) -> Header:
        """The covariates' labels. One that X leaves unlabelled is reported under its name there."""
        labels = [of_X.labels[column] for column in self.columns]
        for place in self.noisy[self.replicated]:
            labels[place] = str(self.names[place])
        return Header(labels, self.renamed(of_X.names).tolist())

    def group(self, covariate: int) -> np.ndarray:
        return self.members[covariate][self.members[covariate] >= 0]

    def check_rows(self, X: np.ndarray, names: Sequence[str]) -> None:
        """Refuse gaps outside the replicates, rows without a measurement, and negative sds."""
        gaps = np.isnan(X)
        for covariate in self.replicated:
            group = self.group(covariate)
            if (empty := np.flatnonzero(gaps[:, group].all(axis=1))).size:
                raise ValueError(
                    f"{len(empty)} rows, from row {empty[0]}, have NaN in all of the "
                    f"replicates {[names[column] for column in group]}. Remove those rows."
                )
            gaps[:, group] = False
        if gaps.any():
            raise ValueError(
                f"Column {names[gaps.any(axis=0).argmax()]!r} contains NaN. Only replicates "
                "may have gaps."
            )
        check_sds(X, self.std_columns[self.std_columns >= 0], names)

    def estimated(self, X: np.ndarray, weights: np.ndarray) -> Self:
        """Fill in the variances that follow from reliabilities and from replicates."""
        covariance = self.covariance.copy()
        for (first, second), sums, counts in self._ratios(X, weights):
            covariance[first, second] = covariance[second, first] = (
                weights @ sums / (weights @ counts)
            )
        # Covariances from different sets of rows need not fit together.
        block = np.ix_(self.replicated, self.replicated)
        while np.linalg.eigvalsh(covariance[block]).min(initial=0) < 0:
            covariance[block] *= np.where(np.eye(len(self.replicated)), 1, 0.9)
        return replace(self, covariance=covariance)

    def perturbations(
        self, X: np.ndarray, weights: np.ndarray
    ) -> Iterator[tuple[Self, np.ndarray]]:
        """For each estimated entry, the model with it nudged, and the rows' influences on it."""
        for (first, second), sums, counts in self._ratios(X, weights):
            size = np.sqrt(self.covariance[first, first]) * np.sqrt(self.covariance[second, second])
            if nudge := NUDGE * size:
                covariance, entry = self.covariance.copy(), self.covariance[first, second]
                covariance[first, second] = covariance[second, first] = entry + nudge
                influences = (sums - counts * entry) / size / (weights @ counts)
                if first in self.replicated:
                    # A few pairs tend to understate their own fourth moment.
                    normal = (1 + (entry / size) ** 2) / (weights @ counts)
                    influences *= np.sqrt(max(normal / (weights @ influences**2 + 1e-30), 1))
                yield replace(self, covariance=covariance), influences / NUDGE

    def read(self, X: np.ndarray) -> Covariates:
        """Average the replicates, and give each row its error covariance."""
        values, errors = X[:, self.columns], self.covariance[..., None]
        if len(self.replicated) or (self.std_columns >= 0).any():
            errors = np.repeat(errors, len(X), axis=2)
        present = {
            covariate: ~np.isnan(X[:, self.group(covariate)]) for covariate in self.replicated
        }
        for covariate in self.replicated:
            values[:, self.noisy[covariate]] = np.nanmean(X[:, self.group(covariate)], axis=1)
        for first, second in self._pairs():
            one, other = present[first], present[second]
            errors[first, second] *= (one & other).sum(axis=1) / one.sum(axis=1) / other.sum(axis=1)
            errors[second, first] = errors[first, second]
        for covariate in np.flatnonzero(self.std_columns >= 0):
            errors[covariate, covariate] = X[:, self.std_columns[covariate]] ** 2
        if (errors == errors[..., :1]).all():
            errors = errors[..., :1].copy()
        return Covariates(values, self.noisy, errors)

    def _pairs(self) -> list[tuple[int, int]]:
        """Sets of equally many replicates are taken as measured together, so may share errors."""
        pairs = combinations_with_replacement(self.replicated.tolist(), 2)
        return [
            (one, other) for one, other in pairs if len(self.group(one)) == len(self.group(other))
        ]

    def _ratios(
        self, X: np.ndarray, weights: np.ndarray
    ) -> Iterator[tuple[tuple[int, int], np.ndarray, np.ndarray]]:
        """Each estimated entry is a ratio of two sums over the rows. Yield the terms of both."""
        for covariate in np.flatnonzero(~np.isnan(self.reliability)).tolist():
            column = X[:, self.members[covariate, 0]]
            squares = (column - np.average(column, weights=weights)) ** 2
            yield (
                (covariate, covariate),
                (1 - self.reliability[covariate]) * squares,
                np.ones(len(X)),
            )
        for first, second in self._pairs():
            both = np.stack([X[:, self.group(first)], X[:, self.group(second)]])
            shared = ~np.isnan(both).any(axis=0)
            counts, both = shared.sum(axis=1), np.where(shared, both, 0)
            both -= both.sum(axis=2, keepdims=True) / np.maximum(counts, 1)[:, None]
            if counts.max() > 1:
                shared &= counts[:, None] > 1
                dofs, n_shifts = np.maximum(counts - 1.0, 0), shared.any(axis=0).sum() - 1
                if weights @ dofs >= _DOF_PER_SHIFT * n_shifts:
                    # A shift of all rows between two occasions is no error of any row.
                    both -= (weights @ (both * shared) / np.maximum(weights @ shared, 1e-300))[
                        :, None
                    ]
                    dofs *= 1 - n_shifts / (weights @ dofs)
                yield (first, second), (both[0] * both[1] * shared).sum(axis=1), dofs
            elif first == second:
                raise ValueError(
                    f"No row has two measurements of {str(self.names[self.noisy[first]])!r}, so "
                    "its replicates cannot give an error variance. Use error_variance."
                )


def check_sds(X: np.ndarray, columns: Sequence[int] | np.ndarray, names: Sequence[str]) -> None:
    for column in columns:
        if (least := X[:, column].min()) < 0:
            raise ValueError(
                f"Column {names[column]!r} holds error sds, but has the negative value "
                f"{least:.3g}. Keep such columns out of any scaler."
            )

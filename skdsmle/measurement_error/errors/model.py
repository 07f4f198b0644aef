"""The error model: from X's columns to covariates and the covariances of their errors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skdsmle.core.header import Header
from skdsmle.core.stacks import of_rows
from skdsmle.core.weights import Weights
from skdsmle.measurement_error.errors.replicates import Replicates
from skdsmle.measurement_error.errors.source import ErrorSource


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
    """The covariates' places in X, whose columns have these `column_names`, and their errors."""

    columns: np.ndarray
    column_names: list[str]
    sources: list[ErrorSource]

    @property
    def noisy(self) -> np.ndarray:
        """The places of the noisy covariates among all."""
        columns = np.concatenate([source.columns for source in self.sources])
        return np.searchsorted(self.columns, np.sort(columns))

    @property
    def names(self) -> np.ndarray:
        return self.renamed(self.column_names)

    @property
    def columns_with_gaps(self) -> list[int]:
        return [column for source in self.sources for column in source.columns_with_gaps]

    def renamed(self, column_names: Sequence[object] | np.ndarray) -> np.ndarray:
        """The covariates' names, were X's columns so named. Replicates keep their own."""
        names = np.array(column_names, dtype=object)
        for source in self.sources:
            if isinstance(source, Replicates):
                names[source.columns] = source.labels
        return names[self.columns]

    def header(self, of_X: Header) -> Header:
        """The covariates' labels. One that X leaves unlabelled is reported under its name there."""
        return Header(self.renamed(of_X.labels).tolist(), self.renamed(of_X.names).tolist())

    def check_rows(self, X: np.ndarray) -> None:
        """Refuse gaps outside the replicates, rows without a measurement, and negative sds."""
        if np.isnan(X).any():
            has_gaps = np.isnan(X).any(axis=0)
            has_gaps[self.columns_with_gaps] = False
            if has_gaps.any():
                raise ValueError(
                    f"Column {self.column_names[has_gaps.argmax()]!r} contains NaN. Only "
                    "replicates may have gaps."
                )
        for source in self.sources:
            source.check_rows(X, self.column_names)

    def estimated(self, X: np.ndarray, weights: np.ndarray) -> Self:
        """Fill in what the sources learn from the rows of a fit."""
        sources = [source.estimated(X, weights, self.column_names) for source in self.sources]
        return replace(self, sources=sources)

    def perturbations(self, X: np.ndarray, weighting: Weights) -> Iterator[tuple[Self, np.ndarray]]:
        """For each estimate: the model with it nudged, and the rows' influences, in nudges."""
        for source in self.sources:
            for nudged, influences in source.perturbations(X, weighting):
                sources = [nudged if each is source else each for each in self.sources]
                yield replace(self, sources=sources), influences

    def variance_trend(self, X: np.ndarray, weighting: Weights) -> float:
        return max(source.variance_trend(X, weighting) for source in self.sources)

    def face_values(self, X: np.ndarray) -> np.ndarray:
        """The covariates as an analysis that ignores their errors would take them."""
        values = X.take(self.columns, axis=1)
        for source in self.sources:
            values[:, np.searchsorted(self.columns, source.columns)] = source.face_values(X)
        return values

    def read(self, X: np.ndarray) -> Covariates:
        """Average the replicates, and give each row its error covariance."""
        values, noisy = X.take(self.columns, axis=1), self.noisy
        blocks = [source.covariances(X) for source in self.sources]
        errors = np.zeros((len(noisy), len(noisy), max(block.shape[2] for block in blocks)))
        for source, block in zip(self.sources, blocks, strict=True):
            places = np.searchsorted(self.columns[noisy], source.columns)
            errors[np.ix_(places, places)] = block
            if source.columns_with_gaps:
                values[:, noisy[places]] = source.values(X)
        if (errors == errors[..., :1]).all():
            errors = errors[..., :1].copy()
        return Covariates(values, noisy, errors)

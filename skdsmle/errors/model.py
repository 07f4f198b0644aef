"""The error model: from X's columns to covariates and the covariances of their errors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add
from typing import Self, TypeVar

import numpy as np

from skdsmle.core.categories import Levels
from skdsmle.core.header import Header
from skdsmle.core.stacks import of_rows
from skdsmle.core.weights import Weights
from skdsmle.errors.hidden import Hidden
from skdsmle.errors.replicates import Replicates
from skdsmle.errors.source import ErrorSource, Uncertainty
from skdsmle.errors.validation import Validated

Source = TypeVar("Source", bound=ErrorSource)


@dataclass(frozen=True)
class Covariates:
    """Observed covariates. `errors` has shape (noisy, noisy, rows), or one entry for all rows.

    The true values are these less their errors, plus anything `hidden`.
    """

    values: np.ndarray
    noisy: np.ndarray
    errors: np.ndarray
    hidden: Hidden | None = None

    def __getitem__(self, rows: np.ndarray | slice) -> "Covariates":
        hidden = self.hidden and self.hidden[rows]
        return Covariates(self.values[rows], self.noisy, of_rows(self.errors, rows), hidden)


@dataclass(frozen=True)
class ErrorModel:
    """The covariates' places in X, whose columns have these `column_names`, and their errors.

    A column with `levels` gives a dummy for each but the first. `expanded` puts the first dummy in
    the column's place and the others at the end, and all other methods take such a table.
    """

    columns: np.ndarray
    column_names: list[str]
    sources: list[ErrorSource]
    levels: Levels = field(default_factory=dict)

    @cached_property
    def noisy(self) -> np.ndarray:
        """The places of the noisy covariates among all."""
        return np.sort(self.places(np.concatenate([source.columns for source in self.sources])))

    @property
    def names(self) -> np.ndarray:
        return self.renamed(self.column_names)

    @property
    def columns_with_gaps(self) -> list[int]:
        return [column for source in self.sources for column in source.columns_with_gaps]

    @property
    def further_dummies(self) -> list[tuple[int, int]]:
        """The column and the level of each dummy that is put at the end."""
        return [(place, code) for place, own in self.levels.items() for code in range(2, len(own))]

    @property
    def width(self) -> int:
        """The number of columns of an expanded table."""
        return len(self.column_names) + len(self.further_dummies)

    def places(self, columns: np.ndarray) -> np.ndarray:
        """The places among the covariates of these columns of X."""
        return (self.columns == columns[:, None]).argmax(axis=1)

    def source(self, kind: type[Source]) -> Source | None:
        """The first source of this kind, if there is one."""
        return next((source for source in self.sources if isinstance(source, kind)), None)

    def expanded(self, X: np.ndarray) -> np.ndarray:
        """Turn the numbers of levels into dummies. A gap stays in the column's own place."""
        if not self.further_dummies:
            return X
        columns, codes = np.transpose(self.further_dummies)
        table = np.c_[X, X[:, columns] == codes]
        table[:, columns] = np.where(X[:, columns] > 1, 0, X[:, columns])
        return table

    def renamed(self, column_names: Sequence[object] | np.ndarray) -> np.ndarray:
        """The covariates' names, were X's columns so named. Replicates keep their own."""
        dummies = [
            f"{column_names[place]}[{self.levels[place][code]}]"
            for place, code in self.further_dummies
        ]
        names = np.array([*column_names, *dummies], dtype=object)
        for place, levels in self.levels.items():
            if len(levels) > 1:
                names[place] = f"{names[place]}[{levels[1]}]"
        for source in self.sources:
            if isinstance(source, Replicates):
                names[source.columns] = source.labels
        return names[self.columns]

    def header(self, of_X: Header) -> Header:
        """The covariates' labels. One that X leaves unlabelled is reported under its name there."""
        return Header(self.renamed(of_X.labels).tolist(), self.renamed(of_X.names).tolist())

    def check_rows(self, X: np.ndarray) -> None:
        """Refuse gaps that no source expects, rows without a measurement, and negative sds."""
        if np.isnan(X).any():
            has_gaps = np.isnan(X).any(axis=0)
            has_gaps[self.columns_with_gaps] = False
            if has_gaps.any():
                raise ValueError(
                    f"Column {self.column_names[has_gaps.argmax()]!r} contains NaN. Only "
                    "replicates and references may have gaps."
                )
        for source in self.sources:
            source.check_rows(X, self.column_names)

    def estimated(self, X: np.ndarray, weighting: Weights) -> tuple[Self, Weights]:
        """Fill in what the sources learn from the rows of a fit, which end in any response.

        Also return the weights, with any factors that the sources call for.
        """
        for source in self.sources:
            source.check_sample(X, weighting.values, self.column_names)
            if (factors := source.row_factors(X, weighting.values, X[:, self.width :])) is not None:
                values, squares = weighting.values * factors, weighting.squares * factors**2
                weighting = replace(weighting, values=values, squares=squares)
        sources = [source.estimated(X, weighting.values) for source in self.sources]
        return replace(self, sources=sources), weighting

    def perturbations(
        self, X: np.ndarray, weighting: Weights
    ) -> Iterator[tuple[Self, Uncertainty]]:
        """For each estimate: the model with it perturbed, and its uncertainty."""
        for source in self.sources:
            for perturbed, uncertainty in source.perturbations(X, weighting):
                sources = [perturbed if each is source else each for each in self.sources]
                yield replace(self, sources=sources), uncertainty

    def dof(self, X: np.ndarray, weighting: Weights) -> float:
        return min(source.dof(X, weighting) for source in self.sources)

    def variance_trend(self, X: np.ndarray, weighting: Weights) -> float:
        return max(source.variance_trend(X, weighting) for source in self.sources)

    def face_values(self, X: np.ndarray) -> np.ndarray:
        """The covariates as an analysis that ignores their errors would take them."""
        return self._filled(X, lambda source: source.face_values(X))

    def true_values(self, X: np.ndarray) -> np.ndarray:
        """The covariates of rows that are said to have no error."""
        return self._filled(X, lambda source: source.true_values(X))

    def as_measured(self, X: np.ndarray) -> np.ndarray:
        """The rows, without any true values."""
        X = X.copy()
        for source in (each for each in self.sources if isinstance(each, Validated)):
            X[:, source.references] = np.nan
        return X

    def read(self, X: np.ndarray) -> Covariates:
        """Give each row its values, free of systematic error, and its error covariance."""
        noisy, blocks = self.noisy, [source.covariances(X) for source in self.sources]
        errors = np.zeros((len(noisy), len(noisy), max(block.shape[2] for block in blocks)))
        hidden = []
        for source, block in zip(self.sources, blocks, strict=True):
            places = np.searchsorted(noisy, self.places(source.columns))
            errors[np.ix_(places, places)] = block
            if part := source.hidden(X):
                hidden.append(part.mapped(np.eye(len(noisy))[:, places]))
        if (errors == errors[..., :1]).all():
            errors = errors[..., :1].copy()
        values = self._filled(X, lambda source: source.values(X))
        return Covariates(values, noisy, errors, reduce(add, hidden) if hidden else None)

    def _filled(self, X: np.ndarray, read: Callable[[ErrorSource], np.ndarray]) -> np.ndarray:
        values = X.take(self.columns, axis=1)
        for source in self.sources:
            values[:, self.places(source.columns)] = read(source)
        return values

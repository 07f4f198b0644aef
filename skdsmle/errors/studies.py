"""From `reference_columns` and `validation_data` to the source of error that they describe."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import _safe_indexing

from skdsmle.core.categories import Levels, read_coded
from skdsmle.core.header import Header
from skdsmle.errors.misclassification import Misclassification
from skdsmle.errors.reference import Reference
from skdsmle.errors.validation import Study, Validated


@dataclass(frozen=True)
class ValidationPlan:
    """The places of the measured columns, and of their references where X has those.

    `labels` are the references as the user named them.
    """

    header: Header
    columns: list[int]
    references: list[int]
    labels: list[Any]
    data: Any

    @classmethod
    def read(cls, header: Header, setting: Mapping, data: Any) -> Self | None:
        if not setting:
            if data is not None:
                raise ValueError(
                    "validation_data needs reference_columns, to name its true values."
                )
            return None
        labels = list(setting.values())
        columns = [header.position(each, "reference_columns", reported=False) for each in setting]
        in_data_alone = {*getattr(data, "columns", [])} - {*header.labels}
        references = [
            header.position(label, "reference_columns", reported=False)
            for label in labels
            if not in_data_alone.issuperset(labels)
        ]
        return cls(header, columns, references, labels, data)

    def shared_levels(self, levels: Levels) -> Levels:
        """A text column and its reference must number their levels alike."""
        for pair in zip(self.columns, self.references, strict=False):
            if any(place in levels for place in pair):
                both = [level for place in pair for level in levels.get(place, [])]
                levels = levels | {place: list(dict.fromkeys(both)) for place in pair}
        return levels

    def source(
        self,
        table: np.ndarray,
        exact: np.ndarray,
        levels: Levels,
        expand: Callable[[np.ndarray], np.ndarray],
    ) -> Validated:
        """`expand` gives a table its dummies, after which the exact covariates are at `exact`."""
        places = np.array(self.columns), np.array(self.references, dtype=np.intp), exact
        separate = None if self.data is None else self._study(exact, levels, expand)
        measured, true = table[:, self.columns], table[:, self.references]
        if separate:
            measured, true = np.vstack([measured, separate.measured]), separate.true
        values = [np.unique(column[~np.isnan(column)]) for column in true.T]
        if all(len(own) != 2 for own in values):
            size = len(self.columns)
            return Reference(*places, np.zeros(0), np.zeros((size, size)), separate=separate)
        name = self.header.describe(self.columns[[len(own) for own in values].index(2)])
        if len(values) > 1:
            raise ValueError(
                f"Column {name} is misclassified, so it must be the only one in reference_columns."
            )
        if separate and len(np.unique(measured)) > 2:
            raise ValueError(
                f"validation_data gives a sensitivity and a specificity, so column {name} must "
                "have two values, as its reference has."
            )
        span = np.array([np.nanmin(measured), np.nanmax(measured)])
        return Misclassification(*places, np.zeros(0), values[0], span, separate=separate)

    def _study(
        self, exact: np.ndarray, levels: Levels, expand: Callable[[np.ndarray], np.ndarray]
    ) -> Study:
        """A frame is read by its labels, and may lack exact covariates. Those get no effect."""
        width, labels = len(self.header.labels), self.header.labels
        if hasattr(self.data, "columns") and None not in labels:
            own = Header.of(self.data, self.data.shape[1])
            wanted = {*self.columns, *np.minimum(exact, width - 1)[exact < width]}
            kept = sorted(c for c in wanted if c in self.columns or labels[c] in own.labels)
            names = [labels[place] for place in [*kept, *self.references]]
            names += [] if self.references else self.labels
            found = [own.position(name, "reference_columns, in validation_data,") for name in names]
            like = [*kept, *self.columns]
            coded = {spot: levels[place] for spot, place in enumerate(like) if place in levels}
            read = read_coded(
                _safe_indexing(self.data, found, axis=1), coded, name="validation_data"
            )
            table, true = np.zeros((len(read), width)), read[:, len(kept) :]
            table[:, kept] = read[:, : len(kept)]
        else:
            table = read_coded(self.data, levels, name="validation_data").copy()
            if table.shape[1] != width:
                raise ValueError(f"validation_data must have the {width} columns of X.")
            true = table[:, self.references]
        table = expand(table)
        study = Study(table[:, self.columns], true, table[:, exact], np.ones(len(table)))
        if np.isnan(np.c_[study.measured, study.exact]).any():
            raise ValueError("validation_data contains NaN. Only its references may have gaps.")
        return study

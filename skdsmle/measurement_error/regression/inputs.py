"""The columns of X that are no covariates, and tables that hold only the true covariates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skdsmle.core.categories import read_coded
from skdsmle.core.header import Header, Label
from skdsmle.errors.model import ErrorModel
from skdsmle.errors.stated import check_sds
from skdsmle.errors.validation import Validated
from skdsmle.inference.survey import SurveyDesign
from skdsmle.measurement_error.regression.families import Family
from skdsmle.measurement_error.regression.rows import Responses

GROUPS = ("strata_column", "cluster_column")
CORRELATIONS = "y_error_correlation_columns"
SIDES = {"right": 1.0, "left": -1.0}


def correlation_role(noisy_column: int) -> str:
    return f"{CORRELATIONS}[{noisy_column}]"


@dataclass(frozen=True)
class RowColumns:
    """`places` has each such column's position, by its role. Limits are on one `side` of y."""

    model: ErrorModel
    places: Mapping[str, int]
    side: float

    def responses(self, family: Family, data: np.ndarray, y: np.ndarray | None = None) -> Responses:
        found, names = Responses.unknown(family, len(data)), self.model.column_names
        found = found if y is None else replace(found, y=y)
        if (column := self.places.get("offset_column")) is not None:
            found = replace(found, offsets=data[:, column])
        if (column := self.places.get("y_error_std_column")) is not None:
            check_sds(data[:, column], names[column])
            found = replace(found, variances=data[:, column] ** 2)
        if (column := self.places.get("y_observed_column")) is not None:
            if not np.isin(data[:, column], [0, 1]).all():
                raise ValueError(
                    f"Column {names[column]!r}, the y_observed_column, must be true or 1 where y "
                    "is exact, and false or 0 where it is a limit."
                )
            found = replace(found, sides=self.side * (1 - data[:, column]))
        return replace(found, correlations=self._correlations(data))

    def survey(self, data: np.ndarray) -> SurveyDesign | None:
        return SurveyDesign.of(
            *(data[:, self.places[role]] if role in self.places else None for role in GROUPS)
        )

    def true_table(self, X: Any, header: Header) -> np.ndarray | None:
        """Widen a table of just the covariates to X's columns, or return None if it is not one.

        A frame may name a covariate by its reference, and may keep columns such as an offset.
        """
        model, width = self.model, len(header.labels)
        wanted = model.columns[model.columns < width].tolist()
        if hasattr(X, "columns") and None not in header.labels:
            known = self._true_labels(header)
            labels = Header.of(X, X.shape[1]).labels
            places = [known.get(label, -1) for label in labels]
            if labels == header.labels or -1 in places or len({*places}) < len(places):
                return None
        else:
            places = wanted if np.shape(X)[1:] == (len(wanted),) and len(wanted) < width else []
        if not {*wanted} <= {*places}:
            return None
        levels = {spot: model.levels[c] for spot, c in enumerate(places) if c in model.levels}
        groups = [spot for spot, c in enumerate(places) if c in map(self.places.get, GROUPS)]
        table = np.zeros((len(X), width))
        table[:, model.columns_with_gaps] = np.nan
        table[:, places] = read_coded(X, levels, groups)
        return table

    def _true_labels(self, header: Header) -> dict[Label, int]:
        model = replace(self.model, levels={})
        columns = model.columns[model.columns < len(header.labels)]
        known = dict(
            zip(replace(model, columns=columns).header(header).labels, columns, strict=True)
        )
        for source in (each for each in model.sources if isinstance(each, Validated)):
            pairs = zip(source.references, source.columns, strict=False)
            known |= {header.labels[reference]: column for reference, column in pairs}
        return known | {header.labels[column]: column for column in self.places.values()}

    def _correlations(self, data: np.ndarray) -> np.ndarray:
        noisy = self.model.columns[self.model.noisy]
        columns = [self.places.get(correlation_role(column)) for column in noisy]
        n_named = sum(role.startswith(CORRELATIONS) for role in self.places)
        if n_named > sum(column is not None for column in columns):
            raise ValueError(f"{CORRELATIONS} names a column that is not noisy.")
        if not n_named:
            return np.zeros((0, len(data)))
        values = np.array([np.zeros(len(data)) if c is None else data[:, c] for c in columns])
        if (largest := np.sqrt((values**2).sum(axis=0))).max() > 1 + 1e-9:
            raise ValueError(
                "The y_error_correlation_columns must lie between -1 and 1, and their squares sum "
                f"to at most 1. Row {largest.argmax()} has {values[:, largest.argmax()].tolist()}."
            )
        return values

"""Reading a display's arguments: the estimator inside any wrappers, its rows and its columns."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted, validate_data

from skdsmle.core.base import SmoothedEstimator
from skdsmle.core.header import Column, Header, column_names
from skdsmle.core.reading import read_table
from skdsmle.core.weights import check_weights
from skdsmle.model_selection.pipelines import unwrap, wrapped


@dataclass(frozen=True)
class Fitted:
    """A fitted estimator, as the user gave it and as found inside pipelines and searches."""

    outer: BaseEstimator
    model: BaseEstimator
    header: Header

    @classmethod
    def of(cls, estimator: BaseEstimator, *kinds: type) -> Self:
        check_is_fitted(estimator)
        model = unwrap(estimator)[0]
        if not isinstance(model, kinds):
            raise ValueError(
                f"estimator must be a {' or '.join(kind.__name__ for kind in kinds)}, alone or in "
                f"a pipeline or a search with refit=True; got {type(model).__name__}."
            )
        return cls(estimator, model, _input_header(estimator, model))

    @property
    def names(self) -> list[str]:
        return self.header.names

    def transformed(self, X: ArrayLike) -> Any:
        """The rows as they reach the model, in their own container."""
        return unwrap(self.outer, X)[1]

    def checked(self, rows: Any, sample_weight: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
        """Transformed rows as an array, and their weights."""
        data = read_table(rows)
        validate_data(self.model, rows, reset=False, skip_check_array=True)
        return data, check_weights(sample_weight, len(data))


def find_columns(columns: Column | Sequence[Column] | None, header: Header) -> list[int]:
    """The positions of one column or two. None means the first two."""
    if columns is None:
        return list(range(min(len(header.names), 2)))
    listed = np.atleast_1d(np.asarray(columns, dtype=object))
    places = [header.position(column, "columns") for column in listed]
    if len(places) not in {1, 2} or len(set(places)) < len(places):
        raise ValueError(f"columns must be one column, or two different ones; got {columns!r}.")
    return places


def _input_header(estimator: BaseEstimator, model: BaseEstimator) -> Header:
    """A pipeline that passes arrays between its steps still knows what their columns are."""
    is_ours = isinstance(model, SmoothedEstimator)
    own = model.fitted_header() if is_ours else Header.from_labels(column_names(model))
    if hasattr(model, "feature_names_in_"):
        return own
    names = None
    with suppress(AttributeError):  # not every step names its output
        while estimator is not model:
            if isinstance(estimator, Pipeline):
                names = estimator[:-1].get_feature_names_out(names) if estimator[:-1] else names
                estimator = estimator[-1]
            else:
                estimator = wrapped(estimator)
    return own if names is None or estimator is not model else Header.from_labels(names)

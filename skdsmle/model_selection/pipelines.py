"""Working on the last step of a pipeline. A bare estimator is its own last step."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import has_fit_parameter


def last_step(estimator: Any) -> Any:
    return last_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def parameter_name(estimator: Any, name: str) -> str:
    """The name under which `set_params` reaches a parameter of the last step."""
    if not isinstance(estimator, Pipeline):
        return name
    return f"{estimator.steps[-1][0]}__{parameter_name(estimator[-1], name)}"


def fit_front(estimator: Any, X: Any, y: Any, sample_weight: np.ndarray | None) -> Any:
    """Fit the steps before the last, in place, with weights where they take them."""
    for step in _front(estimator):
        weighted = sample_weight is not None and has_fit_parameter(step, "sample_weight")
        X = step.fit_transform(X, y, **weight_argument(sample_weight if weighted else None))
    return X


def transform_front(estimator: Any, X: Any) -> Any:
    for step in _front(estimator):
        X = step.transform(X)
    return X


def fit_all(estimator: Any, X: Any, y: Any, sample_weight: np.ndarray | None) -> Any:
    """Fit in place. `Pipeline.fit` would need to be told which steps take the weights."""
    if sample_weight is None:
        return estimator.fit(X, y)
    last_step(estimator).fit(
        fit_front(estimator, X, y, sample_weight), y, sample_weight=sample_weight
    )
    return estimator


def weight_argument(sample_weight: Any) -> dict[str, Any]:
    return {} if sample_weight is None else {"sample_weight": sample_weight}


def take_rows(rows: np.ndarray, *arrays: Any) -> list[Any]:
    """Index arrays, frames and lists alike. None stays None."""
    return [None if array is None else _safe_indexing(array, rows) for array in arrays]


def _front(estimator: Any) -> Iterator[Any]:
    if isinstance(estimator, Pipeline):
        for _, step in estimator.steps[:-1]:
            if step is not None and step != "passthrough":
                yield step
        yield from _front(estimator[-1])

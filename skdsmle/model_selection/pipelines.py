"""Working on the last step of a pipeline. A bare estimator is its own last step."""

import warnings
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
        weighted = sample_weight is not None and _takes_weights(step)
        if (
            sample_weight is not None
            and not weighted
            and any(map(_takes_weights, step.get_params().values()))
        ):
            warnings.warn(
                f"sample_weight cannot reach the steps inside {type(step).__name__}, which are "
                "fitted unweighted. Make them steps of the pipeline itself.",
                stacklevel=3,
            )
        X = step.fit_transform(X, y, **weight_argument(sample_weight if weighted else None))
    return X


def transform_front(estimator: Any, X: Any) -> Any:
    for step in _front(estimator):
        X = step.transform(X)
    return X


def weight_argument(sample_weight: Any) -> dict[str, Any]:
    return {} if sample_weight is None else {"sample_weight": sample_weight}


def take_rows(rows: np.ndarray, *arrays: Any) -> list[Any]:
    """Index arrays, frames and lists alike. None stays None."""
    return [None if array is None else _safe_indexing(array, rows) for array in arrays]


def unwrap(estimator: Any, X: Any = None) -> tuple[Any, Any]:
    """The fitted estimator inside any pipelines and searches, and any rows as it sees them."""
    if isinstance(estimator, Pipeline):
        return unwrap(last_step(estimator), None if X is None else transform_front(estimator, X))
    return (
        unwrap(estimator.best_estimator_, X)
        if hasattr(estimator, "best_estimator_")
        else (estimator, X)
    )


def _takes_weights(step: Any) -> bool:
    return hasattr(step, "fit") and has_fit_parameter(step, "sample_weight")


def _front(estimator: Any) -> list[Any]:
    return list(_steps(estimator))[:-1]


def _steps(estimator: Any) -> Iterator[Any]:
    if isinstance(estimator, Pipeline):
        for _, step in estimator.steps:
            yield from _steps(step)
    elif estimator is not None and estimator != "passthrough":
        yield estimator

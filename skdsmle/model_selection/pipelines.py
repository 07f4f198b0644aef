"""Working on the last step of a pipeline. A bare estimator is its own last step."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import has_fit_parameter

from skdsmle.core.base import BandwidthPath
from skdsmle.core.reporting import warn
from skdsmle.model_selection.protocols import Prepared
from skdsmle.model_selection.routing import unless_declined


def last_step(estimator: BaseEstimator) -> BaseEstimator:
    return last_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def parameter_name(estimator: BaseEstimator, name: str) -> str:
    """The name under which `set_params` reaches a parameter of the last step."""
    if not isinstance(estimator, Pipeline):
        return name
    return f"{estimator.steps[-1][0]}__{parameter_name(estimator[-1], name)}"


def fit_front(
    estimator: BaseEstimator, X: ArrayLike, y: ArrayLike | None, sample_weight: np.ndarray | None
) -> Any:
    """Fit the steps before the last, in place, with weights where they take them."""
    for step in _front(estimator):
        if isinstance(step, FrozenEstimator):
            X = step.transform(X)
            continue
        weights = unless_declined(sample_weight, step, "fit")
        if weights is not None and not _takes_weights(step):
            weights = None
            if any(map(_takes_weights, step.get_params().values())):
                warn(
                    f"sample_weight cannot reach the steps inside {type(step).__name__}, which "
                    "are fitted unweighted. Make them steps of the pipeline itself."
                )
        X = step.fit_transform(X, y, **weight_argument(weights))
    return X


def prepare_path(
    estimator: BaseEstimator, X: ArrayLike, y: ArrayLike | None, sample_weight: np.ndarray | None
) -> BandwidthPath[Prepared]:
    """Fit the steps before the last, in place, and do the last one's work that serves every h."""
    step, rows = last_step(estimator), fit_front(estimator, X, y, sample_weight)
    return BandwidthPath(step, rows, y, unless_declined(sample_weight, step, "fit"))


def transform_front(estimator: BaseEstimator, X: Any) -> Any:
    for step in _front(estimator):
        X = step.transform(X)
    return X


def weight_argument(sample_weight: Any) -> dict[str, Any]:
    return {} if sample_weight is None else {"sample_weight": sample_weight}


def take_rows(rows: np.ndarray, *arrays: Any) -> list[Any]:
    """Index arrays, frames and lists alike. None stays None."""
    return [None if array is None else _safe_indexing(array, rows) for array in arrays]


def unwrap(estimator: BaseEstimator, X: Any = None) -> tuple[BaseEstimator, Any]:
    """The fitted estimator inside any pipelines and wrappers, and any rows as it sees them."""
    if isinstance(estimator, Pipeline):
        return unwrap(last_step(estimator), None if X is None else transform_front(estimator, X))
    inner = wrapped(estimator)
    return (estimator, X) if inner is None else unwrap(inner, X)


def wrapped(estimator: BaseEstimator) -> BaseEstimator | None:
    """The fit that a search or a `FrozenEstimator` stands for."""
    if isinstance(estimator, FrozenEstimator):
        return estimator.estimator
    return getattr(estimator, "best_estimator_", None)


def _takes_weights(step: object) -> bool:
    return hasattr(step, "fit") and has_fit_parameter(step, "sample_weight")


def _front(estimator: BaseEstimator) -> list[BaseEstimator]:
    return list(steps_of(estimator))[:-1]


def steps_of(estimator: BaseEstimator) -> Iterator[BaseEstimator]:
    """The steps in order, through nested pipelines."""
    if isinstance(estimator, Pipeline):
        for _, step in estimator.steps:
            yield from steps_of(step)
    elif estimator is not None and estimator != "passthrough":
        yield estimator

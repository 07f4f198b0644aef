"""Turning a fitted estimator into named numbers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from skdsmle.core.base import SmoothedEstimator
from skdsmle.core.header import column_names
from skdsmle.inference import Summary
from skdsmle.mixture.labels import AnyMixture, named_parameters
from skdsmle.model_selection.pipelines import unwrap

Statistic = Callable[[BaseEstimator], Any]


class NoStatisticError(ValueError):
    """There is no way to read numbers from a fit. No other sample would mend that."""


@dataclass(frozen=True)
class Estimates:
    """Values, with their intervals as two rows where there are any. An array has no `names`."""

    names: list[str] | None
    values: np.ndarray
    intervals: np.ndarray | None = None


def innermost(fitted: BaseEstimator) -> BaseEstimator:
    """The estimator inside any pipelines and searches."""
    return unwrap(fitted)[0]


def estimates_of(
    fitted: BaseEstimator, statistic: Statistic | None, alpha: float | None
) -> Estimates:
    """Apply `statistic`, or the default one. Without `alpha`, that need not find intervals."""
    value = _default(innermost(fitted), alpha) if statistic is None else statistic(fitted)
    if isinstance(value, Summary):
        return Estimates(value.names.tolist(), value.estimate, np.array([value.lower, value.upper]))
    if value is None:
        raise NoStatisticError("statistic returned None; it must return numbers.")
    if not hasattr(value, "items"):
        return Estimates(None, np.array(value, dtype=np.float64).ravel())
    names, values = [], []
    for name, entry in value.items():
        entry = np.array(entry, dtype=np.float64).ravel()
        names += [str(name)] if entry.size == 1 else [f"{name}[{i}]" for i in range(entry.size)]
        values.append(entry)
    return Estimates(names, np.concatenate(values))


def _default(fitted: BaseEstimator, alpha: float | None) -> Summary | Mapping[str, float]:
    has_summary = isinstance(fitted, SmoothedEstimator) and hasattr(fitted, "summary")
    if has_summary and (alpha or not isinstance(fitted, AnyMixture)):
        return fitted.summary(alpha or 0.05)
    if isinstance(fitted, AnyMixture):
        return named_parameters(fitted)
    columns = column_names(fitted) if hasattr(fitted, "coef_") else []
    if not columns or np.size(fitted.coef_) != len(columns):
        raise NoStatisticError(
            f"{type(fitted).__name__} has no default statistic, as mixtures and linear models with "
            "one response do, so pass statistic, a function from the fitted estimator to numbers."
        )
    values = np.r_[getattr(fitted, "intercept_", 0.0), np.ravel(fitted.coef_)]
    return dict(zip(["intercept", *columns], values, strict=True))

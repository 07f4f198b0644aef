"""Scores of fitted estimators on held-out rows."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import check_scoring

from skdsmle.core.weights import check_weights
from skdsmle.measurement_error.regression_base import ErrorsInVariables
from skdsmle.model_selection.pipelines import last_step, transform_front, unwrap, weight_argument


def log_score(
    estimator: Any, X: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
) -> float:
    """Score a fitted density by the mean of its log density at the rows. Higher is better.

    Pass it as `scoring` to compare different kinds of estimator, scikit-learn's
    `GaussianMixture` and `KernelDensity` included. In a pipeline it is the density of the
    transformed rows, so compare only pipelines that transform alike.

    For an errors-in-variables regression it is the density of `y` given the noisy rows.
    """
    if not isinstance(unwrap(estimator)[0], ErrorsInVariables):
        log_densities = estimator.score_samples(X)
    elif y is None:
        raise ValueError("log_score of a regression needs y.")
    else:
        regression, rows = unwrap(estimator, X)
        log_densities = regression.log_likelihoods(rows, y)
    weights = check_weights(sample_weight, len(log_densities))
    return float(np.average(log_densities[weights > 0], weights=weights[weights > 0]))


@dataclass(frozen=True)
class Scoring:
    """The user's `scoring`, as a function that always returns scores by name."""

    scoring: Any

    @classmethod
    def for_search(cls, scoring: Any, estimator: Any) -> "Scoring":
        """Regressions default to `log_score`, since their accuracy can tie across values of h."""
        is_regression = isinstance(last_step(estimator), ErrorsInVariables)
        return cls(log_score if scoring is None and is_regression else scoring)

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any) -> dict[str, float]:
        if self.scoring is None:
            step, rows = last_step(estimator), transform_front(estimator, X)
            return {"score": step.score(rows, y, **weight_argument(sample_weight))}
        scores: dict[str, float] = {}
        arguments = [estimator, X] if y is None else [estimator, X, y]
        for name, scorer in self.scorers(estimator).items():
            score = _weighted(scorer, arguments, sample_weight)
            scores |= score if isinstance(score, dict) else {name: score}
        return scores

    def scorers(self, estimator: Any) -> dict[str, Any]:
        named = self.scoring
        if not isinstance(named, dict):
            several = isinstance(named, list | tuple | set)
            named = {name: name for name in named} if several else {"score": named}
        return {name: check_scoring(estimator, scoring) for name, scoring in named.items()}


def _weighted(scorer: Any, arguments: list[Any], sample_weight: Any) -> Any:
    try:
        return scorer(*arguments, **weight_argument(sample_weight))
    except TypeError as error:
        # A scorer's signature does not show whether the metric inside it takes weights.
        if sample_weight is None or "sample_weight" not in str(error):
            raise
    warnings.warn("scoring takes no sample_weight, so only the fits are weighted.", stacklevel=2)
    return scorer(*arguments)

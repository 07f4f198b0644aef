"""Scores of fitted estimators on held-out rows."""

import warnings
from dataclasses import dataclass
from inspect import Parameter, signature
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import check_scoring

from skdsmle.model_selection.pipelines import last_step, transform_front, weight_argument
from skdsmle.smoothing.rows import check_weights


def log_score(
    estimator: Any, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
) -> float:
    """Score a fitted density by the mean of its log density at the rows. Higher is better.

    Pass it as `scoring` to compare different kinds of estimator, scikit-learn's
    `GaussianMixture` and `KernelDensity` included. In a pipeline it is the density of the
    transformed rows, so compare only pipelines that transform alike.
    """
    log_densities = estimator.score_samples(X)
    weights = check_weights(sample_weight, len(log_densities))
    return float(np.average(log_densities, weights=weights))


@dataclass(frozen=True)
class Scoring:
    """The user's `scoring`, as a function that always returns scores by name."""

    scoring: Any

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any) -> dict[str, float]:
        if self.scoring is None:
            step, rows = last_step(estimator), transform_front(estimator, X)
            return {"score": step.score(rows, y, **weight_argument(sample_weight))}
        scores: dict[str, float] = {}
        for name, scorer in self._scorers(estimator).items():
            weights = weight_argument(sample_weight if _takes_weights(scorer) else None)
            score = scorer(estimator, X, *([] if y is None else [y]), **weights)
            scores |= score if isinstance(score, dict) else {name: score}
        return scores

    def check(self, estimator: Any, *, weighted: bool) -> None:
        """Refuse an unknown scorer, and warn of one that would ignore the weights."""
        scorers = self._scorers(estimator).values() if self.scoring is not None else []
        if weighted and not all(map(_takes_weights, scorers)):
            warnings.warn(
                "scoring takes no sample_weight, so the fits are weighted and the scores are not.",
                stacklevel=3,
            )

    def _scorers(self, estimator: Any) -> dict[str, Any]:
        named = self.scoring
        if not isinstance(named, dict):
            several = isinstance(named, list | tuple | set)
            named = {name: name for name in named} if several else {"score": named}
        return {name: check_scoring(estimator, scoring) for name, scoring in named.items()}


def _takes_weights(scorer: Any) -> bool:
    return any(
        parameter.name == "sample_weight" or parameter.kind is Parameter.VAR_KEYWORD
        for parameter in signature(scorer).parameters.values()
    )

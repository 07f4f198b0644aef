"""Scores of fitted estimators on held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.metrics import check_scoring

from skdsmle.core.reporting import warn
from skdsmle.core.weights import check_weights
from skdsmle.model_selection.pipelines import last_step, transform_front, unwrap, weight_argument
from skdsmle.model_selection.protocols import ResponseModel
from skdsmle.model_selection.routing import (
    Request,
    joint_request,
    request_of,
    scorer_routing,
    unless_declined,
)


def log_score(
    estimator: BaseEstimator,
    X: ArrayLike,
    y: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Score a fitted density by the mean of its log density at the rows. Higher is better.

    Pass it as `scoring` to compare different kinds of estimator, scikit-learn's
    `GaussianMixture` and `KernelDensity` included. In a pipeline it is the density of the
    transformed rows, so compare only pipelines that transform alike.

    For an errors-in-variables regression it is the density of `y` given the noisy rows.

    Under metadata routing it asks for `sample_weight`.
    `log_score.set_score_request(sample_weight=False)` returns a scorer that does not.
    """
    inner = unwrap(estimator)[0]
    if not isinstance(inner, ResponseModel):
        if not hasattr(inner, "score_samples"):
            raise ValueError(f"{type(inner).__name__} has no density for log_score. Use its score.")
        log_densities = estimator.score_samples(X)
    elif y is None:
        raise ValueError("log_score of a regression needs y.")
    else:
        regression, rows = unwrap(estimator, X)
        log_densities = regression.log_likelihoods(rows, y)
    weights = check_weights(sample_weight, len(log_densities))
    return float(np.average(log_densities[weights > 0], weights=weights[weights > 0]))


def _log_score_requesting(*, sample_weight: Request) -> Callable[..., float]:
    scorer = partial(log_score)
    vars(scorer)["get_metadata_routing"] = partial(scorer_routing, "log_score", sample_weight)
    return scorer


# It stays a function, since saved searches name it as one.
vars(log_score).update(
    get_metadata_routing=partial(scorer_routing, "log_score", True),
    set_score_request=_log_score_requesting,
)


@dataclass(frozen=True)
class Scoring:
    """The user's `scoring`, as a function that always returns scores by name."""

    scoring: Any

    @classmethod
    def for_search(cls, scoring: Any, estimator: BaseEstimator) -> "Scoring":
        """Regressions default to `log_score`, since their accuracy can tie across values of h."""
        is_regression = isinstance(last_step(estimator), ResponseModel)
        return cls(log_score if scoring is None and is_regression else scoring)

    def __call__(
        self, estimator: BaseEstimator, X: Any, y: Any, sample_weight: Any
    ) -> dict[str, float]:
        if self.scoring is None:
            step, rows = last_step(estimator), transform_front(estimator, X)
            weights = unless_declined(sample_weight, step, "score")
            return {"score": step.score(rows, y, **weight_argument(weights))}
        scores: dict[str, float] = {}
        arguments = [estimator, X] if y is None else [estimator, X, y]
        for name, scorer in self.scorers(estimator).items():
            score = _weighted(scorer, arguments, unless_declined(sample_weight, scorer, "score"))
            scores |= score if isinstance(score, dict) else {name: score}
        return scores

    def weight_request(self, estimator: BaseEstimator) -> Request:
        """What the scorers ask of metadata routing."""
        own = [last_step(estimator)] if self.scoring is None else self.scorers(estimator).values()
        return joint_request(request_of(scorer, "score") for scorer in own)

    def scorers(self, estimator: BaseEstimator) -> dict[str, Any]:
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
    warn("scoring takes no sample_weight, so only the fits are weighted.")
    return scorer(*arguments)

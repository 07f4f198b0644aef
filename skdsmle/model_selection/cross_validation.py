"""Held-out scores along a path of h, with the work on each fold done once."""

import re
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import FitFailedWarning
from sklearn.utils.parallel import Parallel, delayed

from skdsmle.core.reporting import warn
from skdsmle.model_selection.pipelines import prepare_path, take_rows
from skdsmle.model_selection.scoring import Scoring


@dataclass(frozen=True)
class _Trial:
    """One h on one fold. A failed fit has no scores."""

    scores: dict[str, float]
    fit_time: float
    score_time: float
    error: ValueError | None = None


def cross_validate_path(
    estimator: BaseEstimator,
    data: tuple[Any, Any, np.ndarray | None],
    splits: list[tuple[np.ndarray, np.ndarray]],
    scoring: Scoring,
    parallel: Parallel,
    h_grid: np.ndarray,
    *,
    must_succeed: bool = True,
) -> dict[str, np.ndarray]:
    """Return the columns of h, scores and times, under `GridSearchCV`'s names."""
    folds = parallel(
        delayed(_fold)(clone(estimator), data, train, test, h_grid, scoring)
        for train, test in splits
    )
    _report_failures(folds, h_grid, must_succeed)
    results = {"h": h_grid}
    for name in ["fit_time", "score_time"]:
        times = np.array([[getattr(trial, name) for trial in fold] for fold in folds])
        results |= {f"mean_{name}": times.mean(axis=0), f"std_{name}": times.std(axis=0)}
    for name in next((trial.scores for fold in folds for trial in fold if trial.scores), {}):
        scores = np.array([[trial.scores.get(name, np.nan) for trial in fold] for fold in folds])
        results |= {f"split{split}_test_{name}": row for split, row in enumerate(scores)}
        results[f"mean_test_{name}"] = scores.mean(axis=0)
        results[f"std_test_{name}"] = scores.std(axis=0)
    return results


def fold_scores(results: dict[str, Any], name: str) -> np.ndarray:
    """One score, with a row for each fold and a column for each h."""
    pattern = re.compile(rf"split\d+_test_{re.escape(name)}")
    return np.array([scores for key, scores in results.items() if pattern.fullmatch(key)])


def _fold(
    estimator: BaseEstimator,
    data: tuple[Any, Any, np.ndarray | None],
    train: np.ndarray,
    test: np.ndarray,
    h_grid: np.ndarray,
    scoring: Scoring,
) -> list[_Trial]:
    began = perf_counter()
    (X, y, weights), held_out = take_rows(train, *data), take_rows(test, *data)
    if weights is not None and not (weights.any() and held_out[2].any()):
        raise ValueError("sample_weight is zero on a whole side of one split. Drop those rows.")
    path, trials = prepare_path(estimator, X, y, weights), {}
    for place in np.argsort(h_grid):
        try:
            path.fit(float(h_grid[place]), with_sdof=scoring.scoring is not None)
            fitted = perf_counter()
            scores = scoring(estimator, *held_out)
            trials[place] = _Trial(scores, fitted - began, perf_counter() - fitted)
        except ValueError as error:
            trials[place] = _Trial({}, perf_counter() - began, 0.0, error)
        began = perf_counter()
    return [trials[place] for place in sorted(trials)]


def _report_failures(folds: list[list[_Trial]], h_grid: np.ndarray, must_succeed: bool) -> None:
    errors = [trial.error for fold in folds for trial in fold if trial.error]
    failed = np.array([[trial.error is not None for trial in fold] for fold in folds]).any(axis=0)
    if failed.all() and must_succeed:
        first = errors[0]
        raise ValueError(f"Every h failed on some fold. The first error: {first}") from first
    if errors:
        warn(
            f"{len(errors)} fits or their scores failed, so h = {h_grid[failed].tolist()} have "
            f"NaN scores. The first error: {errors[0]}",
            FitFailedWarning,
        )

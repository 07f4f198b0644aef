"""The values of h that cross-validation tries by itself, and its choice among them.

The estimator's own h is the one to beat, since the best of many noisy scores is often just luck.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import stdtrit

from skdsmle.model_selection.cross_validation import fold_scores

Results = dict[str, np.ndarray]

_LEAST_RATIO = 1.5  # of neighbouring values, where the estimator's own h is already wide
_MOST_EXTENSIONS, _EXTENSION = 4, 2  # times that the grid goes on, and values that it adds
_LEVEL = 0.95  # one-sided
_NEGLIGIBLE = 1e-4  # of a score, which the fits' tolerance can move


def first_grid(own: float, widest: float, size: int) -> np.ndarray:
    """Values in one ratio, from a step under `own` to `widest`."""
    ratio = max((widest / own) ** (1 / (size - 2)), _LEAST_RATIO)
    return own * ratio ** np.arange(-1.0, size - 1)


def extended(
    results: Results, name: str, own: float, validate: Callable[[np.ndarray], Results]
) -> Results:
    """Go on past an edge of the grid while the score `name` would choose that edge."""
    for _ in range(_MOST_EXTENSIONS):
        h_grid, chosen = results["h"], choose(results, name, own)
        if 0 < chosen < len(h_grid) - 1:
            break
        ratio = (h_grid[1] / h_grid[0]) ** (1 if chosen else -1)
        more = validate(h_grid[chosen] * ratio ** np.arange(1, _EXTENSION + 1))
        order = np.argsort(np.r_[h_grid, more["h"]])
        failed = np.full(_EXTENSION, np.nan)
        results = {key: np.r_[old, more.get(key, failed)][order] for key, old in results.items()}
    return results


def choose(results: Results, name: str, own: float) -> int:
    """The best h among those that beat `own` by more than the folds' noise, or else `own`."""
    scores, place = fold_scores(results, name), int(np.flatnonzero(results["h"] == own)[0])
    means, n_folds = np.nan_to_num(scores.mean(axis=0), nan=-np.inf), len(scores)
    if n_folds == 1 or not np.isfinite(means[place]):
        return int(means.argmax())
    # A hard fold lowers every h alike, so the noise is that of the differences.
    with np.errstate(invalid="ignore"):
        errors = (scores - scores[:, [place]]).std(axis=0, ddof=1) / np.sqrt(n_folds)
    wins = means - means[place] > np.maximum(stdtrit(n_folds - 1, _LEVEL) * errors, _NEGLIGIBLE)
    if not wins.any():
        return place
    # Of values that are level with the best, the nearest: a plateau must not draw the grid on.
    level = np.flatnonzero(wins & (means >= means[wins].max() - _NEGLIGIBLE))
    return int(level[np.abs(level - place).argmin()])

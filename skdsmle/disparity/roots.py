"""The local minima of a disparity, and the choice among them."""

from dataclasses import dataclass

import numpy as np

from skdsmle.core.floats import LARGEST_LOG
from skdsmle.solvers.fixed_point import Update

DOUBTED = 0.5  # a row with less weight is counted as doubted
_SAME_ROOT = 0.02  # in sds, about
# A likelihood fit is misled if the disparity expects to fall from it by both of these.
_CHANCE_FALL = 10  # over the number of rows
_LEAST_FALL = 1e-3


@dataclass(frozen=True)
class Root:
    """Parameters, with a value for each column covered, and the share of the data they explain."""

    params: dict[str, np.ndarray]
    disparity: float
    coverage: float


@dataclass(frozen=True)
class RobustEstimate:
    """The distinct roots for some columns, the chosen one first, and its verdict on each row.

    `covariance` is a normal's own, or else the sampling covariance of a family's free vector.
    Where that is far from normal, `draws` has vectors, each followed by its share. `naive` is
    maximum likelihood's: the vector, or a normal's mean over its covariance. `explained` is the
    share of the rows that are no denser than the fit allows.
    """

    roots: list[Root]
    covariance: np.ndarray
    pearson_residuals: np.ndarray
    observation_weights: np.ndarray
    naive: np.ndarray
    explained: float = 1.0
    draws: np.ndarray | None = None


def pearson_residuals(log_ratios: np.ndarray) -> np.ndarray:
    return np.expm1(np.minimum(log_ratios, LARGEST_LOG))


def is_misled(update: Update, n_rows: float) -> bool:
    """Whether a step of the disparity from a likelihood fit shows rows that pull that fit.

    Such rows lie too close to the others to be set aside, and only the disparity discounts them.
    """
    fall = float(np.vecdot(update.steps, update.gradients)[0]) / 2
    return fall > max(_CHANCE_FALL / n_rows, _LEAST_FALL)


def distinct_roots(objectives: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The first root, whose start the evidence chose, and then the others by their objectives.

    Under heavy contamination the lowest disparity belongs to a wide fit over all the rows, and in a
    small sample to a narrow one. `points` are the roots, in units in which a distance of
    `_SAME_ROOT` makes no difference.
    """
    distinct = [0]
    for root in np.argsort(objectives, kind="stable"):
        if np.abs(points[root] - points[distinct]).max(axis=1, initial=0).min() > _SAME_ROOT:
            distinct.append(root)
    return np.array(distinct)

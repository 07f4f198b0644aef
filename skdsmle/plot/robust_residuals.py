"""A robust regression's residuals, against how far out each row lies in X."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri, ndtri
from sklearn.base import BaseEstimator

from skdsmle.core.columns import find_columns
from skdsmle.core.parameters import check_number
from skdsmle.core.reading import read_numbers, read_target
from skdsmle.core.rows import Rows
from skdsmle.core.weights import check_weights
from skdsmle.disparity import DSMinDisparity, DSRobustRegressor
from skdsmle.plot.display import Artist, Axes, Display, label_axes
from skdsmle.plot.inputs import Fitted
from skdsmle.plot.marks import draw_rows, some_rows
from skdsmle.plot.robust_fit import doubted_rows

_TAIL = 0.025
_MOST_TIED = 0.4  # of the rows; a robust distance would shrink onto a larger heap
_LINEAR = 10  # sds, past which an axis that reaches far further is logarithmic
_EXACT = 1e-10  # of y's range: the unit of the residuals where most rows are fitted exactly


@dataclass(kw_only=True, eq=False, repr=False)
class RobustResidualDisplay(Display):
    """The outlier map of a robust regression (Rousseeuw and van Zomeren, 1990).

    Rows above or below the band are outliers. Rows to the right of the upright line have
    leverage, which is good inside the band and bad outside. Each line holds 97.5% of a normal.

    Parameters
    ----------
    distances : ndarray of shape (n_samples,)
        From `DSMinDisparity`, on the columns that are not dummies or mostly tied. If there are no
        others, they are ordinary Mahalanobis distances.
    residuals : ndarray of shape (n_samples,)
        In units of `scale_`.
    sample_weight : ndarray of shape (n_samples,)
    doubted : ndarray of bool of shape (n_samples,)
    n_columns : int
        On which the distances were measured.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    data_ : matplotlib PathCollection
        The trusted rows.
    doubted_ : matplotlib Line2D
    lines_ : list of matplotlib Line2D
    """

    distances: np.ndarray
    residuals: np.ndarray
    sample_weight: np.ndarray
    doubted: np.ndarray
    n_columns: int

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike,
        y: ArrayLike,
        *,
        threshold: float = 0.5,
        sample_weight: ArrayLike | None = None,
        ax: Axes | None = None,
        **style: Any,
    ) -> Self:
        """Draw the rows of a robust regression.

        Parameters
        ----------
        estimator : DSRobustRegressor
            Alone, or in a pipeline or a search.
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            The rows that it was fitted to, in the same order.
        threshold : float, default=0.5
            A row is doubted if its entry of `observation_weights_` is lower.
        sample_weight : array-like of shape (n_samples,), optional
        ax : matplotlib Axes, optional
        **style
            Properties of the three lines.
        """
        check_number(threshold, "threshold", least=0, integer=False)
        fitted = Fitted.of(estimator, DSRobustRegressor)
        model, rows = fitted.model, fitted.transformed(X)
        features = model.read_features(rows)
        doubted = doubted_rows(model, len(features), threshold)
        response = read_numbers(read_target(y, len(features)), "y")
        weights = check_weights(sample_weight, len(features))
        unit = max(model.scale_, _EXACT * (np.ptp(response[~doubted]) if not doubted.all() else 0))
        distances, n_columns = _distances(features, weights)
        return cls(
            distances=distances,
            residuals=(response - model.predict(rows)) / (unit or 1.0),
            sample_weight=weights,
            doubted=doubted,
            n_columns=n_columns,
        ).plot(ax, **style)

    def _draw(self, ax: Axes) -> list[Artist]:
        points, weights = np.c_[self.distances, self.residuals], self.sample_weight
        self.data_ = draw_rows(ax, points, weights * ~self.doubted, "0.45", label="trusted")
        shown = points[some_rows(weights * self.doubted)]
        label = f"doubted ({weights @ self.doubted:g})" if len(shown) else None
        (self.doubted_,) = ax.plot(*shown.T, "x", color="C3", label=label)
        band = -ndtri(_TAIL / 2)
        style: dict[str, Any] = {"color": "C0", "ls": "--", "lw": 1}
        self.lines_ = [
            ax.axhline(-band, **style),
            ax.axhline(band, **style),
            ax.axvline(np.sqrt(chdtri(self.n_columns, _TAIL)), **style),
        ]
        for set_scale, values in zip([ax.set_xscale, ax.set_yscale], points.T, strict=True):
            if np.abs(values[weights > 0]).max() > _LINEAR**2:
                set_scale("symlog", linthresh=_LINEAR)
        label_axes(ax, "robust distance in X", "residual, in sds")
        return list(self.lines_)


def _distances(features: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, int]:
    heaps = [np.bincount(np.unique(own, return_inverse=True)[1], weights) for own in features.T]
    is_graded = np.array([heap.max() <= _MOST_TIED * weights.sum() for heap in heaps], dtype=bool)
    columns = np.ascontiguousarray(features[:, is_graded] if is_graded.any() else features)
    normal = DSMinDisparity(h="auto" if is_graded.any() else 0).fit(columns, sample_weight=weights)
    n_columns = len(find_columns(Rows.from_array(columns, weights)).kept)
    return np.sqrt(normal.mahalanobis(columns)), n_columns

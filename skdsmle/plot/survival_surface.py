"""The joint survival function of two censored times."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from skdsmle.plot.display import Artist, Axes, Display, label_axes
from skdsmle.plot.inputs import Fitted
from skdsmle.plot.marks import draw_surface, some_rows
from skdsmle.survival import DSBivariateSurvival

_MOST_ROWS = 250  # more would hide the surface
# By which times were observed. A mark points to where its events may lie.
_MARKS = {
    (True, True): ("o", "two events"),
    (False, True): (">", "first censored"),
    (True, False): ("^", "second censored"),
    (False, False): ("s", "both censored"),
}


@dataclass(kw_only=True, eq=False, repr=False)
class SurvivalSurfaceDisplay(Display):
    """Contours of P(T1 > s, T2 > t), under at most 250 of the rows.

    Parameters
    ----------
    first, second : ndarray
        The grid of s and t.
    values : ndarray of shape (len(second), len(first))
    times, events : ndarray of shape (n_samples, 2)
    names : list of str

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    contours_ : matplotlib QuadContourSet
    colorbar_ : matplotlib Colorbar
    data_ : list of matplotlib Line2D
        One for each pattern of censoring that occurs.
    """

    first: np.ndarray
    second: np.ndarray
    values: np.ndarray
    times: np.ndarray
    events: np.ndarray
    names: list[str]

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        times: ArrayLike | None = None,
        events: ArrayLike | None = None,
        *,
        limits: ArrayLike | None = None,
        ax: Axes | None = None,
        **style: Any,
    ) -> Self:
        """Draw the joint survival function.

        Parameters
        ----------
        estimator : DSBivariateSurvival
            Alone, or in a pipeline or a search.
        times, events : array-like of shape (n_samples, 2), optional
            Rows to mark.
        limits : float or a pair of them, optional
            Where the axes end. By default at each column's last event, or its last row.
        ax : matplotlib Axes, optional
        **style
            Properties of the contours, such as `cmap`.
        """
        fitted = Fitted.of(estimator, DSBivariateSurvival)
        model, rows, flags = fitted.model, np.empty((0, 2)), np.empty((0, 2), dtype=bool)
        if times is not None:
            rows, flags = model.read_outcomes(fitted.transformed(times), events)
        if limits is None:
            known = np.r_[model.support_, rows]
            last = known.max(axis=0, where=np.isfinite(known), initial=0)
            limits = np.where(last > 0, 1.02 * last, 1)
        ends = np.asarray(fitted.header.aligned(limits, "limits"), dtype=np.float64)
        if ends.shape not in {(), (2,)} or not ((ends > 0) & np.isfinite(ends)).all():
            raise ValueError(f"limits must be one positive time, or two; got {limits!r}.")
        first, second = np.linspace(0, np.broadcast_to(ends, 2), 200).T
        points = np.stack(np.meshgrid(first, second), axis=-1)
        return cls(
            first=first,
            second=second,
            values=model.survival_function(points.reshape(-1, 2)).reshape(points.shape[:2]),
            times=rows,
            events=flags,
            names=fitted.names,
        ).plot(ax, **style)

    def _draw(self, ax: Axes) -> list[Artist]:
        lowest = min(int(20 * self.values.min()), 19)
        self.contours_, self.colorbar_ = draw_surface(
            ax,
            self.first,
            self.second,
            self.values.clip(0, 1),
            np.arange(lowest, 21) / 20,
            "joint survival",
        )
        rows = some_rows(np.ones(len(self.times)), _MOST_ROWS)
        self.data_ = []
        for pattern, (marker, label) in _MARKS.items():
            times = self.times[rows][(self.events[rows] == pattern).all(axis=1)]
            if len(times):
                self.data_ += ax.plot(
                    *times.T, marker, color="w", mec="0.1", mew=0.6, ms=4.5, label=label
                )
        ax.set(xlim=self.first[[0, -1]], ylim=self.second[[0, -1]])
        label_axes(ax, *self.names)
        return [self.contours_]

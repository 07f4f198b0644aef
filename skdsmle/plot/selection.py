"""The criterion by which a mixture chose its number of components."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from skdsmle.mixture import DSMixture
from skdsmle.plot.display import Artist, Axes, Display, label_axes
from skdsmle.plot.inputs import Fitted

_DECISIVE = 10  # a difference in the criterion that stands for odds of about 150 to 1


@dataclass(kw_only=True, eq=False, repr=False)
class SelectionDisplay(Display):
    """A mixture's `selection_`: how far the criterion of each count is above the chosen one's.

    The axis is linear up to 10, which is a decisive difference, and logarithmic beyond.

    Parameters
    ----------
    n_components, criterion : ndarray of shape (n_counts,)
    chosen : int
    name : str

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    line_, best_ : matplotlib Line2D
    """

    n_components: np.ndarray
    criterion: np.ndarray
    chosen: int
    name: str

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, *, ax: Axes | None = None, **style: Any
    ) -> Self:
        """Draw the choice that a mixture made.

        Parameters
        ----------
        estimator : DSMixture
            Fitted with `n_components="auto"` or a range; alone, or in a pipeline or a search.
        ax : matplotlib Axes, optional
        **style
            Properties of the curve.
        """
        model = Fitted.of(estimator, DSMixture).model
        if model.selection_ is None:
            raise ValueError(
                "This mixture did not choose its number of components. Fit it with "
                "n_components='auto', or a range."
            )
        name = "-2 log evidence" if model.shrinkage_ else "BIC"
        return cls(**model.selection_, chosen=model.n_components_, name=name).plot(ax, **style)

    def _draw(self, ax: Axes) -> list[Artist]:
        excess = self.criterion - self.criterion.min()
        (self.line_,) = ax.plot(self.n_components, excess, "o-", markersize=4)
        self.best_ = ax.axvline(
            self.chosen, color="C3", linestyle="--", label=f"chosen: {self.chosen}"
        )
        ax.set_yscale("symlog", linthresh=_DECISIVE)
        ax.yaxis.set_major_formatter("{x:g}")
        ax.locator_params("x", integer=True, min_n_ticks=1)
        label_axes(ax, "number of components", f"{self.name}, over the least")
        return [self.line_]

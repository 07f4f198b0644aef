"""The curve that a search for h followed (Seo 2007, Figure 10.2)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from skdsmle.core.parameters import check_number
from skdsmle.model_selection import BandwidthSearch
from skdsmle.model_selection.cross_validation import fold_scores
from skdsmle.model_selection.pipelines import last_step, unwrap
from skdsmle.model_selection.sdof_range import LEAST_DOF, LEAST_ROWS_PER_DOF
from skdsmle.plot.display import Artist, Axes, Display, label_axes

_DIGIT_INCHES = 0.1


@dataclass(kw_only=True, eq=False, repr=False)
class BandwidthSearchDisplay(Display):
    """A search's criterion against h, with the choice, and the range 5 <= sDOF <= n / 5.

    The curve is the held-out score, the variance gap, or the spectral degrees of freedom, which
    also label the top of the axes. A score's band is the standard error, over the folds, of its
    difference from the chosen one.

    Parameters
    ----------
    h, sdof : ndarray of shape (n_values,)
        In order of h.
    values : ndarray of shape (n_values,) or (n_values, n_noisy_covariates)
    std_errors : ndarray of shape (n_values,) or None
    best_h : float
    h_range : tuple of float or None
        The part of the grid that is in the range, interpolated between its values.
    criterion : {"cv", "sdof", "variance_matching"}
    name : str

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    lines_ : list of matplotlib Line2D
    best_ : matplotlib Line2D
    band_, range_ : matplotlib Artist or None
    """

    h: np.ndarray
    sdof: np.ndarray
    values: np.ndarray
    std_errors: np.ndarray | None
    best_h: float
    h_range: tuple[float, float] | None
    criterion: str
    name: str

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        *,
        n_samples: float | None = None,
        ax: Axes | None = None,
        **style: Any,
    ) -> Self:
        """Draw a finished search.

        Parameters
        ----------
        estimator : BandwidthSearch
            Alone, or as the last step of a pipeline.
        n_samples : float, optional
            The n of the range. By default the refitted estimator's; after `refit=False` the
            range is drawn only if this is given.
        ax : matplotlib Axes, optional
        **style
            Properties of the curve.
        """
        check_number(n_samples, "n_samples", integer=False, also=[None])
        search = last_step(estimator)
        if not isinstance(search, BandwidthSearch):
            raise ValueError(f"estimator must be a BandwidthSearch; got {type(search).__name__}.")
        check_is_fitted(search, "cv_results_")
        results, order = search.cv_results_, np.argsort(search.cv_results_["h"])
        h, sdof, std_errors = results["h"][order], results["sdof"][order], None
        if search.criterion_ == "cv":
            score = _deciding_score(results)
            key, name = f"mean_test_{score}", f"held-out {score}"
            if search.n_splits_ > 1:
                folds = fold_scores(results, score)
                # A hard fold lowers every h alike, which says nothing about the choice.
                gaps = folds - folds[:, [search.best_index_]]
                std_errors = gaps.std(axis=0, ddof=1)[order] / np.sqrt(len(folds))
        elif search.criterion_ == "sdof":
            key, name = "sdof", "spectral degrees of freedom"
        else:
            key, name = "variance_gap", "variance gap"
        n_samples = n_samples or getattr(unwrap(search)[0], "n_samples_", None)
        return cls(
            h=h,
            sdof=sdof,
            values=results[key][order],
            std_errors=std_errors,
            best_h=search.best_h_,
            h_range=_h_range(h, sdof, LEAST_DOF, n_samples / LEAST_ROWS_PER_DOF)
            if n_samples
            else None,
            criterion=search.criterion_,
            name=name,
        ).plot(ax, **style)

    def _draw(self, ax: Axes) -> list[Artist]:
        from matplotlib.ticker import LogLocator

        if self.h[0] > 0:
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=self.h[self.h > 0].min(initial=1), linscale=0.5)
        if self.criterion == "sdof":
            ax.set_yscale("log")
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ax.yaxis.set_major_formatter("{x:g}")
            ax.yaxis.set_minor_formatter("")
        if self.criterion == "variance_matching":
            ax.axhline(0, color="0.5", linewidth=0.8)
        self.lines_ = ax.plot(self.h, self.values, "o-", markersize=4)
        if len(self.lines_) > 1:
            for place, line in enumerate(self.lines_):
                line.set_label(f"noisy covariate {place}")
        self.band_ = self.range_ = None
        if self.std_errors is not None:
            ends = self.values - self.std_errors, self.values + self.std_errors
            colour = self.lines_[0].get_color()
            self.band_ = ax.fill_between(
                self.h, *ends, color=colour, alpha=0.18, lw=0, label="± 1 s.e. of the difference"
            )
        if self.h_range is not None:
            self.range_ = ax.axvspan(
                *self.h_range, color="0.92", zorder=0, label="5 ≤ sDOF ≤ n / 5"
            )
        self.best_ = ax.axvline(
            self.best_h, color="C3", linestyle="--", label=f"chosen h = {self.best_h:.3g}"
        )
        self._label_grid(ax)
        label_axes(ax, "h", self.name)
        return [*self.lines_]

    def _label_grid(self, ax: Axes) -> None:
        """Tick the grid: h below with the major ticks, and sDOF above with the minor ones."""
        places, ticks = ax.xaxis.get_transform().transform(self.h), [0]
        labels = np.array([f"{h:.2g}" for h in self.h])
        room = _DIGIT_INCHES * max(5, *map(len, labels)) * ax.figure.dpi
        least_gap = np.ptp(places) * room / ax.bbox.width
        for index, place in enumerate(places):
            if place - places[ticks[-1]] > least_gap:
                ticks.append(index)
        dofs = [f"{dof:.0f}" if 10 <= dof < 1e5 else f"{dof:.2g}" for dof in self.sdof[ticks]]
        ax.xaxis.remove_overlapping_locs = False
        ax.set_xticks(self.h[ticks], labels[ticks])
        ax.set_xticks(self.h[ticks], [f"sDOF\n{dofs[0]}", *dofs[1:]], minor=True)
        ax.tick_params("x", which="minor", top=True, labeltop=True, labelbottom=False)


def _deciding_score(results: dict[str, Any]) -> str:
    return next(
        key.removeprefix("mean_test_")
        for key, values in results.items()
        if key.startswith("mean_test_")
        and np.array_equal(values, results["criterion"], equal_nan=True)
    )


def _h_range(
    h: np.ndarray, sdof: np.ndarray, least: float, most: float
) -> tuple[float, float] | None:
    known = (h > 0) & np.isfinite(sdof) & (sdof > 0)
    h, sdof = h[known], np.minimum.accumulate(sdof[known])
    if not len(h) or most < max(least, sdof[-1]) or sdof[0] < least:
        return None
    low, high = np.exp(np.interp(-np.log([most, least]), -np.log(sdof), np.log(h)))
    return float(h[0] if sdof[0] <= most else low), float(high)

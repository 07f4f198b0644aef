"""Ranking families for one column, by a criterion that ignores units and resists outliers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from skdsmle.core.base import BandwidthPath
from skdsmle.core.parameters import is_auto
from skdsmle.disparity.estimator import DSMinDisparity
from skdsmle.disparity.univariate.model import ColumnModel
from skdsmle.disparity.univariate.screening import Screening
from skdsmle.distributions.families import find_distribution
from skdsmle.inference.table import Table

_ANY_VALUES = ["norm", "logistic", "t", "gumbel_r", "gumbel_l", "genextreme"]
_POSITIVE = ["expon", "gamma", "weibull_min", "lognorm", "fisk", "invgauss"]
_COUNTS = ["poisson", "nbinom"]


@dataclass(frozen=True, repr=False, eq=False)
class DistributionRanking(Table):
    """Families, the best first. It prints as a table, renders in a notebook and has `to_frame`.

    Attributes
    ----------
    names : ndarray of str
    delta_aic : ndarray
        Each family's AIC less the best's. Under 2 is a tie, and over 10 rules a family out.
    weight : ndarray
        Akaike's weights, which add up to 1.
    n_parameters : ndarray of int
    doubted : ndarray
        The share of all the rows that each family would set aside on its own.
    notes : ndarray of str
        Why a family could not be fitted. Its numbers are then NaN.
    kept : ndarray of bool of shape (n_samples,)
        The rows on which all were compared.
    best_estimator : DSMinDisparity
        The first family, fitted.
    """

    names: np.ndarray
    delta_aic: np.ndarray
    weight: np.ndarray
    n_parameters: np.ndarray
    doubted: np.ndarray
    notes: np.ndarray
    kept: np.ndarray
    best_estimator: DSMinDisparity

    def _title(self) -> str:
        return f"Families compared on {self.kept.sum()} of {len(self.kept)} rows"

    def _columns(self) -> dict[str, np.ndarray]:
        columns = {
            "distribution": self.names,
            "delta_aic": self.delta_aic.round(2),
            "weight": self.weight.round(3),
            "n_parameters": self.n_parameters,
            "doubted": self.doubted.round(3),
        }
        return columns | ({"note": self.notes} if any(self.notes) else {})


def compare_distributions(
    X: ArrayLike,
    distributions: str | Sequence[Any] = "auto",
    *,
    sample_weight: ArrayLike | None = None,
    **parameters: Any,
) -> DistributionRanking:
    """Rank families for one column by their AIC, on the rows that are not outliers.

    Each family sets aside the rows against which it has evidence, and pays for them in likelihood.
    The one that then does best says which rows are outliers, and all are compared on the others.

    Parameters
    ----------
    X : array-like of shape (n_samples,) or (n_samples, n_features), or CensoredData
        One column of values, with any columns that describe their censoring.
    distributions : "auto" or list, default="auto"
        Names or `scipy.stats` distributions. "auto" takes the common ones that can hold the values.
    sample_weight : array-like of shape (n_samples,), optional
    **parameters
        Of `DSMinDisparity`, such as `observed_column`.

    Examples
    --------
    >>> x = np.r_[np.random.default_rng(0).lognormal(size=300), 1e6]
    >>> ranking = compare_distributions(x, ["normal", "gamma", "lognorm"])
    >>> ranking.names.tolist(), int(ranking.kept.sum())
    (['lognorm', 'gamma', 'normal'], 300)
    """
    if np.ndim(X) == 1:
        X = X.to_frame() if hasattr(X, "to_frame") else np.ma.asanyarray(X)[:, None]
    # Maximum likelihood sets no row aside, as this disparity does not.
    unscreened: dict[str, Any] = {"disparity": "kullback_leibler", "disparity_parameter": None}
    screening = parameters | (unscreened if parameters.get("h") == 0 else {})

    def screened(distribution: Any, weights: ArrayLike | None, **settings: Any) -> Screening:
        estimator = DSMinDisparity(find_distribution(distribution), **(screening | settings))
        screenings = cast(
            ColumnModel, BandwidthPath(estimator, X, None, weights).prepared
        ).screenings
        if len(screenings) > 1:
            raise ValueError(f"compare_distributions takes one column; X has {len(screenings)}.")
        return screenings[0]

    # Faults of the input, unlike those of one family, are raised here.
    plain = screened("norm", sample_weight, fixed=None)
    candidates = _common(plain) if is_auto(distributions) else list(distributions)
    if (isinstance(distributions, str) and not is_auto(distributions)) or not candidates:
        raise ValueError(f"distributions must be 'auto' or a list; got {distributions!r}.")
    names = [own if isinstance(own, str) else find_distribution(own).name for own in candidates]
    notes, screenings, scores = [""] * len(names), {}, {}
    for place, candidate in enumerate(candidates):
        find_distribution(candidate)
        try:
            own = screened(candidate, sample_weight)
            scores[place] = _penalised(own, own.verdict.score)
            screenings[place] = own
        except ValueError as error:
            notes[place] = str(error)
    if not screenings:
        raise ValueError(f"None of {names} can be fitted. {notes[0]}")

    judge = screenings[max(scores, key=scores.__getitem__)]
    kept = judge.row_weights(judge.verdict.kept)
    criteria, doubted = np.full((2, len(names)), np.nan)
    sizes = np.zeros(len(names), dtype=int)
    for place, own in screenings.items():
        doubted[place] = np.average(~own.verdict.kept, weights=own.rows.weights)
        sizes[place] = len(own.column.family.free)
        if not kept.all():
            weights = judge.weights
            own = screened(
                candidates[place], weights.values * kept, weight_type=weights.weight_type
            )
        criteria[place] = -2 * _penalised(own, own.whole.objective * own.rows.total)
    order = np.argsort(criteria, kind="stable")
    deltas = criteria[order] - criteria[order[0]]
    best = DSMinDisparity(candidates[order[0]], **parameters).fit(X, sample_weight=sample_weight)
    return DistributionRanking(
        np.array(names, dtype=object)[order],
        deltas,
        softmax(np.nan_to_num(-deltas / 2, nan=-np.inf)),
        sizes[order],
        doubted[order],
        np.array(notes, dtype=object)[order],
        kept > 0,
        best,
    )


def _common(plain: Screening) -> list[str]:
    values = plain.column.values
    if values[0] < 0:
        return _ANY_VALUES
    # Times that are censored are whole by rounding, and not counts.
    are_counts = plain.labels is None and not (values % 1).any()
    return _ANY_VALUES + _POSITIVE + _COUNTS * are_counts + ["beta"] * bool(values[-1] < 1)


def _penalised(screening: Screening, log_likelihood: float) -> float:
    """Less the number of parameters. Rounded rows count as densities, as other families' may be."""
    spans, weights = screening.rows.spans, screening.rows.weights
    if screening.labels is None:
        log_likelihood -= weights @ np.log(np.where(spans.is_exact, 1, spans.upper - spans.lower))
    else:
        # A value at an end of the support stands for a span, of which half lies inside.
        low, high = screening.column.family.support
        at_end = ~spans.is_open & ((spans.lower < low) | (spans.upper > high))
        log_likelihood -= weights @ np.log(np.where(at_end, (spans.upper - spans.lower) / 2, 1))
    return log_likelihood - len(screening.column.family.free)

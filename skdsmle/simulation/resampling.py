"""The nonparametric bootstrap."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils import indexable

from skdsmle.core.base import SmoothedEstimator
from skdsmle.core.parameters import RandomState, as_seed, check_number
from skdsmle.core.weights import Weights
from skdsmle.inference import Summary
from skdsmle.inference.summary import check_alpha
from skdsmle.inference.survey import SurveyDesign
from skdsmle.mixture.labels import AnyMixture, named_parameters
from skdsmle.model_selection import BandwidthSearch
from skdsmle.model_selection.pipelines import take_rows, unwrap
from skdsmle.model_selection.protocols import CodedModel, SurveyModel
from skdsmle.simulation.running import run_all
from skdsmle.simulation.statistics import Statistic, estimates_of, innermost
from skdsmle.simulation.trials import UNFINISHED, Outcome, Record, Trial


@dataclass(frozen=True, repr=False, eq=False)
class Resamples:
    """The result of `bootstrap`.

    Attributes
    ----------
    names : list of str
    estimate : ndarray of shape (n_parameters,)
        The statistic on all the rows.
    estimates : ndarray of shape (n_resamples, n_parameters)
        NaN where a fit failed, or lacked the parameter.
    failed, unconverged : ndarray of bool
    errors : dict
        How often each error was raised.
    """

    names: list[str]
    estimate: np.ndarray
    estimates: np.ndarray
    failed: np.ndarray
    unconverged: np.ndarray
    errors: dict[str, int]

    def summary(self, alpha: float = 0.05) -> Summary:
        """Standard errors, percentile intervals, and the p-values at which those exclude zero."""
        check_alpha(alpha)
        missing = np.isnan(self.estimates)
        counts = (~missing).sum(axis=0)
        if counts.min() < 2:
            raise ValueError(
                f"Fewer than two resamples gave {self.names[counts.argmin()]}. "
                f"Errors: {self.errors}"
            )
        centred = np.nan_to_num(self.estimates - np.nanmean(self.estimates, axis=0))
        covariance = centred.T @ centred / np.maximum((1.0 - missing).T @ (1.0 - missing) - 1, 1)
        lower, upper = np.nanquantile(self.estimates, [alpha / 2, 1 - alpha / 2], axis=0)
        beyond = np.minimum((self.estimates <= 0).sum(axis=0), (self.estimates >= 0).sum(axis=0))
        title = (
            f"Bootstrap of {len(missing)} resamples, {self.failed.sum()} failed and "
            f"{self.unconverged.sum()} unconverged"
        )
        if incomplete := (missing.any(axis=1) & ~self.failed).sum():
            title += f", {incomplete} lacking a parameter"
        return Summary(
            names=np.array(self.names, dtype=object),
            estimate=self.estimate,
            std_error=np.sqrt(np.diag(covariance)),
            lower=lower,
            upper=upper,
            p_value=np.minimum(2 * (beyond + 1) / (counts + 1), 1),
            covariance=covariance,
            alpha=alpha,
            title=title,
        )

    def __repr__(self) -> str:
        return f"<Resamples: {len(self.estimates)} of {len(self.names)} parameters; see summary()>"


def bootstrap(
    estimator: BaseEstimator,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    n_resamples: int,
    statistic: Statistic | None = None,
    sample_weight: ArrayLike | None = None,
    n_jobs: int | None = None,
    random_state: RandomState = 0,
    verbose: bool | str = "auto",
) -> Resamples:
    """Refit a clone of the estimator to rows drawn with replacement.

    Mixture labels are aligned to the fit on all the rows. `sample_weight` is read under the
    estimator's `weight_type`, or as "auto". With frequencies, the rows they stand for are drawn;
    with sampling weights, rows are drawn evenly and keep their weights. A regression's clusters
    are drawn whole, within any strata, and its `validation_data` is resampled too. The other
    parameters are those of `replicate`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skdsmle import DSMixture
    >>> result = bootstrap(DSMixture(), load_iris().data[:, :1], n_resamples=50)
    >>> result.names
    ['mean[0, x0]', 'variance[0, x0]']
    """
    check_number(n_resamples, "n_resamples", least=2)
    X, y = indexable(X, y)
    seed, n_rows = as_seed(random_state), np.shape(X)[0]
    weights = Weights.read(sample_weight, n_rows, _weight_type(estimator))
    if not weights.is_sampling and (weights.values % 1).any():
        raise ValueError("To be resampled, frequencies in sample_weight must be whole numbers.")

    trial = Trial(estimator, statistic, alpha=None)
    fitted = trial.fit(seed % 2**31, *_drawn(estimator, X, y, weights, _copies(weights)))
    whole = Record.from_outcomes([Outcome(estimates_of(fitted, statistic, alpha=None))])
    if isinstance(innermost(fitted), AnyMixture):
        trial = replace(trial, reference=named_parameters(innermost(fitted)))
    survey = None
    if isinstance(innermost(fitted), SurveyModel):
        regression, rows = unwrap(fitted, X)
        survey = regression.survey_design(rows)
    first_levels = _first_levels(fitted) if statistic is None else None
    task = partial(_resample, trial, X, y, weights, survey, first_levels)
    record = Record.from_outcomes(run_all(task, seed, n_resamples, n_jobs, verbose, UNFINISHED))
    record.warn_of_failures(type(estimator).__name__)
    columns = dict(zip(record.names, record.estimates.T, strict=True))
    estimates = np.transpose(
        [columns.get(name, np.full(n_resamples, np.nan)) for name in whole.names]
    )
    return Resamples(
        whole.names, whole.estimates[0], estimates, record.failed, record.unconverged, record.errors
    )


def _weight_type(estimator: BaseEstimator) -> str:
    """That of the estimator, or of the one that a pipeline or a search ends in."""
    parameters = estimator.get_params().items()
    settings = [value for name, value in parameters if name.split("__")[-1] == "weight_type"]
    return settings[-1] if settings else "auto"


def _copies(weights: Weights) -> np.ndarray:
    """How many observed rows each row stands for."""
    return (weights.values > 0 if weights.is_sampling else weights.values).astype(np.intp)


def _resample(
    trial: Trial,
    X: Any,
    y: Any,
    weights: Weights,
    survey: SurveyDesign | None,
    first_levels: list[str] | None,
    rng: np.random.Generator,
    seed: int,
) -> Outcome:
    copies = _copies(weights)
    if survey:
        factors = survey.resampled(copies, rng) * weights.values
        data = take_rows(np.flatnonzero(factors), X, y, factors)
    else:
        counts = rng.multinomial(copies.sum(), copies / copies.sum())
        data = _drawn(trial.estimator, X, y, weights, counts)
    studies = {
        name: take_rows(rng.integers(len(study), size=len(study)), study)[0]
        for name, study in trial.estimator.get_params().items()
        if name.split("__")[-1] == "validation_data" and study is not None
    }
    if studies:
        trial = replace(trial, estimator=clone(trial.estimator).set_params(**studies))
    outcome, fitted = trial.attempt(seed, *data)
    if first_levels and fitted is not None and _first_levels(fitted) != first_levels:
        return Outcome(None, error=f"The resample lacks one of the first levels {first_levels}.")
    return outcome


def _first_levels(fitted: BaseEstimator) -> list[str]:
    """Those that a regression codes its text against. Others give its names another meaning."""
    model = innermost(fitted)
    levels = model.fitted_levels() if isinstance(model, CodedModel) else {}
    return [level for own in levels.values() for level in own[:1]]


def _drawn(
    estimator: BaseEstimator, X: Any, y: Any, weights: Weights, counts: np.ndarray
) -> list[Any]:
    """X, y and any weights, with each row taken `counts` times."""
    # Weights in place of copies cost less, and keep a row's copies in one fold of a search.
    if isinstance(estimator, BandwidthSearch) and weights.is_sampling:
        return take_rows(np.flatnonzero(counts), X, y, counts * weights.values)
    if isinstance(estimator, SmoothedEstimator | BandwidthSearch) and not weights.is_sampling:
        return take_rows(np.flatnonzero(counts), X, y, counts)
    rows = np.repeat(np.arange(len(counts)), counts)
    return take_rows(rows, X, y, weights.values if weights.is_sampling else None)

"""The nonparametric bootstrap."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import indexable

from skdsmle.core.base import SmoothedEstimator
from skdsmle.core.parameters import RandomState, as_seed, check_number
from skdsmle.core.weights import check_weights
from skdsmle.inference import Summary
from skdsmle.inference.summary import check_alpha
from skdsmle.mixture.labels import AnyMixture, named_parameters
from skdsmle.model_selection import BandwidthSearch
from skdsmle.model_selection.pipelines import take_rows
from skdsmle.simulation.running import run_all
from skdsmle.simulation.statistics import Statistic, estimates_of, innermost
from skdsmle.simulation.trials import Outcome, Record, Trial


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
    estimator: Any,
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

    Mixture labels are aligned to the fit on all the rows. `sample_weight` holds whole-number
    frequencies, and it is the rows they stand for that are drawn. The other parameters are
    those of `replicate`.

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
    weights = check_weights(sample_weight, n_rows)
    if (weights != weights.round()).any():
        raise ValueError("To be resampled, sample_weight must hold whole-number frequencies.")

    trial = Trial(estimator, statistic, alpha=None)
    fitted = trial.fit(seed % 2**31, *_counted(estimator, X, y, weights))
    whole = Record.from_outcomes([Outcome(estimates_of(fitted, statistic, alpha=None))])
    if isinstance(innermost(fitted), AnyMixture):
        trial = replace(trial, reference=named_parameters(innermost(fitted)))
    task = partial(_resample, trial, X, y, weights)
    record = Record.from_outcomes(run_all(task, seed, n_resamples, n_jobs, verbose))
    record.warn_of_failures(type(estimator).__name__)
    columns = dict(zip(record.names, record.estimates.T, strict=True))
    estimates = np.transpose(
        [columns.get(name, np.full(n_resamples, np.nan)) for name in whole.names]
    )
    return Resamples(
        whole.names, whole.estimates[0], estimates, record.failed, record.unconverged, record.errors
    )


def _resample(
    trial: Trial, X: Any, y: Any, weights: np.ndarray, rng: np.random.Generator, seed: int
) -> Outcome:
    counts = rng.multinomial(int(weights.sum()), weights / weights.sum())
    return trial.attempt(seed, *_counted(trial.estimator, X, y, counts))[0]


def _counted(estimator: Any, X: Any, y: Any, counts: np.ndarray) -> list[Any]:
    """Give our estimators counts, which keep a row's copies in one fold, and others the copies."""
    if isinstance(estimator, SmoothedEstimator | BandwidthSearch):
        return take_rows(np.flatnonzero(counts), X, y, counts)
    return take_rows(np.repeat(np.arange(len(counts)), counts.astype(np.intp)), X, y)

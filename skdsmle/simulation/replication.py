"""Simulation studies: many samples, each given to every estimator."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from skdsmle.core.parameters import RandomState, as_seed, check_number
from skdsmle.core.reporting import warn
from skdsmle.inference.summary import check_alpha
from skdsmle.mixture.labels import AnyMixture, named_parameters
from skdsmle.simulation.performance import Performance
from skdsmle.simulation.running import run_all, run_one
from skdsmle.simulation.statistics import Statistic, innermost
from skdsmle.simulation.trials import UNFINISHED, Outcome, Record, Trial

Sampler = Callable[[np.random.Generator], Any]


@dataclass(frozen=True, repr=False, eq=False)
class Replications:
    """The result of `replicate`. Each attribute but `truth` is a dict by estimator.

    Attributes
    ----------
    estimates : dict of ndarray of shape (n_replications, n_parameters)
        NaN where a fit failed, or lacked the parameter.
    names : dict of list of str
        The parameters.
    failed, unconverged : dict of ndarray of bool
    errors : dict of dict
        How often each error was raised.
    truth : dict
    """

    _records: dict[str, Record]
    truth: dict[str, float]

    def _by_estimator(self, name: str) -> dict[str, Any]:
        return {label: getattr(record, name) for label, record in self._records.items()}

    estimates = property(lambda self: self._by_estimator("estimates"))
    names = property(lambda self: self._by_estimator("names"))
    failed = property(lambda self: self._by_estimator("failed"))
    unconverged = property(lambda self: self._by_estimator("unconverged"))
    errors = property(lambda self: self._by_estimator("errors"))

    def summary(self) -> Performance:
        """Bias, sd, MSE and coverage with their Monte Carlo errors, and the counts of bad fits."""
        return Performance.from_records(self._records, self.truth)

    def __repr__(self) -> str:
        return repr(self.summary())


def replicate(
    estimators: Mapping[str, BaseEstimator],
    sampler: Sampler,
    *,
    n_replications: int,
    truth: Mapping[str, float] | None = None,
    statistic: Statistic | Mapping[str, Statistic] | None = None,
    alpha: float = 0.05,
    n_jobs: int | None = None,
    random_state: RandomState = 0,
    verbose: bool | str = "auto",
) -> Replications:
    """Fit every estimator to each of many samples.

    The results are the same for any `n_jobs` and any joblib backend. After Ctrl-C or the death of
    a worker, the finished replications are returned with a warning, and the others are NaN.

    Parameters
    ----------
    estimators : dict
        Estimators by name: ours, scikit-learn's, pipelines or searches. They are cloned, and
        a `random_state` of None gets a seed for each replication.
    sampler : callable
        Takes a `numpy.random.Generator`, and returns `X` or the tuple `(X, y)`.
    n_replications : int
    truth : dict, optional
        True values by parameter name. Mixture labels are aligned to them; where they name no
        component, to the first replication.
    statistic : callable or dict of callables, optional
        From the fitted estimator to a dict, a `Summary`, a number or an array. An array with one
        entry for each key of `truth` takes those names. The default is the estimates of
        `summary()`, and the same names for scikit-learn's mixture and linear models.
    alpha : float, default=0.05
        Coverage is that of the default statistic's intervals, of level 1 - `alpha`.
    n_jobs : int, optional
    random_state : int, RandomState, Generator or None, default=0
    verbose : bool or "auto", default="auto"
        Whether to show a progress bar. "auto" shows one after three seconds.

    Examples
    --------
    >>> from skdsmle import DSMixture
    >>> study = replicate(
    ...     {"normal": DSMixture()},
    ...     lambda rng: rng.normal(size=(50, 1)),
    ...     n_replications=20,
    ...     truth={"mean[0, x0]": 0, "variance[0, x0]": 1},
    ... )
    >>> study.estimates["normal"].shape
    (20, 2)
    """
    _check_arguments(estimators, sampler, truth, statistic)
    check_number(n_replications, "n_replications")
    check_alpha(alpha)
    seed, truth = (
        as_seed(random_state),
        {name: float(value) for name, value in (truth or {}).items()},
    )
    statistics = (
        statistic if isinstance(statistic, Mapping) else dict.fromkeys(estimators, statistic)
    )
    trials = {
        label: Trial(estimator, statistics.get(label), alpha, truth)
        for label, estimator in estimators.items()
    }
    trials = run_one(partial(_with_references, trials, sampler), seed, 0)
    task, unfinished = partial(_replicate, trials, sampler), [UNFINISHED] * len(trials)
    outcomes = run_all(task, seed, n_replications, n_jobs, verbose, unfinished)

    records = {}
    for label, own in zip(trials, zip(*outcomes, strict=True), strict=True):
        records[label] = Record.from_outcomes(own, list(truth))
        records[label].warn_of_failures(repr(label))
    names = dict.fromkeys(name for record in records.values() for name in record.names)
    if unused := [name for name in truth if name not in names]:
        warn(f"No estimator gave {unused} of truth. They gave {list(names)}.")
    return Replications(records, truth)


def _check_arguments(estimators: object, sampler: object, truth: object, statistic: object) -> None:
    if not isinstance(estimators, Mapping) or not estimators:
        raise ValueError("estimators must be a dict from names to estimators, with at least one.")
    for label, estimator in estimators.items():
        if isinstance(estimator, type) or not hasattr(estimator, "fit"):
            raise ValueError(f"estimators[{label!r}] must be an estimator; got {estimator!r}.")
    if not callable(sampler):
        raise ValueError("sampler must be a function from a Generator to X, or to (X, y).")
    if not isinstance(truth, Mapping | None):
        raise ValueError("truth must be a dict from parameter names to numbers.")
    by_name = isinstance(statistic, Mapping) and set(statistic) <= set(estimators)
    if not (statistic is None or callable(statistic) or by_name):
        raise ValueError(
            f"statistic must be a function, or a dict of them with keys among {list(estimators)}."
        )


def _draw(sampler: Sampler, rng: np.random.Generator) -> tuple[Any, Any]:
    sample = sampler(rng)
    if isinstance(sample, tuple) and len(sample) != 2:
        raise ValueError(f"sampler must return X or (X, y); got a tuple of {len(sample)}.")
    return sample if isinstance(sample, tuple) else (sample, None)


def _replicate(
    trials: dict[str, Trial], sampler: Sampler, rng: np.random.Generator, seed: int
) -> list[Outcome]:
    sample = _draw(sampler, rng)
    # Some estimators overwrite their input, and the next must not see that.
    return [trial.attempt(seed, *deepcopy(sample))[0] for trial in trials.values()]


def _with_references(
    trials: dict[str, Trial], sampler: Sampler, rng: np.random.Generator, seed: int
) -> dict[str, Trial]:
    """Complete each mixture's reference from one sample, so that all are labelled alike."""
    sample, referenced = _draw(sampler, rng), dict(trials)
    known: dict[str, float] = {}
    for label, trial in trials.items():
        parts = [trial.estimator, *trial.estimator.get_params().values()]
        if any(isinstance(part, AnyMixture) for part in parts):
            trial = replace(trial, reference=known | dict(trial.reference))
            fitted = innermost(trial.attempt(seed, *deepcopy(sample))[1])
            own = named_parameters(fitted) if isinstance(fitted, AnyMixture) else {}
            known = own | known
            referenced[label] = replace(trial, reference=own | dict(trials[label].reference))
    return referenced

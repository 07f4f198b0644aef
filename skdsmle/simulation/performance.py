"""How estimators did in a simulation study, with the Monte Carlo error of each figure."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from skdsmle.inference.table import Table
from skdsmle.simulation.trials import Record


@dataclass(frozen=True, repr=False, eq=False)
class Performance(Table):
    """A row for each estimator and parameter. It prints, renders and has `to_frame`.

    Each `*_error` is the Monte Carlo standard error of the figure before it. Figures are over
    the `n_used` fits that gave the parameter, unconverged ones included. Without a true value
    or intervals, those that need them are NaN.
    """

    n_labels = 2

    estimator: np.ndarray
    parameter: np.ndarray
    truth: np.ndarray
    mean: np.ndarray
    bias: np.ndarray
    bias_error: np.ndarray
    sd: np.ndarray
    sd_error: np.ndarray
    mse: np.ndarray
    mse_error: np.ndarray
    coverage: np.ndarray
    coverage_error: np.ndarray
    n_used: np.ndarray
    n_failed: np.ndarray
    n_unconverged: np.ndarray

    @classmethod
    def from_records(cls, records: Mapping[str, Record], truth: Mapping[str, float]) -> Self:
        rows = []
        for label, record in records.items():
            counts = record.failed.sum(), record.unconverged.sum()
            columns = np.array([record.estimates, record.lower, record.upper]).transpose(2, 0, 1)
            # An estimator that never gave a parameter still gets a row for its failures.
            named = dict(zip(record.names, columns, strict=True)) or {"": np.empty((3, 0))}
            for name, column in named.items():
                true = truth.get(name, np.nan)
                rows.append((label, name, true, *_figures(column, true), *counts))
        labels_and_numbers = list(zip(*rows, strict=True))
        labels = [np.fromiter(column, dtype=object) for column in labels_and_numbers[:2]]
        return cls(*labels, *map(np.array, labels_and_numbers[2:]))

    def _title(self) -> str:
        return "Simulation study; each error is a Monte Carlo standard error"

    def _columns(self) -> dict[str, np.ndarray]:
        return {column.name: getattr(self, column.name) for column in fields(self)}


def _figures(column: np.ndarray, truth: float) -> tuple[float, ...]:
    estimates, lower, upper = column[:, ~np.isnan(column[0])]
    count = len(estimates)
    if count < 2:
        mean = estimates[0] if count else np.nan
        return (mean, mean - truth, *[np.nan] * 7, count)
    mean, sd = estimates.mean(), estimates.std(ddof=1)
    # The delta method, which unlike the normal-theory formula allows for heavy tails.
    variance_error = _mean_and_error((estimates - mean) ** 2)[1]
    covers = ((lower <= truth) & (truth <= upper))[~np.isnan(lower + truth)]
    return (
        mean,
        mean - truth,
        sd / np.sqrt(count),
        sd,
        variance_error / (2 * sd) if sd else 0.0,
        *_mean_and_error((estimates - truth) ** 2),
        *_mean_and_error(covers),
        count,
    )


def _mean_and_error(values: np.ndarray) -> tuple[float, float]:
    if len(values) < 2:
        return np.nan, np.nan
    return values.mean(), values.std(ddof=1) / np.sqrt(len(values))

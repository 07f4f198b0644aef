"""Reading the four sources of measurement error, and the columns that they name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np

from skdsmle.core.header import Column, Header
from skdsmle.core.parameters import check_number
from skdsmle.core.reading import read_table

ColumnFinder = Callable[[object, str], int]


@dataclass
class Sources:
    """What the parameters say of each column of X, by position.

    `covariance` is that of the errors of the `absolute` columns.
    """

    names: list[str]
    covariance: np.ndarray | None = None
    absolute: list[int] = field(default_factory=list)
    reliability: dict[int, float] = field(default_factory=dict)
    replicates: dict[str, list[int]] = field(default_factory=dict)
    std_columns: dict[int, int] = field(default_factory=dict)
    roles: dict[int, str] = field(default_factory=dict)
    per_row: set[int] = field(default_factory=set)
    per_row_columns: dict[str, int] = field(default_factory=dict)

    def claim(self, column: int, role: str, *, per_row: bool = False) -> None:
        """Several covariates may share a column of sds; no column may have two other roles."""
        if column in self.roles and not (per_row and column in self.per_row):
            raise ValueError(
                f"Column {self.names[column]!r} is claimed by {self.roles[column]} and by {role}. "
                "Give each noisy column exactly one source of error, and each column one role."
            )
        self.roles[column] = role
        if per_row:
            self.per_row.add(column)

    @property
    def noisy(self) -> list[int]:
        """The noisy columns. Replicates are represented by their first."""
        firsts = [group[0] for group in self.replicates.values()]
        return sorted([*self.absolute, *self.reliability, *self.std_columns, *firsts])

    @property
    def covariates(self) -> list[int]:
        return sorted({*range(len(self.names))} - {*self.roles} | {*self.noisy})


def read_sources(estimator: Any, per_row: Mapping[str, Column]) -> Sources:
    """Read an estimator's error model. `per_row` lists its other columns that are no covariates."""
    header = estimator.fitted_header()
    sources, find = Sources(header.names), partial(header.position, reported=False)
    for argument, column in per_row.items():
        sources.per_row_columns[argument] = find(column, argument)
        sources.claim(sources.per_row_columns[argument], argument, per_row=True)
    for noisy, std in _mapping(estimator.error_std_columns, "error_std_columns", "'x_err'").items():
        position, std_position = find(noisy, "error_std_columns"), find(std, "error_std_columns")
        sources.claim(position, "error_std_columns")
        sources.claim(std_position, "error_std_columns, as an sd", per_row=True)
        sources.std_columns[position] = std_position
    for name, group in _mapping(estimator.replicates, "replicates", "['x1', 'x2']").items():
        if np.ndim(group) != 1 or len(group) < 2:
            raise ValueError(f"replicates[{name!r}] must list two or more columns; got {group!r}.")
        sources.replicates[str(name)] = [find(column, "replicates") for column in group]
        for position in sources.replicates[str(name)]:
            sources.claim(position, f"replicates[{name!r}]")
    # A number or a list speaks of the covariates, so both are read against the same columns.
    covariates = sources.covariates
    if estimator.reliability is not None:
        _read_reliability(sources, estimator.reliability, covariates, find)
    if estimator.error_variance is not None:
        _read_variance(sources, estimator.error_variance, covariates, find)
    if not sources.noisy:
        raise ValueError(
            "No column is noisy. Say which are, with error_variance, reliability, replicates or "
            "error_std_columns: for example, reliability={0: 0.8}."
        )
    return sources


def _mapping(setting: object, argument: str, example: str) -> Mapping:
    if setting is not None and not isinstance(setting, Mapping):
        raise ValueError(f"{argument} must be a dict such as {{'x': {example}}}; got {setting!r}.")
    return setting or {}


def _read_reliability(
    sources: Sources, setting: Any, covariates: Sequence[int], find: ColumnFinder
) -> None:
    for column, share in _by_column(sources, setting, "reliability", covariates, find, 1).items():
        if not 0 < share <= 1:
            raise ValueError(
                f"reliability is Var(X) / Var(W), above 0 and at most 1; got {share!r} for column "
                f"{sources.names[column]!r}."
            )
        sources.claim(column, "reliability")
        sources.reliability[column] = share


def _read_variance(
    sources: Sources, setting: Any, covariates: Sequence[int], find: ColumnFinder
) -> None:
    matrix = None
    if not isinstance(setting, Real | str) and np.ndim(np.asarray(setting, dtype=object)) == 2:
        own = Header.of(setting, np.shape(setting)[1])
        matrix = read_table(own.aligned(setting, "error_variance", square=True), "error_variance")
        _check_covariance(matrix)
        labels, setting = list(getattr(setting, "columns", [])), np.diag(matrix)
        is_noisy = setting > 0
        matrix = matrix[np.ix_(is_noisy, is_noisy)]
        if labels:
            setting = dict(zip(compress(labels, is_noisy), setting[is_noisy], strict=True))
    variances = _by_column(sources, setting, "error_variance", covariates, find, 0)
    for column in variances:
        sources.claim(column, "error_variance")
    sources.absolute = list(variances)
    sources.covariance = np.diag(list(variances.values())) if matrix is None else matrix


def _by_column(
    sources: Sources,
    setting: Any,
    argument: str,
    covariates: Sequence[int],
    find: ColumnFinder,
    exact: float,
) -> dict[int, float]:
    """Read a number, a list or a dict. A column that a dict names is noisy even if `exact`."""
    if hasattr(setting, "items"):
        pairs = [(find(column, argument), value) for column, value in setting.items()]
        if len(dict(pairs)) < len(pairs):
            raise ValueError(f"{argument} names one column twice: {setting!r}.")
    else:
        values = [setting] * len(covariates) if np.ndim(setting) == 0 else list(setting)
        if len(values) not in {len(covariates), len(sources.names)}:
            raise ValueError(
                f"{argument} has {len(values)} entries, and X has n_features={len(sources.names)}. "
                "Give one for each column, or a dict by column."
            )
        columns = range(len(values)) if len(values) == len(sources.names) else covariates
        pairs = [pair for pair in zip(columns, values, strict=True) if pair[1] != exact]
    for column, value in pairs:
        check_number(value, f"{argument} of {sources.names[column]!r}", least=0, integer=False)
    return {column: float(value) for column, value in pairs}


def _check_covariance(matrix: np.ndarray) -> None:
    if matrix.shape[0] == matrix.shape[1]:
        units = np.sqrt(np.abs(np.diag(matrix))) + 1e-150
        correlation = matrix / units / units[:, None]
        symmetric = np.allclose(correlation, correlation.T, atol=1e-6)
        if symmetric and np.linalg.eigvalsh(correlation)[0] > -1e-6:
            return
    raise ValueError("As a matrix, error_variance must be symmetric and positive semi-definite.")

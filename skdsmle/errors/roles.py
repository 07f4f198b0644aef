"""From an estimator's parameters to the role of each column of X, and so to its error model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from numbers import Real
from typing import Any, Protocol

import numpy as np

from skdsmle.core.categories import Levels
from skdsmle.core.header import Column, Header
from skdsmle.core.parameters import check_number
from skdsmle.core.reading import read_table
from skdsmle.errors.model import ErrorModel
from skdsmle.errors.replicates import Replicates
from skdsmle.errors.source import ErrorSource
from skdsmle.errors.stated import (
    Berkson,
    ErrorRatio,
    KnownCovariance,
    Reliability,
    RowSds,
)
from skdsmle.errors.studies import ValidationPlan

MAX_NOISY = 30

ColumnFinder = Callable[[object, str], int]


class HasErrorSources(Protocol):
    error_variance: Any
    reliability: Any
    replicates: Mapping[str, Sequence[Column]] | None
    error_std_columns: Mapping[Column, Column] | None

    def fitted_header(self) -> Header: ...


@dataclass
class _Roles:
    """What the parameters have said so far of each column of X, by position."""

    names: list[str]
    sources: list[ErrorSource] = field(default_factory=list)
    roles: dict[int, str] = field(default_factory=dict)
    per_row: set[int] = field(default_factory=set)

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
    def noisy(self) -> set[int]:
        """The noisy columns. Replicates are represented by their first."""
        return {column for source in self.sources for column in source.columns.tolist()}

    @property
    def covariates(self) -> list[int]:
        return sorted({*range(len(self.names))} - {*self.roles} | self.noisy)


@dataclass(frozen=True)
class RegressionSources:
    """What only a regression can be told of its columns. `table` holds its coded rows."""

    berkson_variance: Any = None
    error_ratio: Mapping[Column, float] | None = None
    validation: ValidationPlan | None = None
    levels: Levels = field(default_factory=dict)
    table: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))


def read_error_model(
    estimator: HasErrorSources, per_row: Mapping[str, int], further: RegressionSources | None = None
) -> ErrorModel:
    """Lay the model out. `per_row` lists the estimator's other columns that are no covariates."""
    header, further = estimator.fitted_header(), further or RegressionSources()
    roles, find = _Roles(header.names), partial(header.position, reported=False)
    for argument, column in per_row.items():
        roles.claim(column, argument, per_row=True)
    plan = further.validation
    for column in plan.references if plan else []:
        roles.claim(column, "reference_columns, as a reference")
    _read_sds(roles, estimator.error_std_columns, find)
    _read_replicates(roles, estimator.replicates, find)
    # A number or a list speaks of the covariates, so all are read against the same columns.
    covariates = roles.covariates
    if estimator.reliability is not None:
        _read_reliability(roles, estimator.reliability, covariates, find)
    for argument, setting, kind in [
        ("error_variance", estimator.error_variance, KnownCovariance),
        ("berkson_variance", further.berkson_variance, Berkson),
    ]:
        if setting is not None:
            _read_variance(roles, setting, argument, kind, covariates, find)
    ratios = _read_ratios(roles, further.error_ratio, covariates, find)
    for column in plan.columns if plan else []:
        roles.claim(column, "reference_columns")
    _check_levels(roles, further.levels, [*plan.columns, *plan.references] if plan else [])

    model = ErrorModel(np.zeros(0), header.names, roles.sources, further.levels)
    origins = np.r_[covariates, [column for column, _ in model.further_dummies]]
    columns = np.r_[covariates, len(header.names) + np.arange(len(model.further_dummies))]
    model = replace(model, columns=columns[np.argsort(origins, kind="stable")].astype(np.intp))
    exact = np.setdiff1d(model.columns, list(roles.roles))
    if ratios:
        roles.sources.append(ErrorRatio(np.array([*ratios]), np.array([*ratios.values()]), exact))
    if plan:
        roles.sources.append(plan.source(further.table, exact, further.levels, model.expanded))
    if not roles.noisy:
        raise ValueError(
            "No column is noisy. Say which are, with error_variance, reliability, replicates or "
            "error_std_columns: for example, reliability={0: 0.8}."
        )
    if len(roles.noisy) > MAX_NOISY:
        raise ValueError(f"{len(roles.noisy)} columns are noisy; the limit is {MAX_NOISY}.")
    return model


def _check_levels(roles: _Roles, levels: Levels, validated: Sequence[int]) -> None:
    for column in sorted({*levels} & {*roles.roles}):
        if column not in validated or len(levels[column]) > 2:
            raise ValueError(
                f"Column {roles.names[column]!r} has the levels {levels[column][:30]}, and "
                f"{roles.roles[column]} needs numbers. Such a column can be exact, or with two "
                "levels misclassified: see reference_columns."
            )


def _read_sds(roles: _Roles, setting: object, find: ColumnFinder) -> None:
    for noisy, std in as_mapping(setting, "error_std_columns", "'x_err'").items():
        column, sd_column = find(noisy, "error_std_columns"), find(std, "error_std_columns")
        roles.claim(column, "error_std_columns")
        roles.claim(sd_column, "error_std_columns, as an sd", per_row=True)
        roles.sources.append(RowSds(np.array([column]), sd_column))


def _read_replicates(roles: _Roles, setting: object, find: ColumnFinder) -> None:
    """Sets of equally many replicates are taken as measured together."""
    by_size: dict[int, dict[str, list[int]]] = {}
    for name, group in as_mapping(setting, "replicates", "['x1', 'x2']").items():
        if np.ndim(group) != 1 or len(group) < 2:
            raise ValueError(f"replicates[{name!r}] must list two or more columns; got {group!r}.")
        columns = [find(column, "replicates") for column in group]
        for column in columns:
            roles.claim(column, f"replicates[{name!r}]")
        by_size.setdefault(len(columns), {})[str(name)] = columns
    roles.sources += map(Replicates.from_groups, by_size.values())


def as_mapping(setting: object, argument: str, example: str) -> Mapping:
    if setting is not None and not isinstance(setting, Mapping):
        raise ValueError(f"{argument} must be a dict such as {{'x': {example}}}; got {setting!r}.")
    return setting or {}


def _read_reliability(
    roles: _Roles, setting: Any, covariates: Sequence[int], find: ColumnFinder
) -> None:
    for column, share in _by_column(roles, setting, "reliability", covariates, find, 1).items():
        if not 0 < share <= 1:
            raise ValueError(
                f"reliability is Var(X) / Var(W), above 0 and at most 1; got {share!r} for column "
                f"{roles.names[column]!r}."
            )
        roles.claim(column, "reliability")
        roles.sources.append(Reliability(np.array([column]), share))


def _read_variance(
    roles: _Roles,
    setting: Any,
    argument: str,
    kind: Callable[[np.ndarray, np.ndarray], ErrorSource],
    covariates: Sequence[int],
    find: ColumnFinder,
) -> None:
    matrix = None
    if not isinstance(setting, Real | str) and np.ndim(np.asarray(setting, dtype=object)) == 2:
        own = Header.of(setting, np.shape(setting)[1])
        matrix = read_table(own.aligned(setting, argument, square=True), argument)
        _check_covariance(matrix, argument)
        labels, setting = list(getattr(setting, "columns", [])), np.diag(matrix)
        is_noisy = setting > 0
        matrix = matrix[np.ix_(is_noisy, is_noisy)]
        if labels:
            setting = dict(zip(compress(labels, is_noisy), setting[is_noisy], strict=True))
    variances = _by_column(roles, setting, argument, covariates, find, 0)
    for column in variances:
        roles.claim(column, argument)
    if variances:
        covariance = np.diag(list(variances.values())) if matrix is None else matrix
        roles.sources.append(kind(np.array(list(variances)), covariance))


def _read_ratios(
    roles: _Roles, setting: Any, covariates: Sequence[int], find: ColumnFinder
) -> dict[int, float]:
    if setting is None:
        return {}
    ratios = _by_column(roles, setting, "error_ratio", covariates, find, np.inf)
    for column, ratio in ratios.items():
        if not ratio:
            raise ValueError(f"error_ratio of {roles.names[column]!r} must be positive.")
        roles.claim(column, "error_ratio")
    return ratios


def _by_column(
    roles: _Roles,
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
        if len(values) not in {len(covariates), len(roles.names)}:
            raise ValueError(
                f"{argument} has {len(values)} entries, and X has n_features={len(roles.names)}. "
                "Give one for each column, or a dict by column."
            )
        columns = range(len(values)) if len(values) == len(roles.names) else covariates
        pairs = [pair for pair in zip(columns, values, strict=True) if pair[1] != exact]
    for column, value in pairs:
        check_number(value, f"{argument} of {roles.names[column]!r}", least=0, integer=False)
    return {column: float(value) for column, value in pairs}


def _check_covariance(matrix: np.ndarray, argument: str) -> None:
    if matrix.shape[0] == matrix.shape[1]:
        units = np.sqrt(np.abs(np.diag(matrix))) + 1e-150
        correlation = matrix / units / units[:, None]
        symmetric = np.allclose(correlation, correlation.T, atol=1e-6)
        if symmetric and np.linalg.eigvalsh(correlation)[0] > -1e-6:
            return
    raise ValueError(f"As a matrix, {argument} must be symmetric and positive semi-definite.")

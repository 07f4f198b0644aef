"""A column's likelihood fits, to all its rows and to those kept. None of them depends on h."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from skdsmle.core.weights import Weights
from skdsmle.disparity.evidence import Verdict, keep_all, weigh_evidence
from skdsmle.disparity.options import FitOptions
from skdsmle.disparity.univariate.column import Column
from skdsmle.disparity.univariate.grouping import grouped
from skdsmle.disparity.univariate.likelihood import Likelihood
from skdsmle.disparity.univariate.starts import Starts
from skdsmle.distributions.spans import Spans
from skdsmle.solvers.newton import Peak
from skdsmle.solvers.solution import Solution


@dataclass(frozen=True)
class Screening:
    """`values` and `weights` are in the user's order. Censored rows have `labels`, their groups."""

    column: Column
    rows: Likelihood
    values: np.ndarray
    weights: Weights
    options: FitOptions
    labels: np.ndarray | None = None

    @classmethod
    def of(cls, column: Column, values: np.ndarray, weights: Weights, options: FitOptions) -> Self:
        means, counts = column.groups
        rows = Likelihood.of(column, column.spans(means, rounded=True), counts, blurs_ends=True)
        return cls(column, rows, values, weights, options)

    @classmethod
    def censored(cls, column: Column, spans: Spans, weights: Weights, options: FitOptions) -> Self:
        groups, counts, labels = grouped(spans, weights.values, column)
        exact = column.spans(groups.values, rounded=False)
        ends = np.where(groups.is_exact, [exact.lower, exact.upper], [groups.lower, groups.upper])
        groups = Spans(ends[0], ends[1], groups.entry)
        rows = Likelihood.of(column, groups, counts, blurs_ends=True)
        return cls(column, rows, spans.values, weights, options, labels)

    @cached_property
    def plain(self) -> Self:
        """The same with the likelihood of the values just as they stand, which h = 0 maximises."""
        rows, column = replace(self.rows, blurs_ends=False), self.column
        if self.labels is None:
            spans = column.spans(column.groups[0], rounded=False)
            rows = Likelihood.of(column, spans, rows.weights, blurs_ends=False)
        return replace(self, rows=rows)

    @cached_property
    def starts(self) -> Starts:
        return Starts(self.column, self.rows)

    @cached_property
    def whole(self) -> Solution[Peak]:
        """Maximum likelihood on all the rows."""
        return self.polished(self.rows, *self.starts.whole)

    @cached_property
    def verdict(self) -> Verdict[Peak]:
        whole = keep_all(self.rows, self.whole.estimate, self.whole.objective * self.rows.total)
        if not self.options.disparity.is_robust:
            return whole
        return weigh_evidence(self.rows, whole, [*self.starts.robust, whole.fit])

    @cached_property
    def trimmed(self) -> Solution[Peak]:
        """Maximum likelihood on the rows that are kept."""
        if self.verdict.kept.all():
            return self.whole
        # With three parameters or more, the verdict's own fit may sit on a lesser peak.
        others = [*self.starts.robust[:1], *self.starts.whole] * (len(self.column.family.free) > 2)
        return self.polished(self.rows[self.verdict.kept], self.verdict.fit, *others)

    def polished(self, rows: Likelihood, *starts: Peak) -> Solution[Peak]:
        best = rows.roughly(*starts).estimate if len(starts) > 1 else starts[0]
        return rows.maximise([best], self.options.tol, self.options.max_iter)

    @property
    def groups(self) -> np.ndarray:
        """The group of each of the user's rows."""
        return self.column.locate(self.values) if self.labels is None else self.labels

    def row_weights(self, kept: np.ndarray) -> np.ndarray:
        """1 for each of the user's rows whose group is `kept`, and else 0."""
        if kept.all():
            return np.ones(len(self.values))
        if self.labels is not None:
            return kept[self.labels].astype(np.float64)
        firsts = np.r_[-np.inf, self.column.values[self.column.group_starts[1:]], np.inf]
        low, high = firsts[np.flatnonzero(kept)[[0, -1]] + [0, 1]]
        return ((self.values >= low) & (self.values < high)).astype(np.float64)

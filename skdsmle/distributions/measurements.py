"""Points that have gaps or noise, and what Gaussian components say of their true values.

A mixture here is a plain list of components. Arrays run over components, columns and points, in
that order.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skdsmle.core.stacks import congruent, invert, of_rows, times
from skdsmle.distributions.gaussians import Gaussians
from skdsmle.distributions.noisy import Marginal
from skdsmle.distributions.normal import normal_log_density


@dataclass(frozen=True)
class _EqualGaps:
    """The `points` that have one number of gaps.

    Each column of `patterns` lists some gaps, and `owners` says which each point has. Points with
    one pattern are adjacent, from its entry in `starts` on.
    """

    points: np.ndarray
    patterns: np.ndarray
    owners: np.ndarray
    starts: np.ndarray


@dataclass(frozen=True)
class Measurements:
    """Points as columns. Where they are not `observed`, they hold any finite number.

    `errors` has the error covariance of the `noisy` columns: a matrix for each point on its last
    axis, or one for all.
    """

    points: np.ndarray
    observed: np.ndarray
    noisy: np.ndarray
    errors: np.ndarray

    @classmethod
    def exact(cls, X: np.ndarray) -> "Measurements":
        """Rows that have no noise, and NaN for their gaps."""
        observed = np.ascontiguousarray(~np.isnan(X).T)
        points = np.ascontiguousarray(np.where(observed, X.T, 0.0), dtype=np.float64)
        return cls(points, observed, np.zeros(0, dtype=np.intp), np.zeros((0, 0, 1)))

    def __len__(self) -> int:
        return self.points.shape[1]

    def __getitem__(self, index: np.ndarray | slice) -> "Measurements":
        points, observed, errors = (
            np.ascontiguousarray(values)
            for values in [
                self.points[:, index],
                self.observed[:, index],
                of_rows(self.errors, index),
            ]
        )
        return Measurements(points, observed, self.noisy, errors)

    def marginal(self, columns: np.ndarray) -> "Measurements":
        """The measurements of some columns, which are in increasing order."""
        stays = np.isin(self.noisy, columns)
        noisy, errors = np.searchsorted(columns, self.noisy[stays]), self.errors[stays][:, stays]
        return Measurements(self.points[columns], self.observed[columns], noisy, errors)

    def in_units(self, units: np.ndarray) -> "Measurements":
        errors = congruent(self.errors, np.diag(1 / units[self.noisy]))
        return replace(self, points=self.points / units[:, None], errors=errors)

    @cached_property
    def error_variances(self) -> np.ndarray:
        """For every column, and for each point or for all."""
        variances = np.zeros((len(self.points), self.errors.shape[-1]))
        variances[self.noisy] = np.diagonal(self.errors).T
        return variances

    @cached_property
    def n_observed(self) -> np.ndarray:
        return self.observed.sum(axis=0)

    @cached_property
    def by_pattern(self) -> np.ndarray:
        """An order of the points: by their number of gaps, and then by where those are."""
        return np.lexsort([*np.packbits(self.observed, axis=0), -self.n_observed])

    def posterior(self, gaussians: Gaussians) -> "Posterior":
        """By the cheapest arithmetic that serves."""
        if gaussians.algebra.diagonal and self._is_uncorrelated:
            return _Independent(gaussians, self)
        return (_Noisy if len(self.noisy) else _Exact)(gaussians, self)

    def width(self, *, diagonal: bool) -> int:
        """The numbers that a posterior holds for each component and point."""
        n_columns = len(self.points)
        if diagonal and self._is_uncorrelated:
            return n_columns
        if len(self.noisy):
            return n_columns**2
        return n_columns + int(np.mean((n_columns - self.n_observed) ** 2))

    @cached_property
    def _is_uncorrelated(self) -> bool:
        return not self.errors[~np.eye(len(self.noisy), dtype=bool)].any()

    @cached_property
    def _groups(self) -> list[_EqualGaps]:
        groups, counts = [], len(self.points) - self.n_observed[self.by_pattern]
        for count in np.unique(counts[counts > 0]):
            points = self.by_pattern[counts == count]
            gaps = np.nonzero(~self.observed[:, points].T)[1].reshape(-1, count)
            is_first = np.r_[True, (gaps[1:] != gaps[:-1]).any(axis=1)]
            owners = np.cumsum(is_first) - 1
            groups.append(_EqualGaps(points, gaps[is_first].T, owners, np.flatnonzero(is_first)))
        return groups


class Posterior(ABC):
    """The distribution of each point's true value, given the component that it came from.

    `log_terms` are the logs of the weighted densities of what was observed, and `squares` the
    squared distances in them. `shifts` lead from the components' means to the expected values.
    """

    log_terms: np.ndarray
    squares: np.ndarray
    shifts: np.ndarray

    @abstractmethod
    def variances(self) -> np.ndarray:
        """The variance about each expected value."""

    @abstractmethod
    def summed_covariances(self, weights: np.ndarray) -> np.ndarray:
        """Each component's weighted sum of the covariances, stored as its own is."""


class _Independent(Posterior):
    """Diagonal components under uncorrelated errors, where each column stands alone."""

    def __init__(self, gaussians: Gaussians, measured: Measurements) -> None:
        self._own = gaussians.mixture.covariances[..., None]
        totals = self._own + measured.error_variances
        deviations = gaussians.deviations(measured.points)
        precisions = measured.observed / totals
        self._gains = self._own * precisions
        self.shifts = self._gains * deviations
        self.squares = np.einsum("kai,kai->ki", deviations * precisions, deviations)
        log_determinants = (np.log(totals) * measured.observed).sum(axis=1)
        self.log_terms = normal_log_density(self.squares, log_determinants, measured.n_observed)
        self.log_terms += np.log(gaussians.mixture.weights)[:, None]

    def variances(self) -> np.ndarray:
        return self._own * np.maximum(1 - self._gains, 0)

    def summed_covariances(self, weights: np.ndarray) -> np.ndarray:
        return np.vecdot(self.variances(), weights[:, None])


class _Noisy(Posterior):
    """Any components under any errors, which takes the inverse of a matrix for each point."""

    def __init__(self, gaussians: Gaussians, measured: Measurements) -> None:
        mixture, n_columns = gaussians.mixture, len(measured.points)
        noise = np.zeros((n_columns, n_columns, measured.errors.shape[-1]))
        noise[np.ix_(measured.noisy, measured.noisy)] = measured.errors
        observed = None if measured.observed.all() else measured.observed
        marginal = Marginal.of(mixture, measured.points, noise, observed)
        self._algebra, self._own = gaussians.algebra, mixture.matrices
        self._precisions, scores = marginal.precisions, marginal.mean_scores.swapaxes(0, 1)
        self.log_terms, self.shifts = marginal.log_terms, self._own @ scores
        self.squares = np.einsum("kai,kai->ki", scores, gaussians.deviations(measured.points))

    def variances(self) -> np.ndarray:
        own = self._own
        explained = np.einsum("kac,kbc,abki->kci", own, own, self._precisions, optimize=True)
        variances = np.maximum(np.diagonal(own, axis1=1, axis2=2)[..., None] - explained, 0)
        return np.broadcast_to(variances, self.shifts.shape)

    def summed_covariances(self, weights: np.ndarray) -> np.ndarray:
        own, totals = self._own, weights.sum(axis=1, keepdims=True)
        precisions = np.vecdot(
            self._precisions, weights if self._precisions.shape[-1] > 1 else totals
        )
        sums = totals[..., None] * own - own @ precisions.T @ own
        return (
            np.diagonal(sums, axis1=1, axis2=2) if self._algebra.diagonal else (sums + sums.mT) / 2
        )


class _Exact(Posterior):
    """Full components with gaps and no noise.

    The covariance of the gaps is the inverse of their block of the precision matrix. That block is
    small, and is inverted once for each pattern.
    """

    def __init__(self, gaussians: Gaussians, measured: Measurements) -> None:
        precisions = gaussians.precisions
        self.shifts = gaussians.deviations(measured.points)
        self.shifts *= measured.observed
        slopes = precisions @ self.shifts
        log_peaks = np.repeat(gaussians.log_peaks[:, None], len(measured), axis=1)
        self._parts = []
        for group in measured._groups:
            patterns, cells = group.patterns, (group.patterns[:, group.owners], group.points)
            blocks = np.moveaxis(precisions[:, patterns[:, None], patterns], 0, 2)
            covariances, log_determinants = invert(blocks)
            own = covariances.take(group.owners, axis=-1)
            self.shifts[:, *cells] = -times(own, slopes[:, *cells].swapaxes(0, 1)).swapaxes(0, 1)
            gap_peaks = normal_log_density(0.0, -log_determinants, len(patterns))
            log_peaks[:, group.points] -= gap_peaks[:, group.owners]
            self._parts.append((group, covariances))
        whitened = np.matmul(gaussians.whiteners, self.shifts, out=slopes)
        self.squares = np.einsum("kai,kai->ki", whitened, whitened)
        self.log_terms = log_peaks - self.squares / 2

    def variances(self) -> np.ndarray:
        variances = np.zeros_like(self.shifts)
        for group, covariances in self._parts:
            own = np.diagonal(covariances).swapaxes(1, 2)[..., group.owners]
            variances[:, group.patterns[:, group.owners], group.points] = own
        return variances

    def summed_covariances(self, weights: np.ndarray) -> np.ndarray:
        count, n_columns = self.shifts.shape[:2]
        sums, firsts = np.zeros(count * n_columns**2), n_columns**2 * np.arange(count)[:, None]
        for group, covariances in self._parts:
            totals = np.add.reduceat(weights[:, group.points], group.starts, axis=1)
            cells = (n_columns * group.patterns[:, None] + group.patterns)[:, :, None] + firsts
            sums += np.bincount(cells.ravel(), (covariances * totals).ravel(), len(sums))
        return sums.reshape(count, n_columns, n_columns)

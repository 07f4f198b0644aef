"""High-breakdown starts for a normal: concentration steps from a few half-samples."""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtri, gammainc, gammaincinv

from skdsmle.core.floats import TINY
from skdsmle.core.rows import Rows, systematic_sample

CLEAN_SHARE = 0.9  # a start that describes fewer of the rows shows outliers beyond doubt
ROWS_PER_COLUMN = 10  # with fewer, neither a density nor the outliers' direction can be judged
FAR = 3.5  # sds along that direction, past which a row is taken for one of them

# The sample.
_SAMPLE_SIZE = 1500
_SAMPLE_PER_COLUMN = 30  # if that is more
_ROWS_FOR_COVARIANCES = 3  # for each column; half of fewer would be close to singular
_UNIT_QUANTILE = 0.6  # of the absolute deviations, a little over half in case half are tied
_FARTHEST = 1e3  # units, to which rows are drawn in, so that a covariance keeps its digits
_RIDGE = 1e-12  # keeps a subset of tied rows positive definite
_LEAST_FACTOR = 1e-6  # by which such a subset is widened

# Finding subsets.
_N_AXES = 2  # of the longest; with one, 40% of the rows in a cluster are often missed
_SKEWNESS_STEPS = 5  # of the power iteration for the most skewed direction
_CONCENTRATION_STEPS = 3
_REWEIGHTING_STEPS = 4
_KEPT = 0.99  # the share of a normal that a reweighting step keeps
_FIRST_KEPT = 0.95  # outliers still inflate the first factors, which makes that step lenient enough
_SELECTION = 3  # a subset chosen for being narrow is more so by this many times columns over rows

# Comparing them.
_REPEAT = 0.01  # the share of the rows in which subsets may differ and be followed as one
_ALIKE = 0.05  # and in the end be offered as one start
_MISFIT = 0.1  # how much further from the chi distribution than the best a subset may be
_N_STARTS = 3


@dataclass(frozen=True)
class Starts:
    """Means and covariances, with the best first and the classical estimate last.

    `share` is the part of the rows that the best one describes. The others lie, on average,
    along `direction` from it, if there are many.
    """

    means: np.ndarray
    covariances: np.ndarray
    share: float
    direction: np.ndarray

    def classical(self) -> "Starts":
        """The start for a disparity that doubts no row."""
        return Starts(self.means[-1:], self.covariances[-1:], 1.0, 0 * self.direction)


def normal_starts(rows: Rows, kept: np.ndarray, rounding: np.ndarray) -> Starts:
    """Find the narrowest normal that describes half the rows or more, on the `kept` columns."""
    n_columns = len(kept)
    size = int(min(max(_SAMPLE_SIZE, _SAMPLE_PER_COLUMN * n_columns), round(rows.total)))
    picks, counts = systematic_sample(rows.cumulative, size)
    points = rows.X[np.repeat(rows.index[picks], counts.astype(np.intp))].T[kept]
    for column in np.flatnonzero(rounding):
        # Without noise of the size of the rounding, a half-sample could be all ties.
        noise = np.random.default_rng(column).standard_normal(size)
        points[column] += np.sqrt(rounding[column]) * noise
    # Under very uneven weights the picks may all be one row, so the fallback looks at every row.
    centre, units = standardise(points, (rows.high - rows.low)[kept, None])
    search = _Concentration.of(points)
    members = search.concentrated(_CONCENTRATION_STEPS)
    factors = np.median(search.distances(members), axis=1) / (2 * gammaincinv(n_columns / 2, 0.5))
    factors = np.maximum(factors, _LEAST_FACTOR)
    for step in range(_REWEIGHTING_STEPS):
        members, factors = search.reweighted(members, factors, lenient=step > 0)
        distinct = _distinct(members, _REPEAT)
        members, factors = members[distinct], factors[distinct]
    order = search.ranked(members, factors)

    members, factors = (
        np.r_[members[order], np.ones((1, size), dtype=bool)],
        np.r_[factors[order], 1],
    )
    means, covariances = search.moments(members)
    share = min(members[0].mean() / _KEPT, 1.0)
    direction = (means[-1] - means[0]) * (
        share < CLEAN_SHARE and size > ROWS_PER_COLUMN * n_columns
    )
    covariances *= factors[:, None, None] * units * units.T
    return Starts(centre.T + means * units.T, covariances, share, direction * units[:, 0])


def standardise(points: np.ndarray, spans: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Centre and scale `points` in place. `spans` are the units of columns that are mostly tied."""
    centre = row_quantiles(points, 0.5)
    points -= centre
    units = row_quantiles(np.abs(points), _UNIT_QUANTILE)
    units = np.where(units > 0, units, spans + TINY)
    points /= units
    points /= np.maximum(np.abs(points).max(axis=0) / _FARTHEST, 1)
    return centre, units


def row_quantiles(values: np.ndarray, level: float) -> np.ndarray:
    """As a column. For thousands of values, sorting is several times faster than `np.quantile`."""
    place, share = divmod(level * (values.shape[1] - 1), 1)
    ends = np.sort(values, axis=1)[:, int(place) : int(place) + 2]
    return ends[:, :1] + share * (ends[:, -1:] - ends[:, :1])


def half_samples(points: np.ndarray, n_steps: int) -> np.ndarray:
    """Halves of standardised points, as rows of a mask, of which some should hold no outlier."""
    return _Concentration.of(points).concentrated(n_steps)


@dataclass(frozen=True)
class _Concentration:
    """Subsets of standardised points, as rows of a mask. Few rows allow only variances."""

    points: np.ndarray
    diagonal: bool

    @classmethod
    def of(cls, points: np.ndarray) -> "_Concentration":
        return cls(points, diagonal=points.shape[1] < _ROWS_FOR_COVARIANCES * len(points))

    @property
    def half(self) -> int:
        n_columns, size = self.points.shape
        return min((size + (0 if self.diagonal else n_columns) + 1) // 2, size - 1)

    def halves(self) -> np.ndarray:
        """The innermost half, and each end along the longest axes and the most skewed."""
        centred = self.points - self.points.mean(axis=1, keepdims=True)
        variances, axes = np.linalg.eigh(centred @ centred.T / centred.shape[1])
        components = axes.T @ centred
        ends = list(components[-_N_AXES:])
        if len(components) > 1 and not self.diagonal:
            whitened = components / np.sqrt(np.maximum(variances, _RIDGE * variances[-1]))[:, None]
            squares = (whitened**2).sum(axis=0)
            for _ in range(_SKEWNESS_STEPS):
                along = (whitened @ squares) @ whitened
                squares = along**2 / (np.mean(along**2) + TINY)
            ends.append(along)
        stacked = np.array([(self.points**2).sum(axis=0), *ends, *np.negative(ends)])
        return stacked <= np.partition(stacked, self.half, axis=1)[:, [self.half]]

    def concentrated(self, n_steps: int) -> np.ndarray:
        members = self.halves()
        for _ in range(n_steps):
            distances = self.distances(members)
            members = distances <= np.partition(distances, self.half, axis=1)[:, [self.half]]
        return members

    def moments(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._moments(members)[:2]

    def _moments(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        shares = members / members.sum(axis=1, keepdims=True)
        means = shares @ self.points.T
        deviations = self.points - means[..., None]
        covariances = (deviations * shares[:, None]) @ deviations.mT
        identity = np.eye(len(self.points))
        ridge = _RIDGE * identity * (1 + covariances)
        return means, covariances * (identity if self.diagonal else 1) + ridge, deviations

    def _whitened(self, members: np.ndarray) -> np.ndarray:
        _, covariances, deviations = self._moments(members)
        whiteners = np.linalg.inv(np.linalg.cholesky(covariances))
        return whiteners * deviations if len(self.points) == 1 else whiteners @ deviations

    def distances(self, members: np.ndarray) -> np.ndarray:
        whitened = self._whitened(members)
        return np.einsum("bij,bij->bj", whitened, whitened)

    def reweighted(
        self, members: np.ndarray, factors: np.ndarray, *, lenient: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Keep the rows that each subset's normal, widened by its factor, would predict."""
        n_columns = len(self.points)
        whitened = self._whitened(members) / np.sqrt(factors)[:, None, None]
        distances = np.einsum("bij,bij->bj", whitened, whitened)
        # A row outside the subset has Hotelling's distribution, which is wider than the chi-square.
        counts, used = members.sum(axis=1, keepdims=True), 1 if self.diagonal else n_columns
        spare = np.maximum(counts - used, 1)
        limits = (
            n_columns
            * (counts + 1)
            / spare
            * fdtri(n_columns, spare, _KEPT if lenient else _FIRST_KEPT)
        )
        limits *= 1 + _SELECTION * lenient * (used + 1) / counts
        outside = distances > np.maximum(
            limits, np.partition(distances, self.half, axis=1)[:, [self.half]]
        )
        # In many columns a distance hides outliers that their common direction shows.
        bounded = whitened / np.sqrt(distances + 1)[:, None]
        directions = np.einsum("bij,bj->bi", bounded, outside | ~members)
        along = np.einsum("bi,bij->bj", directions, whitened)
        reach = FAR * ((counts + _SELECTION * used) / spare if lenient else 1)
        far = along > reach * np.linalg.norm(directions, axis=1, keepdims=True)
        outside |= far & ((far | outside).mean(axis=1, keepdims=True) < 0.5)
        retained = gammainc(n_columns / 2 + 1, limits[:, 0] / 2) / gammainc(
            n_columns / 2, limits[:, 0] / 2
        )
        return ~outside, 1 / retained

    def ranked(self, members: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """The distinct subsets whose distances follow the chi distribution best, narrowest first.

        The determinant alone would fall for a point mass with a few rows beside it.
        """
        distinct = _distinct(members, _ALIKE)
        if len(distinct) == 1:
            return distinct
        members, factors, n_columns = members[distinct], factors[distinct], len(self.points)
        misfits = np.empty(len(members))
        for place, (own, distances) in enumerate(
            zip(members, self.distances(members), strict=True)
        ):
            levels = gammainc(n_columns / 2, np.sort(distances[own]) / factors[place] / 2)
            misfits[place] = np.abs(levels - (np.arange(len(levels)) + 0.5) / len(levels)).max()
        volumes = np.linalg.slogdet(self.moments(members)[1] * factors[:, None, None]).logabsdet
        plausible = np.flatnonzero(misfits <= misfits.min() + _MISFIT + 1 / np.sqrt(self.half))
        return distinct[plausible[np.argsort(volumes[plausible], kind="stable")][:_N_STARTS]]


def _distinct(members: np.ndarray, share: float) -> np.ndarray:
    """The subsets that differ from every earlier one in more than `share` of the rows."""
    signs = 2.0 * members - 1
    alike = signs @ signs.T >= (1 - 2 * share) * members.shape[1]
    return np.flatnonzero(~np.tril(alike, -1).any(axis=1))

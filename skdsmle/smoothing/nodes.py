"""Weighted nodes that stand for the smoothed data, in the kernel's whitened coordinates."""

from dataclasses import dataclass, replace

import numpy as np

from skdsmle.core.rows import systematic_sample
from skdsmle.smoothing import grid

INTEGRATIONS = ("auto", "grid", "sigma_points", "monte_carlo", "laplace")
MAX_GRID_NODES = 10**7

# Which rule.
_CHEAP = 16_000  # so few nodes that a better rule costs little
_GRID_COLUMNS = 2  # in more, the grid outnumbers the rows
_GRID_NODES_PER_ROW = 3  # what sigma points cost in one column
_NARROW = 0.1  # a kernel size under which sigma points are as good as the grid
_CHEAP_IF_NARROW = 4000

# How many pairs of draws. One adds about kernel_size^2 to the relative variance of a covariance.
_ADDED_VARIANCE = 0.1  # what is accepted of that
_MOST_NEEDED_PAIRS = 8
_MOST_SPARE_PAIRS = 64  # where rows are so few that more pairs are cheap
_CHEAP_COLUMNS = 20  # past these, a node's cost grows as their square

# Offsets are drawn once, and reused in turn along the rows.
_POOL = 2**14
_POOL_BUDGET = 2**20  # numbers
_N_ROTATIONS = 64  # of the sigma points' axes
_DRAWS_TO_WHITEN = 8  # for each column; whitening fewer would distort them

# A frequent row is split until no copy outweighs an equal share among so many centres.
_LEAST_CENTRES = 512
_HEAVY = 4  # or until it has this many times the mean weight, if that is less

# Thinning.
_FAR = 6  # kernel sds past the sample's range and half as much again
_FAR_SHARE = 4  # far centres may add one part in so many to the sample


@dataclass(frozen=True)
class Nodes:
    """Each centre plus each of its offsets. Points are columns, and the weights sum to 1.

    `offsets` has shape (columns, offsets per centre, pool): centre i takes entry i modulo the
    pool's size, so nodes exist only a block at a time. `shares` splits a centre's weight.
    """

    centres: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray | None = None
    shares: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.weights) * (1 if self.shares is None else len(self.shares))

    @property
    def work(self) -> int:
        """The number of plain nodes that cost as much to evaluate."""
        return len(self)

    def spans(self, size: int) -> list[slice]:
        """Cut the centres into blocks of about `size` nodes, none crossing the pool's end."""
        n_centres = len(self.weights)
        pool = n_centres if self.offsets is None else self.offsets.shape[2]
        step = -(-size * n_centres // len(self))
        return [
            slice(start, min(start + step, first + pool, n_centres))
            for first in range(0, n_centres, pool)
            for start in range(first, min(first + pool, n_centres), step)
        ]

    def block(self, span: slice) -> tuple[np.ndarray, np.ndarray]:
        """The points and weights of the nodes of one span."""
        centres, weights = self.centres[:, span], self.weights[span]
        if self.offsets is None or self.shares is None:
            return centres, weights
        start = span.start % self.offsets.shape[2]
        points = centres[:, None] + self.offsets[:, :, start : start + len(weights)]
        return points.reshape(len(points), -1), np.outer(self.shares, weights).ravel()

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """All points and weights at once."""
        points, weights = zip(*map(self.block, self.spans(len(self))), strict=True)
        return np.hstack(points), np.hstack(weights)

    def owners(self) -> np.ndarray:
        """The centre of each node, in the order of `arrays`."""
        copies = len(self) // len(self.weights)
        spans = self.spans(len(self))
        return np.hstack([np.tile(np.arange(span.start, span.stop), copies) for span in spans])

    def thinned(self, size: int, rng: np.random.Generator) -> "Nodes":
        """Return about `size` nodes for the same smoothed data. Outlying centres stay."""
        if len(self) <= size:
            return self
        kept = self
        if len(self.weights) > size:
            kept = self.taken(*_sample_with_outliers(self.centres, self.weights, size))
        if self.offsets is None:
            return kept
        n_draws = max(size // len(kept.weights) // 2 * 2, 1)
        drawn = monte_carlo_nodes(kept.centres, kept.weights, n_draws, rng)
        return replace(kept, offsets=drawn.offsets, shares=drawn.shares)

    def taken(self, picks: np.ndarray, weights: np.ndarray) -> "Nodes":
        """Some of the centres, with new weights."""
        return replace(self, centres=self.centres.take(picks, axis=1), weights=weights)

    def flattened(self) -> "Nodes":
        """The same nodes, each as a centre with no offsets."""
        return Nodes(*self.arrays())


def make_nodes(
    points: np.ndarray,
    frequencies: np.ndarray,
    kernel_size: float,
    rng: np.random.Generator,
    integration: str = "auto",
    n_draws: int | None = None,
) -> Nodes:
    """Turn whitened rows into nodes. The Laplace objective takes the rows themselves.

    `kernel_size`, relative to the data's local covariance, sets the automatic number of draws.
    """
    n_columns = len(points)
    total = frequencies.sum()
    if integration == "laplace":
        return Nodes(points, frequencies / total)
    if integration == "grid" and n_columns > grid.MAX_COLUMNS:
        raise ValueError(
            f"integration='grid' serves at most {grid.MAX_COLUMNS} columns, and X has "
            f"{n_columns}. Use 'auto'."
        )
    variance = 1.0
    if integration == "grid" or (integration == "auto" and n_columns <= _GRID_COLUMNS):
        points, frequencies, lost = grid.bin_points(points, frequencies)
        variance += lost
        size = grid.grid_size(points)
        if integration == "grid" and size > MAX_GRID_NODES:
            raise ValueError(
                f"The grid would have about {size:,} nodes; the limit is {MAX_GRID_NODES:,}. "
                "Raise h, or use integration='auto'."
            )
        cheap = _CHEAP if kernel_size > _NARROW else _CHEAP_IF_NARROW
        affordable = max(_GRID_NODES_PER_ROW * len(frequencies), cheap)
        if integration == "grid" or size <= affordable:
            points, masses = grid.spread_on_grid(points, frequencies, variance)
            return Nodes(points, masses / masses.sum())

    points, weights = _split_heavy(points, frequencies, total)
    return nodes_about(points, weights, kernel_size, rng, integration, n_draws, variance)


def nodes_about(
    points: np.ndarray,
    weights: np.ndarray,
    kernel_size: float,
    rng: np.random.Generator,
    integration: str = "auto",
    n_draws: int | None = None,
    variance: float = 1.0,
    cheap: int = _CHEAP,
) -> Nodes:
    """Give each point nodes of its own: sigma points if that makes no more than `cheap`."""
    n_columns = len(points)
    few = len(weights) * (2 * n_columns + 1) <= cheap
    if integration == "sigma_points" or (integration == "auto" and few):
        return sigma_point_nodes(points, weights, rng, variance)
    if n_draws is None:
        needed = min(int(kernel_size**2 / _ADDED_VARIANCE) + 1, _MOST_NEEDED_PAIRS)
        spare = cheap * min(1, _CHEAP_COLUMNS / n_columns) ** 2 / (2 * len(weights))
        n_draws = 2 * max(needed, min(int(spare), _MOST_SPARE_PAIRS))
    return monte_carlo_nodes(points, weights, n_draws, rng, variance)


def sigma_point_nodes(
    centres: np.ndarray, weights: np.ndarray, rng: np.random.Generator, variance: float = 1.0
) -> Nodes:
    """Use each centre and 2d points on randomly rotated axes about it.

    The rule is exact to degree 3 for each row, and to degree 5 on average over the rotations.
    """
    n_columns, n_centres = centres.shape
    n_nodes = 2 * n_columns + 1
    pool = int(np.clip(_POOL_BUDGET // (n_columns * n_nodes), 1, n_centres))
    gaussians = rng.standard_normal((min(pool, _N_ROTATIONS), n_columns, n_columns))
    axes = np.linalg.qr(gaussians).Q.transpose(1, 2, 0) * np.sqrt((n_columns + 2) * variance)
    offsets = np.concatenate([np.zeros_like(axes[:, :1]), axes, -axes], axis=1)
    offsets = offsets.take(np.arange(pool) % len(gaussians), axis=2)
    shares = np.r_[4.0, np.ones(2 * n_columns)] / (2 * n_columns + 4)
    return Nodes(centres, weights, offsets, shares)


def monte_carlo_nodes(
    centres: np.ndarray,
    weights: np.ndarray,
    n_draws: int,
    rng: np.random.Generator,
    variance: float = 1.0,
) -> Nodes:
    """Draw from the kernel about each centre (Seo 2007, section 5.1), in antithetic pairs."""
    n_columns, n_centres = centres.shape
    n_pairs = -(-n_draws // 2)
    pool = int(np.clip(min(_POOL, _POOL_BUDGET // n_columns) // n_pairs, 1, n_centres))
    size = n_pairs * pool
    draws = rng.standard_normal((n_columns, size))
    if size >= _DRAWS_TO_WHITEN * n_columns:
        draws = np.linalg.inv(np.linalg.cholesky(draws @ draws.T / size)) @ draws
    draws *= np.sqrt(variance / np.mean(draws**2))
    draws = draws.reshape(n_columns, n_pairs, pool)
    offsets = np.concatenate([draws, -draws], axis=1)[:, :n_draws]
    return Nodes(centres, weights, offsets, np.full(n_draws, 1 / n_draws))


def _split_heavy(
    points: np.ndarray, frequencies: np.ndarray, total: float
) -> tuple[np.ndarray, np.ndarray]:
    """Repeat frequent rows, so that no one set of offsets carries much of the weight."""
    most = max(1.0, total / max(len(frequencies) / _HEAVY, _LEAST_CENTRES))
    if frequencies.max() <= most:
        return points, frequencies / total
    copies = np.ceil(frequencies / most).astype(np.intp)
    return np.repeat(points, copies, axis=1), np.repeat(frequencies / total / copies, copies)


def _sample_with_outliers(
    points: np.ndarray, weights: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Pick from the bulk by weight, and separately whatever lies far outside that sample."""
    picks, counts = systematic_sample(np.cumsum(weights), size)
    sample = points.take(picks, axis=1)
    margin = np.ptp(sample, axis=1) / 2 + _FAR
    low, high = sample.min(axis=1) - margin, sample.max(axis=1) + margin
    is_far = np.zeros(len(weights), dtype=bool)
    for column in np.flatnonzero((points.min(axis=1) < low) | (points.max(axis=1) > high)):
        is_far |= (points[column] < low[column]) | (points[column] > high[column])
    far = np.flatnonzero(is_far)
    far_weights = weights[far]
    if len(far) > size // _FAR_SHARE:
        chosen, far_counts = systematic_sample(np.cumsum(far_weights), size // _FAR_SHARE)
        far, far_weights = far[chosen], far_counts * (far_weights.sum() / far_counts.sum())
    bulk_weights = counts * ((1 - far_weights.sum()) / size)
    return np.r_[picks, far], np.r_[bulk_weights, far_weights]

"""The minimum disparity fit of a multivariate normal, in coordinates whitened by the kernel."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import chdtri

from skdsmle.core.algebra import Full
from skdsmle.core.floats import LARGEST_LOG
from skdsmle.core.rows import slices
from skdsmle.disparity.disparities import Comparison
from skdsmle.disparity.normal.nodes import Grid, model_nodes, sorted_bins
from skdsmle.disparity.normal.radial import radial_log_ratios
from skdsmle.disparity.normal.screening import NormalRows
from skdsmle.disparity.normal.starts import FAR, ROWS_PER_COLUMN, Starts
from skdsmle.disparity.options import FitOptions
from skdsmle.disparity.roots import (
    RobustEstimate,
    Root,
    distinct_roots,
    is_misled,
    pearson_residuals,
)
from skdsmle.distributions.gaussians import Gaussians
from skdsmle.distributions.mixture import Mixture
from skdsmle.distributions.normal import squared_distances
from skdsmle.smoothing.grid import bin_points
from skdsmle.smoothing.kernel import Kernel, Scale, least_variance
from skdsmle.solvers.fixed_point import Update
from skdsmle.solvers.solution import Solution

_ALGEBRA = Full()

# How to integrate.
_GRID_COLUMNS = 2
MAX_KERNEL_COLUMNS = 5  # in more, a density is out of reach
_N_NODES = 1024  # each of which meets every row
_FEW_ROWS = 4000  # leave time for twice the nodes, which then add no noise of their own
_MOST_ROWS = 2**15  # that meet the nodes

# When one weighted step may stand for the integral.
_ROWS_TO_STEP = 300  # fewer cannot show that it is misled
_NO_TAIL = 1e-6  # rows further out than this chance have no weight in it
_NOT_CHANCE = 0.005
_LEAST_MISFIT = 1e-3

_NO_KERNEL = 1e-9  # of the local covariance: at h = 0 it gives coordinates and floors nothing
_LEAST_VARIANCE = 0.25  # of an unsmoothed model, in kernels; a narrower one falls between nodes
_UNREACHED = -25.0  # the log model at which a robust disparity has levelled off


@dataclass(frozen=True)
class FixedMoments:
    """A fixed mean, and for one column a fixed variance."""

    mean: np.ndarray | None = None
    covariance: np.ndarray | None = None


@dataclass(frozen=True)
class _Roots:
    """The roots, with any grid that they were found on, and any rows cut off as `beyond`.

    If the first is the likelihood fit of one column's rows between two ends, `window` has those.
    """

    means: np.ndarray
    covariances: np.ndarray
    disparities: np.ndarray
    coverages: np.ndarray
    grid: Grid | None = None
    beyond: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.intp))
    window: tuple[float, float] | None = None


def fit_normal(
    X: np.ndarray,
    frequencies: np.ndarray,
    scale: Scale,
    starts: Starts,
    kernel: Kernel | None,
    fixed: FixedMoments,
    options: FitOptions,
) -> Solution[RobustEstimate]:
    """Find the roots, and judge each row of `X` by the chosen one."""
    frame = kernel or replace(scale.kernel(1.0), covariance=_NO_KERNEL * scale.local)
    n_columns = len(scale.local)
    fitter = _NormalFitter(frame, fixed, options)
    is_disparity = kernel is not None and not options.disparity.is_likelihood
    if is_disparity and X.shape[1] == 1 and len(scale.rows) > _MOST_ROWS:
        points, masses = sorted_bins(scale.rows, frame)
    else:
        points, masses = np.empty((n_columns, len(X))), frequencies / frequencies.sum()
        for block in slices(*X.shape):
            points[:, block] = frame.whiten(X[block])
    if not is_disparity:
        added = kernel is not None and options.method == "data_smoothed"
        solution = fitter.by_moments(points, masses, added=added)
    else:
        solution = _robust_roots(fitter, points, masses, scale, starts)
    found = solution.estimate

    is_exact = fixed.covariance is not None or found.window is not None
    floor = 0.0 if is_exact else least_variance(scale.rows.total)
    covariances = _ALGEBRA.clip(found.covariances, floor)
    if found.grid is None:
        distances = squared_distances(points.T, found.means[0], covariances[0])
        explained, (log_ratios, cells) = 1.0, radial_log_ratios(distances, masses, n_columns)
        log_ratios, cells[found.beyond] = np.r_[log_ratios, np.inf], len(log_ratios)
    else:
        grid = found.grid
        model = _log_density(grid.points, found.means[:1], found.covariances[:1] + fitter.added)[0]
        table = np.minimum(grid.log_density - model.reshape(grid.density.shape), LARGEST_LOG)
        log_ratios, cells = grid.look_up(table, X, frame)
        explained = float(
            options.disparity.weights(grid.at_centroids(table)) @ grid.centroid_masses
        )

    covariances = scale.columns.restore_covariance(
        frame.unwhiten_covariance(covariances), diagonal=False
    )
    roots = [
        Root(
            {"loc": mean, "scale": np.sqrt(np.diag(covariance))}, float(disparity), float(coverage)
        )
        for mean, covariance, disparity, coverage in zip(
            frame.unwhiten(found.means.T),
            covariances,
            found.disparities,
            found.coverages,
            strict=True,
        )
    ]
    covariance = (covariances[0] + covariances[0].T) / 2 + np.diag(scale.dropped_variances)
    if found.window is None:
        trust = options.disparity.weights(log_ratios)[cells]
    else:
        (column,) = scale.columns.kept
        low, high = scale.columns.origin[column] + frame.root.item() * np.array(found.window)
        trust = ((X[:, column] > low) & (X[:, column] < high)).astype(np.float64)
    plain = fitter.by_moments(points, masses).estimate
    spread = scale.columns.restore_covariance(
        frame.unwhiten_covariance(plain.covariances), diagonal=False
    )
    naive = np.r_[frame.unwhiten(plain.means.T), spread[0]]
    residuals = pearson_residuals(log_ratios)[cells]
    return solution.with_estimate(
        RobustEstimate(roots, covariance, residuals, trust, naive, explained)
    )


def integrates(n_columns: int, n_rows: float, options: FitOptions) -> bool:
    """Whether a density is within reach. If not, the fit goes by distances, and h has no effect."""
    if n_columns <= _GRID_COLUMNS:
        return n_rows > 2 * n_columns
    has_rows = n_rows > ROWS_PER_COLUMN * n_columns
    return n_columns <= MAX_KERNEL_COLUMNS and has_rows and not options.sums_over_rows


def _robust_roots(
    fitter: "_NormalFitter", points: np.ndarray, masses: np.ndarray, scale: Scale, starts: Starts
) -> Solution[_Roots]:
    """Integrate on a grid, or on nodes from the model, or else reweight by the distances."""
    frame, options, n_columns = fitter.frame, fitter.options, len(points)
    if not options.disparity.is_robust:
        starts = starts.classical()
    means = frame.whiten(scale.columns.restore_points(starts.means)).T
    covariances = frame.whiten_covariance(starts.covariances)
    n_rows = scale.rows.total

    def one_step(points: np.ndarray, masses: np.ndarray) -> Solution[_Roots]:
        tip = scale.columns.origin + scale.columns.extend(starts.direction)[None]
        direction = frame.whiten(tip)[:, 0]
        axis = np.linalg.solve(covariances[0], direction)
        beyond = np.flatnonzero(axis @ points - axis @ means[0] > FAR * np.sqrt(axis @ direction))
        return fitter.by_distances(points, masses, means[0], covariances[0], beyond)

    if not integrates(n_columns, n_rows, options):
        return one_step(points, masses)
    tries_step = options.refits and n_columns > 1 and n_rows >= _ROWS_TO_STEP
    if not tries_step and n_columns <= _GRID_COLUMNS:
        return _grid_roots(fitter, points, masses, scale, means, covariances)
    rows = scale.rows.thinned(_MOST_ROWS)
    sample, shares = frame.whiten_rows(rows), rows.weights / rows.total
    step = one_step(sample, shares).estimate if tries_step or rows is not scale.rows else None
    if step and tries_step and _looks_normal(step, sample, shares, rows.total):
        return one_step(points, masses)
    if n_columns <= _GRID_COLUMNS:
        return _grid_roots(fitter, points, masses, scale, means, covariances)

    n_nodes = _N_NODES * (2 if len(rows) <= _FEW_ROWS else 1)
    smoothed = covariances[0] + np.eye(n_columns)
    nodes = model_nodes(
        sample, shares, means[0], smoothed, n_nodes, options.seed, options.n_threads
    )
    solution = fitter.by_disparity(*nodes, 0.0, means[:1], covariances[:1], 1 - starts.share)
    if not step or rows is scale.rows:
        return solution
    # The sample's root errs nearly as its step does, and that error is known.
    found, whole = solution.estimate, one_step(points, masses).estimate
    mean = found.means + whole.means - step.means
    covariance = found.covariances + whole.covariances - step.covariances
    return solution.with_estimate(replace(found, means=mean, covariances=covariance))


def _looks_normal(step: _Roots, points: np.ndarray, masses: np.ndarray, n_rows: float) -> bool:
    """Whether the rows near a fit have a normal's skewness and kurtosis, so that none pulls it."""
    n_columns = len(points)
    whitened = np.linalg.inv(np.linalg.cholesky(step.covariances[0])) @ (points - step.means.T)
    squares = np.einsum("ij,ij->j", whitened, whitened)
    shares = masses * (squares < chdtri(n_columns, _NO_TAIL))
    # Both are zero for a normal of any mean and covariance, to first order, with these variances.
    skewness = whitened @ (shares * (squares - n_columns - 2))
    kurtosis = shares @ (squares**2 - (n_columns + 2) * (2 * squares - n_columns))
    misfit = (skewness @ skewness + kurtosis**2 / (4 * n_columns)) / (2 * (n_columns + 2))
    return bool(misfit < max(chdtri(n_columns + 1, _NOT_CHANCE) / n_rows, _LEAST_MISFIT))


def _grid_roots(
    fitter: "_NormalFitter",
    points: np.ndarray,
    masses: np.ndarray,
    scale: Scale,
    means: np.ndarray,
    covariances: np.ndarray,
) -> Solution[_Roots]:
    """In one column, the first start is the likelihood fit of the rows that the evidence keeps."""
    options, used, window = fitter.options, slice(None) if masses.all() else masses > 0, None
    points, masses, lost = bin_points(points[:, used], masses[used])
    if len(points) == 1 and options.disparity.is_robust:
        rows = fitter.rows(points[0], masses * scale.rows.total, scale)
        verdict = rows.screen(list(zip(means[:, 0], covariances[:, 0, 0], strict=True)))
        means = np.r_[[[verdict.fit[0]]], means]
        covariances = np.r_[[[[verdict.fit[1] + lost]]], covariances]
        window = rows.window(verdict) if options.refits else None
    grid = Grid.of(points, masses, lost, means[0], covariances[0])
    nodes = grid.rows() if options.sums_over_rows else grid.nodes()
    unreached, n_kept = 1 - grid.centroid_masses.sum(), scale.rows.total if window else None
    solution = fitter.by_disparity(*nodes, options.constant, means, covariances, unreached, n_kept)
    window = None if solution.n_iter else window
    return solution.with_estimate(replace(solution.estimate, grid=grid, window=window))


@dataclass(frozen=True)
class _NormalFitter:
    frame: Kernel
    fixed: FixedMoments
    options: FitOptions

    @property
    def added(self) -> np.ndarray:
        """What smoothing adds to the model's covariance."""
        return np.eye(len(self.frame.covariance)) * self.options.smooths_model

    def _impose(
        self, means: np.ndarray, covariances: np.ndarray, added: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.fixed.mean is not None:
            means = np.zeros_like(means) + self.frame.whiten(self.fixed.mean[None])[:, 0]
        if self.fixed.covariance is not None:
            covariances = (
                np.zeros_like(covariances)
                + self.frame.whiten_covariance(self.fixed.covariance)
                + added
            )
        return means, covariances

    def rows(self, values: np.ndarray, weights: np.ndarray, scale: Scale) -> NormalRows:
        """One whitened column, to be screened."""
        mean, variance = self._impose(np.full((1, 1), np.nan), np.full((1, 1, 1), np.nan), 0)
        held = [None if np.isnan(own) else own for own in [mean.item(), variance.item()]]
        rounding = self.frame.whiten_covariance(np.diag(scale.rounding[scale.columns.kept])).item()
        centre = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
        # The scale has a quarter of the squared step, and the error of rounding has a twelfth.
        return NormalRows(values, weights, float(centre), rounding / 3, *held)

    def by_moments(
        self, points: np.ndarray, masses: np.ndarray, *, added: bool = False
    ) -> Solution[_Roots]:
        """The closed form, which the kernel does not change unless it is on the data alone."""
        shares = masses / masses.sum()
        means, _ = self._impose((points @ shares)[None], np.zeros((1, 1, 1)), 0)
        covariance = np.eye(len(points)) * float(added)
        for block in slices(len(shares), len(points)):
            deviations = points[:, block] - means.T
            covariance += (deviations * shares[block]) @ deviations.T
        means, covariances = self._impose(means, covariance[None], 0)
        roots = _Roots(means, covariances, np.full(1, np.nan), np.array([masses.sum()]))
        return Solution(roots, objective=np.nan, remaining_gain=0.0, n_iter=1, converged=True)

    def by_distances(
        self,
        points: np.ndarray,
        masses: np.ndarray,
        mean: np.ndarray,
        covariance: np.ndarray,
        beyond: np.ndarray,
    ) -> Solution[_Roots]:
        """One weighted step from the start. More would slide into outliers that lie near.

        The rows `beyond` lie far along the outliers' common direction, and get no weight.
        """
        log_ratios, cells = radial_log_ratios(
            squared_distances(points.T, mean, covariance), masses, len(points)
        )
        trust = self.options.disparity.weights(log_ratios)[cells]
        trust[beyond] = 0
        if not masses @ trust:
            raise ValueError(
                "No row fits a robust normal, as one row or one heap of ties has most of the "
                "weight. Give more rows, or use disparity='kullback_leibler'."
            )
        solution = self.by_moments(points, masses * trust)
        return solution.with_estimate(replace(solution.estimate, beyond=beyond))

    def by_disparity(
        self,
        points: np.ndarray,
        log_masses: np.ndarray,
        log_density: np.ndarray,
        constant: float,
        means: np.ndarray,
        covariances: np.ndarray,
        unreached: float,
        n_refitted: float | None = None,
    ) -> Solution[_Roots]:
        """Descend from each start. `unreached` is the share of the data that no node stands for.

        With `n_refitted` rows, the first start is their likelihood fit, and stays unless misled.
        """
        options, n_columns = self.options, len(points)
        comparison = Comparison(options.disparity, log_masses, log_density, constant)

        def unpack(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            matrices = vectors[:, n_columns:].reshape(-1, n_columns, n_columns)
            matrices = _ALGEBRA.clip(
                (matrices + matrices.mT) / 2, 1.0 if options.smooths_model else _LEAST_VARIANCE
            )
            return self._impose(vectors[:, :n_columns], matrices, self.added)

        def apply(vectors: np.ndarray) -> Update:
            means, covariances = unpack(vectors)
            values, scores = comparison(_log_density(points, means, covariances))
            deviations, total = points - means[..., None], scores.sum(axis=1)[:, None, None]
            weighted = deviations * scores[:, None]
            # Scoring steps, which for a large total score are those of reweighted moments.
            damping = np.maximum(total, 1)
            shifts = weighted.sum(axis=2) / damping[:, 0]
            changes = (weighted @ deviations.mT - total * covariances) / damping
            new_means, new_covariances = unpack(_pack(means + shifts, covariances + changes))
            shifts, changes = new_means - means, new_covariances - covariances
            precisions = np.linalg.inv(covariances)
            gradients = _pack(
                damping * precisions @ shifts[..., None],
                damping * precisions @ changes @ precisions / 2,
            )
            return Update(_pack(means, covariances), -values, _pack(shifts, changes), gradients)

        vectors = _pack(means, covariances + self.added)
        if n_refitted and not is_misled(update := apply(vectors[:1]), n_refitted):
            solutions = [Solution(update.points[0], float(update.objectives[0]), 0.0, 0, True)]
        else:
            solutions = [
                replace(own, n_iter=own.n_iter or 1) for own in options.descend(apply, vectors)
            ]
        means, covariances = unpack(np.array([solution.estimate for solution in solutions]))
        coverages = comparison.coverage(_log_density(points, means, covariances))
        # Data that the model cannot reach cost what an infinite ratio does.
        outliers = replace(
            comparison, log_masses=np.zeros(1), log_density=np.zeros(1), constant=0.0
        )
        cost = max(unreached, 0) * outliers(np.array([_UNREACHED]))[0]
        disparities = cost - np.array([solution.objective for solution in solutions])
        sds = np.sqrt(_ALGEBRA.variances(covariances))
        order = distinct_roots(disparities, np.c_[means / sds.min(axis=0), np.log(sds)])
        roots = _Roots(
            means[order], covariances[order] - self.added, disparities[order], coverages[order]
        )
        return solutions[order[0]].with_estimate(roots)


def _pack(means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    return np.hstack([means.reshape(len(means), -1), covariances.reshape(len(means), -1)])


def _log_density(points: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    normals = Gaussians.factor(Mixture(np.ones(len(means)), means, covariances), _ALGEBRA)
    return normals.log_terms(normals.deviations(points))

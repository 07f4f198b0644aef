"""The minimum disparity fit of a multivariate normal, in coordinates whitened by the kernel."""

from dataclasses import dataclass, field, replace

import numpy as np

from skdsmle.core.algebra import Full
from skdsmle.core.rows import slices
from skdsmle.disparity.disparities import Comparison, choose_root
from skdsmle.disparity.laws import squared_distances
from skdsmle.disparity.normal.nodes import Grid, model_nodes
from skdsmle.disparity.normal.radial import radial_log_ratios
from skdsmle.disparity.normal.starts import Starts
from skdsmle.disparity.settings import Root, Settings, Solution
from skdsmle.distributions.gaussians import Gaussians, Mixture
from skdsmle.smoothing.kernel import Kernel, Scale, least_variance
from skdsmle.solvers.fixed_point import Update

MAX_KERNEL_COLUMNS = 5
_ALGEBRA = Full()


@dataclass(frozen=True)
class Held:
    """A fixed mean, and for one column a fixed variance."""

    mean: np.ndarray | None = None
    covariance: np.ndarray | None = None


@dataclass(frozen=True)
class _Fits:
    """The roots, with any grid that they were found on, and any rows cut off as `beyond`."""

    means: np.ndarray
    covariances: np.ndarray
    objectives: np.ndarray
    coverages: np.ndarray
    converged: bool = True
    n_iter: int = 1
    grid: Grid | None = None
    beyond: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.intp))


def fit_normal(
    X: np.ndarray,
    frequencies: np.ndarray,
    scale: Scale,
    starts: Starts,
    kernel: Kernel | None,
    held: Held,
    settings: Settings,
) -> tuple[Solution, np.ndarray]:
    """Return the solution, with the ratio at each row of `X`, and the root's covariance."""
    frame = kernel or replace(scale.kernel(1.0), covariance=1e-9 * scale.local)
    n_columns = len(scale.local)
    points = np.empty((n_columns, len(X)))
    for block in slices(*X.shape):
        points[:, block] = frame.whiten(X[block])
    masses, fit = frequencies / frequencies.sum(), _Normal(frame, held, settings)
    if kernel is None or settings.disparity.is_likelihood:
        added = kernel is not None and settings.method == "data_smoothed"
        fits = fit.by_moments(points, masses, added=added)
    else:
        fits = _robust_fits(fit, points, masses, scale, starts)

    floor = least_variance(scale.rows.total) if held.covariance is None else 0.0
    covariances = _ALGEBRA.clip(fits.covariances, floor)
    if fits.grid is None:
        distances = squared_distances(points.T, fits.means[0], covariances[0])
        log_ratios, cells = radial_log_ratios(distances, masses, n_columns)
        log_ratios, cells[fits.beyond] = np.r_[log_ratios, np.inf], len(log_ratios)
    else:
        grid = fits.grid
        model = _log_density(grid.points, fits.means[:1], fits.covariances[:1] + fit.added)[0]
        table = np.minimum(grid.log_density - model.reshape(grid.density.shape), 700)
        log_ratios, cells = grid.look_up(table, points)

    covariances = scale.columns.restore_covariance(
        frame.unwhiten_covariance(covariances), diagonal=False
    )
    roots = [
        Root(
            {"loc": mean, "scale": np.sqrt(np.diag(covariance))}, float(objective), float(coverage)
        )
        for mean, covariance, objective, coverage in zip(
            frame.unwhiten(fits.means.T), covariances, fits.objectives, fits.coverages, strict=True
        )
    ]
    covariance = (covariances[0] + covariances[0].T) / 2 + np.diag(scale.dropped_variances)
    return Solution(roots, log_ratios, cells, fits.converged, fits.n_iter), covariance


def _robust_fits(
    fit: "_Normal", points: np.ndarray, masses: np.ndarray, scale: Scale, starts: Starts
) -> _Fits:
    """Integrate on a grid, or on nodes from the model, or else reweight by the distances."""
    frame, settings, n_columns = fit.frame, fit.settings, len(points)
    if settings.disparity.weights(np.array([np.inf])).all():
        starts = starts.classical()
    means = frame.whiten(scale.columns.restore_points(starts.means)).T
    covariances = frame.whiten_covariance(starts.covariances)
    if n_columns <= 2 and scale.rows.total > 2 * n_columns:
        used = slice(None) if masses.all() else masses > 0
        grid = Grid.of(points[:, used], masses[used], means[0], covariances[0])
        nodes = grid.rows() if settings.sums_over_rows else grid.nodes()
        unreached = 1 - grid.centroid_masses.sum()
        fits = fit.by_disparity(*nodes, settings.constant, means, covariances, unreached)
        return replace(fits, grid=grid)
    has_rows = scale.rows.total > 10 * n_columns
    if n_columns <= MAX_KERNEL_COLUMNS and has_rows and not settings.sums_over_rows:
        # Few rows leave time for more nodes, which then add no noise of their own.
        n_nodes = 2048 if len(scale.rows) <= 4000 else 1024
        smoothed = covariances[0] + np.eye(n_columns)
        nodes = model_nodes(
            points, masses, means[0], smoothed, n_nodes, settings.seed, settings.n_threads
        )
        # This constant cancels the bulk's residual, and with it the error of the quadrature.
        constant = -settings.disparity.value_and_adjustment(np.array([starts.share]))[1][0]
        return fit.by_disparity(*nodes, constant, means[:1], covariances[:1], 1 - starts.share)
    tip = scale.columns.origin + scale.columns.extend(starts.direction)[None]
    direction = frame.whiten(tip)[:, 0]
    axis = np.linalg.solve(covariances[0], direction)
    beyond = np.flatnonzero(axis @ points - axis @ means[0] > 3.5 * np.sqrt(axis @ direction))
    return replace(
        fit.by_distances(points, masses, means[0], covariances[0], beyond), beyond=beyond
    )


@dataclass(frozen=True)
class _Normal:
    frame: Kernel
    held: Held
    settings: Settings

    @property
    def added(self) -> np.ndarray:
        """What smoothing adds to the model's covariance."""
        return np.eye(len(self.frame.covariance)) * self.settings.smooths_model

    def _impose(
        self, means: np.ndarray, covariances: np.ndarray, added: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.held.mean is not None:
            means = np.zeros_like(means) + self.frame.whiten(self.held.mean[None])[:, 0]
        if self.held.covariance is not None:
            covariances = (
                np.zeros_like(covariances)
                + self.frame.whiten_covariance(self.held.covariance)
                + added
            )
        return means, covariances

    def by_moments(self, points: np.ndarray, masses: np.ndarray, *, added: bool = False) -> _Fits:
        """The closed form, which the kernel does not change unless it is on the data alone."""
        shares = masses / masses.sum()
        means, _ = self._impose((points @ shares)[None], np.zeros((1, 1, 1)), 0)
        covariance = np.eye(len(points)) * float(added)
        for block in slices(len(shares), len(points)):
            deviations = points[:, block] - means.T
            covariance += (deviations * shares[block]) @ deviations.T
        means, covariances = self._impose(means, covariance[None], 0)
        return _Fits(means, covariances, np.full(1, np.nan), np.array([masses.sum()]))

    def by_distances(
        self,
        points: np.ndarray,
        masses: np.ndarray,
        mean: np.ndarray,
        covariance: np.ndarray,
        beyond: np.ndarray,
    ) -> _Fits:
        """One weighted step from the start. More would slide into outliers that lie near.

        The rows `beyond` lie far along the outliers' common direction, and get no weight.
        """
        log_ratios, cells = radial_log_ratios(
            squared_distances(points.T, mean, covariance), masses, len(points)
        )
        trust = self.settings.disparity.weights(log_ratios)[cells]
        trust[beyond] = 0
        return self.by_moments(points, masses * trust)

    def by_disparity(
        self,
        points: np.ndarray,
        log_masses: np.ndarray,
        log_density: np.ndarray,
        constant: float,
        means: np.ndarray,
        covariances: np.ndarray,
        unreached: float,
    ) -> _Fits:
        """Descend from each start. `unreached` is the share of the data that no node stands for."""
        settings, n_columns = self.settings, len(points)
        comparison = Comparison(settings.disparity, log_masses, log_density, constant)

        def unpack(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            matrices = vectors[:, n_columns:].reshape(-1, n_columns, n_columns)
            matrices = _ALGEBRA.clip(
                (matrices + matrices.mT) / 2, 1.0 if settings.smooths_model else 0.25
            )
            return self._impose(vectors[:, :n_columns], matrices, self.added)

        def apply(vectors: np.ndarray) -> Update:
            means, covariances = unpack(vectors)
            values, pulls = comparison(_log_density(points, means, covariances))
            deviations, total = points - means[..., None], pulls.sum(axis=1)[:, None, None]
            weighted = deviations * pulls[:, None]
            # Scoring steps, which for a large total pull are those of reweighted moments.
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

        ascent = settings.descend(apply, _pack(means, covariances + self.added))
        means, covariances = unpack(ascent.points)
        coverages = comparison.coverage(_log_density(points, means, covariances))
        # Data that the model cannot reach cost what an infinite ratio does.
        outliers = replace(
            comparison, log_masses=np.zeros(1), log_density=np.zeros(1), constant=0.0
        )
        objectives = max(unreached, 0) * outliers(np.array([-25.0]))[0] - ascent.objectives
        sds = np.sqrt(_ALGEBRA.variances(covariances))
        order = choose_root(
            objectives,
            coverages,
            np.linalg.slogdet(covariances).logabsdet,
            np.c_[means / sds.min(axis=0), np.log(sds)],
        )
        return _Fits(
            means[order],
            covariances[order] - self.added,
            objectives[order],
            coverages[order],
            bool(ascent.converged[order[0]]),
            len(ascent.traces[order[0]]) - 1,
        )


def _pack(means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    return np.hstack([means.reshape(len(means), -1), covariances.reshape(len(means), -1)])


def _log_density(points: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    normals = Gaussians.factor(Mixture(np.ones(len(means)), means, covariances), _ALGEBRA)
    return normals.log_terms(normals.deviations(points))

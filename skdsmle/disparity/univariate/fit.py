"""The fit of one family to one column: by the disparity, or by the likelihood of the rows kept."""

import warnings
from dataclasses import replace

import numpy as np

from skdsmle.core.floats import TINY
from skdsmle.core.rows import systematic_sample
from skdsmle.disparity.options import FitOptions
from skdsmle.disparity.roots import (
    RobustEstimate,
    Root,
    distinct_roots,
    is_misled,
    pearson_residuals,
)
from skdsmle.disparity.univariate.cells import Cells
from skdsmle.disparity.univariate.column import MOST_ROWS
from skdsmle.disparity.univariate.draws import FEW_ROWS, likelihood_draws
from skdsmle.disparity.univariate.likelihood import OUTSIDE
from skdsmle.disparity.univariate.objective import CellDisparity
from skdsmle.disparity.univariate.screening import Screening
from skdsmle.distributions.families import Family
from skdsmle.solvers.newton import Peak
from skdsmle.solvers.solution import Solution

_MASS_ERROR = 1e-3  # a total probability further from 1 is no rounding error
_SDS_PER_SHARE = 4  # about the shift that a change in the cdf amounts to


def fit_likelihood(screening: Screening, options: FitOptions) -> Solution[RobustEstimate]:
    """Plain maximum likelihood."""
    screening = screening.plain
    solution = screening.whole
    if peers := _scipys_fit(screening):
        other = screening.polished(screening.rows, *peers)
        solution = max(solution, other, key=lambda own: own.objective)
    kept, point = np.ones(len(screening.rows.weights), dtype=bool), solution.estimate.point
    estimate = _estimate(screening, solution, kept, np.zeros(len(screening.values)), options)
    return solution.with_estimate(replace(estimate, naive=point))


def fit_censored(screening: Screening, options: FitOptions) -> Solution[RobustEstimate]:
    """A censored row has no density to compare, so its residual is that of the tail beyond it."""
    rows, solution = screening.rows, screening.trimmed
    tails = rows.tails(solution.estimate).min(axis=0)
    order = np.argsort(tails, kind="stable")
    as_far = rows.weights[order].cumsum()[np.searchsorted(tails[order], tails, side="right") - 1]
    residuals = (as_far / rows.total / np.clip(2 * tails, TINY, 1) - 1)[screening.groups]
    return solution.with_estimate(
        _estimate(screening, solution, screening.verdict.kept, residuals, options)
    )


def fit_column(
    screening: Screening, kernel_sd: float, options: FitOptions
) -> Solution[RobustEstimate]:
    """Descend from the likelihood fit of the rows kept, unless `options` let that stand."""
    column, trimmed, kept = screening.column, screening.trimmed, screening.verdict.kept
    cells = Cells.of(column, kernel_sd, round_model=options.smooths_model)
    objective, places = CellDisparity(column, cells, options), cells.locate(screening.values)
    starts = np.array([peak.point for peak in [trimmed.estimate, *screening.starts.robust]])
    vectors = (starts - objective.origin) / objective.units
    update = objective.apply(vectors[:1])
    stands = options.refits and not is_misled(update, column.n_rows)
    if stands:
        vectors, disparities = vectors[:1], -update.objectives
    else:
        solutions = options.descend(objective.apply, vectors)
        vectors = np.array([solution.estimate for solution in solutions])
        disparities = -np.array([solution.objective for solution in solutions])

    points, models = objective.origin + vectors * objective.units, objective.models(vectors)
    if not abs(models[0].sum() - 1) < _MASS_ERROR:
        raise ValueError(
            f"The cdf of {column.family.distribution.name} does not run from 0 to 1 near these "
            "data, so it cannot be fitted."
        )
    coverages = objective.comparison.coverage(np.log(models + TINY))
    # Roots are told apart by their densities, since a parameter may hardly matter.
    roots = [
        _root(column.family, points[root], disparities[root], coverages[root])
        for root in distinct_roots(disparities, np.cumsum(models, axis=1) * _SDS_PER_SHARE)
    ]
    log_ratios = objective.comparison.log_density - np.log(models[0] + TINY)
    residuals, trust = pearson_residuals(log_ratios)[places], options.disparity.weights(log_ratios)
    explained = float(cells.masses @ trust)
    if stands:
        estimate = _estimate(screening, trimmed, kept, residuals, options)
        return trimmed.with_estimate(replace(estimate, roots=roots, explained=explained))

    sampled, weights = None, screening.weights
    if weights.is_sampling:
        sampled = weights.discounted(trust[places]).summed(places, len(trust))
    covariance = objective.covariance(vectors[0], max(column.n_rows * explained, 1.0), sampled)
    draws = None
    if column.n_rows < FEW_ROWS:
        draws = _errors(screening, trimmed.estimate, kept, options)[1]
        draws = None if draws is None else draws + np.r_[points[0] - trimmed.estimate.point, 0]
    naive = screening.whole.estimate.point
    return solutions[0].with_estimate(
        RobustEstimate(roots, covariance, residuals, trust[places], naive, explained, draws)
    )


def _root(family: Family, point: np.ndarray, disparity: float, coverage: float) -> Root:
    params = {name: np.array([float(value)]) for name, value in family.params(point).items()}
    return Root(params, float(disparity), float(coverage))


def _estimate(
    screening: Screening,
    solution: Solution[Peak],
    kept: np.ndarray,
    residuals: np.ndarray,
    options: FitOptions,
) -> RobustEstimate:
    """A likelihood fit to the `kept` groups, with its errors."""
    rows, peak = screening.rows, solution.estimate
    if not solution.objective > OUTSIDE:
        raise ValueError(
            f"No parameters of {rows.family.distribution.name} were found under which every row is "
            f"possible, given the fixed values {rows.family.fixed}."
        )
    root = _root(rows.family, peak.point, np.nan, kept @ rows.weights / rows.total)
    covariance, draws = _errors(screening, peak, kept, options)
    weights, naive = screening.row_weights(kept), screening.whole.estimate.point
    return RobustEstimate([root], covariance, residuals, weights, naive, draws=draws)


def _errors(
    screening: Screening, peak: Peak, kept: np.ndarray, options: FitOptions
) -> tuple[np.ndarray, np.ndarray | None]:
    """The covariance of a likelihood fit, and draws where a normal would not describe it."""
    rows, weights, size = screening.rows[kept], screening.weights, len(peak.point)
    if not options.with_errors or not size:
        return np.full((size, size), np.nan), None
    sampled = weights.summed(screening.groups, len(kept))[kept] if weights.is_sampling else None
    covariance = rows.covariance(peak, sampled)
    if covariance is None:
        guess = np.diag(rows.family.units(peak.point) ** 2) / rows.total
        draws = likelihood_draws(rows, peak.point, guess)
        return np.atleast_2d(np.cov(draws[:, :-1].T, aweights=draws[:, -1], ddof=0)), draws
    if (rows.n_measured or rows.total) < FEW_ROWS and sampled is None:
        return covariance, likelihood_draws(rows, peak.point, covariance)
    return covariance, None


def _scipys_fit(screening: Screening) -> list[Peak]:
    """scipy's own estimate, as one more start where the likelihood may have several peaks."""
    family, rows = screening.column.family, screening.rows
    is_simple = screening.whole.estimate.is_smooth and len(family.free) < 3
    if is_simple or family.discrete or screening.labels is not None:
        return []
    picks, counts = systematic_sample(np.cumsum(rows.weights), min(round(rows.total), MOST_ROWS))
    values = rows.spans.values[picks.repeat(counts.astype(np.intp))]
    fixed = {f"f{name}": value for name, value in family.fixed.items()}
    try:
        with warnings.catch_warnings(action="ignore"):
            found = family.distribution.fit(values, **fixed)
    except (RuntimeError, ValueError):  # scipy found no estimate
        return []
    point = family.point(dict(zip(family.ranges, found, strict=True)))
    return [rows.start_at(point)] if np.isfinite(point).all() else []

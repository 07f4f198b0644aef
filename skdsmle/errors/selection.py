"""Weights under which the validated rows and the others are two samples of one population."""

import numpy as np
from scipy.special import chdtrc, expit, ndtri

from skdsmle.errors.small_fits import Chances, LeastSquares, Standardiser

# Standard errors of evidence that the rows were picked by y or w, over which the weights fade in.
_PLAIN_SELECTION = (3.0, 4.0)
_ROWS_PER_KNOT, _MOST_KNOTS = 40, 9  # of the broken lines that the log odds of being picked follow
_LEAST_EFFICIENCY = 0.05  # of the validated rows, under which some kinds of row have none


def balancing_factors(
    measured: np.ndarray, true: np.ndarray, exact: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """A factor on each row's weight. `y` has a column for each part of the response.

    The rows without a true value all share the error of one calibration, so together they count
    for no more than that allows.
    """
    is_validated = ~np.isnan(true).any(axis=1)
    design = Standardiser.of(exact, weights).design(exact)
    factors = _inverse_chances(design, np.c_[measured, y], is_validated, weights)
    weights = weights * factors
    validated = weights * is_validated
    columns = np.c_[measured, true, y]
    measured, true, y = np.hsplit(
        Standardiser.of(columns, validated).design(columns)[:, 1:],
        [measured.shape[1], 2 * measured.shape[1]],
    )
    without, given_true = (
        np.diag(LeastSquares.fit(np.c_[design, measured, *more], y, validated)[0].covariance)
        for more in [[], [true]]
    )
    explained = max(1 - ((given_true + 1e-12) / (without + 1e-12)).min(), 0)
    n_others_each = weights.sum() / validated.sum() - 1
    return factors / np.where(is_validated, 1, 1 + explained * n_others_each)


def _inverse_chances(
    design: np.ndarray, others: np.ndarray, is_validated: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Undo any choice of rows by the `others`. One by the exact covariates does no harm.

    Each group is also scaled by the efficiency of its weights. So where every case was validated,
    and the rest cannot stand for the population, the rest do not count.
    """
    ranks = np.transpose([_centred_ranks(column, weights) for column in others.T])
    n_fewer = min(weights @ is_validated, weights @ ~is_validated)
    knots = np.linspace(-1, 1, 2 + int(np.clip(n_fewer / _ROWS_PER_KNOT, 1, _MOST_KNOTS)))[:-1]
    hinges = np.maximum(ranks[:, :, None] - knots, 0).reshape(len(ranks), -1)
    first, second = np.triu_indices(ranks.shape[1], 1)
    wider = np.c_[design, hinges, ranks[:, first] * ranks[:, second]]
    log_odds, totals = [], []
    for own in [design, wider]:
        model = Chances.seen(own, is_validated, weights)
        log_odds.append(own @ (coefficients := model.fit()))
        totals.append(model.total(coefficients)[0])
    dof = np.linalg.matrix_rank(wider.T @ wider) - np.linalg.matrix_rank(design.T @ design)
    n_errors = -ndtri(chdtrc(max(dof, 1), 2 * max(totals[1] - totals[0], 0)) / 2)
    power = np.interp(n_errors, _PLAIN_SELECTION, [0, 1])
    factors = np.ones(len(weights))
    for sign, group in [(1, is_validated), (-1, ~is_validated)]:
        chances = expit(sign * np.array(log_odds)) + 1e-12
        ratios = (chances[0] / chances[1]) ** power
        efficiency = 1 / np.average(ratios, weights=weights * chances[0])
        if sign > 0 and efficiency < _LEAST_EFFICIENCY:
            raise ValueError(
                "The rows with a value in reference_columns were picked by y or by a measurement, "
                "and some kinds of row have none, so they cannot calibrate the rest. If they were "
                "picked by y alone, pass them as validation_data, and leave X's reference empty."
            )
        factors[group] = ratios[group] * efficiency
    return factors


def _centred_ranks(column: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Mid-ranks, from -1 to 1. No far value can sway a fit on them."""
    places = np.unique(column, return_inverse=True)[1]
    shares = np.bincount(places, weights) / weights.sum()
    return 2 * (np.cumsum(shares) - shares / 2 - 0.5)[places]

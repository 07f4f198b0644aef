"""High-breakdown starts for a regression: S-estimates, from half-samples of (X, y)."""

import numpy as np

from skdsmle.core.floats import TINY
from skdsmle.disparity.normal.starts import half_samples, row_quantiles, standardise
from skdsmle.disparity.regression.least_squares import LinearRows, factor
from skdsmle.disparity.roots import distinct_roots

_CONCENTRATION_STEPS = 2
_STEPS = 20
_BISQUARE = 1.547  # sds, at which a scale with a breakdown point of one half is a normal's sd
_TAIL = 1e-7  # the weight just past that, which decides a level that has no nearer row
_RIDGE = 1e-13  # of the information, towards the previous step
_ALIKE = 25  # times the distance between roots: starts need only lead to different rows
_SETTLED = 0.03  # sds, by which a step may still move a residual
_KEPT = 2.0  # sds, within which rows are proposed as the bulk
_N_STARTS = 4


def regression_starts(rows: LinearRows, table: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Distinct fits, each as its rows and its coefficients. `table` has the user's X and y.

    The narrowest is first. That may pass through a cluster of outliers, so the evidence chooses.
    """
    design, y, weights = rows.design, rows.y, rows.weights
    trust = np.r_[np.ones((1, len(y))), _halves(rows, table)]
    coefficients, sds = np.zeros((len(trust), len(design))), None
    share = (1 - len(design) / weights.sum()) / 2 * weights.sum()
    clipped = np.zeros(0)
    for _ in range(_STEPS):
        weighted = design * (trust * weights)[:, None]
        information = weighted @ design.T
        ridge = _RIDGE * np.diagonal(information, axis1=1, axis2=2) + TINY
        information += ridge[..., None] * np.eye(len(design))
        targets = weighted @ y + ridge * coefficients
        coefficients = np.linalg.solve(information, targets[..., None])[..., 0]
        residuals = y - coefficients @ design
        if sds is None:
            sds = row_quantiles(np.abs(residuals), 0.6)
        for _ in range(2):
            inside = 1 - np.minimum(np.abs(residuals) / (_BISQUARE * sds + TINY), 1) ** 2
            losses = (1 - inside * inside * inside) @ weights / share
            sds = np.sqrt(np.maximum(sds**2 * losses[:, None], rows.rounding))
        order = np.argsort(sds[:, 0], kind="stable")
        scores = residuals[order] / sds[order]
        distinct = distinct_roots(sds[order, 0], np.clip(scores, -3, 3) / _ALIKE)
        coefficients, sds = coefficients[order[distinct]], sds[order[distinct]]
        previous, clipped = clipped, np.clip(scores[distinct], -3, 3)
        squares = np.minimum(np.abs(scores[distinct]) / _BISQUARE, 1e50) ** 2
        trust = np.maximum(1 - squares, 0) ** 2 + _TAIL / (1 + squares) ** 2
        if previous.shape == clipped.shape and np.abs(clipped - previous).max() < _SETTLED:
            break
    bulks = squares < (_KEPT / _BISQUARE) ** 2
    return [(bulks[place], coefficients[place]) for place in _most_unlike(bulks)]


def _most_unlike(bulks: np.ndarray) -> list[int]:
    """The first, and then in turn the one that differs in most rows from all those chosen."""
    chosen, differences = [0], np.full(len(bulks), np.inf)
    while len(chosen) < _N_STARTS:
        differences = np.minimum(differences, (bulks != bulks[chosen[-1]]).sum(axis=1))
        if not differences.any():
            break
        chosen.append(int(differences.argmax()))
    return chosen


def _halves(rows: LinearRows, table: np.ndarray) -> np.ndarray:
    """From each side of least squares, from the user's columns, and from invariant ones."""
    is_graded = [((own > own.min()) & (own < own.max())).any() for own in table.T]
    residuals = rows.y - rows.plain @ rows.design
    sides = np.array([residuals, -residuals])
    halves = [sides <= row_quantiles(sides, 0.5)]
    for points in [table.T[np.r_[is_graded[:-1], True].astype(bool)], _invariant(rows)]:
        standardise(points, np.ptp(points, axis=1, keepdims=True))
        if points.any():
            halves.append(half_samples(points, _CONCENTRATION_STEPS))
    return np.concatenate(halves)


def _invariant(rows: LinearRows) -> np.ndarray:
    """Whitened (X, y), along the axes of its fourth moments (Tyler and others, 2009)."""
    points = np.r_[rows.design, rows.y[None]]
    points = np.r_[np.ones((1, len(rows.y))), points]
    whitened = factor(points @ points.T)[0].T @ points
    whitened -= whitened.mean(axis=1, keepdims=True)
    # Centring has taken away one dimension, the constant's, and so the first axis is empty.
    axes = np.linalg.eigh(whitened * (whitened**2).sum(axis=0) @ whitened.T)[1]
    return axes[:, 1:].T @ whitened

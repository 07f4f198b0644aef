"""The covariance of the coefficients that maximise the smoothed likelihood."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from skdsmle.inference.sandwich import NUDGE, guarded
from skdsmle.measurement_error.components import Parameters
from skdsmle.measurement_error.likelihood import Regressors


def maximiser_covariance(
    likelihood: Any, parameters: Parameters, perturbations: Iterable[tuple[Regressors, np.ndarray]]
) -> np.ndarray:
    """The sandwich, with the law, the indices and the error variances all estimated."""
    vector, n_coefficients = parameters.pack(), len(parameters.coefficients)
    gradient = likelihood.total(parameters)[1]
    nudged = vector + NUDGE * np.eye(len(vector))
    hessian = np.array([gradient - likelihood.total(parameters.unpack(each))[1] for each in nudged])
    hessian = (hessian + hessian.T) / (2 * NUDGE)
    # The law has directions that are redundant or flat, which a pseudo-inverse leaves out.
    own, law = slice(n_coefficients), slice(n_coefficients, None)
    eigenvalues, axes = np.linalg.eigh(hessian[law, law])
    known = eigenvalues > 1e-2
    adjustment = hessian[own, law] @ (axes[:, known] / eigenvalues[known]) @ axes[:, known].T
    eigenvalues, axes = np.linalg.eigh(hessian[own, own] - adjustment @ hessian[law, own])
    bread = axes / np.maximum(np.abs(eigenvalues), 1e-9) @ axes.T
    wanted = bread @ np.c_[np.eye(n_coefficients), -adjustment]
    influences = likelihood.row_scores(parameters, wanted)
    for rows, on_nuisance in perturbations:
        change = replace(likelihood, rows=rows).total(parameters)[1] - gradient
        influences += np.outer(wanted @ change, on_nuisance)
    weights = likelihood.rows.outcomes.weights
    covariance = influences * weights @ influences.T / (1 - n_coefficients / weights.sum())
    # Smoothing makes the inverse Hessian too large, by about one factor in all directions.
    factor = np.linalg.eigvals(np.linalg.solve(bread, covariance)).real.max()
    return guarded(covariance, bread * np.clip(factor, 0.25, 1))

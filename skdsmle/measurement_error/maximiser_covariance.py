"""The covariance of the coefficients that maximise the smoothed likelihood."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from skdsmle.measurement_error.components import Parameters
from skdsmle.measurement_error.likelihood import Regressors

_NUDGE = 1e-6


def maximiser_covariance(
    likelihood: Any, parameters: Parameters, perturbations: Iterable[tuple[Regressors, np.ndarray]]
) -> np.ndarray:
    """The sandwich, with the law, the indices and the error variances all estimated."""
    vector, n_coefficients = parameters.pack(), len(parameters.coefficients)
    gradient = likelihood.total(parameters)[1]
    nudged = vector + _NUDGE * np.eye(len(vector))
    hessian = np.array([gradient - likelihood.total(parameters.unpack(each))[1] for each in nudged])
    hessian = (hessian + hessian.T) / (2 * _NUDGE)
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
    return influences * weights @ influences.T / (1 - n_coefficients / weights.sum())

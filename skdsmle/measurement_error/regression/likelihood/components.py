"""The components of a regression's mixture: as many atoms as were asked for, or the best count."""

from dataclasses import replace

import numpy as np
from sklearn.cluster import kmeans_plusplus

from skdsmle.distributions.mixture import FactoredMixture
from skdsmle.measurement_error.components.likelihood import Likelihood, Parameters
from skdsmle.measurement_error.components.points import NoisyPoints
from skdsmle.measurement_error.components.selection import SelectionCriterion, grow
from skdsmle.measurement_error.regression.calibration import Calibration
from skdsmle.measurement_error.regression.options import FitOptions


def choose_components(
    likelihood: Likelihood, start: Parameters, criterion: SelectionCriterion, options: FitOptions
) -> Parameters:
    """Parameters near the maximum, with the atoms that were asked for or else the best count."""
    if options.n_atoms is None:
        return grow(likelihood, start, criterion, options.max_iter)
    return replace(start, mixture=_atoms(likelihood.rows, options.n_atoms, options.seed))


def _atoms(rows: NoisyPoints, n_atoms: int, seed: int) -> FactoredMixture:
    """Atoms at well-spread rows, moved halfway to their calibrated values."""
    points, count = rows.points - Calibration.of(rows).predicted_errors / 2, min(n_atoms, len(rows))
    seed %= 2**32
    atoms = kmeans_plusplus(points.T, count, sample_weight=rows.weights, random_state=seed)[0]
    return FactoredMixture.from_roots(np.full(count, 1 / count), atoms, np.zeros((*atoms.shape, 0)))

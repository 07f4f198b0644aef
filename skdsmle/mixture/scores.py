"""The gradient of a mixture's log density in its free parameters."""

import numpy as np

from skdsmle.distributions.gaussians import Gaussians, normalise
from skdsmle.mixture import tails
from skdsmle.mixture.expectation import LEAST_LOG
from skdsmle.mixture.layout import Layout

_UNFELT = 1e-10  # a responsibility; as zero, it spares the products of a far component's scores


def scores(normals: Gaussians, layout: Layout, points: np.ndarray) -> np.ndarray:
    """The scores, with a column for each point. Heavy tails come `expanded` into their normals."""
    algebra, kind = normals.algebra, layout.covariance_type
    deviations = normals.deviations(points)
    responsibilities = normals.log_terms(deviations)
    normalise(responsibilities, least=LEAST_LOG)
    responsibilities[responsibilities < _UNFELT] = 0
    slopes = algebra.apply(normals.precisions, deviations)
    by_means = slopes * responsibilities[:, None]
    if kind.shape == "full":
        rows, columns = layout.entries
        by_covariances = slopes[:, rows] * slopes[:, columns]
        by_covariances -= normals.precisions[:, rows, columns, None]
        by_covariances[:, rows == columns] /= 2
    else:
        by_covariances = (slopes**2 - normals.precisions[..., None]) / 2
    by_covariances *= responsibilities[:, None]

    weights, by_dof = normals.mixture.weights, []
    if layout.heavy:

        def by_scale(values: np.ndarray) -> np.ndarray:
            return values.reshape(-1, len(tails.SCALES), *values.shape[1:])

        by_dof = [tails.dof_scores(layout.dof) @ by_scale(responsibilities).sum(axis=0)]
        by_covariances = (by_scale(by_covariances) * tails.SCALES[:, None, None]).sum(axis=1)
        weights, responsibilities, by_means = (
            by_scale(values).sum(axis=1) for values in [weights, responsibilities, by_means]
        )
    if kind.tied or kind.shape == "spherical":
        by_covariances = by_covariances.sum(axis=0 if kind.tied else 1, keepdims=True)
    by_weights = responsibilities[layout.weights] / weights[layout.weights, None]
    return np.vstack(
        [
            by_weights[:-1] - by_weights[-1:],
            by_means[layout.means].reshape(-1, points.shape[1]),
            by_covariances[layout.covariances].reshape(-1, points.shape[1]),
            *by_dof,
        ]
    )

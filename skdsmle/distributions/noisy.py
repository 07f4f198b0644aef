"""A Gaussian mixture seen through normal noise, which may differ from point to point.

Vectors have shape (columns, components, points), and matrices one more axis of columns in front.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skdsmle.core.stacks import invert, times
from skdsmle.distributions.mixture import FactoredMixture, Mixture
from skdsmle.distributions.normal import normal_log_density


@dataclass(frozen=True)
class Marginal:
    """Each component's marginal N(mean, covariance + noise), at each noisy point.

    `log_terms` are the logs of the weighted densities, and `mean_scores` their gradients in the
    means: `precisions` times deviations. Given its component, a point's true value has the
    expectation point - noise @ mean score, and the covariance noise - noise @ precision @ noise.
    """

    log_terms: np.ndarray
    mean_scores: np.ndarray
    precisions: np.ndarray

    @classmethod
    def of(
        cls,
        mixture: Mixture,
        points: np.ndarray,
        noise: np.ndarray,
        observed: np.ndarray | None = None,
    ) -> Self:
        """`points` are columns. `noise` has a matrix for each on its last axis, or one for all.

        Cells that are not `observed` are integrated out, and have zeros for scores and precisions.
        """
        covariances = np.ascontiguousarray(mixture.matrices.T)[..., None] + noise[:, :, None]
        n_columns: np.ndarray | int = len(points)
        if observed is None:
            precisions, log_determinants = invert(covariances)
        else:
            pairs, n_columns = (observed[:, None] & observed)[:, :, None], observed.sum(axis=0)
            identity = np.eye(len(points))[..., None, None]
            precisions, log_determinants = invert(np.where(pairs, covariances, identity))
            precisions *= pairs
        deviations = points[:, None] - mixture.means.T[..., None]
        mean_scores = times(precisions, deviations)
        squares = np.einsum("aki,aki->ki", mean_scores, deviations)
        log_terms = normal_log_density(squares, log_determinants, n_columns)
        log_terms += np.log(mixture.weights)[:, None]
        return cls(log_terms, mean_scores, precisions)

    def parameter_scores(
        self,
        mixture: FactoredMixture,
        responsibilities: np.ndarray,
        direction: np.ndarray | None = None,
        curvature: np.ndarray | None = None,
    ) -> np.ndarray:
        """The gradient of each point's log density in `mixture.pack()`, one point to a column.

        If each term has a further factor, such as a response's density, `mean_scores` must
        include that factor's. Its second derivative in the mean is then `curvature` times the
        outer product of `direction`.
        """
        (rows, columns), transposed = mixture.triangle, mixture.roots.T[..., None]
        in_roots = self.mean_scores[rows] * times(transposed, self.mean_scores)[columns]
        in_roots -= np.einsum("abki,kbc->acki", self.precisions, mixture.roots)[rows, columns]
        if direction is not None:
            in_roots += direction[rows] * times(transposed, direction)[columns] * curvature
        in_roots *= responsibilities
        in_logits = responsibilities - mixture.weights[:, None] * responsibilities.sum(axis=0)
        scores = np.concatenate([in_logits[None], self.mean_scores * responsibilities, in_roots])
        return scores.reshape(-1, responsibilities.shape[1])

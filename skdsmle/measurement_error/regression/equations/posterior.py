"""Each row's true values given its noisy ones: nodes, and weights on a function's values there."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skdsmle.core.stacks import invert, times
from skdsmle.distributions.gaussians import normalise
from skdsmle.distributions.mixture import Mixture
from skdsmle.distributions.noisy import Marginal
from skdsmle.measurement_error.regression.draws import positive_errors
from skdsmle.measurement_error.regression.quadrature import NormalRule
from skdsmle.measurement_error.regression.rows import Regressors


@dataclass(frozen=True)
class PosteriorNodes:
    """True values, of shape (noisy, components, nodes, rows), and the volume about each."""

    points: np.ndarray
    volumes: np.ndarray


@dataclass(frozen=True)
class Posterior:
    """Given each row and component, the normal distribution of the true noisy columns.

    Vectors have the shape (noisy, components, rows), as in `Marginal`.
    """

    observed: np.ndarray
    errors: np.ndarray
    responsibilities: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    @classmethod
    def of(cls, mixture: Mixture, rows: Regressors) -> Self:
        noisy, errors = slice(rows.n_noisy), positive_errors(rows.errors, rows.n_noisy)
        marginal = Marginal.of(mixture, rows.points, errors)
        normalise(responsibilities := marginal.log_terms, least=-100)
        means = rows.points[noisy, None] - times(errors[noisy, :, None], marginal.mean_scores)
        gains = np.einsum("abi,bcki->acki", errors[noisy], marginal.precisions)
        covariances = np.einsum("acki,kcb->abki", gains, mixture.matrices[..., noisy])
        covariances = (covariances + covariances.swapaxes(0, 1)) / 2
        return cls(rows.points[noisy], errors[noisy, noisy], responsibilities, means, covariances)

    def nodes(self, rule: NormalRule) -> PosteriorNodes:
        roots = np.linalg.cholesky(self.covariances.T)
        points = self.means[:, :, None] + np.einsum("ikab,bq->akqi", roots, rule.points)
        volumes = rule.weights * np.exp((rule.points**2).sum(axis=0) / 2)
        determinants = np.einsum("ikaa->kia", roots).prod(axis=2)
        return PosteriorNodes(points, volumes[:, None] * determinants[:, None])

    def weights(self, nodes: PosteriorNodes, factors: np.ndarray) -> np.ndarray:
        """Weights on the values of a function f, of shape (means, all nodes, rows).

        With u the error, S its covariance and a, b the `factors` of the first and second order,
        they give the posterior means of

            f + a u'f' + b (u'f''u - tr(S f'')) / 2,    a f' + b f''u    and    b f'',

        as far as there are factors. Derivatives are integrated by parts, so f need have none.
        """
        precisions, log_determinants = invert(self.covariances)
        precisions, deviations = precisions[:, :, :, None], nodes.points - self.means[:, :, None]
        scores, size = times(precisions, deviations), len(deviations)
        squares = (scores * deviations).sum(axis=0) + log_determinants[:, None]
        errors = self.observed[:, None, None] - nodes.points
        along_errors, parts = (errors * scores).sum(axis=0), [np.ones_like(squares)[None]]
        if len(factors) > 0:
            parts[0] += factors[0] * (along_errors + size)
            parts.append(factors[0] * scores)
        if len(factors) > 1:
            curvatures = scores[:, None] * scores - precisions
            bent = times(curvatures, errors)
            traces = (curvatures * self.errors[:, :, None, None]).sum(axis=(0, 1))
            twice = (errors * bent).sum(axis=0) + (size + 1) * (2 * along_errors + size) - traces
            parts[0] += factors[1] * twice / 2
            parts[1] += factors[1] * (bent + (size + 1) * scores)
            parts.append(factors[1] * curvatures.reshape(-1, *squares.shape))
        stacked = np.concatenate(parts)
        stacked *= nodes.volumes * self.responsibilities[:, None] * np.exp(-squares / 2)
        return stacked.reshape(len(stacked), -1, stacked.shape[-1])

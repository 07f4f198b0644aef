"""What a discrete distribution of the true covariates says of new rows."""

from dataclasses import dataclass

import numpy as np

from skdsmle.core.floats import LARGEST_LOG
from skdsmle.core.rows import slices
from skdsmle.core.stacks import invert, of_rows, times
from skdsmle.core.threads import map_blocks
from skdsmle.distributions.discrete import Discrete
from skdsmle.distributions.normal import normal_log_density
from skdsmle.measurement_error.errors.model import Covariates
from skdsmle.measurement_error.npmle.blur import blurred_errors
from skdsmle.measurement_error.reduction import Reduction
from skdsmle.solvers.npmle.gradient_function import NodeLikelihood

_REACH = 9.0  # sds, beyond which all atoms together add under exp(-40)
_LONELY = -12.0  # a log sum beside which that would show
_FEW_ATOMS = 50  # up to which sorting the rows costs more than it saves
_NEAR_SHARE = 1 / 16  # of the atoms: about so many are within reach of a block of sorted rows


@dataclass(frozen=True)
class Denoiser:
    """Atoms over the reduced columns, and the kernel's covariance there."""

    mixing: Discrete
    smoothing: np.ndarray
    reduction: Reduction

    def posterior_means(self, covariates: Covariates, n_threads: int) -> np.ndarray:
        """Replace each noisy value by the mean of the true one, through Tweedie's formula."""
        points, errors, blurred = self._reduced(covariates)
        precisions, n_noisy = invert(blurred)[0], len(covariates.noisy)
        expected_atoms = _posterior(self.mixing, points, precisions, n_threads)[1]
        corrections = times(errors[:n_noisy], times(precisions, points - expected_atoms))
        denoised = covariates.values.copy()
        denoised[:, covariates.noisy] -= corrections.T * self.reduction.units
        return denoised

    def log_densities(self, covariates: Covariates, n_threads: int) -> np.ndarray:
        """The log density of the noisy covariates given the exact ones."""
        points, _, blurred = self._reduced(covariates)
        joint = _log_density(self.mixing, points, blurred, n_threads)
        joint -= np.log(self.reduction.units).sum()
        indices = slice(len(covariates.noisy), None)
        if not len(points[indices]):
            return joint
        marginal = Discrete(self.mixing.atoms[indices], self.mixing.weights)
        blurred = blurred[indices, indices, :1]
        return joint - _log_density(marginal, points[indices], blurred, n_threads)

    def _reduced(self, covariates: Covariates) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        errors = self.reduction.errors(covariates)
        blurred = blurred_errors(errors, self.smoothing, len(covariates.noisy))
        return self.reduction.reduce(covariates.values), errors, blurred


def _log_density(
    mixing: Discrete, points: np.ndarray, covariances: np.ndarray, n_threads: int
) -> np.ndarray:
    precisions, log_determinants = invert(covariances)
    log_sums = _posterior(mixing, points, precisions, n_threads)[0]
    return log_sums + normal_log_density(0.0, log_determinants, len(points))


def _posterior(
    mixing: Discrete, points: np.ndarray, precisions: np.ndarray, n_threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each point, the log of its sum over the atoms, and the mean atom."""
    moments = np.vstack([np.ones(len(mixing)), mixing.atoms]) * mixing.weights

    def over(atoms: np.ndarray | slice, rows: np.ndarray) -> np.ndarray:
        nodes = NodeLikelihood(points[:, rows], np.ones(1), of_rows(precisions, rows))
        terms = nodes.exponents(mixing.atoms[:, atoms])
        largest = terms.max(axis=0)
        terms -= largest
        sums = moments[:, atoms] @ np.exp(np.maximum(terms, -LARGEST_LOG, out=terms), out=terms)
        return np.vstack([np.log(sums[0]) + largest, sums[1:] / sums[0]])

    def of_block(rows: np.ndarray) -> np.ndarray:
        """Leave out the atoms that are far in the last column, except for rows far from all."""
        reach = _REACH * np.sqrt(invert(of_rows(precisions, rows))[0][-1, -1].max())
        levels = points[-1, rows]
        gaps = np.abs(mixing.atoms[-1] - np.clip(mixing.atoms[-1], levels.min(), levels.max()))
        results = over(gaps <= max(reach, gaps.min()), rows)
        if (lonely := results[0] < _LONELY).any():
            results[:, lonely] = over(slice(None), rows[lonely])
        return results

    order = np.argsort(points[-1]) if len(mixing) > _FEW_ATOMS else np.arange(points.shape[1])
    blocks = [order[block] for block in slices(len(order), max(int(_NEAR_SHARE * len(mixing)), 4))]
    results = np.empty((len(moments), len(order)))
    results[:, order] = np.hstack(list(map_blocks(of_block, blocks, n_threads)))
    return results[0], results[1:]

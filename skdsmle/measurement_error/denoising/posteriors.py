"""What a Gaussian mixture of true covariates says of new rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from skdsmle.core.rows import slices
from skdsmle.core.stacks import times
from skdsmle.core.threads import map_blocks
from skdsmle.distributions.gaussians import normalise
from skdsmle.distributions.mixture import Mixture
from skdsmle.distributions.noisy import Marginal
from skdsmle.distributions.univariate import UnivariateMixture
from skdsmle.errors.model import Covariates
from skdsmle.measurement_error.npmle.blur import blurred_errors
from skdsmle.measurement_error.reduction import Reduction


@dataclass(frozen=True)
class Denoiser:
    """A mixture over the reduced columns. One of atoms needs the kernel there, as its `blur`."""

    mixture: Mixture
    blur: np.ndarray | None
    reduction: Reduction
    n_threads: int

    def means(self, covariates: Covariates) -> np.ndarray:
        """The posterior mean of each row's true covariates, through Tweedie's formula."""
        return self._corrected(covariates, self._in_blocks(self._mean_errors, covariates))

    def quantiles(self, covariates: Covariates, level: float) -> np.ndarray:
        """The posterior quantile of each row's true covariates."""
        errors = self._in_blocks(partial(self._error_quantiles, 1 - level), covariates)
        return self._corrected(covariates, errors)

    def log_densities(self, covariates: Covariates) -> np.ndarray:
        """The log density of the noisy covariates given the exact ones."""
        return self._in_blocks(self._log_densities, covariates) - np.log(self.reduction.units).sum()

    def _in_blocks(
        self,
        function: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
        covariates: Covariates,
    ) -> np.ndarray:
        """Call it on reduced points, their errors and those blurred. Results have rows last."""

        def of_block(rows: slice) -> np.ndarray:
            own = covariates[rows]
            blurred = errors = self.reduction.errors(own)
            if self.blur is not None:
                blurred = blurred_errors(errors, self.blur, self._n_noisy)
            return function(self.reduction.reduce(own.values), errors[: self._n_noisy], blurred)

        blocks = list(slices(len(covariates.values), self.mixture.means.size))
        return np.hstack(list(map_blocks(of_block, blocks, self.n_threads)))

    def _corrected(self, covariates: Covariates, errors: np.ndarray) -> np.ndarray:
        values = covariates.values.copy()
        values[:, covariates.noisy] -= errors.T * self.reduction.units
        return values

    def _mean_errors(
        self, points: np.ndarray, errors: np.ndarray, blurred: np.ndarray
    ) -> np.ndarray:
        marginal = Marginal.of(self.mixture, points, blurred)
        normalise(responsibilities := marginal.log_terms)
        return times(errors, np.einsum("aki,ki->ai", marginal.mean_scores, responsibilities))

    def _error_quantiles(
        self, level: float, points: np.ndarray, errors: np.ndarray, blurred: np.ndarray
    ) -> np.ndarray:
        marginal = Marginal.of(self.mixture, points, blurred)
        normalise(responsibilities := marginal.log_terms)
        levels, quantiles = np.full(points.shape[1], level), []
        for place, covariances in enumerate(errors[:, :, None]):
            means = (covariances * marginal.mean_scores).sum(axis=0)
            explained = (covariances * times(marginal.precisions, covariances)).sum(axis=0)
            sds = np.sqrt(np.maximum(covariances[place] - explained, 0))
            quantiles.append(UnivariateMixture(responsibilities, means, sds).quantile(levels))
        return np.array(quantiles)

    def _log_densities(
        self, points: np.ndarray, errors: np.ndarray, blurred: np.ndarray
    ) -> np.ndarray:
        joint = normalise(Marginal.of(self.mixture, points, blurred).log_terms)
        indices = np.arange(self._n_noisy, len(points))
        if not len(indices):
            return joint
        noise = blurred[self._n_noisy :, self._n_noisy :, :1]
        of_indices = Marginal.of(self.mixture.marginal(indices), points[indices], noise)
        return joint - normalise(of_indices.log_terms)

    @property
    def _n_noisy(self) -> int:
        return len(self.reduction.units)

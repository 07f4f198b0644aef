"""The doubly-smoothed likelihood of censored pairs, and its maximiser."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from skdsmle.solvers.fixed_point import Update, ascend
from skdsmle.solvers.solution import Report, Solution
from skdsmle.survival.axis import Axis
from skdsmle.survival.pairs import Pairs

TINY = 1e-100  # keeps 0 / 0 at 0 for outcomes that neither the data nor the model have
_PRIOR_PAIRS = 1.0  # as few as will place the mass on which the data are silent
_ROUNDING = 1e-14  # in a sum over the table, relative to it


@dataclass(frozen=True)
class Observation:
    """A table of data, and the matrices that turn the cells' masses into its model.

    An `overlap`, times the masses, adds to the model's last rows and columns.
    """

    shares: np.ndarray
    first: np.ndarray
    second: np.ndarray
    overlap: np.ndarray | float = 0.0

    def model(self, masses: np.ndarray) -> np.ndarray:
        model = self.first @ masses @ self.second.T
        model[-masses.shape[0] :, -masses.shape[1] :] += self.overlap * masses
        return np.maximum(model, TINY, out=model)

    def redistribute(self, masses: np.ndarray, model: np.ndarray | None = None) -> np.ndarray:
        """EM's step: share each entry of the data among the cells that could have given it."""
        ratios = self.shares / (self.model(masses) if model is None else model)
        last = ratios[-masses.shape[0] :, -masses.shape[1] :]
        return masses * (self.first.T @ ratios @ self.second + self.overlap * last)


def smoothed(pairs: Pairs, deviations: np.ndarray) -> Observation:
    """Move the events of the data and of the model by one kernel. Censoring times stay."""
    kernels, models = [], []
    for axis, deviation in zip(pairs.axes, deviations, strict=True):
        kernels.append(block_diag(axis.kernel(deviation), np.eye(len(axis))))
        models.append(kernels[-1] @ (_uncensored(axis, pairs.total)[:, None] * axis.compatible))
    return Observation(
        kernels[0] @ pairs.shares @ kernels[1].T, models[0], models[1], pairs.overlap
    )


def _uncensored(axis: Axis, total: float) -> np.ndarray:
    """The chance that an event in each cell is seen, and then 1 for each censoring.

    It varies under the kernel, so it does not factor out as it does from an ordinary likelihood.
    """
    return np.r_[axis.failures / total / axis.masses, np.ones(len(axis))]


def maximise(
    pairs: Pairs,
    deviations: np.ndarray,
    tol: float,
    max_iter: int,
    report: Report | None = None,
) -> Solution[np.ndarray]:
    """Maximise the smoothed likelihood, with one more pair spread as under independence.

    That pair makes the objective strictly concave, and places the mass on which data are silent.
    """
    observation, independent = smoothed(pairs, deviations), pairs.independent
    prior = independent * (_PRIOR_PAIRS / pairs.total)
    size = 1 + prior.sum()

    def apply(points: np.ndarray) -> Update:
        # In square roots every step gives positive masses, and small ones are well scaled.
        roots = np.abs(points.reshape(prior.shape)) / np.linalg.norm(points) + np.sqrt(TINY)
        masses = roots**2
        model = observation.model(masses)
        objective = np.vdot(observation.shares, np.log(model)) + np.vdot(prior, np.log(masses))
        updated = (observation.redistribute(masses, model) + prior) / size
        return Update(
            points=roots.reshape(1, -1),
            objectives=np.array([objective]),
            steps=(np.sqrt(updated) - roots).reshape(1, -1),
            gradients=(2 * size * (updated - masses) / roots).reshape(1, -1),
            errors=_ROUNDING * abs(float(objective)),
        )

    (solution,) = ascend(apply, np.sqrt(independent).reshape(1, -1), tol, max_iter, report)
    return solution.with_estimate(solution.estimate.reshape(prior.shape) ** 2)

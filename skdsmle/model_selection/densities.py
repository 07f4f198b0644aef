"""Fitted densities of any of our estimators, in the one form that distances to them need."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted

from skdsmle.core.rows import Rows, slices
from skdsmle.core.threads import block_threads, map_blocks
from skdsmle.disparity import DSMinDisparity
from skdsmle.disparity.laws import NormalLaw, ProductLaw
from skdsmle.distributions.gaussians import Gaussians, Mixture
from skdsmle.mixture import DSMixture
from skdsmle.mixture.covariance_types import COVARIANCE_TYPES
from skdsmle.mixture.layout import Layout
from skdsmle.mixture.standard_errors import scores
from skdsmle.smoothing.rounding import rounding_variance
from skdsmle.smoothing.sobol import sobol_levels


def density_of(estimator: Any) -> "GaussianDensity | ProductDensity":
    check_is_fitted(estimator)
    if isinstance(estimator, DSMixture):
        return GaussianDensity(estimator._mixture, estimator._layout)
    if not isinstance(estimator, DSMinDisparity):
        raise ValueError(
            f"A fitted DSMixture or DSMinDisparity is needed; got {type(estimator).__name__}."
        )
    law = estimator._law
    if not isinstance(law, NormalLaw):
        return ProductDensity(law)
    held = estimator._margins.families[0].held
    is_fixed = np.array([[True], ["loc" in held], ["scale" in held]])
    mixture = Mixture(np.ones(1), law.mean[None], law.covariance[None])
    return GaussianDensity(mixture, Layout(COVARIANCE_TYPES["full"], is_fixed, law.kept))


@dataclass(frozen=True)
class Clouds:
    """Weighted normals, or with no covariances weighted points, one to a row."""

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray | None = None

    def mapped(self, origin: np.ndarray, matrix: np.ndarray) -> Self:
        """The law of `matrix` (x - `origin`)."""
        covariances = None if self.covariances is None else matrix @ self.covariances @ matrix.T
        return type(self)(self.weights, (self.means - origin) @ matrix.T, covariances)


@dataclass(frozen=True)
class GaussianDensity:
    mixture: Mixture
    layout: Layout

    @property
    def n_parameters(self) -> int:
        return self.layout.n_parameters

    @property
    def clouds(self) -> Clouds:
        """The density on all columns, in the data's units."""
        return self._clouds(self.mixture)

    def _clouds(self, mixture: Mixture) -> Clouds:
        covariances = mixture.covariances
        if covariances.ndim == 2:
            covariances = covariances[..., None] * np.eye(covariances.shape[1])
        return Clouds(mixture.weights, mixture.means, covariances)

    @property
    def _kept(self) -> Mixture:
        return self.mixture.on_columns(self.layout.kept_columns)

    @property
    def _frame(self) -> tuple[np.ndarray, np.ndarray]:
        clouds = self._clouds(self._kept)
        pooled = np.average(np.asarray(clouds.covariances), axis=0, weights=clouds.weights)
        return clouds.means[clouds.weights.argmax()], np.linalg.inv(np.linalg.cholesky(pooled))

    def coordinates(self, X: np.ndarray) -> np.ndarray:
        """Rows in coordinates in which a component has about unit covariance."""
        origin, matrix = self._frame
        return (X[:, self.layout.kept_columns] - origin) @ matrix.T

    def without_rounding(self, rows: Rows) -> tuple[Rows, float]:
        """Rows whose rounding a test will not see, if it adds this variance to its kernel."""
        kept, matrix = self.layout.kept_columns, self._frame[1]
        rounding = rounding_variance(rows, hide_heaps=False)[kept]
        return rows, float(2 * np.linalg.eigvalsh(matrix * rounding @ matrix.T)[-1])

    def characteristic(self, frequencies: np.ndarray) -> np.ndarray:
        """The characteristic function in those coordinates, with a frequency to a row."""
        return characteristic(self._clouds(self._kept).mapped(*self._frame), frequencies)

    def draws(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Evenly spread rows from the density, and their weights."""
        clouds = self.clouds
        normals = ndtri(sobol_levels(clouds.means.shape[1], max(size // len(clouds.weights), 512)))
        rows = (
            clouds.means[:, None] + normals @ np.linalg.cholesky(np.asarray(clouds.covariances)).mT
        )
        return np.vstack(list(rows)), np.repeat(clouds.weights / len(normals), len(normals))

    def scores(self, X: np.ndarray) -> np.ndarray:
        """The gradient of each row's log density in the free parameters, one row to a row."""
        gaussians = Gaussians.factor(self._kept, self.layout.covariance_type.algebra)
        return scores(gaussians, self.layout, X[:, self.layout.kept_columns].T).T


@dataclass(frozen=True)
class ProductDensity:
    """The same for independent columns. Its coordinates are normal scores, or counts in sds."""

    law: ProductLaw

    @property
    def n_parameters(self) -> int:
        return sum(len(family.free) for family in self.law.families)

    @property
    def clouds(self) -> Clouds:
        if len(self.law.families) == 1:
            ((values, shares),) = self.law.atoms()
            return Clouds(shares, values[:, None])
        rows, weights = self.draws(2**13)
        return Clouds(weights, rows)

    def coordinates(self, X: np.ndarray) -> np.ndarray:
        return np.transpose(
            [self._normal_scores(place, column) for place, column in enumerate(X.T)]
        )

    def without_rounding(self, rows: Rows) -> tuple[Rows, float]:
        if not self.law.steps.any():
            return rows, 0.0
        copies = np.ceil(rows.weights * min(1, 2e6 / rows.total)).astype(np.intp)
        values = self.law.unrounded(rows.values().repeat(copies, axis=0), np.random.default_rng(0))
        # A draw that stands for several rows has the noise of one, so it counts as one.
        return Rows.from_array(values, np.minimum(rows.weights / copies, 1).repeat(copies)), 0.0

    def _normal_scores(self, place: int, values: np.ndarray) -> np.ndarray:
        family, params = self.law.families[place], self.law.params[place]
        levels = family.distribution.cdf(values, **params)
        if family.discrete:
            levels -= family.distribution.pmf(values, **params) / 2
        return ndtri(np.clip(levels, 1e-12, 1 - 1e-12))

    def characteristic(self, frequencies: np.ndarray) -> np.ndarray:
        if not self.law.families[0].discrete:
            return np.exp(-(frequencies**2).sum(axis=1) / 2) + 0j
        margins = [
            characteristic(
                Clouds(shares, self._normal_scores(place, values)[:, None]), frequencies[:, [place]]
            )
            for place, (values, shares) in enumerate(self.law.atoms())
        ]
        return np.prod(margins, axis=0)

    def draws(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        rows = self.law.quantiles(sobol_levels(len(self.law.families), size))
        return rows, np.full(len(rows), 1 / len(rows))

    def scores(self, X: np.ndarray) -> np.ndarray:
        slopes = []
        for family, params, column in zip(self.law.families, self.law.params, X.T, strict=True):
            units = np.array([params["scale"] if name == "loc" else 1.0 for name in family.free])
            shifts = 1e-5 * np.array([np.diag(units), -np.diag(units)])
            varied = family.params((family.point(params) + shifts)[..., None, :])
            above, below = np.broadcast_to(
                family.log_density(column, varied), (2, len(units), len(X))
            )
            with np.errstate(invalid="ignore"):
                # A row at an end of the support, such as a zero from rounding, has no score.
                slopes.append(np.nan_to_num((above - below) / 2e-5, posinf=0, neginf=0))
        return np.vstack(slopes).T


def waves(points: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """The cosine and then the sine of each frequency at each point, one point to a row."""
    phases = points @ frequencies.T
    # Single precision is five times faster, and after this reduction errs by 1e-7.
    phases = (phases - 2 * np.pi * np.rint(phases / (2 * np.pi))).astype(np.float32)
    return np.hstack([np.cos(phases), np.sin(phases)], dtype=np.float64)


def characteristic(clouds: Clouds, frequencies: np.ndarray) -> np.ndarray:
    """The characteristic function of clouds, with a frequency to a row."""
    if clouds.covariances is not None:
        decays = np.vecdot(frequencies @ clouds.covariances, frequencies) / 2
        return clouds.weights @ np.exp(1j * clouds.means @ frequencies.T - decays)

    def of_block(block: slice) -> np.ndarray:
        return clouds.weights[block] @ waves(clouds.means[block], frequencies)

    blocks = list(slices(len(clouds.weights), len(frequencies)))
    with block_threads(None) as n_threads:
        means = np.asarray(sum(map_blocks(of_block, blocks, n_threads)))
    return means[: len(frequencies)] + 1j * means[len(frequencies) :]

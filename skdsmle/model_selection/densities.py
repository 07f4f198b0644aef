"""Fitted densities of any of our estimators, in the one form that distances to them need."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted

from skdsmle.core.rows import Rows, slices
from skdsmle.core.threads import block_threads, map_blocks
from skdsmle.distributions.discrete import Discrete
from skdsmle.distributions.gaussians import Gaussians
from skdsmle.distributions.mixture import Mixture
from skdsmle.distributions.normal import Normal
from skdsmle.distributions.product import Margin, Product
from skdsmle.mixture.covariance_types import COVARIANCE_TYPES
from skdsmle.mixture.layout import Layout
from skdsmle.mixture.scores import scores
from skdsmle.model_selection.protocols import DensityModel
from skdsmle.smoothing.rounding import rounding_variance
from skdsmle.smoothing.sobol import sobol_levels

_LEAST_DRAWS = 512  # from each component, however many there are
_N_ATOMS = 2**13  # rows that stand for independent columns in a distance
_MOST_UNROUNDED = 2e6  # rows that are drawn within their rounding, which bounds the memory
_STEP = 1e-5  # of a central difference, which balances its two errors
_LEAST_TAIL = 1e-12  # keeps the normal score of a row outside the support finite


def density_of(estimator: object) -> "GaussianDensity | ProductDensity":
    check_is_fitted(estimator)
    if not isinstance(estimator, DensityModel):
        raise ValueError(
            f"A fitted DSMixture or DSMinDisparity is needed; got {type(estimator).__name__}."
        )
    match estimator.fitted_density():
        case Mixture() as mixture, Layout() as layout:
            return GaussianDensity(mixture, layout)
        case Normal() as normal, list() as fixed:
            return _as_mixture(normal, fixed)
        case Product() as product, _:
            return ProductDensity(product)
    raise ValueError(f"This {type(estimator).__name__} has a density that cannot be compared.")


def _as_mixture(normal: Normal, fixed: list[str]) -> "GaussianDensity":
    is_fixed = np.array([[True], ["loc" in fixed], ["scale" in fixed]])
    mixture = Mixture(np.ones(1), normal.mean[None], normal.covariance[None])
    return GaussianDensity(mixture, Layout(COVARIANCE_TYPES["full"], is_fixed, normal.kept))


@dataclass(frozen=True)
class GaussianDensity:
    mixture: Mixture
    layout: Layout

    @property
    def n_parameters(self) -> int:
        return self.layout.n_parameters

    @property
    def distribution(self) -> Mixture:
        """The density on all columns, in the data's units."""
        return self.mixture

    @property
    def _kept(self) -> Mixture:
        return self.mixture.marginal(self.layout.kept_columns)

    @property
    def _frame(self) -> tuple[np.ndarray, np.ndarray]:
        kept = self._kept
        pooled = np.average(kept.matrices, axis=0, weights=kept.weights)
        return kept.means[kept.weights.argmax()], np.linalg.inv(np.linalg.cholesky(pooled))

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
        return characteristic(self._kept.mapped(*self._frame), frequencies)

    def draws(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Evenly spread rows from the density, and their weights."""
        mixture = self.mixture
        normals = ndtri(
            sobol_levels(mixture.means.shape[1], max(size // len(mixture.weights), _LEAST_DRAWS))
        )
        rows = mixture.means[:, None] + normals @ np.linalg.cholesky(mixture.matrices).mT
        return np.vstack(list(rows)), np.repeat(mixture.weights / len(normals), len(normals))

    def scores(self, X: np.ndarray) -> np.ndarray:
        """The gradient of each row's log density in the free parameters, one row to a row."""
        gaussians = Gaussians.factor(self._kept, self.layout.covariance_type.algebra)
        return scores(gaussians, self.layout, X[:, self.layout.kept_columns].T).T


@dataclass(frozen=True)
class ProductDensity:
    """The same for independent columns. Its coordinates are normal scores, or counts in sds."""

    product: Product

    @property
    def n_parameters(self) -> int:
        return sum(len(margin.family.free) for margin in self.product.margins)

    @property
    def distribution(self) -> Discrete:
        if len(self.product.margins) == 1:
            return self.product.margins[0].atoms()
        rows, weights = self.draws(_N_ATOMS)
        return Discrete(rows.T, weights)

    def coordinates(self, X: np.ndarray) -> np.ndarray:
        return np.transpose(
            [_normal_scores(margin, column) for margin, column in self.product.paired(X)]
        )

    def without_rounding(self, rows: Rows) -> tuple[Rows, float]:
        if not any(margin.step for margin in self.product.margins):
            return rows, 0.0
        copies = np.ceil(rows.weights * min(1, _MOST_UNROUNDED / rows.total)).astype(np.intp)
        values = self.product.unrounded(
            rows.values().repeat(copies, axis=0), np.random.default_rng(0)
        )
        # A draw that stands for several rows has the noise of one, so it counts as one.
        return Rows.from_array(values, np.minimum(rows.weights / copies, 1).repeat(copies)), 0.0

    def characteristic(self, frequencies: np.ndarray) -> np.ndarray:
        if not self.product.margins[0].family.discrete:
            return np.exp(-(frequencies**2).sum(axis=1) / 2) + 0j
        factors = []
        for margin, own in self.product.paired(frequencies):
            counts = margin.atoms()
            scores = Discrete(_normal_scores(margin, counts.atoms), counts.weights)
            factors.append(characteristic(scores, own[:, None]))
        return np.prod(factors, axis=0)

    def draws(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        rows = self.product.quantiles(sobol_levels(len(self.product.margins), size))
        return rows, np.full(len(rows), 1 / len(rows))

    def scores(self, X: np.ndarray) -> np.ndarray:
        slopes = []
        for margin, column in self.product.paired(X):
            family, params = margin.family, margin.params
            units = family.units(family.point(params))
            shifts = _STEP * np.array([np.diag(units), -np.diag(units)])
            varied = family.params((family.point(params) + shifts)[..., None, :])
            above, below = np.broadcast_to(
                family.log_density(column, varied), (2, len(units), len(X))
            )
            with np.errstate(invalid="ignore"):
                # A row at an end of the support, such as a zero from rounding, has no score.
                slopes.append(np.nan_to_num((above - below) / (2 * _STEP), posinf=0, neginf=0))
        return np.vstack(slopes).T


def _normal_scores(margin: Margin, values: np.ndarray) -> np.ndarray:
    distribution = margin.family.distribution
    levels = margin.family.cdf(values, margin.params)
    if margin.family.discrete:
        levels -= distribution.pmf(values, **margin.params) / 2
    return ndtri(np.clip(levels, _LEAST_TAIL, 1 - _LEAST_TAIL))


def waves(points: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """The cosine and then the sine of each frequency at each point, one point to a row."""
    phases = points @ frequencies.T
    # Single precision is five times faster, and after this reduction errs by 1e-7.
    phases = (phases - 2 * np.pi * np.rint(phases / (2 * np.pi))).astype(np.float32)
    return np.hstack([np.cos(phases), np.sin(phases)], dtype=np.float64)


def characteristic(distribution: Mixture | Discrete, frequencies: np.ndarray) -> np.ndarray:
    """The characteristic function, with a frequency to a row."""
    weights = distribution.weights
    if isinstance(distribution, Mixture):
        decays = np.vecdot(frequencies @ distribution.matrices, frequencies) / 2
        return weights @ np.exp(1j * distribution.means @ frequencies.T - decays)

    def of_block(block: slice) -> np.ndarray:
        return weights[block] @ waves(distribution.atoms[:, block].T, frequencies)

    blocks = list(slices(len(weights), len(frequencies)))
    with block_threads(None) as n_threads:
        means = np.asarray(sum(map_blocks(of_block, blocks, n_threads)))
    return means[: len(frequencies)] + 1j * means[len(frequencies) :]

"""Parameter values that the user supplies, to hold fixed or to start from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from skdsmle.core.algebra import Full
from skdsmle.core.header import Header
from skdsmle.core.reading import unmasked
from skdsmle.distributions.mixture import Mixture
from skdsmle.mixture.covariance_types import CovarianceType
from skdsmle.smoothing.kernel import Kernel, is_positive_definite

Values = dict[int, np.ndarray]

_SUM_TOLERANCE = 1e-6  # lets through weights that were held as float32
_LEAST_WEIGHT = 1e-12  # keeps every logarithm finite


@dataclass(frozen=True)
class UserValues:
    """Values by component. Covariances are stored as the fit stores them."""

    weights: Values = field(default_factory=dict)
    means: Values = field(default_factory=dict)
    covariances: Values = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.weights or self.means or self.covariances)

    def __or__(self, other: Self) -> "UserValues":
        return UserValues(
            self.weights | other.weights,
            self.means | other.means,
            self.covariances | other.covariances,
        )

    def mask(self, n_components: int) -> np.ndarray:
        """Which components have a given weight, mean and covariance, as three rows."""
        groups = [self.weights, self.means, self.covariances]
        return np.array([[label in group for label in range(n_components)] for group in groups])

    def whitened(self, kernel: Kernel, algebra: Full, *, smoothed: bool = True) -> "UserValues":
        """The same values in the kernel's coordinates, with the kernel added if `smoothed`."""
        added = algebra.identity(len(kernel.covariance)) * smoothed
        return UserValues(
            self.weights,
            {label: kernel.whiten(mean[None])[:, 0] for label, mean in self.means.items()},
            {
                label: kernel.whiten_covariance(kept) + added
                for label, covariance in self.covariances.items()
                for kept in [kernel.columns.restrict(covariance, diagonal=kernel.diagonal)]
            },
        )

    def impose(self, mixtures: Mixture) -> Mixture:
        """Put these values into a stack of mixtures. The other weights share what is left."""
        if not self:
            return mixtures
        weights, means = mixtures.weights.copy(), mixtures.means.copy()
        covariances = mixtures.covariances.copy()
        if self.weights:
            weights[:, list(self.weights)] = 0
            left = max(1 - sum(map(float, self.weights.values())), _LEAST_WEIGHT)
            weights *= left / np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(float).tiny)
        for target, values in [
            (weights, self.weights),
            (means, self.means),
            (covariances, self.covariances),
        ]:
            for label, value in values.items():
                target[:, label] = value
        return Mixture(weights, means, covariances)

    def labels_for(self, mixtures: Mixture, algebra: Full) -> np.ndarray:
        """Order each mixture's components so that imposing these values costs least."""
        shares, variances = mixtures.weights, algebra.variances(mixtures.covariances)
        # costs[mixture, label, component] is roughly the likelihood that the match would lose.
        costs = np.zeros((*shares.shape, shares.shape[1]))
        for label, weight in self.weights.items():
            costs[:, label] += (
                shares * np.log(shares / max(weight, _LEAST_WEIGHT)) - shares + weight
            )
        for label, mean in self.means.items():
            distances = ((mixtures.means - mean) ** 2 / variances).sum(axis=-1)
            costs[:, label] += shares * np.log1p(distances) / 2
        for label, covariance in self.covariances.items():
            ratios = variances / algebra.variances(covariance)
            costs[:, label] += shares * (ratios - 1 - np.log(ratios)).sum(axis=-1) / 2
        return np.array([linear_sum_assignment(cost)[1] for cost in costs])


@dataclass(frozen=True)
class Reader:
    """Checks the user's values against the model's dimensions."""

    covariance_type: CovarianceType
    n_components: int
    header: Header

    @property
    def n_columns(self) -> int:
        return len(self.header.labels)

    def fixed(self, fixed: Mapping[str, Any] | None) -> UserValues:
        """Read the `fixed` parameter."""
        if fixed is None:
            return UserValues()
        if not isinstance(fixed, Mapping) or set(fixed) - {"weights", "means", "covariances"}:
            raise ValueError(
                "fixed must be a dict with keys among 'weights', 'means' and 'covariances'; "
                f"got {fixed!r}."
            )
        return UserValues(
            self._weights(fixed.get("weights"), "fixed['weights']", zeros=False),
            self._by_component(fixed.get("means"), (self.n_columns,), "fixed['means']"),
            self._matrices(fixed.get("covariances"), "fixed['covariances']"),
        )

    def start(self, weights: Any, means: Any, precisions: Any) -> UserValues:
        """Read `weights_init`, `means_init` and `precisions_init`."""
        inverse = self.covariance_type.algebra.inverse
        matrices = self._matrices(precisions, "precisions_init")
        return UserValues(
            self._weights(weights, "weights_init", zeros=True),
            self._by_component(means, (self.n_columns,), "means_init"),
            {label: inverse(matrix) for label, matrix in matrices.items()},
        )

    def mixture(self, weights: ArrayLike, means: ArrayLike, covariances: ArrayLike) -> Mixture:
        """Read all the parameters of a mixture."""
        groups = [
            self._weights(weights, "weights", zeros=True),
            self._by_component(means, (self.n_columns,), "means"),
            self._matrices(covariances, "covariances"),
        ]
        if any(len(group) < self.n_components for group in groups):
            raise ValueError("weights, means and covariances must each cover every component.")
        labels = range(self.n_components)
        return Mixture(*(np.array([group[label] for label in labels]) for group in groups))

    def _weights(self, given: Any, name: str, *, zeros: bool) -> Values:
        weights = self._by_component(given, (), name)
        total = sum(map(float, weights.values()))
        complete = len(weights) == self.n_components
        least = min(map(float, weights.values()), default=1)
        if (least < 0 if zeros else least <= 0) or (
            abs(total - 1) > _SUM_TOLERANCE if complete else total >= 1
        ):
            raise ValueError(
                f"{name} must be {'0 or more' if zeros else 'positive'} and sum to 1, or to less "
                f"if some are left out; got {given!r}."
            )
        return weights

    def _matrices(self, given: Any, name: str) -> Values:
        kind = self.covariance_type
        if kind.tied and given is not None:
            if isinstance(given, Mapping):
                raise ValueError(f"Tied components share one matrix: give {name} as that matrix.")
            given = [given] * self.n_components
        matrices = self._by_component(
            given, kind.public_shape(1, self.n_columns)[not kind.tied :], name
        )
        if kind.shape == "spherical":
            matrices = {label: np.full(self.n_columns, value) for label, value in matrices.items()}
        if not all(map(is_positive_definite, matrices.values())):
            raise ValueError(f"{name} must be positive, or symmetric and positive definite.")
        return matrices

    def _by_component(self, given: Any, shape: tuple[int, ...], name: str) -> Values:
        if given is None:
            return {}
        if not isinstance(given, Mapping):
            given = self._in_order(given, shape, name)
            given = dict(enumerate(np.atleast_1d(_as_numbers(given, name))))
            if len(given) != self.n_components:
                raise ValueError(
                    f"{name} has {len(given)} entries; give one for each of the "
                    f"{self.n_components} components."
                )
        values = {}
        for label, entry in given.items():
            if not isinstance(label, Integral) or not 0 <= int(label) < self.n_components:
                raise ValueError(
                    f"{name} names component {label!r}; they run from 0 to {self.n_components - 1}."
                )
            value = _as_numbers(self._in_order(entry, shape, name), name)
            if value.size == 1 == np.prod(shape):
                value = value.reshape(shape)
            if value.shape != shape or not np.isfinite(value).all():
                raise ValueError(
                    f"Each entry of {name} must be finite, with shape {shape}; got {entry!r}."
                )
            values[int(label)] = value
        return values

    def _in_order(self, given: Any, shape: tuple[int, ...], name: str) -> Any:
        """Resolve the labels of Series and frames whose values run over several columns."""
        if not shape or self.n_columns == 1:
            return given
        if isinstance(given, list | tuple):
            return [self._in_order(entry, shape, name) for entry in given]
        return self.header.aligned(given, name, square=len(shape) == 2)


def _as_numbers(given: Any, name: str) -> np.ndarray:
    try:
        return np.array(unmasked(given), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be an array of numbers, or a dict by component; got {given!r}."
        ) from error

"""scikit-learn's four covariance types."""

from dataclasses import dataclass

import numpy as np

from skdsmle.core.algebra import Diagonal, Full
from skdsmle.smoothing.kernel import Shape


@dataclass(frozen=True)
class CovarianceType:
    """One of scikit-learn's four types. Inside, every component has a covariance of its own."""

    algebra: Full
    shape: Shape
    tied: bool = False

    def pool(self, covariances: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Impose the type on free covariances, as its M step does."""
        if self.tied:
            pooled = (covariances * weights[..., None, None]).sum(axis=-3, keepdims=True)
        elif self.shape == "spherical":
            pooled = covariances.mean(axis=-1, keepdims=True)
        else:
            return covariances
        return np.broadcast_to(pooled, covariances.shape).copy()

    def public_shape(self, n_components: int, n_columns: int) -> tuple[int, ...]:
        """The shape of scikit-learn's `covariances_`."""
        own = {"full": (n_columns, n_columns), "diag": (n_columns,), "spherical": ()}[self.shape]
        return own if self.tied else (n_components, *own)

    def to_public(self, covariances: np.ndarray) -> np.ndarray:
        if self.tied:
            return covariances[0].copy()
        return covariances[:, 0].copy() if self.shape == "spherical" else covariances

    def from_factors(self, precisions_cholesky: np.ndarray) -> np.ndarray:
        """scikit-learn's `covariances_`, from its `precisions_cholesky_`."""
        algebra, factors = self.algebra, precisions_cholesky
        return algebra.inverse(algebra.product(factors, algebra.transpose(factors)))

    def from_public(self, covariances: np.ndarray, n_components: int, n_columns: int) -> np.ndarray:
        if self.tied:
            return np.broadcast_to(covariances, (n_components, n_columns, n_columns))
        if self.shape == "spherical":
            return np.broadcast_to(covariances[:, None], (n_components, n_columns))
        return covariances


COVARIANCE_TYPES = {
    "full": CovarianceType(Full(), "full"),
    "tied": CovarianceType(Full(), "full", tied=True),
    "diag": CovarianceType(Diagonal(), "diag"),
    "spherical": CovarianceType(Diagonal(), "spherical"),
}


def type_of_shape(shape: tuple[int, ...], n_components: int, n_columns: int) -> str:
    """The name of the type whose `covariances_` have this shape."""
    fitting = [
        name
        for name, kind in COVARIANCE_TYPES.items()
        if kind.public_shape(n_components, n_columns) == shape
    ]
    # In one column, the types that share a shape are one model.
    if not fitting or (len(fitting) > 1 and n_columns > 1):
        raise ValueError(
            f"covariances has shape {shape}, which for {n_components} components in {n_columns} "
            f"columns fits {' and '.join(fitting) or 'no type'}. Give covariance_type, or "
            f"matrices of shape {(n_components, n_columns, n_columns)}."
        )
    return fitting[0]

"""From covariates to features, through any basis, and on to a whitened design."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.linalg import solve_triangular
from sklearn.base import clone
from sklearn.utils import check_array
from sklearn.utils.validation import has_fit_parameter

from skdsmle.core.columns import check_spread, find_columns
from skdsmle.core.rows import Rows


@dataclass(frozen=True)
class Basis:
    """A fitted transformer, and the kind of frame in which it takes the covariates, if any."""

    transformer: Any
    names: list[str]
    frame: type | None

    def fitted(self, values: np.ndarray, weights: np.ndarray) -> "Basis":
        transformer = clone(self.transformer)
        weighted = (weights != 1).any() and has_fit_parameter(transformer, "sample_weight")
        extra = {"sample_weight": weights} if weighted else {}
        transformer.fit(self._framed(values), None, **extra)
        return Basis(transformer, self.names, self.frame)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        features = self.transformer.transform(self._framed(values))
        features = features.toarray() if hasattr(features, "toarray") else features
        features = check_array(features, dtype=np.float64, ensure_all_finite=False)
        if not np.isfinite(features).all():
            raise ValueError(
                "basis returned NaN or infinity. It must take any real value of a noisy covariate; "
                "if the error is additive on a log scale, take the log before this estimator."
            )
        return features

    def feature_names(self, n_features: int) -> list[str]:
        try:
            return list(self.transformer.get_feature_names_out(self.names))
        except AttributeError:  # a FunctionTransformer, alone or in a pipeline, may have no names
            return [f"basis{place}" for place in range(n_features)]

    def _framed(self, values: np.ndarray) -> Any:
        if self.frame is None:
            return values.copy()
        return self.frame(dict(zip(self.names, values.T, strict=True)))


@dataclass(frozen=True)
class Whitening:
    """The map from features to a design: a constant, then uncorrelated columns of variance 1.

    A feature that is constant, or a linear function of earlier ones, is left out.
    """

    origin: np.ndarray
    matrix: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, weights: np.ndarray, names: list[str]) -> Self:
        rows, shares = Rows.in_order(features, weights), weights / weights.sum()
        check_spread(rows, names)
        kept, origin = find_columns(rows).kept, shares @ features
        if len(kept) + 1 >= len(weights):
            raise ValueError(
                f"{len(kept) + 1} coefficients need more than {len(weights)} distinct rows "
                f"(n_samples={weights.sum():g}). Use fewer columns, or a smaller basis."
            )
        centred = (features[:, kept] - origin[kept]) * np.sqrt(shares)[:, None]
        triangle = np.asarray(np.linalg.qr(centred, mode="r"))
        matrix = np.zeros((len(kept) + 1, len(origin)))
        matrix[1:, kept] = solve_triangular(triangle, np.eye(len(kept))).T
        return cls(origin, matrix)

    def design(self, features: np.ndarray) -> np.ndarray:
        """A row for each coefficient, and a column for each row of features."""
        design = self.matrix @ (features - self.origin).T
        design[0] = 1
        return design

    @property
    def to_features(self) -> np.ndarray:
        """The map from the design's coefficients to the intercept and the features' slopes."""
        intercept = np.eye(len(self.matrix))[0] - self.matrix @ self.origin
        return np.vstack([intercept, self.matrix.T])

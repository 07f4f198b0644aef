"""From covariates to features, through any basis, and on to a whitened design."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.linalg import solve_triangular
from sklearn.base import clone
from sklearn.utils import check_array
from sklearn.utils.validation import has_fit_parameter

from skdsmle.core.columns import check_spread, find_columns
from skdsmle.core.rows import Rows, slices
from skdsmle.errors.model import Covariates

MAX_NUMBERS = 10**8  # that are held for the integral through a basis
_ROUNDING = 1e-13  # of a correlation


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

    def at_moves(self, covariates: Covariates, moves: np.ndarray) -> np.ndarray:
        """The features, as (draws, rows, features), after moves of shape (noisy, draws, rows)."""
        values = np.repeat(covariates.values[None], moves.shape[1], axis=0)
        values[..., covariates.noisy] += moves.transpose(1, 2, 0)
        return self(values.reshape(-1, values.shape[2])).reshape(*values.shape[:2], -1)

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
    sds: np.ndarray
    matrix: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, weights: np.ndarray, names: list[str]) -> Self:
        rows, shares = Rows.in_order(features, weights), weights / weights.sum()
        check_spread(rows, names)
        kept, origin = find_columns(rows).kept, shares @ features
        if len(kept) + 1 >= min(len(weights), weights.sum()):
            raise ValueError(
                f"{len(kept) + 1} coefficients need more than {len(weights)} distinct rows "
                f"(n_samples={weights.sum():g}). Use fewer columns, or a smaller basis."
            )
        # Cholesky's method loses digits only in the whitening, on which no estimate depends.
        covariance = np.zeros((len(origin), len(origin)))
        for block in slices(*features.shape):
            centred = features[block] - origin
            covariance += centred.T * shares[block] @ centred
        sds = np.sqrt(np.diag(covariance))
        correlation = covariance[np.ix_(kept, kept)] / sds[kept] / sds[kept, None]
        root = np.linalg.cholesky(correlation + _ROUNDING * np.eye(len(kept)))
        matrix = np.zeros((len(kept) + 1, len(origin)))
        matrix[1:, kept] = solve_triangular(root, np.diag(1 / sds[kept]), lower=True)
        return cls(origin, sds, matrix)

    def design(self, features: np.ndarray) -> np.ndarray:
        """A row for each coefficient, and a column for each row of features."""
        design = np.empty((len(self.matrix), len(features)))
        for block in slices(*features.shape):
            design[:, block] = self.matrix @ (features[block] - self.origin).T
        design[0] = 1
        return design

    @property
    def to_features(self) -> np.ndarray:
        """The map from the design's coefficients to the intercept and the features' slopes."""
        intercept = np.eye(len(self.matrix))[0] - self.matrix @ self.origin
        return np.vstack([intercept, self.matrix.T])


@dataclass(frozen=True)
class DesignChanges:
    """How draws of some rows' true values change the features that they change at all.

    `features` has the shape (features, draws, rows), and `to_design` maps them to the design.
    """

    features: np.ndarray
    to_design: np.ndarray

    def of_predictor(self, coefficients: np.ndarray) -> np.ndarray:
        return np.tensordot(coefficients @ self.to_design, self.features, 1)

    def most_draws(self, n_rows: int, n_noisy: int) -> int:
        """The most draws that each of so many rows can have, with these features."""
        return MAX_NUMBERS // (n_rows * (len(self.features) + n_noisy + 2))

    def check_size(self, n_rows: int, n_noisy: int) -> None:
        """Refuse so many rows, if they have as many draws and features as these."""
        if n_rows > (most := self.most_draws(1, n_noisy) // self.features.shape[1]):
            raise ValueError(
                f"This basis serves at most {most:,} distinct rows, and X has {n_rows:,}. Use a "
                "smaller basis, or fewer rows."
            )

"""The DSImputer transformer."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from skdsmle.core.header import Column
from skdsmle.core.parameters import RandomState
from skdsmle.core.state import VersionedEstimator
from skdsmle.mixture.estimator import DSMixture
from skdsmle.mixture.options import ComponentCounts


class DSImputer(OneToOneFeatureMixin, TransformerMixin, VersionedEstimator):
    """Fill each gap with its expectation under a Gaussian mixture, given the rest of its row.

    The columns need no scaling. With an error model, noisy values are replaced by their
    expectations too, and columns of sds are left out of the result.

    Parameters
    ----------
    n_components : int, sequence of int or "auto", default="auto"
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    tails : {"normal", "heavy"}, default="normal"
    shrinkage : float or "auto", default="auto"
    error_variance : float, array-like or dict, optional
    error_std_columns : dict, optional
    max_iter : int, default=1000
    max_components : int, default=30
    weight_type : {"auto", "frequency", "sampling"}, default="auto"
    random_state : int, RandomState, Generator, None or "auto", default="auto"
    n_jobs : int, optional
        All are as in `DSMixture`.

    Attributes
    ----------
    mixture_ : DSMixture
        The fit, whose `impute` also gives standard deviations.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> DSImputer().fit(load_iris().data).transform([[5.0, 3.4, np.nan, 0.2]]).round(1)
    array([[5. , 3.4, 1.4, 0.2]])
    """

    def __init__(
        self,
        n_components: ComponentCounts = "auto",
        *,
        covariance_type: str = "full",
        tails: str = "normal",
        shrinkage: float | str = "auto",
        error_variance: ArrayLike | Mapping[Column, float] | None = None,
        error_std_columns: Mapping[Column, Column] | None = None,
        max_iter: int = 1000,
        max_components: int = 30,
        weight_type: str = "auto",
        random_state: RandomState = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tails = tails
        self.shrinkage = shrinkage
        self.error_variance = error_variance
        self.error_std_columns = error_std_columns
        self.max_iter = max_iter
        self.max_components = max_components
        self.weight_type = weight_type
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the mixture to rows that may have gaps."""
        self.mixture_ = DSMixture(**self.get_params(deep=False)).fit(X, sample_weight=sample_weight)
        self.n_iter_ = self.mixture_.n_iter_
        validate_data(self, X, skip_check_array=True)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return each row's expected true values."""
        check_is_fitted(self)
        return np.asarray(self.mixture_.impute(X))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of X's columns, less any that hold sds."""
        names, errors = super().get_feature_names_out(input_features), self.mixture_.error_model()
        return errors.renamed(names) if errors else names

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

"""The DSErrorsInVariablesClassifier estimator."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets

from skdsmle.core.header import Column
from skdsmle.core.parameters import RandomState
from skdsmle.core.reading import read_target
from skdsmle.core.reporting import warn
from skdsmle.measurement_error.glm_base import ErrorsInVariables
from skdsmle.measurement_error.regression.data import RegressionData
from skdsmle.measurement_error.regression.families import FAMILIES
from skdsmle.measurement_error.regression.options import CoefficientFit
from skdsmle.measurement_error.regression.predictions import Forecast


class DSErrorsInVariablesClassifier(ClassifierMixin, ErrorsInVariables):
    """Binary logistic regression on true covariates, of which some are measured with error.

    The coefficients solve Stefanski and Carroll's conditional score, which assumes nothing of the
    true covariates, with a weak penalty in Firth's manner that keeps the slopes finite. The rest is
    as in `DSErrorsInVariables`. The modelled class is `classes_[1]`.

    Parameters
    ----------
    error_variance, reliability, replicates, error_std_columns : optional
        The error model, as in `DSDeconvolution`. Each noisy column has exactly one source.
    reference_columns, validation_data, berkson_variance : optional
        Further sources, as in `DSErrorsInVariables`.
    basis, refine, cluster_column, strata_column, offset_column, n_atoms, weight_type : optional
        As in `DSErrorsInVariables`.
    h, kernel_scale, integration, n_draws, tol, max_iter, random_state, n_jobs, verbose : optional
        As in `DSErrorsInVariables`.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
    coef_ : ndarray of shape (n_coefs,)
        Log odds ratios. The other attributes are those of `DSErrorsInVariables`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=20_000)
    >>> y = rng.logistic(x) > 0  # a slope of 1
    >>> X = np.c_[x + rng.normal(size=len(x)), x + rng.normal(size=len(x))]
    >>> model = DSErrorsInVariablesClassifier(replicates={"x": [0, 1]}).fit(X, y)
    >>> model.coef_.round(1)
    array([1.])
    """

    def __init__(
        self,
        *,
        error_variance: ArrayLike | Mapping[Column, float] | None = None,
        reliability: ArrayLike | Mapping[Column, float] | None = None,
        replicates: Mapping[str, Sequence[Column]] | None = None,
        error_std_columns: Mapping[Column, Column] | None = None,
        reference_columns: Mapping[Column, Column] | None = None,
        validation_data: ArrayLike | None = None,
        berkson_variance: ArrayLike | Mapping[Column, float] | None = None,
        basis: TransformerMixin | None = None,
        refine: bool = True,
        cluster_column: Column | None = None,
        strata_column: Column | None = None,
        offset_column: Column | None = None,
        n_atoms: int | None = None,
        h: float | str = "auto",
        kernel_scale: str | ArrayLike = "auto",
        integration: str = "auto",
        n_draws: int | None = None,
        tol: float = 1e-3,
        max_iter: int = 1000,
        weight_type: str = "auto",
        random_state: RandomState = "auto",
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.error_variance = error_variance
        self.reliability = reliability
        self.replicates = replicates
        self.error_std_columns = error_std_columns
        self.reference_columns = reference_columns
        self.validation_data = validation_data
        self.berkson_variance = berkson_variance
        self.basis = basis
        self.refine = refine
        self.cluster_column = cluster_column
        self.strata_column = strata_column
        self.offset_column = offset_column
        self.n_atoms = n_atoms
        self.h = h
        self.kernel_scale = kernel_scale
        self.integration = integration
        self.n_draws = n_draws
        self.tol = tol
        self.max_iter = max_iter
        self.weight_type = weight_type
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def predict_proba(self, X: ArrayLike, *, exact: bool = False) -> np.ndarray:
        """Return each class's probability given the noisy `X`, or if `exact` the true `X`."""
        chances = np.clip(self._mean(X, exact), 0, 1)
        return np.c_[1 - chances, chances]

    def decision_function(self, X: ArrayLike, *, exact: bool = False) -> np.ndarray:
        """Return the log odds of `classes_[1]`."""
        return FAMILIES["logistic"].link(self._mean(X, exact))

    def predict(self, X: ArrayLike, *, exact: bool = False) -> np.ndarray:
        """Return the more probable class."""
        is_second = self._mean(X, exact) > 0.5
        return self.classes_[is_second.astype(np.intp)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._fitted_family = "logistic"

    def _warn_of_doubts(self, data: RegressionData, fit: CoefficientFit) -> None:
        if data.is_too_separable:
            warn(
                "The classes are separable, although errors of the stated size would have mixed "
                "them. Only the penalty keeps the slopes finite, and they have no standard errors.",
                ConvergenceWarning,
            )
        else:
            super()._warn_of_doubts(data, fit)

    def _new_y_interval(
        self, forecast: Forecast, sds: np.ndarray, alpha: float, exact: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        raise ValueError("A new class has no interval. Pass mean=True for one of its probability.")

    def _learn_response(self, y: ArrayLike | None, weights: np.ndarray) -> np.ndarray:
        y = read_target(y, len(weights))
        check_classification_targets(y)
        classes = np.unique(y)
        if len(classes) == 1:
            raise ValueError(
                f"y has only one class, {classes.tolist()[0]!r}; a classifier needs two."
            )
        if len(classes) > 2:
            raise ValueError(
                f"Only binary classification is supported, and y has {len(classes)} classes."
            )
        self.classes_ = classes
        return self._numbers(y)

    def _numbers(self, y: np.ndarray) -> np.ndarray:
        if not np.isin(y, self.classes_).all():
            raise ValueError(f"y has labels other than the fitted {self.classes_.tolist()}.")
        return (y == self.classes_[1]).astype(np.float64)

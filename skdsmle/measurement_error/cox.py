"""The DSErrorsInVariablesCox estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from skdsmle.core.header import Column
from skdsmle.core.parameters import RandomState
from skdsmle.core.reading import read_numbers
from skdsmle.core.weights import check_weights
from skdsmle.measurement_error.hazards.fit import fit_hazards, n_events
from skdsmle.measurement_error.hazards.outcomes import concordance, read_outcomes
from skdsmle.measurement_error.regression.data import RegressionData
from skdsmle.measurement_error.regression.families import FAMILIES
from skdsmle.measurement_error.regression.options import CoefficientFit, FitOptions, RegressionFit
from skdsmle.measurement_error.regression_base import NoisyRegression
from skdsmle.smoothing.kernel import Kernel


class DSErrorsInVariablesCox(NoisyRegression):
    """Cox regression on true covariates, of which some are measured with error.

    The hazard is a free baseline times exp(b'(x, z) + offset). The distribution G of the true
    covariates is fitted as in `DSErrorsInVariables`, to the covariates alone. The coefficients then
    solve Cox's score equations, with each row's relative risk averaged under G given its
    measurements and its outcome. Ties are treated in Efron's way.

    `y` has two columns, the time and the event, or is a record array as in scikit-survival.

    Parameters
    ----------
    error_variance, reliability, replicates, error_std_columns : optional
        The error model, as in `DSDeconvolution`. Each noisy column has exactly one source.
    reference_columns, validation_data, berkson_variance : optional
        Further sources, as in `DSErrorsInVariables`.
    cluster_column, strata_column : str or int, optional
        How the rows were sampled, for the standard errors. All strata share one baseline.
    offset_column, n_atoms, weight_type : optional
        As in `DSErrorsInVariables`.
    h, kernel_scale, integration, n_draws, tol, max_iter, random_state, n_jobs, verbose : optional
        As in `DSErrorsInVariables`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_coefs,)
        Log hazard ratios, one for each of `coef_names_`.
    event_times_, cumulative_hazard_ : ndarray of shape (n_times,)
        The baseline, which is the hazard at a risk score of 0.
    coef_names_, model_share_, support_, weights_, covariances_
        As in `DSErrorsInVariables`, as are the other attributes.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=20_000)
    >>> times = rng.exponential(np.exp(-x))  # a log hazard ratio of 1
    >>> y = np.c_[np.minimum(times, 2), times < 2]
    >>> X = np.c_[x + rng.normal(size=len(x))]
    >>> summary = DSErrorsInVariablesCox(error_variance=1.0).fit(X, y).summary()
    >>> summary.naive.round(1), summary.estimate.round(1)
    (array([0.4]), array([1.]))
    """

    _constants: ClassVar = []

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

    def predict(self, X: ArrayLike, *, exact: bool = False) -> np.ndarray:
        """Return the risk score: the expected log hazard ratio against the mean covariates.

        With `exact`, `X` is taken as the true covariates.
        """
        if exact:
            values, responses = self._read_true(X)
            return values @ self.coef_ + self._origin + responses.offsets
        data, covariates = self.read_covariates(X)
        responses = replace(self.responses(data), family=FAMILIES["gaussian"])
        return self._predictive_through(None).means(covariates, responses)

    def predict_survival(
        self, X: ArrayLike, times: ArrayLike, *, exact: bool = False
    ) -> np.ndarray:
        """Return each row's chance of no event by each of the `times`, as (n_samples, n_times).

        Beyond the last event, the chances stay as they were then.
        """
        ends = np.ravel(read_numbers(times, "times", allow_infinity=True))
        if exact:
            risks = FAMILIES[self._fitted_family].mean(self.predict(X, exact=True))
            return np.exp(-np.outer(risks, self._hazards_at(ends)))
        data, covariates = self.read_covariates(X)
        predictive = self._predictive_through(None)
        return predictive.chances_of_none(covariates, self.responses(data), self._hazards_at(ends))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return Harrell's concordance of `predict`. A pair's weight is its rows' product."""
        risks = self.predict(X)
        weights = check_weights(sample_weight, len(risks))
        return concordance(read_outcomes(y, len(risks)), risks, weights)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.target_tags.single_output = False
        return tags

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._fitted_family = "poisson"  # of a row's events, given its exposure

    def _learn_response(self, y: ArrayLike | None, weights: np.ndarray) -> np.ndarray:
        outcomes = read_outcomes(y, len(weights))
        if not weights @ outcomes[:, 1]:
            raise ValueError("y has no event among the rows that have weight.")
        return outcomes

    def _estimate(
        self, data: RegressionData, kernel: Kernel | None, options: FitOptions
    ) -> RegressionFit:
        fit, self.event_times_, self.cumulative_hazard_ = fit_hazards(data, kernel, options)
        return fit

    def _store_response(self, data: RegressionData, fit: CoefficientFit, constant: float) -> None:
        self._origin = constant

    def _n_informative(self, data: RegressionData) -> float:
        return n_events(data)

    def _constant(self) -> float:
        return self._origin

    def _kind(self) -> tuple[str, str | None]:
        return "Cox", "hazard ratios"

    def _hazards_at(self, times: np.ndarray) -> np.ndarray:
        return np.r_[0, self.cumulative_hazard_][np.searchsorted(self.event_times_, times, "right")]

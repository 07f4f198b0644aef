"""The DSErrorsInVariables estimator."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin, TransformerMixin
from sklearn.utils import Tags

from skdsmle.core.header import Column
from skdsmle.core.parameters import RandomState, check_number, check_option
from skdsmle.core.reading import read_numbers
from skdsmle.core.reporting import warn
from skdsmle.measurement_error.regression_base import ErrorsInVariables


class DSErrorsInVariables(RegressorMixin, ErrorsInVariables):
    """Linear or Poisson regression on true covariates, of which some are measured with error.

    The model is E[y | x, z] = m(b0 + b'(x, z) + offset), with w = x + N(0, S_i) seen in place of
    x, and m the identity or exp. Nothing else is assumed of y, and nothing of x. The coefficients
    solve corrected score equations, whose mean over the errors is the score of least squares, or
    of a quasi-Poisson fit, on the true covariates. So they estimate what that fit would.

    Predictions, and the integral through a `basis`, use a distribution G of x and indices s of z.
    With the kernel N(0, H), it maximises the mean over the rows of

        integral of N(t; (w_i, s_i), H) log[integral of N(t; (x, s), H + S_i) dG(x, s)] dt.

    Parameters
    ----------
    error_variance, reliability, replicates, error_std_columns : optional
        The error model, as in `DSDeconvolution`. Each noisy column has exactly one source.
    family : {"gaussian", "poisson"}, default="gaussian"
        A linear or a log-linear mean. The latter takes any y that is not negative.
    basis : transformer, optional
        Makes the features from the *true* covariates: squares, interactions or splines. It gets a
        frame if `X` is one.
    refine : bool, default=True
        False returns the thesis's estimator, which puts y's density inside the inner integral and
        maximises over the coefficients too. It assumes that y is normal with one variance, or
        Poisson, and can be far off where that fails.
    offset_column : str or int, optional
        A column of `X` that is added to the linear predictor, such as the log of an exposure.
    y_error_std_column : str or int, optional
        A column of `X` with the sd of each y's own error. Gaussian only.
    residual_variance : float, optional
        Fixes the variance of y given the true covariates. Gaussian only.
    n_atoms : int, optional
        Makes G discrete, with so many atoms. By default it has Gaussian components, which may
        shrink to atoms, and BIC counts them.
    h : float or "auto", default="auto"
        The multiple of the scale matrix that gives H.
    kernel_scale : "auto", "covariance", float or array-like, default="auto"
        The scale matrix, over the covariates.
    integration : {"auto", "sigma_points", "monte_carlo"}, default="auto"
    n_draws : int, optional
        Draws for each row: from the kernel, or under a basis of its true covariates.
    tol : float, default=1e-3
        The gain in the total log-likelihood that may be left.
    max_iter : int, default=1000
    weight_type : {"auto", "frequency", "sampling"}, default="auto"
        A frequency of 3 is three rows. The scale of sampling weights never matters. "auto" takes
        whole numbers as frequencies, and anything else as sampling weights.
    random_state : int, RandomState, Generator, None or "auto", default="auto"
        "auto" seeds the fit with 0.
    n_jobs : int, optional
        Threads over blocks of rows. None takes as many as the BLAS has.
    verbose : int, default=0

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
    coef_names_ : ndarray of str
    intercept_ : float
    residual_variance_ : float
        For the Gaussian family. It excludes y's own error.
    model_share_ : float
        How far the coefficients lean on a model for the true covariates. It is 0 unless the rows
        are too few to do without, and 1 for regression calibration and for `refine=False`.
    overdispersed_ : bool
        Whether counts vary more than a Poisson's. That spoils `log_score` and `refine=False`, and
        not the default coefficients.
    support_, weights_, covariances_ : ndarray
        The centres, weights and covariances of G's components, over the covariates.
    basis_ : transformer or None
    variance_gap_, error_covariance_
        As in `DSDeconvolution`.
    h_, kernel_covariance_, sdof_, objective_, converged_, n_iter_, n_samples_, weight_type_
        As in every estimator of this package.

    Examples
    --------
    >>> from skdsmle.datasets import make_noisy_regression
    >>> X, y = make_noisy_regression(5000, error_variance=1.0, random_state=0)  # slopes 2 and 4
    >>> summary = DSErrorsInVariables(error_variance={0: 1.0}).fit(X, y).summary()
    >>> summary.naive[1:].round(1), summary.estimate[1:].round(1)
    (array([1.5, 3.6]), array([2., 4.]))
    """

    def __init__(
        self,
        *,
        error_variance: ArrayLike | Mapping[Column, float] | None = None,
        reliability: ArrayLike | Mapping[Column, float] | None = None,
        replicates: Mapping[str, Sequence[Column]] | None = None,
        error_std_columns: Mapping[Column, Column] | None = None,
        family: str = "gaussian",
        basis: TransformerMixin | None = None,
        refine: bool = True,
        offset_column: Column | None = None,
        y_error_std_column: Column | None = None,
        residual_variance: float | None = None,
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
        self.family = family
        self.basis = basis
        self.refine = refine
        self.offset_column = offset_column
        self.y_error_std_column = y_error_std_column
        self.residual_variance = residual_variance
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
        """Return the mean of y given the noisy `X`, or if `exact` given the true `X`."""
        return self._mean(X, exact)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family == "poisson"
        return tags

    def _family(self) -> str:
        check_option(self.family, "family", ("gaussian", "poisson"))
        check_number(
            self.residual_variance, "residual_variance", least=0, integer=False, also=[None]
        )
        if self.family == "poisson" and self._gaussian_settings() != (None, None):
            raise ValueError("y_error_std_column and residual_variance need family='gaussian'.")
        return self.family

    def _gaussian_settings(self) -> tuple[Column | None, float | None]:
        return self.y_error_std_column, self.residual_variance

    def _learn_response(self, y: np.ndarray) -> None:
        if self.family == "poisson" and not self.refine and (self._numbers(y) % 1).any():
            warn(
                "y is not whole numbers, but refine=False takes it for Poisson counts. Use the "
                "default, which assumes only the mean."
            )

    def _numbers(self, y: np.ndarray) -> np.ndarray:
        numbers = read_numbers(y, "y")
        if self._fitted_family == "poisson" and numbers.min() < 0:
            raise ValueError(
                f"family='poisson' needs counts or rates, but y has the negative {numbers.min():g}."
            )
        return numbers

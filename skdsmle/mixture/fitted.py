"""What a fitted DSMixture answers, from its stored state alone."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.utils import Tags

from skdsmle.core.base import SmoothedEstimator
from skdsmle.core.columns import Columns
from skdsmle.core.header import Column, Header
from skdsmle.core.parameters import RandomState
from skdsmle.core.reading import read_levels, read_numbers, read_table
from skdsmle.core.rows import Rows
from skdsmle.core.state import State
from skdsmle.core.weights import check_weights
from skdsmle.distributions.gaussians import Gaussians
from skdsmle.distributions.measurements import Measurements
from skdsmle.distributions.mixture import Mixture
from skdsmle.distributions.univariate import UnivariateMixture
from skdsmle.errors.model import ErrorModel
from skdsmle.errors.state import load_error_model
from skdsmle.inference import Summary
from skdsmle.mixture.covariance_types import COVARIANCE_TYPES
from skdsmle.mixture.density import Density
from skdsmle.mixture.derived import along
from skdsmle.mixture.fitting import Fitter
from skdsmle.mixture.incomplete_density import IncompleteDensity
from skdsmle.mixture.incomplete_rows import IncompleteRows, measure
from skdsmle.mixture.layout import Layout
from skdsmle.mixture.standard_errors import summarise
from skdsmle.mixture.tails import expanded


class FittedMixture(DensityMixin, SmoothedEstimator[Fitter]):
    """The methods of `DSMixture` that read a fit. The estimator makes and stores it."""

    n_jobs: int | None
    _fitted_type: str
    _is_fixed: np.ndarray
    _kept: np.ndarray
    _dropped: np.ndarray
    _slopes: np.ndarray
    _dropped_variances: np.ndarray
    _sampling_covariance: np.ndarray | None
    _error_fields: State | None
    _was_complete: bool

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return each row's most probable component."""
        fitted = self._as_fitted()
        rows = fitted._read_new(X)
        if isinstance(rows, Measurements):
            return fitted._incomplete_density.responsibilities(rows).argmax(axis=1)
        return fitted._density.labels(rows)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the probability of each component, for each row."""
        fitted = self._as_fitted()
        rows = fitted._read_new(X)
        if isinstance(rows, Measurements):
            return fitted._incomplete_density.responsibilities(rows)
        return fitted._density.responsibilities(rows)

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Return the log density of what was observed in each row, with any noise that it has."""
        fitted = self._as_fitted()
        rows = fitted._read_new(X)
        if isinstance(rows, Measurements):
            return fitted._incomplete_density.log_density(rows)
        return fitted._density.log_density(rows)

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean log density of the rows, which are not smoothed."""
        scores = self.score_samples(X)
        return float(np.average(scores, weights=check_weights(sample_weight, len(scores))))

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows from the fit. Return them, grouped by component, and their labels."""
        rng = self._sampling_rng(n_samples, random_state)
        normals = self.fitted_density()[0]
        rows, labels = normals.draw(n_samples, rng)
        return rows, labels // (len(normals) // len(self.weights_))

    def impute(
        self, X: ArrayLike, return_std: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Return each row's expected true values, in the columns of `means_`.

        Gaps are filled, noisy values are drawn in, and exact ones stay as they are. With
        `return_std`, also return the standard deviations, which take the fit as the truth.

        Examples
        --------
        >>> from skdsmle import DSMixture
        >>> model = DSMixture.from_parameters([1.0], [[0.0, 0.0]], [[[1.0, 0.5], [0.5, 1.0]]])
        >>> model.impute([[2.0, np.nan]])
        array([[2., 1.]])
        """
        measured = self.read_measurements(X)
        found = self._as_fitted()._incomplete_density.true_values(measured, with_sds=return_std)
        return (found[0], found[1]) if return_std else found[0]

    def cdf(self, x: ArrayLike, column: Column = 0) -> np.ndarray:
        """Return the distribution function of one true column, in the shape of `x`."""
        return self._along(column).cdf(read_numbers(x, "x", allow_infinity=True))

    def quantile(self, q: ArrayLike, column: Column = 0) -> np.ndarray:
        """Return quantiles of one true column, in the shape of `q`. It inverts `cdf`."""
        return self._along(column).quantile(read_levels(q, "q"))

    def aic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return Akaike's criterion, with the likelihood of `bic`. Lower is better."""
        fitted = self._as_fitted()
        return fitted._deviance(fitted._weighted_rows(X, sample_weight)) + 2 * fitted.n_parameters_

    def bic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the Bayesian information criterion. Lower is better.

        Data and model are smoothed by `rounding_variance_`, so ties do not pass for clusters.
        On continuous data this is the usual criterion.
        """
        fitted = self._as_fitted()
        return fitted._bic(fitted._weighted_rows(X, sample_weight))

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the free parameters, with standard errors and intervals of level 1 - `alpha`.

        The errors are the estimator's sandwich under the fitted mixture, so they assume that its
        components have the right shape. `bootstrap` does not. Sampling weights scale each by its
        design effect. Where components overlap, the intervals follow the likelihood's ridges.
        """
        if not self._as_fitted().n_samples_:
            raise ValueError("This mixture was given its parameters, so they have no errors.")
        if not self._was_complete:
            raise ValueError(
                "summary's errors are those of complete and exact rows, and this fit had gaps or "
                "noise. Use skdsmle.bootstrap(model, X).summary()."
            )
        return summarise(
            self._mixture,
            self._layout,
            self.kernel_covariance_,
            self._effective_rows,
            self._sampling_covariance,
            f"DSMixture on {self._describe_rows()}",
            self.modelled_header().names,
            alpha,
        )

    def fitted_density(self) -> tuple[Mixture, Layout]:
        """The fit as a mixture of normals, and which of its parameters were free.

        With heavy tails each component is several normals, side by side.
        """
        fitted = self._as_fitted()
        return expanded(fitted._mixture, fitted.degrees_of_freedom_), fitted._layout

    def read_rows(self, X: ArrayLike, *, keep_float32: bool = False) -> np.ndarray:
        """Return new rows as floats, for a test or a distance, which needs them exact and whole."""
        if isinstance(rows := self._read_new(X, keep_float32=keep_float32), Measurements):
            fault = "this mixture has an error model" if self._error_fields else "X contains NaN"
            raise ValueError(f"This needs rows that are complete and exact, and {fault}.")
        return rows

    def read_measurements(self, X: ArrayLike) -> Measurements:
        """Check new rows. Return them in the columns of `means_`, with their gaps and noise."""
        fitted = self._as_fitted()
        return measure(super(FittedMixture, fitted).read_rows(X), fitted.error_model())

    def error_model(self) -> ErrorModel | None:
        """Where each column of the mixture is in X, and the size of its error, if any is noisy."""
        stored = self._error_fields
        return load_error_model(stored, self.fitted_header().names) if stored else None

    def modelled_header(self) -> Header:
        """The labels of the columns of `means_`, which are those of X less any that hold sds."""
        errors, header = self.error_model(), self.fitted_header()
        return errors.header(header) if errors else header

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @abstractmethod
    def _as_fitted(self) -> Self:
        """This estimator, or the fit that it stands for if its attributes were assigned."""

    def _read_table(self, X: ArrayLike, *, keep_float32: bool = False) -> np.ndarray:
        return read_table(X, allow_nan=True, keep_float32=keep_float32)

    def _read_new(self, X: ArrayLike, *, keep_float32: bool = True) -> np.ndarray | Measurements:
        """New rows, as a plain table if they are complete and exact."""
        data, errors = super().read_rows(X, keep_float32=keep_float32), self.error_model()
        return measure(data, errors) if errors or np.isnan(data.min()) else data

    def _places(self, columns: Sequence[Column] | np.ndarray, argument: str) -> np.ndarray:
        header = self.modelled_header()
        places = [header.position(column, argument) for column in columns]
        if not places or len(set(places)) < len(places):
            raise ValueError(
                f"{argument} must name one or more columns, each once; got {list(columns)!r}."
            )
        return np.array(places)

    def _along(self, column: Column) -> UnivariateMixture:
        fitted = self._as_fitted()
        return along(fitted.fitted_density()[0], fitted._places([column], "column")[0])

    @property
    def _layout(self) -> Layout:
        kind = COVARIANCE_TYPES[self._fitted_type]
        return Layout(kind, self._is_fixed, self._kept, self.degrees_of_freedom_)

    @property
    def _mixture(self) -> Mixture:
        kind = self._layout.covariance_type
        covariances = kind.from_public(self.covariances_, *self.means_.shape)
        return Mixture(self.weights_, self.means_, covariances)

    @property
    def _columns(self) -> Columns:
        """Every mean obeys the columns' relations, so no row of the data need be kept for them."""
        return Columns(self._kept, self._dropped, self.means_[self.weights_.argmax()], self._slopes)

    @property
    def _incomplete_density(self) -> IncompleteDensity:
        normals, count = self.fitted_density()[0], len(self.weights_)
        return IncompleteDensity(
            normals, count, self._columns, self._dropped_variances, self.n_jobs
        )

    @property
    def _density(self) -> Density:
        normals, layout = self.fitted_density()
        kind = layout.covariance_type
        columns = self._columns
        if len(columns.dropped) or layout.heavy:
            gaussians = Gaussians.factor(normals.marginal(columns.kept), kind.algebra)
        else:
            factors = kind.from_public(self.precisions_cholesky_, *self.means_.shape)
            gaussians = Gaussians(normals, kind.algebra.transpose(factors), kind.algebra)
        tied = kind.tied and not layout.heavy
        return Density(
            gaussians, len(self.weights_), columns, self._dropped_variances, tied, self.n_jobs
        )

    def _weighted_rows(self, X: ArrayLike, sample_weight: ArrayLike | None) -> Rows:
        rows = self._read_new(X, keep_float32=False)
        weights = self.read_weights(sample_weight, len(rows))
        if isinstance(rows, Measurements):
            return IncompleteRows.distinct(rows, weights)[0]
        return weights.distinct(rows)[0]

    def _deviance(self, rows: Rows) -> float:
        if isinstance(rows, IncompleteRows):
            return -2 * self._incomplete_density.rounded_log_likelihood(
                rows, self.rounding_variance_
            )
        return -2 * self._density.rounded_log_likelihood(rows, self.rounding_variance_)

    def _bic(self, rows: Rows) -> float:
        return self._deviance(rows) + self.n_parameters_ * float(np.log(rows.total))

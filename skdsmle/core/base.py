"""The base of every estimator: one way in, one way to fit, and fits along a path of h."""

from abc import ABC, abstractmethod
from typing import Generic, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from skdsmle.core.header import Header, Label
from skdsmle.core.parameters import RandomState, as_seed, check_number, is_auto
from skdsmle.core.reading import read_table
from skdsmle.core.reporting import warn
from skdsmle.core.state import State, VersionedEstimator, unchanged_on_failure
from skdsmle.core.weights import Weights, describe_rows

Prepared = TypeVar("Prepared")

_LEAST_EFFECTIVE_ROWS = 1.5  # fewer round to one row, which has no spread


class SmoothedEstimator(VersionedEstimator, ABC, Generic[Prepared]):
    """An estimator whose `fit` is `_prepare` and then `_fit_prepared`.

    The second may be called again after `h` has changed, and must give the fit that a fresh
    estimator would, up to its tolerance. A fit that will only be scored may go without `sdof_`
    and standard errors. Other methods read the fitted state, and of the parameters only `n_jobs`
    and `random_state`.
    """

    h: float | str
    kernel_scale: str | ArrayLike
    max_iter: int
    weight_type: str
    random_state: RandomState
    _labels: list[Label]

    @abstractmethod
    def _prepare(
        self, X: ArrayLike, y: ArrayLike | None, sample_weight: ArrayLike | None
    ) -> Prepared:
        """Check the parameters, call `_read_training`, and do the work that h does not change."""

    @abstractmethod
    def _fit_prepared(self, prepared: Prepared, *, with_sdof: bool = True) -> Self: ...

    def _fit(self, X: ArrayLike, y: ArrayLike | None, sample_weight: ArrayLike | None) -> Self:
        with unchanged_on_failure(self):
            return self._fit_prepared(self._prepare(X, y, sample_weight))

    def _read_training(
        self, X: ArrayLike, sample_weight: ArrayLike | None, *, same_columns: bool = False
    ) -> tuple[np.ndarray, Weights]:
        """Read the rows of a fit, and record their columns and their number."""
        check_number(self.h, "h", least=0, integer=False, also=["auto"])
        table = self._read_table(X)
        if same_columns:
            self._check_columns(X)
        else:
            validate_data(self, X, skip_check_array=True)
            labels = Header.of(X, table.shape[1]).labels
            self._labels = list(getattr(self, "feature_names_in_", labels))
        weights = Weights.read(sample_weight, len(table), self.weight_type)
        if weights.total < _LEAST_EFFECTIVE_ROWS < weights.n_rows:
            raise ValueError(
                f"Row {weights.values.argmax()} has {weights.values.max() / weights.total:.0%} of "
                f"sample_weight, so the rows are worth only {weights.total:.2g}. A fit needs more."
            )
        self.n_samples_, self._effective_rows = weights.n_rows, weights.total
        self._weight_setting = self.weight_type
        self.weight_type_ = None if sample_weight is None else weights.weight_type
        return np.ascontiguousarray(table), weights

    def read_rows(self, X: ArrayLike, *, keep_float32: bool = False) -> np.ndarray:
        """Return new rows as floats, once they are seen to have the fit's columns."""
        check_is_fitted(self)
        # Names come first, since a frame that lacks a column may hold NaN in its place.
        if hasattr(X, "columns"):
            self._check_columns(X)
            return self._read_table(X, keep_float32=keep_float32)
        table = self._read_table(X, keep_float32=keep_float32)
        self._check_columns(table)
        return table

    def read_weights(self, sample_weight: ArrayLike | None, n_rows: int) -> Weights:
        """Read the weights of new rows under the `weight_type` that the fit was given."""
        return Weights.read(sample_weight, n_rows, self._weight_setting)

    def fitted_header(self) -> Header:
        """The labels of the columns that were fitted."""
        return Header.from_labels(self._labels)

    def _read_table(self, X: ArrayLike, *, keep_float32: bool = False) -> np.ndarray:
        """An estimator that takes gaps overrides this."""
        return read_table(X, keep_float32=keep_float32)

    def _check_columns(self, X: ArrayLike) -> None:
        validate_data(self, X, reset=False, skip_check_array=True)
        # scikit-learn compares only labels that are text.
        labels = Header.of(X, self.n_features_in_).labels if hasattr(X, "columns") else self._labels
        if labels != self._labels and None not in labels and set(labels) == set(self._labels):
            raise ValueError(f"X must have its columns in the order of the fit, {self._labels}.")

    def _aligned_kernel_scale(self) -> str | ArrayLike:
        """`kernel_scale`, with any labels resolved against the columns that the kernel covers."""
        return self.fitted_header().aligned(self.kernel_scale, "kernel_scale", square=True)

    def _describe_rows(self) -> str:
        return describe_rows(self.n_samples_, self.weight_type_)

    def _sampling_rng(self, n_samples: int, random_state: RandomState) -> np.random.Generator:
        """Check the arguments of `sample`. The draws are fresh unless either seed was set."""
        check_is_fitted(self)
        check_number(n_samples, "n_samples")
        chosen = self.random_state if random_state is None else random_state
        return np.random.default_rng(as_seed(None if is_auto(chosen) else chosen))

    def _warn_unconverged(self, advice: str) -> None:
        warn(
            f"{type(self).__name__} did not converge within max_iter={self.max_iter}. {advice}",
            ConvergenceWarning,
        )

    def _migrate(self, state: State, saved_format: int) -> None:
        if saved_format < 2:
            unlabelled = [None] * state["n_features_in_"]
            state["_labels"] = list(state.get("feature_names_in_", unlabelled))
            state["_weight_setting"], state["weight_type_"] = "frequency", None
            state["_effective_rows"] = state.get("n_samples_")


class BandwidthPath(Generic[Prepared]):
    """Fits of one estimator to one data set, which share the work that h does not change."""

    def __init__(
        self,
        estimator: SmoothedEstimator[Prepared],
        X: ArrayLike,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None,
    ) -> None:
        self.estimator, self.prepared = estimator, estimator._prepare(X, y, sample_weight)
        self.kernel_scale = estimator._aligned_kernel_scale()

    def fit(self, h: float | str, *, with_sdof: bool = True) -> SmoothedEstimator[Prepared]:
        """Refit the estimator in place, and return it."""
        self.estimator.h = h
        return self.estimator._fit_prepared(self.prepared, with_sdof=with_sdof)

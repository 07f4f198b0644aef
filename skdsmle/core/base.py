"""What every estimator offers to a search over h."""

from abc import ABC, abstractmethod
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator


class SmoothedEstimator(BaseEstimator, ABC):
    """An estimator whose `fit` is `_prepare` and then `_fit_prepared`.

    The second may be called again after `h` has changed, and must give the fit that a fresh
    estimator would, up to its tolerance. A fit that will only be scored may go without `sdof_`.
    """

    h: float | str
    kernel_scale: str | ArrayLike

    @abstractmethod
    def _prepare(self, X: ArrayLike, y: Any, sample_weight: ArrayLike | None) -> Any: ...

    @abstractmethod
    def _fit_prepared(self, prepared: Any, *, with_sdof: bool = True) -> Self: ...

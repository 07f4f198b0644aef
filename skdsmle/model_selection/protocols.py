"""What the tools above the estimators ask of one. Any estimator that can answer is served."""

from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from skdsmle.core.categories import Levels
from skdsmle.core.weights import Weights
from skdsmle.distributions.mixture import Mixture
from skdsmle.distributions.normal import Normal
from skdsmle.distributions.product import Product
from skdsmle.inference.survey import SurveyDesign
from skdsmle.mixture.layout import Layout
from skdsmle.smoothing.kernel import Scale


class Prepared(Protocol):
    """Checked data, with all the work on them that does not depend on h."""

    @property
    def scale(self) -> Scale: ...


@runtime_checkable
class MayIgnoreH(Protocol):
    """Prepared data for which every positive h may give one fit."""

    @property
    def ignores_h(self) -> bool: ...


@runtime_checkable
class DensityModel(Protocol):
    """A density of the rows, which can be tested and compared."""

    def fitted_density(self) -> tuple[Mixture, Layout] | tuple[Normal | Product, list[str]]:
        """The distribution, with a mixture's free parameters or else the names of those fixed."""

    def read_rows(self, X: ArrayLike) -> np.ndarray: ...

    def read_weights(self, sample_weight: ArrayLike | None, n_rows: int) -> Weights: ...


@runtime_checkable
class ResponseModel(Protocol):
    """A density of y given the rows."""

    def log_likelihoods(self, X: ArrayLike, y: ArrayLike) -> np.ndarray: ...


@runtime_checkable
class CodedModel(Protocol):
    """A fit that codes text columns against their first levels."""

    def fitted_levels(self) -> Levels: ...


@runtime_checkable
class SurveyModel(Protocol):
    """A fit to rows that may have been sampled in clusters and strata."""

    def survey_design(self, X: ArrayLike) -> SurveyDesign | None: ...


@runtime_checkable
class NoisyModel(Protocol):
    """A distribution of true values, whose variance the errors imply."""

    def relative_variance_gaps(self) -> np.ndarray: ...

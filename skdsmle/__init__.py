"""scikit-learn estimators built on double smoothing."""

from skdsmle import datasets
from skdsmle.disparity import DSMinDisparity, DSRobustRegressor, compare_distributions
from skdsmle.inference import Summary
from skdsmle.measurement_error import (
    DSDeconvolution,
    DSErrorsInVariables,
    DSErrorsInVariablesClassifier,
    DSErrorsInVariablesCox,
)
from skdsmle.mixture import DSImputer, DSMixture
from skdsmle.model_selection import BandwidthSearch, goodness_of_fit, log_score, quadratic_distance
from skdsmle.simulation import bootstrap, replicate
from skdsmle.smoothing import spectral_dof
from skdsmle.survival import DSBivariateSurvival

__version__ = "0.3.0"

__all__ = [
    "BandwidthSearch",
    "DSBivariateSurvival",
    "DSDeconvolution",
    "DSErrorsInVariables",
    "DSErrorsInVariablesClassifier",
    "DSErrorsInVariablesCox",
    "DSImputer",
    "DSMinDisparity",
    "DSMixture",
    "DSRobustRegressor",
    "Summary",
    "bootstrap",
    "compare_distributions",
    "datasets",
    "goodness_of_fit",
    "log_score",
    "quadratic_distance",
    "replicate",
    "spectral_dof",
]

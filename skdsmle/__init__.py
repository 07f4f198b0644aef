"""scikit-learn estimators built on double smoothing."""

from skdsmle import datasets
from skdsmle.inference import Summary
from skdsmle.mixture import DSMixture
from skdsmle.model_selection import BandwidthSearch, log_score
from skdsmle.simulation import bootstrap, replicate
from skdsmle.smoothing import spectral_dof

__version__ = "0.1.0"

__all__ = [
    "BandwidthSearch",
    "DSMixture",
    "Summary",
    "bootstrap",
    "datasets",
    "log_score",
    "replicate",
    "spectral_dof",
]

"""scikit-learn estimators built on double smoothing."""

from skdsmle.inference import Summary
from skdsmle.mixture import DSMixture
from skdsmle.smoothing import spectral_dof

__version__ = "0.1.0"

__all__ = ["DSMixture", "Summary", "spectral_dof"]

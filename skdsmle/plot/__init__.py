"""Pictures of fitted estimators. Drawing needs matplotlib, which the `plot` extra installs."""

from skdsmle.plot.bandwidth_search import BandwidthSearchDisplay
from skdsmle.plot.correction import CorrectionDisplay
from skdsmle.plot.likelihood_surface import LikelihoodSurfaceDisplay
from skdsmle.plot.mixing_distribution import MixingDistributionDisplay
from skdsmle.plot.mixture import MixtureDisplay
from skdsmle.plot.quantile import QuantileDisplay
from skdsmle.plot.robust_fit import RobustFitDisplay
from skdsmle.plot.robust_residuals import RobustResidualDisplay
from skdsmle.plot.selection import SelectionDisplay
from skdsmle.plot.survival_surface import SurvivalSurfaceDisplay

__all__ = [
    "BandwidthSearchDisplay",
    "CorrectionDisplay",
    "LikelihoodSurfaceDisplay",
    "MixingDistributionDisplay",
    "MixtureDisplay",
    "QuantileDisplay",
    "RobustFitDisplay",
    "RobustResidualDisplay",
    "SelectionDisplay",
    "SurvivalSurfaceDisplay",
]

"""Choosing h, and comparing fits."""

from skdsmle.model_selection.distances import quadratic_distance
from skdsmle.model_selection.goodness import GoodnessOfFit, goodness_of_fit
from skdsmle.model_selection.scoring import log_score
from skdsmle.model_selection.search import BandwidthSearch

__all__ = ["BandwidthSearch", "GoodnessOfFit", "goodness_of_fit", "log_score", "quadratic_distance"]

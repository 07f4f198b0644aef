"""Choosing h, and comparing fits."""

from skdsmle.model_selection.scoring import log_score
from skdsmle.model_selection.search import BandwidthSearch

__all__ = ["BandwidthSearch", "log_score"]

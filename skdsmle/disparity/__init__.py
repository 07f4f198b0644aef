"""Robust fits of a distribution by minimum disparity."""

from skdsmle.disparity.comparison import compare_distributions
from skdsmle.disparity.estimator import DSMinDisparity

__all__ = ["DSMinDisparity", "compare_distributions"]

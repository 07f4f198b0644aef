"""Robust fits, of a distribution or a regression, by minimum disparity."""

from skdsmle.disparity.comparison import compare_distributions
from skdsmle.disparity.estimator import DSMinDisparity
from skdsmle.disparity.regressor import DSRobustRegressor

__all__ = ["DSMinDisparity", "DSRobustRegressor", "compare_distributions"]

"""Robust fits of a distribution by minimum disparity."""

from skdsmle.disparity.estimator import DSMinDisparity

__all__ = ["DSMinDisparity"]

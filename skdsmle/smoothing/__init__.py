"""The two steps that every estimator shares: choose a kernel, and turn rows into nodes."""

from skdsmle.smoothing.sdof import spectral_dof

__all__ = ["spectral_dof"]

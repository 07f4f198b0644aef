"""Gaussian mixtures by doubly-smoothed maximum likelihood."""

from skdsmle.mixture.estimator import DSMixture

__all__ = ["DSMixture"]

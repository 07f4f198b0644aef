"""Gaussian mixtures by doubly-smoothed maximum likelihood."""

from skdsmle.mixture.estimator import DSMixture
from skdsmle.mixture.imputer import DSImputer

__all__ = ["DSImputer", "DSMixture"]

"""A joint distribution for pairs of right-censored times."""

from skdsmle.survival.estimator import DSBivariateSurvival

__all__ = ["DSBivariateSurvival"]

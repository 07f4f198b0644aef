"""Covariates measured with error: their distribution, and regression on them."""

from skdsmle.measurement_error.deconvolution import DSDeconvolution

__all__ = ["DSDeconvolution"]

"""Covariates measured with error: their distribution, and regression on them."""

from skdsmle.measurement_error.classifier import DSErrorsInVariablesClassifier
from skdsmle.measurement_error.cox import DSErrorsInVariablesCox
from skdsmle.measurement_error.deconvolution import DSDeconvolution
from skdsmle.measurement_error.regressor import DSErrorsInVariables

__all__ = [
    "DSDeconvolution",
    "DSErrorsInVariables",
    "DSErrorsInVariablesClassifier",
    "DSErrorsInVariablesCox",
]

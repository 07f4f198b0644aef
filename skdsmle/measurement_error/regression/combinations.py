"""Which of a regression's settings cannot be served together."""

from collections.abc import Collection

from skdsmle.errors.misclassification import Misclassification
from skdsmle.errors.model import ErrorModel
from skdsmle.errors.stated import Berkson, ErrorRatio

_MISCLASSIFIED, _ADDITIVE = "a misclassified covariate", "an additive error in another covariate"
_ON_Y = ["y_observed_column", "y_error_correlation_columns", "error_ratio"]
_KINDS = {Berkson: "berkson_variance", Misclassification: _MISCLASSIFIED, ErrorRatio: "error_ratio"}
_CONFLICTS = {
    "refine=False": ["berkson_variance", _MISCLASSIFIED, *_ON_Y],
    "basis": _ON_Y,
    "berkson_variance": _ON_Y,
    _MISCLASSIFIED: [_ADDITIVE, *_ON_Y],
    "error_ratio": [
        _ADDITIVE,
        "y_observed_column",
        "y_error_std_column",
        "residual_variance",
        "offset_column",
    ],
}


def check_combination(model: ErrorModel, settings: Collection[str]) -> None:
    """`settings` names those that are in use, other than the sources of error."""
    used = {*settings, *(_KINDS.get(type(source), _ADDITIVE) for source in model.sources)}
    for setting, others in _CONFLICTS.items():
        for other in others:
            if {setting, other} <= used:
                raise ValueError(f"{setting} cannot be combined with {other}. Leave one out.")
    if "y_error_correlation_columns" in used and "y_error_std_column" not in used:
        raise ValueError("y_error_correlation_columns needs y_error_std_column.")

"""The error model as it is stored. The keys are the file format; the classes may change."""

from dataclasses import fields

import numpy as np

from skdsmle.core.state import State
from skdsmle.errors.misclassification import Misclassification
from skdsmle.errors.model import ErrorModel
from skdsmle.errors.reference import Reference
from skdsmle.errors.replicates import Replicates
from skdsmle.errors.source import ErrorSource
from skdsmle.errors.stated import (
    Berkson,
    ErrorRatio,
    KnownCovariance,
    Reliability,
    RowSds,
)

_VALIDATED = ["columns", "references", "exact", "coefficients"]
# For each kind of source: its class, and the keys of its fields in their order.
_SOURCES: dict[str, tuple[type[ErrorSource], list[str]]] = {
    "known_covariance": (KnownCovariance, ["columns", "covariance"]),
    "reliability": (Reliability, ["columns", "share", "variance"]),
    "row_sds": (RowSds, ["columns", "sd_column"]),
    "replicates": (Replicates, ["columns", "labels", "groups", "shifts", "covariance"]),
    "reference": (Reference, [*_VALIDATED, "covariance"]),
    "misclassification": (Misclassification, [*_VALIDATED, "levels", "span"]),
    "berkson": (Berkson, ["columns", "covariance"]),
    "error_ratio": (ErrorRatio, ["columns", "ratios", "exact", "y_variance"]),
}


def store_error_model(model: ErrorModel) -> State:
    return {"columns": model.columns, "sources": list(map(_store_source, model.sources))}


def _store_source(source: ErrorSource) -> State:
    kind = next(kind for kind, (own, _) in _SOURCES.items() if type(source) is own)
    values = [getattr(source, each.name) for each in fields(source) if not each.kw_only]
    return {"kind": kind} | dict(zip(_SOURCES[kind][1], values, strict=True))


def load_error_model(stored: State, column_names: list[str]) -> ErrorModel:
    sources = []
    for source in stored["sources"]:
        own, keys = _SOURCES[source["kind"]]
        sources.append(own(*(source[key] for key in keys)))
    return ErrorModel(stored["columns"], column_names, sources)


def error_model_from_format_1(stored: dict[str, np.ndarray]) -> State:
    """Its arrays have an entry for each noisy covariate, with -1 or NaN where none applies."""
    members, covariance = stored["members"], stored["covariance"]
    counts, shares, sd_columns = (
        (members >= 0).sum(axis=1),
        stored["reliability"],
        stored["std_columns"],
    )
    sources: list[ErrorSource] = []
    for place in np.flatnonzero(sd_columns >= 0):
        sources.append(RowSds(members[place, :1], int(sd_columns[place])))
    for place in np.flatnonzero(~np.isnan(shares)):
        variance = float(covariance[place, place])
        sources.append(Reliability(members[place, :1], float(shares[place]), variance))
    for count in np.unique(counts[counts > 1]):
        own = counts == count
        groups, labels = members[own, :count], stored["names"][stored["noisy"][own]].tolist()
        shifts = np.zeros(groups.shape)
        sources.append(
            Replicates(groups[:, 0], labels, groups, shifts, covariance[np.ix_(own, own)])
        )
    if (own := (counts == 1) & np.isnan(shares) & (sd_columns < 0)).any():
        sources.append(KnownCovariance(members[own, 0], covariance[np.ix_(own, own)]))
    return {"columns": stored["columns"], "sources": list(map(_store_source, sources))}

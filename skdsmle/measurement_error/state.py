"""The fitted parts as they are stored. The keys are the file format; the classes may change."""

from dataclasses import fields

import numpy as np

from skdsmle.core.state import State
from skdsmle.distributions.mixture import FactoredMixture, Mixture
from skdsmle.inference.prediction import Tails
from skdsmle.measurement_error.denoising.sd_dependence import SdCovariates
from skdsmle.measurement_error.denoising.smooth import SmoothFit
from skdsmle.measurement_error.errors.misclassification import Misclassification
from skdsmle.measurement_error.errors.model import ErrorModel
from skdsmle.measurement_error.errors.reference import Reference
from skdsmle.measurement_error.errors.replicates import Replicates
from skdsmle.measurement_error.errors.source import ErrorSource
from skdsmle.measurement_error.errors.stated import (
    Berkson,
    ErrorRatio,
    KnownCovariance,
    Reliability,
    RowSds,
)
from skdsmle.measurement_error.reduction import Reduction
from skdsmle.measurement_error.regression.scatter import Scatter
from skdsmle.solvers.npmle.gradient_function import NodeLikelihood

Arrays = dict[str, np.ndarray]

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


def error_model_from_format_1(stored: Arrays) -> State:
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


def store_reduction(reduction: Reduction) -> Arrays:
    return {
        "origin": reduction.origin,
        "units": reduction.units,
        "projection": reduction.projection,
        "lift": reduction.lift,
    }


def load_reduction(stored: Arrays) -> Reduction:
    return Reduction(stored["origin"], stored["units"], stored["projection"], stored["lift"])


def store_components(mixture: FactoredMixture) -> Arrays:
    """Means and roots are stored with the components along their last axis."""
    roots = np.moveaxis(mixture.roots, 0, -1)
    return {"weights": mixture.weights, "means": mixture.means.T, "roots": roots}


def load_components(stored: Arrays) -> FactoredMixture:
    roots = np.moveaxis(stored["roots"], -1, 0)
    return FactoredMixture.from_roots(stored["weights"], stored["means"].T, roots)


def store_smooth(fit: SmoothFit) -> State:
    mixture = fit.mixture
    return {
        "weights": mixture.weights,
        "means": mixture.means,
        "covariances": mixture.covariances,
        "margins": fit.margins,
        "reduction": store_reduction(fit.reduction),
    }


def load_smooth(stored: State) -> SmoothFit:
    mixture = Mixture(stored["weights"], stored["means"], stored["covariances"])
    return SmoothFit(mixture, stored["margins"], load_reduction(stored["reduction"]))


def store_sd_covariates(sds: SdCovariates) -> Arrays:
    return {"places": sds.places, "lows": sds.lows, "highs": sds.highs}


def load_sd_covariates(stored: Arrays) -> SdCovariates:
    return SdCovariates(stored["places"], stored["lows"], stored["highs"])


def store_spread(scatter: Scatter, tails: Tails) -> State:
    return {
        "scatter": np.array([scatter.variance, scatter.error, scatter.known]),
        "misses": tails.misses,
        "n_rows": tails.n_rows,
        "dispersion": tails.dispersion,
        "is_whole": tails.is_whole,
    }


def load_spread(stored: State) -> tuple[Scatter, Tails]:
    tails = Tails(stored["misses"], stored["n_rows"], stored["dispersion"], stored["is_whole"])
    return Scatter(*stored["scatter"]), tails


def store_nodes(nodes: NodeLikelihood) -> Arrays:
    return {"points": nodes.points, "weights": nodes.weights, "precisions": nodes.precisions}


def load_nodes(stored: Arrays) -> NodeLikelihood:
    return NodeLikelihood(stored["points"], stored["weights"], stored["precisions"])

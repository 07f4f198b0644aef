"""The fitted parts as they are stored. The keys are the file format; the classes may change."""

import numpy as np

from skdsmle.distributions.mixture import FactoredMixture
from skdsmle.measurement_error.error_model import ErrorModel
from skdsmle.measurement_error.reduction import Reduction
from skdsmle.solvers.npmle.gradient_function import NodeLikelihood

Arrays = dict[str, np.ndarray]


def store_error_model(model: ErrorModel) -> Arrays:
    return {
        "columns": model.columns,
        "names": model.names,
        "noisy": model.noisy,
        "members": model.members,
        "std_columns": model.std_columns,
        "reliability": model.reliability,
        "covariance": model.covariance,
    }


def load_error_model(stored: Arrays) -> ErrorModel:
    return ErrorModel(
        columns=stored["columns"],
        names=stored["names"],
        noisy=stored["noisy"],
        members=stored["members"],
        std_columns=stored["std_columns"],
        reliability=stored["reliability"],
        covariance=stored["covariance"],
    )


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


def store_nodes(nodes: NodeLikelihood) -> Arrays:
    return {"points": nodes.points, "weights": nodes.weights, "precisions": nodes.precisions}


def load_nodes(stored: Arrays) -> NodeLikelihood:
    return NodeLikelihood(stored["points"], stored["weights"], stored["precisions"])

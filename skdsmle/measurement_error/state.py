"""The fitted parts as they are stored. The keys are the file format; the classes may change."""

import numpy as np

from skdsmle.core.state import State
from skdsmle.distributions.mixture import FactoredMixture, Mixture
from skdsmle.inference.prediction import Tails
from skdsmle.measurement_error.denoising.sd_dependence import SdCovariates
from skdsmle.measurement_error.denoising.smooth import SmoothFit
from skdsmle.measurement_error.reduction import Reduction
from skdsmle.measurement_error.regression.scatter import Scatter
from skdsmle.solvers.npmle.gradient_function import NodeLikelihood

Arrays = dict[str, np.ndarray]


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

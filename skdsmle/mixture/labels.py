"""Naming and relabelling the components of a fitted mixture, ours or scikit-learn's."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.mixture import GaussianMixture

from skdsmle.mixture.algebra import COVARIANCE_TYPES
from skdsmle.mixture.estimator import DSMixture
from skdsmle.mixture.gaussians import Mixture
from skdsmle.mixture.layout import Layout
from skdsmle.solvers.parameters import column_names

AnyMixture: TypeAlias = DSMixture | GaussianMixture


def named_parameters(fitted: AnyMixture) -> dict[str, float]:
    """The estimates, under the names that `DSMixture.summary` gives them."""
    layout = _layout(fitted)
    values = layout.values(_parameters(fitted)).tolist()
    return dict(zip(layout.names(column_names(fitted)), values, strict=True))


def align(fitted: AnyMixture, reference: Mapping[str, float]) -> None:
    """Relabel components in place, to match the weights, means and variances in `reference`.

    Components about which it says nothing are sorted by their means. Those with a fixed
    parameter keep their labels.
    """
    kind, mixture, columns = (
        COVARIANCE_TYPES[fitted.covariance_type],
        _parameters(fitted),
        column_names(fitted),
    )
    free = np.flatnonzero(~_layout(fitted).is_fixed.any(axis=0))
    if len(free) < 2:
        return
    movable = free[np.argsort(mixture.means[free, 0], kind="stable")]
    variances = kind.algebra.variances(mixture.covariances)
    pooled = mixture.weights @ variances
    # A slight pull towards the sorted order settles what the reference leaves open.
    places = np.arange(len(free))
    costs = 1e-9 * (places - places[:, None]) ** 2
    for cost, label in zip(costs, free, strict=True):
        means = np.array([reference.get(f"mean[{label}, {name}]", np.nan) for name in columns])
        shared = reference.get(f"variance[{label}]", np.nan)
        spreads = np.array(
            [reference.get(f"variance[{label}, {name}]", shared) for name in columns]
        )
        weight = np.array([reference.get(f"weight[{label}]", np.nan)])
        gaps = [
            (mixture.means[movable] - means) / np.sqrt(pooled),
            np.log(variances[movable] / spreads) / 2,
            np.sqrt(mixture.weights[movable, None]) - np.sqrt(weight),
        ]
        cost += np.nansum(np.hstack(gaps) ** 2, axis=1)
    order = np.arange(len(mixture.weights))
    order[free] = movable[linear_sum_assignment(costs)[1]]
    matrices = [] if kind.tied else ["covariances_", "precisions_", "precisions_cholesky_"]
    for name in ["weights_", "means_", *matrices]:
        setattr(fitted, name, getattr(fitted, name)[order])


def _parameters(fitted: AnyMixture) -> Mixture:
    kind = COVARIANCE_TYPES[fitted.covariance_type]
    covariances = kind.from_public(fitted.covariances_, *fitted.means_.shape)
    return Mixture(fitted.weights_, fitted.means_, covariances)


def _layout(fitted: AnyMixture) -> Layout:
    if isinstance(fitted, DSMixture):
        return fitted._layout
    n_components, n_columns = fitted.means_.shape
    none_fixed = np.zeros((3, n_components), dtype=bool)
    return Layout(COVARIANCE_TYPES[fitted.covariance_type], none_fixed, np.arange(n_columns))

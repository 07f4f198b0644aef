"""Naming and relabelling the components of a fitted mixture, ours or scikit-learn's."""

import re
from collections.abc import Mapping
from dataclasses import astuple
from typing import TypeAlias

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.mixture import GaussianMixture

from skdsmle.core.header import column_names
from skdsmle.distributions.mixture import Mixture
from skdsmle.mixture.covariance_types import COVARIANCE_TYPES
from skdsmle.mixture.estimator import DSMixture
from skdsmle.mixture.layout import Layout

AnyMixture: TypeAlias = DSMixture | GaussianMixture


def named_parameters(fitted: AnyMixture) -> dict[str, float]:
    """The estimates, under the names that `DSMixture.summary` gives them."""
    layout = _layout(fitted)
    values = layout.values(components(fitted)).tolist()
    return dict(zip(layout.names(_names(fitted)), values, strict=True))


def align(fitted: AnyMixture, reference: Mapping[str, float]) -> list[int]:
    """Reorder components in place, to match the weights, means and variances in `reference`.

    Return the label in `reference` of each, which skips some if it has more components. Those
    about which it says nothing are sorted by their means. Only components with the same fixed
    values may trade places.
    """
    kind, mixture = _layout(fitted).covariance_type, components(fitted)
    n_components, columns = len(mixture.weights), _names(fitted)
    is_fixed = _layout(fitted).is_fixed
    named = [int(match[1]) for name in reference if (match := re.match(r"mean\[(\d+), ", name))]
    n_labels = n_components if is_fixed.any() else max(n_components, max(named, default=0) + 1)
    variances = kind.algebra.variances(mixture.covariances)
    pooled = mixture.weights @ variances
    # A slight pull towards the sorted order settles what the reference leaves open.
    ranks = np.argsort(np.argsort(mixture.means[:, 0], kind="stable"))
    costs = 1e-9 * (ranks - np.arange(n_labels)[:, None]) ** 2
    for label, cost in enumerate(costs):
        means = [reference.get(f"mean[{label}, {name}]", np.nan) for name in columns]
        shared = reference.get(f"variance[{label}]", np.nan)
        spreads = [reference.get(f"variance[{label}, {name}]", shared) for name in columns]
        gaps = [
            (mixture.means - means) / np.sqrt(pooled),
            np.log(variances / spreads) / 2,
            np.sqrt(mixture.weights[:, None]) - np.sqrt(reference.get(f"weight[{label}]", np.nan)),
        ]
        cost += np.nansum(np.hstack(gaps) ** 2, axis=1)
    for held, values in zip(is_fixed, astuple(mixture), strict=True):
        if held.any():
            flat = np.c_[held, values.reshape(n_components, -1) * held[:, None]]
            costs[(flat[:, None] != flat).any(axis=2)] = np.inf
    labels, order = linear_sum_assignment(costs)
    matrices = [] if kind.tied else ["covariances_", "precisions_", "precisions_cholesky_"]
    for name in ["weights_", "means_", *matrices]:
        setattr(fitted, name, getattr(fitted, name)[order])
    if isinstance(fitted, DSMixture) and fitted._sampling_covariance is not None:
        names = _layout(fitted).names(columns)
        places = [names.index(name) for name in relabelled(fitted, names, order.tolist())]
        fitted._sampling_covariance = fitted._sampling_covariance[np.ix_(places, places)]
    return labels.tolist()


def relabelled(fitted: AnyMixture, names: list[str], labels: list[int]) -> list[str]:
    """Put the labels that `align` returned into the names of a mixture's parameters."""
    words = "weight|mean" if fitted.covariance_type == "tied" else "weight|mean|variance|covariance"
    pattern = re.compile(rf"^({words})\[(\d+)")
    return [
        pattern.sub(lambda match: f"{match[1]}[{labels[int(match[2])]}", name) for name in names
    ]


def components(fitted: AnyMixture) -> Mixture:
    """The weights, means and covariances, in one form for every covariance type."""
    kind = _layout(fitted).covariance_type
    covariances = kind.from_public(fitted.covariances_, *fitted.means_.shape)
    return Mixture(fitted.weights_, fitted.means_, covariances)


def _names(fitted: AnyMixture) -> list[str]:
    return fitted.modelled_header().names if isinstance(fitted, DSMixture) else column_names(fitted)


def _layout(fitted: AnyMixture) -> Layout:
    if isinstance(fitted, DSMixture):
        return fitted.fitted_density()[1]
    n_components, n_columns = fitted.means_.shape
    none_fixed = np.zeros((3, n_components), dtype=bool)
    return Layout(COVARIANCE_TYPES[fitted.covariance_type], none_fixed, np.arange(n_columns))

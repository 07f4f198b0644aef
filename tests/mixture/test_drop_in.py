"""What scripts for GaussianMixture do."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.mixture import GaussianMixture
from slow_twins import COVARIANCE_TYPES, blobs

from skdsmle import DSMixture

X = blobs(300, 3, gap=4)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_reg_covar_is_the_peers(covariance_type):
    settings = {"covariance_type": covariance_type, "reg_covar": 0.5, "tol": 1e-10}
    settings["means_init"] = DSMixture(2).fit(X).means_
    peer = GaussianMixture(2, random_state=0, **settings).fit(X)
    model = DSMixture(2, h=0, **settings).fit(X)
    assert_allclose(model.covariances_, peer.covariances_, atol=1e-4)


def test_reg_covar_gives_a_constant_column_its_variance():
    model = DSMixture(reg_covar=4).fit(np.c_[X, np.zeros(300)])
    near, far = model.score_samples(np.c_[X[[0, 0]], [0, 2]])
    assert near - far == pytest.approx(0.5)


def test_a_starting_weight_may_be_zero():
    model = DSMixture(3, weights_init=[0.5, 0.5, 0]).fit(X)
    assert model.score(X) == pytest.approx(DSMixture(2).fit(X).score(X), abs=0.05)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("name", ["covariances_", "precisions_cholesky_"])
def test_assigned_and_given_parameters_answer_as_the_peer_does(covariance_type, name):
    peer = GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(X)
    assigned = DSMixture(2, covariance_type=covariance_type)
    for attribute in ["weights_", "means_", name]:
        setattr(assigned, attribute, getattr(peer, attribute))
    given = DSMixture.from_parameters(peer.weights_, peer.means_, peer.covariances_)
    for model in [assigned, given]:
        assert_allclose(model.score_samples(X), peer.score_samples(X))
        assert_array_equal(model.predict(X), peer.predict(X))
        assert model.bic(X) == pytest.approx(peer.bic(X))
        assert model.sample(5)[0].shape == (5, 3)
        with pytest.raises(ValueError, match="no errors"):
            model.summary()


def test_given_means_bring_their_labels():
    model = DSMixture.from_parameters([1], pd.DataFrame({"a": [0.0], "b": [1.0]}), [np.eye(2)])
    assert model.feature_names_in_.tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("weights", "covariances", "message"),
    [
        ([0.5, 0.6], [1, 1], "sum to 1"),
        ([0.5, 0.5], [1, -1], "positive"),
        ([0.5, 0.5], np.eye(2), "tied and diag"),
        ([0.5, 0.5], [1, 1, 1], "no type"),
    ],
)
def test_bad_given_parameters_are_named(weights, covariances, message):
    with pytest.raises(ValueError, match=message):
        DSMixture.from_parameters(weights, np.eye(2), covariances)

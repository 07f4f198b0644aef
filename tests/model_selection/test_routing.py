"""Under metadata routing, `log_score` and `BandwidthSearch` do as scikit-learn's own tools do."""

import numpy as np
import pytest
from estimators import CASES, FRAME, N_ROWS
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skdsmle import BandwidthSearch, DSMixture, log_score

WEIGHTS, GROUPS = 1 + np.arange(N_ROWS) % 3, np.arange(N_ROWS) % 7
BARE = [name for name in CASES if name != "search"]


@pytest.fixture(autouse=True)
def routing():
    with config_context(enable_metadata_routing=True):
        yield


NO_DENSITY = ["survival", "cox"]


@pytest.mark.parametrize("name", NO_DENSITY)
def test_log_score_refuses_a_fit_that_has_no_density(name):
    estimator, y = CASES[name]
    with pytest.raises(ValueError, match="has no density"):
        log_score(clone(estimator).fit(FRAME, y), FRAME, y)


@pytest.mark.parametrize("name", [name for name in BARE if name not in NO_DENSITY])
@pytest.mark.parametrize("weighted", [True, False])
def test_log_score_gets_routed_weights(name, weighted):
    estimator, y = clone(CASES[name][0]).set_fit_request(sample_weight=True), CASES[name][1]
    scoring = log_score if weighted else log_score.set_score_request(sample_weight=False)
    train, test = next(KFold(2).split(FRAME))
    found = cross_validate(
        estimator,
        FRAME,
        y,
        cv=[(train, test)],
        scoring=scoring,
        params={"sample_weight": WEIGHTS},
        return_estimator=True,
    )
    held_out = FRAME.iloc[test], None if y is None else y[test], WEIGHTS[test] if weighted else None
    assert_allclose(found["test_score"], log_score(found["estimator"][0], *held_out))


def nested(search, y, params):
    return cross_validate(search, FRAME, y, cv=KFold(2), params=params, return_estimator=True)


def nested_scores(search, y, params):
    """The inner scores, since `GridSearchCV` of scikit-learn 1.6 has no weighted outer one."""
    return [fitted.best_score_ for fitted in nested(search, y, params)["estimator"]]


@pytest.mark.parametrize("weighted", [True, False])
def test_the_outer_score_is_weighted_as_the_estimator_asks(weighted):
    model = (
        DSMixture().set_fit_request(sample_weight=True).set_score_request(sample_weight=weighted)
    )
    found = nested(BandwidthSearch(model, h_grid=[0.2], cv=2), None, {"sample_weight": WEIGHTS})
    first, half = found["estimator"][0].best_estimator_, slice(N_ROWS // 2)
    expected = first.score(FRAME[half], sample_weight=WEIGHTS[half] if weighted else None)
    assert_allclose(found["test_score"][0], expected)


@pytest.mark.parametrize("name", BARE)
def test_a_nested_search_gets_routed_weights_and_groups(name):
    estimator, y = clone(CASES[name][0]), CASES[name][1]
    estimator.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
    shared = {
        "cv": GroupKFold(2),
        "scoring": log_score if name in {"linear", "poisson", "logistic", "robust line"} else None,
    }
    params = {"sample_weight": WEIGHTS, "groups": GROUPS}
    assert_allclose(
        nested_scores(BandwidthSearch(estimator, h_grid=[0.2], **shared), y, params),
        nested_scores(GridSearchCV(estimator, {"h": [0.2]}, **shared), y, params),
        rtol=1e-4,
    )


@pytest.mark.parametrize(("scaler", "fit"), [(False, True), (True, False)])
def test_a_step_may_decline_weights(scaler, fit):
    pipeline = make_pipeline(
        StandardScaler().set_fit_request(sample_weight=scaler),
        DSMixture().set_fit_request(sample_weight=fit).set_score_request(sample_weight=True),
    )
    # In scikit-learn 1.6, `GridSearchCV` cannot route weights to a pipeline's own score.
    params, shared = {"sample_weight": WEIGHTS}, {"cv": 2, "scoring": log_score}
    assert_allclose(
        nested_scores(BandwidthSearch(pipeline, h_grid=[0.2], **shared), None, params),
        nested_scores(GridSearchCV(pipeline, {"dsmixture__h": [0.2]}, **shared), None, params),
    )


def test_weights_may_have_an_alias_and_a_score_may_decline_them():
    model = DSMixture().set_fit_request(sample_weight="w").set_score_request(sample_weight=False)
    assert_allclose(
        nested_scores(BandwidthSearch(model, h_grid=[0.2], cv=2), None, {"w": WEIGHTS}),
        nested_scores(GridSearchCV(model, {"h": [0.2]}, cv=2), None, {"w": WEIGHTS}),
    )

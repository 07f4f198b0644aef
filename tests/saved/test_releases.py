"""The fits that each release saved load whole, and give the answers that they gave then."""

import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from saved.write import IN_SUMMARY, answers, make_cases, parameters
from sklearn.base import clone
from sklearn.exceptions import InconsistentVersionWarning

import skdsmle

FILES = sorted(
    path
    for suffix in ["joblib", "skops"]
    for path in Path(__file__).parent.glob(f"*/*.{suffix}")
    if path.stem != "expected"
)
PUBLIC = [getattr(skdsmle, name) for name in skdsmle.__all__]


def load(path):
    with warnings.catch_warnings():
        # A basis or a pipeline is scikit-learn's, which warns under any other version of itself.
        warnings.simplefilter("ignore", InconsistentVersionWarning)
        if path.suffix == ".joblib":
            return joblib.load(path)
        return skops.io.load(path, trusted=[each for each in PUBLIC if isinstance(each, type)])


@pytest.fixture(scope="module", params=FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def saved(request):
    """A loaded fit, its X and y, and what it should hold and say."""
    path = request.param
    release = joblib.load(path.parent / "expected.joblib")
    _, X, y = make_cases(pd.DataFrame(release["columns"]))[path.stem]
    return load(path), X, y, release["expected"][path.stem]


def test_the_parameters_are_exactly_those_saved(saved):
    fitted, _, _, expected = saved
    found = parameters(fitted)
    for name, value in expected["parameters"].items():
        assert_array_equal(found[name], value, err_msg=name)


def l2_score(fitted, X):
    laws = [fitted.to_scipy(column) for column in range(X.shape[1])]
    overlap = np.prod([law.expect(law.pdf) for law in laws])
    return 2 * np.exp(fitted.score_samples(X)).mean() - overlap


def test_the_answers_are_those_of_the_release(saved):
    fitted, X, y, expected = saved
    found = answers(fitted, X, y)
    for name, value in expected["answers"].items():
        if name == "score" and getattr(fitted, "distribution", None) == "gamma":
            # It was the score of the logarithm, and is now that of the values: see the changelog.
            assert found[name] == pytest.approx(l2_score(fitted, X), rel=1e-3)
        elif name in IN_SUMMARY[1:]:
            # A mixture finds its errors by quadrature when it is asked, and the rule may change.
            errors = expected["answers"]["std_error"]
            known = np.isfinite(errors)
            assert (np.abs(found[name][known] - value[known]) <= 0.02 * errors[known]).all(), name
        elif np.asarray(value).dtype.kind == "f":
            assert_allclose(found[name], value, rtol=1e-6, atol=1e-9, err_msg=name)
        else:
            assert_array_equal(found[name], value, err_msg=name)


def state_names(state):
    """The names in a fit's state, with those in its private dicts."""
    nested = {name: value for name, value in state.items() if isinstance(value, dict)}
    return {*state, *((name, key) for name in nested if name[0] == "_" for key in nested[name])}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_loaded_fit_has_the_state_of_a_new_one(saved):
    """This fails when the state changes and no migration follows it."""
    fitted, X, y, _ = saved
    assert state_names(vars(fitted)) == state_names(vars(clone(fitted).fit(X, y)))


def test_every_estimator_of_the_first_format_is_pinned():
    kinds = {type(load(path)).__name__ for path in FILES if path.parent.name == "0.2.0"}
    assert len(kinds) == 7


def test_every_estimator_is_pinned_for_this_release():
    kinds = {type(load(path)) for path in FILES if path.parent.name == skdsmle.__version__}
    assert kinds == {each for each in PUBLIC if isinstance(each, type) and hasattr(each, "fit")}


@pytest.mark.parametrize("method", ["pdf", "sample", "predict_interval"])
def test_a_deconvolution_that_has_only_atoms_asks_for_a_new_fit(method):
    fitted = load(Path(__file__).parent / "0.2.0" / "deconvolution_sds.joblib")
    rows = pd.DataFrame({"a": [5.0], "sd": 0.2})
    with pytest.raises(ValueError, match="Fit it again"):
        getattr(fitted, method)(rows if method == "predict_interval" else 5)
    atoms, median = fitted.support_[:, 0], fitted.quantile(0.5)
    assert_allclose(median, np.quantile(atoms, 0.5, weights=fitted.weights_, method="inverted_cdf"))

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import PolynomialFeatures

from skdsmle import DSErrorsInVariables, DSErrorsInVariablesClassifier
from skdsmle.plot import CorrectionDisplay


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def half_lengths(display, axis):
    segments = np.array(display.bars_.lines[2][axis].get_segments())
    return np.ptp(segments[..., axis], axis=1) / 2


def test_lines_points_and_bars_with_an_sd_for_each_row(rng):
    true, z, sds, y_sds = *rng.normal(size=(2, 100)), *rng.uniform(0.2, 0.6, (2, 100))
    X = pd.DataFrame({"sd": sds, "z": z, "y_sd": y_sds, "w": rng.normal(true, sds)})
    y = pd.Series(rng.normal(2 * true - z, np.hypot(y_sds, 1)), name="yield")
    model = DSErrorsInVariables(error_std_columns={"w": "sd"}, y_error_std_column="y_sd").fit(X, y)
    display = CorrectionDisplay.from_estimator(model, X, y)
    x, corrected = display.line_.get_data()
    along = pd.DataFrame({"sd": 0, "z": z.mean(), "y_sd": 0, "w": x})
    assert_allclose(corrected, model.predict(along, exact=True))
    assert_allclose(display.data_.get_offsets(), np.c_[X["w"], y - model.coef_[0] * (z - z.mean())])
    assert_allclose(half_lengths(display, 0), sds)
    assert_allclose(half_lengths(display, 1), y_sds)
    assert display.ax_.get_xlabel() == "w"
    assert display.ax_.get_ylabel() == "yield, at the other covariates' means"


def test_the_naive_line_is_least_squares_and_the_band_meets_the_summary(rng):
    true = rng.normal(size=100)
    X = true[:, None] + rng.normal(0, 0.7, (100, 3))
    X[::2, 0] = np.nan
    model, y = DSErrorsInVariables(replicates={"level": [0, 1, 2]}), rng.normal(true)
    # So the grid starts where the line is the intercept.
    X -= CorrectionDisplay.from_estimator(model.fit(X, y), X, y).grid[0]
    averages, model = np.nanmean(X, axis=1), model.fit(X, y)
    display, summary = CorrectionDisplay.from_estimator(model, X, y, alpha=0.2), model.summary(0.2)
    x, naive = display.naive_.get_data()
    assert_allclose(naive, np.polyval(np.polyfit(averages, y, 1), x), atol=0.005)
    outline = display.band_.get_paths()[0].vertices
    ends = np.unique(outline[outline[:, 0] == x[0], 1])
    assert_allclose(ends, [summary.lower[0], summary.upper[0]])
    counts = np.isfinite(X).sum(axis=1)
    sds = half_lengths(display, 0) * np.sqrt(counts)
    assert_allclose(sds, sds[0])
    pooled = np.nansum((X - averages[:, None]) ** 2) / (counts - 1).sum()
    assert sds[0] == pytest.approx(np.sqrt(pooled), rel=0.02)


def test_counts_are_moved_to_the_mean_offset(rng):
    true, offsets = rng.normal(size=(2, 200)) / 2
    X, y = np.c_[offsets, rng.normal(true, 0.2)], rng.poisson(np.exp(1 + true + offsets))
    model = DSErrorsInVariables(error_variance={1: 0.04}, family="poisson", offset_column=0)
    display = CorrectionDisplay.from_estimator(model.fit(X, y), X, y)
    x, corrected = display.line_.get_data()
    assert_allclose(corrected, np.exp(model.intercept_ + model.coef_[0] * x + offsets.mean()))
    assert_allclose(display.data_.get_offsets()[:, 1], y / np.exp(offsets - offsets.mean()))


def test_a_classifier_shows_the_chance_of_its_second_class(rng):
    true = rng.normal(size=200)
    X, y = rng.normal(true, 0.4)[:, None], np.where(rng.logistic(true) > 0, "yes", "no")
    model = DSErrorsInVariablesClassifier(error_variance=0.16).fit(X, y)
    display = CorrectionDisplay.from_estimator(model, X, y)
    x, corrected = display.line_.get_data()
    assert_allclose(corrected, model.predict_proba(x[:, None], exact=True)[:, 1])
    assert_array_equal(display.data_.get_offsets()[:, 1], y == "yes")
    assert display.ax_.get_ylabel() == "P(y = yes)"
    with pytest.raises(ValueError, match="labels other than"):
        CorrectionDisplay.from_estimator(model, X, y == "yes")


def test_a_basis_bends_both_curves(rng):
    true = rng.normal(size=150)
    X, y = pd.DataFrame({"w": rng.normal(true, 0.3)}), rng.normal(true**2, 0.5)
    model = DSErrorsInVariables(error_variance=0.09, basis=PolynomialFeatures(2)).fit(X, y)
    display = CorrectionDisplay.from_estimator(model, X, y)
    x, corrected = display.line_.get_data()
    assert_allclose(corrected, model.predict(pd.DataFrame({"w": x}), exact=True))
    assert_allclose(display.naive_.get_ydata(), np.polyval(np.polyfit(X["w"], y, 2), x), atol=1e-6)
    # The constant in that basis is redundant, and must not change the band.
    model.set_params(basis__include_bias=False).fit(X, y)
    upper = CorrectionDisplay.from_estimator(model, X, y).upper
    assert_allclose(display.upper, upper, atol=1e-3, equal_nan=False)


def test_a_measurement_in_other_units_is_drawn_in_its_references(rng):
    true = rng.normal(size=2000)
    gold, y = np.where(np.arange(2000) < 500, true, np.nan), rng.normal(true, 0.3)
    X = np.c_[rng.normal(100 + 10 * true, 10), gold]
    model = DSErrorsInVariables(reference_columns={0: 1}).fit(X, y)
    display = CorrectionDisplay.from_estimator(model, X, y)
    assert_allclose(display.points[:500, 0], true[:500])
    assert np.std(display.points[500:, 0] - true[500:]) == pytest.approx(1, abs=0.1)
    assert_allclose(np.polyfit(display.grid, display.naive, 1), [0.5, 0], atol=0.05)
    assert_allclose(np.polyfit(display.grid, display.corrected, 1), [1, 0], atol=0.05)

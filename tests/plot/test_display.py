"""What holds for every display."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.exceptions import NotFittedError

import skdsmle
from skdsmle import plot

NAME = r"_cost $\bad{$ in \$"  # as mathematics this does not parse
TRUE, ERROR, NOISE = np.random.default_rng(0).normal(size=(3, 60))
COLUMNS, Y = {NAME: TRUE + ERROR / 3}, TRUE + NOISE
CASES = {
    "MixtureDisplay": (skdsmle.DSMixture(), COLUMNS, None),
    "SelectionDisplay": (skdsmle.DSMixture("auto"), COLUMNS, None),
    "LikelihoodSurfaceDisplay": (skdsmle.DSMixture(), COLUMNS, None),
    "QuantileDisplay": (skdsmle.DSMinDisparity(), COLUMNS, None),
    "RobustFitDisplay": (skdsmle.DSMinDisparity(), COLUMNS, None),
    "RobustResidualDisplay": (skdsmle.DSRobustRegressor(), COLUMNS, Y),
    "MixingDistributionDisplay": (skdsmle.DSDeconvolution(reliability={NAME: 0.9}), COLUMNS, None),
    "CorrectionDisplay": (skdsmle.DSErrorsInVariables(reliability={NAME: 0.9}), COLUMNS, Y),
    "SurvivalSurfaceDisplay": (
        skdsmle.DSBivariateSurvival(),
        {NAME: np.exp(TRUE), "other": np.exp(Y)},
        np.c_[ERROR, NOISE] < 1,
    ),
    "BandwidthSearchDisplay": (
        skdsmle.BandwidthSearch(skdsmle.DSMixture(), h_grid=[0.1], cv=2),
        COLUMNS,
        None,
    ),
}


@cache
def arguments(name, frame=pd.DataFrame):
    estimator, columns, y = CASES[name]
    data = [frame(columns)] if y is None else [frame(columns), y]
    return [
        clone(estimator).fit(*data),
        *([] if name in {"BandwidthSearchDisplay", "SelectionDisplay"} else data),
    ]


@pytest.mark.parametrize("name", plot.__all__)
def test_it_draws_on_the_given_axes_and_again_in_a_new_figure(name):
    ax = Figure().subplots()
    display = getattr(plot, name).from_estimator(*arguments(name), ax=ax, gid="styled")
    assert (display.ax_, display.figure_) == (ax, ax.figure)
    assert ax.findobj(lambda artist: artist.get_gid() == "styled")
    assert not pyplot.get_fignums()
    assert display.plot() is display
    assert display.figure_ is pyplot.gcf()
    assert len(display.ax_.get_children()) == len(ax.get_children())


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])
@pytest.mark.parametrize(
    "name",
    sorted(
        {*plot.__all__} - {"BandwidthSearchDisplay", "RobustResidualDisplay", "SelectionDisplay"}
    ),
)
def test_names_are_drawn_as_plain_text(name, frame):
    display = getattr(plot, name).from_estimator(*arguments(name, frame))
    label = (display.ax_.yaxis if name == "QuantileDisplay" else display.ax_.xaxis).label
    label.set_rotation(0)
    text = f"component's mean of {NAME}" if name == "LikelihoodSurfaceDisplay" else NAME
    plain = display.figure_.text(0, 0, text, parse_math=False, font=label.get_fontproperties())
    assert label.get_window_extent().width == pytest.approx(plain.get_window_extent().width)


@pytest.mark.parametrize("name", plot.__all__)
def test_unfitted_and_foreign_estimators_are_refused(name):
    (estimator, *data), draw = arguments(name), getattr(plot, name).from_estimator
    with pytest.raises(NotFittedError):
        draw(clone(estimator), *data)
    with pytest.raises(ValueError, match=f"must be a .*{type(estimator).__name__}.*got KMeans"):
        draw(KMeans(1).fit(Y[:, None]), *data)

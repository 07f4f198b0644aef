import numpy as np
import pytest
from matplotlib.colors import to_rgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chi2
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from skdsmle import BandwidthSearch, DSMixture
from skdsmle.plot import MixtureDisplay

IRIS = load_iris(as_frame=True).data
FULL = {
    "full": lambda covariances, component: covariances[component],
    "tied": lambda covariances, component: covariances,
    "diag": lambda covariances, component: np.diag(covariances[component]),
    "spherical": lambda covariances, component: covariances[component] * np.eye(4),
}


@pytest.mark.parametrize("kind", FULL)
def test_ellipses_hold_half_and_95_percent_of_each_margin(kind):
    model = DSMixture(3, covariance_type=kind).fit(IRIS)
    display = MixtureDisplay.from_estimator(model, IRIS, columns=["petal width (cm)", 0])
    assert len(display.components_) == 3
    for component, line in enumerate(display.components_):
        covariance = FULL[kind](model.covariances_, component)[np.ix_([3, 0], [3, 0])]
        gaps = line.get_xydata() - model.means_[component, [3, 0]]
        shares = chi2(2).cdf(np.vecdot(gaps @ np.linalg.inv(covariance), gaps))
        assert_allclose(shares, np.repeat([0.5, np.nan, 0.95], [201, 1, 201]))
    assert_array_equal(display.data_.get_offsets(), IRIS.iloc[:, [3, 0]])
    colours = [to_rgb(display.components_[label].get_color()) for label in model.predict(IRIS)]
    assert_allclose(display.data_.get_facecolors()[:, :3], colours)


@pytest.mark.parametrize("model", [DSMixture(2), GaussianMixture(2, random_state=0)])
def test_the_curve_is_the_density_and_keeps_a_narrow_peak(model):
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(0, 10, 300), rng.normal(50, 0.01, 100)][:, None]
    x, density = MixtureDisplay.from_estimator(model.fit(X), X).line_.get_data()
    assert_allclose(density, np.exp(model.score_samples(x[:, None])), rtol=1e-8)
    assert np.trapezoid(density, x) == pytest.approx(1, abs=2e-3)


def test_the_histogram_counts_weights_and_gives_rounded_values_equal_bins():
    X, counts = np.arange(100.0)[:, None] / 10, np.tile([1, 5], 50)
    model = DSMixture().fit(X)
    flat = MixtureDisplay.from_estimator(model, X).data_.get_data()
    assert_allclose(flat.values[:-1], 0.1)
    weighted = MixtureDisplay.from_estimator(model, X, sample_weight=counts).data_.get_data()
    repeated = np.histogram(np.repeat(X, counts), weighted.edges, density=True)[0]
    assert_allclose(weighted.values, repeated)


def test_many_rows_are_sampled_by_weight():
    X = np.random.default_rng(0).normal(size=(50_000, 2))
    weights = np.where(X[:, 0] > 0, 9, 1)
    display = MixtureDisplay.from_estimator(DSMixture().fit(X[:100]), X, sample_weight=weights)
    points = display.data_.get_offsets()
    assert len(points) == 5000
    assert (points[:, 0] > 0).mean() == pytest.approx(0.9, abs=0.03)
    assert np.ptp(display.data_.get_sizes()) == 0


@pytest.mark.parametrize(
    ("wrapped", "label"),
    [
        (make_pipeline(DSMixture(2)), "sepal width (cm)"),
        (make_pipeline(StandardScaler(), DSMixture(2)), "sepal width (cm)"),
        (make_pipeline(StandardScaler(), make_pipeline(PCA(2), DSMixture(2))), "pca1"),
        (make_pipeline(StandardScaler(), FunctionTransformer(np.fliplr), DSMixture(2)), "x1"),
        (BandwidthSearch(make_pipeline(PCA(2), DSMixture(2)), h_grid=[0.1], cv=2), "pca1"),
        (make_pipeline(PCA(2), BandwidthSearch(DSMixture(2), h_grid=[0.1], cv=2)), "pca1"),
    ],
)
def test_wrappers_give_the_last_steps_names(wrapped, label):
    assert MixtureDisplay.from_estimator(wrapped.fit(IRIS), IRIS).ax_.get_ylabel() == label


def test_a_pipeline_is_drawn_in_the_last_steps_units():
    pipeline = make_pipeline(StandardScaler(), DSMixture(2)).fit(IRIS)
    points = MixtureDisplay.from_estimator(pipeline, IRIS).data_.get_offsets()
    assert_allclose(points, ((IRIS - IRIS.mean()) / IRIS.std(ddof=0)).iloc[:, :2], atol=1e-12)


@pytest.mark.parametrize("columns", ["petal", 4, [0, 1, 2], [0, -4], [], 0.5])
def test_bad_columns_are_refused(columns):
    with pytest.raises(ValueError, match=r"columns (must be|names the column)"):
        MixtureDisplay.from_estimator(DSMixture().fit(IRIS), IRIS, columns=columns)


def test_heavy_tails_have_their_own_ellipses_and_density():
    model = DSMixture.from_parameters([1], [[0, 0]], [np.eye(2)], degrees_of_freedom=4)
    rows = model.sample(20_000, random_state=0)[0]
    outline = MixtureDisplay.from_estimator(model, rows).components_[0].get_xydata()
    radius = np.nanmax(np.hypot(*outline.T))
    assert np.mean(np.hypot(*rows.T) < radius) == pytest.approx(0.95, abs=0.006)
    peak = MixtureDisplay.from_estimator(model, rows, columns=0).line_.get_ydata().max()
    assert peak == pytest.approx(3 / 8)


def test_rows_with_gaps_and_columns_of_sds_are_not_drawn():
    frame = IRIS.assign(sd=0.1).iloc[:, ::-1].copy()
    frame.iloc[:10, 1] = frame.iloc[10:30, 3] = np.nan
    model = DSMixture(2, error_std_columns={"petal width (cm)": "sd"}).fit(frame)
    display = MixtureDisplay.from_estimator(model, frame)
    assert display.names == ["petal width (cm)", "petal length (cm)"]
    assert_array_equal(display.points, frame.iloc[10:, 1:3])
    assert_array_equal(display.labels, model.predict(frame)[10:])
    assert_allclose(display.means, model.means_[:, :2])

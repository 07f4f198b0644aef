import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from skdsmle import BandwidthSearch, DSDeconvolution
from skdsmle.datasets import make_noisy_covariate

NOISY = {"error_variance": {0: 0.2}}


def lattice(X, size, margin=2.0):
    axes = [np.linspace(column.min() - margin, column.max() + margin, size) for column in X.T]
    points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, X.shape[1])
    return points, np.prod([axis[1] - axis[0] for axis in axes])


def mixture_density(points, centres, weights, covariance):
    normal = stats.multivariate_normal(cov=covariance)
    return sum(
        weight * normal.pdf(points - centre)
        for centre, weight in zip(centres, weights, strict=True)
    )


def distance(model, sample):
    return stats.wasserstein_distance(model.support_[:, 0], sample, model.weights_)


def relative_distance(model, X, true):
    return distance(model, true[:, 0]) / stats.wasserstein_distance(X[:, 0], true[:, 0])


@parametrize_with_checks(
    [DSDeconvolution(reliability={0: 0.95})],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "its data have more columns than rows"
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_columns", [1, 2])
def test_the_five_solvers_reach_one_objective_and_the_thesis_scheme_stays_under_it(n_columns):
    X = make_noisy_covariate(40, random_state=1)[:, :n_columns]
    fits = [
        DSDeconvolution(solver=solver, **NOISY).fit(X)
        for solver in ["auto", "em", "vdm", "vem", "isdm"]
    ]
    assert np.ptp([fit.objective_ for fit in fits]) < 5e-5
    assert max(fit.max_gradient_ for fit in fits) <= 1e-4
    thesis = DSDeconvolution(solver="thesis", **NOISY).fit(X)
    assert 0 < fits[1].objective_ - thesis.objective_ < thesis.max_gradient_
    assert_allclose(thesis.weights_, 1 / 40)
    assert_allclose(np.sort(thesis.support_[:, 1:], axis=0), np.sort(X[:, 1:], axis=0))


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from([15, 60, 150]), st.booleans(), st.booleans())
def test_no_point_of_a_fine_grid_beats_the_certificate(seed, n_rows, by_row, with_exact):
    rng = np.random.default_rng(seed)
    exact, sds = rng.exponential(size=n_rows), rng.uniform(0.5 - 0.5 * by_row, 0.5, n_rows)
    X = np.c_[sds, rng.normal(np.sign(rng.normal(exact - 1)), sds), exact][:, : 2 + with_exact]
    model = DSDeconvolution(error_std_columns={1: 0}).fit(X)
    assert model.converged_
    assert model.max_gradient_ <= 1e-4
    assert model.gradient(lattice(X[:, 1:], 200 if with_exact else 5000)[0]).max() <= 1e-4
    assert abs(model.weights_ @ model.gradient(model.support_)) < 1e-10


@pytest.mark.parametrize(
    ("n_columns", "integration", "atol"),
    [(1, "auto", 1e-6), (2, "auto", 5e-5), (2, "sigma_points", 1e-2), (1, "monte_carlo", 1e-3)],
)
def test_objective_and_gradient_match_integrals_on_a_fine_grid(n_columns, integration, atol):
    X = make_noisy_covariate(60, random_state=0)[:, :n_columns]
    model = DSDeconvolution(integration=integration, **NOISY).fit(X)
    kernel, (points, volume) = model.kernel_covariance_, lattice(X, 200, margin=3)
    total = kernel + np.diag([0.2, 0][:n_columns])
    data = mixture_density(points, X, np.full(60, 1 / 60), kernel) * volume
    fitted = mixture_density(points, model.support_, model.weights_, total)
    assert_allclose(model.objective_, data @ np.log(fitted), atol=atol)
    if integration == "auto":
        slow = [data @ (mixture_density(points, [x], [1], total) / fitted) - 1 for x in X[:10]]
        assert_allclose(model.gradient(X[:10]), slow, atol=1e-3)


def test_merged_nodes_give_the_fit_of_the_exact_likelihood():
    rng = np.random.default_rng(0)
    sds = rng.uniform(0.3, 1.5, 20_000)
    X = np.c_[rng.normal(rng.choice([-1.0, 2.0], 20_000), sds), sds]
    model = DSDeconvolution(error_std_columns={0: 1}, h=0).fit(X)

    def densities(points):
        return stats.norm.pdf(X[:, :1], points, X[:, 1:])

    fitted = densities(model.support_[:, 0]) @ model.weights_
    assert (densities(np.linspace(-4, 5, 200)).T @ (1 / fitted)).max() / len(X) - 1 < 2e-3
    assert_allclose(model.score(X), np.log(fitted).mean(), atol=3e-4)


def test_a_narrow_kernel_returns_the_law_of_w_and_the_default_does_not():
    X = make_noisy_covariate(100, random_state=0)
    fits = [DSDeconvolution(h=h, **NOISY).fit(X) for h in ["auto", 1e-3, 1e-6]]
    default, narrow, narrowest = (distance(fit, X[:, 0]) for fit in fits)
    assert narrowest < 0.03 < narrow < 0.2 < default


def test_design_10_1_is_recovered_and_better_with_more_rows():
    ratios = []
    for seed in range(5):
        X, true = make_noisy_covariate(200, return_true=True, random_state=seed)
        wide = np.c_[X, np.random.default_rng(100 + seed).normal(size=(200, 5))]
        fits = DSDeconvolution(**NOISY).fit(X), DSDeconvolution(**NOISY).fit(wide)
        ratios.append([relative_distance(fit, X, true) for fit in fits])
    assert np.mean(ratios, axis=0).max() < 0.4
    X, true = make_noisy_covariate(3000, return_true=True, random_state=0)
    assert relative_distance(DSDeconvolution(**NOISY).fit(X), X, true) < 0.2


@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize("law", ["discrete", "normal"])
@pytest.mark.parametrize("size", [1.0, 0.1])
def test_transform_nears_the_bayes_rule(law, by_row, size):
    rng = np.random.default_rng(0)
    sds = size * (rng.uniform(0.3, 1.5, 10_000) if by_row else np.ones(10_000))
    atoms = np.array([-1.5, 0, 0.3, 1.2])
    true = rng.choice(atoms, 10_000) if law == "discrete" else rng.normal(size=10_000)
    X = np.c_[rng.normal(true, sds), sds]
    bayes = softmax(stats.norm.logpdf(X[:, :1], atoms, X[:, 1:]), axis=1) @ atoms
    bayes = bayes if law == "discrete" else X[:, 0] / (1 + sds**2)
    denoised = DSDeconvolution(error_std_columns={0: 1}).fit_transform(X)[:, 0]
    assert np.mean((denoised - true) ** 2) < 1.05 * np.mean((bayes - true) ** 2)


def test_exact_columns_sharpen_the_posterior_and_the_score():
    rng = np.random.default_rng(0)
    exact = rng.normal(size=(6000, 3))
    mean = exact @ [0.6, 0.4, -0.3]
    X = np.c_[rng.normal(rng.normal(mean, 0.6), 0.8), exact]
    model = DSDeconvolution(error_variance={0: 0.64}).fit(X[:3000])
    new, mean = X[3000:], mean[3000:]
    assert np.std(model.transform(new)[:, 0] - mean - 0.36 * (new[:, 0] - mean)) < 0.1
    assert_allclose(model.score(new), stats.norm.logpdf(new[:, 0], mean).mean(), atol=0.015)
    with pytest.raises(ValueError, match="only through an index"):
        model.cdf(0, column=2)


def test_the_score_is_a_density_and_rows_without_error_keep_their_values():
    X = np.c_[make_noisy_covariate(100, random_state=0), np.tile([0, 0.45], 50)]
    model = DSDeconvolution(error_std_columns={0: 2}).fit(X)
    assert_array_equal(model.transform(X)[::2], X[::2, :2])
    levels, step = np.linspace(-300, 300, 100_001, retstep=True)
    for rest in [(0.3, 0.0), (-4.0, 0.7)]:
        rows = np.c_[levels, np.tile(rest, (len(levels), 1))]
        assert_allclose(np.exp(model.score_samples(rows)).sum() * step, 1, atol=1e-5)


def test_two_noisy_columns_recover_their_atoms():
    rng = np.random.default_rng(0)
    atoms, covariance = np.array([[0.0, 0], [3, 1], [0, 3]]), [[0.5, 0.2], [0.2, 0.4]]
    X = atoms[rng.choice(3, 5000, p=[0.5, 0.3, 0.2])] + rng.multivariate_normal(
        [0, 0], covariance, 5000
    )
    model = DSDeconvolution(error_variance=covariance).fit(X)
    near = np.linalg.norm(model.support_ - atoms[:, None], axis=2) < 0.6
    assert_allclose(near @ model.weights_, [0.5, 0.3, 0.2], atol=0.025)
    assert_allclose(model.cdf([-np.inf, 2, np.inf], column=1), [0, 0.8, 1], atol=0.025)


def test_errors_alone_give_one_atom_and_a_far_outlier_its_own():
    noise = np.random.default_rng(3).normal(size=(400, 1))
    model = DSDeconvolution(error_variance=1.1 * noise.var()).fit(np.r_[noise])
    assert np.abs(model.transform(noise)).mean() < 0.1
    model.fit(np.r_[noise, [[1e9]]])
    assert_allclose(np.diff(model.cdf([1e9 - 10, 1e9 + 10])), 1 / 401, rtol=0.2)
    assert_allclose(model.weights_ @ (model.support_ > 1e8), 1 / 401, rtol=1e-3)
    assert np.abs(model.transform(noise)).mean() < 0.1


def test_units_row_order_and_weights_do_not_matter():
    rng = np.random.default_rng(0)
    X, counts = make_noisy_covariate(80, random_state=0), rng.integers(4, size=80)
    model = DSDeconvolution(reliability={0: 0.95})
    expected = model.fit(X, sample_weight=counts).transform(X), model.score_samples(X)
    model.fit(rng.permutation(np.repeat(X, counts, axis=0)))
    assert_allclose(model.transform(X), expected[0], rtol=1e-9)
    units = np.array([1e-6, 1e8])
    model.fit((X + 100) * units, sample_weight=counts)
    assert_allclose(model.transform((X + 100) * units) / units - 100, expected[0], atol=2e-3)
    assert_allclose(model.score_samples((X + 100) * units), expected[1] + np.log(1e6), atol=1e-2)


@pytest.mark.parametrize("n_columns", [1, 2])
@pytest.mark.parametrize("seed", range(6))
def test_a_change_in_the_last_digits_does_not_move_the_fit(seed, n_columns):
    X, unit = make_noisy_covariate(120, random_state=seed)[:, :n_columns], 1 + 3e-13
    scores = [DSDeconvolution(**NOISY).fit(rows).score_samples(X) for rows in (X, X * unit)]
    assert_allclose(*scores, atol=1e-4)


def test_it_is_a_step_that_removes_attenuation_and_keeps_names():
    rng = np.random.default_rng(0)
    true = rng.normal(size=4000)
    X = pd.DataFrame({"w": rng.normal(true, 1), "w_err": 1.0})
    pipeline = make_pipeline(DSDeconvolution(error_std_columns={"w": "w_err"}), LinearRegression())
    pipeline.set_output(transform="pandas").fit(X, rng.normal(true))
    assert_allclose(pipeline[-1].coef_, [1], atol=0.1)
    assert pipeline[-1].feature_names_in_.tolist() == ["w"]


def test_an_unfinished_fit_says_so_and_impossible_ones_are_refused():
    X = make_noisy_covariate(100, random_state=0)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        assert DSDeconvolution(max_iter=1, **NOISY).fit(X).max_gradient_ > 1e-4
    with pytest.raises(ValueError, match=r"Theorem 8\.1"):
        DSDeconvolution(h=0, **NOISY).fit(X)
    large = make_noisy_covariate(5000, random_state=0)
    with pytest.raises(ValueError, match="the limit is 2,500"):
        DSDeconvolution(h=1e-8, **NOISY).fit(large)
    with pytest.raises(ValueError, match="at most 2,500 distinct rows"):
        DSDeconvolution(solver="thesis", **NOISY).fit(large)


def test_variance_matching_takes_the_smallest_h_that_comes_close():
    X, true = make_noisy_covariate(200, return_true=True, random_state=0)
    search = BandwidthSearch(DSDeconvolution(**NOISY), criterion="variance_matching").fit(X)
    results, best = search.cv_results_, search.best_estimator_
    assert ((results["sdof"] >= 5) & (results["sdof"] <= 40)).all()
    variance = np.cov(best.support_[:, 0], aweights=best.weights_, bias=True)
    assert_allclose(best.variance_gap_, X[:, 0].var() - 0.2 - variance)
    sizes = np.abs(results["variance_gap"])
    assert search.best_h_ == results["h"][sizes < sizes.min() + 0.0102].min()
    assert relative_distance(best, X, true) < 0.4
    assert_array_equal(search.transform(X), best.transform(X))


def test_variance_matching_interpolates_where_the_gap_changes_sign():
    class Linear(DSDeconvolution):
        def _fit_prepared(self, sample, *, with_sdof=True):
            self.h_, self.variance_gap_ = self.h, self.h - 0.13
            self._relative_gaps = np.array([self.variance_gap_])
            return self

    search = BandwidthSearch(Linear(**NOISY), criterion="variance_matching", h_grid=[0.3, 0.1, 0.2])
    assert search.fit(make_noisy_covariate(200, random_state=0)).best_h_ == pytest.approx(0.13)


def test_new_rows_get_one_answer_alone_and_among_many():
    X = make_noisy_covariate(30_000, random_state=0)
    model = DSDeconvolution(h=0.03, **NOISY).fit(X[:500])
    X[:20] *= 4
    means, scores = model.transform(X), model.score_samples(X)
    assert_allclose([model.score(row[None]) for row in X[:60]], scores[:60], rtol=1e-10)
    assert_allclose([model.transform(row[None])[0] for row in X[:60]], means[:60], rtol=1e-10)

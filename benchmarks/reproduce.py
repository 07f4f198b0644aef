"""Reproduce the papers' tables through the public API, and write doc/reproduction.md."""

from functools import cache

import numpy as np
from report import main
from sklearn.linear_model import LinearRegression

from skdsmle import (
    BandwidthSearch,
    DSDeconvolution,
    DSErrorsInVariables,
    DSMinDisparity,
    DSMixture,
    replicate,
)
from skdsmle.datasets import (
    make_contaminated_normal,
    make_noisy_covariate,
    make_noisy_regression,
    make_normal_mixture,
)

H_VALUES = [0, 0.001, 0.01, 0.05, 0.1, 0.3, 0.5]
N_REPLICATIONS = 1000
# Seo (2007), Tables 6.1 and 6.2: for each n, the biases and then the standard deviations.
THESIS = {
    "mean": {
        100: (
            [-0.0158, -0.0158, -0.0160, -0.0166, -0.0173, -0.0183, -0.0179],
            [0.2129, 0.2129, 0.2128, 0.2124, 0.2125, 0.2147, 0.2188],
        ),
        300: (
            [-0.0038, -0.0039, -0.0040, -0.0044, -0.0067, -0.0051, -0.0031],
            [0.1180, 0.1180, 0.1180, 0.1180, 0.1151, 0.1197, 0.1221],
        ),
        500: (
            [-0.0026, -0.0026, -0.0026, -0.0028, -0.0029, -0.0020, 0.0007],
            [0.0895, 0.0895, 0.0895, 0.0895, 0.0897, 0.0910, 0.0928],
        ),
    },
    "variance": {
        100: (
            [0.0037, 0.0038, 0.0041, 0.0052, 0.0066, 0.0092, 0.0091],
            [0.3164, 0.3165, 0.3167, 0.3179, 0.3199, 0.3272, 0.3352],
        ),
        300: (
            [-0.0036, -0.0036, -0.0034, -0.0026, 0.0012, -0.0011, -0.0046],
            [0.1713, 0.1713, 0.1713, 0.1717, 0.1713, 0.1756, 0.1808],
        ),
        500: (
            [0.0002, 0.0002, 0.0003, 0.0006, 0.0009, -0.0006, -0.0057],
            [0.1325, 0.1325, 0.1325, 0.1327, 0.1330, 0.1354, 0.1393],
        ),
    },
}
# Table 10.1: by h, the sDOF and the variance gap of one sample.
TABLE_10_1 = {
    0.0001: (67.88, -0.1238),
    0.001: (41.60, -0.0737),
    0.01: (17.23, -0.0253),
    0.1: (5.11, 0.026),
    1: (1.46, 0.2504),
    10: (0.73, 2.3993),
}
# Table 10.2: by n, its h, and the slope of x on the true rows, naive and corrected, in one sample.
TABLE_10_2 = {
    50: (0.1, 2.0154, 1.5970, 2.0896),
    100: (0.03, 1.9759, 1.6262, 1.9548),
    200: (0.005, 2.0254, 1.6848, 2.0044),
}
# Tables 10.3 and 10.4: by error variance, each coefficient's mean and MSE ratio over 50 samples.
TABLES_10_3_4 = {
    0.1: [(0.9536, 1.27), (2.0343, 1.44), (4.0726, 1.42)],
    0.5: [(0.9469, 2.41), (2.0476, 3.41), (4.0700, 3.73)],
}
# Arun Kumar (2014): by contamination, the MSE of the mean for each disparity, over 100 samples.
DISPARITIES = ["hellinger", "symmetric_chi_square", "negative_exponential"]
SLIDES = {
    0.0: [0.0093, 0.0147, 0.0180],
    0.05: [0.0130, 0.0167, 0.0165],
    0.1: [0.0145, 0.0148, 0.0143],
    0.2: [0.0162, 0.0160, 0.0159],
    0.3: [0.0180, 0.0186, 0.0171],
    0.4: [0.0416, 0.0347, 0.0302],
    0.5: [0.0791, 0.0460, 0.0490],
}


@cache
def mixture_study(n_rows, variance, h_values):
    settings = {
        "fixed": {"weights": [0.5, 0.5], "means": {0: 0.0}, "covariances": {0: 1.0}},
        "kernel_scale": 1.0,
        "means_init": [[0.0], [2.0]],
        "precisions_init": [[[1.0]], [[1 / variance]]],
    }
    return replicate(
        {h: DSMixture(2, h=h, **settings) for h in h_values},
        lambda rng: make_normal_mixture(n_rows, variance=variance, random_state=rng),
        n_replications=N_REPLICATIONS,
        truth={"mean": 2.0, "variance": variance},
        statistic=lambda fit: [fit.means_[1, 0], fit.covariances_[1, 0, 0]],
        n_jobs=-1,
    ).summary()


def chapter_6(parameter):
    for n_rows, (biases, sds) in THESIS[parameter].items():
        study = mixture_study(n_rows, 1.0, tuple(H_VALUES))
        rows = np.flatnonzero(study.parameter == parameter)
        for row, h, bias, sd in zip(rows, H_VALUES, biases, sds, strict=True):
            cells = {"n": n_rows, "h": h}
            for figure, theirs in [("bias", bias), ("sd", sd)]:
                ours, error = getattr(study, figure)[row], getattr(study, f"{figure}_error")[row]
                cells[f"Our {figure}"] = f"{ours:.4f} ± {error:.4f}"
                cells[f"Thesis {figure}"] = f"{theirs:.4f}"
                # The thesis has as many replications, and so the same Monte Carlo error.
                cells[f"z, {figure}"] = f"{(ours - theirs) / error / 2**0.5:+.1f}"
            yield cells | {"Bad fits": study.n_failed[row] + study.n_unconverged[row]}


def stated_variance():
    for variance in [1.0, 0.1]:
        study = mixture_study(100, variance, (0,))
        sds = [
            f"{sd:.4f} ± {error:.4f}" for sd, error in zip(study.sd, study.sd_error, strict=True)
        ]
        yield {"True variance": variance, "sd of the mean": sds[0], "sd of the variance": sds[1]}


def table_10_1():
    settings = {"error_variance": {0: 0.2}, "kernel_scale": "covariance"}
    for h, (dof, gap) in TABLE_10_1.items():
        study = replicate(
            {name: DSDeconvolution(h=h, solver=name, **settings) for name in ["thesis", "auto"]},
            lambda rng: make_noisy_covariate(200, random_state=rng),
            n_replications=12,
            statistic=lambda fit: [fit.variance_gap_, fit.sdof_, variance_of_w(fit) / 199],
            n_jobs=-1,
        )
        scheme, best = study.estimates.values()
        gaps = [scheme[:, 0], best[:, 0], best[:, 0] + best[:, 2]]
        headings = [
            "Ours, by its scheme (sd)",
            "Ours, at the maximum (sd)",
            "That, with n - 1 (sd)",
        ]
        cells = [f"{each.mean():.4f} ({each.std(ddof=1):.4f})" for each in gaps]
        yield (
            {"h": h, "Thesis gap": gap}
            | dict(zip(headings, cells, strict=True))
            | {"Thesis sDOF": dof, "Our median sDOF": f"{np.median(best[:, 1]):.1f}"}
        )


def variance_of_w(fit):
    """The gap is that, less the error's variance and the fit's own."""
    fitted = np.cov(fit.support_[:, 0], aweights=fit.weights_, ddof=0)
    return fit.variance_gap_ + fit.error_covariance_[0, 0] + fitted


def matched_h():
    model = DSDeconvolution(error_variance={0: 0.2}, kernel_scale="covariance")
    study = replicate(
        {"search": BandwidthSearch(model, criterion="variance_matching")},
        lambda rng: make_noisy_covariate(200, random_state=rng),
        n_replications=12,
        statistic=lambda search: search.best_h_,
        n_jobs=-1,
    )
    least, median, most = np.quantile(study.estimates["search"], [0, 0.5, 1])
    yield {"Thesis": 0.04, "Our median": f"{median:.2g}", "Our range": f"{least:.2g} to {most:.2g}"}


def regression_study(n_rows, error_variance, h, count):
    """Coefficients from the true rows, the noisy ones, the thesis's estimator and our default."""
    source = {"error_variance": {0: error_variance}}
    thesis = {
        "refine": False,
        "residual_variance": 1.0,
        "n_atoms": 32,
        "kernel_scale": "covariance",
    }

    def estimates(estimators, columns):
        def sampler(rng):
            data = make_noisy_regression(
                n_rows, error_variance=error_variance, return_true=True, random_state=rng
            )
            return data[columns], data[1]

        return replicate(estimators, sampler, n_replications=count, n_jobs=-1).estimates

    return estimates({"true": LinearRegression()}, 2) | estimates(
        {
            "naive": LinearRegression(),
            "thesis": DSErrorsInVariables(h=h, **source, **thesis),
            "default": DSErrorsInVariables(**source),
        },
        0,
    )


def table_10_2():
    for n_rows, (h, true, naive, corrected) in TABLE_10_2.items():
        for error_variance in [0.1, 0.7]:
            study = regression_study(n_rows, error_variance, h, 30)
            ours = {
                name: f"{each[:, 1].mean():.3f} ({each[:, 1].std(ddof=1):.3f})"
                for name, each in study.items()
            }
            yield {
                "n": n_rows,
                "Thesis: true, naive, corrected": f"{true:.3f}, {naive:.3f}, {corrected:.3f}",
                "Our error variance": error_variance,
                "True rows": ours["true"],
                "Naive": ours["naive"],
                "Its estimator": ours["thesis"],
                "Our default": ours["default"],
            }


def tables_10_3_4():
    for error_variance, theirs in TABLES_10_3_4.items():
        study = regression_study(50, error_variance, 0.1, 400)
        squares = {name: (each - [1, 2, 4]) ** 2 for name, each in study.items()}
        for place, (mean, ratio) in enumerate(theirs):
            cells = {
                "Error variance": error_variance,
                "Coefficient": ["intercept", "x", "z"][place],
                "Thesis: mean, ratio": f"{mean:.3f}, {ratio:.2f}",
            }
            for label, name in [("Its estimator", "thesis"), ("Our default", "default")]:
                own, true = squares[name][:, place], squares["true"][:, place]
                ours = own.mean() / true.mean()
                error = np.std(own - ours * true) / true.mean() / np.sqrt(len(own))
                # With an eighth of our replications, the thesis has sqrt(8) times our error.
                cells[label] = f"{study[name][:, place].mean():.3f}, {ours:.2f} ± {error:.2f}"
                cells[f"z, {name}"] = f"{(ours - ratio) / error / 3:+.1f}"
            yield cells


def slides():
    settings = {"method": "weighted_likelihood", "fixed": {"scale": 1}}
    estimators = {name: DSMinDisparity(disparity=name, **settings) for name in DISPARITIES}
    for share, theirs in SLIDES.items():
        study = replicate(
            estimators | {"default": DSMinDisparity()},
            lambda rng, share=share: make_contaminated_normal(
                contamination=share, random_state=rng
            ),
            n_replications=400,
            truth={"mean": 0},
            statistic=lambda fit: fit.location_,
            n_jobs=-1,
        ).summary()
        cells = {"Outliers": f"{share:.0%}"}
        for row, (label, mse) in enumerate(zip(["HD", "SCS", "NED"], theirs, strict=True)):
            ours, error = study.mse[row], study.mse_error[row]
            # With a quarter of our replications, the slides have twice our error.
            cells[label] = f"{ours:.4f} ± {error:.4f}"
            cells[f"Slides' {label} (z)"] = f"{mse:.4f} ({(ours - mse) / error / 5**0.5:+.1f})"
        cells["Our default"] = f"{study.mse[-1]:.4f} ± {study.mse_error[-1]:.4f}"
        yield cells | {"Bad fits": (study.n_failed + study.n_unconverged).sum()}


if __name__ == "__main__":
    tables = {
        "table_6_1": lambda: chapter_6("mean"),
        "table_6_2": lambda: chapter_6("variance"),
        "stated_variance": stated_variance,
        "table_10_1": table_10_1,
        "matched_h": matched_h,
        "table_10_2": table_10_2,
        "tables_10_3_4": tables_10_3_4,
        "slides": slides,
    }
    main("reproduction.md", tables)

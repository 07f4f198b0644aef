"""Reproduce the papers' tables through the public API, and write doc/reproduction.md."""

from functools import cache

import numpy as np
from report import main

from skdsmle import DSMinDisparity, DSMixture, replicate
from skdsmle.datasets import make_contaminated_normal, make_normal_mixture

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
        "slides": slides,
    }
    main("reproduction.md", tables)

"""Choosing h so that the fitted law has the variance that the error model implies (Seo 2007, 9.3)."""

from typing import Any

import numpy as np

from skdsmle.measurement_error.atom_fit import automatic_h
from skdsmle.measurement_error.sample import Sample
from skdsmle.model_selection.sdof_range import DofCurve

_CLOSE = 0.05  # in error variances


def match_variances(
    estimator: Any, sample: Sample, h_grid: np.ndarray | None, grid_size: int
) -> dict[str, np.ndarray]:
    """Fit each h whose sDOF is in range, and any h at which the gap is found to change sign.

    The gap is seldom positive, so it may only creep towards zero as h grows. Gaps close to the
    least therefore tie with it, and the smallest h wins.
    """
    curve = DofCurve(sample.scale, estimator.kernel_scale)
    if h_grid is None:
        h_grid = curve.grid(grid_size)
        # On many rows the range starts at kernels so narrow that they isolate the rows.
        least = sample.scale.equivalent_h(automatic_h(sample), estimator.kernel_scale) / 3
        if h_grid[0] < least < h_grid[-1]:
            h_grid = np.geomspace(least, h_grid[-1], grid_size)
    inside = np.flatnonzero(~np.isnan(curve.closeness(h_grid)))
    inside, noisy = inside[np.argsort(h_grid[inside])], sample.covariates.noisy

    def gap(h: float) -> np.ndarray:
        return estimator.set_params(h=h)._fit_prepared(sample, with_sdof=False).variance_gap_

    gaps = np.full((len(h_grid), len(noisy)), np.nan)
    gaps[inside] = np.reshape([gap(h) for h in h_grid[inside].tolist()], (len(inside), -1))
    units = np.diag(estimator.error_covariance_)[noisy] + 1e-3 * sample.reduction.units**2
    signed = (gaps[inside] / units).mean(axis=1)
    crossings = np.flatnonzero(signed[:-1] * signed[1:] < 0)
    if len(crossings):
        pair = crossings[0] + np.arange(2)
        pair = pair[np.argsort(signed[pair])]
        root = float(np.interp(0, signed[pair], h_grid[inside[pair]]))
        h_grid, gaps = np.r_[h_grid, root], np.vstack([gaps, gap(root)])
    sizes = np.abs(gaps / units).mean(axis=1)
    floor = np.nanmin(sizes) + (0 if len(crossings) else _CLOSE)
    return {
        "h": h_grid,
        "sdof": np.array([curve(h) for h in h_grid]),
        "variance_gap": gaps[:, 0] if len(noisy) == 1 else gaps,
        "mean_test_score": -np.maximum(sizes, floor),
    }

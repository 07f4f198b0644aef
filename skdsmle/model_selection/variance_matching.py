"""Choosing h so that the fit has the variance that the errors imply (Seo 2007, 9.3)."""

import numpy as np

from skdsmle.core.base import BandwidthPath
from skdsmle.model_selection.protocols import Prepared
from skdsmle.model_selection.sdof_range import DofCurve

_CLOSE = 0.05  # in error variances: gaps this near the least are as good as it


def match_variances(
    path: BandwidthPath[Prepared], h_grid: np.ndarray | None, grid_size: int
) -> dict[str, np.ndarray]:
    """Fit each h whose sDOF is in range, and any h at which the gap is found to change sign.

    The gap is seldom positive, so it may only creep towards zero as h grows. Gaps close to the
    least therefore tie with it, and the smallest h wins.
    """
    curve = DofCurve(path.prepared.scale, path.kernel_scale)
    gaps: dict[float, np.ndarray] = {}
    relative: dict[float, np.ndarray] = {}

    def fit(h: float | str) -> float:
        if h in gaps:
            return float(h)
        fitted = path.fit(h, with_sdof=False)
        gaps[fitted.h_], relative[fitted.h_] = fitted.variance_gap_, fitted.relative_variance_gaps()
        return fitted.h_

    if h_grid is None:
        # On many rows the range starts at kernels so narrow that they isolate the rows.
        h_grid, least = curve.grid(grid_size), fit("auto")
        if h_grid[0] < least < h_grid[-1]:
            h_grid = np.geomspace(least, h_grid[-1], grid_size)
    inside = np.sort(h_grid[~np.isnan(curve.closeness(h_grid))])
    signed = np.array([relative[fit(h)].mean() for h in inside.tolist()])
    crossings = np.flatnonzero(signed[:-1] * signed[1:] < 0)
    if len(crossings):
        pair = slice(crossings[0], crossings[0] + 2)
        root = np.average(inside[pair], weights=np.abs(signed[pair])[::-1])
        h_grid = np.r_[h_grid, fit(float(root))]
    sizes = np.array([np.abs(relative.get(h, np.nan)).mean() for h in h_grid])
    return {
        "h": h_grid,
        "sdof": np.array([curve(h) for h in h_grid]),
        "variance_gap": np.array(
            [gaps.get(h, np.nan * path.estimator.variance_gap_) for h in h_grid]
        ),
        "mean_test_score": -np.maximum(sizes, np.nanmin(sizes) + _CLOSE * (not len(crossings))),
    }

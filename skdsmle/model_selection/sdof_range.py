"""The values of h whose spectral degrees of freedom lie between 5 and n / 5 (Seo 2007, 4.2.2)."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from skdsmle.smoothing.kernel import Scale
from skdsmle.smoothing.sdof import EXACT_ROWS, FITTED_ROWS, kernel_dof

LEAST_DOF = 5
LEAST_ROWS_PER_DOF = 5
_H_LIMITS = (1e-12, 10.0)  # in local covariances
_PAIRS_PER_DOF = 200  # that many pairs of rows estimate the degrees of freedom to about 5%
_MARGIN = 1.03  # aiming so far inside the range keeps the root finder's error from leaving it
_LOG_STEP = np.log(30)  # in h, while a root is bracketed
_LOG_TOL = 2e-3  # in h, well inside the margin
_FLAT = 1e-3  # a change in log sDOF over one step, under which the floor for rounding rules
_MOST_DOF = 1e300  # stands for infinity, which the root finder cannot take


@dataclass
class DofCurve:
    """The degrees of freedom of an estimator's kernel on one data set, as a function of h."""

    scale: Scale
    kernel_scale: str | ArrayLike
    _known: dict[float, float] = field(default_factory=dict)

    def __call__(self, h: float) -> float:
        if h not in self._known:
            rows, kernel = self.scale.rows, self.scale.kernel_or_none(h, self.kernel_scale)
            dof = kernel_dof(rows, kernel, FITTED_ROWS)
            # Only values near the range need to be right, and large ones need many pairs.
            needed = min(np.sqrt(2 * _PAIRS_PER_DOF * min(dof, self.most)), EXACT_ROWS)
            self._known[h] = kernel_dof(rows, kernel, int(needed)) if needed > FITTED_ROWS else dof
        return self._known[h]

    @property
    def most(self) -> float:
        return self.scale.rows.total / LEAST_ROWS_PER_DOF

    @property
    def target(self) -> float:
        """Near the top of the range, as the least smoothing loses least, yet safely inside it."""
        return max(self.most / 2, np.sqrt(LEAST_DOF * self.most))

    def grid(self, size: int) -> np.ndarray:
        """Values of h that span the range, with the one that meets `target`."""
        if self.most <= LEAST_DOF:
            raise ValueError(
                f"This criterion needs 5 <= sDOF <= n / 5, which no h meets with "
                f"n_samples={self.scale.rows.total:g} smoothed rows; it needs over 25. "
                "Use criterion='cv'."
            )
        margin = min(_MARGIN, (self.most / LEAST_DOF) ** 0.25)
        ends = self._solve(self.most / margin), self._solve(LEAST_DOF * margin)
        return np.unique([*np.geomspace(*ends, size), self._solve(self.target)])

    def closeness(self, h_grid: np.ndarray) -> np.ndarray:
        """Minus each h's log distance from `target`, or NaN outside the range."""
        dofs = np.array([self(h) for h in h_grid])
        inside = (dofs >= LEAST_DOF) & (dofs <= self.most)
        if not inside.any():
            raise ValueError(
                f"This criterion needs 5 <= sDOF <= n / 5 = {self.most:g}, but h from "
                f"{h_grid.min():.3g} to {h_grid.max():.3g} gives {dofs.max():.3g} to "
                f"{dofs.min():.3g}. Coarse rounding caps sDOF, and it is never far under the "
                "number of columns. Use criterion='cv', or another h_grid."
            )
        return np.where(inside, -np.abs(np.log(dofs / self.target)), np.nan)

    def _solve(self, dof: float) -> float:
        """The h with these degrees of freedom, or else the nearest that makes a difference."""
        unit = self.scale.equivalent_h(1.0, self.kernel_scale)

        def excess(log_h: float) -> float:
            return float(np.log(min(self(unit * np.exp(log_h)), _MOST_DOF) / dof))

        least, wide = np.log(_H_LIMITS)
        if excess(wide) >= 0:
            return unit * _H_LIMITS[1]
        while (narrow := wide - _LOG_STEP) > least and excess(narrow) < 0:
            # Under the floor for rounding, a smaller h changes nothing.
            if abs(excess(narrow) - excess(wide)) < _FLAT:
                break
            wide = narrow
        if narrow <= least or excess(narrow) < 0:
            return float(unit * np.exp(wide))
        return float(unit * np.exp(brentq(excess, narrow, wide, xtol=_LOG_TOL)))

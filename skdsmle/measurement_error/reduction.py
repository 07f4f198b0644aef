"""The few columns that are smoothed: the noisy covariates, and indices of the exact ones.

A kernel over many exact covariates would isolate the rows, as in Seo's Theorem 8.1. So they enter
through one index for each noisy covariate, from the regression of those on them.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import chdtr

from skdsmle.core.columns import check_spread, find_columns
from skdsmle.core.rows import Rows
from skdsmle.core.stacks import weighted_mean
from skdsmle.errors.hidden import Hidden
from skdsmle.errors.model import Covariates
from skdsmle.smoothing.kernel import Scale, check_reach

_DEPENDENT = 1e-11  # eigenvalues of the correlation matrix that are rounding, of float32 too


@dataclass(frozen=True)
class Reduction:
    """Maps between rows of covariates and reduced points: columns, with noisy entries first.

    Reduced columns have mean 0 and variance 1; `units` are the noisy covariates' sds. `lift` gives
    each exact covariate its linear prediction from the indices.
    """

    origin: np.ndarray
    units: np.ndarray
    projection: np.ndarray
    lift: np.ndarray

    @property
    def log_volume(self) -> float:
        """The log of a reduced unit cube's volume, in the space that `lift` spans."""
        return float(np.log(np.abs(np.diag(np.linalg.qr(self.lift).R))).sum())

    def reduce(self, values: np.ndarray) -> np.ndarray:
        return self.projection @ (values - self.origin).T

    def restore(self, points: np.ndarray) -> np.ndarray:
        return self.origin + (self.lift @ points).T

    def errors(self, covariates: Covariates) -> np.ndarray:
        """The rows' error covariances over all reduced columns."""
        n_noisy, n_columns = len(self.units), len(self.projection)
        errors = np.zeros((n_columns, n_columns, covariates.errors.shape[2]))
        errors[:n_noisy, :n_noisy] = covariates.errors / np.outer(self.units, self.units)[..., None]
        return errors

    def hidden(self, covariates: Covariates) -> Hidden | None:
        """The rows' hidden part, in the reduced noisy columns."""
        return covariates.hidden and covariates.hidden.mapped(np.diag(1 / self.units))


@dataclass(frozen=True)
class ExactRegression:
    """The least-squares regression of the standardised noisy covariates on the exact ones.

    `whitener` maps centred covariates to the uncorrelated `exact`, and `loadings` maps back.
    """

    origin: np.ndarray
    units: np.ndarray
    noisy: np.ndarray
    whitener: np.ndarray
    loadings: np.ndarray
    exact: np.ndarray
    slopes: np.ndarray
    residuals: np.ndarray

    @classmethod
    def fit(cls, covariates: Covariates, weights: np.ndarray, names: np.ndarray) -> Self:
        values, noisy, shares = covariates.values, covariates.noisy, weights / weights.sum()
        rows = Rows.in_order(values, weights)
        check_spread(rows, names.tolist())
        varies = rows.high > rows.low
        if not varies[noisy].all():
            raise ValueError(
                f"The noisy column {str(names[noisy][~varies[noisy]][0])!r} is constant."
            )
        sample = np.sort(rows.sample.values()[:, varies], axis=0)
        check_reach(rows, np.flatnonzero(varies), _usual_spreads(sample) ** 2, names.tolist())
        origin = np.where(varies, shares @ values, rows.low)
        centred = values - origin
        sds = np.sqrt(shares @ centred**2)
        varies[noisy] = False
        standardised = centred[:, varies] / sds[varies]
        eigenvalues, axes = np.linalg.eigh(standardised.T * shares @ standardised)
        kept = eigenvalues > _DEPENDENT
        roots, axes = np.sqrt(eigenvalues[kept]), axes[:, kept]
        if len(roots) + len(noisy) >= len(weights):
            raise ValueError(
                f"X has {len(weights)} distinct rows (n_samples={weights.sum():g}), too few to "
                f"tell the noisy columns from the {varies.sum()} exact ones. Use fewer columns."
            )
        whitener, loadings = np.zeros((2, len(origin), len(roots)))
        whitener[varies] = axes / roots / sds[varies, None]
        loadings[varies] = axes * roots * sds[varies, None]
        exact, targets = standardised @ (axes / roots), centred[:, noisy] / sds[noisy]
        slopes = exact.T * shares @ targets
        residuals = targets - exact @ slopes
        return cls(origin, sds[noisy], noisy, whitener, loadings, exact, slopes, residuals)

    def reduction(self, step: np.ndarray | float = 0.0) -> Reduction:
        """Span the fitted values with orthonormal indices. `step` is added to the slopes."""
        left, _, right = np.linalg.svd(self.slopes + step, full_matrices=False)
        # The polar factor, unlike the singular vectors, has no arbitrary signs.
        directions = (
            left @ right
            if len(left) >= len(self.noisy)
            else left * np.sign(right.sum(axis=1) + 1e-9)
        )
        own = np.zeros((len(self.origin), len(self.noisy)))
        own[self.noisy, np.arange(len(self.noisy))] = 1
        projection = np.c_[own / self.units, self.whitener @ directions].T
        lift = np.c_[own * self.units, self.loadings @ directions]
        return Reduction(self.origin, self.units, projection, lift)

    def check_errors(
        self, covariates: Covariates, weights: np.ndarray, names: np.ndarray, significance: float
    ) -> None:
        """Refuse errors that exceed all the variation that the exact covariates leave.

        The excess must be significant at this level, were the true values a function of those.
        """
        errors = covariates.errors / np.outer(self.units, self.units)[..., None]
        dof = weights.sum() - 1 - self.exact.shape[1]
        residual = self.residuals.T * weights @ self.residuals / dof
        mean_error = weighted_mean(errors, weights)
        directions = list(np.eye(len(self.noisy)))
        if len(directions) > 1:
            ratios, axes = np.linalg.eig(np.linalg.pinv(residual, rtol=1e-14) @ mean_error)
            directions.append(axes.real[:, ratios.real.argmax()])
        for place, direction in enumerate(directions):
            variances = np.einsum("a,abi,b->i", direction, errors, direction)
            if variances.max() <= 0:
                continue
            # Rows with huge errors say little, and no row without error may speak for all.
            counted = weights / (variances + np.median(variances[variances > 0]))
            ratio = counted @ (self.residuals @ direction) ** 2 / (counted * variances).sum()
            ratio *= weights.sum() / dof
            if ratio > 1 or chdtr(dof, dof * ratio) > significance:
                continue
            labels, unit = names[self.noisy].tolist(), 1.0
            subject = f"a combination of the standardised columns {labels}"
            if place < len(labels):
                subject, unit = f"column {labels[place]!r}", self.units[place] ** 2
            raise ValueError(
                f"The error variance of {subject}, {direction @ mean_error @ direction * unit:.4g}"
                ", is not below its observed variance given the exact covariates, "
                f"{direction @ residual @ direction * unit:.4g}, so no true variation is left. "
                "Check the error's units, and that it is a variance and not an sd."
            )


def _usual_spreads(ordered: np.ndarray) -> np.ndarray:
    """The range of each sorted column's middle half, or infinity where that is all ties."""
    spreads = ordered[3 * len(ordered) // 4] - ordered[len(ordered) // 4]
    return np.where(spreads > 0, spreads, np.inf)


def reduced_scale(points: np.ndarray, weights: np.ndarray, reduction: Reduction) -> Scale:
    """The kernel's scale over the reduced columns."""
    rows, n_noisy = Rows.in_order(np.ascontiguousarray(points.T), weights), len(reduction.units)
    columns = find_columns(rows, drop_constant=False, drop_collinear=False)
    names = [f"noisy covariate {place}" for place in range(n_noisy)] + ["index"] * len(points)
    scale = Scale.from_rows(rows, columns, names)
    # The levels of a discrete exact covariate are real, and a floor would blend them.
    rounding = scale.rounding * (np.arange(len(points)) < n_noisy)
    return replace(scale, rounding=rounding, projection=reduction.projection)

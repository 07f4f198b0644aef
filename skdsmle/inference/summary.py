"""Estimates with their standard errors and intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Self

import numpy as np
from scipy.special import stdtr, stdtrit

from skdsmle.inference.links import LINKS
from skdsmle.inference.table import Table

_MOST_DOF = 1e12  # stands for infinity: the t is then normal to all its digits
_VARIANCE_LIMITS = (1e-140, 1e140)  # beyond these, the variance of a variance leaves float64


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Table):
    """A fit's parameters. It prints as a table, renders in a notebook and has `to_frame`.

    Attributes
    ----------
    names : ndarray of str
    estimate, std_error : ndarray
    lower, upper : ndarray
        Intervals of level 1 - `alpha`.
    p_value : ndarray
        Two-sided, against a value of zero.
    covariance : ndarray of shape (n_parameters, n_parameters)
    alpha : float
    title : str
    naive : ndarray or None
        For a regression with noisy covariates, the estimates that ignore the error. For a robust
        fit, maximum likelihood on all the rows.
    """

    names: np.ndarray
    estimate: np.ndarray
    std_error: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    p_value: np.ndarray
    covariance: np.ndarray
    alpha: float
    title: str
    naive: np.ndarray | None = None

    @classmethod
    def from_covariance(
        cls,
        title: str,
        names: Sequence[str],
        estimate: np.ndarray,
        covariance: np.ndarray,
        ranges: Sequence[str],
        alpha: float,
        n_rows: float = np.inf,
    ) -> Self:
        """Make Wald intervals, on a scale that keeps each inside its parameter's range.

        A range is "real", "positive" or "proportion". With `n_rows`, the intervals are Student's,
        and exact for a normal's mean.
        """
        check_alpha(alpha)
        std_error = np.sqrt(np.maximum(np.diag(covariance), 0))
        dof = float(np.clip(n_rows - 1, 1, _MOST_DOF))
        widened = std_error * np.sqrt(1 + 1 / dof)
        reach = np.outer([-1, 1], -stdtrit(dof, alpha / 2) * widened)
        ends = np.empty_like(reach)
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            for name, link in LINKS.items():
                own = np.array([each == name for each in ranges], dtype=bool)
                ends[:, own] = link.inverse(
                    link.forward(estimate[own]) + link.slope(estimate[own]) * reach[:, own]
                )
            p_value = 2 * stdtr(dof, -np.abs(estimate) / widened)
        labels = np.array(names, dtype=object)
        return cls(labels, estimate, std_error, ends[0], ends[1], p_value, covariance, alpha, title)

    def exponentiated(self, title: str) -> Self:
        """Turn log ratios into ratios. The p-values then test a ratio of 1."""
        with np.errstate(over="ignore", invalid="ignore"):
            ratios = np.exp(self.estimate)
            return replace(
                self,
                estimate=ratios,
                std_error=ratios * self.std_error,
                lower=np.exp(self.lower),
                upper=np.exp(self.upper),
                covariance=self.covariance * np.outer(ratios, ratios),
                title=f"{self.title}, as {title}",
                naive=None if self.naive is None else np.exp(self.naive),
            )

    def _title(self) -> str:
        return f"{self.title}; {100 * (1 - self.alpha):g}% intervals"

    def _columns(self) -> dict[str, np.ndarray]:
        numbers = ["estimate", "std_error", "lower", "upper", "p_value"]
        numbers = numbers if self.naive is None else ["naive", *numbers]
        return {"parameter": self.names} | {name: getattr(self, name) for name in numbers}


def check_variances(variances: np.ndarray, names: Sequence[str]) -> None:
    """Refuse columns whose variances have a variance that float64 cannot hold."""
    least, most = _VARIANCE_LIMITS
    extreme = (variances > most) | ((variances > 0) & (variances < least))
    if extreme.any():
        column = int(extreme.argmax())
        raise ValueError(
            f"Column {names[column]!r} has a variance of {variances[column]:.3g}, "
            "which is too extreme for standard errors in float64. Change its units."
        )


def check_alpha(alpha: float) -> None:
    if not isinstance(alpha, Real) or not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1, as 0.05 does; got {alpha!r}.")

"""Cox's score equations, for relative risks that are uncertain.

Given its covariates, a row's true relative risk has a distribution under the fitted mixture. Its
martingale residual takes that risk's mean given its outcome too, and so has the mean zero. The
equations ask that the residuals be uncorrelated with the design's mean given the covariates. Unlike
a likelihood, they never read hazards that are not proportional as a sign of larger slopes.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from skdsmle.core.rows import slices
from skdsmle.core.threads import map_blocks
from skdsmle.distributions.mixture import Mixture
from skdsmle.distributions.noisy import Marginal
from skdsmle.inference.sandwich import STEP
from skdsmle.measurement_error.hazards.risk_sets import Baseline, RiskSets
from skdsmle.measurement_error.regression.equations.base import Equations, Linearisation
from skdsmle.measurement_error.regression.predictor import PredictorMixture
from skdsmle.measurement_error.regression.rows import Regressors

_MAX_STEPS = 200
_SETTLED_HAZARD = 1e-5  # a Newton step in its log, after which the square of that is left
_SETTLED_AVERAGE = 1e-6  # of the first term of a series
_LONGEST_STEP = 1.0  # in a log exposure
_ARRAYS_PER_TERM = 4  # that a block of rows holds at once


@dataclass(frozen=True)
class Risks:
    """Each row's relative risk, given the mixture's `marginal` at it.

    Only the share `kept` of the risk's uncertainty counts. At 0 this is regression calibration.
    """

    rows: Regressors
    marginal: Marginal
    kept: float

    @classmethod
    def under(cls, mixture: Mixture, rows: Regressors, kept: float) -> Self:
        return cls(rows, Marginal.of(mixture, rows.points, rows.errors), kept)

    def expected_events(
        self, predictor: np.ndarray, slopes: np.ndarray, exposures: np.ndarray
    ) -> np.ndarray:
        """Their number given each row's outcome, and its derivative in the predictor.

        `predictor` is at the design's mean, and `slopes` give the spread about that.
        """
        family, y = self.rows.responses.family, self.rows.responses.y
        centres = predictor + np.log(exposures)
        if not self.kept:
            return np.tile(family.mean(centres), (2, 1))
        own = self.deviations(np.sqrt(self.kept) * slopes)
        density = family.marginal(y, own.means - own.average(own.means) + centres, own.variances)
        given, counts = own.given(density.value)[0], y - density.slope
        expected = np.maximum(given.average(counts), 1e-300)
        return np.array([expected, -given.average(density.curvature + (counts - expected) ** 2)])

    def deviations(self, slopes: np.ndarray) -> PredictorMixture:
        """The true predictor less the observed one."""
        rows = self.rows
        return PredictorMixture.of(
            self.marginal, np.zeros(1), slopes, rows.errors, rows.hidden, rows.responses
        )

    @cached_property
    def design(self) -> np.ndarray:
        """The design's mean given each row."""
        rows = self.rows
        moves = [self.deviations(axis) for axis in np.eye(len(rows.points))[: rows.n_noisy]]
        means = [own.average(own.means) for own in moves]
        return rows.design + rows.lift[:, : rows.n_noisy] @ means


@dataclass(frozen=True)
class Profile:
    """The baseline that suits some coefficients, and the rows' expected events under it.

    `passed_on` is the share of a change in a row's log exposure that its log risk takes back.
    """

    baseline: Baseline
    exposures: np.ndarray
    expected: np.ndarray
    passed_on: np.ndarray

    def fed_back(self, changes: np.ndarray) -> np.ndarray:
        """The whole change in the log exposures, once the risks have answered to a first one."""
        total, least = changes.copy(), _SETTLED_AVERAGE * np.abs(changes).max()
        for _ in range(_MAX_STEPS if self.passed_on.any() else 0):
            changes = self.baseline.along_history(self.passed_on * changes, self.exposures)
            total += changes
            if np.abs(changes).max() <= least:
                break
        return total

    def centre(self, instrument: np.ndarray) -> np.ndarray:
        """The part of an instrument that the baseline takes up."""
        own = (1 - self.passed_on) * instrument
        return self.fed_back(self.baseline.along_history(own, self.exposures))


@dataclass(frozen=True)
class Evaluation:
    """The profile at some coefficients, and the design less what its baseline takes up.

    `risk_ratios` is each row's risk given its outcome, over its risk at the design's mean.
    """

    coefficients: np.ndarray
    profile: Profile
    centred: np.ndarray
    risk_ratios: np.ndarray


@dataclass(frozen=True)
class HazardEquations(Equations):
    """The baseline takes the place of the intercept, which one equation holds at zero.

    An evaluation is costly. So the latest is kept, to be used again or as the next one's start.
    """

    rows: Regressors
    precisions: np.ndarray
    sets: RiskSets
    blocks: list[tuple[slice, Risks]]
    design: np.ndarray
    n_threads: int
    _latest: list[Evaluation] = field(default_factory=list, init=False)

    @classmethod
    def about(
        cls, rows: Regressors, sets: RiskSets, mixture: Mixture, n_threads: int
    ) -> "HazardEquations":
        width = _ARRAYS_PER_TERM * len(mixture) * (len(rows.hidden.shares) if rows.hidden else 1)
        blocks = [(own, Risks.under(mixture, rows[own], 1.0)) for own in slices(len(rows), width)]
        design = np.hstack([risks.design for _, risks in blocks])
        return cls(rows, np.ones(len(rows)), sets, blocks, design, n_threads)

    def calibrated(self, share: float) -> "HazardEquations":
        """Take this share of the risks' uncertainty away."""
        blocks = [(own, replace(risks, kept=1 - share)) for own, risks in self.blocks]
        return replace(self, blocks=blocks)

    def terms(self, coefficients: np.ndarray) -> np.ndarray:
        at = self.at(coefficients)
        answered = self.design - at.profile.passed_on * at.centred
        at_end = np.array([at.profile.baseline.at_end(row) for row in answered])
        return self.sets.events * (self.design - at_end) - at.profile.expected * at.centred

    def row_slopes(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        at = self.at(coefficients)
        return at.centred * (at.profile.expected * (1 - at.profile.passed_on)), at.centred

    def at(self, coefficients: np.ndarray) -> Evaluation:
        if not self._latest:
            self._latest.append(self._evaluate(coefficients, 1.0))
        elif not np.array_equal(self._latest[0].coefficients, coefficients):
            self._latest[0] = self._evaluate(coefficients, self._latest[0].risk_ratios)
        return self._latest[0]

    def predictor(self, coefficients: np.ndarray) -> np.ndarray:
        return coefficients[1:] @ self.design[1:] + self.rows.responses.offsets

    def _parts(self, coefficients: np.ndarray) -> Iterable[Linearisation]:
        at, weights = self.at(coefficients), self.rows.weights
        totals = self.design @ (weights * (self.sets.events - at.profile.expected))
        information = self.row_slopes(coefficients)[0] * weights @ self.design.T
        jacobian = information + self._through_spread(at)
        n_events = self.sets.sizes.sum()
        for matrix in [jacobian, information]:
            matrix[:, 0], matrix[0, 0] = 0, n_events
        totals[0] = -n_events * coefficients[0]
        yield Linearisation(totals, jacobian, information)

    def _through_spread(self, at: Evaluation) -> np.ndarray | float:
        """The Jacobian's part that comes from the slopes' widening each row's uncertainty."""
        if not any(risks.kept for _, risks in self.blocks):
            return 0.0
        rows, predictor = self.rows, self.predictor(at.coefficients)
        slopes = at.coefficients @ rows.lift
        steps = STEP * np.eye(rows.n_noisy, len(slopes))
        expected, *moved = (
            self._expected(predictor, own, at.profile.exposures)[0]
            for own in [slopes, *(slopes + steps)]
        )
        derivatives = (np.array(moved) - expected) / STEP
        return at.centred * rows.weights @ derivatives.T @ rows.lift[:, : rows.n_noisy].T

    def _evaluate(self, coefficients: np.ndarray, risk_ratios: np.ndarray | float) -> Evaluation:
        predictor = self.predictor(coefficients)
        risks = self.rows.responses.family.mean(predictor)
        start = self.sets.baseline(risks * risk_ratios).exposures()
        profile = self._profile(predictor, coefficients @ self.rows.lift, start)
        centred = [0 * self.design[0], *(row - profile.centre(row) for row in self.design[1:])]
        return Evaluation(coefficients, profile, np.array(centred), profile.baseline.risks / risks)

    def _profile(self, predictor: np.ndarray, slopes: np.ndarray, exposures: np.ndarray) -> Profile:
        """Newton's method on the log exposures."""
        for _ in range(_MAX_STEPS):
            expected, rates = self._expected(predictor, slopes, exposures)
            baseline = self.sets.baseline(expected / exposures)
            passed_on = np.clip(1 - rates / expected, 0, 1)
            profile = Profile(baseline, baseline.exposures(), expected, passed_on)
            step = profile.fed_back(np.log(profile.exposures / exposures))
            step = np.clip(step, -_LONGEST_STEP, _LONGEST_STEP)
            exposures = exposures * np.exp(step)
            if np.abs(step).max() < _SETTLED_HAZARD:
                break
        expected = expected * np.exp((1 - passed_on) * step)
        return Profile(self.sets.baseline(expected / exposures), exposures, expected, passed_on)

    def _expected(
        self, predictor: np.ndarray, slopes: np.ndarray, exposures: np.ndarray
    ) -> np.ndarray:
        def of_block(block: tuple[slice, Risks]) -> np.ndarray:
            own, risks = block
            return risks.expected_events(predictor[own], slopes, exposures[own])

        return np.hstack(list(map_blocks(of_block, self.blocks, self.n_threads)))

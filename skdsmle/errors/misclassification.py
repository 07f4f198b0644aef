"""A covariate with two true values, of which a row's measurement gives only the chances."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from skdsmle.core.weights import Weights
from skdsmle.errors.hidden import Hidden
from skdsmle.errors.small_fits import Chances
from skdsmle.errors.source import Uncertainty
from skdsmle.errors.validation import Estimate, Study, Validated
from skdsmle.inference.sandwich import STEP

_PRIOR_ROWS = 0.1  # of each kind, so that a test that never erred in a study still may
_UNSEEN_ERRORS = 1.0  # wrong labels that a sub-study may lack by chance, as one sd


@dataclass(frozen=True)
class Misclassification(Validated):
    """The `coefficients` give the log odds of the higher of the two `levels`.

    A row's value is its measurement, with the ends of the `span` put on those levels.
    """

    levels: np.ndarray
    span: np.ndarray

    def values(self, X: np.ndarray) -> np.ndarray:
        return self._or_true(X, np.interp(X[:, self.columns], self.span, self.levels))

    def covariances(self, X: np.ndarray) -> np.ndarray:
        return np.zeros((1, 1, 1))

    def hidden(self, X: np.ndarray) -> Hidden:
        true = self._true(X)[:, 0]
        chances = np.where(np.isnan(true), expit(self._combined(X)[:, 0]), true == self.levels[1])
        moves = self.levels[:, None] - self.values(X).T
        return Hidden(np.zeros((1, 1)), moves[None], np.array([1 - chances, chances]))

    def perturbations(
        self, X: np.ndarray, weighting: Weights
    ) -> Iterator[tuple["Misclassification", Uncertainty]]:
        """Rows that are all labelled rightly have no influence, yet the next might not be."""
        yield from super().perturbations(X, weighting)
        if not self.separate:
            own = self._study(X, weighting.values)
            (predictors, design), kept = self._predictors(own), own.validated > 0
            is_one, weights = own.true[kept, 0] == self.levels[1], own.validated[kept]
            with_errors = Chances.seen(
                np.tile(design[kept], (2, 1)),
                np.r_[is_one, ~is_one],
                np.r_[weights, weights * _UNSEEN_ERRORS / weights.sum()],
            )
            coefficients = predictors.on_raw_columns(with_errors.fit()[:, None])
            yield replace(self, coefficients=coefficients), Uncertainty(outside=1.0)

    def _estimate(self, own: Study) -> Estimate["Misclassification"]:
        predictors, design = self._predictors(own)

        def source_at(vector: np.ndarray) -> Misclassification:
            return replace(self, coefficients=predictors.on_raw_columns(vector[:, None]))

        if self.separate:
            ends = (self.span - predictors.means[-1]) / predictors.sds[-1]
            vector, influences, outside = self._transported(self.separate, own, design, ends)
            return Estimate(vector, source_at, influences, outside)
        model = Chances.seen(design, own.true[:, 0] == self.levels[1], own.validated)
        vector = model.fit()
        return Estimate(vector, source_at, model.influences(vector), np.zeros((0, 0)))

    def _transported(
        self, separate: Study, own: Study, design: np.ndarray, ends: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Sensitivity and specificity carry over from the other study, and prevalence does not.

        Return the parts of an `Estimate`. `ends` are the measurement's two values in the `design`.
        """
        is_high = separate.measured[:, 0] == self.span[1]
        groups = (separate.true == self.levels).T * separate.validated
        sizes = groups.sum(axis=1) + 2 * _PRIOR_ROWS
        rates = (groups @ is_high + _PRIOR_ROWS) / sizes

        def prevalence(rates: np.ndarray) -> Chances:
            evidence = np.where(self.span[1] == own.measured.T, rates[:, None], 1 - rates[:, None])
            return Chances(design[:, :-1], evidence, own.weights)

        def with_evidence(prior: np.ndarray, rates: np.ndarray) -> np.ndarray:
            """Bayes's rule adds the log likelihood ratio of a row's measurement."""
            ratios = np.diff(np.log([1 - rates, rates]))[:, 0]
            slope, constant = np.polyfit(ends, ratios, 1)
            return np.r_[prior[0] + constant, prior[1:], slope]

        model = prevalence(rates)
        prior = model.fit()
        vector, outside = with_evidence(prior, rates), []
        for step in np.diag(STEP / np.sqrt(sizes * rates * (1 - rates))):
            moved = expit(logit(rates) + step)
            gain = prevalence(moved).total(prior)[1] - model.total(prior)[1]
            refitted = prior + np.linalg.solve(model.information(prior), gain)
            outside.append((with_evidence(refitted, moved) - vector) / STEP)
        return vector, model.influences(prior), np.transpose(outside)

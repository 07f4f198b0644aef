"""Measurements W = a + b X + c Z + U, whose systematic error a validation study shows."""

from dataclasses import dataclass, replace

import numpy as np

from skdsmle.errors.small_fits import LeastSquares, Standardiser
from skdsmle.errors.validation import Estimate, Study, Validated


@dataclass(frozen=True)
class Reference(Validated):
    """The `coefficients` give (W - a - c Z) / b, whose error is additive with this `covariance`."""

    covariance: np.ndarray

    def values(self, X: np.ndarray) -> np.ndarray:
        return self._or_true(X, self._combined(X))

    def covariances(self, X: np.ndarray) -> np.ndarray:
        is_unknown = np.isnan(self._true(X)).T
        return self.covariance[..., None] * (is_unknown[:, None] & is_unknown)

    def _estimate(self, own: Study) -> Estimate["Reference"]:
        study = self.separate or own
        (predictors, design), validated = self._predictors(study), study.validated
        on_true = Standardiser.of(study.true, validated)
        exact, measured = np.hsplit(design, [-len(self.columns)])
        true = on_true.design(study.true)[:, 1:]

        def source(coefficients: np.ndarray, covariance: np.ndarray) -> Reference:
            coefficients = predictors.on_raw_columns(coefficients) * on_true.sds
            coefficients[0] += on_true.means
            variances, axes = np.linalg.eigh(covariance)
            root = on_true.sds[:, None] * axes * np.sqrt(np.maximum(variances, 0))
            return replace(self, coefficients=coefficients, covariance=root @ root.T)

        if self.separate:
            # Only W given X carries over to a population whose X may differ.
            fit, outside = LeastSquares.fit(np.c_[exact, true], measured, validated)
            return Estimate(
                fit.pack(),
                lambda vector: source(*_inverted(fit.unpack(vector))),
                np.zeros((0, 0)),
                outside,
            )
        # Within one population, every row tells of W given Z, which is far more precise.
        of_true, on_first = LeastSquares.fit(design, true, validated)
        of_measured, on_second = LeastSquares.fit(exact, measured, study.weights)

        def source_at(vector: np.ndarray) -> Reference:
            first, second = np.split(vector, [len(on_first)])
            return source(*_matched(of_true.unpack(first), of_measured.unpack(second)))

        vector = np.r_[of_true.pack(), of_measured.pack()]
        return Estimate(vector, source_at, np.vstack([on_first, on_second]), np.zeros((0, 0)))


def _inverted(of_measured: LeastSquares) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients and the covariance, from the regression of W on Z and X."""
    on_exact, on_true = np.vsplit(of_measured.coefficients, [-len(of_measured.covariance)])
    inverse = np.linalg.pinv(on_true)
    return np.vstack([-on_exact @ inverse, inverse]), inverse.T @ of_measured.covariance @ inverse


def _matched(of_true: LeastSquares, of_measured: LeastSquares) -> tuple[np.ndarray, np.ndarray]:
    """The same, from the regressions of X on Z and W, and of W on Z.

    Given Z, the unbiased value has the covariance with X that X has with itself.
    """
    on_exact, gains = np.vsplit(of_true.coefficients, [-len(of_true.covariance)])
    crossed = gains.T @ of_measured.covariance
    true_covariance = crossed @ gains + of_true.covariance
    slopes = np.linalg.pinv(crossed) @ true_covariance
    coefficients = np.vstack([on_exact + of_measured.coefficients @ (gains - slopes), slopes])
    return coefficients, slopes.T @ of_measured.covariance @ slopes - true_covariance

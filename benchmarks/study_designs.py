"""Simulated studies: a true x with a slope, an exact z, and one way of measuring x."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from skdsmle import DSErrorsInVariables, DSErrorsInVariablesClassifier, DSErrorsInVariablesCox

SLOPES = {"gaussian": 1.0, "poisson": 0.5, "logistic": 1.0, "cox": 1.0}
SIZES = {"gaussian": 1000, "poisson": 2000, "logistic": 3000, "cox": 2000}
REFERENCE = {"reference_columns": {"w": "gold"}}


def deviations(shape, n_rows, rng):
    """Of mean 0 and variance 1."""
    return (
        (rng.gamma(2, size=n_rows) - 2) / np.sqrt(2)
        if shape == "skewed"
        else rng.normal(size=n_rows)
    )


def respond(family, predictor, rng):
    if family == "cox":
        times, ends = rng.exponential(np.exp(-predictor)), rng.uniform(0, 2.5, len(predictor))
        return np.c_[np.minimum(times, ends), times < ends]
    if family == "logistic":
        return 1.0 * (rng.logistic(predictor - 1) > 0)
    if family == "poisson":
        return rng.poisson(np.exp(predictor) * rng.gamma(4, 0.25, len(predictor)))
    return rng.normal(predictor, 0.7)


@dataclass(frozen=True)
class Study:
    """`design` names a method below, which returns X, y and the estimator's settings."""

    design: str
    family: str
    shape: str

    def fit(self, rng):
        X, y, settings = getattr(self, self.design)(rng)
        kinds = {"cox": DSErrorsInVariablesCox, "logistic": DSErrorsInVariablesClassifier}
        if self.family in kinds:
            return kinds[self.family](**settings).fit(X, y)
        return DSErrorsInVariables(family=self.family, **settings).fit(X, y)

    def _rows(self, rng, n_rows=None, spread=1.0):
        z = rng.normal(size=n_rows or SIZES[self.family])
        return 0.4 * z + spread * deviations(self.shape, len(z), rng), z

    def _y(self, x, z, rng, extra=0.0):
        return respond(self.family, SLOPES[self.family] * x - 0.3 * z + extra, rng)

    def _reported(self, x, z, rng):
        """With a systematic error, and a reliability of 0.5."""
        return pd.DataFrame({"w": rng.normal(2 + 0.7 * x + 0.3 * z, 0.7), "z": z, "gold": x})

    def _labelled(self, rng, n_rows=None, base=-0.5):
        """The sensitivity is 0.8 and the specificity 0.9. A skewed x is a rare one."""
        z = rng.normal(size=n_rows or 2 * SIZES[self.family])
        x = 1.0 * (rng.random(len(z)) < expit(base - (self.shape == "skewed") + z / 2))
        return pd.DataFrame({"w": 1.0 * (rng.random(len(z)) < 0.1 + 0.7 * x), "z": z, "gold": x})

    def _validated(self, X, rng, chance):
        y = self._y(X.gold.to_numpy(), X.z.to_numpy(), rng)
        is_picked = rng.random(len(X)) < chance(y[:, 1] if y.ndim > 1 else y)
        return X.assign(gold=X.gold.where(is_picked)), y, REFERENCE

    def known_variance(self, rng):
        x, z = self._rows(rng)
        return np.c_[rng.normal(x), z], self._y(x, z, rng), {"error_variance": {0: 1.0}}

    def internal(self, rng):
        return self._validated(self._reported(*self._rows(rng), rng), rng, lambda y: 0.2)

    def picked_by_y(self, rng):
        X = self._reported(*self._rows(rng), rng)
        return self._validated(X, rng, lambda y: np.where(y > np.mean(y), 0.6, 0.15))

    def external(self, rng):
        """The other population's x is wider."""
        X, y, _ = self._validated(self._reported(*self._rows(rng), rng), rng, lambda y: 0)
        study = self._reported(*self._rows(rng, 500, 1.5), rng)
        return X, y, REFERENCE | {"validation_data": study}

    def misclassified(self, rng):
        return self._validated(self._labelled(rng), rng, lambda y: 0.15)

    def misclassified_external(self, rng):
        X, y, _ = self._validated(self._labelled(rng), rng, lambda y: 0)
        return X, y, REFERENCE | {"validation_data": self._labelled(rng, 1000, 0.5)}

    def berkson(self, rng):
        w, z = self._rows(rng)
        return np.c_[w, z], self._y(rng.normal(w), z, rng), {"berkson_variance": {0: 1.0}}

    def clusters(self, rng):
        """Clusters share a part of x, and either a part of a Gaussian y or repeated rows."""
        x, z = self._rows(rng)
        cluster = np.arange(len(x)) % 50
        x = 0.8 * x + rng.normal(0, 0.6, 50)[cluster]
        y = self._y(x, z, rng, rng.normal(0, 0.5, 50)[cluster] * (self.family == "gaussian"))
        X = pd.DataFrame({"w": rng.normal(x, 0.7), "z": z, "site": cluster, "region": cluster % 5})
        rows = np.r_[np.arange(len(x)), np.arange(len(x) * (self.family != "gaussian") // 2)]
        groups = {"cluster_column": "site", "strata_column": "region"}
        return X.iloc[rows], y[rows], {"error_variance": {"w": 0.49}} | groups

    def correlated(self, rng):
        x, z = self._rows(rng)
        (x_sds, y_sds), rho = rng.uniform(0.3, 1.2, (2, len(x))), rng.uniform(0, 0.9, len(x))
        shared, own = rng.normal(size=(2, len(x)))
        y = self._y(x, z, rng) + y_sds * (rho * shared + np.sqrt(1 - rho**2) * own)
        settings = {"error_std_columns": {0: 2}, "y_error_std_column": 3}
        X = np.c_[x + x_sds * shared, z, x_sds, y_sds, rho]
        return X, y, settings | {"y_error_correlation_columns": {0: 4}}

    def limits(self, rng):
        """Two in five are upper limits."""
        x, z = self._rows(rng)
        y, limits = self._y(x, z, rng), rng.normal(-0.4, 0.5, len(x))
        settings = {"error_variance": {0: 0.64}, "y_observed_column": 2, "y_censored": "left"}
        return np.c_[rng.normal(x, 0.8), z, y > limits], np.maximum(y, limits), settings

    def deming(self, rng):
        x, z = self._rows(rng, 200)
        return np.c_[rng.normal(x), z], self._y(x, z, rng), {"error_ratio": {0: 0.49}}

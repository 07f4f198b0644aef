"""All that moves a fit's coefficients: its own rows, and estimates from other studies."""

from dataclasses import dataclass, field

import numpy as np

from skdsmle.core.weights import Weights
from skdsmle.errors.source import Uncertainty
from skdsmle.inference.sandwich import influence_covariance
from skdsmle.inference.survey import SurveyDesign


@dataclass
class Influences:
    """`of_rows` has a column for each row. `outside` lists independent changes of one sd."""

    of_rows: np.ndarray
    outside: list[np.ndarray] = field(default_factory=list)

    def add(self, change: np.ndarray, uncertainty: Uncertainty) -> None:
        """Allow for an estimate, a step of which makes this `change`."""
        self.of_rows += change[:, None] * uncertainty.influences
        self.outside.append(change * uncertainty.outside)

    def covariance(self, weighting: Weights, survey: SurveyDesign | None) -> np.ndarray:
        own = (survey.covariance if survey else influence_covariance)(self.of_rows, weighting)
        return own + sum(np.outer(change, change) for change in self.outside)

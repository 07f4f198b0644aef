import numpy as np
import pytest
from numpy.testing import assert_allclose

from skdsmle.disparity.disparities import DISPARITIES, Disparity

RATIOS = np.array([0.25, 0.7, 1, 1.5, 4, 50, 1e4])
DELTAS = RATIOS - 1


@pytest.mark.parametrize(
    ("name", "parameter", "adjustments"),
    [
        ("kullback_leibler", None, DELTAS),
        ("hellinger", None, 2 * (np.sqrt(RATIOS) - 1)),
        ("negative_exponential", None, 2 - (2 + DELTAS) * np.exp(-DELTAS)),
        ("symmetric_chi_square", None, DELTAS * (3 * DELTAS + 4) / (DELTAS + 2) ** 2),
        ("pearson_chi_square", None, DELTAS + DELTAS**2 / 2),
        ("neyman_chi_square", None, DELTAS / RATIOS),
        ("power_divergence", 2 / 3, (RATIOS ** (5 / 3) - 1) * 3 / 5),
        ("power_divergence", -1, np.log(RATIOS)),
        ("power_divergence", 0, DELTAS),
        (
            "blended_chi_square",
            0.3,
            DELTAS / (1 + 0.3 * DELTAS) + 0.35 * (DELTAS / (1 + 0.3 * DELTAS)) ** 2,
        ),
        (
            "blended_hellinger",
            0.3,
            DELTAS / (0.3 * RATIOS**0.5 + 0.7) ** 2
            + 0.35 * DELTAS**2 / (0.3 * RATIOS**0.5 + 0.7) ** 3,
        ),
        (
            lambda delta: 5 * (np.sqrt(delta + 1) - 1) ** 2 + delta + 1,
            None,
            2 * (np.sqrt(RATIOS) - 1),
        ),
    ],
)
def test_adjustments_and_weights_match_their_closed_forms(name, parameter, adjustments):
    disparity = Disparity.named(name, parameter)
    assert_allclose(
        disparity.value_and_adjustment(RATIOS)[1],
        adjustments,
        rtol=1e-5,
        atol=1e-2 if callable(name) else 1e-6,
    )
    assert_allclose(
        disparity.weights(np.log(RATIOS)), np.clip((adjustments + 1) / RATIOS, 0, 1), atol=1e-5
    )


@pytest.mark.parametrize("name", DISPARITIES)
def test_every_c_is_standardised_and_finite_for_an_empty_cell(name):
    disparity = Disparity.named(name)
    assert_allclose(disparity.function(np.array([-1e-4, 0, 1e-4])), [5e-9, 0, 5e-9], rtol=1e-3)
    assert 0 < disparity.empty_cell < 5


@pytest.mark.parametrize(
    "arguments",
    [("huber",), ("blended_hellinger", 2), (np.negative,), (lambda delta: -(delta**2),), (np.sum,)],
)
def test_what_is_no_disparity_is_refused(arguments):
    with pytest.raises(ValueError, match="disparity"):
        Disparity.named(*arguments)

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import FitFailedWarning

from skdsmle import DSRobustRegressor, bootstrap


def test_a_robust_regressions_resample_that_lacks_the_first_level_fails():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=61), "kind": ["a"] + ["b", "c"] * 30})
    with pytest.warns(FitFailedWarning, match="first levels"):
        result = bootstrap(DSRobustRegressor(), X, rng.normal(X.x), n_resamples=12, verbose=False)
    assert 0 < result.failed.sum() < 12

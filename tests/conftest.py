import os
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture
def public_data():
    """Read a file from the folder that SKDSMLE_DATA names."""
    if "SKDSMLE_DATA" not in os.environ:
        pytest.skip("SKDSMLE_DATA does not name a folder of reference data")
    return lambda name: pd.read_csv(Path(os.environ["SKDSMLE_DATA"]) / name)

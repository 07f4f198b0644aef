"""From `distribution` and `fixed` to a family for each column."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from skdsmle.core.header import Header
from skdsmle.distributions.families import Family, find_distribution

# For each parameter, one value or one for each column. None frees what a family would hold.
Fixed = dict[str, list[float | None]]


def read_fixed(fixed: Mapping[str, Any] | None, header: Header | None) -> Fixed:
    """Copy the user's values, in the order of the columns if those are known."""
    if not isinstance(fixed, Mapping | None):
        raise ValueError(f"fixed must be a dict by parameter name; got {fixed!r}.")
    read = {}
    for name, given in (fixed or {}).items():
        ordered = given if header is None else header.aligned(given, f"fixed[{name!r}]")
        read[name] = np.ravel(ordered).tolist()
        if header is not None and len(read[name]) not in {1, len(header.labels)}:
            raise ValueError(
                f"Each value of fixed must be one number, or {len(header.labels)} of them."
            )
    return read


def column_families(distribution: Any, fixed: Fixed, n_columns: int) -> list[Family]:
    """One family for each column. They differ at most in their fixed values."""
    found = find_distribution(distribution)

    def family(column: int) -> Family:
        return Family.of(found, {name: own[column % len(own)] for name, own in fixed.items()})

    if all(len(values) == 1 for values in fixed.values()):
        return [family(0)] * n_columns
    return [family(column) for column in range(n_columns)]

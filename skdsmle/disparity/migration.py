"""The state of a DSMinDisparity that an earlier release saved."""

import numpy as np

from skdsmle.core.state import State
from skdsmle.disparity.fixed import column_families, read_fixed
from skdsmle.distributions.declared import accepted_ranges
from skdsmle.distributions.families import Family


def from_first_format(state: State) -> None:
    """That format left it to the family which of `loc` and `scale` were held, and had no draws."""
    params, n_columns = state["params_"], state["n_features_in_"]
    fixed = read_fixed(state["fixed"], None)
    if "covariance_" not in state:
        held_now = column_families(state["distribution"], fixed, 1)[0].fixed
        for name, held in [("loc", 0.0), ("scale", 1.0)]:
            was_held = name in params and (params[name] == held).all()
            if name not in fixed and was_held != (name in held_now):
                fixed[name] = [held if was_held else None]
        if fixed.get("loc") == [None] and (params["scale"] == 1).all():
            fixed["scale"] = [1.0]
        families = column_families(state["distribution"], fixed, n_columns)
        for column, family in enumerate(families):
            slopes = _link_slopes(family, {name: own[column] for name, own in params.items()})
            covariances = state["_vector_covariances"] = np.array(state["_vector_covariances"])
            covariances[column] *= np.outer(slopes, slopes)
    state.update(
        _distribution=state["distribution"],
        _fixed=fixed,
        _moment_covariance=None,
        _roles=None,
        _is_censored=False,
        _draws=[None] * n_columns,
        _naive=None,
        _ceilings=np.full(n_columns, np.inf),
        doubted_share_=float(np.mean(state["observation_weights_"] < 0.5)),
    )


def _link_slopes(family: Family, params: dict[str, float]) -> np.ndarray:
    """The change in each entry of today's vector per unit of the saved one."""
    ranges = family.ranges | accepted_ranges(family.distribution)
    saved = Family(family.distribution, family.declared, ranges, family.fixed)
    before, now = (np.diag(own.jacobian(own.point(params))) for own in [saved, family])
    return before / now

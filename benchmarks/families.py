"""Fit every family that scipy.stats exports, beside scipy's own fit; write doc/robustness.md.

Name families on the command line to try just those, and leave the page alone.
"""

import sys
import warnings
from time import process_time

import numpy as np
from report import write_table
from scipy import stats
from scipy.stats._distr_params import distcont, distdiscrete  # the examples of scipy's manual

from skdsmle import DSMinDisparity
from skdsmle.distributions.declared import REFUSED, declaration

N_ROWS = 500
EXAMPLES = dict(distcont + distdiscrete)
NAMES = [
    name
    for name in dir(stats)
    if isinstance(getattr(stats, name), stats.rv_continuous | stats.rv_discrete)
]
# A fit is about as good as scipy's if it falls short of its log-likelihood by no more than this.
ABOUT = 2.0
EQUAL = 1e-3


def timed(function, *arguments):
    began = process_time()
    result = function(*arguments)
    return process_time() - began, result


def scipys_fit(model, x):
    """scipy's maximum likelihood, with the same parameters held."""
    family = model.fitted_density()[0].margins[0].family
    law, fixed = family.distribution, family.fixed
    if not family.free:
        return model.to_scipy()
    if not family.discrete and law.name != "irwinhall":  # which has no `fit` of its own
        return law(*law.fit(x, **{f"f{name}": value for name, value in fixed.items()}))
    bounds = {name: (0.01, 1 if family.ranges[name].high == 1 else 100) for name in family.free}
    return law(*stats.fit(law, x, bounds | {name: (v, v) for name, v in fixed.items()}).params)


def log_likelihood(law, x):
    return np.nan_to_num((law.logpmf if hasattr(law, "pmf") else law.logpdf)(x).sum(), nan=-np.inf)


def compare(name):
    law = getattr(stats, name)
    shapes = dict(zip(declaration(law).shapes, EXAMPLES[name], strict=True))
    fixed = {shape: shapes[shape] for shape, own in declaration(law).shapes.items() if own.whole}
    rng, truth = np.random.default_rng(0), law(**shapes)
    x = truth.rvs(N_ROWS, rng).astype(float)
    seconds, robust = timed(DSMinDisparity(name, fixed=fixed).fit, x[:, None])
    peer_seconds, peer = timed(scipys_fit, robust, x)
    # A density that is infinite at a row is no mark to aim for, so the truth's is one too.
    marks = [log_likelihood(own, x) for own in [peer, truth]]
    is_degenerate = marks[0] > marks[1] + 5 * ABOUT
    ours = log_likelihood(robust.to_scipy(), x)
    plain = DSMinDisparity(name, fixed=fixed, h=0)
    shortfalls = [marks[0] - log_likelihood(plain.fit(x[:, None]).to_scipy(), x)]
    far = x.max() + 3 * np.ptp(x)
    if far < robust.fitted_density()[0].margins[0].family.support[1]:
        x[0] = far
        best = log_likelihood(scipys_fit(robust, x), x)
        shortfalls.append(best - log_likelihood(plain.fit(x[:, None]).to_scipy(), x))
    return {
        "default": marks[1 if is_degenerate else 0] - ours,
        "plain": max(shortfalls),
        "seconds": seconds,
        "peer_seconds": peer_seconds,
    }


def rows(names):
    results = {}
    for name in names:
        with warnings.catch_warnings(action="ignore"):
            results[name] = compare(name)
        print(name, {key: round(float(own), 4) for key, own in results[name].items()}, flush=True)
    checks = {
        f"By default, within {ABOUT:g} of scipy's log-likelihood": lambda own: (
            own["default"] < ABOUT
        ),
        f"At `h=0`, within {EQUAL:g} of it or higher": lambda own: own["plain"] < EQUAL,
        "In 2 s of CPU, or twice scipy's time": lambda own: (
            own["seconds"] < max(2, 2 * own["peer_seconds"])
        ),
    }
    for label, passes in checks.items():
        failed = [f"`{name}`" for name, own in results.items() if not passes(own)]
        yield {
            "Check": label,
            "Families": f"{len(names) - len(failed)} of {len(names)}",
            "Exceptions": ", ".join(failed) or "None",
        }


if __name__ == "__main__":
    if sys.argv[1:]:
        print(*rows(sys.argv[1:]), sep="\n")
    else:
        write_table("robustness.md", "families", rows([n for n in NAMES if n not in REFUSED]))

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from skdsmle.distributions.declared import REFUSED, declaration
from skdsmle.distributions.families import Family
from skdsmle.distributions.spans import Spans
from skdsmle.distributions.turnbull import turnbull


def test_every_shapes_range_is_the_one_that_scipy_declares():
    laws = {name: getattr(stats, name) for name in dir(stats) if name not in REFUSED}
    laws = {
        n: law
        for n, law in laws.items()
        if isinstance(law, stats.rv_continuous | stats.rv_discrete)
    }
    assert len(laws) > 120
    for name, law in laws.items():
        ranges = declaration(law).shapes
        for shape in law._shape_info():
            own = ranges[shape.name]
            # The negative binomial's manual allows any positive n.
            assert own.whole == shape.integrality or name == "nbinom", name
            if not own.whole and not isinstance(own.low, str) and name != "truncpareto":
                assert (own.low, own.high) == tuple(shape.endpoints), name


@pytest.mark.parametrize(
    "law",
    [
        stats.skewnorm(a=5, loc=1, scale=2),
        stats.geninvgauss(p=2, b=1.5, loc=0, scale=3),
        stats.exponnorm(K=2, loc=1, scale=2),
        stats.logser(p=0.9, loc=0),
        stats.yulesimon(alpha=2, loc=0),
    ],
    ids=lambda law: law.dist.name,
)
def test_tables_and_bisection_agree_with_scipy(law):
    family, levels = Family.of(law.dist, {}), np.array([0.03, 0.3, 0.7, 0.97])
    values = law.ppf(levels)
    assert_allclose(family.quantiles(levels, law.kwds), values, rtol=5e-3)
    assert_allclose(
        family.cdf(values + 0.5, law.kwds), law.cdf(values + 0.5 * (not family.discrete)), atol=1e-3
    )
    assert_allclose(family.sf(values, law.kwds), law.sf(values), atol=1e-3)


def test_turnbulls_estimate_is_the_product_limit_under_right_censoring_and_late_entry():
    rng = np.random.default_rng(0)
    entry = rng.uniform(-1, 0.5, 60).clip(0)
    times, failed = entry + rng.exponential(size=60), rng.random(60) < 0.6
    atoms, masses = turnbull(Spans(times, np.where(failed, times, np.inf), entry), np.ones(60))
    events = np.sort(times[failed])
    at_risk = ((entry < events[:, None]) & (times >= events[:, None])).sum(axis=1)
    assert_allclose(atoms[: len(events)], events)
    assert_allclose(1 - masses.cumsum()[: len(events)], np.cumprod(1 - 1 / at_risk), atol=1e-4)

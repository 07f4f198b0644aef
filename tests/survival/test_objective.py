"""The tables and matrix products, against row-by-row twins and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from skdsmle import DSBivariateSurvival
from skdsmle.datasets import make_censored_pairs
from skdsmle.survival.likelihood import maximise, smoothed
from skdsmle.survival.pairs import Pairs
from skdsmle.survival.refinement import denoise


def slow_objective(times, events, masses, deviation):
    """The objective of the docs, for columns in which each event time is its own cell."""
    columns = []
    for time, event in zip(times.T, events.T, strict=True):
        levels, counts = np.unique(time[event], return_counts=True)
        curve = stats.ecdf(stats.CensoredData.right_censored(time, ~event)).sf
        margin = -np.diff(np.r_[1, curve.evaluate(levels), 0])
        edges = np.arccos(1 - 2 * np.r_[0, counts.cumsum()] / counts.sum()) / np.pi
        centres = (edges[1:] + edges[:-1]) / 2
        bounds = (0 - centres) / deviation, (1 - centres) / deviation
        kernel = np.diff(stats.truncnorm.cdf(edges[:, None], *bounds, centres, deviation), axis=0)
        seen = np.c_[kernel * counts / len(time) / margin[:-1], np.zeros(len(levels))]
        # For each row, its nodes' weights and each node's chance under each cell.
        nodes = [
            (kernel[:, levels == own][:, 0], seen)
            if observed
            else (np.ones(1), [np.r_[levels, np.inf] > own])
            for own, observed in zip(time, event, strict=True)
        ]
        columns.append((margin, nodes))
    rows = [
        first[0] @ np.log(first[1] @ masses @ np.transpose(second[1])) @ second[0]
        for first, second in zip(columns[0][1], columns[1][1], strict=True)
    ]
    return np.mean(rows) + columns[0][0] @ np.log(masses) @ columns[1][0] / len(times)


def test_the_fit_maximises_the_stated_objective():
    times, events = make_censored_pairs(60, random_state=0)
    times, events = np.minimum(np.ceil(4 * times), 5), events & (times < 1)
    model = DSBivariateSurvival(h=0.04, kernel_scale=1.0, refine=False, tol=1e-12)
    masses = model.fit(times, events).weights_.reshape(5, 5)
    assert model.objective_ == pytest.approx(slow_objective(times, events, masses, 0.2), abs=1e-10)
    for factors in np.random.default_rng(0).lognormal(0, 0.003, (5, 5, 5)):
        for moved in (masses * factors, masses / factors):
            assert slow_objective(times, events, moved / moved.sum(), 0.2) < model.objective_


def test_the_accelerated_ascent_ends_where_plain_em_does():
    pairs = Pairs.from_arrays(*make_censored_pairs(80, common_censoring=True, random_state=1), None)
    deviations, trace = np.array([0.05, 0.08]), []
    solution = maximise(pairs, deviations, 1e-12, 1000, lambda _, value: trace.append(value))
    observation, masses = smoothed(pairs, deviations), pairs.independent
    for _ in range(3000):
        masses = (80 * observation.redistribute(masses) + pairs.independent) / 81
    assert_allclose(solution.estimate, masses, atol=1e-5)
    assert np.diff(trace).min() > -1e-11


def test_without_a_kernel_or_censoring_the_fit_is_the_counts_and_one_pair():
    counts = np.array([[5.0, 1, 0], [2, 7, 3]])
    times = np.argwhere(counts >= 0)
    model = DSBivariateSurvival(h=0, refine=False).fit(times, times >= 0, counts.ravel())
    expected = (counts + np.outer(counts.sum(axis=1), counts.sum(axis=0)) / 18**2) / 19
    assert_allclose(model.weights_, expected.ravel(), atol=1e-7)


def test_denoising_keeps_the_margins_and_nears_the_truth():
    pairs = Pairs.from_arrays(
        *make_censored_pairs(400, kendall_tau=0, censoring=0, random_state=0), None
    )
    rough = pairs.shares[: len(pairs.axes[0]), : len(pairs.axes[1])]
    smooth = denoise(rough, *(axis.kernel(0.15) for axis in pairs.axes))
    for axis in range(2):
        assert_allclose(smooth.sum(axis=axis), rough.sum(axis=axis), atol=1e-6)
    assert np.abs(smooth - pairs.independent).sum() < np.abs(rough - pairs.independent).sum() / 3

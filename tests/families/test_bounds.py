"""The bounds and deviations of a new observation, against scipy's distributions and against simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from groupmtl._families import Gaussian, NegativeBinomial, Poisson, Student

COUNTS = [Poisson(), NegativeBinomial(0.15), NegativeBinomial(3.0), NegativeBinomial(400.0)]
DRAWS = 60_000


def draw(family, margin, doubt, noise, rng, size=DRAWS):
    margins = rng.normal(margin, np.sqrt(doubt), size)
    if family.has_counts:
        rates = rng.gamma(family.shape, 1 / family.shape, size) if family.shape else 1.0
        return rng.poisson(np.exp(margins) * rates)
    if family.shape:
        return margins + np.sqrt(noise * (1 - 2 / family.shape)) * rng.standard_t(family.shape, size)
    return rng.normal(margins, np.sqrt(noise))


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
@pytest.mark.parametrize("family", COUNTS, ids=repr)
def test_without_doubt_bounds_are_the_counts_own_quantiles(family, level):
    margins = np.linspace(-6, 14, 300)
    theta, mean = family.shape, np.exp(margins)[:, None]
    counts = stats.nbinom(theta, theta / (theta + mean)) if theta else stats.poisson(mean)
    bounds = family.bounds(margins, 0 * margins, 0 * margins, level)
    tails = np.array([1 - level, 1 + level]) / 2
    slack = 0.005 * tails[0]
    assert_array_equal(bounds, np.round(bounds))
    assert (counts.cdf(bounds) >= tails - slack).all()
    assert (counts.cdf(bounds - 1) <= tails + slack).all()


@pytest.mark.parametrize("level", [0.8, 0.98])
@pytest.mark.parametrize("family", [*COUNTS, Gaussian(), Student(2.1), Student(5.0), Student(1e7)], ids=repr)
def test_each_tail_holds_its_share_of_simulated_observations(family, level):
    rng = np.random.default_rng(0)
    cases = np.array([(-2, 1, 1), (0.5, 0.01, 4), (3, 0.2, 0.1), (3, 4, 0.01), (9, 1e-4, 9), (12, 0.5, 1)])
    tail = (1 - level) / 2
    slack = 4.5 * np.sqrt(tail / DRAWS)
    for case, (low, high) in zip(cases, family.bounds(*cases.T, level), strict=True):
        y = draw(family, *case, rng)
        assert max(np.mean(y < low), np.mean(y > high)) <= tail + slack
        assert min(np.mean(y <= low), np.mean(y >= high)) >= tail - slack


@pytest.mark.parametrize("family", [*COUNTS, Gaussian(), Student(8.0)], ids=repr)
def test_deviations_are_those_of_simulated_observations(family):
    rng = np.random.default_rng(1)
    cases = np.array([(-1, 0.3, 1), (2, 0, 4), (6, 0.1, 0.1)])
    expected = [draw(family, *case, rng, 10 * DRAWS).std() for case in cases]
    assert_allclose(family.deviations(*cases.T), expected, rtol=0.05)


@pytest.mark.parametrize("family", [Poisson(), NegativeBinomial(1e-3), NegativeBinomial(1e9)], ids=repr)
def test_extreme_margins_give_ordered_bounds_or_infinity(family):
    margins, doubt = np.meshgrid([-700.0, 0.0, 60.0, 700.0], [0.0, 1.0, 1e4])
    bounds = family.bounds(margins, doubt, 0 * doubt, 0.9)
    assert bounds.shape == (3, 4, 2)
    assert (bounds[..., 0] <= bounds[..., 1]).all()
    assert (bounds[:, 0] == 0).all()
    assert np.isfinite(bounds[:, :3]).all()
    assert np.isinf(bounds[:, 3, 1]).all()


def test_student_bounds_without_doubt_or_without_noise():
    bounds = Student(3.0).bounds(np.ones(3), np.array([0.0, 4.0, 0.0]), np.array([12.0, 0.0, 0.0]), 0.95)
    expected = [stats.t(3, 1, 2).interval(0.95), stats.norm(1, 2).interval(0.95), (1, 1)]
    assert_allclose(bounds, expected, rtol=1e-3)

"""Shape parameters at given margins, against scipy's likelihoods."""

import numpy as np
import pytest
from scipy import optimize, stats

from groupmtl._families import NegativeBinomial, Student


@pytest.mark.parametrize(("theta", "level"), [(0.2, 1.0), (5.0, 3.0), (1.0, -2.0), (300.0, 10.0)])
def test_theta_maximises_the_likelihood(theta, level):
    rng = np.random.default_rng(0)
    margins, weight = rng.normal(level, 1, 2000), rng.uniform(0, 2, 2000)
    mean = np.exp(margins)
    y = rng.negative_binomial(theta, theta / (theta + mean)).astype(float)
    best = optimize.minimize_scalar(
        lambda log: -weight @ stats.nbinom.logpmf(y, np.exp(log), 1 / (1 + mean / np.exp(log))),
        bounds=(-5, 10),
    )
    assert NegativeBinomial().fitted_to(y, margins, weight).theta == pytest.approx(np.exp(best.x), rel=1e-3)


def test_counts_that_vary_less_than_poissons_get_its_limit():
    assert NegativeBinomial().fitted_to(np.tile([4.0, 5, 6], 9), np.full(27, np.log(5)), None).theta > 1e6


def test_students_shape_maximises_the_likelihood_once_the_largest_residual_is_moved_in():
    y = 3 * np.random.default_rng(0).standard_t(4, 1000)
    second = np.sort(np.abs(y))[-2]
    freedom, _, scale = stats.t.fit(y.clip(-second, second), floc=0)
    found = Student().fitted_to(y, 0 * y, None)
    assert (found.freedom, found.scale) == pytest.approx((freedom, scale), rel=1e-3)


@pytest.mark.parametrize("wild", [8.0, 1e3, 1e300])
def test_one_wild_target_hardly_changes_students_shape(wild):
    y = np.random.default_rng(0).normal(size=300)
    clean, found = (Student().fitted_to(each, 0 * each, None) for each in (y, np.append(y, wild)))
    assert found.freedom > clean.freedom / 2
    assert found.scale == pytest.approx(clean.scale, rel=0.05)


@pytest.mark.parametrize("y", [np.random.default_rng(0).standard_cauchy(500), np.r_[np.zeros(50), 1, 2]])
def test_students_variance_stays_finite_and_positive(y):
    found = Student().fitted_to(y, 0 * y, None)
    assert found.freedom > 2
    assert 0 < found.variance(np.zeros(1))[0] < np.inf

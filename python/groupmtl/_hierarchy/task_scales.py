"""Each task's own noise, and how far it strays from the others.

A task's posterior mean depends on its scale and its noise through their ratio alone. The log ratio has a
Student prior on a grid, and given the ratio the noise has an inverse gamma prior, centred on ratio^-tilt. A
tilt of 1 says that tasks differ in noise, and a tilt of 0 that some are outliers. Both are integrated out
exactly: at their joint mode with the covariance, noisy tasks pass for outliers and outliers for noisy tasks.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import digamma, gammaln

from groupmtl._hierarchy.covariance import LEAST_NOISE, WORTHWHILE
from groupmtl._hierarchy.marginal import Belief
from groupmtl._hierarchy.tasks import Tasks
from groupmtl._support.native import core
from groupmtl._support.typing import Floats

_GRID = np.linspace(-5.0, 5.0, 21)
_TAIL_FREEDOM = 4.0
# Tasks seldom differ in noise and scale by one common factor, so that explanation costs this over the
# inverse gamma's degrees of freedom, in log evidence.
_COMMON_FACTOR_COST = 40.0
_FEWEST_TASKS = 3
# Centre and log width of the log ratio; log level of the noise, its log degrees of freedom, and the tilt.
_BOUNDS = [(-4.0, 4.0), (-1.4, 1.0), (-5.0, 5.0), (1.1, 7.0), (0.0, 1.0)]


@dataclass(frozen=True)
class OwnScales:
    """What each task's rows say under a ScalePrior."""

    log_evidence: Floats
    noise: Floats
    scale: Floats
    expected_noise: Floats  # above `noise`, by what is unknown about it


@dataclass(frozen=True)
class ScalePrior:
    ratios: Floats  # of scale to noise
    log_weights: Floats
    noises: Floats  # the centre of the noise at each ratio
    freedom: float  # of the inverse gamma; infinite where the noise is fixed

    @classmethod
    def common(cls, noise: float) -> "ScalePrior":
        return cls(np.array([1 / noise]), np.zeros(1), np.array([noise]), np.inf)

    def weigh(self, tasks: Tasks, factor: Floats, mean: Belief) -> OwnScales:
        quadratics, log_determinants = _profiles(tasks, factor, mean, self.ratios)
        counts = tasks.counts[:, None]
        evidence, shares = _mix(self.log_joint(counts, quadratics, log_determinants))
        if np.isinf(self.freedom):
            noise = expected = np.full(len(counts), self.noises[0])
        else:
            squares = self.freedom * self.noises + quadratics
            noise = np.exp((shares * np.log(squares / (self.freedom + counts))).sum(axis=1))
            noise = np.maximum(noise, LEAST_NOISE)
            expected = (shares * squares / (self.freedom + counts - 2)).sum(axis=1)
        return OwnScales(evidence, noise, noise * np.exp(shares @ np.log(self.ratios)), expected)

    def log_joint(self, counts: Floats, quadratics: Floats, log_determinants: Floats) -> Floats:
        """The log probability of each task's targets together with each ratio."""
        if np.isinf(self.freedom):
            fit = -0.5 * (quadratics / self.noises + counts * np.log(self.noises))
        else:
            half, squares = self.freedom / 2, self.freedom * self.noises
            fit = gammaln(half + counts / 2) - gammaln(half) - counts / 2 * np.log(squares / 2)
            fit = fit - (half + counts / 2) * np.log1p(quadratics / squares)
        return self.log_weights - log_determinants / 2 + fit


def learn_scales(tasks: Tasks, factor: Floats, mean: Belief, noise: float, least_noise: float) -> ScalePrior:
    """The prior of highest evidence; the common noise and scale unless the gain is worthwhile."""
    common = ScalePrior.common(noise)
    if len(tasks.counts) < _FEWEST_TASKS or noise < 2 * least_noise:
        return common
    ratios, counts = np.exp(_GRID) / noise, tasks.counts[:, None]
    quadratics, log_determinants = _profiles(tasks, factor, mean, ratios)
    middle = [len(_GRID) // 2]
    baseline = common.log_joint(counts, quadratics[:, middle], log_determinants[:, middle]).sum()

    def prior_at(shape: Floats) -> ScalePrior:
        centre, log_width, level, log_freedom, tilt = shape
        weights = (1 + np.square((_GRID - centre) / np.exp(log_width)) / _TAIL_FREEDOM) ** -(
            _TAIL_FREEDOM / 2 + 0.5
        )
        log_weights = np.log(weights / weights.sum())
        if tasks.known_noise:
            return ScalePrior(ratios, log_weights, np.ones(len(_GRID)), np.inf)
        return ScalePrior(ratios, log_weights, noise * np.exp(level - tilt * _GRID), np.exp(log_freedom))

    def loss(shape: Floats) -> tuple[float, Floats]:
        prior, width = prior_at(shape), np.exp(shape[1])
        evidence, shares = _mix(prior.log_joint(counts, quadratics, log_determinants))
        gain, gradient = evidence.sum() - baseline, np.zeros(len(shape))
        z = (_GRID - shape[0]) / width
        surplus = shares.sum(axis=0) - len(shares) * np.exp(prior.log_weights)
        pull = surplus * (_TAIL_FREEDOM + 1) * z / (_TAIL_FREEDOM + z * z)
        gradient[:2] = pull.sum() / width, pull @ z
        if not tasks.known_noise:
            half, excess = prior.freedom / 2, quadratics / (prior.freedom * prior.noises)
            pull = (shares * (half - (half + counts / 2) / (1 + excess))).sum(axis=0)
            tails = (digamma(half + counts / 2) - digamma(half)).sum() - (shares * np.log1p(excess)).sum()
            cost = _COMMON_FACTOR_COST / prior.freedom
            gain -= cost
            gradient[2:] = pull.sum(), pull.sum() + half * tails + cost, -pull @ _GRID
        return -gain, -gradient

    best = min(
        (
            minimize(loss, [0, 0, 0, 5, tilt], jac=True, method="L-BFGS-B", bounds=_BOUNDS, tol=1e-3)
            for tilt in ((0,) if tasks.known_noise else (1, 0))
        ),
        key=lambda result: result.fun,
    )
    return prior_at(best.x) if -best.fun > WORTHWHILE else common


def _profiles(tasks: Tasks, factor: Floats, mean: Belief, ratios: Floats) -> tuple[Floats, Floats]:
    quadratics, log_determinants = core.scale_profiles(
        tasks.moments, factor, mean.centre, mean.spread, ratios
    )
    return quadratics if tasks.known_noise else np.maximum(quadratics, 0.0), log_determinants


def _mix(log_joint: Floats) -> tuple[Floats, Floats]:
    """Each row's log sum, and its entries' shares."""
    top = log_joint.max(axis=1, keepdims=True)
    shares = np.exp(log_joint - top)
    total = shares.sum(axis=1, keepdims=True)
    return (top + np.log(total))[:, 0], shares / total

"""Each task's own noise, and how far it strays from the others.

A task's posterior mean depends on its scale and its noise through their ratio alone. The log ratio has a
Student prior on a grid, and given the ratio the noise has an inverse gamma prior, centred on ratio^-tilt. A
tilt of 1 says that tasks differ in noise, and a tilt of 0 that some are outliers. Both are integrated out
exactly: at their joint mode with the covariance, noisy tasks pass for outliers and outliers for noisy tasks.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult, minimize
from scipy.special import digamma, gammaln

from groupmtl._fitted import ScalePrior, TaskPrior
from groupmtl._hierarchy.engine import NOISE, Engine, Summaries
from groupmtl._hierarchy.variances import WORTHWHILE
from groupmtl._support.native import core
from groupmtl._support.typing import Floats, Ints

# Ratios from a 150th of the common one to 150 times it, in steps that no task's rows can tell apart.
_GRID = np.linspace(-5.0, 5.0, 21)
_TAIL_FREEDOM = 4.0  # the usual robust choice
# Tasks seldom differ in noise and scale by one common factor, so that explanation costs this over the
# inverse gamma's degrees of freedom, in log evidence.
_COMMON_FACTOR_COST = 40.0
# Centre and log width of the log ratio; log level of the noise, its log degrees of freedom, and the tilt.
# They keep the prior on the grid and wider than its steps, and the noise's variance finite.
_BOUNDS = [(-4.0, 4.0), (-1.4, 1.0), (-5.0, 5.0), (1.1, 7.0), (0.0, 1.0)]
_START = [0.0, -0.5, 0.0, 4.0, 0.5]  # undecided between noise and scale


@dataclass(frozen=True)
class OwnScales:
    """What each task's rows say under a ScalePrior."""

    log_evidence: Floats
    noise: Floats
    scale: Floats
    expected_noise: Floats  # above `noise`, by what is unknown about it


@dataclass(frozen=True)
class TaskLikelihoods:
    """The tasks' likelihoods of their deviations, under any prior and, where it is learned, any noise."""

    summaries: Summaries
    counts: Floats
    noise: Floats  # at which they were summarised; ones where it is not learned by task
    log_evidence: Floats  # under the priors at which they were summarised
    learns_noise: bool

    @classmethod
    def of(cls, engine: Engine, centres: Floats | float = 0.0) -> "TaskLikelihoods":
        """At the engine's last solve. `centres` are those of the tasks' priors, which it has in its
        offsets."""
        rows, (summaries, deviances) = engine.rows, engine.task_summaries()
        summaries, noise = summaries._replace(fitted=summaries.fitted + centres), np.ones(len(deviances))
        if rows.learns_task_noise:
            noise = engine.relative_noise * np.exp(engine.solved.parameters[NOISE])
        elif not rows.family.is_quadratic:
            constants = 2 * rows.totals(engine.native.sites()[2])
            summaries, deviances = (
                summaries._replace(squares=summaries.squares - constants),
                deviances - constants,
            )
        evidence = -(deviances + rows.counts * np.log(noise)) / 2
        return cls(summaries, rows.counts, noise, evidence, rows.learns_task_noise)

    def take(self, tasks: Ints) -> "TaskLikelihoods":
        if len(tasks) == len(self.counts):
            return self
        counts, noise, evidence = (each[tasks] for each in (self.counts, self.noise, self.log_evidence))
        summaries = Summaries(*(each[tasks] for each in self.summaries))
        return TaskLikelihoods(summaries, counts, noise, evidence, self.learns_noise)

    def profiles(self, centre: Floats, root: Floats, ratios: Floats) -> tuple[Floats, Floats]:
        """By task and ratio of scale to noise: the expected quadratic form at unit noise, and the log
        determinant."""
        prior = centre, root, np.asarray(np.linalg.inv(root), float), ratios, self.noise
        quadratics, log_determinants = core.level_profiles(*self.summaries, *prior)
        least = 0 if self.learns_noise else -np.inf
        return np.maximum(quadratics * self.noise[:, None], least), log_determinants

    def steps(self, centre: Floats, root: Floats, scale: Floats, noise: Floats) -> Floats:
        """Each task's posterior mean of z, where its deviation is centre + root z and z ~ N(0, scale I)."""
        information, _, fitted, pull, _ = self.summaries
        gain = (scale * self.noise / noise)[:, None, None]
        pulls = gain * (root.T @ (pull[..., None] + information @ (fitted - centre)[..., None]))
        precisions = np.eye(len(root)) + gain * (root.T @ information @ root)
        return np.asarray(np.linalg.solve(precisions, pulls)[..., 0], float)

    def weigh(self, centre: Floats, root: Floats, scales: ScalePrior) -> OwnScales:
        quadratics, log_determinants = self.profiles(centre, root, scales.ratios)
        counts = self.counts[:, None]
        evidence, shares = _mix(_log_joint(scales, counts, quadratics, log_determinants))
        if np.isinf(scales.freedom):
            noise = expected = np.full(len(counts), scales.noises[0])
        else:
            squares = scales.freedom * scales.noises + quadratics
            noise = np.exp((shares * np.log(squares / (scales.freedom + counts))).sum(axis=1))
            expected = (shares * squares / (scales.freedom + counts - 2)).sum(axis=1)
        return OwnScales(evidence, noise, noise * np.exp(shares @ np.log(scales.ratios)), expected)


def _log_joint(scales: ScalePrior, counts: Floats, quadratics: Floats, log_determinants: Floats) -> Floats:
    """The log probability of each task's targets together with each ratio."""
    if np.isinf(scales.freedom):
        fit = -0.5 * (quadratics / scales.noises + counts * np.log(scales.noises))
    else:
        half, squares = scales.freedom / 2, scales.freedom * scales.noises
        fit = gammaln(half + counts / 2) - gammaln(half) - counts / 2 * np.log(squares / 2)
        fit = fit - (half + counts / 2) * np.log1p(quadratics / squares)
    return scales.log_weights - log_determinants / 2 + fit


def learn_scales(
    tasks: TaskLikelihoods, groups: TaskPrior, labels: Ints, noise: float
) -> tuple[ScalePrior, float]:
    """The prior of highest evidence and its gain; the common noise and scale, and zero, unless that is
    worthwhile. `labels` are the tasks' groups."""
    noise = noise if tasks.learns_noise else 1.0
    common, ratios, counts = ScalePrior.common(noise), np.exp(_GRID) / noise, tasks.counts[:, None]
    quadratics, log_determinants = np.empty((2, len(counts), len(_GRID)))
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        quadratics[members], log_determinants[members] = tasks.take(members).profiles(
            groups.centres[label], groups.roots[label], ratios
        )
    middle = [len(_GRID) // 2]
    baseline = _log_joint(common, counts, quadratics[:, middle], log_determinants[:, middle]).sum()
    # Tasks have few distinct sizes, and the special functions depend on those alone.
    sizes, repeats = np.unique(tasks.counts / 2, return_counts=True)

    def prior_at(shape: Floats) -> ScalePrior:
        centre, log_width, level, log_freedom, tilt = shape
        z = (_GRID - centre) / np.exp(log_width)
        weights = (1 + z * z / _TAIL_FREEDOM) ** -(_TAIL_FREEDOM / 2 + 0.5)
        log_weights = np.log(weights / weights.sum())
        if not tasks.learns_noise:
            return ScalePrior(ratios, log_weights, np.ones(len(_GRID)), np.inf)
        return ScalePrior(ratios, log_weights, noise * np.exp(level - tilt * _GRID), np.exp(log_freedom))

    def loss(shape: Floats) -> tuple[float, Floats]:
        prior, width, gradient = prior_at(shape), np.exp(shape[1]), np.zeros(len(shape))
        if tasks.learns_noise:
            half, squares = prior.freedom / 2, prior.freedom * prior.noises
            growth = 1 + quadratics / squares
            logs, powers = np.log(growth), half + counts / 2
            joint = (
                prior.log_weights - log_determinants / 2 - counts / 2 * np.log(squares / 2) - powers * logs
            )
            evidence, shares = _mix(joint)
            cost = _COMMON_FACTOR_COST / prior.freedom
            gain = evidence.sum() + repeats @ (gammaln(half + sizes) - gammaln(half)) - cost
            pull = (shares * (half - powers / growth)).sum(axis=0)
            tails = repeats @ (digamma(half + sizes) - digamma(half)) - np.vdot(shares, logs)
            gradient[2:] = pull.sum(), pull.sum() + half * tails + cost, -pull @ _GRID
        else:
            evidence, shares = _mix(_log_joint(prior, counts, quadratics, log_determinants))
            gain = evidence.sum()
        z = (_GRID - shape[0]) / width
        surplus = shares.sum(axis=0) - len(shares) * np.exp(prior.log_weights)
        pull = surplus * (_TAIL_FREEDOM + 1) * z / (_TAIL_FREEDOM + z * z)
        gradient[:2] = pull.sum() / width, pull @ z
        return baseline - gain, -gradient

    def search(start: Any, bounds: list[tuple[float, float]]) -> OptimizeResult:
        options = {"ftol": 1e-3, "gtol": 0.1}
        return minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)

    best = search(_START, _BOUNDS)
    if tasks.learns_noise and -best.fun > WORTHWHILE and best.x[-1] < 1:
        # Outliers count for less in the population's effects, so they must earn their place beside the noise.
        noise_alone = search([*best.x[:-1], 1.0], [*_BOUNDS[:-1], (1.0, 1.0)])
        best = noise_alone if noise_alone.fun < best.fun + WORTHWHILE else best
    return (prior_at(best.x), -best.fun) if -best.fun > WORTHWHILE else (common, 0.0)


def _mix(log_joint: Floats) -> tuple[Floats, Floats]:
    """Each row's log sum, and its entries' shares."""
    top = log_joint.max(axis=1, keepdims=True)
    shares = np.exp(np.maximum(log_joint - top, -100.0))  # subnormal numbers are slow
    total = shares.sum(axis=1, keepdims=True)
    return (top + np.log(total))[:, 0], shares / total


def clipped_mean(variances: Floats, weights: Floats) -> float:
    """A weighted mean that one wild task cannot carry off: each counts at most thrice the ninth decile."""
    cap = 3 * np.quantile(variances[weights >= 0.01 * weights.max()], 0.9, method="lower")
    return float(np.average(np.minimum(variances, cap), weights=weights))

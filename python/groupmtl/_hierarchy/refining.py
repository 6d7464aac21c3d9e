"""From separate variances on to tasks' own scales, to correlations and to groups, as the evidence allows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from groupmtl._fitted import TaskPrior
from groupmtl._hierarchy.structure import SolveLimits, variance_slopes
from groupmtl._hierarchy.task_groups import SMALLEST_GROUP, find_groups
from groupmtl._hierarchy.task_scales import TaskLikelihoods, learn_scales
from groupmtl._hierarchy.variances import WORTHWHILE, Variances
from groupmtl._support.typing import Floats

_FEW_VARIANCES = 30  # the tolerance is on the length of their errors, so beyond this it grows with them
_FEWEST_TASKS = 3  # of which one can be told to be unusual
# Sites are fitted to one prior. They speak for others only where a task's rows pin its margins down.
_ROWS_FOR_SITES = 15
# The variances are learned again with each task's noise and scale plugged in. With fewer rows a task than
# this, those follow the very residuals that the variances are read from, which biases them. It is then done
# only for a task with this many times the usual noise, which would otherwise decide them.
_ROWS_FOR_SCALES, _WILD = 5, 100
# Groups are sought where a task's rows determine this many directions: its level, and part of one more.
# They must also be this share of all that vary, or two tasks have too few in common to be compared.
_DIRECTIONS_FOR_GROUPS, _SHARE_FOR_GROUPS = 1.25, 0.08


class Refined(NamedTuple):
    prior: TaskPrior
    gain: float  # roughly, in log evidence
    variance_slopes: Floats
    # Groups that fell just short, with their gain over the prior. They are not reported, but have a say in
    # the means.
    near_miss: tuple[TaskPrior, float] | None = None


def refine(variances: Variances, limits: SolveLimits, dependence: float) -> Refined:
    """`dependence` is how many tasks count as one."""
    engine, rows = variances.engine, variances.engine.rows
    n_tasks, labels = np.count_nonzero(rows.counts), np.zeros(rows.sizes[0], dtype=int)
    rows_per_task, gain = rows.counts.sum() / n_tasks, 0.0

    def plain() -> TaskPrior:
        return TaskPrior.plain(variances.solved.roots[0], variances.noise if rows.learns_task_noise else 1.0)

    can_differ = n_tasks >= _FEWEST_TASKS and not variances.fits_exactly
    can_differ &= rows.family.has_units or rows_per_task >= _ROWS_FOR_SITES
    if can_differ:
        tasks, prior = TaskLikelihoods.of(engine), plain()
        scales, gain = learn_scales(tasks, prior, labels, variances.noise)
    if gain:
        own = tasks.weigh(prior.centres[0], prior.roots[0], scales)
        if rows_per_task >= _ROWS_FOR_SCALES or own.noise.max() > _WILD * np.median(own.noise):
            variances.task_scales = own.scale
            engine.set_tasks(own.noise / tasks.noise)
    variances.fit_deviations(limits.tol * max(len(variances.curvature) / _FEW_VARIANCES, 1.0))
    structural_gain = variances.fit_correlations(0, dependence) if np.isfinite(dependence) else 0.0
    for factor in range(1, len(rows.sizes)):
        variances.fit_correlations(factor)
    slopes = variance_slopes(
        engine, variances.solved, variances.curvature, variances.shared_precisions, variances.task_scales
    )
    prior = plain()
    if not can_differ:
        return Refined(prior, structural_gain, slopes)

    directions = variances.solved.determined[0] / n_tasks
    can_group = n_tasks >= 2 * SMALLEST_GROUP * max(dependence - 1, 1)
    can_group &= directions.sum() > max(_DIRECTIONS_FOR_GROUPS, _SHARE_FOR_GROUPS * len(directions))
    if can_group or structural_gain or engine.has_own_tasks:
        tasks = TaskLikelihoods.of(engine)
    found = find_groups(tasks, variances, limits) if can_group else None
    if found and found.gain > WORTHWHILE:
        prior, labels, structural_gain = found.applied_to(prior), found.labels, structural_gain + found.gain
    if structural_gain or engine.has_own_tasks:
        # Scales that were plugged in bias the common level, and the structure explains some outliers away.
        scales = learn_scales(tasks, prior, labels, variances.noise)[0]
    prior = prior if scales.is_common else replace(prior, scales=scales)
    near_miss = (found.applied_to(prior), found.gain) if found and found.gain <= WORTHWHILE else None
    return Refined(prior, gain + structural_gain, slopes, near_miss)

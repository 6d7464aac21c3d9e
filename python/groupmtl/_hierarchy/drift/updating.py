"""New rows under a fitted posterior with drift, at its variances.

Given the coefficients, a task's new rows depend on its past through its path. Their likelihood given that
past is the one of both over the one of the past. For rows that come later, the filter leaves it of them.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from groupmtl._families import Gaussian
from groupmtl._fitted import Paths, Process, SharedDrift
from groupmtl._hierarchy.drift.fitting import corrections, moments
from groupmtl._hierarchy.drift.series import (
    Series,
    kept_factors,
    mean_margins,
    narrowed,
    paths_of,
    widened,
)
from groupmtl._hierarchy.drift.working import Working
from groupmtl._hierarchy.posterior import Posterior
from groupmtl._hierarchy.rows import Rows
from groupmtl._hierarchy.updating import absorb, with_new_levels
from groupmtl._support.typing import Floats

_ROUNDS = 6  # of the sites and the cutting effects
# New knots lie at least this share of the old ones' usual gap apart, but for the last.
_CLOSEST_KNOTS = 0.5
_MOST_NEW_KNOTS = 80


def absorb_in_time(old: Posterior, series: Series, keeps_old: bool) -> Posterior:
    """As `absorb`. With `keeps_old` the shared path stays as it is too."""
    old = old if keeps_old else _with_knots(old, series.times)
    rows, paths, kept, wide = series.rows, old.paths, kept_factors(old), widened(old)
    assert paths is not None
    priors = {at: with_new_levels(each, rows, at) for at, each in enumerate(old.factors) if at not in kept}
    if keeps_old:
        fixed = {at: (each.rows > 0)[:, None, None] for at, each in priors.items()}
        free = {at: replace(each, roots=each.roots * ~fixed[at]) for at, each in priors.items()}
    past, given = _past(wide, paths), series.wide(paths.shared, kept)
    guess = mean_margins(_with_all_levels(wide, given.rows), given.rows)
    guess += paths.smoothed(rows.codes[0], series.times).means
    working = Working.start(series, rows.family, float(old.noise[-1]), priors, guess)
    noises = np.append(old.noise[:-1], np.full(rows.sizes[0] + 1 - len(old.noise), old.noise[-1]))
    n_rounds = _ROUNDS if priors or not rows.family.is_quadratic else 1
    for done in range(1, n_rounds + 1):
        given = working.gaussian().wide(paths.shared, kept)
        both, is_new = past.joined(given)
        independent, log_jacobian = _given_past(both, is_new, paths.own)
        new = absorb(wide, independent, keeps_old)
        found = paths_of(new, both, paths.own, paths.shared)
        if done < n_rounds:
            margins = moments(_held(new) if keeps_old else new, found, given)[0]
            working = working.with_sites(margins)
            working = working.with_effects(margins.means, noises, free if keeps_old else priors)
    cutting = working.cutting
    if keeps_old:
        # The old tasks come first, and must keep their last digits.
        found.residuals[: len(paths.times)], found.features[: len(paths.times)] = (
            paths.residuals,
            paths.features,
        )
        cutting = {
            at: replace(
                each,
                roots=np.where(fixed[at], priors[at].roots, each.roots),
                rows=np.where(fixed[at][:, 0, 0], priors[at].rows, each.rows),
            )
            for at, each in cutting.items()
        }
    # The working rows' weights are not quite the given ones.
    counted = [
        replace(
            each,
            rows=np.where(
                keeps_old & (before.rows > 0), before.rows, before.rows + rows.totals(rows.weight, at)
            ),
        )
        for at, each, before in zip(
            kept, new.factors, _with_all_levels(wide, given.rows).factors, strict=True
        )
    ]
    log_evidence = new.log_evidence + log_jacobian + working.log_ratio(new.noise)
    posterior = narrowed(replace(new, factors=counted, log_evidence=log_evidence), kept, cutting, found)
    if old.corrections is None:
        return posterior
    fresh = corrections(_held(new) if keeps_old else new, found, given, working)
    before = np.pad(old.corrections, ((0, len(fresh) - len(old.corrections)), (0, 0)))
    return replace(posterior, corrections=np.where(rows.counts[:, None] > 0, fresh, before))


def _held(wide: Posterior) -> Posterior:
    """Given the population. Its doubt, which added tasks leave as it is, is no part of their own fit."""
    factors = [replace(each, loadings=0 * each.loadings) for each in wide.factors]
    return replace(wide, population=replace(wide.population, root=0 * wide.population.root), factors=factors)


def _with_all_levels(wide: Posterior, rows: Rows) -> Posterior:
    return replace(wide, factors=[with_new_levels(each, rows, at) for at, each in enumerate(wide.factors)])


def _with_knots(old: Posterior, times: Floats) -> Posterior:
    """At the new times that no knot is near. Each brings a source of its own to the population."""
    paths = old.paths
    assert paths is not None
    knots, added = np.sort(paths.shared.knots), list[float]()
    if not len(knots):
        return old
    distinct = np.unique(times)
    nearest = np.abs(distinct[:, None] - knots).min(axis=1)
    least = _CLOSEST_KNOTS * float(np.median(np.diff(knots)))
    is_open = (nearest >= least) | ((distinct == distinct[-1]) & (distinct > knots[-1]))
    if is_open.any():
        least = max(least, float(np.ptp(distinct[is_open])) / _MOST_NEW_KNOTS)
    for time in distinct[is_open][::-1]:
        if not added or added[-1] - time >= least:
            added.append(time)
    more, population = (0, len(added)), old.population
    paths = replace(
        paths,
        shared=SharedDrift(paths.shared.process, np.append(paths.shared.knots, added[::-1])),
        means=np.pad(paths.means, more),
        root=linalg.block_diag(paths.root, np.eye(len(added))),
    )
    population = replace(
        population,
        root=np.pad(population.root, (more, (0, 0))),
        variance_slopes=np.pad(population.variance_slopes, ((0, 0), more, more)),
    )
    factors = [replace(each, loadings=np.pad(each.loadings, ((0, 0), (0, 0), more))) for each in old.factors]
    return replace(old, population=population, factors=factors, paths=paths)


def _past(wide: Posterior, paths: Paths) -> Series:
    """As the wide model's working rows."""
    task = np.repeat(np.arange(len(paths.starts) - 1), np.diff(paths.starts))
    holders = {parent.factor: parent.levels[task] for parent in wide.factors[0].parents}
    rows = replace(
        Rows.of_tasks(paths.features, paths.residuals, task, len(paths.starts) - 1, Gaussian()),
        precision=paths.precisions,
        codes=(task, *(holders[at] for at in sorted(holders))),
        sizes=tuple(len(each.means) for each in wide.factors),
    )
    series = Series(rows, paths.times).wide(paths.shared, list(range(len(wide.factors))))
    return series.changed(target=paths.residuals + mean_margins(wide, series.rows))


def _given_past(both: Series, is_new: np.ndarray, own: Process) -> tuple[Rows, float]:
    """As `whitened`: a row for each new one, with the likelihood of the new ones given the others."""
    task = both.rows.codes[0]
    is_touched = np.isin(task, task[is_new])
    both, is_new, task = both.take(np.flatnonzero(is_touched)), is_new[is_touched], task[is_touched]
    whole, log_jacobian = both.whitened(own)
    before, old_jacobian = both.take(np.flatnonzero(~is_new)).whitened(own)
    rows = whole.take(np.flatnonzero(is_new))
    # Where old rows follow a new one, the difference of the two Gram matrices is of no higher rank.
    for late in np.unique(task[1:][is_new[:-1] & ~is_new[1:] & (np.diff(task) == 0)]):
        values, vectors = np.linalg.eigh(_gram(whole, late) - _gram(before, late))
        at = np.flatnonzero(rows.codes[0] == late)
        roots = np.zeros((len(at), len(values)))
        roots[: len(values)] = (vectors * np.sqrt(np.maximum(values, 0.0))).T[::-1][: len(at)]
        roots /= np.sqrt(rows.weight[at] * rows.precision[at])[:, None]
        rows.features[at], rows.target[at] = roots[:, :-1], roots[:, -1]
    return rows, log_jacobian - old_jacobian


def _gram(rows: Rows, task: int) -> Floats:
    rows = rows.take(np.arange(*np.searchsorted(rows.codes[0], [task, task + 1])))
    values = np.column_stack([rows.features, rows.target])
    return (values.T * rows.weight * rows.precision) @ values

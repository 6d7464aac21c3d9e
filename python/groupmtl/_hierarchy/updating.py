"""New rows under a fitted posterior, at its hyperparameters.

The posterior is the new rows' prior. Written in its standard normal sources (see _fitted/deviations.py), that
is a mixed model again, with identity covariances. The engine gives the sources' posterior, in the same form,
and substituting one form in the other gives the new posterior. The old rows are not needed, and with Gaussian
rows nothing is lost wherever that form is exact.
"""

from dataclasses import replace

import numpy as np

from groupmtl._families import Gaussian
from groupmtl._fitted import Deviations, Parent, Population
from groupmtl._hierarchy.calibration import calibrate
from groupmtl._hierarchy.engine import Engine, given_prior, plan_levels
from groupmtl._hierarchy.own_priors import OwnPriors
from groupmtl._hierarchy.placing import TOLERANCE, Component, view
from groupmtl._hierarchy.posterior import Posterior, read_deviations, with_crossed_sources
from groupmtl._hierarchy.rows import Rows
from groupmtl._support.typing import Floats, Ints

_MOST_FLOPS = 5e10  # of the one factorisation: about two seconds
_FAR = 30.0  # beyond this margin, differences of probabilities round to zero


def absorb(old: Posterior, rows: Rows, keeps_old: bool) -> Posterior:
    """Levels beyond the old ones are new. With `keeps_old`, the population and the old levels stay as they
    are. The log evidence is that of the new rows, given the old."""
    factors = [with_new_levels(each, rows, factor) for factor, each in enumerate(old.factors)]
    old = replace(old, factors=factors)
    n_old = len(old.noise) - 1
    old = _with_own_priors(old, rows, n_old) if rows.sizes[0] > n_old else old
    offset, shared, features = _in_sources(old.population, old.factors, rows)

    rows = replace(rows, offset=rows.offset + offset)
    levels = plan_levels(rows, [len(each.columns) for each in factors], _MOST_FLOPS)
    engine = Engine(rows, levels, shared, features, "held" if keeps_old else "integrated")
    identities = [np.eye(len(each.columns)) for each in factors]
    engine.set_tasks(old.noise[:-1] / old.noise[-1])
    log_evidence = engine.infer(
        [given_prior(each) for each in identities], np.ones(engine.n_shared), old.noise[-1], TOLERANCE
    ).log_likelihood
    engine.native.finish()
    parents = [{parent.factor: parent.levels for parent in each.parents} for each in factors]
    # The doubt that old levels share with those that they cross is among the population's sources already.
    population, is_new = old.population, [(each.rows == 0) & (not keeps_old) for each in factors]
    sources = read_deviations(
        engine, [each.columns for each in factors], identities, parents, is_new, population.n_crossed
    )

    step, root = with_crossed_sources(engine.native.shared(), sources)
    if not keeps_old:
        population = replace(
            population, mean=population.mean + step @ population.root, root=root @ population.root
        )
    updated = []
    for factor, before in enumerate(old.factors):
        after = _substituted(before, factor, sources, step, root)
        updated.append(_only_new(before, after) if keeps_old else after)
    corrections = old.corrections
    if corrections is not None:
        # The new rows stand for all of a task's.
        tasks, margins = updated[0], rows.offset + engine.native.margins()
        slopes = population.mean[tasks.columns] + tasks.means
        varying = rows.features[:, tasks.columns]
        fresh = calibrate(rows, varying, slopes, margins, engine.native.variances(), engine)
        corrections = np.where(rows.counts[:, None] > 0, fresh, _padded(corrections, len(fresh)))
    return replace(
        old, population=population, factors=updated, corrections=corrections, log_evidence=log_evidence
    )


def gap_change(old: Posterior, new: Posterior, rows: Rows, gaps: Floats) -> Floats:
    """How the rows that led from `old` to `new` change another estimate's `gaps` to the posterior mean. Both
    have a row of coefficients for each old task, and last the population's.

    With that estimate as its prior mean, the posterior mean would move by K (y - X mean - X gaps), for the
    gain K. So the gaps move by -K X gaps, which is the posterior mean for the target -X gaps under a prior
    that is centred on zero. Rows of other families count as Gaussian ones of the same information.
    """
    tasks, family, change = old.factors[0], rows.family, np.zeros_like(gaps)
    if not family.has_units:
        margins = np.clip(rows.offset + _in_sources(new.population, new.factors, rows)[0], -_FAR, _FAR)
        steepness = family.mean(margins + 0.5) - family.mean(margins - 0.5)
        rows = replace(rows, precision=np.square(steepness) / family.variance(margins))
    rows = rows.of_some_tasks(np.arange(len(tasks.means)))
    if not len(rows.target):
        return change
    target = -np.einsum("ij,ij->i", rows.features, gaps[rows.codes[0]])
    centred = replace(
        old,
        population=replace(old.population, mean=np.zeros(gaps.shape[1])),
        factors=[replace(tasks, means=np.zeros_like(tasks.means), parents=())],
        corrections=None,
    )
    moved = absorb(centred, replace(rows, target=target, offset=0 * target, family=Gaussian()), False)
    change[:-1, tasks.columns] = moved.factors[0].means
    return change + moved.population.mean


def row_variances(posterior: Posterior, rows: Rows) -> Floats:
    """Of the margins of rows that the posterior has not seen."""
    factors = [with_new_levels(each, rows, factor) for factor, each in enumerate(posterior.factors)]
    _, shared, features = _in_sources(posterior.population, factors, rows)
    return np.square(np.hstack([shared, *features])).sum(axis=1)


def _padded(array: np.ndarray, length: int, value: Floats | float = 0) -> np.ndarray:
    return np.concatenate(
        [array, np.broadcast_to(value, (length - len(array), *array.shape[1:]))], dtype=array.dtype
    )


def with_new_levels(old: Deviations, rows: Rows, factor: int) -> Deviations:
    """At their prior. A new level lies within the parent's level of one of its rows."""
    size, parents = rows.sizes[factor], []
    for parent in old.parents:
        holder = np.full(size, -1)
        holder[rows.codes[factor]] = rows.codes[parent.factor]
        holder[: len(parent.levels)] = np.where(
            parent.levels < 0, holder[: len(parent.levels)], parent.levels
        )
        parents.append(Parent(parent.factor, holder, _padded(parent.loadings, size)))
    return replace(
        old,
        means=_padded(old.means, size),
        roots=_padded(old.roots, size, old.prior_root),
        loadings=_padded(old.loadings, size),
        parents=tuple(parents),
        rows=_padded(old.rows, size),
    )


def _with_own_priors(old: Posterior, rows: Rows, n_old: int) -> Posterior:
    """The new tasks' rows weigh the groups, and set each task's noise and scale."""
    prior, tasks, new = old.prior, old.factors[0], np.arange(n_old, rows.sizes[0])
    noise, expected = (
        np.insert(each, -1, np.full(len(new), each[-1])) for each in (old.noise, old.expected_noise)
    )
    if prior.is_plain:
        return replace(old, noise=noise, expected_noise=expected)
    offset = rows.offset + _in_sources(old.population, old.factors, rows)[0]
    alone = replace(rows, offset=offset).of_some_tasks(new)
    place = np.eye(rows.features.shape[1])[:, tasks.columns]
    components = [
        Component(share, place @ centre, place @ root, old.population.root.T, prior.scales)
        for share, centre, root in zip(prior.shares, prior.centres, prior.roots, strict=True)
    ]
    own = OwnPriors.of(prior, [view(alone, each, old.noise[-1]) for each in components])
    if rows.learns_task_noise:
        noise[new], expected[new] = own.noise, own.expected_noise
    tasks = replace(
        tasks,
        means=np.concatenate([tasks.means[:n_old], own.centres]),
        roots=np.concatenate([tasks.roots[:n_old], own.roots]),
    )
    return replace(old, factors=[tasks, *old.factors[1:]], noise=noise, expected_noise=expected)


def _in_sources(
    population: Population, factors: list[Deviations], rows: Rows
) -> tuple[Floats, Floats, list[Floats]]:
    """The rows' margins at the posterior mean, and their loadings on the population's source and on their
    levels'."""
    offset, shared = rows.features @ population.mean, rows.features @ population.root.T
    features = [np.zeros((len(offset), len(each.columns))) for each in factors]
    for factor, each in enumerate(factors):
        z, level = rows.features[:, each.columns], rows.codes[factor]
        offset += np.einsum("nq,nq->n", z, each.means[level])
        shared += through(z, each.loadings, level)
        features[factor] += through(z, each.roots, level)
        for parent in each.parents:
            is_inside = parent.levels[level] == rows.codes[parent.factor]
            features[parent.factor] += through(z, parent.loadings, level) * is_inside[:, None]
    return offset, shared, features


def through(z: Floats, stack: Floats, level: Ints) -> Floats:
    """Each row of z times its level's matrix, without a copy of that for every row."""
    return sum((z[:, [column]] * stack[level, column] for column in range(z.shape[1])), start=np.zeros(1))


def _substituted(
    old: Deviations, factor: int, sources: list[Deviations], step: Floats, root: Floats
) -> Deviations:
    """The population's source has become step + root' (a new one), and each level's what `sources` says."""
    means, loadings = old.means + old.loadings @ step, old.loadings @ root.T
    blocks: dict[int, Floats] = {}
    for each in (*old.parents, Parent(factor, np.arange(len(means)), old.roots)):
        source = sources[each.factor]
        means = means + (each.loadings @ source.means[each.levels][..., None])[..., 0]
        loadings += each.loadings @ source.loadings[each.levels]
        for above in (*source.parents, Parent(each.factor, each.levels, source.roots)):
            blocks[above.factor] = blocks.get(above.factor, 0) + each.loadings @ above.loadings[each.levels]
    parents = tuple(replace(each, loadings=blocks[each.factor]) for each in old.parents)
    return replace(
        old,
        means=means,
        roots=blocks[factor],
        loadings=loadings,
        parents=parents,
        rows=old.rows + sources[factor].rows,
    )


def _only_new(before: Deviations, after: Deviations) -> Deviations:
    is_old = before.rows > 0

    def choose(old: Floats, new: Floats) -> Floats:
        return np.where(is_old.reshape(-1, *[1] * (old.ndim - 1)), old, new)

    pairs = zip(before.parents, after.parents, strict=True)
    return replace(
        after,
        means=choose(before.means, after.means),
        roots=choose(before.roots, after.roots),
        loadings=choose(before.loadings, after.loadings),
        rows=choose(before.rows, after.rows),
        parents=tuple(replace(new, loadings=choose(old.loadings, new.loadings)) for old, new in pairs),
    )

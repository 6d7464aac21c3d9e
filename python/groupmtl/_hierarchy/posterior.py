"""From a structure and rows to the posterior that a fitted model keeps."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logsumexp

from groupmtl._families import Family
from groupmtl._fitted import Deviations, Parent, Paths, Population, TaskPrior
from groupmtl._hierarchy.calibration import calibrate
from groupmtl._hierarchy.crossing import crossed_loadings
from groupmtl._hierarchy.engine import Engine
from groupmtl._hierarchy.inference import Inference, InOneEngine, InParts
from groupmtl._hierarchy.rows import Rows
from groupmtl._hierarchy.structure import Structure
from groupmtl._hierarchy.task_scales import clipped_mean
from groupmtl._support.numerics import lower_roots, triangular_root
from groupmtl._support.typing import Floats, Ints

_LEAST_REST = 1e-12  # of a variance that other sources explain wholly, so that its root has an inverse


@dataclass(frozen=True)
class Posterior:
    population: Population
    factors: list[Deviations]
    prior: TaskPrior
    memberships: Floats
    noise: Floats  # by task, and last an unseen one's
    expected_noise: Floats
    corrections: Floats | None  # of the tasks' coefficients on the columns that vary
    log_evidence: float  # in standard units
    gains: Floats | None = None  # by coefficient, about how much log evidence its varying by task adds
    paths: Paths | None = None  # of a drift in time


def explain(
    rows: Rows, structure: Structure, null_space: Floats, tol: float, engine: Engine | None = None
) -> Posterior:
    """`engine` is one that has these rows and columns already.

    The means are averaged with those under the rival priors. The covariances stay the richest prior's, so
    the result is that prior's exact posterior about other centres.
    """
    margins = None if engine is None or rows.family.is_quadratic else engine.native.margins()
    # The rivals come first, so that no two sets of covariances exist at once.
    rivals = [
        (weight, means_of(_explain_by(rows, each, null_space, tol, None, margins, False)))
        for weight, each in structure.rivals
    ]
    richest = _explain_by(rows, structure, null_space, tol, engine, None, True)
    richest = replace(richest, gains=_gains(richest.factors[0], len(richest.population.mean)))
    return averaged(richest, rivals)


def averaged(richest: Posterior, rivals: list[tuple[float, list[Floats]]]) -> Posterior:
    """`rivals` has each one's weight and `means_of`."""
    averages = [(1 - sum(weight for weight, _ in rivals)) * each for each in means_of(richest)]
    for weight, means in rivals:
        for average, mean in zip(averages, means, strict=True):
            average[..., : mean.shape[-1]] += weight * mean
    return replace(
        richest,
        population=replace(richest.population, mean=averages[0]),
        factors=[replace(own, means=mean) for own, mean in zip(richest.factors, averages[1:], strict=False)],
        corrections=None if richest.corrections is None else averages[-1],
    )


def means_of(posterior: Posterior) -> list[Floats]:
    corrections = [] if posterior.corrections is None else [posterior.corrections]
    return [posterior.population.mean, *(each.means for each in posterior.factors), *corrections]


def explain_roughly(rows: Rows, structure: Structure, null_space: Floats, tol: float) -> Posterior:
    """Enough to validate by: under the richest prior alone, without the doubt that crossed levels share."""
    return _explain_by(rows, structure, null_space, tol, None, None, False)


def _gains(tasks: Deviations, n_coefficients: int) -> Floats:
    """The evidence for a deviation is the log ratio of its prior density at zero to its posterior density
    there (Savage and Dickey)."""
    errors, gains = np.sqrt(np.einsum("tij,tij->ti", tasks.roots, tasks.roots)), np.zeros(n_coefficients)
    # A task's own scale may leave its error above the typical prior's.
    narrowing = np.maximum(np.linalg.norm(tasks.prior_root, axis=1) / errors, 1.0)
    gains[tasks.columns] = (np.square(tasks.means / errors) / 2 - np.log(narrowing)).sum(axis=0)
    return gains


def _explain_by(
    rows: Rows,
    structure: Structure,
    null_space: Floats,
    tol: float,
    engine: Engine | None,
    margins: Floats | None,
    needs_doubt: bool,
) -> Posterior:
    rows, basis, prior = replace(rows, family=structure.family), structure.basis, structure.task_prior
    found: Inference = (
        InParts(rows, structure, tol)
        if engine is None and InParts.serves(rows, structure)
        else InOneEngine(rows, structure, tol, engine, margins)
    )
    # A new engine starts from a population that unusual tasks may have swayed, which takes a second round.
    found.settle(0 if prior.is_plain else 1 + (engine is None))

    # The population is the mean of the prior, so the groups' centres average zero.
    shift, columns = prior.shares @ prior.centres, structure.columns[0]
    prior = replace(prior, centres=prior.centres - shift)
    between = np.sqrt(prior.shares)[:, None] * prior.centres
    within = np.sqrt(clipped_mean(found.scale, rows.counts) * prior.shares)[:, None, None] * prior.roots
    prior_roots = [root - floor for root, floor in zip(structure.roots, structure.vanishing, strict=True)]
    if not prior.is_plain:
        prior_roots[0] = triangular_root(np.hstack([between.T, *within]))
    factors = _all_deviations(found, structure.columns, prior_roots, needs_doubt)
    factors[0] = replace(factors[0], means=factors[0].means + found.centres - shift)

    coefficients, root = with_crossed_sources(found.shared, factors)
    mean, group_root = basis.transform @ coefficients, np.zeros((len(between), len(basis.transform)))
    mean[columns] += shift
    group_root[:, columns] = between / np.sqrt(np.count_nonzero(rows.counts))
    explained = float(rows.shares @ np.square(rows.features[:, :-1] @ mean[:-1]))
    population = Population(
        mean, root @ basis.transform.T, group_root, structure.variance_slopes, null_space, explained
    )
    corrections = None
    if not rows.family.has_units:
        factors = with_unseen_shares(factors, rows.family, population.n_crossed)
    if not (rows.family.has_units or rows.are_sites):
        ((_, engine),) = found.engines()
        margins = rows.offset + engine.native.margins() + found.prior_margins(rows)
        slopes, varying = mean[columns] + factors[0].means, rows.features[:, columns]
        corrections = calibrate(rows, varying, slopes, margins, engine.native.variances(), engine)
    return Posterior(
        population,
        factors,
        prior,
        found.memberships,
        np.append(found.noise, clipped_mean(found.noise, rows.counts)),
        np.append(found.expected_noise, clipped_mean(found.expected_noise, rows.counts)),
        corrections,
        found.log_evidence + structure.evidence_correction,
    )


def _all_deviations(
    found: Inference, columns: list[Ints], prior_roots: list[Floats], needs_doubt: bool
) -> list[Deviations]:
    """Where the tasks come in several runs, they are the only factor."""
    n_tasks, joined, second_moments = found.rows.sizes[0], dict[str, Any](), np.zeros((len(columns[0]),) * 2)
    for at, engine in found.engines():
        rows = engine.rows
        is_fresh = [
            needs_doubt & (np.bincount(codes, minlength=n) > 0)
            for codes, n in zip(rows.codes, rows.sizes, strict=True)
        ]
        factors = read_deviations(engine, columns, prior_roots, find_parents(rows), is_fresh)
        if rows.sizes[0] == n_tasks:
            return factors
        for name in ("means", "roots", "loadings", "rows"):
            part = getattr(factors[0], name)
            if name not in joined:
                joined[name] = np.empty((n_tasks, *part.shape[1:]))
            joined[name][at] = part
        second_moments += rows.information / found.rows.information * factors[0].second_moments
    return [replace(factors[0], **joined, second_moments=second_moments)]


def find_parents(rows: Rows) -> list[dict[int, Ints]]:
    """For each factor, those that it is nested in, the coarsest first, with the level that holds each of its
    own."""
    coarsest_first = sorted(range(len(rows.sizes)), key=lambda factor: rows.sizes[factor])
    parents: list[dict[int, Ints]] = [{} for _ in rows.sizes]
    for at, factor in enumerate(coarsest_first):
        for other in coarsest_first[:at]:
            holder = np.full(rows.sizes[factor], -1)
            holder[rows.codes[factor]] = rows.codes[other]
            if np.array_equal(holder[rows.codes[factor]], rows.codes[other]):
                parents[factor][other] = holder
    return parents


def with_crossed_sources(shared: tuple[Floats, Floats], factors: list[Deviations]) -> tuple[Floats, Floats]:
    """The shared coefficients and their root, with zeros for the sources that crossed levels share."""
    coefficients, root = shared
    return coefficients, np.pad(root, ((factors[0].loadings.shape[2] - len(root), 0), (0, 0)))


def read_deviations(
    engine: Engine,
    columns: list[Ints],
    prior_roots: list[Floats],
    parents: list[dict[int, Ints]],
    is_fresh: list[np.ndarray],
    n_crossed: int = 0,
) -> list[Deviations]:
    """Each level's loadings on its parents' sources and its own are a row of the Cholesky factor of their
    joint covariance, taken from the coarsest factor down. The last two arguments go to `crossed_loadings`."""
    rows = engine.rows
    crossings = {}
    for first, second, first_levels, second_levels, blocks in engine.native.pairs() if any(parents) else ():
        crossings[second, first] = second_levels, first_levels, blocks
        crossings[first, second] = first_levels, second_levels, blocks.swapaxes(1, 2)

    posteriors = [engine.native.levels(factor) for factor in range(len(columns))]
    crossed = crossed_loadings(engine, parents, [each[1] for each in posteriors], is_fresh, n_crossed)
    found: dict[int, Deviations] = {}
    for factor in sorted(range(len(columns)), key=lambda each: len(parents[each])):
        means, covariances, loadings = posteriors[factor]
        np.negative(loadings, out=loadings)
        if crossed[factor].size:
            covariances = _without(covariances, crossed[factor] @ crossed[factor].swapaxes(1, 2))
            loadings = np.concatenate([crossed[factor], loadings], axis=2)
        own: dict[int, Parent] = {}
        for other, holder in parents[factor].items():
            shared = np.zeros((*means.shape, len(columns[other])))
            if (factor, other) in crossings:  # the iterative solver has none
                levels, other_levels, blocks = crossings[factor, other]
                is_inside = holder[levels] == other_levels
                shared[levels[is_inside]] = blocks[is_inside]
                shared -= crossed[factor] @ crossed[other][holder].swapaxes(1, 2)
            for above in found[other].parents:
                if above.factor in own:
                    shared -= own[above.factor].loadings @ above.loadings[holder].swapaxes(1, 2)
            loading = shared @ np.linalg.inv(found[other].roots)[holder].swapaxes(1, 2)
            own[other] = Parent(other, holder, loading)
            covariances = _without(covariances, loading @ loading.swapaxes(1, 2))
        z = rows.features[:, columns[factor]]
        found[factor] = Deviations(
            columns=columns[factor],
            means=means,
            roots=lower_roots(covariances),
            loadings=loadings,
            parents=tuple(own.values()),
            rows=rows.totals(rows.weight, factor),
            prior_root=prior_roots[factor],
            unseen_share=1.0,
            second_moments=(z.T * rows.shares) @ z,
        )
    return [found[factor] for factor in range(len(columns))]


def _without(covariances: Floats, part: Floats) -> Floats:
    """The difference. Two parents that are crossed count as independent, and may claim more than there is."""
    if covariances.shape[-1] == 1:
        return np.maximum(covariances - part, _LEAST_REST * covariances)
    roots = lower_roots(covariances)
    whiteners = np.linalg.inv(roots)
    values, vectors = np.linalg.eigh(whiteners @ part @ whiteners.swapaxes(1, 2))
    rest = roots @ vectors * np.sqrt(np.maximum(1 - values, _LEAST_REST))[:, None]
    return rest @ rest.swapaxes(1, 2)


def with_unseen_shares(factors: list[Deviations], family: Family, n_crossed: int) -> list[Deviations]:
    return [replace(each, unseen_share=_unseen_share(each, family, n_crossed)) for each in factors]


def _unseen_share(deviations: Deviations, family: Family, n_crossed: int) -> float:
    variance = float(np.square(deviations.prior_root[0]).sum())
    if family.has_labels or not variance:
        return 1.0
    present = deviations.rows > 0
    doubt = np.hstack([deviations.roots[present, 0], deviations.loadings[present, 0, :n_crossed]])
    own = deviations.means[present, 0] + np.square(doubt).sum(axis=1) / 2
    return float(np.clip(2 * (logsumexp(own) - np.log(len(own))) / variance, 0.0, 1.0))

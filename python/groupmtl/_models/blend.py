"""AutoMTL's fitted Model, from its members and their weights.

It holds each candidate's in `members`, whose `params` are enough to rebuild its estimator, and borrows its
solutions from the heaviest. Its state has the tables of the comparison.
"""

from dataclasses import replace

import numpy as np

from groupmtl._fitted import FactorEffects, MixedTasks, Model, Noise, ScatteredTasks, Term
from groupmtl._hierarchy.task_scales import clipped_mean
from groupmtl._models.contest import Contest, Entry
from groupmtl._support.typing import Floats

# A task's own validation error counts as much as that of all tasks once it has this many rows, from which a
# variance is known to within about a half.
_POOLED_ROWS = 10.0


def hierarchical_at(model: Model) -> int | None:
    """The place of the member that gives the doubt, the offsets and the tables."""
    names = list(model.state["name"])
    return names.index("Hierarchical") if "Hierarchical" in names else None


def assemble(
    contest: Contest, members: list[Model], state: dict[str, np.ndarray], task_rows: Floats
) -> Model:
    heaviest = members[int(state["weight"].argmax())]
    solutions = [replace(each, state=_groups_of(each.state)) for each in heaviest.solutions]
    model = replace(
        heaviest, solutions=solutions, params={}, task_rows=task_rows, members=members, state=state
    )
    coefficients = np.tensordot(state["weight"], [member.coefficients for member in members], 1)
    if hierarchical_at(model) is None and not model.family.is_quadratic:
        # The shape of the validation errors has the coefficients' doubt in it.
        family = contest.validation.folds[0].test.family if contest.validation.folds else model.family
        noise = None
        if family.has_units:
            noise = Noise(family.variance(np.zeros(len(task_rows) + 1)), np.ones(len(task_rows) + 1))
        terms = (ScatteredTasks(coefficients, len(task_rows)), *model.terms[1:])
        return replace(model, family=family, terms=terms, noise=noise)
    return blended(model, coefficients)


def blended(model: Model, coefficients: Floats) -> Model:
    """The blend's coefficients, with the doubt and any other terms of its hierarchical member."""
    state, rows, at = model.state, model.task_rows, hierarchical_at(model)
    n_fitted, source = len(state["sharing_gain"]), model if at is None else model.members[at]
    noise = source.noise
    if at is not None and noise is not None:
        # The folds cannot vouch for narrower intervals on tasks that were not in them.
        inflation = np.maximum(state["variance_ratio"], np.arange(len(rows) + 1) >= n_fitted)
        noise = Noise(noise.variances, inflation)
    elif "variances" in state:
        # An added task goes from an unseen task's variance to the usual one, as its rows reach theirs.
        old, unseen = state["variances"][:-1], state["variances"][-1]
        share = np.minimum(rows[n_fitted:] / rows[:n_fitted].mean(), 1.0)
        variances = np.concatenate([old, unseen + share * (old.mean() - unseen), [unseen]])
        noise = Noise(variances, np.ones(len(variances)))
    elif noise is not None:
        noise = Noise(np.full(len(rows) + 1, noise.variances[-1]), np.ones(len(rows) + 1))
    if isinstance(source.task_term, MixedTasks) and not model.family.has_units:
        # An unseen task is averaged over this member's prior, so it needs this member's centre. A penalty
        # that pools the tasks has moved theirs part of that way already.
        coefficients = np.concatenate([coefficients[:, :-1], source.coefficients[:, -1:]], axis=1)
    others = [_blended_term(model, source, place) for place in range(1, len(source.terms))]
    terms = (replace(source.task_term, coefficients=coefficients), *others)
    return replace(model, family=source.family, terms=terms, noise=noise)


def _blended_term(model: Model, source: Model, place: int) -> Term:
    """Further hierarchical members have effects of their own. The others took the source's."""
    term = source.terms[place]
    if not isinstance(term, FactorEffects):
        return term
    means = [each.means for each in term.deviations]
    for weight, member in zip(model.state["weight"], model.members, strict=True):
        if weight and member is not source and isinstance(member.task_term, MixedTasks):
            own = member.terms[place]
            assert isinstance(own, FactorEffects)
            triples = zip(means, own.deviations, term.deviations, strict=True)
            means = [total + weight * (theirs.means - ours.means) for total, theirs, ours in triples]
    pairs = zip(term.deviations, means, strict=True)
    return replace(term, deviations=tuple(replace(each, means=mean) for each, mean in pairs))


def _groups_of(state: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The part of a member's state that tells of groups."""
    several = "theta" in state and state["theta"].any(axis=0).sum() > 1
    return {name: state[name] for name in ["task_factor", *["theta"] * int(several)] if name in state}


def interval_state(contest: Contest, entries: list[Entry], weights: Floats) -> dict[str, np.ndarray]:
    """For the Gaussian family. The hierarchical member's variances shrink by as much as the blend validates
    better, but not below the blend's validation errors. Without that member, a task's variance is its
    validation error, drawn toward that of all tasks."""
    blender, n_tasks = contest.blender(entries), contest.validation.data.n_tasks
    losses, rows = blender.losses(weights), blender.rows
    if not rows.size:
        return {"variances": np.zeros(n_tasks + 1)}
    for entry, single in zip(entries, np.eye(len(entries)), strict=True):
        if entry.folds[0].foreseen is not None:
            counts, ours, theirs = (
                each.sum(axis=0)[:n_tasks] for each in (rows, losses, blender.losses(single))
            )
            if not min(ours.sum(), theirs.sum()) > 0:
                return {}
            needed = clipped_mean(ours / np.maximum(contest.foreseen(entry), 1e-300), counts)
            # Flattered folds would make the blend look worse than the member.
            ratio = 0.0 if entry.n_flattered and not weights @ single else ours.sum() / theirs.sum()
            return {"variance_ratio": np.array(max(ratio, needed))}
    pooled = losses.sum() / rows.sum()
    own = (losses.sum(axis=0) + _POOLED_ROWS * pooled) / (rows.sum(axis=0) + _POOLED_ROWS)
    # A task's own rows helped to fit the population model, so this errs on the narrow side with few tasks.
    unseen = weights @ [sum(each.population_loss for each in entry.folds) for entry in entries] / rows.sum()
    return {"variances": np.maximum(np.append(own[:n_tasks], max(unseen, pooled)), 0.0)}

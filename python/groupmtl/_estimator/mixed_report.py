"""The hierarchical model's part of a summary, in the order of lme4's: effects, variances, unusual levels."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from groupmtl._estimator import tables
from groupmtl._estimator.report import cell, for_class, name_some, resolved, text_table, wrap
from groupmtl._fitted import Deviations, Fitted, Model
from groupmtl._hierarchy.variances import WORTHWHILE

_LEVEL = 0.95
_ROOM = 60  # characters, for the columns of deviations


def results(fitted: Fitted) -> list[str]:
    schema, n_problems = fitted.schema, fitted.model.family.n_problems
    effects, variances = tables.population_effects(fitted, _LEVEL), tables.variances(_without_unclear(fitted))
    scale = (
        "log odds" if schema.classes is not None else "log scale" if fitted.model.family.has_counts else ""
    )
    lines = [_method(fitted)]
    for problem in range(n_problems):
        which = for_class(schema.classes, problem)
        own_effects, own_variances = (_of_class(fitted, each, problem) for each in (effects, variances))
        lines += ["", f"Population effects{f' ({scale})' * bool(scale)}, with {_LEVEL:.0%} intervals{which}"]
        bounds = {key: resolved(own_effects[key], own_effects["se"]) for key in ("coef", "lower", "upper")}
        lines += text_table(own_effects | bounds, "population_table")
        if np.isnan(own_effects["coef"]).any():
            lines.append("  nan: the data cannot tell this effect from others.")
        lines += _shrinkage(fitted, problem)
        lines += ["", "Spread between tasks" + " and between other levels" * bool(schema.factors) + which]
        lines += text_table(_readable(own_variances), "variance_table", n_left=2)
        if len(unclear := _unclear_columns(fitted, problem)):
            notes = name_some("No clear evidence that these vary by task", _column_names(fitted, unclear))
            notes.append("variance_table() has them. To hold them fixed, name the others in varying.")
            lines += [f"  {line}" for line in notes]
        if _has_fixed_columns(fitted, problem):
            lines.append("  The other effects do not vary.")
    lines += [line for pair in tables.confounded(fitted) for line in wrap(tables.confusion(*map(cell, pair)))]
    return [*lines, "", *_groups_and_noise(fitted.model, schema.tasks), *_far_levels(fitted)]


def _method(fitted: Fitted) -> str:
    model, prior = fitted.model, "learned"
    if model.solutions[0].state.get("is_classical"):
        prior = "classical, by " + ("REML" if model.family.is_quadratic else "maximum likelihood")
    return f"Prior: {prior}; log evidence {tables.log_evidence(fitted):.2f}"


def task_deviations(fitted: Fitted, columns: dict[str, Any]) -> list[str]:
    """As lme4's ranef, for as many effects as there is room."""
    deviations = tables.mixed_tasks(_without_unclear(fitted)).deviations[0]
    features, to_user, _ = tables.varying_effects(fitted, deviations)
    names = [f"dev. {cell(each)}" for each in features]
    n_shown = int(np.count_nonzero(np.cumsum([2 + max(len(name), 10) for name in names]) <= _ROOM))
    shown = dict(zip(names[:n_shown], to_user @ deviations.means.T, strict=False))
    lines = [
        "Tasks, and their deviations from the population",
        *text_table(columns | shown, "factor_table"),
    ]
    return lines + [f"  factor_table() has {len(names) - n_shown:,} more effect(s)"] * (n_shown < len(names))


def results_of_blend(coefficients: list[str], member: Fitted) -> list[str]:
    return [
        "",
        "THE BLEND, which gives coef_ and the predictions",
        *coefficients,
        "",
        "THE HIERARCHICAL MEMBER, whatever its weight, which gives the tables and the standard errors",
        *results(member),
        "",
        "THE BLEND, by task",
    ]


def without_tables(model: Model, tasks: np.ndarray, reason: str) -> list[str]:
    return [*([] if model.members else _groups_and_noise(model, tasks)), "", *wrap(reason)]


def _of_class(fitted: Fitted, table: tables.Table, problem: int) -> tables.Table:
    if "class" not in table:
        return table
    is_own = table["class"] == np.asarray(fitted.schema.classes)[problem]
    return {key: column[is_own] for key, column in table.items() if key != "class"}


def _readable(variances: tables.Table) -> dict[str, Any]:
    """Without the figures that say nothing, such as an intercept's correlation with itself."""
    is_noise = variances["factor"] == tables.NOISE
    is_slope = np.isfinite(variances["correlation"]) & (variances["feature"] != tables.INTERCEPT)
    return variances | {
        "feature": np.where(is_noise, np.array(None), variances["feature"]),
        "correlation": [
            f"{value:.2f}" if shown else None
            for value, shown in zip(variances["correlation"], is_slope, strict=True)
        ],
        "share": [f"{value:.1%}" for value in variances["share"]],
    }


def _unclear_columns(fitted: Fitted, problem: int) -> np.ndarray:
    """The columns of X whose slopes the fit chose to vary by task, though they add little evidence. A weak
    spread helps predictions, but is no finding."""
    gains = fitted.model.solutions[problem].state.get("slope_gains")
    varying = tables.mixed_tasks(fitted).deviations[problem].columns
    slopes = varying[varying < fitted.schema.n_linear]
    if gains is None:
        return slopes[:0]
    columns, places = np.unique(fitted.schema.sources.column[slopes], return_inverse=True)
    return columns[np.bincount(places, gains[slopes], len(columns)) < WORTHWHILE]


def _without_unclear(fitted: Fitted) -> Fitted:
    """For the tables of deviations. An intercept is then taken at those columns' means."""
    term, narrowed = tables.mixed_tasks(fitted), []
    for problem, each in enumerate(term.deviations):
        kept = ~np.isin(each.columns, fitted.schema.coefs_of(_unclear_columns(fitted, problem).tolist()))
        by_level = {name: getattr(each, name)[:, kept] for name in ("means", "roots", "loadings")}
        narrowed.append(
            replace(
                each,
                **by_level,
                columns=each.columns[kept],
                parents=tuple(replace(above, loadings=above.loadings[:, kept]) for above in each.parents),
                prior_root=each.prior_root[kept],
                second_moments=each.second_moments[np.ix_(kept, kept)],
            )
        )
    terms = (replace(term, deviations=tuple(narrowed)), *fitted.model.terms[1:])
    return replace(fitted, model=replace(fitted.model, terms=terms))


def _shrinkage(fitted: Fitted, problem: int) -> list[str]:
    schema, state = fitted.schema, fitted.model.solutions[problem].state
    shrunk = np.flatnonzero(state.get("is_shrunk", np.empty(0))[: schema.n_linear])
    if not len(shrunk):
        return []
    notes = name_some("Shrunk toward zero, being many", _column_names(fitted, schema.sources.column[shrunk]))
    notes.append("Their intervals cover on average, and not one by one; prior='classical' does not shrink.")
    return [f"  {line}" for line in notes]


def _column_names(fitted: Fitted, columns: np.ndarray) -> np.ndarray:
    return np.array([fitted.schema.column_name(at) for at in np.unique(columns)], dtype=object)


def _has_fixed_columns(fitted: Fitted, problem: int) -> bool:
    """By the columns of X, since the first level of one that varies may have no row of its own."""
    columns = fitted.schema.sources.column[: fitted.schema.n_linear]
    varying = np.concatenate([each.columns for _, _, each in tables.factors_of(fitted, problem)])
    return not np.isin(columns, columns[varying[varying < len(columns)]]).all()


def _groups_and_noise(model: Model, tasks: np.ndarray) -> list[str]:
    counts = [each.state["theta"].shape[1] if "theta" in each.state else 1 for each in model.solutions]
    lines = [f"Groups with a prior of their own: {max(counts)}"]
    if max(counts) == 1:
        lines = ["All tasks share one prior. task_groups() may still find groups among their coefficients."]
    if model.noise is not None and np.ptp(noise := np.sqrt(model.noise.variances[:-1])) > 1e-6 * noise.max():
        lines.append(
            f"Noise sd by task: median {np.median(noise):.4g}, from {noise.min():.4g} to {noise.max():.4g}"
        )
        if (noisy := noise > 2 * np.median(noise)).any():
            lines += name_some("Tasks with over twice the median noise", tasks[noisy])
    return lines


def _far_levels(fitted: Fitted) -> list[str]:
    by_problem = [tables.factors_of(fitted, problem) for problem in range(fitted.model.family.n_problems)]
    lines = []
    for at, same in enumerate(zip(*by_problem, strict=True)):
        name, levels, _ = same[0]
        scores = np.hstack([_in_prior_sds(deviations) for _, _, deviations in same])
        distance = scores.max(axis=1, initial=0)
        # Bonferroni's bound: under the prior, at most one summary in twenty names a level.
        far = np.flatnonzero(distance > -ndtri((1 - _LEVEL) / 2 / max(scores.size, 1)))
        if len(far):
            title = f"Levels of {cell(name)}" if at else "Tasks"
            lines += name_some(f"{title} far from the others", levels[far[np.argsort(-distance[far])]])
    return lines


def _in_prior_sds(deviations: Deviations) -> np.ndarray:
    sd = np.linalg.norm(deviations.prior_root, axis=1)
    return np.abs(deviations.means[:, sd > 0]) / sd[sd > 0]

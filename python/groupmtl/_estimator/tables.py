"""A hierarchical model's effects and variances as tables, in the user's units and at the user's origin."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from groupmtl._estimator.report import INTERCEPT, table_names
from groupmtl._families import Student
from groupmtl._fitted import Deviations, FactorEffects, Fitted, MixedTasks
from groupmtl._input import listing
from groupmtl._support.parameters import check_level
from groupmtl._support.typing import Floats

Table = dict[str, np.ndarray]

NOISE = "(noise)"
# A combination is identified if all but this share of it lies in the span of the rows, which is known to
# 1e-6.
_OUTSIDE = 1e-4


class Unavailable(ValueError, AttributeError):
    """The fit has no such result. It is an AttributeError too, so that `hasattr` says no."""


class Estimates(NamedTuple):
    coef: Floats
    se: Floats
    freedom: Floats
    is_identified: np.ndarray

    def bounds(self, level: float) -> tuple[Floats, Floats]:
        half = self.se * stdtrit(self.freedom, (1 + level) / 2)
        return self.coef - half, self.coef + half


def mixed_tasks(fitted: Fitted) -> MixedTasks:
    assert isinstance(fitted.model.task_term, MixedTasks)
    return fitted.model.task_term


def to_standard(term: MixedTasks, weights: Floats) -> Floats:
    """Rows of weights on the user's slopes and, last, intercept, as weights on the standard coefficients."""
    return (weights - weights[:, -1:] * np.append(term.center, 0)) * term.units


def estimate(fitted: Fitted, weights: Floats, problem: int) -> Estimates:
    """Of these combinations of the population's slopes and, last, its intercept."""
    term = mixed_tasks(fitted)
    population, standard = term.populations[problem], to_standard(term, weights)
    sources = standard @ population.root.T
    between_groups = np.square(standard @ population.group_root.T).sum(axis=1)
    variance = np.square(sources).sum(axis=1) + between_groups
    # Satterthwaite: twice the squared variance over its own variance.
    doubt = np.square(((sources @ population.variance_slopes) * sources).sum(axis=2)).sum(axis=0)
    doubt += 2 * np.square(between_groups) / len(term.noises)
    freedom = 2 * np.square(variance) / np.maximum(doubt, np.finfo(float).tiny ** 0.5)
    outside = np.linalg.norm(standard @ population.null_space.T, axis=1)
    # A constant column has no coefficient: its effect is in the intercept.
    is_identified = (outside <= _OUTSIDE * np.linalg.norm(standard, axis=1)) & (
        (weights[:, -1] != 0) | ~weights[:, :-1][:, term.units[:-1] == 0].any(axis=1)
    )
    coef = weights @ term.coefficients[problem, -1]
    return Estimates(coef, np.sqrt(variance), np.clip(freedom, 1.0, fitted_rows(term)), is_identified)


def fitted_rows(term: MixedTasks) -> float:
    return max(float(term.deviations[0].rows.sum()), 1.0)


def population_table(fitted: Fitted, level: float) -> Table:
    check_level(level)
    sources, names = fitted.schema.sources, table_names(fitted.schema.coef_names)
    first = np.searchsorted(sources.column, sources.column)
    is_level = sources.kind == "level"
    is_reference = is_level & (first == np.arange(len(first)))
    weights = np.eye(len(names))
    weights[-1, :-1] = is_reference
    weights[np.flatnonzero(is_level), first[is_level]] -= 1
    names[:-1][is_level] = [
        f"{name} - {other}" for name, other in zip(names[:-1][is_level], names[first[is_level]], strict=True)
    ]
    shown = np.append(len(first), np.flatnonzero(~is_reference))

    def of_problem(problem: int) -> Table:
        found = estimate(fitted, weights[shown], problem)
        if not problem and not found.is_identified.all():
            warnings.warn(
                f"The data cannot identify the effect of {listing(names[shown][~found.is_identified])}, "
                "which is NaN in the table: its column is constant, or a combination of others.",
                stacklevel=5,
            )
        figures = zip(
            ("coef", "se", "lower", "upper"), (found.coef, found.se, *found.bounds(level)), strict=True
        )
        return {"feature": names[shown]} | {
            key: np.where(found.is_identified, each, np.nan) for key, each in figures
        }

    return by_class(fitted, [of_problem(problem) for problem in range(fitted.model.family.n_problems)])


def factors_of(fitted: Fitted, problem: int) -> Iterator[tuple[str, np.ndarray, Deviations]]:
    """Each factor's name, levels and deviations, the tasks first."""
    schema = fitted.schema
    is_named = schema.task_column is not None and schema.feature_names_in is not None
    name = schema.column_name(schema.task_column) if is_named else "task"  # type: ignore[arg-type]
    yield name, schema.tasks, mixed_tasks(fitted).deviations[problem]
    for term in fitted.model.terms:
        if isinstance(term, FactorEffects):
            factor = schema.factors[term.factor - 1]
            yield factor.name, factor.levels, term.deviations[problem]


def varying_effects(fitted: Fitted, deviations: Deviations) -> tuple[np.ndarray, Floats, np.ndarray]:
    """The effects that vary: their names, the map to them from the standard deviations, and which those
    are."""
    term, columns = mixed_tasks(fitted), deviations.columns
    weights = np.zeros((len(columns), len(term.units)))
    weights[np.arange(len(columns)), columns] = 1
    exists = term.units[columns] != 0
    return (
        table_names(fitted.schema.coef_names)[columns][exists],
        to_standard(term, weights)[:, columns][exists],
        exists,
    )


def variance_table(fitted: Fitted) -> Table:
    term, model = mixed_tasks(fitted), fitted.model
    scale = float(model.solutions[0].state["target_scale"])

    def of_problem(problem: int) -> Table:
        rows: list[tuple[Any, ...]] = []
        for name, _, deviations in factors_of(fitted, problem):
            features, to_user, exists = varying_effects(fitted, deviations)
            root = to_user @ deviations.prior_root
            sd = np.linalg.norm(root, axis=1)
            directions = root / np.where(sd > 0, sd, np.inf)[:, None]
            correlation = (
                directions @ directions[0] if INTERCEPT in features[:1] else np.full(len(sd), np.nan)
            )
            correlation[features == INTERCEPT] = 1.0
            # The columns are centred, so each effect's part does not depend on the origin.
            parts = (deviations.prior_root @ deviations.prior_root.T * deviations.second_moments).sum(axis=1)[
                exists
            ]
            rows += zip(
                [name] * len(sd), features, sd, np.clip(correlation, -1, 1), scale**2 * parts, strict=True
            )
        if model.family.has_units and term.weight_kind != "inverse_variance":
            noise = scale**2 * np.average(term.expected_noises[:-1], weights=term.deviations[0].rows)
            if isinstance(model.family, Student):
                noise = float(model.family.variance(np.zeros(1))[0])
            # A row of weight w has the noise over w.
            mean_weight = model.task_rows.sum() / term.deviations[0].rows.sum()
            rows.append((NOISE, "", np.sqrt(noise), np.nan, noise / mean_weight))
        keys = {"factor": object, "feature": object, "sd": float, "correlation": float, "share": float}
        table = {
            key: np.array([row[at] for row in rows], dtype=kind)
            for at, (key, kind) in enumerate(keys.items())
        }
        table["share"] /= table["share"].sum() or 1.0
        return table

    return by_class(fitted, [of_problem(problem) for problem in range(model.family.n_problems)])


def by_class(fitted: Fitted, tables: list[Table]) -> Table:
    """One table from each problem's, with the class first where there are more than two."""
    if len(tables) == 1:
        return tables[0]
    classes = np.repeat(np.asarray(fitted.schema.classes), [len(each["feature"]) for each in tables])
    return {"class": classes} | {key: np.concatenate([each[key] for each in tables]) for key in tables[0]}

"""A hierarchical model's effects and variances as tables, in the user's units and at the user's origin."""

import numbers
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
MOST_NAMES = 100  # in an error message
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

    def figures(self, level: float) -> Table:
        half = -self.se * stdtrit(self.freedom, (1 - level) / 2)
        return {"coef": self.coef, "se": self.se, "lower": self.coef - half, "upper": self.coef + half}


def mixed_tasks(fitted: Fitted) -> MixedTasks:
    assert isinstance(fitted.model.task_term, MixedTasks)
    return fitted.model.task_term


def log_evidence(fitted: Fitted) -> float:
    term, units = mixed_tasks(fitted), fitted.schema.target_units
    if units is None:
        return term.log_evidence
    # The density is that of y in the user's units.
    logs = np.log(np.where(units.scales > 0, units.scales, 1.0))
    return term.log_evidence - float(term.deviations[0].rows @ logs)


def to_standard(term: MixedTasks, weights: Floats) -> Floats:
    """Rows of weights on the user's slopes and, last, intercept, as weights on the standard coefficients."""
    return (weights - weights[:, -1:] * np.append(term.center, 0)) * term.units


def estimate(fitted: Fitted, weights: Floats, problem: int) -> Estimates:
    """Of these combinations of the population's slopes and, last, its intercept."""
    term = mixed_tasks(fitted)
    population, standard = term.populations[problem], to_standard(term, weights)
    sources = standard @ population.root[population.n_crossed :].T
    between_groups = np.square(standard @ population.group_root.T).sum(axis=1)
    variance = np.square(sources).sum(axis=1) + between_groups
    # Satterthwaite: twice the squared variance over its own variance.
    doubt = np.square(((sources @ population.variance_slopes) * sources).sum(axis=2)).sum(axis=0)
    doubt += 2 * np.square(between_groups) / len(term.noises)
    freedom = 2 * np.square(variance) / np.maximum(doubt, np.finfo(float).tiny ** 0.5)
    outside = np.linalg.norm(standard @ population.null_space.T, axis=1)
    # A constant column has no coefficient: its effect is in the intercept.
    is_constant = term.units[:-1] == 0
    on_constants, intercepts = weights[:, :-1][:, is_constant], weights[:, -1:] * term.center[is_constant]
    is_identified = (outside <= _OUTSIDE * np.linalg.norm(standard, axis=1)) & (
        (on_constants == 0) | np.isclose(on_constants, intercepts, atol=0)
    ).all(axis=1)
    coef = weights @ term.coefficients[problem, -1]
    return Estimates(coef, np.sqrt(variance), np.clip(freedom, 1.0, fitted_rows(term)), is_identified)


def fitted_rows(term: MixedTasks) -> float:
    return max(float(term.deviations[0].rows.sum()), 1.0)


def population_table(fitted: Fitted, level: float) -> Table:
    table = population_effects(fitted, level)
    if unknown := list(dict.fromkeys(table["feature"][np.isnan(table["coef"])])):
        warnings.warn(
            f"The data cannot identify the effect of {listing(unknown)}, "
            "which is NaN in the table: its column is constant, or a combination of others.",
            stacklevel=3,
        )
    return table


def population_effects(fitted: Fitted, level: float) -> Table:
    check_level(level)
    sources, names = fitted.schema.sources, table_names(fitted.schema.coef_names)
    first = np.searchsorted(sources.column, sources.column)
    is_level, term = sources.kind == "level", mixed_tasks(fitted)
    has_rows = (term.units[:-1] != 0) | (term.center != 0)
    for column in np.unique(sources.column[is_level]):
        # A level whose rows all had no weight would leave every difference unknown.
        own = sources.column == column
        first[own] += has_rows[own].argmax()
    is_reference = is_level & (first == np.arange(len(first)))
    weights = np.eye(len(names))
    weights[-1, :-1] = is_reference
    weights[np.flatnonzero(is_level), first[is_level]] -= 1
    names[:-1][is_level] = [
        f"{name} - {other}" for name, other in zip(names[:-1][is_level], names[first[is_level]], strict=True)
    ]
    shown = np.append(len(first), np.flatnonzero(~is_reference[: fitted.schema.n_linear]))

    def of_problem(problem: int) -> Table:
        found = estimate(fitted, weights[shown], problem)
        figures = found.figures(level).items()
        return {"feature": names[shown]} | {
            key: np.where(found.is_identified, each, np.nan) for key, each in figures
        }

    return by_class(fitted, [of_problem(problem) for problem in range(fitted.model.family.n_problems)])


def contrast(fitted: Fitted, weights: Any, level: float) -> dict[str, Any]:
    check_level(level)
    schema = fitted.schema
    vector = _weights_by_coefficient(weights, table_names(schema.coef_names[: schema.n_linear]))
    vector = np.insert(vector, -1, np.zeros(len(schema.curves or ())))
    # Weights near the ends of the floating-point range would not survive being squared twice.
    size = np.abs(vector).max()
    found = [estimate(fitted, vector[None] / size, at) for at in range(fitted.model.family.n_problems)]
    if not found[0].is_identified[0]:
        raise ValueError(f"The data cannot identify this contrast. {_why_unidentified(fitted, vector)}")
    figures = [each.figures(level) for each in found]
    by_key = {key: size * np.concatenate([each[key] for each in figures]) for key in figures[0]}
    return by_key if len(found) > 1 else {key: float(each[0]) for key, each in by_key.items()}


def _weights_by_coefficient(weights: Any, names: np.ndarray) -> Floats:
    if not hasattr(weights, "items"):
        raise ValueError(
            "weights must map names in coef_names_ to numbers, as in {'arm=b': 1, 'arm=a': -1}, and is a "
            f"{type(weights).__name__}."
        )
    vector = np.zeros(len(names))
    for name, weight in weights.items():
        places = np.flatnonzero(isinstance(name, str) and names == name)
        if not len(places):
            raise ValueError(f"There is no coefficient {name!r}. The names are {listing(names, MOST_NAMES)}.")
        if len(places) > 1:
            raise ValueError(f"{len(places)} coefficients are named {name!r}. Rename a column and fit again.")
        if not isinstance(weight, numbers.Real) or not np.isfinite(float(weight)):
            raise ValueError(f"The weight of {name!r} must be a finite number, not {weight!r}.")
        vector[places] += float(weight)
    if not vector.any():
        raise ValueError("A contrast needs a weight that is not zero.")
    return vector


def _why_unidentified(fitted: Fitted, vector: Floats) -> str:
    sources = fitted.schema.sources
    for column in np.unique(sources.column[sources.kind == "level"]):
        own = sources.column == column
        if len(names := sources.name[own]) > 1 and not np.isclose(vector[:-1][own].sum(), vector[-1]):
            return (
                f"Only differences between the levels of {fitted.schema.column_name(column)!r} are known, so "
                f"their weights must add up to the intercept's, as in {{{names[1]!r}: 1, {names[0]!r}: -1}}."
            )
    return "One of its columns is constant in the training rows, or a combination of others."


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


def find_factor(fitted: Fitted, name: Any) -> int:
    """Its place in `factors_of`. It may be named as in the tables, or as in the estimator's parameters."""
    schema, names = fitted.schema, [each for each, _, _ in factors_of(fitted, 0)]
    if name is None:
        return 0
    if isinstance(name, str) and name in (*names, "task"):
        return names.index(name) if name in names else 0
    columns: list[tuple[int, ...]] = [() if schema.task_column is None else (schema.task_column,)]
    columns += [factor.columns for factor in schema.factors]
    given = name if isinstance(name, tuple) else (name,)
    for at, own in enumerate(columns):
        if (
            own
            and all(np.isscalar(each) for each in given)
            and given in (own, tuple(map(schema.column_name, own)))
        ):
            return at
    raise ValueError(f"There is no factor {name!r}. The factors are {listing(names, MOST_NAMES)}.")


def factor_table(fitted: Fitted, name: Any) -> Table:
    at = find_factor(fitted, name)

    def of_problem(problem: int) -> Table:
        _, levels, deviations = list(factors_of(fitted, problem))[at]
        features, to_user, _ = varying_effects(fitted, deviations)
        return {
            "level": np.repeat(levels, len(features)),
            "feature": np.tile(features, len(levels)),
            "deviation": (deviations.means @ to_user.T).ravel(),
            "se": deviations.errors(to_user).ravel(),
            "rows": np.repeat(deviations.rows, len(features)),
        }

    return by_class(fitted, [of_problem(problem) for problem in range(fitted.model.family.n_problems)])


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


def confounded(fitted: Fitted) -> list[tuple[str, str]]:
    """The pairs of factors, the noise among them, that part the rows alike."""
    factors, family, pairs = list(factors_of(fitted, 0)), fitted.model.family, []
    has_own_noise = family.is_quadratic and mixed_tasks(fitted).weight_kind == "frequency"
    for name, levels, deviations in factors:
        if len(levels) == 1:
            continue
        if has_own_noise and deviations.rows.max() <= 1:
            pairs.append((name, NOISE))
        parents = (factors[each.factor] for each in deviations.parents)
        pairs += [(other, name) for other, others, _ in parents if len(others) == len(levels)]
    return pairs


def confusion(first: str, second: str) -> str:
    return (
        f"{first} and {second} part the rows alike, so the data tell only the sum of their variances, and "
        "its split is arbitrary."
    )


def variance_table(fitted: Fitted) -> Table:
    for pair in confounded(fitted):
        warnings.warn(confusion(*map(repr, pair)), stacklevel=3)
    return variances(fitted)


def variances(fitted: Fitted) -> Table:
    term, model = mixed_tasks(fitted), fitted.model
    scale = float(model.solutions[0].state["target_scale"])
    # Their variance is not learned: see _hierarchy/free_intercepts.py.
    has_free_intercepts = (
        fitted.schema.target_units is not None
        and model.setting.fit_intercept
        and not model.solutions[0].state["is_classical"]
    )

    def of_problem(problem: int) -> Table:
        rows: list[tuple[Any, ...]] = []
        for name, _, deviations in factors_of(fitted, problem):
            features, to_user, exists = varying_effects(fitted, deviations)
            if has_free_intercepts and deviations is term.deviations[problem]:
                exists[0], features, to_user = False, features[1:], to_user[1:]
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
            noise = scale**2 * float(np.average(term.expected_noises[:-1], weights=term.deviations[0].rows))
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

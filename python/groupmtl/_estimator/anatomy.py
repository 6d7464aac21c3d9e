"""The terms of a model with curves, trees or drift, as `fit` measures them and `summary` shows them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from groupmtl._data import Dataset, RowData
from groupmtl._estimator.report import cell, for_class, text_table
from groupmtl._fitted import Cells, Damping, Drift, FactorEffects, Fitted, Model, Process
from groupmtl._fitted.trees import Trees
from groupmtl._input import Schema
from groupmtl._support.typing import Floats

# The shares are taken on a sample, within these limits on its observations and its numbers.
_MOST_ROWS, _MOST_NUMBERS = 10_000, 1e7
_MOST_TERMS = 20  # that a summary names


def with_anatomy(model: Model, data: Dataset, schema: Schema) -> Model:
    """With the keys "term", "term_share" and "range" in its state."""
    if schema.curves is None and not any(isinstance(term, Trees | Drift) for term in model.terms):
        return model
    assert isinstance(data, RowData)
    size = min(_MOST_ROWS, 1 + _MOST_NUMBERS // (data.n_features + data.n_tasks * data.wide))
    sample = data.reweighted(np.random.default_rng(0).permutation(len(data.rows)) < size)
    cells = Cells(sample.observed(), schema, model.terms)
    names, margins = zip(*_parts(model, cells), strict=True)
    # Covariances with the sum, unlike variances, add up to its variance however the terms are correlated.
    parts = np.array(margins)
    parts -= np.average(parts, axis=2, weights=sample.weight, keepdims=True)
    covariances = np.average(parts * parts.sum(axis=0), axis=2, weights=sample.weight)
    total = covariances.sum(axis=0)
    ends = np.array([cells.features.min(axis=0), cells.features.max(axis=0)])
    state = {
        "term": np.array(names),
        "term_share": covariances / np.where(total > 0, total, np.inf),
        "range": ends,
    }
    return replace(model, state=model.state | state)


def _parts(model: Model, cells: Cells) -> Iterator[tuple[str, Floats]]:
    """Each has the shape (problems, observations). An exposure is given, and so is no part of the fit."""
    schema, features, population = cells.schema, cells.features, model.coefficients[:, -1]

    def shared(columns: slice | np.ndarray) -> Floats:
        return population[:, :-1][:, columns] @ features[:, columns].T

    yield "linear effects", shared(slice(schema.n_linear))
    if (curves := schema.curves) is not None:
        columns = np.append(schema.sources.column, -1)[curves.parents]
        for block in np.unique(curves.block):
            own = np.flatnonzero(curves.block == block)
            names = [schema.column_name(at) for at in columns[:, own[0]] if at >= 0]
            yield " × ".join(names) if names[1:] else f"curve of {names[0]}", shared(schema.n_linear + own)
    tasks = model.task_term.margins(cells) - shared(slice(None))
    for term in model.terms:
        if isinstance(term, FactorEffects):
            yield f"factor {schema.factors[term.factor - 1].name}", term.margins(cells)
        elif isinstance(term, Trees):
            yield "trees", term.margins(cells)
        elif isinstance(term, Drift):
            common = term.unit * np.array([each.shared_moments(cells.times)[0] for each in term.paths])
            if len(term.paths[0].means):
                yield "shared drift", common
            # A path of long range also holds part of its task's level.
            paths, counts = term.margins(cells) - common, np.bincount(cells.task)[cells.task]
            levels = np.array([np.bincount(cells.task, each)[cells.task] for each in paths]) / counts
            tasks = tasks + levels
            yield "tasks' drift", paths - levels
    yield "tasks", tasks


def describe_terms(fitted: Fitted) -> list[str]:
    state, lines = fitted.model.state, []
    if "term" not in state:
        return []
    for problem, shares in enumerate(state["term_share"].T):
        order = np.argsort(-np.abs(shares), kind="stable")
        shown, rest = order[:_MOST_TERMS], order[_MOST_TERMS:]
        names = [*state["term"][shown], *[f"{len(rest)} more"] * bool(len(rest))]
        values = np.round([*shares[shown], shares[rest].sum()], 3)[: len(names)] + 0.0
        lines += ["", f"Shares of the fit's variance, by term{for_class(fitted.schema.classes, problem)}"]
        lines += text_table(
            {"term": np.array(names, dtype=object), "share": [f"{each:.1%}" for each in values]}
        )
        if values.min() < 0:
            lines.append("  A negative share belongs to a term that offsets others.")
        lines += _describe_drift(fitted, problem)
    return lines


def _describe_drift(fitted: Fitted, problem: int) -> list[str]:
    terms = {type(term): term for term in fitted.model.terms}
    drift, damping = terms.get(Drift), terms.get(Damping)
    if not (isinstance(drift, Drift) and isinstance(damping, Damping) and damping.lengths[0]):
        return []
    paths, schema = drift.paths[problem], fitted.schema
    lags = damping.lengths[0] * np.array([0.1, 1.0])

    def changes(process: Process, scale: float) -> Floats:
        return drift.unit * np.sqrt(2 * scale * np.maximum(process.variance - process.covariances(lags), 0.0))

    table = {"over": lags, "a task's own": changes(paths.own, float(np.median(paths.scales)))}
    table |= {"shared": changes(paths.shared.process, 1.0)} if len(paths.means) else {}
    name = cell(schema.coef_names[damping.feature]) + ", in days" * (schema.time_kind != "numbers")
    lines = [
        "",
        f"Drift in {name}: the sd of a level's change, beside its trend",
        *text_table(table, n_left=0),
    ]
    if damping.widening >= 1.05:
        lines.append(
            f"  A test on its own past has multiplied the doubt of forecasts by {damping.widening:.1f}."
        )
    return lines

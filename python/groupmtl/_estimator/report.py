"""A fitted estimator as text and as a table."""

import html
import textwrap
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from groupmtl._support.typing import Ints

INTERCEPT = "(intercept)"
# With these a table fits on one screen.
_MAX_ROWS, _MAX_LISTED, _MAX_NAME, _WIDTH = 30, 10, 40, 100
_MAX_DIGITS = 12


def table_names(coef_names: np.ndarray) -> np.ndarray:
    """The coefficients' names and then the intercept's, which a column of that name gives way to."""
    other = f"{INTERCEPT} column"
    while other in coef_names:
        other += " column"
    return np.append(np.where(coef_names == INTERCEPT, other, coef_names), INTERCEPT)


def coef_table(estimator: Any) -> dict[str, np.ndarray]:
    coefficients = estimator._by_task
    shape = coefficients[:-1].shape
    axes = {"task": estimator.tasks_}
    if len(shape) == 3:
        axes["class"] = np.asarray(estimator._schema.classes)
    axes["feature"] = table_names(estimator.coef_names_)
    indices = np.indices(shape).reshape(len(shape), -1)
    table = {name: labels[index] for (name, labels), index in zip(axes.items(), indices, strict=True)}
    table["coef"] = coefficients[:-1].flatten()
    typical = estimator._model.coefficients[:, -1:].repeat(shape[0], axis=1)
    table["population"] = estimator._schema.in_user_units(typical).swapaxes(0, 1).flatten()
    if (term := estimator._model.task_term).has_posterior:
        table["se"] = (
            estimator._schema.in_user_units(term.errors(), are_spreads=True).swapaxes(0, 1).flatten()
        )
    return table


def summary(estimator: Any) -> str:
    model, classes = estimator._model, estimator._schema.classes
    rows = model.task_rows
    title, kind = "Rows, by weight", getattr(term := model.task_term, "weight_kind", "frequency")
    if kind != "frequency":
        title, rows = f"Rows, weighted by {kind.replace('_', ' ')}", term.deviations[0].rows
    lines = [
        f"{type(estimator).__name__}: {len(estimator.tasks_):,} task(s), "
        f"{estimator._schema.n_linear:,} feature(s)",
        f"{title}: {rows.sum():,.0f}; per task {rows.min():g} to {rows.max():g}, median {np.median(rows):g}",
    ]
    if classes is not None:
        lines += name_some("Classes", classes)
    if family := model.family.describe():
        schema = estimator._schema
        at = schema.exposure_column
        lines.append(
            f"Family: {family}" + ("" if at is None else f"; exposure: {cell(schema.column_name(at))}")
        )
    if (units := estimator._schema.target_units) is not None:
        lines.append("Targets: standardised. All but the last table is in standard deviations of a target.")
    for factor in estimator._schema.factors:
        lines.append(f"Factor {cell(factor.name)}: {len(factor.levels):,} level(s)")
    lines += [*estimator._describe_fit(), *estimator._describe_results()]

    tasks = {"task": estimator.tasks_, "rows": rows}
    if units is not None:
        tasks |= {"origin": units.origins, "scale": units.scales}
    return "\n".join([*lines, "", *estimator._describe_tasks(tasks)])


def describe_tasks(estimator: Any, columns: dict[str, Any]) -> list[str]:
    if np.ndim(intercepts := estimator.intercept_) == 1:
        columns = columns | {"intercept": resolved(intercepts, np.std(intercepts) / 10)}
    if (gain := getattr(estimator, "sharing_gain_", None)) is not None:
        columns = columns | {"sharing gain": gain}
    return ["Tasks", *text_table(columns)]


def as_html(estimator: Any) -> str:
    return f'<pre style="line-height: 1.3; overflow-x: auto">{html.escape(estimator.summary(), False)}</pre>'


def describe_coefficients(estimator: Any) -> list[str]:
    lines, names = [], table_names(estimator.coef_names_)
    for problem, block in enumerate(estimator._schema.linear_part(estimator._model.coefficients)):
        own = block[:-1]
        # Less the first task's, equal values have no rounding error to show as a spread.
        statistics = {"sd": (own - own[0]).std(axis=0), "min": own.min(axis=0), "max": own.max(axis=0)}
        table = {"feature": names, "population": block[-1], **statistics}
        lines += ["", "Coefficients over tasks" + for_class(estimator._schema.classes, problem)]
        order, n_selected, n_used = rank_features(estimator, problem)
        if n_selected is not None:
            lines.append(_describe_selection(estimator, n_selected, n_used))
            if not n_used and estimator._schema.target_units is not None:
                continue  # the intercepts of standardised targets are then rounding errors
            if n_used > n_selected:
                table["selected"] = np.full(len(names), None)
                table["selected"][order[:n_selected]] = "yes"
            else:
                table["tasks"] = np.count_nonzero(own, axis=0)
            table = {key: column[[*order[:n_used], -1]] for key, column in table.items()}
        elif len(order) > _MAX_ROWS:
            lines.append("  The features that move the predictions most come first.")
            table = {key: column[[*order, -1]] for key, column in table.items()}
        lines += text_table(table)
    return lines


class Ranking(NamedTuple):
    order: Ints  # the selected features and then the others, each from the one that moves the margins most
    n_selected: int | None  # None if the model does not select
    n_used: int  # the features after these have no slope in any task


def rank_features(estimator: Any, problem: int) -> Ranking:
    model, n_linear, mask = estimator._model, estimator._schema.n_linear, estimator._selected_features
    slopes = model.coefficients[problem, :-1, :n_linear]
    selected = np.zeros(n_linear, dtype=bool) if mask is None else mask[problem, :n_linear]
    used = selected | slopes.any(axis=0)
    order = np.lexsort([-np.linalg.norm(slopes * model.spread[:n_linear], axis=0), ~used, ~selected])
    return Ranking(order, None if mask is None else int(selected.sum()), int(used.sum()))


def _describe_selection(estimator: Any, n_selected: int, n_used: int) -> str:
    if not n_used:
        predicted = "each task's mean" if estimator._model.setting.fit_intercept else "a margin of zero"
        return f"  No feature is selected, so the model predicts {predicted}."
    line = f"  {n_selected:,} of {len(estimator.coef_names_):,} feature(s) are selected, the largest first."
    return line + " Other members of the blend use the rest." * (n_used > n_selected)


def for_class(classes: np.ndarray | None, problem: int) -> str:
    return "" if classes is None else f", for class {cell(classes[problem if len(classes) > 2 else 1])}"


def name_some(title: str, values: np.ndarray) -> list[str]:
    more = f" and {len(values) - _MAX_LISTED:,} more" * (len(values) > _MAX_LISTED)
    return wrap(f"{title}: " + ", ".join(map(cell, values[:_MAX_LISTED])) + more)


def wrap(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH)


def describe_solver(estimator: Any) -> list[str]:
    converged = all(solution.converged for solution in estimator._model.solutions)
    lines = [
        f"Objective: {estimator.objective_:.6g} after {estimator.n_iter_} iteration(s)"
        + ("" if converged else ", NOT CONVERGED")
    ]
    if estimator.best_params_:
        lines.append("Choices: " + choices_text(estimator.best_params_))
    if len(scores := estimator.cv_results_["mean_test_score"]):
        lines.append(f"Search: best validation score {np.nanmax(scores):.6g} of {len(scores)} tried")
    return lines


def choices_text(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={_text(value)}" for name, value in params.items())


def _text(value: Any) -> str:
    if isinstance(value, np.timedelta64):
        return str(value.item()) if np.datetime_data(value.dtype)[0] == "us" else str(value)
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def resolved(values: np.ndarray, steps: Any) -> list[str]:
    """A table's worth of numbers to four digits, or to as many more as show a change by each one's step."""
    with np.errstate(divide="ignore", invalid="ignore"):
        digits = np.floor(np.log10(np.abs(values))) - np.floor(np.log10(steps)) + 1
    # A step that is all but zero is rounding, and asks for nothing.
    digits = np.where(digits <= _MAX_DIGITS, np.maximum(digits, 4), 4).astype(int)
    return [f"{value:.{count}g}" for value, count in zip(values[: _MAX_ROWS + 1], digits, strict=False)]


def cell(value: Any) -> str:
    """One short line: control characters are escaped, outer spaces shown by quotes, and a long middle cut."""
    if value is None:
        return ""
    text = _text(value)
    if not text.isprintable() or text != text.strip() or not text:
        text = repr(text)
    half = _MAX_NAME // 2
    return text if len(text) <= _MAX_NAME else f"{text[:half]}…{text[1 - half :]}"


def label_text(values: np.ndarray) -> list[str]:
    return [_text(value) for value in values]


def text_table(columns: Mapping[str, Any], source: str = "coef_table", n_left: int = 1) -> list[str]:
    """Aligned lines: `n_left` columns to the left, then the others to the right. The method `source` has what
    is cut."""
    cells = [[name, *map(cell, values[:_MAX_ROWS])] for name, values in columns.items()]
    for index, column in enumerate(cells):
        width = max(map(len, column))
        column[:] = [text.ljust(width) if index < n_left else text.rjust(width) for text in column]
    lines = [("  " + "  ".join(row)).rstrip() for row in zip(*cells, strict=True)]
    hidden = len(next(iter(columns.values()))) - _MAX_ROWS
    return [*lines, f"  and {hidden:,} more; {source}() has them all"] if hidden > 0 else lines

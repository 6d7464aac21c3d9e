"""A fitted model as text and as a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from groupmtl._fitted import FittedAttributes

INTERCEPT = "(intercept)"
_MAX_ROWS = 30


class Reporting(FittedAttributes):
    def coef_table(self) -> dict[str, np.ndarray]:
        """One row per task and coefficient, in the user's units; `pandas.DataFrame` takes it as it is.

        The keys are "task", "class" where there are more than two, "feature" (last of all "(intercept)"),
        "coef", "population" (the same coefficient of an unseen task) and, where the model has standard
        errors, "se", which is NaN for intercepts.
        """
        coefficients = self._by_task
        shape = coefficients[:-1].shape
        axes = {"task": self.tasks_}
        if len(shape) == 3:
            axes["class"] = np.asarray(self._schema.classes)
        axes["feature"] = np.append(self.coef_names_, INTERCEPT)
        indices = np.indices(shape).reshape(len(shape), -1)
        table = {name: labels[index] for (name, labels), index in zip(axes.items(), indices, strict=True)}
        table["coef"] = coefficients[:-1].flatten()
        table["population"] = np.broadcast_to(coefficients[-1], shape).flatten()
        if (errors := getattr(self, "coef_se_", None)) is not None:
            table["se"] = np.column_stack([errors, np.full(len(errors), np.nan)]).ravel()
        return table

    def summary(self) -> str:
        """What was fitted, the choices made, and how the coefficients vary over tasks. Long lists are cut."""
        model, classes = self._model, self._schema.classes
        rows, coefficients = model.task_rows, self._by_task
        lines = [
            f"{type(self).__name__}: {len(self.tasks_):,} task(s), {len(model.spread):,} feature(s)",
            f"Rows, by weight: {rows.sum():,.0f}; per task {rows.min():g} to {rows.max():g}, "
            f"median {np.median(rows):g}",
        ]
        if classes is not None:
            lines.append("Classes: " + ", ".join(map(str, classes)))
        lines += self._describe_fit()

        names = np.append(self.coef_names_, INTERCEPT)
        for index, block in enumerate(model.coefficients):
            title = "Coefficients over tasks"
            if classes is not None:
                title += f", for class {classes[index if len(classes) > 2 else 1]}"
            own = block[:-1]
            statistics = {"sd": own.std(axis=0), "min": own.min(axis=0), "max": own.max(axis=0)}
            lines += ["", title, *text_table({"feature": names, "population": block[-1], **statistics})]

        tasks = {"task": self.tasks_, "rows": rows}
        if coefficients.ndim == 2:
            tasks["intercept"] = self.intercept_
        if (gain := getattr(self, "sharing_gain_", None)) is not None:
            tasks["sharing gain"] = gain
        return "\n".join([*lines, "", "Tasks", *text_table(tasks)])

    def _describe_fit(self) -> list[str]:
        converged = all(solution.converged for solution in self._model.solutions)
        lines = [
            f"Objective: {self.objective_:.6g} after {self.n_iter_} iteration(s)"
            + ("" if converged else ", NOT CONVERGED")
        ]
        if self.best_params_:
            lines.append("Choices: " + choices_text(self.best_params_))
        if len(scores := self.cv_results_["mean_test_score"]):
            lines.append(f"Search: best validation score {np.nanmax(scores):.6g} of {len(scores)} tried")
        return lines


def choices_text(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={_text(value)}" for name, value in params.items())


def _text(value: Any) -> str:
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def label_text(values: np.ndarray) -> list[str]:
    return [_text(value) for value in values]


def text_table(columns: Mapping[str, Any]) -> list[str]:
    """Aligned lines: the first column to the left, and the others to the right."""
    cells = [[name, *label_text(values[:_MAX_ROWS])] for name, values in columns.items()]
    for index, column in enumerate(cells):
        width = max(map(len, column))
        column[:] = [cell.rjust(width) if index else cell.ljust(width) for cell in column]
    lines = ["  " + "  ".join(row) for row in zip(*cells, strict=True)]
    hidden = len(next(iter(columns.values()))) - _MAX_ROWS
    return [*lines, f"  and {hidden:,} more; coef_table() has them all"] if hidden > 0 else lines

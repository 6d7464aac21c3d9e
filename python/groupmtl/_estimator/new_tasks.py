"""`add_tasks`: new tasks fitted under what a model has learned, without its data."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from groupmtl._data import Dataset, RowData
from groupmtl._data.dataset import Moments
from groupmtl._fitted import Fitted, FittedAttributes, Model
from groupmtl._hierarchy.added_tasks import fit_like_the_others
from groupmtl._input import listing
from groupmtl._solvers.ridge import solve_ridge
from groupmtl._support.threads import kernel_threads
from groupmtl._support.typing import Floats, Ints


class NewTasks(FittedAttributes):
    n_jobs: int | None

    def add_tasks(self, X: Any, y: Any, sample_weight: Any = None, *, task: Any = None) -> Self:
        """Fit new tasks under the learned structure, and append them to `tasks_`.

        Old tasks and the population model stay exactly as they are, and the old data are not needed. Tasks
        are named as in `fit`. An id that the model already has is an error.
        """
        schema, model = self._schema, self._model
        observed = schema.read(X, y, sample_weight, task, name=type(self).__name__, adding=True)
        numbers = observed.task - len(schema.tasks)
        if numbers.min() < 0:
            known = listing(schema.tasks[np.unique(observed.task[numbers < 0])])
            raise ValueError(f"Task {known} is in the model already. Only fit can update a task.")
        with kernel_threads(self.n_jobs):
            data = RowData.read(
                replace(observed, task=numbers),
                len(observed.unseen),
                self._family(schema),
                model.setting.fit_intercept,
            )
            model = self._with_new_tasks(model, data, observed.unseen)
        if not np.isfinite(model.coefficients).all():
            raise ValueError(
                "The new coefficients overflowed: the rows hold values far larger than those seen in fit."
            )
        self._fitted = Fitted(schema.extended(observed.unseen), model)
        return self

    def _with_new_tasks(self, model: Model, data: RowData, ids: np.ndarray) -> Model:
        added, model = self._fit_new_tasks(model, data, ids)
        old = model.coefficients
        coefficients = np.concatenate([old[:, :-1], added, old[:, -1:]], axis=1)
        return replace(model, coefficients=coefficients, task_rows=np.append(model.task_rows, data.task_rows))

    def _fit_new_tasks(self, model: Model, data: RowData, ids: np.ndarray) -> tuple[Floats, Model]:
        """Coefficients of shape (n_problems, n_new, n_features + 1), and the model with any state it adds."""
        return fit_like_the_others(model, data, self._given_groups(model, ids)), model

    def _given_groups(self, model: Model, ids: np.ndarray) -> Ints:
        """The column of theta that the user has named for each new task, or -1."""
        return np.full(len(ids), -1)


def residual_variance(data: Dataset, coefficients: Floats, trials: dict[str, np.ndarray]) -> float:
    """The noise lies between the training error and the validation error, if `trials` has one."""
    if not data.family.has_units:
        return 1.0
    training = max(float(data.task_losses(coefficients).sum() / data.task_rows.sum()), 0.0)
    if not trials:
        return training
    return float(np.sqrt(training) * np.sqrt(np.abs(np.nanmax(trials["scores"].mean(axis=1)))))


def fit_alone(model: Model, data: RowData, tol: float, max_iter: int) -> Floats:
    """Each task's own ridge, at the model's strength and on the model's scale of features."""
    data.moments = Moments(model.space.center, model.spread)
    coefficients = []
    for problem in data.problems(model.setting):
        point = solve_ridge(problem, model.params["lam"], None, tol, max_iter).point
        coefficients.append(problem.space.to_user_units(point[:-1]))
    return np.array(coefficients)

"""`add_tasks`: new tasks fitted under what a model has learned, without its data."""

from dataclasses import replace
from typing import Any

import numpy as np

from groupmtl._data import RowData
from groupmtl._fitted import Fitted
from groupmtl._input import listing
from groupmtl._input.raw import RawData
from groupmtl._support.threads import kernel_threads


def with_new_tasks(estimator: Any, given: RawData) -> Fitted:
    schema, model = estimator._schema, estimator._model
    name = type(estimator).__name__
    observed = schema.read(given.X, given.y, given.sample_weight, given.task, name=name, adding=True)
    numbers = observed.task - len(schema.tasks)
    if numbers.min() < 0:
        known = listing(schema.tasks[np.unique(observed.task[numbers < 0])])
        raise ValueError(f"Task {known} is in the model already. Only fit can update a task.")
    schema = schema.extended(observed.unseen, observed.unseen_levels)
    observed = replace(observed, task=numbers, n_levels=tuple(len(each.levels) for each in schema.factors))
    with kernel_threads(estimator.n_jobs):
        data = RowData.read(observed, len(observed.unseen), model.family, model.setting.fit_intercept)
        model = estimator._add_tasks(model, data, observed.unseen)
    if not np.isfinite(model.coefficients).all():
        raise ValueError(
            "The new coefficients overflowed: the rows hold values far larger than those seen in fit."
        )
    return Fitted(schema, model)

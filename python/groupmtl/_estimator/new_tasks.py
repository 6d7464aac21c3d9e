"""`add_tasks` and `update`: new rows fitted under what a model has learned, without its data."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from groupmtl._data import RowData
from groupmtl._estimator.lazy import is_lazy
from groupmtl._fitted import Fitted, MixedTasks, Model, Trees
from groupmtl._input import Observations, listing
from groupmtl._input.raw import RawData
from groupmtl._input.units import TargetMoments
from groupmtl._nonlinear.tree_rows import beside_trees, tree_margins
from groupmtl._support.threads import kernel_threads

_SAMPLED_TASKS = 32  # that stand for all


def with_new_tasks(estimator: Any, given: RawData) -> Fitted:
    schema = estimator._schema
    name = type(estimator).__name__
    observed = schema.read(given.X, given.y, given.sample_weight, given.task, name=name, adding=True)
    if (is_known := observed.task < len(schema.tasks)).any():
        known = listing(schema.tasks[np.unique(observed.task[is_known])])
        remedy = (
            "update() takes in its new rows" if hasattr(estimator, "update") else "Only fit can update a task"
        )
        raise ValueError(f"Task {known} is in the model already. {remedy}.")
    return _refitted(estimator, observed, len(schema.tasks), estimator._add_tasks)


def with_more_rows(estimator: Any, given: RawData) -> Fitted:
    if is_lazy(given.X):
        raise ValueError("update is not supported on a Dask DataFrame. Pass its partitions one at a time.")
    schema = estimator._schema
    name = type(estimator).__name__
    observed = schema.read(given.X, given.y, given.sample_weight, given.task, name=name, updating=True)
    return _refitted(estimator, observed, 0, estimator._update)


def _refitted(
    estimator: Any, observed: Observations, first: int, step: Callable[[Model, RowData, np.ndarray], Model]
) -> Fitted:
    """`step` gets the data of the tasks from number `first` on."""
    model, schema = estimator._model, estimator._schema.extended(observed.unseen, observed.unseen_levels)
    term = model.task_term
    if isinstance(term, MixedTasks) and term.weight_kind == "inverse_variance" and observed.weight is None:
        raise ValueError(
            "The model was fitted with weight_kind='inverse_variance', so new rows need sample_weight too."
        )
    if schema.target_units is not None:
        moments = TargetMoments.of(observed, len(schema.tasks), robust=not model.family.is_convex)
        if model.family.is_quadratic and model.setting.fit_intercept and not estimator._knows_noise:
            moments = _over_all_rows(moments, model, observed)
        units = schema.target_units.extended(moments, model.setting.fit_intercept, estimator._knows_noise)
        schema = replace(schema, target_units=units)
        observed = units.standardised(observed, estimator._knows_noise)
    n_levels = tuple(len(each.levels) for each in schema.factors)
    observed = replace(observed, task=observed.task - first, n_levels=n_levels)
    with kernel_threads(estimator.n_jobs):
        data = RowData.read(observed, len(schema.tasks) - first, model.family, model.setting.fit_intercept)
        if isinstance(trees := model.terms[-1], Trees):  # they stay as they are
            data = beside_trees(data, trees, tree_margins(trees, data, first))
            model = step(replace(model, terms=model.terms[:-1]), data, observed.unseen)
            model = replace(model, terms=(*model.terms, trees))
        else:
            model = step(model, data, observed.unseen)
    if not np.isfinite(model.coefficients).all():
        raise ValueError(
            "The new coefficients overflowed: the rows hold values far larger than those seen in fit."
        )
    return Fitted(schema, model)


def _over_all_rows(moments: TargetMoments, model: Model, observed: Observations) -> TargetMoments:
    """A new column's rows may span less of X than the training rows did, or more. Its spread is divided by
    that which the old, standardised columns would show on those rows."""
    n_old, n_tasks = len(model.task_rows), len(moments.means)
    noise = model.residual_variance if model.noise is None else float(model.noise.variances[-1])
    variances = noise * (1 - 1 / np.maximum(moments.counts, 2))
    sample = model.coefficients[0, : n_old : 1 + (n_old - 1) // _SAMPLED_TASKS, :-1]
    for margins in (observed.features @ sample.T).T:
        margins = margins if observed.row is None else margins[observed.row]
        variances += TargetMoments.of(replace(observed, target=margins), n_tasks).spreads ** 2 / len(sample)
    is_new = (np.arange(n_tasks) >= n_old) & (variances > 0)
    return replace(moments, spreads=moments.spreads / np.sqrt(np.where(is_new, variances, 1.0)))

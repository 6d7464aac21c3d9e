"""The work behind task_groups, task_affinity and group_stability."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone
from sklearn.metrics.cluster import contingency_matrix
from sklearn.utils import check_random_state

from groupmtl._data import Dataset
from groupmtl._fitted import Trees
from groupmtl._groups.structure import ModelStructure
from groupmtl._input import Schema, listing
from groupmtl._input.raw import RawData
from groupmtl._nonlinear.tree_rows import beside_trees, tree_margins
from groupmtl._selection.validation import Validation
from groupmtl._support.parameters import check_count
from groupmtl._support.threads import kernel_threads, run_jobs
from groupmtl._support.typing import Floats, Ints

_LARGEST_AFFINITY = 10_000  # tasks: 800 MB
_RESAMPLES = 20  # a share then has a standard error of at most 0.11, for the cost of as many fits


def task_groups(structure: ModelStructure, n_tasks: int, n_groups: int | None) -> Ints:
    if n_groups is not None:
        check_count("n_groups", n_groups)
        if n_groups > n_tasks:
            raise ValueError(f"n_groups is {n_groups}, which is more than the {n_tasks} tasks.")
    return structure.groups(n_groups)


def task_affinity(structure: ModelStructure, n_tasks: int) -> Floats:
    if n_tasks > _LARGEST_AFFINITY:
        raise ValueError(
            f"task_affinity() would build a {n_tasks:,} × {n_tasks:,} matrix of "
            f"{8e-9 * n_tasks**2:.3g} GB, and its limit is {_LARGEST_AFFINITY:,} tasks. "
            "Use task_groups(), which needs none."
        )
    affinity = structure.affinity()
    affinity += affinity.T
    affinity /= 2
    return np.clip(affinity, 0, 1, out=affinity)


def group_stability(estimator: Any, given: RawData) -> Floats:
    schema, structure = estimator._schema, estimator._structure
    observed = schema.read(given.X, given.y, given.sample_weight, given.task, name=type(estimator).__name__)
    if len(observed.unseen):
        raise ValueError(f"Task {listing(observed.unseen)} was not seen in fit, so it has no group.")
    absent = np.bincount(observed.task, observed.weight, minlength=len(schema.tasks)) == 0
    if absent.any():
        raise ValueError(
            f"group_stability needs rows of every task, and task {listing(schema.tasks[absent])} "
            "has none. Pass the training data."
        )
    if structure.is_given:
        return np.ones(len(schema.tasks))
    labels = structure.groups(None)
    seeds = check_random_state(estimator.random_state).randint(2**31, size=_RESAMPLES)
    with kernel_threads(estimator.n_jobs):
        data = estimator._dataset(schema, observed)
        if isinstance(trees := estimator._model.terms[-1], Trees):
            data = beside_trees(data, trees, tree_margins(trees, data))
        refit, data = estimator._for_resamples(data)
        refit.set_params(verbose=0)
        calls = [(refit, data, schema, labels, int(seed)) for seed in seeds]
        return np.mean(run_jobs(_stays, calls, estimator.n_jobs), axis=0)


def _stays(model: Any, data: Dataset, schema: Schema, labels: Ints, seed: int) -> np.ndarray:
    """Whether each task keeps its group in one refit, groups being matched one to one.

    A resample has fewer distinct rows, and would often lack the evidence for the number of groups, so it is
    told that number. A single group is instead put to the test of staying single.
    """
    resample = data.resample(np.random.RandomState(seed))
    fitted = (
        clone(model).set_params(random_state=seed)._fit_data(resample, Validation(resample, 5, seed), schema)
    )
    again = model._structure_of(fitted).groups(labels.max() + 1 if labels.any() else None)
    match = np.full(labels.max() + 1, -1)
    ours, theirs = linear_sum_assignment(contingency_matrix(labels, again), maximize=True)
    match[ours] = theirs
    return match[labels] == again

"""task_groups, task_affinity and group_stability, for every estimator."""

from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone
from sklearn.metrics.cluster import contingency_matrix
from sklearn.utils import check_random_state

from groupmtl._data import Dataset
from groupmtl._fitted import FittedAttributes, Model
from groupmtl._groups.structure import ModelStructure
from groupmtl._input import Schema, listing
from groupmtl._selection.validation import Validation
from groupmtl._support.parameters import check_count
from groupmtl._support.threads import kernel_threads, run_jobs
from groupmtl._support.typing import Floats, Ints

if TYPE_CHECKING:
    from groupmtl._estimator.base import Estimator

_LARGEST_AFFINITY = 10_000  # tasks: 800 MB
_RESAMPLES = 20


class TaskGroups(FittedAttributes):
    # Whether a θ in the solution was learned from the data, rather than given by the user.
    _learns_theta: ClassVar[bool] = False

    def _structure_of(self, model: Model) -> ModelStructure:
        return ModelStructure(model, self._learns_theta)

    @property
    def _structure(self) -> ModelStructure:
        return self._structure_of(self._model)

    def _for_resamples(self) -> "Estimator":
        """The unfitted estimator that `group_stability` refits."""
        return clone(self).set_params(**self.best_params_)

    def task_groups(self, n_groups: int | None = None) -> Ints:
        """Each task's group, numbered from 0 in the order of `tasks_`.

        Groups may differ by the subspace that their coefficients span, or by their centre. With
        `n_groups=None` the number is found, and it is 1 where the tasks look like one cloud. A number is
        obeyed whether or not the data support it, except that identical tasks are never parted.
        """
        n_tasks = len(self.tasks_)
        if n_groups is not None:
            check_count("n_groups", n_groups)
            if n_groups > n_tasks:
                raise ValueError(f"n_groups is {n_groups}, which is more than the {n_tasks} tasks.")
        return self._structure.groups(n_groups)

    def task_affinity(self) -> Floats:
        """How alike every two tasks are: symmetric, (n_tasks, n_tasks), in [0, 1]. Up to 10,000 tasks."""
        n_tasks = len(self.tasks_)
        if n_tasks > _LARGEST_AFFINITY:
            raise ValueError(
                f"task_affinity() would build a {n_tasks:,} × {n_tasks:,} matrix of "
                f"{8e-9 * n_tasks**2:.3g} GB, and its limit is {_LARGEST_AFFINITY:,} tasks. "
                "Use task_groups(), which needs none."
            )
        affinity = self._structure.affinity()
        affinity += affinity.T
        affinity /= 2
        return np.clip(affinity, 0, 1, out=affinity)

    def group_stability(self, X: Any, y: Any, *, task: Any = None, sample_weight: Any = None) -> Floats:
        """Per task, the share of 20 bootstrap refits in which it stays in its group.

        Pass the training data. Rows are resampled within each task, and the refits keep `best_params_`.
        """
        model = cast("Estimator", self)
        observed = self._schema.read(X, y, sample_weight, task, name=type(self).__name__)
        if len(observed.unseen):
            raise ValueError(f"Task {listing(observed.unseen)} was not seen in fit, so it has no group.")
        absent = np.bincount(observed.task, observed.weight, minlength=len(self.tasks_)) == 0
        if absent.any():
            raise ValueError(
                f"group_stability needs rows of every task, and task {listing(self.tasks_[absent])} "
                "has none. Pass the training data."
            )
        structure = self._structure
        if structure.is_given:
            return np.ones(len(self.tasks_))
        labels = structure.groups(None)
        seeds = check_random_state(model.random_state).randint(2**31, size=_RESAMPLES)
        refit = self._for_resamples().set_params(verbose=0)
        with kernel_threads(model.n_jobs):
            data = model._dataset(self._schema, observed)
            calls = [(refit, data, self._schema, labels, int(seed)) for seed in seeds]
            return np.mean(run_jobs(_stays, calls, model.n_jobs), axis=0)


def _stays(model: "Estimator", data: Dataset, schema: Schema, labels: Ints, seed: int) -> np.ndarray:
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

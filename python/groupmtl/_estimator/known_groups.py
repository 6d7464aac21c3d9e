"""Convex penalties that act within the groups of tasks that the user names."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from groupmtl._estimator.penalized import Penalized
from groupmtl._fitted import Model
from groupmtl._input import Ids, Schema, listing
from groupmtl._input.columns import has_own_index, keyed_by_index, objects
from groupmtl._support.typing import Floats, Ints


def read_theta(groups: Any, tasks: np.ndarray) -> Floats:
    """`known_groups`, in any of its forms, as memberships of shape (n_tasks, n_groups)."""
    if groups is None:
        return np.ones((len(tasks), 1))
    groups = keyed_by_index(groups)
    if isinstance(groups, Mapping):
        places = Ids(objects(groups)).locate(tasks)
        if places.min() < 0:
            raise ValueError(f"known_groups gives no group for task {listing(tasks[places < 0])}.")
        labels = objects(groups.values())[places].tolist()
    else:
        given = np.asarray(groups)
        if given.ndim not in (1, 2) or len(given) != len(tasks):
            raise ValueError(
                f"known_groups must be a mapping from task to group, or have a label or a row of memberships "
                f"for each of the {len(tasks)} tasks, in the order of tasks_. Its shape is {given.shape}."
            )
        if given.ndim == 2:
            if (
                has_own_index(groups)
                and (Ids(objects(groups.index)).locate(tasks) != range(len(tasks))).any()
            ):
                raise ValueError("The index of known_groups must be the task ids, in the order of tasks_.")
            return _checked_memberships(given.astype(np.float64), tasks)
        labels = given.tolist()
    if unlabelled := [at for at, label in enumerate(labels) if label is None or label != label]:
        raise ValueError(f"known_groups has a missing group for task {listing(tasks[unlabelled])}.")
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    return np.eye(len(numbers)).take([numbers[label] for label in labels], axis=0)


def _checked_memberships(theta: Floats, tasks: np.ndarray) -> Floats:
    on_simplex = (theta >= -1e-9).all(axis=1) & (np.abs(theta.sum(axis=1) - 1) <= 1e-6)
    if not on_simplex.all():
        raise ValueError(
            "Each row of known_groups must lie on the simplex: non-negative, and summing to 1. "
            f"That of task {listing(tasks[~on_simplex])} does not."
        )
    return np.maximum(theta, 0.0)


class WithKnownGroups(Penalized):
    """A model declares the parameter `known_groups`, and puts "theta" and "gap" in its solutions' state."""

    known_groups: Any

    def _bound_to(self, schema: Schema) -> Penalized:
        worker = cast(WithKnownGroups, super()._bound_to(schema))
        worker.known_groups = read_theta(self.known_groups, schema.tasks)  # set_params takes 0.1 ms
        return worker

    def _given_groups(self, model: Model, ids: np.ndarray) -> Ints:
        given = keyed_by_index(self.known_groups)
        if not isinstance(given, Mapping):
            return super()._given_groups(model, ids)
        fitted = zip(self.tasks_, model.solutions[0].state["theta"].argmax(axis=1), strict=False)
        columns = {given[old]: at for old, at in fitted if old in given}
        return np.array([columns.get(given.get(new), -1) for new in ids])

    @property
    def duality_gap_(self) -> float:
        """float: The objective minus a feasible dual value, over the objective. It bounds the objective's
        relative error, with the learned shape held fixed. Student's loss is not convex, and has none."""
        if not self._model.family.is_convex:
            raise AttributeError(
                f"duality_gap_ needs a convex loss, and that of family={self._model.family.name!r} is not."
            )
        gaps = [solution.state["gap"] * solution.history[-1] for solution in self._model.solutions]
        return float(sum(gaps) / (self.objective_ or 1.0))

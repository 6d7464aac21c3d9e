"""The groupwise trace norm, BiGMTL's lower-level problem:

sum_t loss_t(w_t) + eps/2 |W|² + lam sum_l |W diag(theta_l)|_*
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from groupmtl._data.problem import Problem, Solution
from groupmtl._estimator.penalized import Penalized, Sharing
from groupmtl._estimator.predicting import Classifier, FamilyRegressor
from groupmtl._estimator.registry import public
from groupmtl._fitted import Model
from groupmtl._input import Ids, Schema, listing
from groupmtl._input.columns import has_own_index, keyed_by_index, objects
from groupmtl._selection.scales import Scales
from groupmtl._selection.search import Ladder
from groupmtl._support.native import core
from groupmtl._support.parameters import Params, Strength, check_number
from groupmtl._support.typing import Floats, Ints

# The gap that is enough to compare strengths.
_SEARCH_GAP = 1e-4


def solve_trace_norm(
    problem: Problem,
    theta: Floats,
    lam: float,
    eps: float,
    start: Floats | None,
    tol: float,
    max_iter: int,
    final: bool = True,
) -> Solution:
    """Only a final fit is certified; the others stop on an estimate of the gap."""
    point = problem.zeros() if start is None else problem.admit(start)
    tol = tol if final else max(tol, _SEARCH_GAP)
    solved, gap, steps = core.solve_trace_norm(problem.native, point, theta, lam, eps, tol, max_iter, final)
    return Solution(*solved, steps, {"theta": theta, "gap": np.array(gap)})


def trace_norm_ladder(scales: Scales) -> Ladder:
    """Downwards from the strength that holds W at zero."""
    # A weak penalty lets the mean of every zero count sink toward 0, which takes thousands of steps.
    costly_from = 9 if scales.problems[0].family.has_counts else None
    return Ladder(scales.largest_pull * np.geomspace(1, 1e-4, 21), start=6, costly_from=costly_from)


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
    if unlabelled := [
        task for task, label in zip(tasks, labels, strict=True) if label is None or label != label
    ]:
        raise ValueError(f"known_groups has a missing group for task {listing(unlabelled)}.")
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    return np.equal.outer([numbers[label] for label in labels], np.arange(len(numbers))).astype(np.float64)


def _checked_memberships(theta: Floats, tasks: np.ndarray) -> Floats:
    on_simplex = (theta >= -1e-9).all(axis=1) & (np.abs(theta.sum(axis=1) - 1) <= 1e-6)
    if not on_simplex.all():
        raise ValueError(
            "Each row of known_groups must lie on the simplex: non-negative, and summing to 1. "
            f"That of task {listing(tasks[~on_simplex])} does not."
        )
    return np.maximum(theta, 0.0)


@dataclass(kw_only=True, repr=False, eq=False)
class GroupTraceNorm(Sharing):
    """A trace norm for each known group.

    Parameters
    ----------
    lam : float, sequence of floats or "auto"
        The strength of the trace norms.
    eps : float
        A small ridge. It must be positive, because the duality gap rests on it.
    known_groups : mapping, array of shape (n_tasks,) or (n_tasks, n_groups), or None
        Each task's group by its id, or labels or memberships in the order of `tasks_`. None is one group.
    tol : float
        The relative duality gap to reach.
    """

    lam: Strength = "auto"
    eps: float = 1e-3
    known_groups: Any = None
    tol: float = 1e-6

    _name = "GroupTraceNorm"

    @property
    def _is_isotropic(self) -> bool:
        return True

    @property
    def _strengths(self) -> tuple[str, ...]:
        return ("lam",)

    def _check_params(self) -> None:
        super()._check_params()
        check_number("eps", self.eps, positive=True)

    def _bound_to(self, schema: Schema) -> Penalized:
        return super()._bound_to(schema).set_params(known_groups=read_theta(self.known_groups, schema.tasks))

    def _ladder(self, name: str, scales: Scales, earlier: Params) -> Ladder:
        return trace_norm_ladder(scales)

    def _solve(self, problem: Problem, params: Params, start: Solution | None, final: bool) -> Solution:
        point = None if start is None else start.point
        return solve_trace_norm(
            problem, self.known_groups, params["lam"], self.eps, point, self.tol, self.max_iter, final
        )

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


@public
@dataclass(kw_only=True, repr=False, eq=False)
class GroupTraceNormRegressor(FamilyRegressor, GroupTraceNorm):
    """Least squares with a trace norm on the coefficients of each known group of tasks."""


@public
class GroupTraceNormClassifier(Classifier, GroupTraceNorm):
    """The logistic loss; otherwise as `GroupTraceNormRegressor`."""

"""The groupwise trace norm, BiGMTL's lower-level problem:

sum_t loss_t(w_t) + eps/2 |W|² + lam sum_l |W diag(theta_l)|_*
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from groupmtl._data.problem import Problem, Solution
from groupmtl._estimator.known_groups import WithKnownGroups
from groupmtl._estimator.penalized import Sharing
from groupmtl._estimator.predicting import Classifier, FamilyRegressor
from groupmtl._estimator.registry import public
from groupmtl._selection.scales import Scales
from groupmtl._selection.search import Ladder
from groupmtl._support.native import core
from groupmtl._support.parameters import Params, Strength, check_number
from groupmtl._support.typing import Floats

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


@dataclass(kw_only=True, repr=False, eq=False)
class GroupTraceNorm(Sharing, WithKnownGroups):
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

    def _ladder(self, name: str, scales: Scales, earlier: Params) -> Ladder:
        return trace_norm_ladder(scales)

    def _solve(self, problem: Problem, params: Params, start: Solution | None, final: bool) -> Solution:
        point = None if start is None else start.point
        return solve_trace_norm(
            problem, self.known_groups, params["lam"], self.eps, point, self.tol, self.max_iter, final
        )


@public
@dataclass(kw_only=True, repr=False, eq=False)
class GroupTraceNormRegressor(FamilyRegressor, GroupTraceNorm):
    """Least squares with a trace norm on the coefficients of each known group of tasks."""


@public
class GroupTraceNormClassifier(Classifier, GroupTraceNorm):
    """The logistic loss; otherwise as `GroupTraceNormRegressor`."""

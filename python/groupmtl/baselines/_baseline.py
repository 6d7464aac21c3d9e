"""What the comparison methods share: starts, stopping, and the sizes that their ranges are built on."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from groupmtl._data.problem import Problem, Solution
from groupmtl._estimator.penalized import Sharing
from groupmtl._selection.scales import Scales, ridge_fit
from groupmtl._selection.search import Ladder
from groupmtl._solvers.ridge import solve_ridge
from groupmtl._support.parameters import Params, check_strength, is_auto
from groupmtl._support.typing import Floats
from groupmtl.baselines._objective import Objective, Proximal

# A fit that is only compared stops here, converged or not.
_SEARCH_STEPS = 100
# Searched ranks, as shares of the largest possible one, or of this many directions if that is less.
_RANK_SHARES, _MOST_DIRECTIONS = np.array([0.05, 0.12, 0.22, 0.35, 0.5, 0.7, 1.0]), 50


@dataclass(kw_only=True, repr=False, eq=False)
class Baseline(Sharing):
    """A comparison method.

    Parameters
    ----------
    tol : float
        The solver stops when the decrease of a step, or for a penalty without a gradient its estimate of
        what is left to gain, is at most about this share of the objective.
    """

    tol: float = 1e-6

    # The searched parameters, in the order of `_strengths`, those among them that are whole numbers, and
    # those that may be zero.
    _searched: ClassVar[tuple[str, ...]]
    _counts: ClassVar[tuple[str, ...]] = ()
    _may_vanish: ClassVar[tuple[str, ...]] = ()

    @property
    def _strengths(self) -> tuple[str, ...]:
        return self._searched

    @abstractmethod
    def _objective(
        self, problem: Problem, params: Params, point: Floats, state: dict[str, Floats]
    ) -> Objective | Proximal:
        """At its start: an earlier solution's point and state, or single-task fits and no state."""

    def _check_params(self) -> None:
        # Before the shared checks, whose weaker demand would mislead.
        for name in self._searched:
            value = getattr(self, name)
            check_strength(name, value, positive=name not in self._may_vanish)
            if name in self._counts and not is_auto(value) and np.mod(value, 1).any():
                raise ValueError(
                    f"{name} must be a whole number, a sequence of them, or 'auto', not {value!r}."
                )
        super()._check_params()

    def _solve(self, problem: Problem, params: Params, start: Solution | None, final: bool) -> Solution:
        max_iter = self.max_iter if final else min(self.max_iter, _SEARCH_STEPS)
        if not problem.n_features:  # there are no slopes to penalise, so all the methods are one
            return solve_ridge(problem, 1.0, None, self._tolerance(final), max_iter)
        if start is None or any(start.state[name] != params[name] for name in self._counts):
            point, state = ridge_fit(problem, neutral_ridge(problem)), {}
        else:
            point, state = problem.admit(start.point), start.state
        solution = self._objective(problem, params, point, state).solve(self._tolerance(final), max_iter)
        solution.state.update({name: np.array(params[name]) for name in self._counts})
        return solution


def neutral_ridge(problem: Problem) -> float:
    """A ridge that is neither strong nor weak beside the loss. It needs no validation, so a fit at given
    strengths starts where a searched one does."""
    return 0.2 * float(problem.hessian_diagonals(problem.zeros())[:, :-1].mean()) or 1.0


class Pilot(NamedTuple):
    """The plain ridge that validates best. Ranges are centred where a method shrinks about as much."""

    ridge: float
    singular_value: float  # the root mean square of W's
    task_norm: float  # the root mean square of |w_t|
    n_tasks: int
    side: int  # the largest rank that W can have

    @classmethod
    def of(cls, scales: Scales) -> "Pilot":
        first = scales.problems[0]
        side = max(min(first.n_tasks, first.n_features), 1)
        norm = float(np.linalg.norm(scales.spectrum(scales.ridge)[0])) / len(scales.problems) ** 0.5
        return cls(scales.ridge, norm / side**0.5, norm / first.n_tasks**0.5, first.n_tasks, side)

    def ranks(self) -> Ladder:
        ranks = np.unique(np.ceil(_RANK_SHARES * min(self.side, _MOST_DIRECTIONS)).astype(int))
        return Ladder(ranks, start=len(ranks) // 2)


def path(centre: float, first: float, last: float) -> Ladder:
    """Multiples of `centre`, about a factor of two apart."""
    steps = 1 + 2 * round(abs(np.log(last / first)) / np.log(4))
    return Ladder(centre * np.geomspace(first, last, steps), start=steps // 2)

"""A data set's problems with their solutions, and the alternation that learns a family's shape.

The shape is first read off the targets about their centre, so all their spread counts as noise. Solving and
refitting it then narrow the noise step by step, which is also what leads a loss that is not convex past its
poor local minima. Each fold learns its own shape; `Family.loss_scale` keeps the strengths' meaning.
"""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from groupmtl._data import Dataset, RowData
from groupmtl._data.errors import Errors
from groupmtl._data.problem import Problem, Setting, Solution
from groupmtl._families import Family
from groupmtl._support.numerics import group_medians
from groupmtl._support.typing import Floats

# A shape has settled when refitting it changes the rows' losses by less than a share: this one in a fit
# that is only compared, and at least this one, which its own search can resolve, in any other.
ROUGH_SHAPE, _FINEST_SHAPE = 0.03, 1e-6
_MOST_ROUNDS = 100
# A solver that stops at its limit gets this many rounds, which take the shape most of the way.
_UNSOLVED_ROUNDS = 3
# With fewer rows, a task's median may itself be wild.
_FEWEST_ROWS = 3


@dataclass(frozen=True)
class Fit:
    data: Dataset  # its family has the shape of the problems
    setting: Setting
    whole: Dataset | None  # as in Dataset.problems
    problems: list[Problem]
    solutions: list[Solution]  # none at first

    @classmethod
    def start(cls, data: Dataset, setting: Setting, whole: Dataset | None = None) -> "Fit":
        data = data.with_family(rough_family(data))
        return cls(data, setting, whole, data.problems(setting, whole), [])

    def at(self, family: Family) -> "Fit":
        if family == self.data.family:
            return self
        data = self.data.with_family(family)
        return replace(self, data=data, problems=data.problems(self.setting, self.whole))

    def solved_once(self, solve: Callable[[Problem, Solution | None], Solution]) -> "Fit":
        """At the shape that it has. Each problem starts from its last solution."""
        starts: Sequence[Solution | None] = self.solutions or [None for _ in self.problems]
        return replace(self, solutions=[solve(*pair) for pair in zip(self.problems, starts, strict=True)])

    def solved(self, solve: Callable[[Problem, Solution | None], Solution], shape_tol: float) -> "Fit":
        """With the shape that fits the solution. The history is the last solve's, and `n_iter` counts all.

        The shape also sets the loss's scale, so the two steps descend no common objective, and may swing.
        Whenever the next shape is nearer to the last than to the present one, the stride is halved.
        """
        fit = self.at(self.data.family.steadied()).solved_once(solve)
        if not self.data.family.shape:
            return fit
        steps, stride, earlier = fit.solutions[0].n_iter, 1.0, fit.data.family
        for done in range(1, _MOST_ROUNDS + 1):
            data, errors = fit.data, fit._errors()
            learned = data.family.fitted_to(*errors)
            best = learned.steadied()
            change, back = _distances(errors, best, [data.family, earlier])
            stride /= 2 if back < change else 1
            settled = bool(stride * change <= max(shape_tol, _FINEST_SHAPE))
            if settled or (done >= _UNSOLVED_ROUNDS and not fit.solutions[0].converged):
                break
            earlier, fit = data.family, fit.at(_between(data.family, best, stride)).solved_once(solve)
            steps += fit.solutions[0].n_iter
        if learned != best:
            fit = fit.at(learned).solved_once(solve)
            steps += fit.solutions[0].n_iter
        (last,) = fit.solutions
        return replace(fit, solutions=[replace(last, converged=last.converged and settled, n_iter=steps)])

    def _errors(self) -> Errors:
        (problem,), (solution,) = self.problems, self.solutions
        coefficients = problem.space.to_user_units(solution.point + solution.point[-1])
        return self.data.errors(coefficients[None])


def _distances(errors: Errors, family: Family, others: list[Family]) -> Floats:
    """By what share of their size the rows' losses differ under each other shape."""
    losses = np.array([each.native().losses(errors.margins, errors.target) for each in [family, *others]])
    gaps, sizes = (
        np.average(each, axis=1, weights=errors.weight)
        for each in (np.abs(losses[1:] - losses[0]), np.maximum(losses[1:], losses[0]))
    )
    return gaps / np.where(sizes > 0, sizes, 1.0)


def _between(old: Family, new: Family, share: float) -> Family:
    return type(old)(*(a ** (1 - share) * b**share for a, b in zip(astuple(old), astuple(new), strict=True)))


def rough_family(data: Dataset) -> Family:
    """The shape that suits the targets at the zero point, and that gives up no whole task as wild."""
    if not data.family.shape:
        return data.family
    family = data.family.fitted_to(*data.errors(None))
    if family.is_convex:
        return family
    assert isinstance(data, RowData)
    return family.widened(float(np.abs(task_medians(data)).max()))


def safe_intercept_penalty(data: Dataset) -> float:
    """The most rows' worth that shrinks no task's intercept by more than its standard error.

    Beyond it, a loss whose pull fades would take all the rows of a distant task for wild ones.
    """
    if data.family.is_convex:
        return np.inf
    assert isinstance(data, RowData)
    medians = task_medians(data)
    noise = data.family.fitted_to(data.target, medians[data.task], data.weight).loss_scale ** 0.5
    far = medians != 0
    return float((np.sqrt(data.task_rows[far]) * noise / np.abs(medians[far])).min(initial=np.inf))


def task_medians(data: RowData) -> Floats:
    """Zero for a task with too few rows."""
    weights = np.ones(len(data.target)) if data.weight is None else data.weight
    medians = group_medians(data.target, weights, data.task, data.n_tasks)
    return np.where(data.task_rows >= _FEWEST_ROWS, medians, 0.0)

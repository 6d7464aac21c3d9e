"""Objectives written in NumPy, for the core's losses, L-BFGS and per-task preconditioner.

Here W is as a point holds it, tasks × features: the transpose of the papers' W.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from groupmtl._data.problem import Problem, Solution
from groupmtl._support.native import core
from groupmtl._support.typing import Floats

Evaluation = tuple[float, list[Floats]]
# Task t's block is ridge[t] I + sum_l mix[l, t] shapes[l]; see cpp/penalties/penalty.hpp.
Metric = tuple[Floats, list[Floats], Floats]

# What a step's NumPy calls cost, in flops, for the schedule on which the preconditioner is renewed.
_CALL_COST = 5e5


def squared_norm(array: Floats) -> float:
    return float(np.vdot(array, array))


def ridge_metric(ridge: Floats) -> Metric:
    return ridge, [], np.empty((0, len(ridge)))


def floored(curvatures: Floats) -> Floats:
    """Safe to divide by."""
    return np.maximum(curvatures, 1e-10 * curvatures.max() or 1.0)


class Proximal:
    """The problem plus a penalty on W that has a prox in the core, whose driver does the whole solve."""

    def __init__(
        self, driver: Callable[..., Any], problem: Problem, point: Floats, *strengths: float
    ) -> None:
        self._driver = partial(driver, problem.native, point, *strengths)

    def solve(self, tol: float, max_iter: int) -> Solution:
        (point, history, converged), _, steps = self._driver(tol, max_iter)
        return Solution(point, history, converged, steps)


class Objective(ABC):
    """A smooth function of several arrays, whose current values are `parts`."""

    def __init__(self, problem: Problem, *parts: Floats) -> None:
        self.problem, self.parts = problem, list(parts)
        ends = np.cumsum([part.size for part in parts]).tolist()
        self._layout = [
            (slice(end - part.size, end), part.shape) for end, part in zip(ends, parts, strict=True)
        ]

    @abstractmethod
    def evaluate(self, parts: list[Floats]) -> Evaluation:
        """The value, and the gradient for each part."""

    @abstractmethod
    def prepare(self, parts: list[Floats]) -> bool:
        """Called before each step, where `evaluate` last was. Says whether the preconditioner has the right
        size as well as the right shape."""

    @abstractmethod
    def precondition(self, gradients: list[Floats]) -> list[Floats]: ...

    @abstractmethod
    def result(self) -> tuple[Floats, dict[str, Floats]]:
        """The point and the state of a solution, once `evaluate` has been at `parts`."""

    def solve(self, tol: float, max_iter: int) -> Solution:
        history, converged = self.descend(tol, max_iter)
        point, state = self.result()
        return Solution.of((point, np.array(history), converged), **state)

    def descend(self, tol: float, max_iter: int) -> tuple[list[float], bool]:
        def evaluate(x: Floats) -> tuple[float, Floats]:
            value, gradients = self.evaluate(self._split(x))
            return value, _joined(gradients)

        x, history, converged = core.minimize(
            _joined(self.parts),
            evaluate,
            lambda x: self.prepare(self._split(x)),
            lambda gradient: _joined(self.precondition(self._split(gradient))),
            tol,
            max_iter,
        )
        self.parts = self._split(x)
        return history, converged

    def _split(self, x: Floats) -> list[Floats]:
        return [x[span].reshape(shape) for span, shape in self._layout]


def _joined(parts: Sequence[Floats]) -> Floats:
    return np.concatenate(parts, axis=None)


class PointObjective(Objective):
    """The problem plus a penalty. The first part is a point; any others are the penalty's own."""

    def __init__(self, problem: Problem, *parts: Floats) -> None:
        super().__init__(problem, *parts)
        side, length = sorted((problem.n_tasks, problem.n_features))
        self._blocks = core.TaskPreconditioner(problem.native, _CALL_COST + side**2 * (4 * length + 600))

    @abstractmethod
    def penalty(self, W: Floats, own: list[Floats]) -> Evaluation:
        """The gradient for W comes first."""

    @abstractmethod
    def metric(self, shaped: bool) -> Metric:
        """Where `penalty` last was. Unless `shaped`, a ridge alone. Also renews `precondition_own`."""

    def precondition_own(self, gradients: list[Floats]) -> list[Floats]:
        return gradients

    def loss(self, point: Floats) -> tuple[float, Floats]:
        return self.problem.evaluate(point)[:2]

    def evaluate(self, parts: list[Floats]) -> Evaluation:
        loss, gradient = self.loss(parts[0])
        value, gradients = self.penalty(parts[0][:-1, :-1], parts[1:])
        gradient[:-1, :-1] += gradients[0]
        return loss + value, [gradient, *gradients[1:]]

    def prepare(self, parts: list[Floats]) -> bool:
        return self._blocks.prepare(parts[0], self.metric) and len(parts) == 1

    def precondition(self, gradients: list[Floats]) -> list[Floats]:
        return [self._blocks.solve(gradients[0]), *self.precondition_own(gradients[1:])]

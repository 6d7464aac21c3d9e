"""Objectives of W = S @ B: a basis B, components × features, and each task's code S, tasks × components."""

from abc import abstractmethod

import numpy as np

from groupmtl._data.problem import Problem
from groupmtl._support.typing import Floats
from groupmtl.baselines._objective import Evaluation, Objective, floored, squared_norm

# Steps between renewals of the preconditioner, and of the Hessians within it where they change.
_RENEWAL, _HESSIAN_RENEWAL = 8, 64


class FactoredObjective(Objective):
    """The problem + ridge/2 |B|² + a penalty on S. The parts are B, S, the offsets and the shared row.

    Minimising over B and S together takes tens of steps where alternating takes hundreds of sweeps. The
    preconditioner is exact in each task's code and offset. For B and the shared mean, which is one more
    component with the code 1, it takes all tasks' Hessians for multiples of their mean: a Kronecker product.
    """

    def __init__(self, problem: Problem, point: Floats, basis: Floats, codes: Floats, ridge: float) -> None:
        super().__init__(problem, basis, codes, point[:-1, -1], point[-1])
        self._ridge, self._steps = ridge, 0

    @abstractmethod
    def code_penalty(self, codes: Floats) -> tuple[float, Floats]: ...

    @abstractmethod
    def code_curvatures(self) -> Floats | float:
        """Of the penalty where it last was, along each entry of S."""

    def point(self, parts: list[Floats]) -> Floats:
        basis, codes, offsets, shared = parts
        point = self.problem.zeros()
        point[:-1, :-1], point[:-1, -1], point[-1] = codes @ basis, offsets, shared
        return point

    def smooth_value(self, point: Floats) -> float:
        return self.problem.evaluate(point)[0] + self._ridge / 2 * squared_norm(self.parts[0])

    def evaluate(self, parts: list[Floats]) -> Evaluation:
        basis, codes = parts[:2]
        loss, gradient, _ = self.problem.evaluate(self.point(parts))
        penalty, for_codes = self.code_penalty(codes)
        for_W = gradient[:-1, :-1]
        gradients = [codes.T @ for_W + self._ridge * basis, for_W @ basis.T + for_codes]
        value = loss + penalty + self._ridge / 2 * squared_norm(basis)
        return value, [*gradients, gradient[:-1, -1], gradient[-1]]

    def prepare(self, parts: list[Floats]) -> bool:
        if self._steps == 0 or (not self.problem.family.is_quadratic and self._steps % _HESSIAN_RENEWAL == 0):
            self._hessians = self.problem.task_hessians(self.point(parts))
            sizes = np.einsum("tjj->t", self._hessians[:, :-1, :-1])
            self._sizes = sizes / (sizes.mean() or 1.0)
            self._bends, self._axes = np.linalg.eigh(self._hessians.mean(axis=0)[:-1, :-1])
        if self._steps % _RENEWAL == 0:
            self._renew(parts[0], parts[1])
        self._steps += 1
        return False

    def _renew(self, basis: Floats, codes: Floats) -> None:
        problem, k = self.problem, len(basis)
        diagonal = np.arange(k + 1)
        lift = np.pad(basis, (0, 1))
        lift[-1, -1] = 1
        blocks = lift @ (self._hessians @ lift.T)
        blocks[:, diagonal[:-1], diagonal[:-1]] += self.code_curvatures()
        blocks[:, -1, -1] += problem.offset_ridge
        self._for_tasks = _inverses(blocks)

        extended = np.column_stack([codes, np.full(len(codes), problem.shared[:-1].max())])
        blocks = np.maximum(self._bends, 0)[:, None, None] * ((extended.T * self._sizes) @ extended)
        blocks[:, diagonal[:-1], diagonal[:-1]] += self._ridge
        blocks[:, -1, -1] += problem.shared_ridge[:-1] @ self._axes**2
        self._for_axes = _inverses(blocks)
        self._for_intercept = problem.shared[-1] / (
            self._hessians[:, -1, -1].sum() + problem.shared_ridge[-1] or 1.0
        )

    def precondition(self, gradients: list[Floats]) -> list[Floats]:
        for_basis, for_codes, for_offsets, for_shared = gradients
        by_task = (self._for_tasks @ np.column_stack([for_codes, for_offsets])[..., None])[..., 0]
        by_axis = self._axes.T @ np.vstack([for_basis, for_shared[:-1]]).T
        by_component = (self._axes @ (self._for_axes @ by_axis[..., None])[..., 0]).T
        shared = np.append(by_component[-1] * self.problem.shared[:-1], self._for_intercept * for_shared[-1])
        return [by_component[:-1], by_task[:, :-1], by_task[:, -1], shared]


def _inverses(blocks: Floats) -> Floats:
    """Of positive semidefinite matrices, damped a little."""
    diagonal = np.arange(blocks.shape[-1])
    entries = blocks[:, diagonal, diagonal]
    blocks[:, diagonal, diagonal] = np.where(entries > 0, entries * (1 + 1e-8), floored(entries))
    return np.asarray(np.linalg.inv(blocks), dtype=np.float64)

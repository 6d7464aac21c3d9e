"""The joint lasso along a path of strengths, and its relaxed second fit. cpp/lasso has the solver."""

from dataclasses import dataclass, replace

import numpy as np

from groupmtl._data.problem import Problem, Solution
from groupmtl._support.native import core
from groupmtl._support.typing import Floats

_EVEN = np.empty(0)  # no weights on the penalty
_SILENCING = 1e150  # beyond any gradient whose square is finite
# A gradient under this share of the largest that the loss allows is rounding, as a constant target leaves.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Strengths:
    lam: float
    l1_ratio: float = 1.0
    own_ratio: float = 0.0
    relax: float = 0.0

    @property
    def sparse(self) -> float:
        return self.lam * self.l1_ratio

    def with_norms_times(self, factor: float) -> "Strengths":
        """The ridge stays as it is."""
        lam = self.lam + (factor - 1) * self.sparse
        return replace(self, lam=lam, l1_ratio=min(factor * self.sparse / lam, 1.0)) if lam else self

    @property
    def parts(self) -> tuple[float, float, float]:
        """The joint norm's, the l1 norm's and the ridge's."""
        return self.sparse * (1 - self.own_ratio), self.sparse * self.own_ratio, self.lam - self.sparse


class LassoPath:
    """Each solve starts from the last one's point, gradient and columns. `theta` has one 1 in each row."""

    def __init__(self, problem: Problem, theta: Floats, start: Floats | None = None) -> None:
        self.problem, self._theta, self._groups = problem, theta, theta.argmax(axis=1)
        self._plain = core.SparsePath(
            problem.native, problem.zeros() if start is None else problem.admit(start)
        )
        self._relaxed: core.SparsePath | None = None

    def solve(self, strengths: Strengths, tol: float, max_iter: int, weights: Floats = _EVEN) -> Solution:
        """`weights`, on the penalty, are for a relaxed fit whose first fit was made elsewhere."""
        parts = strengths.parts
        (point, history, converged), gap, sweeps = self._plain.solve(
            self._groups, *parts, weights, tol, max_iter
        )
        if strengths.relax and strengths.sparse and point[:-1, :-1].any():
            self._relaxed = self._relaxed or self._plain.copy()
            weights = self.weights(point, strengths)
            (point, history, also), gap, more = self._relaxed.solve(
                self._groups, *parts, weights, tol, max_iter
            )
            converged, sweeps = converged and also, sweeps + more
        return Solution(
            point, history, converged, max(sweeps, 1), {"theta": self._theta, "gap": np.array(gap)}
        )

    def weights(self, point: Floats, strengths: Strengths) -> Floats:
        """(n_features, n_groups): 1 / (1 + relax · size), the tangent of a logarithmic penalty at the first
        fit. A group's size is the length of its slopes, over what the penalty takes off that length."""
        counts = self._theta.sum(axis=0)
        lengths = np.sqrt(np.square(point[:-1, :-1]).T @ self._theta)
        shrinkage = strengths.sparse * np.sqrt(counts / counts.sum())
        curvatures = self._plain.curvatures().T @ (self._theta / counts)  # a mean task's
        return 1 / (1 + strengths.relax * lengths * curvatures / shrinkage)


def null_gradient(problem: Problem) -> Floats:
    """(n_tasks, n_features), with all that the penalty spares fitted, and the deviations at zero."""
    zeros, one_group = problem.zeros(), np.ones((problem.n_tasks, 1))

    def solve(local: Problem, _: Solution | None) -> Solution:
        return LassoPath(local, one_group).solve(Strengths(_SILENCING), 1e-8, 1000)

    point = problem.minimised(solve, None, 1e-3).point
    gradient = problem.evaluate(point)[1][:-1, :-1]
    largest = np.sqrt(2 * problem.evaluate(zeros)[0]) * np.sqrt(problem.hessian_diagonals(zeros)[:, :-1])
    return np.where(np.abs(gradient) > _ROUNDING * largest, gradient, 0.0)


def silencing_strength(gradient: Floats, theta: Floats, own_ratio: float) -> float:
    """The least strength of the two norms that selects nothing, to a millionth and from above."""
    n_tasks, counts = len(theta), theta.sum(axis=0)
    sizes, roots = np.abs(gradient).T, np.sqrt(counts / n_tasks)
    # The dual ball lies within the round one, and holds the cube that fits in that.
    low = float((np.sqrt(np.square(sizes) @ theta) / roots).max(initial=0.0))
    high = float(sizes.max(initial=0.0) * np.sqrt(n_tasks)) if own_ratio else low
    sizes = sizes[sizes.max(axis=1) * np.sqrt(n_tasks) >= low]
    while high > low * (1 + 1e-6):
        middle = (low + high) / 2
        beyond = np.maximum(sizes - middle * own_ratio / np.sqrt(n_tasks), 0)
        holds = (np.sqrt(np.square(beyond) @ theta) <= middle * (1 - own_ratio) * roots).all()
        low, high = (low, middle) if holds else (middle, high)
    return high * (1 + 1e-6)

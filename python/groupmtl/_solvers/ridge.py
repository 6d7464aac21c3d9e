"""A plain ridge on W: a model in itself, the start of others, and the pilot of their searches."""

from groupmtl._data.problem import Problem, Solution
from groupmtl._support.native import core


def solve_ridge(
    problem: Problem, strength: float, start: Solution | None, tol: float, max_iter: int
) -> Solution:
    def solve(local: Problem, last: Solution | None) -> Solution:
        point = local.zeros() if last is None else local.admit(last.point)
        return Solution.of(core.solve_ridge(local.native, point, strength, tol, max_iter))

    return problem.minimised(solve, start, 3 * tol**0.5)

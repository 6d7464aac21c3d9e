"""A plain ridge on W: a model in itself, the start of others, and the pilot of their searches."""

from groupmtl._data.problem import Problem, Solution
from groupmtl._support.native import core


def solve_ridge(
    problem: Problem, strength: float, start: Solution | None, tol: float, max_iter: int
) -> Solution:
    point = problem.zeros() if start is None else problem.admit(start.point)
    return Solution.of(core.solve_ridge(problem.native, point, strength, tol, max_iter))

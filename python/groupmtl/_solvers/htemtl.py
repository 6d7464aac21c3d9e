"""Three solvers for HTEMTL's objective, (12) in the paper, and the layers that each leaves behind.

A solution's point holds the last layer's W. Its state has "first", the point that holds W_1, where that
differs; for layer k either factors "A{k}" to "D{k}", with Z = AB' and L = CD', or dense "Z{k}" and "L{k}";
and "task_factor", an F for which FF' is the last Z up to scale.
"""

from dataclasses import dataclass, replace

import numpy as np

from groupmtl._data.problem import Problem, Solution
from groupmtl._support.native import core
from groupmtl._support.typing import Floats

# The single-task start only has to choose the basin. One layer has few of those, and needs less still.
START_TOL, _ONE_LAYER_START_TOL = 1e-2, 0.1
# A block need not be solved to the end, since the next sweep comes back to it.
_BLOCK_STEPS = 50
# By this factor the penalty's curvatures may change from one strength to the next, under one preconditioner.
_MOST_CHANGE = 4.0
_NO_L = np.empty((0, 0))


@dataclass(frozen=True)
class Objective:
    lams: Floats  # per layer
    gammas: Floats
    beta: float
    hidden_tasks: bool

    @property
    def strengths(self) -> tuple[Floats, Floats, float]:
        return self.lams, self.gammas, self.beta


def _single_task_start(
    problem: Problem, objective: Objective, max_iter: int, tol: float = START_TOL
) -> Floats:
    return core.solve_ridge(problem.native, problem.zeros(), objective.beta, tol, max_iter)[0]


def closed_form_factors(W: Floats, lam: float, gamma: float, hidden_tasks: bool) -> list[Floats]:
    """(A, B, C, D) of the best Z and L. Any split of the work between them is optimal; this one is even."""
    left, _, right, shares = core.expressed_directions(W, lam, gamma)
    roots = np.sqrt(shares / 2 if hidden_tasks else shares)
    for_Z, for_L = right * roots, left * roots if hidden_tasks else left[:, :0]
    return [for_Z, for_Z, for_L, for_L]


def _factor_state(
    point: Floats, objective: Objective, inner: list[list[Floats]], final: bool
) -> dict[str, Floats]:
    layers, state = list(inner), {}
    if final:
        layers.append(
            closed_form_factors(
                point[:-1, :-1].T, objective.lams[-1], objective.gammas[-1], objective.hidden_tasks
            )
        )
        state["task_factor"] = layers[-1][0]
    for k, factors in enumerate(layers):
        state |= {f"{name}{k}": factor for name, factor in zip("ABCD", factors, strict=True)}
    return state


def _path_to(problem: Problem, lam: float, gamma: float, beta: float) -> core.SelfExpressionPath:
    """The last solve's, if its preconditioner still serves. The penalty's curvatures lie between beta and
    beta + lam, and change no faster than gamma²."""
    path, last = problem.kept.pop((lam, beta), (None, gamma))
    is_near = max(gamma / last, last / gamma) <= _MOST_CHANGE**0.5 or beta + lam <= _MOST_CHANGE * beta
    if path is None or not is_near:
        path = core.SelfExpressionPath(problem.native, lam, beta)
    problem.kept[lam, beta] = path, gamma
    return path


def solve_spectral(
    problem: Problem, objective: Objective, start: Solution | None, tol: float, max_iter: int, final: bool
) -> Solution:
    """One layer, with Z and L minimised out in closed form."""
    lam, gamma = objective.lams[0], objective.gammas[0]
    end, ended_at = problem.kept.get(("end", lam, objective.beta), (None, np.inf))
    if start is not None and start is end and gamma >= ended_at and not final:
        return start
    if start is None:
        point = _single_task_start(problem, objective, max_iter, _ONE_LAYER_START_TOL)
    else:
        point = problem.admit(start.point)
    if lam == 0 or gamma == 0:
        # What is left is a ridge, for which more digits cost one more Newton step.
        solved = core.solve_ridge(problem.native, point, objective.beta, tol**2, max_iter)
    elif final:
        solved = core.solve_self_expression(problem.native, point, lam, gamma, objective.beta, tol, max_iter)
    else:
        solved = _path_to(problem, lam, gamma, objective.beta).solve(point, gamma, tol, max_iter)
    solution = Solution.of(solved, **_factor_state(solved[0], objective, [], final))
    # Once no direction is expressed, a larger gamma changes nothing. Only a solve that hardly moved is asked.
    is_idle = not final and solution.converged and solution.n_iter == 1 and lam * gamma > 0
    if is_idle and not len(core.expressed_directions(solution.point[:-1, :-1].T, lam, gamma)[1]):
        problem.kept["end", lam, objective.beta] = solution, gamma
    return solution


def solve_factored(
    problem: Problem, objective: Objective, start: Solution | None, tol: float, max_iter: int, final: bool
) -> Solution:
    """Several layers: the inner ones factored, the last in closed form."""
    n_inner = len(objective.lams) - 1

    def descend(first: Floats, inner: list[list[Floats]], steps: int) -> Solution:
        solved, model = core.solve_factored(problem.native, first, inner, *objective.strengths, tol, steps)
        return Solution.of(solved, first=model[0], **_factor_state(solved[0], objective, model[1], final))

    if start is not None and _continues(start, n_inner, objective.hidden_tasks):
        inner = [[start.state[f"{name}{k}"] for name in "ABCD"] for k in range(n_inner)]
        return descend(problem.admit(start.state["first"]), inner, max_iter)

    point = _single_task_start(problem, objective, max_iter) if start is None else problem.admit(start.point)
    earlier, aligned, shaken = core.start_factored(
        problem.native, point, *objective.strengths, objective.hidden_tasks, tol, max_iter
    )
    left = max_iter - len(earlier[1:])
    tried = descend(*shaken, left) if shaken and left else None
    if tried and tried.history[-1] < earlier.min(initial=np.inf):
        found = tried
    else:
        found = descend(*aligned, left)
        found = replace(found, converged=found.converged and (tried is None or tried.converged))
    # The best objective so far, since a shake raises it at first.
    steps = np.append(earlier, found.history[bool(len(earlier)) :])
    history = np.append(np.minimum.accumulate(steps[:-1]).clip(found.history[-1]), found.history[-1])
    return replace(found, history=history, n_iter=max(len(history) - 1, 1))


def _continues(start: Solution, n_inner: int, hidden_tasks: bool) -> bool:
    """Whether an earlier solution has factored layers of this kind."""
    state = start.state
    return "first" in state and f"A{n_inner - 1}" in state and (hidden_tasks or not state["C0"].size)


def solve_alternating(
    problem: Problem, objective: Objective, start: Solution | None, tol: float, max_iter: int, admm: bool
) -> Solution:
    """The paper's Algorithm 2 (`admm`) or Algorithm 1, on dense Z and L."""
    n_layers = len(objective.lams)
    if n_layers > 1:
        # Every layer starts from the one-layer solution (section 5.1).
        one_layer = Objective(
            objective.lams[:1], objective.gammas[:1], objective.beta, objective.hidden_tasks
        )
        shallow = solve_alternating(problem, one_layer, start, tol, max_iter, admm)
        point, layer = shallow.point, (shallow.state["Z0"], shallow.state["L0"])
    else:
        point = (
            _single_task_start(problem, objective, max_iter) if start is None else problem.admit(start.point)
        )
        L = np.zeros((problem.n_features,) * 2) if objective.hidden_tasks else _NO_L
        layer = np.zeros((problem.n_tasks,) * 2), L

    blocks = core.Alternation(problem.native, point, [layer] * n_layers, *objective.strengths)
    history, converged = [blocks.objective()], False
    while not converged and len(history) <= max_iter:
        if admm:
            blocks.update_by_admm(max(np.sqrt(tol) / 10, 1e-9))
            blocks.update_coefficients(tol / 10, _BLOCK_STEPS)
        else:
            # Where Z and L start at zero, a first step on W would undo the single-task start. With several
            # layers it would end at W = 0, which no block can leave.
            if len(history) > 1:
                blocks.update_coefficients(tol / 10, _BLOCK_STEPS)
            for hidden in (False, True)[: 1 + objective.hidden_tasks]:
                for k in reversed(range(n_layers)):
                    blocks.update_proximally(k, hidden, tol, _BLOCK_STEPS)
        history.append(blocks.objective())
        converged = history[-2] - history[-1] <= tol * history[-1] and len(history) > 2

    first, last = blocks.points()
    state = {"first": first}
    for k, (Z, L) in enumerate(blocks.layers()):
        state |= {f"Z{k}": Z, f"L{k}": L}
    state["task_factor"] = closed_form_factors(
        last[:-1, :-1].T, objective.lams[-1], objective.gammas[-1], False
    )[0]
    return Solution.of((last, np.array(history), converged), **state)


def dense_layers(solution: Solution) -> list[tuple[Floats, Floats, Floats]]:
    state = solution.state
    W = state.get("first", solution.point)[:-1, :-1].T.copy()
    layers: list[tuple[Floats, Floats, Floats]] = []
    while f"A{(k := len(layers))}" in state or f"Z{k}" in state:
        if f"A{k}" in state:
            Z, L = state[f"A{k}"] @ state[f"B{k}"].T, state[f"C{k}"] @ state[f"D{k}"].T
        else:
            Z, L = (
                state[f"Z{k}"].copy(),
                state[f"L{k}"].copy() if state[f"L{k}"].size else np.zeros((len(W),) * 2),
            )
        layers.append((W, Z, L))
        W = core.hte_forward(W, Z, L)
    return layers

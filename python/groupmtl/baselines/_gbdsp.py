"""GBDSP (Yang, Xu, Jiang, Cao and Huang, "Generalized Block-Diagonal Structure Pursuit", 2019):

    sum_t loss_t(B s_t) + lam/2 |B|² + gamma/2 |S - T P|²
        + alpha (the sum of the n_groups smallest eigenvalues of the Laplacian of P's bipartite graph)

P >= 0 is components × tasks, with row sums 1/k and column sums 1/T. For fixed eigenvectors U the last term is
linear in P: the sum of P_it |u_i - u_t|². The best P is then a projection, and is taken inside every
evaluation. Rounds of L-BFGS alternate with new eigenvectors.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh, qr
from scipy.spatial.distance import cdist

from groupmtl._data.problem import Problem, Solution
from groupmtl._estimator.predicting import Classifier, Regressor
from groupmtl._estimator.registry import public
from groupmtl._selection.scales import Scales
from groupmtl._selection.search import Ladder
from groupmtl._support.native import core
from groupmtl._support.parameters import Params, Strength
from groupmtl._support.typing import Floats
from groupmtl.baselines._baseline import Baseline, Pilot, path
from groupmtl.baselines._factored import FactoredObjective
from groupmtl.baselines._objective import Objective, squared_norm


class _Objective(FactoredObjective):
    def __init__(self, problem: Problem, point: Floats, state: dict[str, Floats], params: Params) -> None:
        super().__init__(problem, point, state["basis"], state["codes"], params["lam"])
        self._gamma, self._n_groups = params["gamma"], int(params["n_groups"])
        self._price = params["alpha"] / problem.n_tasks
        self._shifts, self._distances = np.zeros(len(state["basis"])), np.zeros_like(state["codes"])
        if "plan" in state:
            self._plan = state["plan"]
        else:
            self.code_penalty(state["codes"])

    def code_penalty(self, codes: Floats) -> tuple[float, Floats]:
        """The plan is T P, transposed."""
        shifted = codes - self._price / self._gamma * self._distances
        plan, self._shifts = core.project_on_transport(shifted.T, self._shifts)
        self._plan = plan.T
        residual = codes - self._plan
        value = self._gamma / 2 * squared_norm(residual) + self._price * np.vdot(self._distances, self._plan)
        return float(value), self._gamma * residual

    def code_curvatures(self) -> Floats:
        # Within its face the plan follows the codes.
        return self._gamma * np.where(self._plan > 0, 0.3, 1.0)

    def _embed(self) -> None:
        n_tasks, k = self._plan.shape
        graph = np.pad(self._plan, ((0, k), (n_tasks, 0)))
        graph += graph.T
        last = min(self._n_groups, k) - 1
        vectors = eigh(np.diag(graph.sum(axis=0)) - graph, subset_by_index=(0, last))[1]
        self._distances = cdist(vectors[:n_tasks], vectors[n_tasks:], "sqeuclidean")

    def result(self) -> tuple[Floats, dict[str, Floats]]:
        return self.point(self.parts), {"basis": self.parts[0], "codes": self.parts[1], "plan": self._plan}

    def solve(self, tol: float, max_iter: int) -> Solution:
        history: list[float] = []
        steps, change = 0, 0.1
        while True:
            self._embed()
            inner = max(tol, 0.01 * change)
            values, _ = self.descend(inner, max_iter - steps)
            steps += max(len(values) - 1, 1)
            change = ((history or values)[-1 if history else 0] - values[-1]) / (abs(values[-1]) or 1.0)
            history.append(min([values[-1], *history[-1:]]))
            converged = change <= 10 * tol and inner <= tol and len(history) > 1
            if converged or steps >= max_iter:
                point, state = self.result()
                return Solution(point, np.array(history), converged, steps, state)


def _representatives(W: Floats, count: int) -> dict[str, Floats]:
    """A basis of tasks, so that codes start near the weights that the plan can hold."""
    basis = W[qr(W.T, mode="r", pivoting=True)[1][: min(count, *W.shape)]]
    gram = basis @ basis.T
    damping = 0.01 * gram.trace() / len(gram) or 1.0
    return {"basis": basis, "codes": np.linalg.solve(gram + damping * np.eye(len(gram)), basis @ W.T).T}


@dataclass(kw_only=True, repr=False, eq=False)
class GBDSP(Baseline):
    """Components with block-diagonal codes.

    Parameters
    ----------
    lam : float, sequence of floats or "auto"
        The strength of the ridge on the components.
    gamma : float, sequence of floats or "auto"
        The strength of the codes' distance from a block-diagonal plan.
    alpha : float, sequence of floats or "auto"
        The strength of the eigenvalues that make the plan block-diagonal.
    n_components : int, sequence of ints or "auto"
        The number of shared components. At most min(n_tasks, n_features) are used.
    n_groups : int, sequence of ints or "auto"
        The number of blocks. No more are used than there are components.
    """

    lam: Strength = "auto"
    gamma: Strength = "auto"
    alpha: Strength = "auto"
    n_components: Strength = "auto"
    n_groups: Strength = "auto"

    _name = "GBDSP"
    _searched = ("n_components", "n_groups", "gamma", "alpha", "lam")
    _counts = ("n_components", "n_groups")
    _path_ascends = True

    def _ladder(self, name: str, scales: Scales, earlier: Params) -> Ladder:
        pilot = Pilot.of(scales)
        if name == "n_components":
            return pilot.ranks()
        if name == "n_groups":
            return Ladder([2, 3, 4, 6], start=1)
        # The two ridges act as a trace norm of strength sqrt(lam gamma). gamma is centred where codes are
        # about as large as the plan, and alpha where the distances move the plan by a part of its size.
        trace, k = pilot.ridge * pilot.singular_value, min(earlier["n_components"], pilot.side)
        if name == "gamma":
            return Ladder(
                trace * pilot.task_norm * (2 * k / pilot.n_tasks) ** 0.5 * 3.0 ** np.arange(-3, 5), 3
            )
        if name == "alpha":
            return Ladder(
                earlier["gamma"] * pilot.n_tasks * (1 + pilot.n_tasks / k) * np.array([0.01, 0.1, 1]), 1
            )
        return path(trace**2 / earlier["gamma"], 1 / 16, 64)

    def _objective(
        self, problem: Problem, params: Params, point: Floats, state: dict[str, Floats]
    ) -> Objective:
        state = state or _representatives(point[:-1, :-1], int(params["n_components"]))
        return _Objective(problem, point, state, params)


@public
@dataclass(kw_only=True, repr=False, eq=False)
class GBDSPRegressor(Regressor, GBDSP):
    """Least squares with shared components, each of which serves one group of tasks."""


@public
class GBDSPClassifier(Classifier, GBDSP):
    """The logistic loss; otherwise as `GBDSPRegressor`."""

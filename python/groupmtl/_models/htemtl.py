"""HTEMTL and pHTEMTL (Jin, Wang, Sun, Zheng and Kudo, "Grouped Multi-Task Learning with Hidden Tasks
Enhancement"). With W_(k+1) = W_k Z_k + L_k W_k, and lam and gamma divided by phi^(k-1) in layer k:

    loss(W_m) + sum_k (lam_k/2 |W_k - W_(k+1)|² + gamma_k (|Z_k|_* + |L_k|_*)) + beta/2 |W_1|²
"""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from groupmtl._data.expansion import ExpandedProblem
from groupmtl._data.problem import Problem, Solution
from groupmtl._estimator.penalized import Sharing
from groupmtl._estimator.predicting import Classifier, FamilyRegressor
from groupmtl._estimator.registry import public
from groupmtl._selection.scales import Scales
from groupmtl._selection.search import Ladder
from groupmtl._solvers import htemtl as solvers
from groupmtl._solvers.ridge import solve_ridge
from groupmtl._support.parameters import Params, Strength, check_choice, check_count, check_strength

# The largest dense Z or L: 800 MB to hold, and for the paper's solvers an SVD of seconds at every step.
_LARGEST_LAYER, _LARGEST_DENSE_SOLVE = 10_000, 2_000
_FINEST_TOL = 1e-12  # that rounding lets a solver reach


@dataclass(kw_only=True, repr=False, eq=False)
class HTEMTL(Sharing):
    """Coefficients that express each other.

    Parameters
    ----------
    lam : float, sequence of floats or "auto"
        The strength of the reconstruction error, |W - WZ - LW|² / 2.
    gamma : float, sequence of floats or "auto"
        The strength of the nuclear norms of Z and L.
    beta : float, sequence of floats or "auto"
        The strength of the ridge on the first layer's W.
    phi : float, sequence of floats or "auto"
        Each further layer divides `lam` and `gamma` by this.
    n_layers : int
        More than one gives pHTEMTL.
    hidden_tasks : bool
        False holds L at zero, which gives the paper's naive models.
    solver : {"auto", "admm", "proximal"}
        The fast path, the paper's Algorithm 2 (for one layer), or its Algorithm 1.
    tol : float
        The fast path stops when both its last and its predicted decrease are at most this share of the
        objective, and the other solvers when the decrease over a sweep is.
    """

    lam: Strength = "auto"
    gamma: Strength = "auto"
    beta: Strength = "auto"
    phi: Strength = "auto"
    n_layers: int = 1
    hidden_tasks: bool = True
    solver: str = "auto"
    loss_reduction: str = "mean"

    _name = "HTEMTL"
    # A direction that has been shrunk away does not come back.
    _path_ascends = True

    @property
    def _is_isotropic(self) -> bool:
        return self.solver == "auto" and self.n_layers == 1

    @property
    def _strengths(self) -> tuple[str, ...]:
        return ("beta", "lam", "gamma") if self.n_layers == 1 else ("beta", "lam", "phi", "gamma")

    def _check_params(self) -> None:
        check_count("n_layers", self.n_layers)
        super()._check_params()
        check_strength("phi", self.phi, positive=True)
        check_choice("hidden_tasks", self.hidden_tasks, True, False)
        check_choice("solver", self.solver, "auto", "admm", "proximal")
        if self.solver == "admm" and self.n_layers > 1:
            raise ValueError("solver='admm' serves one layer. With n_layers > 1, use 'auto' or 'proximal'.")

    def _ladder(self, name: str, scales: Scales, earlier: Params) -> Ladder:
        # Directions that tasks share get the ridge beta and the others lam + beta, so these lie on either
        # side of the best single ridge.
        if name == "beta":
            return Ladder(scales.ridge * 3.0 ** np.arange(-6, 2), start=5)
        if name == "lam":
            return Ladder(scales.ridge * 3.0 ** np.arange(-2, 7), start=3)
        if name == "phi":
            return Ladder(10.0 ** np.arange(-3, 4), start=4)
        # gamma sweeps the cut between the two kinds across the singular values of the start. A weak lam cuts
        # at sigma² = gamma / lam. A strong one pulls sigma down to the cut first: against a curvature a,
        # a (sigma_0 - sigma) = gamma² / (lam sigma³) has no root once gamma² / lam > 27/256 a sigma_0⁴.
        values, curvature = scales.spectrum(earlier["beta"] or scales.ridge)
        lam = earlier["lam"] * max(1.0, earlier.get("phi", 1.0) ** (1 - self.n_layers)) or 1.0
        cuts = np.geomspace(max(0.6 * values[-1], 0.01 * values[0]), 1.3 * values[0], 17)
        gammas = cuts**2 * (earlier["lam"] or 1.0) / np.sqrt(1 + 256 / 27 * lam / curvature)
        return Ladder(gammas, start=8, is_rugged=True)

    def _minimise(self, problem: Problem, params: Params, start: Solution | None, final: bool) -> Solution:
        if not isinstance(problem, ExpandedProblem):
            return super()._minimise(problem, params, start, final)
        # The start chooses the basin, so it must be that of the loss itself, and not of a quadratic.
        start = start or solve_ridge(problem, params["beta"], None, solvers.START_TOL, self.max_iter)
        # A solve that starts near its end stops early. Beside a pass, one more digit costs nothing.
        solver = copy.copy(self)
        if final and self._is_isotropic:
            solver.tol = min(self.tol, max(self.tol / 100, _FINEST_TOL))
        return problem.minimised(
            lambda local, last: solver._solve(local, params, last, final), start, self._reach(final)
        )

    def _solve(self, problem: Problem, params: Params, start: Solution | None, final: bool) -> Solution:
        decay = float(params.get("phi", 1.0)) ** -np.arange(self.n_layers)
        objective = solvers.Objective(
            params["lam"] * decay, params["gamma"] * decay, params["beta"], bool(self.hidden_tasks)
        )
        tol = self._tolerance(final)
        if self.solver == "auto":
            solve = solvers.solve_spectral if self.n_layers == 1 else solvers.solve_factored
            return solve(problem, objective, start, tol, self.max_iter, final)
        side = max(problem.n_tasks, problem.n_features if self.hidden_tasks else 0)
        if side > _LARGEST_DENSE_SOLVE:
            raise ValueError(
                f"solver={self.solver!r} would decompose a matrix of side {side:,} at every step, and its "
                f"limit is {_LARGEST_DENSE_SOLVE:,}. Use solver='auto'."
            )
        return solvers.solve_alternating(problem, objective, start, tol, self.max_iter, self.solver == "admm")

    def layers(self) -> list[Any]:
        """One dense `(W, Z, L)` per layer, W being features × tasks. For more than two classes, one such
        list per class.

        W is what the penalty acts on: the deviations from a shared mean, on standardised features. Without
        those two, the last W is `coef_.T`. Tasks added later are not in it.
        """
        solutions = self._model.solutions
        side = max(solutions[0].point.shape) - 1
        if side > _LARGEST_LAYER:
            raise ValueError(
                f"layers() would build a {side:,} × {side:,} matrix of {8e-9 * side**2:.3g} GB, and its "
                f"limit is a side of {_LARGEST_LAYER:,}. Use coef_ and task_groups(), which need none."
            )
        by_class = [solvers.dense_layers(solution) for solution in solutions]
        return by_class[0] if len(by_class) == 1 else by_class


@public
@dataclass(kw_only=True, repr=False, eq=False)
class HTEMTLRegressor(FamilyRegressor, HTEMTL):
    """Least squares with coefficients that express each other through low-rank task and feature matrices."""


@public
class HTEMTLClassifier(Classifier, HTEMTL):
    """The logistic loss; otherwise as `HTEMTLRegressor`."""

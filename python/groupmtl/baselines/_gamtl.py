"""GAMTL (Liu and Pan, "Adaptive Group Sparse Multi-Task Learning via Trace Lasso", 2017):

    sum_t loss_t(w_t) + lam sum_t |w_t - W c_t|² + gamma sum_t |W diag(c_t)|_* + eps/2 |W|²,   c_tt = 0

Each singular value s in a trace lasso is smoothed to sqrt(s² + k²) - k. gamma / lam is the size of the
coefficients that the trace lasso silences, and k is a hundredth of it.
"""

from dataclasses import dataclass

import numpy as np

from groupmtl._data.problem import Problem
from groupmtl._estimator.predicting import Classifier, Regressor
from groupmtl._estimator.registry import public
from groupmtl._selection.scales import Scales
from groupmtl._selection.search import Ladder
from groupmtl._support.parameters import Params, Strength, check_number
from groupmtl._support.typing import Floats
from groupmtl.baselines._baseline import Baseline, Pilot, path
from groupmtl.baselines._objective import (
    Evaluation,
    Metric,
    Objective,
    PointObjective,
    floored,
    ridge_metric,
    squared_norm,
)
from groupmtl.baselines._weighted_norms import WeightedNorms

_KNEE = 0.01


class _Objective(PointObjective):
    """The parts are the point and C, whose rows are the c_t."""

    def __init__(
        self, problem: Problem, point: Floats, C: Floats, lam: float, gamma: float, eps: float
    ) -> None:
        super().__init__(problem, point, C)
        self._lam, self._gamma, self._eps, self._knee = lam, gamma, eps, _KNEE * gamma / lam

    def penalty(self, W: Floats, own: list[Floats]) -> Evaluation:
        C = self._C = own[0]
        norms = self._norms = WeightedNorms(W, C**2, self._knee**2)
        residual = W - C @ W
        value = self._lam * squared_norm(residual) + self._gamma * (norms.roots - self._knee).sum()
        for_W = (
            2 * self._lam * (residual - C.T @ residual) + norms.gradient(self._gamma * C**2) + self._eps * W
        )
        for_C = self._gamma * C * norms.leverages - 2 * self._lam * residual @ W.T
        np.fill_diagonal(for_C, 0)
        return value + self._eps / 2 * squared_norm(W), [for_W, for_C]

    def metric(self, shaped: bool) -> Metric:
        # For c_t, the inverse of 2 lam WW' + gamma diag(leverages), by Woodbury's identity.
        rows, leverages = self._norms.rows, self._norms.leverages
        self._rows, self._give = rows, 1 / floored(self._gamma * leverages)
        np.fill_diagonal(self._give, 0)
        self._cores = np.linalg.inv(
            (rows.T * self._give[:, None]) @ rows + np.eye(rows.shape[1]) / (2 * self._lam)
        )
        lasso = self._gamma * (self._C**2 * leverages).sum(axis=0) / floored(np.square(rows).sum(axis=1))
        return ridge_metric(2 * self._lam * (1 + np.square(self._C).sum(axis=0)) + lasso + self._eps)

    def precondition_own(self, gradients: list[Floats]) -> list[Floats]:
        step = self._give * gradients[0]
        return [step - self._give * ((self._cores @ (step @ self._rows)[..., None])[..., 0] @ self._rows.T)]

    def result(self) -> tuple[Floats, dict[str, Floats]]:
        return self.parts[0], {"transfer": self.parts[1].T}


def _ridge_expression(W: Floats, lam: float, gamma: float) -> Floats:
    """Each task regressed on the others, under a ridge as strong as the trace lasso at unit weights."""
    gram = W @ W.T
    ridge = gamma / lam * (gram.trace() / len(W)) ** 0.5 + 1e-8 * gram.trace() or 1.0
    precision = np.linalg.inv(gram + ridge * np.eye(len(W)))
    return np.eye(len(W)) - precision / precision.diagonal()[:, None]


@dataclass(kw_only=True, repr=False, eq=False)
class GAMTL(Baseline):
    """Tasks that express each other.

    Parameters
    ----------
    lam : float, sequence of floats or "auto"
        The strength of each task's distance from its combination of the others.
    gamma : float, sequence of floats or "auto"
        The strength of the trace lasso, which chooses that combination.
    eps : float
        A small ridge, without which separable classes may have no solution. The paper has none.
    """

    lam: Strength = "auto"
    gamma: Strength = "auto"
    eps: float = 1e-3

    _name = "GAMTL"
    _searched = ("lam", "gamma")
    _path_ascends = True

    def _check_params(self) -> None:
        super()._check_params()
        check_number("eps", self.eps)

    def _ladder(self, name: str, scales: Scales, earlier: Params) -> Ladder:
        pilot = Pilot.of(scales)
        if name == "lam":
            return Ladder(pilot.ridge / 2 * 3.0 ** np.arange(-1, 4), start=2)
        return path(pilot.ridge * pilot.task_norm, 1 / 16, 4)

    def _objective(
        self, problem: Problem, params: Params, point: Floats, state: dict[str, Floats]
    ) -> Objective:
        lam, gamma = params["lam"], params["gamma"]
        C = state["transfer"].T if state else _ridge_expression(point[:-1, :-1], lam, gamma)
        return _Objective(problem, point, C, lam, gamma, self.eps)


@public
@dataclass(kw_only=True, repr=False, eq=False)
class GAMTLRegressor(Regressor, GAMTL):
    """Least squares with each task near a combination of the others, chosen by the trace lasso."""


@public
class GAMTLClassifier(Classifier, GAMTL):
    """The logistic loss; otherwise as `GAMTLRegressor`."""

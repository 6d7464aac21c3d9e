"""AMTL (Lee, Yang and Hwang, "Asymmetric Multi-Task Learning Based on Task Relatedness and Loss", 2016):

    sum_t (1 + mu |B[t, :]|_1) (loss_t(w_t) + beta/2 |w_t|²) + lam |W - WB|²

B >= 0 has a zero diagonal. It is solved for exactly inside every evaluation, which leaves a differentiable
function of W.

The paper has beta = 0. A task with fewer rows than features can then reach a loss of zero and serve the
others for free, so the objective falls towards zero by overfitting.
"""

from dataclasses import dataclass

import numpy as np

from groupmtl._data.problem import Problem
from groupmtl._estimator.predicting import Classifier, Regressor
from groupmtl._estimator.registry import public
from groupmtl._selection.scales import Scales, ridge_fit
from groupmtl._selection.search import Ladder
from groupmtl._support.native import core
from groupmtl._support.parameters import Params, Strength
from groupmtl._support.typing import Floats
from groupmtl.baselines._baseline import Baseline, Pilot, path
from groupmtl.baselines._objective import (
    Evaluation,
    Metric,
    Objective,
    PointObjective,
    ridge_metric,
    squared_norm,
)


class _Objective(PointObjective):
    def __init__(
        self, problem: Problem, point: Floats, transfer: Floats, lam: float, mu: float, beta: float
    ) -> None:
        super().__init__(problem, point)
        self._transfer, self._lam, self._mu, self._beta = transfer, lam, mu, beta

    def loss(self, point: Floats) -> tuple[float, Floats]:
        value, gradient, losses = self.problem.evaluate(point)
        W = point[:-1, :-1]
        ridges = self._beta / 2 * np.square(W).sum(axis=1)
        value, losses = value + ridges.sum(), losses + ridges
        cost = self._mu / (2 * self._lam) * np.maximum(losses, 0)
        self._transfer = core.express_nonnegatively(W @ W.T, cost, self._transfer)
        surcharge = self._mu * self._transfer.sum(axis=1)
        extra = surcharge[:, None] * gradient[:-1]
        extra[:, -1] -= surcharge * self.problem.offset_ridge * point[:-1, -1]
        gradient[:-1] += extra
        gradient[:-1, :-1] += self._beta * (1 + surcharge[:, None]) * W
        gradient[-1] += self.problem.shared * extra.sum(axis=0)
        return value + float(surcharge @ losses), gradient

    def penalty(self, W: Floats, own: list[Floats]) -> Evaluation:
        residual = W - self._transfer.T @ W
        value = self._lam * squared_norm(residual)
        return value, [2 * self._lam * (residual - self._transfer @ residual)]

    def metric(self, shaped: bool) -> Metric:
        # The blocks hold each loss once, so the ridge is divided by the loss's factor, and so is the step.
        self._factors = 1 + self._mu * self._transfer.sum(axis=1)
        pulls = 2 * self._lam * (1 + np.square(self._transfer).sum(axis=1))
        return ridge_metric(pulls / self._factors + self._beta)

    def prepare(self, parts: list[Floats]) -> bool:
        super().prepare(parts)
        return False

    def precondition(self, gradients: list[Floats]) -> list[Floats]:
        roots = np.append(self._factors, self._factors.mean())[:, None] ** -0.5
        return [roots * super().precondition([roots * gradients[0]])[0]]

    def result(self) -> tuple[Floats, dict[str, Floats]]:
        return self.parts[0], {"transfer": self._transfer}


@dataclass(kw_only=True, repr=False, eq=False)
class AMTL(Baseline):
    """Asymmetric transfer between tasks.

    Parameters
    ----------
    lam : float, sequence of floats or "auto"
        The strength of each task's distance from its combination of the others.
    mu : float, sequence of floats or "auto"
        The price of serving in such a combination, as a factor on the serving task's loss.
    beta : float, sequence of floats or "auto"
        A ridge within each task's loss. Zero gives the paper's objective, which overfits small tasks.
    """

    lam: Strength = "auto"
    mu: Strength = "auto"
    beta: Strength = "auto"

    _name = "AMTL"
    _searched = ("beta", "lam", "mu")
    _may_vanish = ("beta",)

    def _ladder(self, name: str, scales: Scales, earlier: Params) -> Ladder:
        pilot = Pilot.of(scales)
        if name == "beta":
            return Ladder(pilot.ridge * 3.0 ** np.arange(-3, 2), start=2)
        if name == "lam":
            return Ladder(pilot.ridge / 2 * 3.0 ** np.arange(-2, 7), start=3)
        # Task s starts to serve task t when 2 lam w_s . w_t exceeds mu loss_s.
        problem = scales.problems[0]
        point = ridge_fit(problem, pilot.ridge)
        size, loss = squared_norm(point[:-1, :-1]), problem.evaluate(point)[2].sum()
        loss += earlier["beta"] / 2 * size
        return path(2 * earlier["lam"] * (size / loss if size > 0 and loss > 0 else 1.0), 1, 1 / 256)

    def _objective(
        self, problem: Problem, params: Params, point: Floats, state: dict[str, Floats]
    ) -> Objective:
        transfer = state.get("transfer", np.zeros((problem.n_tasks, problem.n_tasks)))
        return _Objective(problem, point, transfer, params["lam"], params["mu"], params["beta"])


@public
@dataclass(kw_only=True, repr=False, eq=False)
class AMTLRegressor(Regressor, AMTL):
    """Least squares with each task near a non-negative combination of tasks whose loss is low."""


@public
class AMTLClassifier(Classifier, AMTL):
    """The logistic loss; otherwise as `AMTLRegressor`."""

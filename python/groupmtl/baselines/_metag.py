"""MeTaG (Han and Zhang, "Learning Multi-Level Task Groups in Multi-Task Learning", 2015):

    sum_t loss_t(sum_h w_ht) + sum_h lam / 1.2^(h-1) sum_(t<u) |w_ht - w_hu| + eps/2 |W|²

By the triangle inequality nothing is lost by moving every level into the last, which is the cheapest. So
that level alone is solved for.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import pdist

from groupmtl._data.problem import Problem
from groupmtl._estimator.predicting import Classifier, Regressor
from groupmtl._estimator.registry import public
from groupmtl._selection.scales import Scales
from groupmtl._selection.search import Ladder
from groupmtl._support.native import core
from groupmtl._support.parameters import Params, Strength, check_count, check_number
from groupmtl._support.typing import Floats
from groupmtl.baselines._baseline import Baseline, Pilot, path
from groupmtl.baselines._multipliers import Multipliers, first_multiplier
from groupmtl.baselines._objective import (
    Evaluation,
    Metric,
    Objective,
    PointObjective,
    ridge_metric,
    squared_norm,
)

_LEVEL_RATIO = 1.2


class _Objective(Multipliers, PointObjective):
    def __init__(self, problem: Problem, point: Floats, lam: float, eps: float) -> None:
        super().__init__(problem, point)
        rho = first_multiplier(problem, point)[1] / problem.n_tasks
        self._fusion = core.FusionEnvelope(problem.n_features, problem.n_tasks, lam, rho)
        self._lam, self._eps = lam, eps

    def penalty(self, W: Floats, own: list[Floats]) -> Evaluation:
        value, self._gradient, self._stiffness = self._fusion.evaluate(W)
        return value + self._eps / 2 * squared_norm(W), [self._gradient + self._eps * W]

    def metric(self, shaped: bool) -> Metric:
        return ridge_metric(self._stiffness + self._eps)

    def advance(self, growth: float) -> None:
        self._fusion.advance(self.parts[0][:-1, :-1], growth)

    def result(self) -> tuple[Floats, dict[str, Floats]]:
        return self.parts[0], {}

    def values(self, point: Floats) -> tuple[float, float]:
        W = point[:-1, :-1]
        smooth = self.loss(point)[0] + self._eps / 2 * squared_norm(W)
        return smooth + self._lam * pdist(W).sum(), smooth + float(np.vdot(self._gradient, W))


@dataclass(kw_only=True, repr=False, eq=False)
class MeTaG(Baseline):
    """Tasks fused in pairs.

    Parameters
    ----------
    lam : float, sequence of floats or "auto"
        The strength of the distances between tasks, on the first level.
    n_levels : int
        Each further level only divides `lam` by 1.2.
    eps : float
        A small ridge, without which separable classes have no solution. The paper has none.
    """

    lam: Strength = "auto"
    n_levels: int = 1
    eps: float = 1e-3

    _name = "MeTaG"
    _searched = ("lam",)
    _path_ascends = True

    def _check_params(self) -> None:
        super()._check_params()
        check_count("n_levels", self.n_levels)
        check_number("eps", self.eps)

    @property
    def _discount(self) -> float:
        return _LEVEL_RATIO ** (1 - self.n_levels)

    def _ladder(self, name: str, scales: Scales, earlier: Params) -> Ladder:
        pilot = Pilot.of(scales)
        return path(pilot.ridge * pilot.task_norm / pilot.n_tasks / self._discount, 1 / 16, 16)

    def _objective(
        self, problem: Problem, params: Params, point: Floats, state: dict[str, Floats]
    ) -> Objective:
        return _Objective(problem, point, params["lam"] * self._discount, self.eps)


@public
class MeTaGRegressor(Regressor, MeTaG):
    """Least squares with the distances between all pairs of tasks' coefficients. Convex."""


@public
class MeTaGClassifier(Classifier, MeTaG):
    """The logistic loss; otherwise as `MeTaGRegressor`."""

"""MeTaG (Han and Zhang, "Learning Multi-Level Task Groups in Multi-Task Learning", 2015):

    sum_t loss_t(sum_h w_ht) + sum_h lam / 1.2^(h-1) sum_(t<u) |w_ht - w_hu| + eps/2 |W|²

By the triangle inequality nothing is lost by moving every level into the last, which is the cheapest. So
that level alone is solved for.
"""

from dataclasses import dataclass

from groupmtl._data.problem import Problem
from groupmtl._estimator.predicting import Classifier, Regressor
from groupmtl._estimator.registry import public
from groupmtl._selection.scales import Scales
from groupmtl._selection.search import Ladder
from groupmtl._support.native import core
from groupmtl._support.parameters import Params, Strength, check_count, check_number
from groupmtl._support.typing import Floats
from groupmtl.baselines._baseline import Baseline, Pilot, path
from groupmtl.baselines._objective import Proximal

_LEVEL_RATIO = 1.2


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
    ) -> Proximal:
        return Proximal(core.solve_fusion, problem, point, params["lam"] * self._discount, self.eps)


@public
@dataclass(kw_only=True, repr=False, eq=False)
class MeTaGRegressor(Regressor, MeTaG):
    """Least squares with the distances between all pairs of tasks' coefficients. Convex."""


@public
class MeTaGClassifier(Classifier, MeTaG):
    """The logistic loss; otherwise as `MeTaGRegressor`."""

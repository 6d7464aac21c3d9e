"""MTFL, the poster's STL2 (Argyriou, Evgeniou and Pontil, "Convex Multi-Task Feature Learning", 2008):

sum_t loss_t(w_t) + lam |W|_*²
"""

from dataclasses import dataclass

from groupmtl._data.problem import Problem
from groupmtl._estimator.predicting import Classifier, Regressor
from groupmtl._estimator.registry import public
from groupmtl._selection.scales import Scales
from groupmtl._selection.search import Ladder
from groupmtl._support.native import core
from groupmtl._support.parameters import Params, Strength
from groupmtl._support.typing import Floats
from groupmtl.baselines._baseline import Baseline, Pilot, path
from groupmtl.baselines._objective import Proximal


@dataclass(kw_only=True, repr=False, eq=False)
class MTFL(Baseline):
    """Features learned by all tasks.

    Parameters
    ----------
    lam : float, sequence of floats or "auto"
        The strength of the squared trace norm.
    """

    lam: Strength = "auto"

    _name = "MTFL"
    _searched = ("lam",)

    def _ladder(self, name: str, scales: Scales, earlier: Params) -> Ladder:
        pilot = Pilot.of(scales)
        return path(pilot.ridge / (2 * pilot.side), 60, 1 / 60)

    def _objective(
        self, problem: Problem, params: Params, point: Floats, state: dict[str, Floats]
    ) -> Proximal:
        return Proximal(core.solve_squared_trace_norm, problem, point, params["lam"])


@public
@dataclass(kw_only=True, repr=False, eq=False)
class MTFLRegressor(Regressor, MTFL):
    """Least squares with the squared trace norm of the coefficients. Convex."""


@public
class MTFLClassifier(Classifier, MTFL):
    """The logistic loss; otherwise as `MTFLRegressor`."""

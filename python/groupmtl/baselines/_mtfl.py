"""MTFL, the poster's STL2 (Argyriou, Evgeniou and Pontil, "Convex Multi-Task Feature Learning", 2008):

sum_t loss_t(w_t) + lam |W|_*²
"""

from dataclasses import dataclass

import numpy as np

from groupmtl._data.problem import Problem
from groupmtl._estimator.predicting import Classifier, Regressor
from groupmtl._estimator.registry import public
from groupmtl._selection.scales import Scales
from groupmtl._selection.search import Ladder
from groupmtl._support.parameters import Params, Strength
from groupmtl._support.typing import Floats
from groupmtl.baselines._baseline import Baseline, Pilot, path
from groupmtl.baselines._objective import Objective
from groupmtl.baselines._spectral import SpectralObjective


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
    ) -> Objective:
        def rule(values: Floats, rho: float) -> tuple[Floats, float]:
            # The threshold is 2 lam / rho times the sum kept. A wrong guess of how many only lowers it.
            descending = values[::-1]
            counts = np.arange(1, len(values) + 1)
            threshold = (descending.cumsum() / (counts + rho / (2 * params["lam"]))).max()
            kept = np.maximum(values - threshold, 0)
            return kept, params["lam"] * kept.sum() ** 2

        return SpectralObjective(problem, point, rule)


@public
class MTFLRegressor(Regressor, MTFL):
    """Least squares with the squared trace norm of the coefficients. Convex."""


@public
class MTFLClassifier(Classifier, MTFL):
    """The logistic loss; otherwise as `MTFLRegressor`."""

"""KMSV (Chang, Nie, Wang and Li, "New Tight Relaxations of Rank Minimization for Multi-Task Learning", 2021):

    sum_t loss_t(w_t) + lam |W|² + rho (the sum of the n_small smallest squared singular values)

with rho raised until those values vanish. The last term is the Moreau envelope of the bound on the rank, so
multipliers reach that bound at a moderate rho.
"""

from dataclasses import dataclass

import numpy as np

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
class KMSV(Baseline):
    """A ridge under a bound on the rank.

    Parameters
    ----------
    lam : float, sequence of floats or "auto"
        The strength of the ridge.
    n_small : int, sequence of ints or "auto"
        The rank is min(n_tasks, n_features) minus this, and at least 1.
    """

    lam: Strength = "auto"
    n_small: Strength = "auto"

    _name = "KMSV"
    _searched = ("n_small", "lam")
    _counts = ("n_small",)

    def _ladder(self, name: str, scales: Scales, earlier: Params) -> Ladder:
        pilot = Pilot.of(scales)
        if name == "lam":
            return path(pilot.ridge / 2, 10, 0.02)
        ranks = pilot.ranks()
        return Ladder(np.maximum(pilot.side - ranks.values, 1), ranks.start)

    def _objective(
        self, problem: Problem, params: Params, point: Floats, state: dict[str, Floats]
    ) -> Proximal:
        count = int(min(params["n_small"], problem.n_tasks))
        return Proximal(core.solve_low_rank, problem, point, count, 2 * params["lam"])


@public
@dataclass(kw_only=True, repr=False, eq=False)
class KMSVRegressor(Regressor, KMSV):
    """Ridge regression with a bound on the rank of the coefficients."""


@public
class KMSVClassifier(Classifier, KMSV):
    """The logistic loss; otherwise as `KMSVRegressor`."""

"""RMTL (Chen, Zhou and Ye, "Integrating Low-Rank and Group-Sparse Structures for Robust Multi-Task
Learning", 2011):

    sum_t loss_t(a_t + s_t) + lam |A|_* + gamma sum_t |s_t|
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
from groupmtl.baselines._multipliers import (
    Envelope,
    Multipliers,
    SpectralEnvelope,
    first_multiplier,
    with_deviations,
)
from groupmtl.baselines._objective import Evaluation, Metric, Objective, PointObjective


class _Objective(Multipliers, PointObjective):
    """The parts are the point, which holds A + S, and S."""

    def __init__(self, problem: Problem, point: Floats, outliers: Floats, lam: float, gamma: float) -> None:
        super().__init__(problem, point, outliers)
        pull, rho = first_multiplier(problem, point)
        self._low_rank = SpectralEnvelope(lam, pull, rho)
        self._sparse = Envelope(gamma, pull, rho)
        self.envelopes = [self._low_rank, self._sparse]

    def penalty(self, W: Floats, own: list[Floats]) -> Evaluation:
        (low_rank, for_A), (sparse, for_S) = self._low_rank(W - own[0]), self._sparse(own[0])
        return low_rank + sparse, [for_A, for_S - for_A]

    def metric(self, shaped: bool) -> Metric:
        # With S eliminated, the two terms act on W as springs in series.
        low_rank, sparse = self._low_rank.metric(False)[0], self._sparse.curvatures[:, 0]
        self._stiffness = low_rank + sparse
        self._follows = (low_rank / self._stiffness)[:, None]
        ridge, shapes, mix = self._low_rank.metric(shaped)
        return ridge * sparse / self._stiffness, shapes, mix * sparse / self._stiffness

    def precondition(self, gradients: list[Floats]) -> list[Floats]:
        for_point, for_S = gradients
        step = super().precondition(
            [with_deviations(for_point, for_point[:-1, :-1] + self._follows * for_S)]
        )[0]
        return [step, for_S / self._stiffness[:, None] + self._follows * step[:-1, :-1]]

    def result(self) -> tuple[Floats, dict[str, Floats]]:
        outliers = self._sparse.nearest
        return with_deviations(self.parts[0], self._low_rank.nearest + outliers), {"outliers": outliers}

    def values(self, point: Floats) -> tuple[float, float]:
        return (
            self.loss(point)[0] + sum(each.penalty for each in self.envelopes),
            self.loss(self.parts[0])[0] + sum(each.linearized() for each in self.envelopes),
        )


@dataclass(kw_only=True, repr=False, eq=False)
class RMTL(Baseline):
    """Low rank, with outlying tasks.

    Parameters
    ----------
    lam : float, sequence of floats or "auto"
        The strength of the trace norm.
    gamma : float, sequence of floats or "auto"
        The strength of the norms of the tasks' own parts.
    """

    lam: Strength = "auto"
    gamma: Strength = "auto"

    _name = "RMTL"
    _searched = ("gamma", "lam")

    def _ladder(self, name: str, scales: Scales, earlier: Params) -> Ladder:
        pilot = Pilot.of(scales)
        if name == "gamma":
            return Ladder(pilot.ridge * pilot.task_norm * 2.0 ** np.arange(-3, 7), start=5)
        return path(pilot.ridge * pilot.singular_value, 30, 1 / 30)

    def _objective(
        self, problem: Problem, params: Params, point: Floats, state: dict[str, Floats]
    ) -> Objective:
        outliers = state.get("outliers", np.zeros_like(point[:-1, :-1]))
        return _Objective(problem, point, outliers, params["lam"], params["gamma"])


@public
@dataclass(kw_only=True, repr=False, eq=False)
class RMTLRegressor(Regressor, RMTL):
    """Least squares with coefficients of low rank, except for a few outlying tasks. Convex."""


@public
class RMTLClassifier(Classifier, RMTL):
    """The logistic loss; otherwise as `RMTLRegressor`."""

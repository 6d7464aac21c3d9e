"""Whom (Kang, Grauman and Sha, "Learning with Whom to Share in Multi-Task Feature Learning", 2011):

    sum_t loss_t(w_t) + lam sum_g [tr(W Q_g W' + eps I)^(1/2)]²

The Q_g are diagonal, not negative, and sum to I. The penalty is concave in them, so descent ends at a
partition near its start. That start is a soft spectral clustering of the fit with one group.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr

from groupmtl._data.problem import Problem
from groupmtl._estimator.predicting import Classifier, Regressor
from groupmtl._estimator.registry import public
from groupmtl._fitted import Model
from groupmtl._groups.structure import ImposedStructure, ModelStructure
from groupmtl._selection.scales import Scales
from groupmtl._selection.search import Ladder
from groupmtl._support.parameters import Params, Strength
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


class _Objective(PointObjective):
    """The parts are the point and an R, groups × tasks, for which Q = R² over its column sums."""

    def __init__(self, problem: Problem, point: Floats, shares: Floats, lam: float, eps: float) -> None:
        super().__init__(problem, point, np.sqrt(shares))
        self._lam, self._eps = lam, eps

    def penalty(self, W: Floats, own: list[Floats]) -> Evaluation:
        lengths = np.square(own[0]).sum(axis=0)
        self._shares = own[0] ** 2 / lengths
        norms = self._norms = WeightedNorms(W, self._shares, self._eps)
        traces = norms.roots.sum(axis=1) + (W.shape[1] - norms.roots.shape[1]) * self._eps**0.5
        factors = 2 * self._lam * traces[:, None]
        self._mix, self._prices = factors * self._shares, factors * norms.leverages / lengths
        for_roots = own[0] * (self._prices - (self._shares * self._prices).sum(axis=0))
        return self._lam * squared_norm(traces), [norms.gradient(self._mix), for_roots]

    def metric(self, shaped: bool) -> Metric:
        norms, self._stiffness = self._norms, floored(self._prices)
        if not shaped:
            return ridge_metric(np.exp(-np.log(norms.roots).mean(axis=1)) @ self._mix)
        shapes = norms.inverses
        if norms.span is not None:
            outside = np.eye(len(norms.span)) - norms.span @ norms.span.T
            shapes = norms.span @ shapes @ norms.span.T + outside / self._eps**0.5
        return np.zeros(self.problem.n_tasks), list(shapes), self._mix

    def precondition_own(self, gradients: list[Floats]) -> list[Floats]:
        return [gradients[0] / self._stiffness]

    def result(self) -> tuple[Floats, dict[str, Floats]]:
        return self.parts[0], {"theta": self._shares.T}


def _soft_clusters(W: Floats, n_groups: int) -> Floats:
    """Of the squared cosines between tasks. Pivoted QR finds a typical task for each cluster."""
    directions = W / floored(np.linalg.norm(W, axis=1, keepdims=True))
    affinity = np.square(directions @ directions.T)
    degrees = np.sqrt(floored(affinity.sum(axis=0)))
    vectors = np.linalg.eigh(affinity / np.outer(degrees, degrees))[1][:, -n_groups:]
    left, _, right = np.linalg.svd(vectors[qr(vectors.T, mode="r", pivoting=True)[1][:n_groups]].T)
    shares = floored(np.square(vectors @ left @ right).T)
    return 0.9 * shares / shares.sum(axis=0) + 0.1 / n_groups


@dataclass(kw_only=True, repr=False, eq=False)
class Whom(Baseline):
    """A squared trace norm for each learned group.

    Parameters
    ----------
    lam : float, sequence of floats or "auto"
        The strength of the norms.
    eps : float, sequence of floats or "auto"
        Their smoothing, in the units of a squared coefficient.
    n_groups : int, sequence of ints or "auto"
        The most groups to use.
    """

    lam: Strength = "auto"
    eps: Strength = "auto"
    n_groups: Strength = "auto"

    _name = "Whom"
    _searched = ("n_groups", "eps", "lam")
    _counts = ("n_groups",)
    _path_ascends = True

    def _structure_of(self, model: Model) -> ModelStructure:
        return ImposedStructure(model, learns_theta=True)

    def _ladder(self, name: str, scales: Scales, earlier: Params) -> Ladder:
        pilot = Pilot.of(scales)
        if name == "n_groups":
            return Ladder([1, 2, 3, 4, 6], start=2)
        if name == "eps":
            return Ladder(pilot.singular_value**2 * np.array([1e-4, 1e-3, 1e-2]), start=1)
        return path(pilot.ridge / (2 * pilot.side), 1 / 8, 32)

    def _objective(
        self, problem: Problem, params: Params, point: Floats, state: dict[str, Floats]
    ) -> Objective:
        lam, eps = params["lam"], params["eps"]
        if state:
            return _Objective(problem, point, state["theta"].T, lam, eps)
        point = _Objective(problem, point, np.ones((1, problem.n_tasks)), lam, eps).solve(1e-3, 20).point
        shares = _soft_clusters(point[:-1, :-1], min(int(params["n_groups"]), problem.n_tasks))
        return _Objective(problem, point, shares, lam, eps)


@public
@dataclass(kw_only=True, repr=False, eq=False)
class WhomRegressor(Regressor, Whom):
    """Least squares with a squared trace norm within each of several learned groups."""


@public
class WhomClassifier(Classifier, Whom):
    """The logistic loss; otherwise as `WhomRegressor`."""

"""GO-MTL (Kumar and Daumé, "Learning Task Grouping and Overlap in Multi-Task Learning", 2012):

    sum_t loss_t(B s_t) + mu |S|_1 + lam |B|²

B starts from the leading singular vectors of the single-task fits.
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
from groupmtl.baselines._factored import FactoredObjective
from groupmtl.baselines._multipliers import Envelope, Multipliers
from groupmtl.baselines._objective import Objective


class _Objective(Multipliers, FactoredObjective):
    def __init__(
        self, problem: Problem, point: Floats, basis: Floats, codes: Floats, lam: float, mu: float
    ) -> None:
        # Rescaling a component leaves W alone, and is best where 2 lam |b|² = mu |s|_1.
        lengths, sums = np.square(basis).sum(axis=1), np.abs(codes).sum(axis=0)
        alive = (lengths > 1e-200) & (sums > 0)
        scale = np.cbrt(np.divide(mu * sums, 2 * lam * lengths, out=np.ones(len(sums)), where=alive))
        basis, codes = basis * scale[:, None], codes / scale
        super().__init__(problem, point, basis, codes, 2 * lam)
        self._lasso = Envelope(mu, np.zeros_like(codes), 2 * mu / (np.abs(codes).mean() or 1.0), True)
        self.envelopes = [self._lasso]

    def code_penalty(self, codes: Floats) -> tuple[float, Floats]:
        return self._lasso(codes)

    def code_curvatures(self) -> Floats:
        return self._lasso.curvatures

    def result(self) -> tuple[Floats, dict[str, Floats]]:
        basis, codes = self.parts[0], self._lasso.nearest
        return self.point([basis, codes, *self.parts[2:]]), {"basis": basis, "codes": codes}

    def values(self, point: Floats) -> tuple[float, float]:
        lagrangian = self.smooth_value(self.point(self.parts)) + self._lasso.linearized()
        return self.smooth_value(point) + self._lasso.penalty, lagrangian


@dataclass(kw_only=True, repr=False, eq=False)
class GOMTL(Baseline):
    """Components with sparse codes.

    Parameters
    ----------
    lam : float, sequence of floats or "auto"
        The strength of the ridge on the components.
    mu : float, sequence of floats or "auto"
        The strength of the ℓ1 norm of the codes.
    n_components : int, sequence of ints or "auto"
        The number of shared components. At most min(n_tasks, n_features) are used.
    """

    lam: Strength = "auto"
    mu: Strength = "auto"
    n_components: Strength = "auto"

    _name = "GOMTL"
    _searched = ("n_components", "lam", "mu")
    _counts = ("n_components",)
    # A component that has vanished does not come back.
    _path_ascends = True

    def _ladder(self, name: str, scales: Scales, earlier: Params) -> Ladder:
        pilot = Pilot.of(scales)
        if name == "n_components":
            return pilot.ranks()
        # W depends on lam mu² alone, so one of them is searched.
        if name == "lam":
            return Ladder([pilot.ridge / 2])
        mu = pilot.ridge * pilot.singular_value**2 / pilot.n_tasks**0.5
        return path(mu * (pilot.ridge / (2 * earlier["lam"])) ** 0.5, 1 / 30, 30)

    def _objective(
        self, problem: Problem, params: Params, point: Floats, state: dict[str, Floats]
    ) -> Objective:
        if not state:
            left, values, right = np.linalg.svd(point[:-1, :-1], full_matrices=False)
            kept = slice(int(params["n_components"]))
            state = {"basis": right[kept], "codes": (left * values)[:, kept]}
        return _Objective(problem, point, state["basis"], state["codes"], params["lam"], params["mu"])


@public
@dataclass(kw_only=True, repr=False, eq=False)
class GOMTLRegressor(Regressor, GOMTL):
    """Least squares with each task a sparse combination of shared components."""


@public
class GOMTLClassifier(Classifier, GOMTL):
    """The logistic loss; otherwise as `GOMTLRegressor`."""

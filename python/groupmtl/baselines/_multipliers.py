"""The method of multipliers, for norms of unknowns other than W: RMTL's two parts and GOMTL's codes.

It is the method of cpp/solvers/proximal.hpp, whose driver serves penalties on W itself. A norm of A is
replaced by its Moreau envelope at A + U / rho, and the envelope's gradient becomes the next multiplier U.
"""

from abc import abstractmethod

import numpy as np

from groupmtl._data.problem import Problem, Solution
from groupmtl._support.typing import Floats
from groupmtl.baselines._baseline import neutral_ridge
from groupmtl.baselines._objective import Metric, Objective, ridge_metric, squared_norm

_GROWTH = 2.5


def first_multiplier(problem: Problem, point: Floats) -> tuple[Floats, float]:
    """The multiplier that would make `point` stationary, and a rho a little above the ridge that would."""
    pull = -problem.evaluate(point)[1][:-1, :-1]
    neutral, size = neutral_ridge(problem), squared_norm(point[:-1, :-1])
    ridge = (squared_norm(pull) / size) ** 0.5 if size else neutral
    return pull, 3 * float(np.clip(ridge, 1e-6 * neutral, 100 * neutral))


class Envelope:
    """Of the summed lengths of a matrix's rows, or with `entrywise` of its entries' sizes."""

    def __init__(self, strength: float, multiplier: Floats, rho: float, entrywise: bool = False) -> None:
        self._strength, self._multiplier, self.rho, self._entrywise = strength, multiplier, rho, entrywise

    def __call__(self, A: Floats) -> tuple[float, Floats]:
        shifted = A + self._multiplier / self.rho
        self.nearest = self._shrink(shifted)
        self._gradient = self.rho * (shifted - self.nearest)
        self._argument = A
        return self.penalty + squared_norm(self._gradient) / (2 * self.rho), self._gradient

    def _shrink(self, shifted: Floats) -> Floats:
        lengths = np.abs(shifted) if self._entrywise else np.linalg.norm(shifted, axis=1, keepdims=True)
        return shifted * self._shares(lengths)

    def _shares(self, lengths: Floats) -> Floats:
        kept = np.maximum(lengths - self._strength / self.rho, 0)
        self.penalty = self._strength * float(kept.sum())
        shares = kept / np.maximum(lengths, 1e-300)
        self.curvatures = self.rho * (1 - shares)
        return shares

    def linearized(self) -> float:
        """The term's part in the Lagrangian, at the last argument and the next multiplier."""
        return float(np.vdot(self._gradient, self._argument))

    def advance(self, growth: float) -> None:
        self._multiplier = self._gradient
        self.rho *= growth


class SpectralEnvelope(Envelope):
    """Of the trace norm."""

    def _shrink(self, shifted: Floats) -> Floats:
        self._shifted, self._on_features = shifted, shifted.shape[1] <= shifted.shape[0]
        tall = shifted if self._on_features else shifted.T
        squares, self._basis = np.linalg.eigh(tall.T @ tall)
        self._values = np.sqrt(np.maximum(squares, 0))
        nearest = tall @ ((self._basis * self._shares(self._values)) @ self._basis.T)
        return nearest if self._on_features else nearest.T

    def metric(self, shaped: bool) -> Metric:
        n_tasks, weights = len(self._shifted), np.maximum(self.curvatures, 1e-300)
        if not shaped:
            return ridge_metric(np.full(n_tasks, np.exp(np.log(weights).mean())))
        # Directions that W does not reach cost about as much as its weakest.
        directions = self._basis
        if not self._on_features:
            directions = (
                self._shifted.T @ directions / np.maximum(self._values, 1e-6 * self._values[-1] or 1.0)
            )
        shape = (directions * (weights - weights[0])) @ directions.T
        return np.full(n_tasks, weights[0]), [shape], np.ones((1, n_tasks))


class Multipliers(Objective):
    envelopes: list[Envelope]

    @abstractmethod
    def values(self, point: Floats) -> tuple[float, float]:
        """The true objective at `result`, whose point is passed, and the Lagrangian at `parts`."""

    def advance(self, growth: float) -> None:
        for envelope in self.envelopes:
            envelope.advance(growth)

    def solve(self, tol: float, max_iter: int) -> Solution:
        """Stops when the two values agree. Under convexity their difference estimates the duality gap."""
        self.evaluate(self.parts)
        self.advance(1.0)
        noise = 1e-13 * self.problem.evaluate(self.problem.zeros())[0] + 1e-300
        history: list[float] = []
        steps, gap = 0, 0.1
        while True:
            inner = 0.03 * min(max(gap, tol), 0.1)
            steps += max(len(self.descend(inner, max_iter - steps)[0]) - 1, 1)
            point, state = self.result()
            value, lagrangian = self.values(point)
            if not history or value < history[-1]:
                best = point, state
            history.append(min([value, *history[-1:]]))
            gap = max(abs(value - lagrangian) - noise, 0) / (value + noise)
            converged = gap <= tol and inner <= tol
            if converged or steps >= max_iter:
                return Solution(best[0], np.array(history), bool(converged), steps, best[1])
            self.advance(_GROWTH if gap > tol else 1.0)


def with_deviations(point: Floats, W: Floats) -> Floats:
    point = point.copy()
    point[:-1, :-1] = W
    return point

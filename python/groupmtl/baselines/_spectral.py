"""The problem plus a ridge plus a function of W's singular values."""

from groupmtl._data.problem import Problem
from groupmtl._support.typing import Floats
from groupmtl.baselines._multipliers import (
    Multipliers,
    Rule,
    SpectralEnvelope,
    first_multiplier,
    with_deviations,
)
from groupmtl.baselines._objective import Evaluation, Metric, PointObjective, squared_norm


class SpectralObjective(Multipliers, PointObjective):
    def __init__(self, problem: Problem, point: Floats, rule: Rule, ridge: float = 0.0) -> None:
        super().__init__(problem, point)
        pull, rho = first_multiplier(problem, point)
        self._ridge, self._envelope = ridge, SpectralEnvelope(rule, pull - ridge * point[:-1, :-1], rho)
        self.envelopes = [self._envelope]

    def penalty(self, W: Floats, own: list[Floats]) -> Evaluation:
        value, gradient = self._envelope(W)
        return value + self._ridge / 2 * squared_norm(W), [gradient + self._ridge * W]

    def metric(self, shaped: bool) -> Metric:
        return self._envelope.metric(shaped, self._ridge)

    def result(self) -> tuple[Floats, dict[str, Floats]]:
        return with_deviations(self.parts[0], self._envelope.nearest), {}

    def values(self, point: Floats) -> tuple[float, float]:
        at_result, at_parts = (
            self.loss(each)[0] + self._ridge / 2 * squared_norm(each[:-1, :-1])
            for each in (point, self.parts[0])
        )
        return at_result + self._envelope.penalty, at_parts + self._envelope.linearized()

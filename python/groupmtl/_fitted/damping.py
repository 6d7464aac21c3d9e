"""The term that lets slopes in time level off outside the times from which they were learned.

At a distance d past its rows, a slope has acted for reach * tanh(d / reach). The population's reach is the
time that its rows span: it keeps 98% of its effect over a further quarter of that, and never adds more than
it did within it. As the trend may also go on, what is taken off counts as a standard deviation of doubt.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from groupmtl._fitted.mixed_terms import FactorEffects, cell_levels
from groupmtl._fitted.task_coefficients import TaskCoefficients
from groupmtl._fitted.term import Cells, Doubt, Term
from groupmtl._input import Schema
from groupmtl._support.typing import Floats, Ints

# A level's own trend rests on fewer rows and lasts less. Its reach is this share of the levels' usual span.
_OWN_REACH = 0.5
_FULLY_AHEAD = 1 / 6  # of that span: the mean horizon when three quarters foretell the fourth


@dataclass(frozen=True)
class Damping(Term):
    feature: int
    # For the tasks and then each factor, (levels + 1, 2): each level's first and last time, infinite if it
    # has no row. The last row has those of the population.
    spans: tuple[Floats, ...]
    widening: float = 1.0  # the factor on the doubt of a forecast; see _hierarchy/backtest.py

    def with_rows(self, codes: Sequence[Ints], sizes: Sequence[int], times: Floats, keeps_old: bool) -> Self:
        """With `keeps_old`, the population and the levels that have rows keep their spans."""
        spans = []
        for old, levels, size in zip(self.spans, codes, sizes, strict=True):
            old = np.insert(old, [-1] * (size + 1 - len(old)), [np.inf, -np.inf], axis=0)
            new, rows = old.copy(), np.append(levels, np.full(len(levels), size))
            np.minimum.at(new[:, 0], rows, np.tile(times, 2))
            np.maximum.at(new[:, 1], rows, np.tile(times, 2))
            spans.append(np.where(keeps_old & np.isfinite(old), old, new))
        return replace(self, spans=tuple(spans))

    @classmethod
    def without_rows(cls, feature: int, n_factors: int, widening: float) -> Self:
        return cls(feature, (np.array([[np.inf, -np.inf]]),) * n_factors, widening)

    def fits(self, schema: Schema) -> bool:
        sizes = [len(schema.tasks), *(len(each.levels) for each in schema.factors)]
        return self.feature == schema.time_feature and [each.shape for each in self.spans] == [
            (size + 1, 2) for size in sizes
        ]

    def margins(self, cells: Cells) -> Floats:
        levels = [cell_levels(cells, factor) for factor in range(len(self.spans))]
        return self.row_margins(cells.terms, levels, cells.times)

    def row_margins(self, terms: Sequence[Term], levels: Sequence[Ints], times: Floats) -> Floats:
        """The slopes are those of the model's `terms`. `levels` go by factor, and broadcast with `times`."""
        assert isinstance(terms[0], TaskCoefficients)
        slopes = terms[0].coefficients[..., self.feature]
        by_factor = {0: slopes - slopes[:, -1:]}
        by_factor |= {
            each.factor: each.slopes(self.feature) for each in terms if isinstance(each, FactorEffects)
        }
        margins = np.multiply.outer(slopes[:, -1], _lost_time(self.spans[0][-1:], np.array(0), times, 1.0))
        for factor, own in by_factor.items():
            spans = self.spans[factor]
            level = np.minimum(levels[factor], len(spans) - 1)
            margins = margins + own[:, level] * _lost_time(spans, level, times, _OWN_REACH)
        return -margins

    def doubt(self, cells: Cells) -> Doubt:
        return Doubt(np.square(self.margins(cells)), {})

    def ahead(self, task: Ints, times: Floats) -> Floats:
        """How much of the widening holds: none within a task's span, and all from some way outside it."""
        beyond, span = _beyond(self.spans[0], task, times)
        return np.minimum(np.abs(beyond) / (_FULLY_AHEAD * span), 1.0) if span else np.zeros_like(beyond)

    def inflation(self, cells: Cells) -> Floats:
        return 1 + (self.widening - 1) * self.ahead(cells.task, cells.times)


def _beyond(spans: Floats, level: Ints, times: Floats) -> tuple[Floats, float]:
    """How far the times lie outside their levels' spans, and the usual span."""
    lengths = np.diff(spans[:-1][np.isfinite(spans[:-1, 0])])
    spans = np.where(np.isfinite(spans), spans, spans[-1])
    span = float(lengths.mean() if lengths.any() else spans[-1, 1] - spans[-1, 0])
    return times - np.clip(times, spans[level, 0], spans[level, 1]), span


def _lost_time(spans: Floats, level: Ints, times: Floats, share: float) -> Floats:
    beyond, span = _beyond(spans, level, times)
    reach = share * span
    return beyond - reach * np.tanh(beyond / reach) if reach else beyond

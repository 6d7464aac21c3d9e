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
    lengths: Floats  # the usual span of each one's levels
    widening: float  # the factor on the doubt of a forecast; see _hierarchy/backtest.py

    @classmethod
    def without_rows(cls, feature: int, n_factors: int, widening: float) -> Self:
        return cls(feature, (np.array([[np.inf, -np.inf]]),) * n_factors, np.zeros(n_factors), widening)

    def with_rows(self, codes: Sequence[Ints], sizes: Sequence[int], times: Floats, keeps_old: bool) -> Self:
        """With `keeps_old`, nothing changes for the population and the levels that have rows."""
        spans, lengths = [], []
        for old, levels, size in zip(self.spans, codes, sizes, strict=True):
            old = np.insert(old, [-1] * (size + 1 - len(old)), [np.inf, -np.inf], axis=0)
            new, rows = old.copy(), np.append(levels, np.full(len(levels), size))
            np.minimum.at(new[:, 0], rows, np.tile(times, 2))
            np.maximum.at(new[:, 1], rows, np.tile(times, 2))
            spans.append(np.where(keeps_old & np.isfinite(old), old, new))
            own = np.diff(new[:-1][np.isfinite(new[:-1, 0])])
            lengths.append(own.mean() if own.any() else new[-1, 1] - new[-1, 0])
        return replace(self, spans=tuple(spans), lengths=self.lengths if keeps_old else np.array(lengths))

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
        # A task that was added has been fitted with every slope at its own times, whatever their spans.
        task = self._spans(0, levels[0])

        def lost(spans: Floats, reach: float) -> Floats:
            hull = np.minimum(spans[0], task[0]), np.maximum(spans[1], task[1])
            distance = times - np.clip(times, *hull)
            return distance - reach * np.tanh(distance / reach) if reach else distance

        population = self.spans[0][-1]
        margins = np.multiply.outer(slopes[:, -1], lost(population, population[1] - population[0]))
        for factor, own in by_factor.items():
            level = np.minimum(levels[factor], len(self.spans[factor]) - 1)
            margins = margins + own[:, level] * lost(
                self._spans(factor, level), _OWN_REACH * self.lengths[factor]
            )
        return -margins

    def doubt(self, cells: Cells) -> Doubt:
        return Doubt(np.square(self.margins(cells)), {})

    def ahead(self, task: Ints, times: Floats) -> Floats:
        """How much of the widening holds: none within a task's span, and all from some way outside it."""
        distance, full = np.abs(times - np.clip(times, *self._spans(0, task))), _FULLY_AHEAD * self.lengths[0]
        return np.minimum(distance, full) / (full or 1.0)

    def inflation(self, cells: Cells) -> Floats:
        return 1 + (self.widening - 1) * self.ahead(cells.task, cells.times)

    def _spans(self, factor: int, level: Ints) -> Floats:
        """The levels' first times, and their last. A level without rows has the population's."""
        spans = self.spans[factor][np.minimum(level, len(self.spans[factor]) - 1)]
        return np.moveaxis(np.where(np.isfinite(spans), spans, self.spans[factor][-1]), -1, 0)

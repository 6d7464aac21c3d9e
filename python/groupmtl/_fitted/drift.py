"""The term of a level that drifts in time: a path that all tasks share, and one of each task's own.

A task's path is known through its past: what the other terms leave of its targets at each time. Given those
terms, a Kalman smoother S gives its mean and variance at any time. An error e in their coefficients changes
the past by -X e, and so the path by -S X e. That is how the path loads on the other terms' sources of doubt,
and it largely cancels their own loadings near the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from groupmtl._fitted.mixed_terms import FactorEffects, MixedTasks, level_doubt, stacked
from groupmtl._fitted.processes import Process, SharedDrift
from groupmtl._fitted.term import BLOCK_SIZE, Cells, Doubt, Term
from groupmtl._input import Schema
from groupmtl._support.typing import Floats, Ints


class Smoothed(NamedTuple):
    """At some pairs of task and time: S applied to the past's residuals, features and shared columns."""

    means: Floats
    variances: Floats
    features: Floats
    columns: Floats


@dataclass(frozen=True)
class Paths:
    """One problem's drift, in the hierarchical model's standard units."""

    shared: SharedDrift
    means: Floats  # of the shared path's coefficients
    root: Floats  # (the population's sources, those coefficients)
    own: Process  # for a noise of 1
    scales: Floats  # of its variances: each task's noise, and last an unseen one's
    # The past has an entry for each task's distinct times, in order.
    starts: Ints
    times: Floats
    precisions: Floats
    residuals: Floats
    features: Floats  # their means, with the intercept's last

    @property
    def is_valid(self) -> bool:
        """`load` asks."""
        has_ends = self.starts[0] == 0 and self.starts[-1] == len(self.times)
        return has_ends and np.diff(self.starts).min() >= 0 and len(self.means) == len(self.shared.knots)

    def smoothed(self, task: Ints, times: Floats, *, with_doubt: bool = False) -> Smoothed:
        """Without `with_doubt`, the features and columns are left empty."""
        task, sizes = np.minimum(task, len(self.starts) - 1), np.append(np.diff(self.starts), 0)
        present = np.unique(task)
        sizes = sizes[present]
        past = np.repeat(self.starts[present] - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())
        known = [self.residuals[past, None]]
        if with_doubt:
            known += [self.features[past], self.shared.columns(self.times[past])]
        # The rows that are asked for join the past without weight.
        series, moments = np.append(np.repeat(present, sizes), task), np.append(self.times[past], times)
        order = np.lexsort((moments, series))
        is_asked, precisions = order >= len(past), np.append(self.precisions[past], np.zeros(len(task)))
        values = np.zeros((len(order), sum(each.shape[1] for each in known)))
        values[~is_asked] = np.hstack(known)
        starts = np.append(np.searchsorted(series[order], present), len(order))
        means, variances = self.own.panel(starts, moments[order], precisions[order]).smooth(values, is_asked)
        back, width = np.argsort(order[is_asked]), 1 + self.features.shape[1]
        means = means[back]
        return Smoothed(means[:, 0], variances[back] * self.scales[task], means[:, 1:width], means[:, width:])

    def shared_moments(self, times: Floats) -> tuple[Floats, Floats]:
        """The shared path's mean, and the variance of what its knots leave open."""
        distinct, places = np.unique(times, return_inverse=True)
        step = 1 + BLOCK_SIZE // (1 + len(self.means))
        blocks = map(self.shared.columns, np.split(distinct, range(step, len(distinct), step)))
        means, rest = np.hstack([[each @ self.means, self.shared.rest(each)] for each in blocks])
        return means[places], rest[places]


@dataclass(frozen=True)
class Drift(Term):
    unit: float  # of a standard margin
    paths: tuple[Paths, ...]  # for each problem

    def fits(self, schema: Schema) -> bool:
        return schema.time_column is not None and all(
            len(each.scales) == len(schema.tasks) + 1 for each in self.paths
        )

    def margins(self, cells: Cells) -> Floats:
        return self.row_margins(*_flat(cells)).reshape(-1, *cells.shape)

    def row_margins(self, task: Ints, times: Floats) -> Floats:
        """(n_problems, n_rows)."""
        return self.unit * np.array(
            [each.smoothed(task, times).means + each.shared_moments(times)[0] for each in self.paths]
        )

    def unseen_variances(self, cells: Cells) -> Floats:
        """No row has shown the way that a path takes between the times and after them."""
        task, times = _flat(cells)
        variances = [
            each.smoothed(task, times).variances + each.shared_moments(times)[1] for each in self.paths
        ]
        return self.unit**2 * np.reshape(variances, (-1, *cells.shape))

    def doubt(self, cells: Cells) -> Doubt:
        found = [self._one_doubt(cells, problem) for problem in range(len(self.paths))]
        loadings = {name: stacked([each[name] for _, each in found]) for name in found[0][1]}
        return Doubt(np.array([own for own, _ in found]), loadings)

    def numbers_per_row(self, cells: Cells) -> int:
        width = sum(len(each.root) for each in self.paths)
        return width * (len(cells.schema.tasks) if cells.crossed else 1)

    def _one_doubt(self, cells: Cells, problem: int) -> tuple[Floats, dict[str, Floats]]:
        (task, times), paths, tasks = _flat(cells), self.paths[problem], cells.terms[0]
        assert isinstance(tasks, MixedTasks)
        found, columns = paths.smoothed(task, times, with_doubt=True), paths.shared.columns(times)
        z = -self.unit * found.features.reshape(*cells.shape, -1)
        own = self.unit**2 * (found.variances + paths.shared.rest(columns)).reshape(cells.shape)
        shared = (self.unit * (columns - found.columns) @ paths.root.T).reshape(*cells.shape, -1)
        loadings = {"population": shared + z @ tasks.populations[problem].root.T}
        # The factors that hold whole tasks were fitted together with the paths.
        by_factor = {0: tasks} | {
            each.factor: each for each in cells.terms if isinstance(each, FactorEffects)
        }
        for factor in [0, *(parent.factor for parent in tasks.deviations[problem].parents)]:
            deviations = by_factor[factor].deviations[problem]
            more, theirs = level_doubt(z[..., deviations.columns], deviations, factor, cells)
            own = own + more
            loadings |= {name: loadings.get(name, 0) + each for name, each in theirs.items()}
        return own, loadings


def paths_agree(terms: Sequence[Term]) -> bool:
    """Whether a drift loads on the population's sources. `load` asks."""
    tasks = terms[0]
    return all(
        isinstance(tasks, MixedTasks)
        and [len(each.root) for each in term.paths] == [len(each.root) for each in tasks.populations]
        for term in terms
        if isinstance(term, Drift)
    )


def _flat(cells: Cells) -> tuple[Ints, Floats]:
    return np.broadcast_to(cells.task, cells.shape).ravel(), np.broadcast_to(cells.times, cells.shape).ravel()

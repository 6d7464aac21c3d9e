"""Rows in time order, and the *wide* model, in which the shared path's columns are features.

Wide features are (the features, the intercept, the path's columns, the intercept again). So the features keep
their positions, and the last is still the intercept's. Its coefficient stays zero. The wide model has the
tasks, and the factors that hold whole tasks, whose columns the filter keeps within one level.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from groupmtl._fitted import Deviations, Paths, Process, SharedDrift
from groupmtl._hierarchy.posterior import Posterior
from groupmtl._hierarchy.rows import ROW_ARRAYS, Rows
from groupmtl._support.native import core
from groupmtl._support.typing import Floats, Ints


@dataclass(frozen=True)
class Series:
    """The rows are ordered by task, and then by time."""

    rows: Rows
    times: Floats

    @classmethod
    def of(cls, rows: Rows, times: Floats) -> Self:
        return cls(rows, times).take(np.lexsort((times, rows.codes[0])))

    def take(self, kept: Ints) -> Self:
        return type(self)(self.rows.take(kept), self.times[kept])

    def changed(self, **fields: Any) -> Self:
        """With other fields in its rows."""
        return type(self)(replace(self.rows, **fields), self.times)

    def joined(self, other: "Series") -> tuple[Self, np.ndarray]:
        """With the other's rows, after its own at equal times; and a mask of them."""
        pair = self.rows, other.rows
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(each, name) for each in pair]) for name in ROW_ARRAYS
        }
        codes = tuple(map(np.append, self.rows.codes, other.rows.codes))
        both = type(self)(replace(other.rows, **arrays, codes=codes), np.append(self.times, other.times))
        order = np.lexsort((both.times, codes[0]))
        return both.take(order), order >= len(self.times)

    @cached_property
    def starts(self) -> Ints:
        return np.searchsorted(self.rows.codes[0], np.arange(self.rows.sizes[0] + 1))

    @cached_property
    def is_new_time(self) -> np.ndarray:
        """Whether a row is its task's first at its time."""
        return (np.diff(self.times, prepend=np.nan) != 0) | (np.diff(self.rows.codes[0], prepend=-1) != 0)

    def panel(self, own: Process) -> core.Panel:
        return own.panel(self.starts, self.times, self.rows.weight * self.rows.precision)

    def wide(self, shared: SharedDrift, kept: list[int]) -> Self:
        """With wide features, and only the `kept` factors."""
        rows = self.rows
        return self.changed(
            features=np.hstack([rows.features, shared.columns(self.times), rows.features[:, -1:]]),
            codes=tuple(rows.codes[at] for at in kept),
            sizes=tuple(rows.sizes[at] for at in kept),
        )

    def whitened(self, own: Process) -> tuple[Rows, float]:
        """Independent Gaussian rows, and the logarithm of the transformation's Jacobian."""
        rows, panel = self.rows, self.panel(own)
        target, log_determinant = panel.whiten(rows.target[:, None])
        return replace(
            rows, features=panel.whiten(rows.features)[0], target=target[:, 0]
        ), -log_determinant / 2


def kept_factors(posterior: Posterior) -> list[int]:
    """Those of the wide model."""
    return [0, *sorted(parent.factor for parent in posterior.factors[0].parents)]


def effects(rows: Rows, factor: int, deviations: Deviations) -> Floats:
    means = deviations.means[rows.codes[factor]]
    return np.einsum("nq,nq->n", rows.features[:, deviations.columns], means)


def mean_margins(posterior: Posterior, rows: Rows) -> Floats:
    parts = (effects(rows, factor, each) for factor, each in enumerate(posterior.factors))
    return sum(parts, start=rows.features @ posterior.population.mean)


def _renumbered(deviations: Deviations, numbers: dict[int, int]) -> Deviations:
    parents = tuple(replace(each, factor=numbers[each.factor]) for each in deviations.parents)
    return replace(deviations, parents=parents)


def widened(posterior: Posterior) -> Posterior:
    population, paths, kept = posterior.population, posterior.paths, kept_factors(posterior)
    assert paths is not None
    population = replace(
        population,
        mean=np.concatenate([population.mean, paths.means, [0.0]]),
        root=np.hstack([population.root, paths.root, np.zeros((len(paths.root), 1))]),
    )
    numbers = {factor: at for at, factor in enumerate(kept)}
    factors = [_renumbered(posterior.factors[factor], numbers) for factor in kept]
    return replace(posterior, population=population, factors=factors, corrections=None)


def narrowed(wide: Posterior, kept: list[int], cutting: dict[int, Deviations], paths: Paths) -> Posterior:
    """The reverse. The factors that cut across tasks' rows count as independent of all else."""
    population, width = wide.population, paths.features.shape[1]
    factors = {
        factor: _renumbered(each, dict(enumerate(kept)))
        for factor, each in zip(kept, wide.factors, strict=True)
    }
    for factor, each in cutting.items():
        factors[factor] = replace(
            each, loadings=np.zeros((*each.means.shape, len(population.root))), parents=()
        )
    population = replace(
        population,
        mean=population.mean[:width],
        root=population.root[:, :width],
        group_root=population.group_root[:, :width],
    )
    return replace(wide, population=population, factors=[factors[at] for at in sorted(factors)], paths=paths)


def paths_of(wide: Posterior, series: Series, own: Process, shared: SharedDrift) -> Paths:
    """From the wide model's working rows, of which those at one time are merged."""
    rows, firsts = series.rows, np.flatnonzero(series.is_new_time)
    width, weights = rows.features.shape[1] - len(shared.knots) - 1, rows.weight * rows.precision
    precisions = np.add.reduceat(weights, firsts)
    values = np.column_stack([rows.target - mean_margins(wide, rows), rows.features[:, :width]])
    means = np.add.reduceat(weights[:, None] * values, firsts) / precisions[:, None]
    return Paths(
        shared=shared,
        means=wide.population.mean[width:-1],
        root=wide.population.root[:, width:-1],
        own=own,
        scales=wide.expected_noise,
        starts=np.searchsorted(firsts, series.starts),
        times=series.times[firsts],
        precisions=precisions,
        residuals=means[:, 0],
        features=means[:, 1:],
    )

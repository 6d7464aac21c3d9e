"""One problem's rows, in the hierarchical model's standard units."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from groupmtl._families import Family
from groupmtl._support.typing import Floats, Ints

ROW_ARRAYS = "features", "target", "offset", "weight", "precision"


@dataclass(frozen=True)
class Rows:
    """They are ordered by task, which is factor 0. The last feature is the intercept's."""

    features: Floats
    target: Floats
    offset: Floats
    weight: Floats  # how many observations a row stands for
    precision: Floats  # its noise variance is the common one over this
    codes: tuple[Ints, ...]  # by factor
    sizes: tuple[int, ...]  # the factors' numbers of levels
    family: Family
    noise_is_given: bool = False  # as 1, by the precisions

    are_sites: ClassVar[bool] = False  # see site_rows.py

    @classmethod
    def of_tasks(cls, features: Floats, target: Floats, task: Ints, n_tasks: int, family: Family) -> Self:
        ones = np.ones(len(target))
        return cls(features, target, 0 * ones, ones, ones, (task,), (n_tasks,), family)

    @property
    def learns_noise(self) -> bool:
        return self.family.has_units and not self.noise_is_given

    @property
    def learns_task_noise(self) -> bool:
        """Heavy tails leave nothing for a task's own noise to explain."""
        return self.learns_noise and self.family.is_quadratic

    def totals(self, values: Floats, factor: int = 0) -> Floats:
        """Sums over each level's rows."""
        if values.ndim == 1:
            return np.asarray(np.bincount(self.codes[factor], values, self.sizes[factor]), float)
        n = len(values)
        member = sparse.csc_array((np.ones(n), self.codes[factor], np.arange(n + 1)), (self.sizes[factor], n))
        return member @ values

    @cached_property
    def counts(self) -> Floats:
        """Each task's number of observations."""
        return self.totals(self.weight)

    @cached_property
    def information(self) -> float:
        return float(self.weight @ self.precision)

    @cached_property
    def shares(self) -> Floats:
        """Each row's share of the information."""
        return self.weight * self.precision / self.information

    @property
    def n_events(self) -> float:
        """Of labels or counts."""
        return float(self.weight @ self.target)

    def leverage_gram(self, basis: Floats) -> Floats:
        """Of the columns in an orthonormal basis, with the rows weighed by their leverage."""
        columns = self.features @ basis
        return (columns.T * (self.shares * np.square(columns).sum(axis=1))) @ columns

    def cannot_vary(self, factor: int) -> bool:
        """Whether nothing could show the factor's variance. One level's deviation passes for the population's
        effect, and that of a level with one label only rescales the odds."""
        return self.sizes[factor] == 1 or (
            self.family.has_labels and self.totals(self.weight, factor).max() <= 1 + 1e-9
        )

    def within_tasks(self, values: Floats) -> Floats:
        """Columns less their tasks' means. Without an intercept they stay as they are."""
        ones = self.features[:, -1:]
        weighted = self.shares[:, None] * ones
        means = self.totals(weighted * values) / np.maximum(self.totals(weighted * ones), 1e-300)
        within = means[self.codes[0]]
        within *= -ones
        within += values
        return within

    def take(self, kept: Ints | slice) -> Self:
        arrays = {name: getattr(self, name)[kept] for name in ROW_ARRAYS}
        return replace(self, **arrays, codes=tuple(each[kept] for each in self.codes))

    def of_some_tasks(self, tasks: Ints) -> Self:
        """The rows of these tasks, which ascend and are numbered afresh. There is no other factor."""
        rows = self.take(np.flatnonzero(np.isin(self.codes[0], tasks)))
        return replace(rows, codes=(np.searchsorted(tasks, rows.codes[0]),), sizes=(len(tasks),))

    def of_run(self, tasks: slice) -> Self:
        """The same for consecutive tasks, without a copy of the features."""
        # NumPy would convert all the codes to the type of the numbers sought.
        ends = np.array([tasks.start, tasks.stop], self.codes[0].dtype)
        rows = self.take(slice(*np.searchsorted(self.codes[0], ends)))
        return replace(rows, codes=(rows.codes[0] - ends[0],), sizes=(int(ends[1] - ends[0]),))


def roots_as_rows(matrices: Floats) -> Floats:
    """For each positive semidefinite matrix M, rows R with R'R = M. What is below rounding becomes zero, so
    that columns which are collinear stay exactly so."""
    units = np.sqrt(np.maximum(np.einsum("tii->ti", matrices), 1e-300))
    values, vectors = np.linalg.eigh(matrices / units[:, None] / units[:, :, None])
    values *= values > 1e-15 * len(units.T) * values[:, -1:]
    return np.sqrt(values)[:, :, None] * vectors.swapaxes(1, 2) * units[:, None]

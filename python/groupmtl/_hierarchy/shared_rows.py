"""What follows when each row of X serves several tasks at once, as with a 2-D y."""

from typing import NamedTuple, Self

import numpy as np

from groupmtl._hierarchy.columns import MANY, Ties
from groupmtl._hierarchy.rows import Rows
from groupmtl._support.numerics import triangular_root
from groupmtl._support.typing import Floats, Ints

_FEWEST_SPARE_ROWS = 3  # beyond the rank of X, from which to judge whether tasks share their noise


class Condensed(NamedTuple):
    """Fewer columns under which the margins have the same prior. Original column j has `sizes[j]` times the
    standard deviation of column `sources[j]`."""

    features: Floats
    ties: Ties
    sources: Ints
    sizes: Floats

    @classmethod
    def of(cls, features: Floats, ties: Ties, kind: int, distinct: "DistinctRows") -> Self:
        """The variances of this kind become one. Their prior is then the same in every orthonormal basis, and
        only the directions that the rows span are kept."""
        is_member = np.append(ties.kinds == kind, False)[ties.of_column]
        sources, sizes = np.cumsum(~is_member) - 1, np.ones(len(is_member))
        if not is_member.any():
            return cls(features, ties, sources, sizes)
        own = ties.of_column[is_member]
        sources[is_member] = np.count_nonzero(~is_member)
        sizes[is_member] = np.exp((ties.anchors[own] - ties.anchors[own[0]]) / 2)
        spanned = triangular_root(features[distinct.first][:, is_member] * sizes[is_member])
        of_column = np.append(ties.of_column[~is_member], np.full(spanned.shape[1], own[0]))
        used = np.unique(of_column[of_column >= 0])
        of_column = np.where(of_column < 0, -1, np.searchsorted(used, of_column))
        return cls(
            np.hstack([features[:, ~is_member], spanned[distinct.of_row]]),
            Ties(of_column, *(each[used] for each in ties[1:])),
            sources,
            sizes,
        )

    def of_columns(self, values: Floats) -> Floats:
        """From a value for each original column to one for each of these."""
        condensed = np.zeros(self.features.shape[1])
        condensed[self.sources] = values
        return condensed


class DistinctRows(NamedTuple):
    first: Ints  # one row of each kind
    of_row: Ints
    n_cells: int  # the pairs of a kind of row and a task

    @classmethod
    def of(cls, rows: Rows) -> Self:
        # Rows that differ have different sums under weights that are unrelated to them.
        sums = np.einsum("ij,j->i", rows.features, np.random.default_rng(0).random(rows.features.shape[1]))
        _, first, of_row = np.unique(sums, return_index=True, return_inverse=True)
        return cls(first, of_row, len(np.unique(of_row * rows.sizes[0] + rows.codes[0])))

    def are_few_for(self, n_slopes: int) -> bool:
        """Whether that many slopes could fit nearly anything, even noise that the tasks on one row share."""
        return n_slopes >= MANY and len(self.first) <= min(n_slopes, self.n_cells / 2)


def tasks_per_witness(rows: Rows, distinct: DistinctRows, residuals: Floats) -> float:
    """How many tasks say as much about the covariance of the slopes as one independent task would.

    Targets that are measured on the same rows often share their noise, which would pass for slopes that move
    together. Off the span of X there is only noise. In those r dimensions, independent tasks have squared
    correlations of 1 / r, and what exceeds that inflates the variance of a second moment.
    """
    n_rows, n_tasks, width = len(distinct.first), rows.sizes[0], rows.features.shape[1]
    if width <= MANY or n_rows * n_tasks > 2 * distinct.n_cells:
        return 1.0
    table = np.zeros((n_rows, n_tasks))
    np.add.at(table, (distinct.of_row, rows.codes[0]), residuals)
    fit, _, rank, _ = np.linalg.lstsq(rows.features[distinct.first], table, rcond=1e-7)
    if (spare := n_rows - rank) < _FEWEST_SPARE_ROWS:
        return float(n_tasks)  # the worst case
    table -= rows.features[distinct.first] @ fit
    table /= np.maximum(np.linalg.norm(table, axis=0), 1e-300)
    squares = np.square(table.T @ table if n_tasks < n_rows else table @ table.T).sum()
    return max(1 + (squares / n_tasks - 1 - (n_tasks - 1) / spare) / (1 - 1 / spare), 1.0)

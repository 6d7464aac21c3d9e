"""Rows that lie elsewhere, in pieces, and what a pass over one piece adds up.

A piece's margins are measured from its data set's origins, so coefficients reach it as a term takes them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from groupmtl._data.features import Features, is_compressed
from groupmtl._data.rows import RowData
from groupmtl._data.totals import Totals, triangles
from groupmtl._families import Family, Gaussian
from groupmtl._support.native import core
from groupmtl._support.typing import Floats, Ints

# exp(m) and its square stay finite. No fit comes near it, but a first step may.
WIDEST_MARGIN = 200.0
# A badly fitted row has slope but no curvature. This floor keeps its working target finite, and changes no
# gradient.
_LEAST_CURVATURE_PER_SLOPE = 1e-6


@dataclass(frozen=True)
class Piece:
    """Observations of positive weight, ordered by task. All but `features` have an entry for each."""

    features: Features
    rows: Ints
    task: Ints
    block: Ints
    target: Floats
    weight: Floats
    offset: Floats

    @classmethod
    def of(cls, data: RowData, origin: Floats) -> "Piece":
        """All in block 0. Dense features are copied once, to where a pass reads them at full speed."""
        features, rows = Features(data.features.matrix, data.precision, origin), data.rows
        if not is_compressed(features.matrix):
            used, rows = np.unique(rows, return_inverse=True) if data.wide else (rows, np.arange(len(rows)))
            features = Features(core.gather_rows(features.parts, origin, used), data.precision, 0 * origin)
        weight = np.ones(len(rows)) if data.weight is None else data.weight
        offset = np.zeros(len(rows)) if data.offset is None else data.offset
        return cls(features, rows, data.task, np.zeros(len(rows), np.int32), data.target, weight, offset)

    def __sizeof__(self) -> int:
        matrix = self.features.matrix
        numbers = matrix.nnz * 2 if self.features.is_sparse else matrix.shape[0] * self.features.row_cost
        return 8 * (numbers + 5 * len(self.rows))

    def counted(self, counts: Floats) -> "Piece":
        """With its weights multiplied by `counts[block, task]`. Tasks beyond those are left out."""
        times = np.pad(counts, ((0, 0), (0, 1)))[self.block, np.minimum(self.task, counts.shape[1])]
        kept = slice(None) if times.all() else np.flatnonzero(times)
        arrays = {name: getattr(self, name)[kept] for name in ("rows", "task", "block", "target", "offset")}
        return replace(self, **arrays, weight=(self.weight * times)[kept])

    @property
    def _runs(self) -> tuple[Ints, Ints]:
        """The tasks that it has, and where the observations of each begin and the last one's end."""
        firsts = np.flatnonzero(np.append(True, self.task[1:] != self.task[:-1]))
        return self.task[firsts].astype(np.int64), np.append(firsts, len(self.task))

    def margins(self, coef: Floats) -> Floats:
        """`coef` has a row for every task, and the intercept last."""
        tasks, starts = self._runs
        term = self.features.row_term(self.rows, starts, self.target, None, Gaussian(), self.offset)
        return term.margins(coef[tasks])

    def variances(self, roots: Floats) -> Floats:
        """Of the margins, where a task's coefficients have the covariance root root'."""
        tasks, starts = self._runs
        term = self.features.row_term(self.rows, starts, self.target, None, Gaussian(), None)
        squares = (np.square(term.margins(roots[tasks, :, at])) for at in range(roots.shape[2]))
        return sum(squares, start=np.zeros(len(self.rows)))

    def totals(self, *columns: Floats) -> Totals:
        """Weighted, by task."""
        tasks, starts = self._runs
        return Totals(
            tasks, np.column_stack([np.add.reduceat(self.weight * each, starts[:-1]) for each in columns])
        )

    def grams(self, target: Floats, factor: Floats | float, *columns: Floats) -> Totals:
        """By task, the `triangles` of the Gram matrix under `factor` times the weights, and then `totals`."""
        tasks, starts = self._runs
        grams = triangles(self.features.grams(self.rows, starts, target, self.weight * factor))
        return Totals(tasks, np.hstack([grams, self.totals(*columns).values]) if columns else grams)

    def losses(self, family: Family, index: int, margins: Floats) -> Floats:
        """In one of the family's problems."""
        return family.native().losses(margins, family.problem_targets(self.target)[index])

    def expansion(self, family: Family, index: int, coef: Floats) -> Totals:
        """`grams` of the least squares that has the loss's slope and curvature at `coef`, and then the loss.
        Its targets are measured from the present margins."""
        margins = self.margins(coef)
        target = family.problem_targets(self.target)[index]
        slopes, curvatures = family.derivatives(margins.clip(-WIDEST_MARGIN, WIDEST_MARGIN), target)
        curvatures = np.maximum(curvatures, _LEAST_CURVATURE_PER_SLOPE * np.abs(slopes))
        return self.grams(-slopes / curvatures, curvatures, family.native().losses(margins, target))


Work = Callable[[Piece], Totals | None]


class Pieces(Protocol):
    def total(self, work: Work) -> Totals | None:
        """One pass. None stands for no rows."""


@dataclass(frozen=True)
class InMemory:
    piece: Piece

    def total(self, work: Work) -> Totals | None:
        return work(self.piece)


@dataclass(frozen=True)
class Pooled:
    """Several sets of rows, each as one block."""

    sets: tuple[Pieces, ...]

    def total(self, work: Work) -> Totals | None:
        def in_block(block: int) -> Work:
            return lambda piece: work(replace(piece, block=np.full_like(piece.block, block)))

        found = [each for at, rows in enumerate(self.sets) if (each := rows.total(in_block(at)))]
        return sum(found[1:], start=found[0]) if found else None

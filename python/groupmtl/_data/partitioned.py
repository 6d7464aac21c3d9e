"""Labels or counts that stay where they lie. Whatever is asked of them takes a pass, which returns sums."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Any, Self

import numpy as np

from groupmtl._data.blocks import InBlocks
from groupmtl._data.dataset import Dataset
from groupmtl._data.errors import Errors
from groupmtl._data.expansion import ExpandedProblem, Expansion
from groupmtl._data.pieces import InMemory, Piece, Pieces, Pooled
from groupmtl._data.problem import Problem
from groupmtl._data.rows import RowData
from groupmtl._data.totals import Totals, from_triangles
from groupmtl._families import Family
from groupmtl._support.threads import check_cancelled
from groupmtl._support.typing import Floats

# The columns of a tally. After them comes, for each problem, the sum of the family's `edges`.
_WEIGHT, _NUMBER, _TARGET, _EXPOSURE, _EDGES = range(5)
_KEPT_LOSSES = 32  # a blend asks for those of its few members again and again


class PartitionedData(InBlocks):
    """Its `terms` are the Gram matrices of the features alone. The losses are those of its `problems`."""

    def __init__(
        self, pieces: Pieces, tally: Floats, family: Family, precision: Floats, origin: Floats, centre: float
    ) -> None:
        """`tally[b, t]` has the sums of task t's rows in block b."""
        self.pieces, self._tally, self.family = pieces, tally, family
        self.precision, self.origin, self.n_features = precision, origin, len(origin)
        self.target_origin, self.margin_origin = 0.0, centre
        self._count(tally[..., _WEIGHT], None)
        # These are shared with the same rows under other shapes. The first goes by problem.
        self._latest: dict[int, tuple[Family, Expansion]] = {}
        self._losses: dict[tuple[Family, bytes], Floats] = {}
        self._kept: dict[str, Any] = {}

    @classmethod
    def read(
        cls,
        pieces: Pieces,
        shape: tuple[int, int],
        family: Family,
        precision: Floats,
        origin: Floats,
        centered: bool,
    ) -> Self:
        """`shape` has the numbers of blocks and tasks. Rows of further tasks are left out."""
        n_blocks, n_tasks = shape

        def work(piece: Piece) -> Totals:
            sums = [piece.weight * each for each in (piece.target, np.exp(piece.offset))]
            edges: list[Any] = [family.edges(each) for each in family.problem_targets(piece.target)]
            cells = piece.block.astype(np.int64) * (n_tasks + 1) + np.minimum(piece.task, n_tasks)
            return Totals.of(cells, [piece.weight, np.ones(len(cells)), *sums, *edges])

        if (sums := pieces.total(work)) is None:
            raise ValueError("No partition of X has a row with a target and a positive sample weight.")
        tally = sums.dense(n_blocks * (n_tasks + 1)).reshape(n_blocks, n_tasks + 1, -1)[:, :-1]
        weight, _, target, exposure = tally.sum(axis=(0, 1))[:_EDGES, None]
        centre = family.centre(target / weight, weight, np.log(exposure / weight)) if centered else 0.0
        return cls(pieces, tally, family, precision, origin, centre)

    @classmethod
    def pool(cls, train: Dataset, held_out: Dataset) -> tuple[Self, Self]:
        """Both sets as one, and the held-out part of it, with the training set's origins and tasks."""

        def pieces(data: Any) -> Pieces:
            return InMemory(Piece.of(data, train.origin)) if isinstance(data, RowData) else data.pieces

        both = Pooled((pieces(train), pieces(held_out)))
        pooled = cls.read(both, (2, train.n_tasks), train.family, train.precision, train.origin, False)
        pooled.margin_origin = train.margin_origin
        return pooled, pooled._with(np.array([[0.0], [1.0]]))

    def _with(self, counts: Floats) -> Self:
        part = type(self)(
            self.pieces, self._tally, self.family, self.precision, self.origin, self.margin_origin
        )
        part._count(self._tally[..., _WEIGHT], counts)
        return part

    @property
    def n_rows(self) -> int:
        """Of observations, whatever their weights."""
        return int(((self.counts > 0) * self._tally[..., _NUMBER]).sum())

    def total(self, work: Callable[[Piece], Totals]) -> Totals:
        """One pass over these rows, whose offsets then include the origin of the margins."""
        check_cancelled()
        counts, centre = self.counts, self.margin_origin

        def on_ours(piece: Piece) -> Totals | None:
            piece = piece.counted(counts)
            return work(replace(piece, offset=piece.offset + centre)) if len(piece.rows) else None

        if (sums := self.pieces.total(on_ours)) is None:
            raise ValueError("These rows are too few to split. Call compute() on the Dask DataFrame.")
        return sums

    def by_task(self, work: Callable[[Piece], Totals]) -> Floats:
        return self.total(work).dense(self.n_tasks)

    def gram_sums(self, work: Callable[[Piece], Totals]) -> tuple[Floats, Floats]:
        """For work that returns `Piece.grams`: the matrices, and a row for each further column."""
        side, sums = self.n_features + 2, self.by_task(work)
        size = side * (side + 1) // 2
        return from_triangles(sums[:, :size], side), sums[:, size:].T.copy()

    def _once(self, name: str, compute: Callable[[], Any]) -> Any:
        if name not in self._kept:
            self._kept[name] = compute()
        return self._kept[name]

    @property
    def grams(self) -> Floats:
        return self._once("grams", lambda: self.gram_sums(lambda piece: piece.grams(piece.target, 1.0))[0])

    def _one_sided(self, index: int) -> tuple[np.ndarray, bool]:
        sums = np.einsum("bt,btk->kt", self.counts > 0, self._tally[..., [_NUMBER, _EDGES + index]])
        return np.abs(sums[1]) == sums[0], abs(sums[1].sum()) == sums[0].sum()

    def n_events(self, index: int) -> float:
        """The weighted sum of one problem's targets."""
        if self.family.n_problems == 1:
            return float((self.counts * self._tally[..., _TARGET]).sum())
        return float(self.by_task(lambda piece: piece.totals(1.0 * (piece.target == index))).sum())

    def _problem(self, index: int, center: Floats, *fields: Any) -> Problem:
        return ExpandedProblem(None, *fields, _Loss(self, index), center)  # type: ignore[arg-type,call-arg]

    def task_losses(self, coefficients: Floats) -> Floats:
        key = self.family, blake2b(coefficients.tobytes()).digest()
        if (losses := self._losses.get(key)) is None:
            if len(self._losses) >= _KEPT_LOSSES:
                self._losses.clear()
            losses = self._losses[key] = self.losses_of_each([coefficients])[0]
        return losses.copy()

    def losses_of_each(self, fits: list[Floats]) -> Floats:
        """The `task_losses` of several fits' coefficients, in one pass."""
        family, coefs = self.family, [[self._from_origin(each) for each in fit] for fit in fits]

        def losses(piece: Piece, fit: list[Floats]) -> Floats:
            return np.sum(
                [piece.losses(family, at, piece.margins(coef)) for at, coef in enumerate(fit)], axis=0
            )

        sums = self.by_task(lambda piece: piece.totals(*(losses(piece, fit) for fit in coefs)))
        return family.score_factor * sums.T

    def errors(self, coefficients: Floats | None) -> Errors:
        if coefficients is None:
            return self._once("errors", lambda: self._errors(self._zeros()))
        return self._errors(self._from_origin(coefficients[0]))

    def _errors(self, coef: Floats) -> Errors:
        return Errors.from_histogram(
            self.total(lambda piece: Errors(piece.target, piece.margins(coef), piece.weight).histogram())
        )

    def _zeros(self) -> Floats:
        return np.zeros((self.n_tasks, self.n_features + 1))


@dataclass(frozen=True)
class _Loss:
    data: PartitionedData
    index: int

    @property
    def latest(self) -> Expansion:
        family, known = self.data._latest.get(self.index, (None, None))
        if known is None or family != self.data.family:
            self.move_to(known := self.expansion(self.data._zeros() if known is None else known.coef))
        return known

    def move_to(self, expansion: Expansion) -> None:
        self.data._latest[self.index] = self.data.family, expansion

    def expansion(self, coef: Floats) -> Expansion:
        family, index = self.data.family, self.index
        theirs, known = self.data._latest.get(index, (None, None))
        if known is not None and theirs == family and np.array_equal(known.coef, coef):
            return known
        grams, (losses,) = self.data.gram_sums(lambda piece: piece.expansion(family, index, coef))
        return Expansion.of(coef, grams, losses)

    def along(self, coef: Floats, step: Floats, shares: Floats) -> Floats:
        family, index = self.data.family, self.index

        def work(piece: Piece) -> Totals:
            margins, moves = piece.margins(coef), piece.margins(step) - piece.offset
            return piece.totals(*(piece.losses(family, index, margins + share * moves) for share in shares))

        return self.data.by_task(work)

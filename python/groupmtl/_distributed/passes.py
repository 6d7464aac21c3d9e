"""Repeated passes over a Dask DataFrame, for the losses that do not reduce to sums once and for all."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.base import get_scheduler
from dask.delayed import delayed

from groupmtl._data import RowData
from groupmtl._data.pieces import Piece, Work
from groupmtl._data.totals import Totals
from groupmtl._distributed.partitions import each_partition, merge_tree, read_partition
from groupmtl._distributed.reduction import deal, union_of_ids
from groupmtl._families import Family
from groupmtl._input import Schema
from groupmtl._input.raw import RawData
from groupmtl._support.threads import kernel_threads
from groupmtl._support.typing import Floats

# Without a cluster the pieces would lie in this process, and nothing would spill them to disk. Up to this
# many bytes they are kept all the same.
_KEPT_LOCALLY = 2.5e8


@dataclass(frozen=True)
class _Read:
    piece: Piece
    unseen: np.ndarray
    checksum: int

    def __sizeof__(self) -> int:
        return self.piece.__sizeof__()


class _Outline(NamedTuple):
    size: int
    unseen: np.ndarray
    checksum: int

    def merged(self, other: "_Outline") -> "_Outline":
        unseen = union_of_ids(self.unseen, other.unseen)
        return _Outline(self.size + other.size, unseen, self.checksum + other.checksum)


@dataclass(frozen=True)
class _Passed:
    sums: Totals | None
    checksum: int

    def __add__(self, other: "_Passed") -> "_Passed":
        sums = self.sums + other.sums if self.sums and other.sums else self.sums or other.sums
        return _Passed(sums, self.checksum + other.checksum)

    def __sizeof__(self) -> int:
        return self.sums.__sizeof__()


class _Job:
    """A function as a value, which Dask does not look into."""

    def __init__(self, work: Callable[[_Read], Any]) -> None:
        self.work = work


class Partitions:
    """The partitions as `Pieces`. Workers keep them until the fit ends, and read a lost one again."""

    def __init__(
        self,
        given: RawData,
        schema: Schema,
        name: str,
        family: Family,
        origin: Floats,
        n_blocks: int,
        seed: int,
    ) -> None:
        def read(part: RawData, number: int) -> _Read | None:
            if (observed := read_partition(schema, part, name)) is None:
                return None
            data = RowData.read(observed, len(schema.tasks) + 1, family, centered=False)
            piece, rng = Piece.of(data, origin), np.random.default_rng([seed, number])
            blocks = deal(piece.task, data.rows if data.wide else None, n_blocks, rng).astype(np.int32)
            sample = data.dense_rows(slice(None, None, 1 + len(data.rows) // 16))
            checksum = zlib.crc32(b"".join(each.tobytes() for each in (piece.task, piece.target, sample)))
            return _Read(replace(piece, block=blocks), observed.unseen, checksum)

        self._parts = each_partition(read, given)
        on_a_cluster = hasattr(getattr(get_scheduler(), "__self__", None), "scheduler_info")
        if on_a_cluster:
            self._parts = list(dask.persist(*self._parts))
        outline = self._run(
            lambda read: _Outline(read.__sizeof__(), read.unseen, read.checksum), _Outline.merged
        )
        if outline is None:
            raise ValueError("No partition of X has a row with a target and a positive sample weight.")
        self.unseen, self._checksum = outline.unseen, outline.checksum
        if not on_a_cluster and outline.size <= _KEPT_LOCALLY:
            self._parts = list(dask.persist(*self._parts))

    def total(self, work: Work) -> Totals | None:
        passed = self._run(lambda read: _Passed(work(read.piece), read.checksum), _Passed.__add__)
        if passed is None or passed.checksum != self._checksum:
            raise ValueError(
                "X changed between two passes over it. Give its random steps a seed, or persist() it."
            )
        return passed.sums

    def _run(self, work: Callable[[_Read], Any], merge: Callable[[Any, Any], Any]) -> Any:
        # One key holds the work, so that its coefficients travel once to a worker and not once a partition.
        shared, step = delayed(_Job(work), traverse=False), delayed(_apply, pure=False)
        return merge_tree([step(shared, part) for part in self._parts], merge)


def _apply(job: _Job, box: list[_Read]) -> list[Any]:
    # Dask runs a partition on each core already.
    with kernel_threads(1):
        return [job.work(read) for read in box]

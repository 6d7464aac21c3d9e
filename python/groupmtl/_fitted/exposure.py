"""The logarithm of a row's exposure: a term that makes the mean proportional to it."""

from dataclasses import dataclass

from groupmtl._fitted.term import Cells, Term
from groupmtl._input import Schema
from groupmtl._support.typing import Floats


@dataclass(frozen=True)
class Exposure(Term):
    def margins(self, cells: Cells) -> Floats:
        return cells.from_rows(cells.in_window(cells.observed.offset)[None])

    def fits(self, schema: Schema) -> bool:
        return schema.exposure_column is not None


def known_terms(schema: Schema) -> tuple[Term, ...]:
    """What every model of this schema adds to the terms that it has fitted."""
    return () if schema.exposure_column is None else (Exposure(),)

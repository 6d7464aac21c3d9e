"""One encoder for each kind of feature column: it names the column's coefficients, and makes their values."""

import warnings
from dataclasses import dataclass

import numpy as np

from groupmtl._input.column_table import OneHot
from groupmtl._input.columns import Coded, Column, factorize, listing, scalars
from groupmtl._input.ids import Ids
from groupmtl._input.numeric import as_numbers, check_finite, surely_finite
from groupmtl._input.text import check_levels
from groupmtl._support.typing import Floats

# What a coefficient can belong to. Holes among labels are one more level, and holes among numbers a flag.
NUMBER, LEVEL, FLAG = "number", "level", "flag"
MEND_HOLES = "Impute them (sklearn.impute), drop those rows, or fit with missing='indicate'."


@dataclass(frozen=True)
class Numbers:
    """The column itself, and a flag for its holes if it had any in fit."""

    fill: float | None = None  # what stands in a hole; None refuses holes
    flagged: bool = False

    @classmethod
    def learn(cls, values: np.ndarray, weight: Floats | None) -> "Numbers":
        """Rows of weight zero have no say."""
        known = np.isfinite(values)  # infinity is refused when the column is encoded
        flagged = not known.all() if weight is None else bool(weight[~known].any())
        if weight is not None:
            known &= weight > 0
        if not known.all():
            values, weight = values[known], None if weight is None else weight[known]
        if not len(values):
            return cls(0.0, flagged)
        # Taken about one value, so that a constant stays exactly itself.
        gaps = np.subtract(values, float(values[0]), dtype=np.float64)
        return cls(float(values[0]) + float(np.average(gaps, weights=weight)), flagged)

    def coefficients(self, name: str) -> list[tuple[str, str]]:
        return [(name, NUMBER)] + [(f"{name} is missing", FLAG)] * self.flagged

    def encode(self, column: Column, source: str) -> list[np.ndarray | OneHot]:
        values = as_numbers(column, source)
        if self.fill is None or not (
            self.flagged or (values.dtype.kind == "f" and not surely_finite(values))
        ):
            check_finite(values, source, MEND_HOLES)
            return [values]
        holes = np.isnan(values)
        check_finite(np.where(holes, 0, values), source, MEND_HOLES)
        # The mean is not rounded to the column's type, so a hole's prediction is the same from any.
        filled = np.where(holes, self.fill, values.astype(np.float64))
        return [filled, holes] if self.flagged else [filled]


@dataclass(frozen=True)
class Labels:
    """An indicator for each level, and last one for the holes if there were any in fit."""

    levels: Ids
    takes_holes: bool = False
    flagged: bool = False

    @classmethod
    def learn(cls, column: Coded, source: str, takes_holes: bool) -> "Labels":
        known = column.codes[column.codes >= 0]
        labels = cls(Ids(column.values), takes_holes, flagged=takes_holes and len(known) < len(column))
        labels.check_holes(column, source)
        check_levels(column.values, np.bincount(known), column.categorical, source)
        return labels

    def coefficients(self, name: str) -> list[tuple[str, str]]:
        levels = self.levels.values
        named = [
            (f"{name}={level}", LEVEL) for level in (scalars(levels) if levels.dtype.kind == "m" else levels)
        ]
        return named + [(f"{name} is missing", LEVEL)] * self.flagged

    def check_holes(self, column: Coded, source: str) -> None:
        if not self.takes_holes and column.codes.min() < 0:
            rows = listing(np.flatnonzero(column.codes < 0))
            raise ValueError(
                f"Found NaN (missing values) in {source}, at row {rows}. "
                "Fill them with a level of their own, drop those rows, or fit with missing='indicate'."
            )

    def encode(self, column: Column, source: str) -> list[np.ndarray | OneHot]:
        coded = factorize(column)
        self.check_holes(coded, source)
        positions = self.levels.locate(coded.values)
        unseen = list(coded.values[positions < 0]) + [None] * bool(coded.codes.min() < 0 and not self.flagged)
        if unseen:
            warnings.warn(
                f"Levels of {source} that were not seen in fit contribute zero: {listing(unseen)}.",
                stacklevel=2,
            )
        # A hole's code, -1, picks the last entry.
        positions = np.append(positions, np.int32(len(self.levels) if self.flagged else -1))
        return [OneHot(positions[coded.codes], len(self.levels) + self.flagged)]


Encoder = Numbers | Labels


def warn_of_empty(source: str) -> None:
    warnings.warn(f"Every value of {source} is missing, so the model learns nothing from it.", stacklevel=3)

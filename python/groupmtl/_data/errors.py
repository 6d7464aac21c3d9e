"""Targets beside their margins, from which a family's shape is learned, and a histogram that stands for
counts that lie elsewhere.

A cell holds one count, or a narrow range of large or fractional ones, and a narrow range of residuals. Two
points stand for it, which have its mean count and the mean and variance of its residuals. A smooth loss then
has the same sum to about seven digits, and the number of cells does not grow with the rows.
"""

from typing import NamedTuple

import numpy as np

from groupmtl._data.totals import Totals
from groupmtl._support.typing import Floats

# Cells to a unit of log(1 + count), which gives each count up to about this its own, and to a unit of the
# residual on the scale of the link.
_PER_LOG_COUNT, _PER_RESIDUAL = 256, 32
_WIDEST_RESIDUAL = 1024


class Errors(NamedTuple):
    target: Floats
    margins: Floats  # measured as `target` is
    weight: Floats

    def histogram(self) -> Totals:
        sizes = np.log1p(self.target)
        residuals = (self.margins - sizes).clip(-_WIDEST_RESIDUAL, _WIDEST_RESIDUAL)
        cells = np.rint(_PER_LOG_COUNT * sizes) * (4 * _WIDEST_RESIDUAL * _PER_RESIDUAL)
        cells += np.rint(_PER_RESIDUAL * residuals)
        moments = 1.0, self.target, residuals, np.square(residuals)
        return Totals.of(cells.astype(np.int64), [self.weight * each for each in moments])

    @classmethod
    def from_histogram(cls, cells: Totals) -> "Errors":
        weight = cells.values[:, 0]
        target, mean, square = cells.values[:, 1:].T / weight
        centres, spreads = np.log1p(target) + mean, np.sqrt(np.maximum(square - mean**2, 0))
        return cls(
            np.tile(target, 2), np.append(centres - spreads, centres + spreads), np.tile(weight / 2, 2)
        )

"""Where a fit of Student's t starts. Rows that begin far from their margins count as wild, and stay so, even
if they are a whole level's. Medians tell such a level from a wild row."""

from collections.abc import Sequence

import numpy as np

from groupmtl._hierarchy.rows import Rows
from groupmtl._support.numerics import group_medians
from groupmtl._support.typing import Floats

_FEWEST_ROWS = 3  # whose median one wild row cannot carry off
_PLAUSIBLE = 6.0  # standard deviations, within which the median of fewer rows is believed too
_SWEEPS = 2


def median_polish(rows: Rows, features: Sequence[Floats]) -> Floats:
    """Rough margins, less the offsets: a sum of medians by each factor, and by each column of two values.

    `features` are each factor's, in units in which a level's deviation is about standard normal.
    """
    is_low, is_high = rows.features == rows.features.min(axis=0), rows.features == rows.features.max(axis=0)
    indicators = is_high[:, (is_low ^ is_high).all(axis=0)].T.astype(int)
    parts = [(codes, np.linalg.norm(z, axis=1)) for codes, z in zip(rows.codes, features, strict=True)]
    parts += [(codes, np.zeros(len(codes))) for codes in indicators]
    target, margins = rows.target - rows.offset, np.zeros(len(rows.target))
    for codes, spreads in parts * _SWEEPS:
        counts = np.bincount(codes, rows.weight)
        medians = group_medians(target - margins, rows.weight, codes)[codes]
        margins += medians * ((counts[codes] >= _FEWEST_ROWS) | (np.abs(medians) < _PLAUSIBLE * spreads))
    return margins

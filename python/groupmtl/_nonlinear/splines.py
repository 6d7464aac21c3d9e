"""The functions of one column from which its curve and its interactions are made."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import BSpline

from groupmtl._data import RowData
from groupmtl._input import Schema
from groupmtl._input.curves import Spline, feature_values
from groupmtl._support.typing import Floats

# A column with up to this many values gets a knot at each, and straight pieces between them.
_FEW_VALUES = 12
_MOST_SPLINES = 40
# Smoothness is measured along a position that is this much a value's rank, and otherwise the value itself. So
# a skewed column's curve can bend where its rows are, and in its tail too.
_SHARE_OF_RANK = 0.7
# The last knots' own slope rests on a few rows. A curve goes on along its chord over this much of the
# positions.
_CHORD = 0.5
_FAINTEST = 1e-7  # of the smoothest function's prior variance
_MOST_LEVELS = 24  # of a label that may interact


@dataclass(frozen=True)
class ColumnFunctions:
    """Of a number: its standardised value, then bends that are orthonormal to it over the rows. Of a label:
    its centred indicators."""

    splines: list[Spline]
    values: Floats  # (observations, functions)
    spectrum: Floats  # the bends' prior variances, which fall from 1

    @property
    def n_straight(self) -> int:
        return self.values.shape[1] - len(self.spectrum)


def column_functions(data: RowData, schema: Schema, weight: Floats, most: int) -> list[ColumnFunctions]:
    """For each number and short label that is not constant, with at most `most` functions of a number."""
    sources, found = schema.sources, []
    shares, varies = weight / weight.sum(), data.moments.spread > 0
    # The squared bias of a cubic spline falls far faster with its knots than the variance grows.
    size = int(min(3 + 1.2 * weight.sum() ** (1 / 3), most + 1, _MOST_SPLINES))
    for column in np.unique(sources.column[varies]):
        own = np.flatnonzero(varies & (sources.column == column) & (sources.kind != "flag"))
        if not 0 < len(own) <= _MOST_LEVELS:
            continue
        own = own[:1] if len(own) == 2 else own  # either level says all
        xs = [feature_values(data.features.matrix, feature)[data.rows] for feature in own.tolist()]
        if len(own) == 1:
            spline, spectrum = _of_number(int(own[0]), xs[0], shares, max(size, 4))
            if spline.feature == schema.time_feature:  # an interaction's trend goes on, and its bends stop
                slopes = spline.slopes * (np.arange(spline.slopes.shape[1]) == 0)
                spline = replace(spline, slopes=slopes, reach=float(np.ptp(xs[0])))
            splines = [spline]
        else:
            splines = [_of_level(int(feature), shares @ x) for feature, x in zip(own, xs, strict=True)]
            spectrum = np.empty(0)
        values = np.hstack([spline.within(x) for spline, x in zip(splines, xs, strict=True)])
        found.append(ColumnFunctions(splines, values, spectrum))
    return found


def _of_level(feature: int, share: float) -> Spline:
    return Spline(feature, np.array([0.0, 0, 1, 1]), np.array([[-share], [1 - share]]), np.zeros((2, 1)))


def _of_number(feature: int, x: Floats, shares: Floats, size: int) -> tuple[Spline, Floats]:
    """The prior is a twice integrated random walk in the position, as in a smoothing spline. The bends are
    its principal components over the rows, once a straight line in x is taken out."""
    values, which = np.unique(x, return_inverse=True)
    mass = np.bincount(which, shares)
    ranks = np.cumsum(mass) - mass / 2
    positions = _SHARE_OF_RANK * _from_0_to_1(ranks) + (1 - _SHARE_OF_RANK) * _from_0_to_1(values)
    if len(values) <= min(_FEW_VALUES, size):
        degree, inner = 1, values
    else:
        degree, inner = 3, np.unique(np.interp(np.linspace(0, 1, size - 2), positions, values))
    knots = np.pad(inner, degree, mode="edge")
    # Greville's abscissae: as coefficients they give x itself.
    centres = np.convolve(knots[1:-1], np.ones(degree) / degree, "valid")
    design = BSpline(knots, np.eye(len(centres)), degree)(values)
    gram = (design.T * mass) @ design

    centred = centres - mass @ values
    straight = np.column_stack([np.ones(len(centres)), centred / np.sqrt(centred @ gram @ centred)])
    at = np.interp(centres, values, positions)
    ramps = np.maximum(at[:, None] - at[1:-1], 0) * np.sqrt(at[2:] - at[:-2])
    line = np.linalg.qr(np.column_stack([np.ones(len(at)), at]))[0]
    ramps -= line @ (line.T @ ramps)
    # A line in the position is a bend in x, and is given the variance of all the others together.
    root = np.column_stack([ramps, np.linalg.norm(ramps) * line[:, 1]])
    root -= straight @ (straight.T @ gram @ root)
    variances, mixes = (each[..., ::-1] for each in np.linalg.eigh(root.T @ gram @ root))
    kept = variances > _FAINTEST * variances[0]
    coefficients = np.column_stack([straight[:, 1], root @ mixes[:, kept] / np.sqrt(variances[kept])])

    ends = np.interp([0, _CHORD, 1 - _CHORD, 1], positions, values)
    at_ends = BSpline(knots, coefficients, degree)(ends)
    slopes = np.diff(at_ends, axis=0)[::2] / np.maximum(np.diff(ends)[::2, None], np.finfo(float).tiny)
    return Spline(feature, knots, coefficients, slopes), variances[kept] / variances[0]


def _from_0_to_1(ascending: Floats) -> Floats:
    return (ascending - ascending[0]) / (ascending[-1] - ascending[0])

"""A ridge for each task, at a strength of its own, in closed form.

The ridge is read as a Gaussian prior, and its strength is the likeliest. With m rows beyond the intercept's,
singular values s and the share f = lam / (s² + lam) of each direction that is left unfitted, that minimises

    m log(sum of f z² + rest) - sum of log f.

Generalised cross-validation swings far more on few rows, and may choose to interpolate them.
"""

from typing import NamedTuple

import numpy as np

from groupmtl._data import RowData
from groupmtl._data.problem import ModelSpace
from groupmtl._data.spectra import Spectrum, same_rows
from groupmtl._support.typing import Floats

# Strengths over the mean squared singular value, from next to no slopes to next to no shrinkage.
_STRENGTHS = np.geomspace(1e5, 1e-5, 81)


class OwnRidges(NamedTuple):
    point: Floats
    objective: float  # with summed losses
    errors: (
        Floats  # (tasks, features): the slopes' posterior standard deviations, the ridge being their prior
    )


def solve_own_ridges(data: RowData, space: ModelSpace) -> OwnRidges:
    point, objective = np.zeros((data.n_tasks + 1, data.n_features + 1)), 0.0
    errors = np.full((data.n_tasks, data.n_features), np.nan)
    for tasks in same_rows(data):
        found = Spectrum.of(data, tasks, space)
        squares, signal = np.square(found.values), np.square(found.projections)
        strengths = _STRENGTHS * (squares.mean() if len(squares) else 1.0)
        left = strengths[:, None] / (squares + strengths[:, None])
        freedom = max(found.rows - space.multiplier[-1], len(squares), 1e-9)
        totals = signal @ left.T + found.rests[:, None]
        criteria = freedom * np.log(np.maximum(totals, np.finfo(float).tiny)) - np.log(left).sum(axis=1)
        best = criteria.argmin(axis=1)
        slopes = (found.projections * (1 - left[best]) / found.values) @ found.axes
        point[tasks] = np.column_stack([slopes, found.levels - slopes @ found.centre])
        totals = totals[np.arange(len(tasks)), best]
        objective += float(totals.sum()) / 2
        unresolved = np.maximum(1 - (1 - left[best]) @ np.square(found.axes), 0)
        errors[tasks] = np.sqrt((totals / freedom / strengths[best])[:, None] * unresolved)
    return OwnRidges(point, objective, errors)

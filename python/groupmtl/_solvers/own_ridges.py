"""A ridge for each task, at strengths of its own, validated in closed form.

Tasks with the same rows share one decomposition. With left singular vectors U and values s, a strength keeps
the share f = s² / (s² + lam) of each direction. Row i then has the leverage h = Σ f U_i² + (its share of the
weight), and left out it would have its residual over 1 - h.

The strength with the least such error swings widely on few rows. So a task's fits are averaged over the
strengths, by the likelihood of its own errors and of a typical task's.

Whatever a linear model gets wrong grows with a row's squared distance q from the centre, and a few distant
rows would decide the slopes. A row therefore has the precision 1 / (q + the mean of q).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from groupmtl._data import RowData
from groupmtl._data.problem import ModelSpace
from groupmtl._data.spectra import same_rows, shared_rows
from groupmtl._support.typing import Floats

# Strengths over the mean squared singular value, from next to no slopes to next to no shrinkage.
_STRENGTHS = np.geomspace(1e4, 1e-6, 41)
# Errors of left-out rows are not independent, so their likelihood is too sure. It is raised to this power.
_TEMPER = 1 / 3
_ROUNDING = 1e-12  # of the largest squared singular value, and of a leverage


class OwnRidges(NamedTuple):
    point: Floats
    objective: float  # half the weighted squared errors of the left-out rows
    errors: (
        Floats  # (tasks, features): the slopes' posterior standard deviations, the ridge being their prior
    )


def solve_own_ridges(data: RowData, space: ModelSpace) -> OwnRidges:
    point, objective = np.zeros((data.n_tasks + 1, data.n_features + 1)), 0.0
    errors = np.full((data.n_tasks, data.n_features), np.nan)
    for tasks in same_rows(data):
        found = _solve(*shared_rows(data, tasks, space), has_intercept=space.multiplier[-1])
        point[tasks], errors[tasks] = found.point, found.errors
        objective += found.objective
    return OwnRidges(point, objective, errors)


def _solve(features: Floats, targets: Floats, counts: Floats, has_intercept: float) -> OwnRidges:
    """`targets` has a row for each task."""
    plain_shares = has_intercept * counts / counts.sum()
    distances = np.square(features - plain_shares @ features).sum(axis=1)
    weight = counts / (distances + (np.average(distances, weights=counts) or 1.0))
    weight *= counts.sum() / weight.sum()
    shares, roots = has_intercept * weight / weight.sum(), np.sqrt(weight)
    centre, levels = shares @ features, targets @ shares
    targets = (targets - levels[:, None]) * roots
    left, squares, axes = _decompose((features - centre) * roots[:, None], weight @ np.square(features))
    projections = targets @ left

    strengths = _STRENGTHS * (squares.mean() if len(squares) else 1.0)
    kept = squares / (squares + strengths[:, None])
    rests = np.maximum(1 - shares - kept @ np.square(left).T, _ROUNDING)
    totals, biases = np.empty((2, len(strengths), len(targets)))
    for at, (share, rest) in enumerate(zip(kept, rests, strict=True)):
        left_out = (targets - (projections * share) @ left.T) / rest
        totals[at], biases[at] = np.square(left_out).sum(axis=1), left_out @ (plain_shares / roots)
    surprises = len(counts) / 2 * np.log(np.maximum(totals, np.finfo(float).tiny))
    chances = softmax(-_TEMPER * (surprises + surprises.mean(axis=1, keepdims=True)), axis=0)

    kept, total = chances.T @ kept, (chances * totals).sum(axis=0)
    slopes = (projections * kept / np.sqrt(squares)) @ axes
    # The intercept is for all rows alike, far or near.
    intercepts = levels - slopes @ centre + (chances * biases).sum(axis=0)
    priors = total / counts.sum() / np.exp(np.log(strengths) @ chances)
    errors = np.sqrt(priors[:, None] * np.maximum(1 - kept @ np.square(axes), 0))
    return OwnRidges(np.column_stack([slopes, intercepts]), float(total.sum()) / 2, errors)


def _decompose(rows: Floats, sizes: Floats) -> tuple[Floats, Floats, Floats]:
    """The singular vectors and squared values, less those that are rounding of columns with these sums of
    squares. The smaller Gram matrix gives them in a quarter of the time, and a ridge needs no small ones."""
    is_wide = len(rows) < rows.shape[1]
    short = rows if is_wide else rows.T
    squares, vectors = np.linalg.eigh(short @ short.T)
    real = squares > _ROUNDING * max(squares.max(initial=0.0), _ROUNDING * sizes.sum())
    squares, vectors = squares[real], vectors[:, real]
    others = short.T @ vectors / np.sqrt(squares)
    return (vectors, squares, others.T) if is_wide else (others, squares, vectors.T)

"""A prior for new tasks, read off the tasks that a penalised model has fitted.

Each group gives a Gaussian with its tasks' mean and covariance. For HTEMTL and the trace norms that
covariance spans the learned subspace, and weighs its directions by how much the tasks use them. A new task
may also lie outside it, so each Gaussian comes with several isotropic floors, and the task's rows weigh
groups and floors by their evidence.

The penalty itself would serve badly: its strengths were chosen for tasks of the old size, inside the
subspace it is nearly flat, and outside it a trace norm is not quadratic at all.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from groupmtl._data import RowData
from groupmtl._data.features import as_compressed, is_compressed
from groupmtl._data.problem import ModelSpace, Solution
from groupmtl._families import Family, Student
from groupmtl._fitted import Model, ScalePrior
from groupmtl._groups.geometry import principal_axes
from groupmtl._hierarchy.placing import Component, place
from groupmtl._hierarchy.rows import Rows
from groupmtl._support.typing import Floats, Ints

# Each floor's variance along a typical row, over the noise's plus the old tasks'; and its prior weight. They
# run from a task inside the subspace to a stranger, in steps coarse enough for a few rows to tell apart.
# Most new tasks are like the old ones, so the weights fall.
_FLOORS = {1e-3: 0.45, 1e-2: 0.3, 1e-1: 0.2, 1.0: 0.045, 30.0: 0.005}
# Each task costs the cube of its axes for every floor. Up to _NARROW features that is cheap, and tasks are
# fitted in the features' own coordinates, _BATCH at a time to bound their matrices' memory. Beyond it, the
# old tasks and a new task's rows each give at most _MOST_AXES.
_NARROW, _MOST_AXES, _BATCH = 48, 128, 256


@dataclass(frozen=True)
class _Structure:
    """The old tasks' groups on orthonormal `axes` of the model space. The last axis is the intercept."""

    axes: Floats
    shares: Floats
    centres: Floats
    covariances: list[Floats]
    floors: Floats
    noise: float

    def posterior_means(self, rows: Rows, only: int) -> Floats:
        """The rows may have further axes, along which only the floors allow a task to move."""
        n_more_axes, components = rows.features.shape[1] - self.axes.shape[1], []
        scales = ScalePrior.common(self.noise if rows.learns_task_noise else 1.0)
        for at in range(len(self.shares)) if only < 0 else [only]:
            values, vectors = np.linalg.eigh(np.pad(self.covariances[at], (0, n_more_axes)))
            centre = np.pad(self.centres[at], (0, n_more_axes))
            for floor, weight in zip(self.floors, _FLOORS.values(), strict=True):
                root = vectors * np.sqrt(np.maximum(values, 0) + floor)
                components.append(Component(self.shares[at] * weight, centre, root, root[:, :0], scales))
        return place(rows, [(1.0, components)], self.noise).means


def fit_like_the_others(model: Model, data: RowData, given_groups: Ints, is_centred: bool) -> Floats:
    """(n_problems, n_new, n_features + 1) in the user's units. The evidence decides a group of -1.
    `is_centred` says that each task's targets are standardised on their own: see free_intercepts.py."""
    # Floors are isotropic, so the intercept must be on the scale of the features.
    sizes = model.spread * model.space.multiplier[:-1]
    unit = float(np.sqrt(np.square(sizes).mean())) if sizes.any() else 1.0
    units = np.append(np.full(len(sizes), unit), 1.0)
    space = ModelSpace(model.space.center, model.space.multiplier / units, model.space.baseline)
    weights = np.ones(len(data.target)) if data.weight is None else data.weight
    # The baseline is part of the margin, and the target has its origin back.
    offset = np.full(len(weights), space.baseline) + (0 if data.offset is None else data.offset)
    if model.family.has_units:
        offset -= data.target_origin
    matrix = data.features.matrix
    matrix = as_compressed(matrix) if is_compressed(matrix) else matrix
    fit = _fit_narrow if data.n_features <= _NARROW else _fit_wide
    coefficients = np.empty((len(model.solutions), data.n_tasks, data.n_features + 1))
    offsets = np.broadcast_to(offset, (len(coefficients), len(weights)))
    problems = zip(coefficients, model.solutions, data.problem_targets(), offsets, strict=True)
    for out, solution, target, offset in problems:
        structure = _read_structure(model, solution, units, is_centred)
        step = _BATCH if fit is _fit_narrow else 1
        for group in np.unique(given_groups):
            members = np.flatnonzero(given_groups == group)
            for batch in np.split(members, range(step, len(members), step)):
                kept = np.concatenate([np.arange(data.starts[t], data.starts[t + 1]) for t in batch])
                starts = np.append(0, np.cumsum(data.starts[batch + 1] - data.starts[batch]))
                rows = _Rows(
                    matrix[data.rows[kept]],
                    starts,
                    target[kept],
                    offset[kept],
                    weights[kept],
                    space,
                    model.family,
                )
                out[batch] = space.to_user_units(fit(rows, structure, group))
    return coefficients


def _read_structure(model: Model, solution: Solution, units: Floats, is_centred: bool) -> _Structure:
    points = (solution.point[:-1] + solution.point[-1]) * units
    d, rows = points.shape[1] - 1, model.task_rows[: len(points)]
    slopes = np.eye(d) if d <= _NARROW else principal_axes(points[:, :-1])[1][:, :_MOST_AXES]
    axes = np.pad(slopes, (0, 1))
    axes[-1, -1] = 1.0
    points = points @ axes
    family, noise = model.family, 1.0
    if family.has_units:
        noise = family.scale**2 if isinstance(family, Student) else model.residual_variance
        noise = max(noise, 1e-9 * np.square(points).sum(axis=1).mean()) or 1.0
    # What a row says of its margin, as a variance: a label at most as much as a target of variance 4.
    row_noise = (
        noise
        if family.has_units
        else 4.0
        if family.has_labels
        else 1 / float(family.mean(np.array(model.space.baseline)))
    )

    theta = solution.state.get("theta", np.ones((len(points), 1)))
    sizes = np.maximum(theta.sum(axis=0), 1e-12)
    centres, covariances = theta.T @ points / sizes[:, None], []
    for weight, size, centre in zip(theta.T, sizes, centres, strict=True):
        gaps = points - centre
        # The centre is itself uncertain, and a group of one task still spans that task's direction.
        covariance = ((gaps.T * weight) @ gaps + np.outer(centre, centre) / (size + 1)) / max(size, 1.0)
        # Fitted intercepts were shrunk, and scatter less than true ones by about their posterior variance.
        covariance[-1, -1] += np.mean(row_noise / (rows + 4)) + row_noise / len(points) ** 2 + is_centred
        covariances.append(covariance)
    total = row_noise + points[:, :-1].var(axis=0).sum()
    return _Structure(
        axes, sizes / sizes.sum(), centres, covariances, total / max(d, 1) * np.array([*_FLOORS]), noise
    )


@dataclass(frozen=True)
class _Rows:
    """New tasks' rows. Products are with their model-space features, which are never formed."""

    raw: Floats | sparse.csr_array
    starts: Ints
    target: Floats
    offset: Floats
    weights: Floats
    space: ModelSpace
    family: Family

    def times(self, columns: Floats) -> Floats:
        scaled = columns * self.space.multiplier[:, None]
        return self.raw @ scaled[:-1] + (scaled[-1] - self.space.center @ scaled[:-1])

    def combine(self, factors: Floats) -> Floats:
        """Sums of the rows' slope features, one for each column of `factors`."""
        slopes = self.raw.T @ factors - np.outer(self.space.center, factors.sum(axis=0))
        return np.pad(slopes, ((0, 1), (0, 0))) * self.space.multiplier[:, None]

    def tasks(self, features: Floats) -> Rows:
        sizes = np.diff(self.starts)
        rows = Rows.of_tasks(
            features, self.target, np.repeat(np.arange(len(sizes)), sizes), len(sizes), self.family
        )
        return replace(rows, offset=self.offset, weight=self.weights)


def _fit_narrow(rows: _Rows, structure: _Structure, group: int) -> Floats:
    return structure.posterior_means(rows.tasks(rows.times(structure.axes)), group)


def _fit_wide(rows: _Rows, structure: _Structure, group: int) -> Floats:
    """One task. Its posterior mean lies in the span of the old tasks' axes and its own rows, so it is fitted
    there, and nothing is d × d. Beyond _MOST_AXES rows, their leading Krylov space stands for their span."""
    axes, n_rows = structure.axes, len(rows.target)

    def outside(factors: Floats) -> Floats:
        combined = rows.combine(factors)
        return combined - axes @ (axes.T @ combined)

    def kernel(factors: Floats) -> Floats:
        return np.hstack(
            [rows.times(outside(factors[:, at : at + 16])) for at in range(0, factors.shape[1], 16)]
        )

    inside = rows.times(axes)
    if n_rows <= _MOST_AXES:
        mixes = np.eye(n_rows)
    else:
        residual = rows.target - np.average(rows.target, weights=rows.weights)
        mixes = rows.weights[:, None] * _krylov(lambda v: kernel(rows.weights[:, None] * v), residual)
    images = kernel(mixes)
    values, vectors = np.linalg.eigh(mixes.T @ images)
    kept = values > 1e-10 * max(values[-1], np.square(mixes.T @ inside).sum())
    normalise = vectors[:, kept] / np.sqrt(values[kept])
    tasks = rows.tasks(np.hstack([inside, images @ normalise]))
    means = structure.posterior_means(tasks, group).T
    return (axes @ means[: axes.shape[1]] + outside(mixes @ (normalise @ means[axes.shape[1] :]))).T


def _krylov(apply: Callable[[Floats], Floats], start: Floats) -> Floats:
    """Orthonormal columns that span start, A start, A² start, and so on."""
    basis, vector = np.empty((len(start), 0)), start[:, None] if start.any() else np.ones((len(start), 1))
    while basis.shape[1] < _MOST_AXES:
        length = np.linalg.norm(vector)
        for _ in range(2):
            vector = vector - basis @ (basis.T @ vector)
        if np.linalg.norm(vector) <= 1e-10 * length:
            break
        basis = np.hstack([basis, vector / np.linalg.norm(vector)])
        vector = apply(basis[:, -1:])
    return basis

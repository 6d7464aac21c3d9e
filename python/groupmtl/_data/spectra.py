"""Gaussian rows by their singular values. Tasks that have the same rows, as the columns of a two-dimensional
y do, share one decomposition, and it has no more directions than rows."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from groupmtl._data.dataset import Dataset, Moments
from groupmtl._data.features import Features
from groupmtl._data.problem import ModelSpace, Problem, Setting
from groupmtl._data.rows import RowData
from groupmtl._support.typing import Floats, Ints

# Up to this many features, Gram matrices make a pass cheap already.
_FEW_FEATURES = 64
# Every fold keeps axes for each scaling of the features, each of at most this many numbers: 16 MB.
_MOST_AXES = 2e6
_MOST_VALUES = 2e7  # of the dense copy that is decomposed


@dataclass(frozen=True)
class Spectrum:
    """Twice the loss of task t, at the slopes w in model space and the margin b at `centre`, is

    |values * (axes @ w) - projections[t]|² + rows (b - levels[t])² + rests[t].

    Without an intercept, the centre and the levels are zero.
    """

    tasks: Ints
    rows: float
    centre: Floats
    values: Floats
    axes: Floats  # (directions, features), orthonormal
    projections: Floats  # (tasks, directions)
    levels: Floats  # from the space's baseline
    rests: Floats

    @classmethod
    def of(cls, data: RowData, tasks: Ints, space: ModelSpace) -> "Spectrum":
        """These tasks have the same rows and weights."""
        features, targets, weight = shared_rows(data, tasks, space)
        shares, roots = space.multiplier[-1] * weight / weight.sum(), np.sqrt(weight)
        centre, levels = shares @ features, targets @ shares
        left, values, axes = np.linalg.svd((features - centre) * roots[:, None], full_matrices=False)
        kept = values > 1e-15 * max(features.shape) * np.linalg.norm(features * roots[:, None])
        targets = (targets - levels[:, None]) * roots
        projections = targets @ left[:, kept]
        rests = np.square(targets - projections @ left[:, kept].T).sum(axis=1)
        return cls(tasks, float(weight.sum()), centre, values[kept], axes[kept], projections, levels, rests)


def shared_rows(data: RowData, tasks: Ints, space: ModelSpace) -> tuple[Floats, Floats, Floats]:
    """Of tasks with the same rows, in model space: the features, each task's targets, and the weights."""
    first = slice(*data.starts[tasks[0] : tasks[0] + 2])
    cells = data.starts[tasks, None] + np.arange(first.stop - first.start)
    weight = np.ones(cells.shape[1]) if data.weight is None else data.weight[first]
    features = (data.dense_rows(first) - space.center) * space.multiplier[:-1]
    targets = data.target[cells] + (data.target_origin - space.baseline)
    if data.offset is not None:
        targets -= data.offset[cells]
    return features, targets, weight


def same_rows(data: RowData) -> list[Ints]:
    """The tasks that have rows, in sets with the same rows and weights."""
    sets: dict[bytes, list[int]] = {}
    for task in np.flatnonzero(data.task_rows):
        own = slice(*data.starts[task : task + 2])
        key = data.rows[own].tobytes() + (b"" if data.weight is None else data.weight[own].tobytes())
        sets.setdefault(key, []).append(int(task))
    return [np.array(each) for each in sets.values()]


def shares_many_features(data: Dataset) -> bool:
    """Whether `RowSpace` serves these data."""
    if not (isinstance(data, RowData) and data.wide and data.family.is_quadratic) or data.features.is_sparse:
        return False
    n, d = len(data.rows) // data.n_tasks, data.n_features
    fits = d > _FEW_FEATURES and min(n, d) * d <= _MOST_AXES and n * d <= _MOST_VALUES
    return fits and [len(each) for each in same_rows(data)] == [data.n_tasks]


@dataclass(frozen=True)
class _RotatedSpace(ModelSpace):
    axes: Floats
    original: ModelSpace

    def to_user_units(self, v: Floats) -> Floats:
        return self.original.to_user_units(self._turned_back(v))

    def coefficients(self, point: Floats, task_rows: Floats) -> Floats:
        return self.original.coefficients(self._turned_back(point), task_rows)

    def _turned_back(self, v: Floats) -> Floats:
        return np.concatenate([v[..., :-1] @ self.axes, v[..., -1:]], axis=-1)


class RowSpace:
    """Stands in for training data that `shares_many_features`, under a penalty that no rotation of the
    features changes. Along the axes the loss is diagonal, so a pass costs one number for each task and
    direction, and a diagonal preconditioner is exact."""

    def __init__(self, data: RowData) -> None:
        self._data, self.family = data, data.family
        self._rotated: dict[tuple[bool, bool], tuple[RowData, Floats]] = {}

    def with_family(self, family: Any) -> "RowSpace":
        return self

    def problems(self, setting: Setting, whole: None = None) -> list[Problem]:
        space, key = self._data.model_space(setting), (setting.fit_intercept, setting.standardize)
        if key not in self._rotated:
            self._rotated[key] = _diagonal_rows(self._data, space)
        rows, axes = self._rotated[key]
        (problem,) = rows.problems(replace(setting, standardize=False))
        return [replace(problem, space=_RotatedSpace(**vars(problem.space), axes=axes, original=space))]


def row_space(data: Dataset) -> Any:
    """The data's `RowSpace`, which is made once, or where there is none the data themselves."""
    if "row_space" not in vars(data):
        vars(data)["row_space"] = RowSpace(copy.copy(data)) if shares_many_features(data) else None  # type: ignore[arg-type]
    return vars(data)["row_space"] or data


def _diagonal_rows(data: RowData, space: ModelSpace) -> tuple[RowData, Floats]:
    """Sparse rows with the same loss and the same total weight: a pair on either side of the centre for each
    direction, and a pair at the centre for the rest. Also the axes."""
    found = Spectrum.of(data, np.arange(data.n_tasks), space)
    size, n_tasks = len(found.values), data.n_tasks
    unit = np.sqrt((size + 1) / found.rows)
    half = sparse.csr_array((unit * found.values, (np.arange(size),) * 2), shape=(size + 1, size))
    gaps = unit * np.column_stack([found.projections, np.sqrt(found.rests)])
    count = 2 * size + 2
    rows = RowData(
        Features(sparse.vstack([half, -half], format="csr"), np.zeros(size), np.zeros(size)),
        np.tile(np.arange(count), n_tasks),
        count * np.arange(n_tasks + 1),
        (np.hstack([gaps, -gaps]) + found.levels[:, None]).ravel(),
        np.full(count * n_tasks, found.rows / count),
        family=data.family,
        target_origin=0.0,
        wide=True,
    )
    # The shared mean's weak ridge follows the sizes of the features, as nearly as a diagonal can.
    mean, spread = data.moments
    sizes = np.square(np.hypot(spread, mean - space.center) * space.multiplier[:-1])
    rows.moments = Moments(np.zeros(size), np.sqrt(np.square(found.axes) @ sizes))
    return rows, found.axes

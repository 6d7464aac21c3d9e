"""What a fitted model says about its tasks: a θ, a factor of Z, or only coefficients."""

from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from groupmtl._fitted import MixedTasks, Model
from groupmtl._groups.geometry import group_means, renumber
from groupmtl._groups.partition import TaskCloud
from groupmtl._support.typing import Floats, Ints

# Labels and small counts give a task only a few possible estimates, and equal ones pass for a cluster. That
# holds for an intercept alone, and for slopes too with fewer rows than this.
_FEW_ROWS = 15
# Of a posterior error. Those estimates lie at most about one error apart, so this fills the gaps between
# them, and hardly those between real groups.
_BLUR = 0.4
_LEAST_SINGULAR_SHARE = 1e-7  # a solver leaves directions of W below this to chance


def task_points(slopes: Floats, spread: Floats) -> Floats:
    """One row per task from (classes, tasks, features), in effects per standard deviation of a feature."""
    return np.hstack(list(slopes * spread))


def level_affinity(levels: Floats, labels: Ints) -> Floats:
    """Over ½ within a group and under it across groups. Levels have no direction to compare, so the rest is a
    Gaussian kernel as wide as the step between neighbouring groups. One group has no step, and is all 1."""
    if not labels.any():
        return np.ones((len(labels),) * 2)
    centres = group_means(levels, labels)
    step = np.sort(cdist(centres, centres, "sqeuclidean"), axis=1)[:, 1].mean()
    affinity = cdist(levels, levels, "sqeuclidean")
    affinity *= -2 / (step or 1.0)
    np.exp(affinity, out=affinity)
    affinity += labels == labels[:, None]
    affinity /= 2
    return affinity


def blurred_coefficients(model: Model, has_slopes: bool) -> Floats | None:
    """The fitted tasks' coefficients plus a little of their posterior error, where a hierarchical model's
    estimates take only a few values. The groups that survive this are counted."""
    term = (model.members[int(model.state["weight"].argmax())] if model.members else model).task_term
    n_fitted = len(model.solutions[0].point) - 1
    if not isinstance(term, MixedTasks) or model.family.has_units:
        return None
    if has_slopes and np.median(model.task_rows[:n_fitted]) >= _FEW_ROWS:
        return None
    rng, errors = np.random.default_rng(0), np.zeros_like(model.coefficients[:, :n_fitted])
    for own, each in zip(errors, term.deviations, strict=True):
        own[:, each.columns] = np.einsum(
            "tij,tj->ti", each.roots[:n_fitted], rng.normal(size=own[:, each.columns].shape)
        )
    errors *= _BLUR * term.units
    errors[..., -1] -= errors[..., :-1] @ term.center
    return model.coefficients[:, :n_fitted] + errors


class ModelStructure:
    """`most` is a ceiling on the number of groups that are found."""

    def __init__(self, model: Model, learns_theta: bool, most: int | None = None) -> None:
        self._model, self._learns_theta, self._most = model, learns_theta, most
        self._states = [solution.state for solution in model.solutions]

    @property
    def is_given(self) -> bool:
        """Whether the user named the groups."""
        return self.theta is not None and not self._learns_theta

    def groups(self, n_groups: int | None) -> Ints:
        if self.theta is not None:
            labels = renumber(self.theta.argmax(axis=1))
            if self._learns_theta and n_groups != labels.max() + 1:
                labels = self._cloud.refine(labels)
            if n_groups is None and self._most and labels.max() >= self._most:
                return self.groups(self._most)
            if n_groups in (None, labels.max() + 1):
                return labels
        return self._cloud.groups(n_groups)

    def affinity(self) -> Floats:
        if self._levels is not None and not self.is_given:
            return level_affinity(self._levels, self.groups(None))
        if self.theta is not None:
            # Where centres have overruled a learned θ, its affinity would not show the groups reported.
            labels = renumber(self.theta.argmax(axis=1))
            if self.is_given or (labels.any() and np.array_equal(labels, self.groups(None))):
                return self.theta @ self.theta.T
        if self._factors and not self._model.members:
            # Z = F Fᵀ is symmetric, so this is the paper's (|Z| + |Z|ᵀ) / 2.
            total = np.zeros((len(self._model.task_rows),) * 2)
            for factor in self._factors:
                Z = factor @ factor.T
                total += np.abs(Z, out=Z)
            total /= total.max()
            return total
        affinity = self._cloud.affinity()
        np.fill_diagonal(affinity, 1)
        return affinity

    @cached_property
    def theta(self) -> Floats | None:
        """Memberships, a task added later being wholly in its likeliest group. One trace norm has none."""
        theta = self._states[0].get("theta") if self._states else None
        if theta is None or (theta.shape[1] == 1 and not self._learns_theta):
            return None
        if len(theta) == len(self._model.task_rows):
            return theta
        used, labels = np.unique(theta.argmax(axis=1), return_inverse=True)
        added = used[self._cloud.assign(np.arange(len(theta)), labels)[len(theta) :]]
        return np.vstack([theta, added[:, None] == np.arange(theta.shape[1])])

    @cached_property
    def _factors(self) -> list[Floats]:
        """Each class's F, where Z is not zero. F is linear in W, which places the tasks added later."""
        factors, model = [], self._model
        for solution, coefficients in zip(model.solutions, model.coefficients, strict=False):
            factor = solution.state.get("task_factor")
            if factor is None or not factor.any():
                continue
            if len(factor) < len(model.task_rows):
                W, multiplier = solution.point[:-1, :-1], model.space.multiplier[:-1]
                added = coefficients[len(factor) : -1, :-1] / np.where(multiplier == 0, 1, multiplier)
                linear_map = np.linalg.lstsq(W, factor, rcond=_LEAST_SINGULAR_SHARE)[0]
                factor = np.vstack([factor, (added - solution.point[-1, :-1]) @ linear_map])
            factors.append(factor)
        return factors

    @cached_property
    def _slopes(self) -> Floats:
        return task_points(self._model.coefficients[:, :-1, :-1], self._model.spread)

    @property
    def _n_fitted(self) -> int:
        return len(self._model.solutions[0].point) - 1

    @cached_property
    def _levels(self) -> Floats | None:
        """The intercepts, if the tasks share all their slopes up to rounding. They count from the lowest, so
        that no two are opposites."""
        slopes = self._slopes[: self._n_fitted]
        if np.ptp(slopes, axis=0).max(initial=0.0) > 1e-9 * np.abs(slopes).max(initial=0.0):
            return None
        levels = self._model.coefficients[:, :-1, -1].T
        return levels - levels[: self._n_fitted].min(axis=0)

    @cached_property
    def _cloud(self) -> TaskCloud:
        points = self._slopes if self._levels is None else self._levels
        factor = np.hstack(self._factors) if self._factors else None
        rows, most = self._model.task_rows, None
        if (draws := blurred_coefficients(self._model, self._levels is None)) is not None:
            levels = draws[..., -1].T - draws[..., -1].min(axis=1)
            blurred = task_points(draws[..., :-1], self._model.spread) if self._levels is None else levels
            most = int(TaskCloud(blurred, rows[: self._n_fitted]).groups().max()) + 1
        return TaskCloud(points, rows, factor, len(points) - self._n_fitted, most)


class ImposedStructure(ModelStructure):
    """A θ that fills its groups on any data. They count only if the coefficients show groups."""

    def groups(self, n_groups: int | None) -> Ints:
        if n_groups is None and not (found := self._cloud.groups()).any():
            return found
        return super().groups(n_groups)

"""Tasks choose their features together. With w_jg the slopes of feature j in group g, which has T_g of the T
tasks:

    sum_t loss_t(w_t) + lam (1 - l1_ratio)/2 |W|²
        + lam l1_ratio sum_jg [(1 - own_ratio) sqrt(T_g / T) |w_jg|_2 + own_ratio |w_jg|_1 / sqrt(T)]
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from groupmtl._data import Dataset, RowData
from groupmtl._data.expansion import ExpandedProblem
from groupmtl._data.problem import Problem, Solution
from groupmtl._estimator.known_groups import WithKnownGroups
from groupmtl._estimator.penalized import Penalized
from groupmtl._estimator.predicting import Classifier, FamilyRegressor
from groupmtl._estimator.registry import public
from groupmtl._fitted import Model
from groupmtl._input import Schema
from groupmtl._selection.scales import Scales
from groupmtl._selection.search import Ladder
from groupmtl._selection.tuning import Choice, Tuning
from groupmtl._selection.validation import Validation
from groupmtl._solvers.lasso import LassoPath, Strengths, silencing_strength
from groupmtl._support.parameters import Params, Strength, is_auto, is_number

# What "auto" stands for where lam is a number: the plain multi-task lasso.
_PLAIN = {"own_ratio": 0.0, "l1_ratio": 1.0, "relax": 0.0}
_OWN_RATIOS = Ladder(np.array([0.0, 0.3, 0.7, 1.0]))
# The ridge at the top of the path, over a feature's curvature. l1_ratio itself has the target's units.
_RIDGES, _FIRST_RIDGE = np.array([0.0, 1.0, 4.0, 16.0, 64.0]), 1
# A mild relaxation predicts as well as a strong one, but at a weaker lam, which keeps many false slopes.
_RELAXATIONS = Ladder(np.array([0.0, 5.0]))
# Eight steps a decade. Those beyond the first decade select many features, and cost the most.
_PATH, _FIRST_STEP, _COSTLY_STEP = np.geomspace(1, 1e-5, 41), 4, 11
# The gap that is enough to compare strengths.
_SEARCH_GAP = 1e-3
# Most fits of a search take a few hundred sweeps at most. One that nearly interpolates its rows, as a relaxed
# fit at a weak lam does, has almost no objective left, and would spend all of max_iter on a relative gap.
_SEARCH_SWEEPS = 1000


def selected_features(model: Model) -> np.ndarray:
    """(n_problems, n_coefs): whether any task has the feature."""
    return np.count_nonzero(model.coefficients[:, :-1, :-1], axis=1) > 0


@dataclass(frozen=True)
class _OnPath(Solution):
    """A search's solution, with the solver that reached it."""

    path: LassoPath | None = None


@dataclass(kw_only=True, repr=False, eq=False)
class JointLasso(WithKnownGroups):
    """A sparse penalty on each feature's slopes across the tasks.

    Parameters
    ----------
    lam : float, sequence of floats or "auto"
        The strength of the whole penalty.
    l1_ratio : float, sequence of floats or "auto"
        The share of `lam`, from 0 to 1, that selects features. The rest is a ridge. "auto" is searched, and
        is 1 where `lam` is a number.
    own_ratio : float, sequence of floats or "auto"
        How much of that share is an ℓ1 norm, which lets a task have features of its own: 0 selects each
        feature for a whole group, and 1 is a lasso for each task. "auto" is searched, and is 0 where `lam` is
        a number.
    relax : float, sequence of floats or "auto"
        Above 0, a second fit lightens the penalty on the features that the first found large. They are then
        shrunk less, and fewer others are selected to make up for it. "auto" is searched, and is 0 where `lam`
        is a number.
    known_groups : mapping, array of shape (n_tasks,), or None
        Each task's group by its id, or labels in the order of `tasks_`, such as those of `task_groups()`.
        Each group selects its own features. None is one group.
    share_mean : bool or "auto"
        True gives every feature a common slope, and selects the tasks' deviations from it. "auto" is False.
    standardize : bool or "auto"
        Scale the features by their pooled spread inside the fit, so that their units do not decide which are
        selected. "auto" equals `fit_intercept`.
    tol : float
        The relative duality gap to reach.
    max_iter : int
        The limit on the sweeps over the selected features. Reaching it gives a `ConvergenceWarning`.
    """

    lam: Strength = "auto"
    l1_ratio: Strength = "auto"
    own_ratio: Strength = "auto"
    relax: Strength = "auto"
    known_groups: Any = None
    tol: float = 1e-12
    max_iter: int = 50_000

    _name = "JointLasso"
    _usually_scales_targets = True
    # In the worker of a search for lam: the weight of all the rows, of which each fold has a part.
    _all_rows = 0.0

    @property
    def selected_(self) -> np.ndarray:
        """ndarray of bool, shaped like `coef_`: Which coefficients are not zero."""
        return self.coef_ != 0

    @property
    def _selected_features(self) -> np.ndarray:
        return selected_features(self._model)

    @property
    def _strengths(self) -> tuple[str, ...]:
        return (*_PLAIN, "lam")

    def _check_params(self) -> None:
        super()._check_params()
        for name in ("l1_ratio", "own_ratio"):
            if not is_auto(value := getattr(self, name)) and np.max(value) > 1:
                raise ValueError(f"{name} is a share, from 0 to 1, and cannot be {value!r}.")

    def _bound_to(self, schema: Schema) -> Penalized:
        worker: Any = super()._bound_to(schema)
        if not np.isin(worker.known_groups, (0, 1)).all():
            raise ValueError(
                "JointLasso needs each task wholly in one group. For memberships theta, pass "
                "known_groups=theta.argmax(axis=1)."
            )
        worker.known_groups = worker.known_groups[:, worker.known_groups.any(axis=0)]
        plain = {name: value for name, value in _PLAIN.items() if is_auto(getattr(self, name))}
        return worker.set_params(**plain) if is_number(self.lam) else worker

    def _switches(self, data: Dataset) -> dict[str, Ladder]:
        usual = {"share_mean": False, "standardize": bool(self.fit_intercept)}
        return super()._switches(data) | {
            name: Ladder([value]) for name, value in usual.items() if is_auto(getattr(self, name))
        }

    def _ladder(self, name: str, scales: Scales, earlier: Params) -> Ladder:
        if name == "own_ratio":
            return _OWN_RATIOS if self.known_groups.sum(axis=0).max() > 1 else Ladder([0.0])
        if name == "relax":
            return _RELAXATIONS
        tops = (silencing_strength(g, self.known_groups, earlier["own_ratio"]) for g in scales.null_gradients)
        top, curvature = max(tops) or 1.0, float(scales.feature_curvatures.mean())
        if name == "l1_ratio":
            return Ladder(top / (top + _RIDGES * curvature), _FIRST_RIDGE)
        lam = top / earlier["l1_ratio"] if earlier["l1_ratio"] else _RIDGES[-1] * curvature
        return Ladder(lam * _PATH, _FIRST_STEP, costly_from=_COSTLY_STEP)

    def _choose(self, data: Dataset, validation: Validation, schema: Schema) -> Choice:
        worker: Any = self._bound_to(schema)
        worker._all_rows = float(data.task_rows.sum()) * is_auto(self.lam)
        return Tuning(worker, data, validation).choose()

    def _strengths_for(self, problem: Problem, params: Params) -> Strengths:
        strengths = Strengths(**{name: float(params[name]) for name in self._strengths})
        if not self._all_rows:
            return strengths
        # The noise in a summed gradient grows as the root of the rows. A strength that just holds it in a
        # fold would let many false features into the final fit.
        share = problem.task_rows.sum() / self._all_rows
        return strengths.with_norms_times(share ** (0.5 if self.loss_reduction == "sum" else -0.5))

    def _limits(self, final: bool) -> tuple[float, int]:
        if final:
            return self.tol, self.max_iter
        return max(self.tol, _SEARCH_GAP), min(self.max_iter, _SEARCH_SWEEPS)

    def _minimise(self, problem: Problem, params: Params, start: Solution | None, final: bool) -> Solution:
        """A relaxed fit's weights come from the first fit of the loss itself, and not of a quadratic."""
        strengths = self._strengths_for(problem, params)
        if not (isinstance(problem, ExpandedProblem) and strengths.relax and strengths.sparse):
            return super()._minimise(problem, params, start, final)
        first = super()._minimise(problem, params | {"relax": 0.0}, start, final)
        if not first.point[:-1, :-1].any():
            return first
        plain, limits = replace(strengths, relax=0.0), self._limits(final)
        path = LassoPath(problem.near(first.point), self.known_groups, first.point)
        weights = path.weights(path.solve(plain, *limits).point, strengths)

        def solve(local: Problem, last: Solution | None) -> Solution:
            return LassoPath(local, self.known_groups, (last or first).point).solve(plain, *limits, weights)

        second = problem.minimised(solve, None, self._reach(final))
        return replace(
            second, converged=first.converged and second.converged, n_iter=first.n_iter + second.n_iter
        )

    def _solve(self, problem: Problem, params: Params, start: Solution | None, final: bool) -> Solution:
        path = start.path if isinstance(start, _OnPath) else None
        if path is None or path.problem is not problem:
            path = LassoPath(problem, self.known_groups, None if start is None else start.point)
        solution = path.solve(self._strengths_for(problem, params), *self._limits(final))
        return solution if final else _OnPath(**vars(solution), path=path)

    def _add_tasks(self, model: Model, data: RowData, ids: np.ndarray) -> Model:
        """New tasks get only features that some old task has."""
        used = np.append(model.coefficients[..., :-1].any(axis=(0, 1)), True)
        narrowed = replace(model, space=replace(model.space, multiplier=model.space.multiplier * used))
        return replace(super()._add_tasks(narrowed, data, ids), space=model.space)


@public
@dataclass(kw_only=True, repr=False, eq=False)
class JointLassoRegressor(FamilyRegressor, JointLasso):
    """Regressions that choose their features together, for many targets or tasks and many features.

    `selected_` marks the coefficients that are not zero. Each task has a free intercept.
    """


@public
class JointLassoClassifier(Classifier, JointLasso):
    """The logistic loss; otherwise as `JointLassoRegressor`. Each of several classes selects its own."""

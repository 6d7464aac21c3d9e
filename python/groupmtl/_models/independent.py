"""Single-task learning:  sum_t loss_t(w_t) + lam/2 |w_t|²."""

from dataclasses import dataclass, replace

import numpy as np

from groupmtl._data import Dataset, RowData
from groupmtl._data.dataset import Moments
from groupmtl._data.problem import Problem, Solution
from groupmtl._estimator.penalized import Penalized
from groupmtl._estimator.predicting import Classifier, FamilyRegressor
from groupmtl._estimator.registry import public
from groupmtl._fitted import Model
from groupmtl._selection.scales import Scales, ridge_ladder
from groupmtl._selection.search import Ladder
from groupmtl._solvers.fit import Fit
from groupmtl._solvers.own_ridges import solve_own_ridges
from groupmtl._solvers.ridge import solve_ridge
from groupmtl._support.parameters import Params, Strength, is_auto


@dataclass(kw_only=True, repr=False, eq=False)
class Independent(Penalized):
    """A ridge for each task.

    Parameters
    ----------
    lam : float, sequence of floats, "auto" or "per_task"
        The strength of each task's ridge. "per_task" gives each task strengths of its own, by leaving out
        one row at a time in closed form, and lets rows far from the centre count less. It serves the Gaussian
        family.
    share_mean : bool or "auto"
        True shrinks the slopes toward a common vector. "auto" is False.
    """

    lam: Strength = "auto"
    loss_reduction: str = "mean"
    tol: float = 1e-12

    _name = "Independent"
    _needs_common_unit = False

    @property
    def _is_per_task(self) -> bool:
        return isinstance(self.lam, str) and self.lam == "per_task"

    @property
    def _is_isotropic(self) -> bool:
        return not self._is_per_task

    @property
    def _strengths(self) -> tuple[str, ...]:
        return () if self._is_per_task else ("lam",)

    def _advance(self, fit: Fit, params: Params, final: bool) -> Fit:
        if not self._is_per_task:
            return super()._advance(fit, params, final)
        data = fit.data
        if not (isinstance(data, RowData) and data.family.is_quadratic) or fit.setting.share_mean:
            raise ValueError(
                "lam='per_task' needs the Gaussian family, rows in memory and no shared mean. Use lam='auto'."
            )
        found = solve_own_ridges(data, fit.problems[0].space)
        solution = Solution.of((found.point, np.array([found.objective]), True), slope_errors=found.errors)
        return replace(fit, solutions=[solution])

    def _switches(self, data: Dataset) -> dict[str, Ladder]:
        switches = super()._switches(data)
        return switches | {"share_mean": Ladder([False])} if is_auto(self.share_mean) else switches

    def _ladder(self, name: str, scales: Scales, earlier: Params) -> Ladder:
        return ridge_ladder(scales)

    def _solve(self, problem: Problem, params: Params, start: Solution | None, final: bool) -> Solution:
        return solve_ridge(problem, params["lam"], start, self._tolerance(final), self.max_iter)

    def _add_tasks(self, model: Model, data: RowData, ids: np.ndarray) -> Model:
        """Each task's own ridge, at the model's strength and on the model's scale of features."""
        if model.setting.share_mean:
            return super()._add_tasks(model, data, ids)
        data.moments = Moments(model.space.center, model.spread)
        data.margin_origin = model.space.baseline if data.family.has_counts else 0.0

        def solve(problem: Problem, start: Solution | None) -> Solution:
            return self._solve(problem, model.params, start, final=True)

        fit = Fit.start(data, model.setting)
        if not data.family.is_convex:
            fit = fit.solved_once(solve)  # from a wide start, as the old tasks were
        fit = fit.at(model.family)
        fit = self._advance(fit, model.params, final=True) if self._is_per_task else fit.solved_once(solve)
        pairs = zip(fit.problems, fit.solutions, strict=True)
        added = [problem.space.to_user_units(solution.point[:-1]) for problem, solution in pairs]
        return model.with_tasks(data.task_rows, np.array(added))


@public
@dataclass(kw_only=True, repr=False, eq=False)
class IndependentRegressor(FamilyRegressor, Independent):
    """A ridge regression per task, with one strength `lam` for all: the baseline that sharing must beat.

    Each task has a free intercept of its own, and nothing is shared unless `share_mean=True`.
    """


@public
class IndependentClassifier(Classifier, Independent):
    """An ℓ2-penalised logistic regression per task; otherwise as `IndependentRegressor`.

    The intercept of a task with one class gets a weak ridge, which keeps it finite.
    """

"""Models that minimise the loss plus a penalty whose strengths can be searched.

A new one gives `_strengths`, `_ladder` and `_solve`.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from groupmtl._data import Dataset
from groupmtl._data.problem import Problem, Setting, Solution
from groupmtl._data.spectra import row_space
from groupmtl._estimator.base import Estimator
from groupmtl._fitted import Model, TaskCoefficients, known_terms
from groupmtl._input import Schema
from groupmtl._selection.scales import Scales
from groupmtl._selection.search import Ladder
from groupmtl._selection.tuning import Choice, Tuning
from groupmtl._selection.validation import Validation, negative_loss
from groupmtl._solvers.fit import ROUGH_SHAPE, Fit, safe_intercept_penalty
from groupmtl._support.parameters import (
    Params,
    check_choice,
    check_count,
    check_number,
    check_strength,
    is_auto,
)
from groupmtl._support.typing import Floats

# Comparing candidates needs fewer digits than the final fit.
_SEARCH_TOL = 1e-5
# Values of intercept_penalty, in rows' worth. Without a search it is one row.
_INTERCEPT_ROWS = Ladder(np.array([0.001, 0.01, 0.1, 1, 3, 10, 30, 100, 1000]), start=3)
# A count of n says as much as n counts of 1, so large counts need further values.
_COUNT_ROWS = [1e4, 1e5, 1e6]


@dataclass(kw_only=True, repr=False, eq=False)
class Penalized(Estimator):
    """A loss plus a penalty.

    Parameters
    ----------
    loss_reduction : {"sum", "mean"}
        How the losses of a task's rows are combined. The mean gives a small task as much say as a large one.
    cv : int, splitter or list of index pairs
        A number of shuffled folds within tasks, or the splits to use as given. A splitter gets the task ids
        as `groups`.
    scoring : str, scorer or None
        What the search maximises. None is minus the mean squared error, deviance or log loss.
    tol : float
        The solver stops when both its last and its predicted decrease are at most this share of the
        objective.
    max_iter : int
        The limit on the solver's steps. Reaching it gives a `ConvergenceWarning`.
    warm_start : bool
        Start the final fit from the last one, if the tasks and features are the same.
    """

    loss_reduction: str = "sum"
    cv: Any = 5
    scoring: Any = None
    tol: float = 1e-7
    max_iter: int = 5000
    warm_start: bool = False

    # Whether the path runs from weak to strong.
    _path_ascends: ClassVar[bool] = False

    @property
    def _is_isotropic(self) -> bool:
        """Whether it needs its `Problem` alone, and no rotation of the features changes its penalty."""
        return False

    @property
    @abstractmethod
    def _strengths(self) -> tuple[str, ...]:
        """Their names, in the order that their ranges depend on each other. The last is the path."""

    @abstractmethod
    def _ladder(self, name: str, scales: Scales, earlier: Params) -> Ladder:
        """The range of a strength left at "auto", given the choices before it."""

    @abstractmethod
    def _solve(self, problem: Problem, params: Params, start: Solution | None, final: bool) -> Solution:
        """`final` is false for the fits that a search compares."""

    def _advance(self, fit: Fit, params: Params, final: bool) -> Fit:
        """Each class on its own. A model that ties them, or that splits the data, overrides this."""
        return fit.solved(
            lambda problem, start: self._minimise(problem, params, start, final), self._reach(final)
        )

    def _minimise(self, problem: Problem, params: Params, start: Solution | None, final: bool) -> Solution:
        """`_solve`, wherever the rows lie. A model whose solver has stages takes them in turn here."""
        return problem.minimised(
            lambda local, last: self._solve(local, params, last, final), start, self._reach(final)
        )

    def _reach(self, final: bool) -> float:
        """How close the loops around a solver come, on the scale of the margins."""
        return self.tol**0.5 if final else ROUGH_SHAPE

    def _bound_to(self, schema: Schema) -> "Penalized":
        """The unfitted copy that does the work, and that travels to a search's workers. A model whose
        parameters name tasks or columns resolves them here."""
        worker: Penalized = object.__new__(type(self))  # copy.copy would go through scikit-learn's pickling
        worker.__dict__.update(vars(self), cv=None, scoring=None)
        worker.__dict__.pop("_fitted", None)
        return worker

    def _tolerance(self, final: bool) -> float:
        return self.tol if final else max(self.tol, _SEARCH_TOL)

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("loss_reduction", self.loss_reduction, "sum", "mean")
        check_choice("warm_start", self.warm_start, True, False)
        check_number("tol", self.tol)
        check_count("max_iter", self.max_iter)
        for name in self._strengths:
            check_strength(name, getattr(self, name))

    def _switches(self, data: Dataset) -> dict[str, Ladder]:
        """The choices besides the strengths. Each starts at the value it has without a search."""
        ladders = {}
        for name in ("share_mean", "standardize"):
            value = getattr(self, name)
            ladders[name] = (
                Ladder([False, True], int(self.fit_intercept)) if is_auto(value) else Ladder([bool(value)])
            )
        return ladders

    def _setting(self, params: Params) -> Setting:
        penalty = float(params.get("intercept_penalty", 0.0))
        return Setting(
            bool(self.fit_intercept),
            params["standardize"],
            params["share_mean"],
            self.loss_reduction,
            penalty,
        )

    def _start(self, train: Dataset, params: Params) -> Fit:
        """Of a fit that is only compared, of which nothing but `_coefficients` is read."""
        return Fit.start(row_space(train) if self._is_isotropic else train, self._setting(params))

    def _coefficients(self, fit: Fit) -> Floats:
        pairs = zip(fit.problems, fit.solutions, strict=True)
        each = [problem.space.coefficients(solution.point, problem.task_rows) for problem, solution in pairs]
        return each[0][None] if len(each) == 1 else np.array(each)

    def _fit_data(self, data: Dataset, validation: Validation, schema: Schema) -> Model:
        return self._fit_at(self._choose(data, validation, schema), data, validation, schema)

    def _choose(self, data: Dataset, validation: Validation, schema: Schema) -> Choice:
        return Tuning(self._bound_to(schema), data, validation).choose()

    def _final_worker(self, params: Params, validation: Validation, schema: Schema) -> "Penalized":
        return self._bound_to(schema)

    def _fit_at(self, choice: Choice, data: Dataset, validation: Validation, schema: Schema) -> Model:
        params, trials = choice
        worker = self._final_worker(params, validation, schema)
        fit = Fit.start(data, self._setting(params))
        fit = worker._advance(
            replace(fit, solutions=self._warm_starts(fit.problems, schema)), params, final=True
        )
        coefficients = worker._coefficients(fit)
        return Model(
            fit.data.family,
            (TaskCoefficients(coefficients), *known_terms(schema)),
            params,
            fit.setting,
            fit.problems[0].space,
            fit.solutions,
            data.task_rows,
            data.moments.spread,
            trials,
            _residual_variance(data, coefficients, trials if validation.score is negative_loss else {}),
        )

    def _fold_coefficients(self, train: Dataset, schema: Schema, params: Params) -> Floats:
        """A fit at resolved choices on part of the data, as accurate as those of a search."""
        worker = self._bound_to(schema)
        return worker._coefficients(worker._advance(worker._start(train, params), params, final=False))

    def _warm_starts(self, problems: list[Problem], schema: Schema) -> list[Solution]:
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return []
        earlier = self._model.solutions
        same_shape = len(earlier) == len(problems) and earlier[0].point.shape == problems[0].zeros().shape
        same_family = self._model.family.name == problems[0].family.name
        return earlier if same_shape and same_family and np.array_equal(self.tasks_, schema.tasks) else []


def _residual_variance(data: Dataset, coefficients: Floats, trials: dict[str, np.ndarray]) -> float:
    """The noise lies between the training error and the validation error, if `trials` has one."""
    if not data.family.is_quadratic:
        return 1.0
    training = max(float(data.task_losses(coefficients).sum() / data.task_rows.sum()), 0.0)
    if not trials:
        return training
    return float(np.sqrt(training) * np.sqrt(np.abs(np.nanmax(trials["scores"].mean(axis=1)))))


@dataclass(kw_only=True, repr=False, eq=False)
class Sharing(Penalized):
    """Tasks' intercepts are offsets from a global one.

    Parameters
    ----------
    intercept_penalty : float or "auto"
        The ridge that shrinks the tasks' intercepts toward the global one; 0 leaves them free. "auto" is
        searched, and without a search it is the weight of one row.
    """

    intercept_penalty: float | str = "auto"

    def _check_params(self) -> None:
        super()._check_params()
        if not is_auto(self.intercept_penalty):
            check_number("intercept_penalty, unless 'auto',", self.intercept_penalty)

    def _switches(self, data: Dataset) -> dict[str, Ladder]:
        row = data.row_weight(self.loss_reduction)
        if not is_auto(self.intercept_penalty):
            ladder = Ladder([float(self.intercept_penalty)])
        elif self.fit_intercept and data.n_tasks > 1:
            rows = np.append(_INTERCEPT_ROWS.values, _COUNT_ROWS if data.family.has_counts else [])
            safe = np.count_nonzero(rows[1:] <= safe_intercept_penalty(data))
            ladder = Ladder(row * rows, min(_INTERCEPT_ROWS.start, int(safe)))
        else:
            ladder = Ladder([row])
        return {**super()._switches(data), "intercept_penalty": ladder}

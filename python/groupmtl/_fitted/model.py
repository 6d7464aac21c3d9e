"""What an estimator makes of a data set, without the names of its tasks and columns."""

from dataclasses import dataclass, field, replace
from typing import Self, cast

import numpy as np

from groupmtl._data.problem import ModelSpace, Setting, Solution
from groupmtl._families import Family
from groupmtl._fitted.task_coefficients import TaskCoefficients
from groupmtl._fitted.term import Term
from groupmtl._support.parameters import Params
from groupmtl._support.typing import Floats


@dataclass(frozen=True)
class Noise:
    """What an interval needs besides the terms' doubt. Each has an entry per task, then an unseen task's."""

    variances: Floats  # of an observation about its mean
    inflation: Floats  # a factor on the whole variance, by which validation has corrected it


@dataclass(frozen=True)
class Model:
    # The equation: the family's link of E y is the sum of the terms. The first is the tasks' coefficients.
    family: Family
    terms: tuple[Term, ...]
    # How it was found, for reports, groups, warm starts and new tasks.
    params: Params  # every resolved choice
    setting: Setting
    space: ModelSpace
    solutions: list[Solution]  # one per problem; tasks added later are not in them
    task_rows: Floats  # each task's summed sample weight
    spread: Floats  # each feature's pooled standard deviation
    # The search: each parameter's values, and "scores", candidates by folds.
    trials: dict[str, np.ndarray] = field(default_factory=dict)
    residual_variance: float = 1.0  # a penalised regressor's estimate of the noise, for add_tasks
    noise: Noise | None = None  # where there are intervals
    members: list["Model"] = field(default_factory=list)  # the models that AutoMTL combines
    state: dict[str, np.ndarray] = field(default_factory=dict)  # what else belongs to all problems at once

    @property
    def task_term(self) -> TaskCoefficients:
        return cast(TaskCoefficients, self.terms[0])

    @property
    def coefficients(self) -> Floats:
        return self.task_term.coefficients

    def with_tasks(self, task_rows: Floats, *added: Floats) -> Self:
        """With further tasks. `added` goes to the first term: their coefficients, and what else it holds."""
        terms = (self.task_term.with_tasks(*added), *self.terms[1:])
        return replace(self, terms=terms, task_rows=np.append(self.task_rows, task_rows))

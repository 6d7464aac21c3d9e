"""BiGMTL (Frecon, Salzo and Pontil, "Unveiling Groups of Related Tasks in Multi-Task Learning"): the
memberships θ of the groupwise trace norm, chosen to minimise a validation loss.

docs/bigmtl.md has the method, and where it departs from the paper.
"""

import itertools
from dataclasses import dataclass
from typing import cast

import numpy as np
from sklearn.utils import check_random_state

from groupmtl._data import Dataset, Fold
from groupmtl._data.problem import Problem, Solution
from groupmtl._estimator.penalized import Sharing
from groupmtl._estimator.predicting import Classifier, FamilyRegressor
from groupmtl._estimator.registry import public
from groupmtl._fitted import Model
from groupmtl._groups.geometry import indicator
from groupmtl._groups.partition import TaskCloud
from groupmtl._groups.structure import ModelStructure, task_points
from groupmtl._input import Schema
from groupmtl._models.trace_norm import solve_trace_norm, trace_norm_ladder
from groupmtl._selection.scales import Scales, singular_values
from groupmtl._selection.search import Ladder
from groupmtl._selection.tuning import Choice, Tuning
from groupmtl._selection.validation import Validation
from groupmtl._solvers import bilevel
from groupmtl._solvers.fit import Fit
from groupmtl._support.native import core
from groupmtl._support.parameters import Params, Strength, check_choice, check_count, check_number, is_number
from groupmtl._support.typing import Floats

_ROUND_STEPS = 20  # outer steps before spare groups are merged, and again after
_SMOOTHING = 0.04  # of the largest singular value of W
_NEGLIGIBLE = 0.1  # a membership below this share of the task's largest is noise of the splits
_LARGEST_TAPE = 2.5e8  # numbers that the unrolled solver may keep: 2 GB


@dataclass(kw_only=True, repr=False, eq=False)
class BiGMTL(Sharing):
    """A trace norm for each learned group.

    Parameters
    ----------
    lam : float, sequence of floats or "auto"
        The strength of the trace norms.
    eps : float
        A small ridge. It must be positive, because the duality gap rests on it.
    max_groups : int
        A ceiling on the number of groups: spare ones are merged or emptied.
    hypergradient : {"implicit", "unrolled"}
        Implicit differentiation of a smoothed problem, or the poster's reverse pass through its dual solver,
        which is slower and serves the squared loss only.
    tol : float
        The relative duality gap of the final fit.
    """

    lam: Strength = "auto"
    eps: float = 1e-3
    max_groups: int = 6
    hypergradient: str = "implicit"
    tol: float = 1e-6

    _name = "BiGMTL"

    # Set on working copies only.
    _held_out = cast(Dataset | None, None)  # the user's validation set
    _pilot_lam = cast(float | None, None)  # in a search: the strength at which groups are proposed

    @property
    def theta_(self) -> Floats:
        """ndarray of shape (n_tasks, max_groups): The tasks' memberships. Rows lie on the simplex, and spare
        groups' columns are zero."""
        theta = self._structure.theta
        assert theta is not None
        return theta

    def _structure_of(self, model: Model) -> ModelStructure:
        return ModelStructure(model, learns_theta=True, most=model.solutions[0].state["theta"].shape[1])

    @property
    def _strengths(self) -> tuple[str, ...]:
        return ("lam",)

    def _check_params(self) -> None:
        super()._check_params()
        check_number("eps", self.eps, positive=True)
        check_count("max_groups", self.max_groups)
        check_choice("hypergradient", self.hypergradient, "implicit", "unrolled")

    def _ladder(self, name: str, scales: Scales, earlier: Params) -> Ladder:
        return trace_norm_ladder(scales)

    def _worker(self, schema: Schema, params: Params) -> "BiGMTL":
        return cast(BiGMTL, self._bound_to(schema).set_params(**params))

    def _choose(self, data: Dataset, validation: Validation, schema: Schema) -> Choice:
        if self.hypergradient == "unrolled":
            self._check_unrolled(data)
        # The switches and the first strength are those of one trace norm, at a fraction of the cost.
        params, trials = Tuning(self._worker(schema, {"max_groups": 1}), data, validation).choose()
        if not is_number(self.lam) and self._proposal(data, params).shape[1] > 1:
            grouped = self._worker(schema, params | {"lam": self.lam})
            grouped._pilot_lam = params["lam"]
            params, trials = Tuning(grouped, data, validation).choose()
        return Choice(params, trials)

    def _final_worker(self, params: Params, validation: Validation, schema: Schema) -> "BiGMTL":
        worker = self._worker(schema, params)
        worker._held_out = validation.held_out
        return worker

    def _check_unrolled(self, data: Dataset) -> None:
        if not data.family.is_quadratic:
            raise ValueError(
                "hypergradient='unrolled' serves the squared loss only, as its dual step needs the loss's "
                f"conjugate in closed form. For the {data.family.name} loss use hypergradient='implicit'."
            )
        n_tasks, width = data.n_tasks, data.n_features + 1
        per_step = n_tasks * width + 2 * min(self.max_groups, n_tasks) * min(n_tasks, width) ** 2
        size = bilevel.INNER_STEPS * per_step + n_tasks * width**2
        if size > _LARGEST_TAPE:
            raise ValueError(
                f"hypergradient='unrolled' would keep {8e-9 * size:.3g} GB for {n_tasks:,} tasks of "
                f"{data.n_features:,} features, and its limit is {8e-9 * _LARGEST_TAPE:.3g} GB. "
                "Use hypergradient='implicit'."
            )

    def _solve(self, problem: Problem, params: Params, start: Solution | None, final: bool) -> Solution:
        """The lower level, at `params["theta"]`."""
        point = None if start is None else start.point
        return solve_trace_norm(
            problem, params["theta"], params["lam"], self.eps, point, self.tol, self.max_iter, final
        )

    def _advance(self, fit: Fit, params: Params, final: bool) -> Fit:
        data = fit.data
        if self.max_groups == 1:
            theta = np.ones((data.n_tasks, 1))
        elif self._pilot_lam is None:
            theta = self._learn_theta(data, params)
        elif fit.solutions:
            theta = fit.solutions[0].state["theta"]
        else:
            # Each fold proposes its own groups, so its test rows have no say in them.
            theta = self._proposal(data, params | {"lam": self._pilot_lam})
        used = theta[:, theta.any(axis=0)]
        fit = super()._advance(fit, params | {"theta": used}, final)
        if final:
            for solution in fit.solutions:
                solution.state["theta"] = np.pad(used, ((0, 0), (0, self.max_groups - used.shape[1])))
        return fit

    def _one_group(self, data: Dataset, params: Params, whole: Dataset) -> tuple[Fit, TaskCloud]:
        """The fit of one trace norm, and its tasks as a cloud.

        A fit with groups would confirm them, so this one is what proposes groups and what merges them.
        """
        single = params | {"theta": np.ones((data.n_tasks, 1))}
        fit = super()._advance(Fit.start(data, self._setting(params), whole), single, final=False)
        slopes = np.array([each.point[:-1, :-1] + each.point[-1, :-1] for each in fit.solutions])
        spread = fit.problems[0].space.multiplier[:-1] * data.moments.spread
        return fit, TaskCloud(task_points(slopes, spread), data.task_rows)

    def _proposal(self, data: Dataset, params: Params) -> Floats:
        return indicator(self._one_group(data, params, data)[1].proposal(self.max_groups))

    def _learn_theta(self, data: Dataset, params: Params) -> Floats:
        """A family's shape is held at that of the single trace norm."""
        setting, lam = self._setting(params), params["lam"]
        # Noise in the gradient grows as the root of the rows, and so does the strength that holds it back.
        power = 0.5 if self.loss_reduction == "sum" else -0.5
        if self._held_out is None:
            single, cloud = self._one_group(data, params, data)
            lam *= 0.5**power
        else:
            pooled, held_out = bilevel.pool(data, self._held_out)
            growth = pooled.task_rows.sum() / data.task_rows.sum()
            single, cloud = self._one_group(pooled, params | {"lam": lam * growth**power}, data)
            fold = Fold(*(each.with_family(single.data.family) for each in (data, held_out)))

        theta = indicator(cloud.proposal(self.max_groups))
        if theta.shape[1] == 1 or lam == 0:
            return theta
        points = [solution.point for solution in single.solutions]
        mu = _SMOOTHING * max(singular_values(point).max(initial=0.0) for point in points)
        implicit, fresh = self.hypergradient == "implicit", self._held_out is None
        hypergradient = (
            bilevel.Implicit(lam, self.eps, mu, points)
            if implicit
            else bilevel.Unrolled(lam, self.eps, fresh)
        )
        if fresh:
            gradient = bilevel.on_fresh_halves(
                hypergradient, single, theta.shape[1], check_random_state(self.random_state)
            )
        else:
            gradient = bilevel.on_splits(
                hypergradient, itertools.repeat(bilevel.pair_up(fold, setting, data))
            )
        # Halfway to the uniform θ, which is a saddle, so that the data can overrule the proposal.
        theta = (theta + 1 / theta.shape[1]) / 2
        for _ in range(2):
            theta = _merged(core.descend_memberships(theta, gradient, _ROUND_STEPS, fresh), cloud)
            if theta.shape[1] == 1:
                break
        theta *= theta >= _NEGLIGIBLE * theta.max(axis=1, keepdims=True)
        return theta / theta.sum(axis=1, keepdims=True)


def _merged(theta: Floats, cloud: TaskCloud) -> Floats:
    """Adds up the columns of groups that do not differ, and shares out those that nobody is left in."""
    target = cloud.merges(theta.argmax(axis=1), theta.shape[1])
    return core.project_on_simplex(theta[:, target >= 0] @ indicator(target[target >= 0]))


@public
@dataclass(kw_only=True, repr=False, eq=False)
class BiGMTLRegressor(FamilyRegressor, BiGMTL):
    """Least squares with a trace norm within groups of tasks, the groups being learned.

    Memberships descend the loss on fresh halves of each task's rows, or on `X_val` if it is given.
    """


@public
class BiGMTLClassifier(Classifier, BiGMTL):
    """The logistic loss, with one θ for all classes; otherwise as `BiGMTLRegressor`."""

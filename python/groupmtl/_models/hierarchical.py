"""A Gaussian prior over the tasks' coefficients, learned by restricted marginal likelihood.

A solution's state holds what new tasks need: the coordinates, the stages' "weights", and the arrays of stage
j's group k under "{j}.{k}.{name}". It has "theta" where there are several groups.
"""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from groupmtl._data import Dataset, RowData
from groupmtl._data.problem import Setting, Solution
from groupmtl._estimator.base import Estimator
from groupmtl._estimator.intervals import IntervalRegressor
from groupmtl._estimator.predicting import Classifier
from groupmtl._estimator.registry import public
from groupmtl._estimator.report import text_table
from groupmtl._fitted import Model, Noise, TaskPosterior
from groupmtl._hierarchy.coordinates import Coordinates
from groupmtl._hierarchy.covariance import Effort
from groupmtl._hierarchy.learning import Learned, learn
from groupmtl._hierarchy.mixture import Explanation, Group, Stage, explain
from groupmtl._hierarchy.tasks import Tasks
from groupmtl._input import Schema, listing
from groupmtl._selection.validation import Validation
from groupmtl._support.parameters import Params, check_count, check_number, is_auto
from groupmtl._support.progress import ProgressBar
from groupmtl._support.typing import Floats

# Below this ratio between the features' spreads, standardising makes no difference worth a comparison.
_ALIKE = 1.5
_LIGHT = 0.25  # a mean sample weight below this is hardly meant as a frequency


@dataclass(kw_only=True, repr=False, eq=False)
class Hierarchical(Estimator):
    """A learned prior over the tasks.

    Parameters
    ----------
    varying : "auto" or list of column names or positions
        The columns whose effect may differ by task. "auto" lets all of them, each by a learned amount, and
        `[]` leaves only the intercepts.
    share_mean : bool or "auto"
        False centres the prior of the slopes on zero. Otherwise their mean is learned.
    standardize : bool or "auto"
        Whether slopes are expected to be alike per standard deviation of their feature, or per unit. "auto"
        lets the evidence choose.
    tol : float
        How close the prior's variances come to their best values, in standard errors.
    max_iter : int
        The limit of each quasi-Newton solve.
    """

    varying: Any = "auto"
    tol: float = 0.01
    max_iter: int = 500

    _name = "Hierarchical"
    _usual_missing = "indicate"
    _needs_common_unit = False
    _learns_theta = True

    def _check_params(self) -> None:
        super()._check_params()
        check_number("tol", self.tol)
        check_count("max_iter", self.max_iter)
        if not is_auto(self.varying) and (
            isinstance(self.varying, str) or not isinstance(self.varying, Iterable)
        ):
            raise ValueError(
                "varying must be 'auto', or a list of the columns whose effect varies by task ([] for "
                f"intercepts only), not {self.varying!r}."
            )

    def _fit_data(self, data: Dataset, validation: Validation, schema: Schema) -> Model:
        total = data.task_rows.sum()
        if total < _LIGHT * (len(data.rows) if isinstance(data, RowData) else data.n_tasks):
            warnings.warn(
                f"Sample weights are frequencies, and these add up to {total:.3g} rows, so the fit will be "
                "vague. If they are relative weights, divide them by their mean.",
                stacklevel=3,
            )
        return self._fit_prior(data, schema, self.standardize, seek_groups=True)

    def _fold_model(self, train: Dataset, schema: Schema, params: Params) -> Model:
        """The prior is learned afresh: starting from the whole data's would leak the held-out rows.
        Groups, the costliest piece, are sought only if the whole data has them."""
        return self._fit_prior(train, schema, params["standardize"], params["grouped"])

    def _describe_fit(self) -> list[str]:
        lines, coordinates = super()._describe_fit(), _coordinates_of(self._model)
        if len(self._model.solutions) > 1:
            return lines
        state = self._model.solutions[0].state
        lines.append(
            f"Groups with a prior of their own: {state['theta'].shape[1] if 'theta' in state else 1}"
        )
        if self._model.noise is not None:
            noise = np.sqrt(self._model.noise.variances[:-1])
            lines.append(
                f"Noise sd: median {np.median(noise):.4g}, from {noise.min():.4g} to {noise.max():.4g}"
            )
            if (noisy := noise > 2 * np.median(noise)).any():
                lines.append(f"Tasks with over twice the median noise: {listing(self.tasks_[noisy])}")
        spreads = coordinates.model_space(state["unseen_sd"][None])[0] * coordinates.space.multiplier
        table = {"effect": np.append(self.coef_names_, "(level at the mean row)"), "sd": spreads}
        return [*lines, "", "Spread between tasks, with the doubt about their mean", *text_table(table)]

    def _fit_prior(self, data: Dataset, schema: Schema, standardize: bool | str, seek_groups: bool) -> Model:
        varies = np.full(data.n_features + 1, is_auto(self.varying))
        varies[-1] = True
        if not is_auto(self.varying):
            varies[schema.coef_positions(self.varying, "varying")] = True
        coordinates = Coordinates.of(data, bool(self.fit_intercept), varies)
        n_varying, share_mean = int(varies[coordinates.columns].sum()), bool(self.share_mean)

        units = coordinates.space.multiplier[:-1]
        alike = units.max() <= _ALIKE * units.min(initial=np.inf, where=units > 0)
        choices = ([True] if alike else [True, False]) if is_auto(standardize) else [bool(standardize)]
        solutions, found, n_offsets = [], [], int(self.fit_intercept)
        with ProgressBar(desc=type(self).__name__, unit=" passes", disable=not self.verbose) as progress:
            for tasks in coordinates.training_tasks(data):
                frames = [
                    coordinates.frame(tasks, n_varying, standardize=each, share_mean=share_mean)
                    for each in choices
                ]
                narrower = None
                if is_auto(self.varying) and n_varying > n_offsets:
                    narrower = coordinates.frame(
                        tasks, n_offsets, standardize=choices[0], share_mean=share_mean
                    )
                effort = Effort(self.tol, self.max_iter, progress.update)
                learned = learn(tasks, frames, narrower, seek_groups, effort)
                found.append(explain(tasks, learned.stages))
                solutions.append(_solution(tasks, learned, found[-1], coordinates, effort))
                choices = [choices[learned.frame]]  # the first class decides for all

        totals = np.array([each.point + each.point[-1] for each in solutions])
        totals[:, -1] /= 2
        term = TaskPosterior(
            coordinates.space.to_user_units(totals),
            coordinates.space.center,
            coordinates.columns,
            coordinates.target_scale * coordinates.space.multiplier[coordinates.columns],
            np.concatenate([each.population.covariances for each in found]),
        )
        noise = None
        if data.family.is_quadratic:
            term = replace(term, covariances=found[0].tasks.covariances[None])
            variances = np.append(found[0].tasks.noise, found[0].population.noise)
            noise = Noise(_in_user_units(variances, solutions[0]), np.ones(len(variances)))
        else:
            means = [
                sum(s.weight * g.share * g.mean.centre for s in each.stages for g in s.groups)
                for each in found
            ]
            population = [each.point[-1, coordinates.columns] for each in solutions]
            term = replace(term, unseen_shift=np.array(means) - np.array(population))
        return Model(
            family=data.family,
            terms=(term,),
            noise=noise,
            params={"share_mean": share_mean, "standardize": choices[0]},
            setting=Setting(bool(self.fit_intercept), choices[0], share_mean),
            space=coordinates.space,
            solutions=solutions,
            task_rows=data.task_rows,
            spread=data.moments.spread,
        )

    def _add_tasks(self, model: Model, data: RowData, ids: np.ndarray) -> Model:
        coordinates = _coordinates_of(model)
        pairs = zip(coordinates.tasks(data), model.solutions, strict=True)
        found = [explain(tasks, _stages(solution.state)).tasks for tasks, solution in pairs]
        added = np.array([model.space.to_user_units(coordinates.model_space(each.means)) for each in found])
        if model.noise is None:
            return model.with_tasks(data.task_rows, added)
        variances = np.insert(model.noise.variances, -1, _in_user_units(found[0].noise, model.solutions[0]))
        model = model.with_tasks(data.task_rows, added, found[0].covariances[None])
        return replace(model, noise=Noise(variances, np.ones(len(variances))))


def expected_losses(model: Model, train: Dataset, test: Dataset) -> Floats:
    """Each task's summed squared error on `test`, as foreseen by the model that was fitted on `train`."""
    term = model.task_term
    assert isinstance(term, TaskPosterior)
    assert term.covariances is not None
    assert model.noise is not None
    problem = test.problems(Setting(model.setting.fit_intercept, False, True), train)[0]
    grams = problem.task_hessians(problem.zeros())[: train.n_tasks, term.columns[:, None], term.columns]
    doubt = np.einsum("tij,tij,ij->t", term.covariances[0], grams, np.outer(term.units, term.units))
    return doubt + model.noise.variances[:-1] * test.task_rows[: train.n_tasks]


def _coordinates_of(model: Model) -> Coordinates:
    state = model.solutions[0].state
    return Coordinates(model.space, state["columns"], float(state["target_scale"]))


def _in_user_units(noise: Floats, solution: Solution) -> Floats:
    return solution.state["target_scale"] ** 2 * solution.state["noise_doubt"] * noise


def _solution(
    tasks: Tasks, learned: Learned, found: Explanation, coordinates: Coordinates, effort: Effort
) -> Solution:
    fitted, population = found.tasks, found.population
    # The prior's own centre discounts outlier tasks, and an unseen task may be one.
    point = coordinates.model_space(np.vstack([fitted.means, fitted.means[tasks.counts > 0].mean(axis=0)]))
    point[:-1] -= point[-1]

    state = {
        "columns": coordinates.columns,
        "target_scale": np.array(coordinates.target_scale),
        "unseen_sd": np.sqrt(np.diag(population.covariances[0])),
        "weights": np.array([stage.weight for stage in learned.stages]),
    }
    for j, each in enumerate(found.stages):
        for k, group in enumerate(each.groups):
            state |= {f"{j}.{k}.{name}": array for name, array in group.arrays().items()}
    if found.memberships.shape[1] > 1:
        state["theta"] = found.memberships
    if not tasks.known_noise:
        # An estimated noise widens an interval about as Student's t does.
        state["noise_doubt"] = np.array(1 + 2 / (learned.noise_freedom + 0.5))
    return Solution.of((point, learned.history, effort.longest < effort.max_iter), **state)


def _stages(state: dict[str, np.ndarray]) -> list[Stage]:
    saved: list[dict[str, dict[str, Floats]]] = [{} for _ in state["weights"]]
    for key in sorted(key for key in state if "." in key):
        stage, group, name = key.split(".")
        saved[int(stage)].setdefault(group, {})[name] = state[key]
    return [
        Stage(weight, [Group.from_arrays(arrays) for arrays in groups.values()])
        for weight, groups in zip(state["weights"], saved, strict=True)
    ]


@public
@dataclass(kw_only=True, repr=False, eq=False)
class HierarchicalRegressor(IntervalRegressor, Hierarchical):
    """A linear mixed model that finds its own structure, with intervals and nothing to tune.

    Each task's coefficients are drawn from a Gaussian prior, learned by restricted marginal likelihood. It
    starts diagonal, as lme4's `(1 + x || task)`, and gains correlations, groups of tasks, per-task noise and
    outlier tasks where the evidence supports them. Where it is close, richer and plainer priors are averaged.
    """


@public
class HierarchicalClassifier(Classifier, Hierarchical):
    """The logistic loss, under a Gaussian variational approximation; otherwise as `HierarchicalRegressor`."""

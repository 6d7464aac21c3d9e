"""Tunes the library's models on the same folds, and blends them into one linear model per task.

The fitted Model holds each candidate's in `members`, whose `params` are enough to rebuild its estimator, and
borrows its solutions from the heaviest. Its state has the tables of the comparison.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from groupmtl._data import Dataset, Fold, RowData
from groupmtl._estimator.base import Estimator
from groupmtl._estimator.intervals import IntervalRegressor
from groupmtl._estimator.predicting import Classifier
from groupmtl._estimator.registry import estimator_classes, public
from groupmtl._estimator.report import choices_text, text_table
from groupmtl._fitted import Fitted, Model, Noise
from groupmtl._hierarchy.fitting import expected_losses
from groupmtl._hierarchy.task_scales import clipped_mean
from groupmtl._input import Schema
from groupmtl._models.bigmtl import BiGMTL
from groupmtl._models.candidates import affordable_candidates, objection, simplicity
from groupmtl._models.hierarchical import Hierarchical
from groupmtl._models.independent import Independent
from groupmtl._models.trace_norm import GroupTraceNorm
from groupmtl._selection.blending import Blender
from groupmtl._selection.validation import Validation
from groupmtl._support.parameters import Params, check_count, check_number, is_auto
from groupmtl._support.progress import ProgressBar
from groupmtl._support.threads import run_jobs
from groupmtl._support.typing import Floats

# These hold for the whole comparison, whatever a candidate has.
_COMMON = (
    "task_column",
    "fit_intercept",
    "unknown_task",
    "missing",
    "cv",
    "scoring",
    "n_jobs",
    "verbose",
    "random_state",
)
_SWITCHES = ("share_mean", "standardize", "intercept_penalty")
# A task's own validation error counts as much as that of all tasks once it has this many rows, from which a
# variance is known to within about a half.
_POOLED_ROWS = 10.0


class _Entry(NamedTuple):
    member: Model  # the tuned fit on all the rows
    on_folds: list[Floats]  # its coefficients on each fold's training rows
    foreseen: list[Floats]  # each fold's `expected_losses`, from a hierarchical regressor


@dataclass(kw_only=True, repr=False, eq=False)
class AutoMTL(Estimator):
    """A blend of the other models.

    Parameters
    ----------
    candidates : "auto" or list of groupmtl estimators
        "auto" takes Hierarchical, Independent, GroupTraceNorm, BiGMTL and HTEMTL, less those that the size
        of the data makes too slow. Listed estimators are left unchanged, and use this one's `cv`, `scoring`,
        `task_column`, `fit_intercept` and `random_state`.
    share_mean : bool or "auto"
        Whether the coefficients have a common part. It goes to each candidate but Independent that leaves
        its own at "auto".
    standardize : bool or "auto"
        Whether to scale the features inside the fit. It goes to each candidate that leaves its own at
        "auto".
    cv : int, splitter or list of index pairs
        The folds on which all candidates are tuned and weighed: a number of shuffled folds within tasks, or
        the splits to use as given.
    scoring : str, scorer or None
        What the candidates are tuned for and compared by. None is minus the mean squared error or log loss.
    tol : float or None
        Given to every candidate, each of which has its own stopping rule. None leaves each its default.
    max_iter : int or None
        Given to every candidate. None leaves each its default.
    """

    candidates: Any = "auto"
    cv: Any = 5
    scoring: Any = None
    tol: float | None = None
    max_iter: int | None = None

    _name = "AutoMTL"
    _usual_missing = "indicate"
    _learns_theta = True

    @property
    def candidates_(self) -> dict[str, np.ndarray]:
        """dict of ndarray: Each candidate's "name", mean validation "score" (higher is better), and "weight"
        in the blend."""
        names, scores = self._model.trials["candidate"], self.cv_results_["mean_test_score"]
        return {
            "name": names.copy(),
            "score": scores,
            "weight": self._model.state["weight"][: len(names)].copy(),
        }

    @property
    def sharing_gain_(self) -> Floats:
        """ndarray of shape (n_tasks,): Per task, the validation loss of fitting it alone less that of the
        blend, so positive where sharing helped. The loss is the mean squared error or log loss; a task with
        no validation row has NaN."""
        gain = self._model.state["sharing_gain"]
        return np.append(gain, np.full(len(self.tasks_) - len(gain), np.nan))

    @property
    def best_params_(self) -> Params:
        """dict: Under "candidates", each as an unfitted estimator with every choice resolved."""
        return {"candidates": self._rebuilt(self._model)[: len(self._model.trials["candidate"])]}

    def _check_params(self) -> None:
        super()._check_params()
        if self.tol is not None:
            check_number("tol", self.tol)
        if self.max_iter is not None:
            check_count("max_iter", self.max_iter)
        if is_auto(self.candidates):
            return
        if not isinstance(self.candidates, list | tuple) or not self.candidates:
            raise ValueError(
                f"candidates must be 'auto' or a list of groupmtl estimators, not {self.candidates!r}."
            )
        for candidate in self.candidates:
            usable = isinstance(candidate, Estimator) and not isinstance(candidate, AutoMTL)
            if not usable or is_classifier(candidate) != is_classifier(self):
                raise ValueError(
                    f"Each candidate must be a groupmtl {self._kind.lower()} other than AutoMTL, "
                    f"not {candidate!r}."
                )
            if self.fit_intercept and not candidate.fit_intercept:
                raise ValueError(f"fit_intercept is common to all: set it on AutoMTL, not on {candidate!r}.")
            if candidate.task_column not in (None, self.task_column):
                raise ValueError(f"task_column is common to all: set it on AutoMTL, not on {candidate!r}.")
            candidate._check_params()

    def _describe_fit(self) -> list[str]:
        table, state = self.candidates_, self._model.state
        lines = [
            f"Validation score of the blend, higher being better: {state['score']:.6g}",
            "",
            "Candidates",
        ]
        lines += text_table(table)
        if table["score"][table["weight"].argmax()] < table["score"].max():
            lines.append("  A simpler candidate keeps the weight unless the folds clearly favour another.")
        lines += ["", "Choices"]
        for candidate in self.best_params_["candidates"]:
            defaults, params = type(candidate)().get_params(), _own_params(candidate)
            chosen = {k: v for k, v in params.items() if np.isscalar(v) and v != defaults[k]}
            lines.append(f"  {candidate._name}: {choices_text(chosen)}")
        return lines

    @property
    def _kind(self) -> str:
        return "Classifier" if is_classifier(self) else "Regressor"

    def _make(self, name: str, params: Params) -> Estimator:
        return estimator_classes()[name + self._kind](**params)

    def _rebuilt(self, model: Model) -> list[Estimator]:
        return [
            self._make(name, member.params)
            for name, member in zip(model.state["name"], model.members, strict=True)
        ]

    def _for_resamples(self) -> Estimator:
        """The heaviest member, whose structure the groups come from. A new blend would cost far more."""
        return self._adopt(self._rebuilt(self._model)[int(self._model.state["weight"].argmax())])

    def _adopt(self, candidate: Estimator) -> Estimator:
        """An unfitted copy, with this estimator's value wherever it has left a shared choice open."""
        adopted = type(candidate)(**_own_params(candidate))
        inherited = ["fit_intercept", "n_jobs", "random_state"]
        inherited += [name for name in ("tol", "max_iter") if getattr(self, name) is not None]
        inherited += ["standardize"] * is_auto(candidate.standardize)
        inherited += ["share_mean"] * (
            is_auto(candidate.share_mean) and not isinstance(candidate, Independent)
        )
        return adopted.set_params(**{name: getattr(self, name) for name in inherited})

    def _entrants(self, data: Dataset) -> list[Estimator]:
        """The simplest first."""
        if is_auto(self.candidates):
            return [
                self._adopt(self._make(name, params)) for name, params in affordable_candidates(data).items()
            ]
        for candidate in self.candidates:
            if reason := objection(candidate._name, data):
                raise ValueError(f"The candidate {candidate._name} {reason}. Leave it out of candidates.")
        return [self._adopt(candidate) for candidate in self.candidates]

    def _helpers(self, entrants: list[Estimator], data: Dataset) -> list[Estimator]:
        """The yardstick of sharing_gain_ and the source of intervals are fitted even if not listed."""
        names = [] if any(map(_is_alone, entrants)) else ["Independent"]
        if data.family.is_quadratic and not any(isinstance(each, Hierarchical) for each in entrants):
            names += affordable_candidates(data).keys() & {"Hierarchical"}
        return [self._adopt(self._make(name, {})) for name in names]

    def _enter(self, candidate: Estimator, validation: Validation, schema: Schema, refit: bool) -> _Entry:
        member = candidate._fit_data(validation.data, validation, schema)
        params = member.params
        calls = [(candidate, fold, schema, params, None if refit else member) for fold in validation.folds]
        results = run_jobs(_on_fold, calls, self.n_jobs)
        return _Entry(
            replace(member, params=_own_params(candidate) | member.params),
            on_folds=[coefficients for coefficients, _ in results],
            foreseen=[losses for _, losses in results if losses is not None],
        )

    def _fit_data(self, data: Dataset, validation: Validation, schema: Schema) -> Model:
        entrants = self._entrants(data)
        candidates, n_entrants = entrants + self._helpers(entrants, data), len(entrants)
        # A candidate may be tuned on a validation set, but must learn nothing else from it.
        shared = replace(validation, held_out=None)
        shared.folds = validation.folds
        entries, tuned = [], None
        for candidate in ProgressBar(
            candidates, desc=type(self).__name__, unit=" candidates", disable=not self.verbose
        ):
            if tuned is not None:
                _follow(candidate, tuned, data)
            entries.append(self._enter(candidate, shared, schema, refit=validation.held_out is None))
            if is_auto(self.candidates) and isinstance(candidate, GroupTraceNorm):
                tuned = entries[-1].member.params

        members, on_folds = [each.member for each in entries], [each.on_folds for each in entries]
        names = np.array([each._name for each in candidates])
        order = np.argsort([simplicity(name) for name in names[:n_entrants]], kind="stable")
        blender, singles = Blender(shared, on_folds), np.eye(len(candidates))
        weights = blender.weigh(order)
        scores = np.array([blender.scores(single) for single in singles[:n_entrants]])
        alone = singles[next(at for at, each in enumerate(candidates) if _is_alone(each))]
        state = {
            "name": names,
            "weight": weights,
            "score": np.array(blender.scores(weights).mean() if scores.size else np.nan),
            "sharing_gain": blender.gains(weights, alone, data.n_tasks),
        }
        if data.family.is_quadratic:
            state |= _interval_state(blender, weights, entries, data.n_tasks)
        heaviest = members[int(weights.argmax())]
        solutions = [replace(each, state=_groups_of(each.state)) for each in heaviest.solutions]
        model = replace(
            heaviest,
            solutions=solutions,
            params={},
            trials={
                "candidate": _numbered(names[:n_entrants]),
                "scores": scores if scores.size else np.full((n_entrants, 1), np.nan),
            },
            members=members,
            state=state,
        )
        return _blended(model, np.tensordot(weights, [member.coefficients for member in members], 1))

    def _add_tasks(self, model: Model, data: RowData, ids: np.ndarray) -> Model:
        """Each member that counts adds them in its own way."""
        members = list(model.members)
        added = np.zeros((len(model.coefficients), len(ids), data.n_features + 1))
        for at, estimator in enumerate(self._rebuilt(model)):
            if (weight := model.state["weight"][at]) > 0 or isinstance(estimator, Hierarchical):
                estimator._fitted = Fitted(self._schema, members[at])
                members[at] = estimator._add_tasks(members[at], data, ids)
                added += weight * members[at].coefficients[:, -1 - len(ids) : -1]
        model = replace(model.with_tasks(data.task_rows, added), members=members)
        return _blended(model, model.coefficients)


def _blended(model: Model, coefficients: Floats) -> Model:
    """The blend's coefficients, with the doubt and any other terms of its hierarchical member."""
    state, rows, names = model.state, model.task_rows, list(model.state["name"])
    n_fitted, source = len(state["sharing_gain"]), model
    if "Hierarchical" in names:
        source = model.members[names.index("Hierarchical")]
    noise = source.noise
    if "Hierarchical" in names and noise is not None:
        # The folds cannot vouch for narrower intervals on tasks that were not in them.
        inflation = np.maximum(state["variance_ratio"], np.arange(len(rows) + 1) >= n_fitted)
        noise = Noise(noise.variances, inflation)
    elif "variances" in state:
        # An added task goes from an unseen task's variance to the usual one, as its rows reach theirs.
        old, unseen = state["variances"][:-1], state["variances"][-1]
        share = np.minimum(rows[n_fitted:] / rows[:n_fitted].mean(), 1.0)
        variances = np.concatenate([old, unseen + share * (old.mean() - unseen), [unseen]])
        noise = Noise(variances, np.ones(len(variances)))
    terms = (replace(source.task_term, coefficients=coefficients), *source.terms[1:])
    return replace(model, terms=terms, noise=noise)


def _on_fold(
    candidate: Any, fold: Fold, schema: Schema, params: Params, fitted: Model | None
) -> tuple[Floats, Floats | None]:
    """One fold's part of an _Entry. `fitted` is the fit on its training rows, if there is one already."""
    if not isinstance(candidate, Hierarchical):
        return fitted.coefficients if fitted else candidate._fold_coefficients(
            fold.train, schema, params
        ), None
    model = fitted or candidate._learn(fold.train, schema).model(fold.train, schema)
    return model.coefficients, expected_losses(model, fold.test) if fold.train.family.is_quadratic else None


def _numbered(names: np.ndarray) -> np.ndarray:
    repeats = [np.count_nonzero(names[: at + 1] == name) for at, name in enumerate(names)]
    return np.array([name if n == 1 else f"{name} {n}" for name, n in zip(names, repeats, strict=True)])


def _follow(candidate: Estimator, tuned: Params, data: Dataset) -> None:
    """The penalised models agree on the switches, so those tuned for one trace norm serve the later ones."""
    candidate.set_params(**{name: tuned[name] for name in _SWITCHES if name in candidate.get_params()})
    if isinstance(candidate, BiGMTL) and candidate._proposal(data, tuned).shape[1] == 1:
        candidate.set_params(lam=tuned["lam"])  # without groups it is that trace norm


def _groups_of(state: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The part of a member's state that tells of groups."""
    several = "theta" in state and state["theta"].any(axis=0).sum() > 1
    return {name: state[name] for name in ["task_factor", *["theta"] * int(several)] if name in state}


def _own_params(candidate: Estimator) -> Params:
    return {name: value for name, value in candidate.get_params().items() if name not in _COMMON}


def _is_alone(candidate: Estimator) -> bool:
    """Whether it is a fair yardstick: tuned, and sharing nothing."""
    return (
        isinstance(candidate, Independent)
        and is_auto(candidate.lam)
        and candidate.share_mean in ("auto", False)
    )


def _interval_state(
    blender: Blender, weights: Floats, entries: list[_Entry], n_tasks: int
) -> dict[str, np.ndarray]:
    """The hierarchical member's variances shrink by as much as the blend validates better, but not below the
    blend's validation errors. Without that member, a task's variance is its validation error, drawn toward
    that of all tasks."""
    losses, rows = blender.losses(weights), blender.rows
    if not rows.size:
        return {"variance_ratio": np.array(1.0), "variances": np.zeros(n_tasks + 1)}
    for entry, single in zip(entries, np.eye(len(entries)), strict=True):
        if entry.foreseen:
            counts, ours, theirs = (
                each.sum(axis=0)[:n_tasks] for each in (rows, losses, blender.losses(single))
            )
            if not min(ours.sum(), theirs.sum()) > 0:
                return {"variance_ratio": np.array(1.0)}
            needed = clipped_mean(ours / np.maximum(np.sum(entry.foreseen, axis=0), 1e-300), counts)
            return {"variance_ratio": np.array(max(ours.sum() / theirs.sum(), needed))}
    pooled = losses.sum() / rows.sum()
    own = (losses.sum(axis=0) + _POOLED_ROWS * pooled) / (rows.sum(axis=0) + _POOLED_ROWS)
    # A task's own rows helped to fit the population model, so this errs on the narrow side with few tasks.
    unseen = max(blender.population_losses(weights).sum() / rows.sum(), pooled)
    return {"variances": np.maximum(np.append(own[:n_tasks], unseen), 0.0)}


@public
@dataclass(kw_only=True, repr=False, eq=False)
class AutoMTLRegressor(IntervalRegressor, AutoMTL):
    """The estimator to start with: it tunes the others on the same within-task folds, and blends them.

    The blend is one linear model per task, so `coef_` keeps its meaning. `candidates_` shows each model's
    validation score and weight, and `sharing_gain_` whether sharing helped each task.
    """


@public
class AutoMTLClassifier(Classifier, AutoMTL):
    """The logistic loss, with log odds blended; otherwise as `AutoMTLRegressor`."""

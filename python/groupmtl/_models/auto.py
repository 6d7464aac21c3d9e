"""Tunes the library's models on the same folds, and blends them into one linear model per task.

candidates   which models are tried, on data of which size
contest      their fits and their validation
race         their turns, and which are dropped
blend        the fitted Model
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from groupmtl._data import Dataset, RowData
from groupmtl._estimator import tables
from groupmtl._estimator.base import Estimator
from groupmtl._estimator.intervals import IntervalClassifier, IntervalRegressor
from groupmtl._estimator.mixed import MixedEstimator
from groupmtl._estimator.registry import estimator_classes, public
from groupmtl._estimator.report import choices_text, text_table
from groupmtl._fitted import Fitted, Model
from groupmtl._hierarchy.fitting import Options, following
from groupmtl._hierarchy.offsets import with_offsets
from groupmtl._input import Schema
from groupmtl._models.blend import assemble, blended, hierarchical_at, interval_state
from groupmtl._models.candidates import Sizes, complexity, obstacles
from groupmtl._models.contest import Contest, with_unit_weights
from groupmtl._models.hierarchical import Hierarchical
from groupmtl._models.independent import Independent
from groupmtl._models.joint_lasso import selected_features
from groupmtl._models.race import Outcome, Race, is_decided, run_listed
from groupmtl._selection.validation import Validation
from groupmtl._support.parameters import Params, check_count, check_number, is_auto
from groupmtl._support.typing import Floats

# These say what the data are, so a candidate cannot have others. Each has its default.
_ROLES = {
    "task_column": None,
    "factors": None,
    "family": "gaussian",
    "exposure_column": None,
    "weight_kind": "frequency",
    "scale_targets": "auto",
    "nonlinear": None,
    "time_column": None,
}
# These hold for the whole comparison, whatever a candidate has.
_COMMON = (
    *_ROLES,
    "fit_intercept",
    "unknown_task",
    "missing",
    "cv",
    "scoring",
    "n_jobs",
    "verbose",
    "random_state",
)


@dataclass(kw_only=True, repr=False, eq=False)
class AutoMTL(MixedEstimator):
    """A blend of the other models.

    Parameters
    ----------
    candidates : "auto" or list of groupmtl estimators
        "auto" takes Hierarchical, Independent, GroupTraceNorm, JointLasso, BiGMTL and HTEMTL, less those that
        the size of the data makes too slow and those that show early that they cannot earn weight. Listed
        estimators are left unchanged, and use this one's `cv`, `scoring`, `fit_intercept` and `random_state`,
        its columns' roles, its family and its kind of weights.
    share_mean : bool or "auto"
        Whether the coefficients have a common part. It goes to each candidate but Independent that leaves
        its own at "auto".
    standardize : bool or "auto"
        Whether to scale the features inside the fit. It goes to each candidate that leaves its own at
        "auto".
    cv : int, splitter or list of index pairs
        The folds on which all candidates are tuned and weighed: a number of folds within tasks, or the splits
        to use as given. Folds are shuffled, or with `time_column` test on what follows their training rows.
    scoring : str, scorer or None
        What the candidates are tuned for and compared by. None is minus the mean squared error, deviance or
        log loss.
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
        blend, so positive where sharing helped. The loss is the mean squared error, deviance or log loss; a
        task with no validation row has NaN."""
        gain = self._model.state["sharing_gain"]
        return np.append(gain, np.full(len(self.tasks_) - len(gain), np.nan))

    @property
    def best_params_(self) -> Params:
        """dict: Under "candidates", each as an unfitted estimator with every choice resolved."""
        return {"candidates": self._rebuilt(self._model)[: len(self._model.trials["candidate"])]}

    @property
    def _selected_features(self) -> np.ndarray | None:
        """Those of the members that select and have weight."""
        model = self._model
        triples = zip(model.state["name"], model.state["weight"], model.members, strict=True)
        masks = [selected_features(each) for name, weight, each in triples if name == "JointLasso" and weight]
        return np.logical_or.reduce(masks) if masks else None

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
            for name, default in _ROLES.items():
                if getattr(candidate, name, default) not in (default, getattr(self, name, default)):
                    raise ValueError(f"{name} is common to all: set it on AutoMTL, not on {candidate!r}.")
            if getattr(self, "family", "gaussian") != "gaussian" and not hasattr(candidate, "family"):
                raise ValueError(f"The candidate {candidate._name} fits family='gaussian' alone.")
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
            lines.append(
                "  A candidate with less tuning keeps the weight unless the folds clearly favour another."
            )
        if dropped := list(zip(state.get("dropped", ()), state.get("reason", ()), strict=True)):
            lines += ["", "Dropped", *(f"  {label}: {reason}" for label, reason in dropped)]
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

    def _hierarchical(self, purpose: str) -> Fitted:
        fitted = self._require_fitted()
        if (at := hierarchical_at(fitted.model)) is None:
            raise tables.Unavailable(
                f"{purpose} comes from a hierarchical model, and this fit has none. To have one on data of "
                f"this size, list Hierarchical{self._kind}() among the candidates and fit again."
            )
        member = self._make("Hierarchical", {})
        assert isinstance(member, Hierarchical)
        member._fitted = Fitted(fitted.schema, fitted.model.members[at])
        return member._hierarchical(purpose)

    def _for_resamples(self, data: Dataset) -> tuple[Estimator, Dataset]:
        """The heaviest member, whose structure the groups come from. A new blend would cost far more."""
        model = self._model
        heaviest = self._adopt(self._rebuilt(model)[int(model.state["weight"].argmax())])
        return heaviest, data if isinstance(heaviest, Hierarchical) else _for_tasks_alone(data, model)

    def _adopt(self, candidate: Estimator) -> Estimator:
        """An unfitted copy, with this estimator's value wherever it has left a shared choice open."""
        adopted = type(candidate)(**_own_params(candidate))
        inherited = ["fit_intercept", "n_jobs", "random_state"]
        inherited += [name for name in ("family", "weight_kind") if hasattr(candidate, name)]
        inherited += [name for name in ("tol", "max_iter") if getattr(self, name) is not None]
        inherited += ["standardize"] * is_auto(candidate.standardize)
        inherited += ["share_mean"] * (
            is_auto(candidate.share_mean) and not isinstance(candidate, Independent)
        )
        return adopted.set_params(**{name: getattr(self, name) for name in inherited})

    def _options(self, data: Dataset, schema: Schema) -> Options:
        listed = [] if is_auto(self.candidates) else self.candidates
        first = next(
            (each for each in listed if isinstance(each, Hierarchical)), self._make("Hierarchical", {})
        )
        member = self._adopt(first)
        assert isinstance(member, Hierarchical)
        return member._options(data, schema)

    @property
    def _weight_kind(self) -> str:
        return getattr(self, "weight_kind", "frequency")

    def _needs_hierarchical(self, schema: Schema, sizes: Sizes) -> bool:
        """No other model knows of further factors, of drift, or of the noise of weighted rows."""
        if not schema.factors and schema.time_column is None and self._weight_kind == "frequency":
            return False
        if reason := sizes.objection("Hierarchical"):
            needs = "factors" if schema.factors else f"weight_kind={self._weight_kind!r}"
            needs = needs if schema.time_column is None else "time_column"
            raise ValueError(f"For {needs}, AutoMTL needs Hierarchical, which {reason}.")
        return True

    def _run(self, contest: Contest, schema: Schema) -> Outcome:
        sizes = contest.sizes
        barred = obstacles(sizes)
        if self._needs_hierarchical(schema, sizes):
            barred["Hierarchical"] = None

        def make(name: str, params: Params) -> Estimator:
            return self._adopt(self._make(name, params))

        title = type(self).__name__ if self.verbose else None
        if is_auto(self.candidates):
            return Race(contest, barred, make).run(title)
        for candidate in self.candidates:
            if reason := sizes.objection(candidate._name):
                raise ValueError(f"The candidate {candidate._name} {reason}. Leave it out of candidates.")
        listed = [self._adopt(candidate) for candidate in self.candidates]
        # The yardstick of sharing_gain_ and the source of intervals are fitted even if not listed.
        helpers = [] if any(map(_is_alone, listed)) else [make("Independent", {})]
        if not any(isinstance(each, Hierarchical) for each in listed) and barred["Hierarchical"] is None:
            helpers.append(make("Hierarchical", {}))
        return run_listed(contest, listed, helpers, title)

    def _fit_data(self, data: Dataset, validation: Validation, schema: Schema) -> Model:
        mean_weight, validation.needs_rows = 1.0, self._weight_kind != "frequency"
        if validation.needs_rows and isinstance(data, RowData):
            mean_weight = float(data.task_rows.sum()) / len(data.rows)
        contest = Contest(validation, schema, mean_weight, bool(self.fit_intercept), self.n_jobs)
        outcome = self._run(contest, schema)
        entries, n_entrants = outcome.entrants + outcome.helpers, len(outcome.entrants)

        names, singles = np.array([each.estimator._name for each in entries]), np.eye(len(entries))
        contenders = names[: 1 if is_decided(contest, outcome.entrants) else n_entrants]
        weights, blend_scores = contest.weigh(entries, [complexity(name) for name in contenders])
        scores = np.array([contest.scores(entries, single) for single in singles[:n_entrants]])
        alone = singles[next(at for at, each in enumerate(entries) if _is_alone(each.estimator))]
        state = {
            "name": names,
            "weight": weights,
            "score": np.array(blend_scores.mean() if scores.size else np.nan),
            "sharing_gain": contest.blender(entries).gains(weights, alone, data.n_tasks),
            "variance_ratio": np.array(1.0),
            "mean_weight": np.array(mean_weight),
            "dropped": np.array(list(outcome.dropped), dtype=str),
            "reason": np.array(list(outcome.dropped.values()), dtype=str),
        }
        # A known noise leaves the folds nothing to correct.
        if data.family.is_quadratic and self._weight_kind != "inverse_variance":
            state |= interval_state(contest, entries, weights)
        members = [
            replace(each.member, params=_own_params(each.estimator) | each.member.params) for each in entries
        ]
        trials = {
            "candidate": _numbered(names[:n_entrants]),
            "scores": scores if scores.size else np.full((n_entrants, 1), np.nan),
        }
        return replace(assemble(contest, members, state, data.task_rows), trials=trials)

    def _add_tasks(self, model: Model, data: RowData, ids: np.ndarray) -> Model:
        """Each member that counts adds them in its own way, the hierarchical ones first."""
        model, estimators = replace(model, members=list(model.members)), self._rebuilt(model)
        members, weights = model.members, model.state["weight"]
        added = np.zeros((len(model.coefficients), len(ids), data.n_features + 1))
        for at in sorted(range(len(members)), key=lambda at: not isinstance(estimators[at], Hierarchical)):
            estimator = estimators[at]
            if weights[at] > 0 or isinstance(estimator, Hierarchical):
                rows = data if isinstance(estimator, Hierarchical) else _for_tasks_alone(data, model)
                assert isinstance(rows, RowData)
                estimator._fitted = Fitted(self._schema, members[at])
                members[at] = estimator._add_tasks(members[at], rows.with_family(members[at].family), ids)
                added += weights[at] * members[at].coefficients[:, -1 - len(ids) : -1]
        model = model.with_tasks(data.task_rows, added)
        return blended(model, model.coefficients)

    def _update(self, model: Model, data: RowData, ids: np.ndarray) -> Model:
        """Hierarchical members take in the rows. The others cannot, so they add the new tasks in their own
        way, and their old tasks follow the hierarchical member."""
        estimators, weights, source = self._rebuilt(model), model.state["weight"], hierarchical_at(model)
        assert source is not None
        members = [
            estimator._update(member, data.with_family(member.family), ids)
            if isinstance(estimator, Hierarchical)
            else member
            for estimator, member in zip(estimators, model.members, strict=True)
        ]
        old, n_old = model.members[source], len(model.task_rows)
        model = replace(model, members=members, task_rows=members[source].task_rows)
        for at in np.flatnonzero(weights):
            estimator, member = estimators[at], members[at]
            if isinstance(estimator, Hierarchical):
                continue
            followed = following(old, members[source], data, member.coefficients)
            if len(ids):
                theirs = data.reweighted(data.task >= n_old)
                rows = _for_tasks_alone(replace(theirs, starts=theirs.starts[n_old:]), model)
                assert isinstance(rows, RowData)
                estimator._fitted = Fitted(self._schema, member)
                member = estimator._add_tasks(member, rows.with_family(member.family), ids)
            coefficients = np.concatenate(
                [followed[:, :-1], member.coefficients[:, n_old:-1], followed[:, -1:]], axis=1
            )
            members[at] = replace(
                member, terms=(replace(member.task_term, coefficients=coefficients), *member.terms[1:])
            )
        used = np.flatnonzero(weights)
        return blended(model, np.tensordot(weights[used], [members[at].coefficients for at in used], 1))


def _for_tasks_alone(data: Dataset, model: Model) -> Dataset:
    """Training rows, as the members that are not hierarchical see them."""
    data = with_unit_weights(data, float(model.state.get("mean_weight", 1.0)))
    at = hierarchical_at(model)
    return data if at is None else with_offsets(data, model.members[at], for_training=True)


def _numbered(names: np.ndarray) -> np.ndarray:
    repeats = [np.count_nonzero(names[: at + 1] == name) for at, name in enumerate(names)]
    return np.array([name if n == 1 else f"{name} {n}" for name, n in zip(names, repeats, strict=True)])


def _own_params(candidate: Estimator) -> Params:
    return {name: value for name, value in candidate.get_params().items() if name not in _COMMON}


def _is_alone(candidate: Estimator) -> bool:
    """Whether it is a fair yardstick: tuned, and sharing nothing."""
    return (
        isinstance(candidate, Independent)
        and is_auto(candidate.lam)
        and candidate.share_mean in ("auto", False)
    )


@public
@dataclass(kw_only=True, repr=False, eq=False)
class AutoMTLRegressor(IntervalRegressor, AutoMTL):
    """The estimator to start with: it tunes the others on the same within-task folds, and blends them.

    The blend is one linear model per task, so `coef_` keeps its meaning. `candidates_` shows each model's
    validation score and weight, and `sharing_gain_` whether sharing helped each task.
    """


@public
class AutoMTLClassifier(IntervalClassifier, AutoMTL):
    """The logistic loss, with log odds blended; otherwise as `AutoMTLRegressor`."""

"""AutoMTL's candidates, fitted on all the rows and validated on the same folds.

A hierarchical model enters first, because the others take its further factors' effects as offsets. A fold's
offsets come from a posterior on that fold's training rows alone.
"""

import copy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from groupmtl._data import Dataset, Fold, RowData
from groupmtl._estimator.base import Estimator
from groupmtl._estimator.penalized import Penalized
from groupmtl._fitted import Model, TaskCoefficients
from groupmtl._hierarchy.fitting import expected_losses
from groupmtl._hierarchy.offsets import with_offsets
from groupmtl._input import Schema
from groupmtl._models.candidates import Sizes
from groupmtl._models.hierarchical import Hierarchical
from groupmtl._selection.blending import Blender, forecast
from groupmtl._selection.tuning import Choice
from groupmtl._selection.validation import Score, Validation, negative_loss
from groupmtl._solvers.fit import task_medians
from groupmtl._support.parameters import Params
from groupmtl._support.threads import check_cancelled, run_jobs
from groupmtl._support.typing import Floats

# Standard errors come from the losses of each fold and task, and mean little from fewer than this many.
_HEAT_CELLS = 12
# In standard errors, how close to its posterior a hierarchical model comes on a fold.
_FOLD_TOL = 0.3


class OnFold(NamedTuple):
    """All that is kept of a fit on a fold's training rows. None of it grows with the features."""

    forecast: Floats
    score: float  # under a `scoring`; the default follows from the forecast
    foreseen: Floats | None  # a Gaussian hierarchical model's `expected_losses`
    population_loss: float  # of a Gaussian model, had every task been unseen


@dataclass(eq=False)
class Entry:
    estimator: Estimator
    member: Model  # the tuned fit on all the rows
    folds: list[OnFold] = field(default_factory=list)
    # On this many of the last folds, a hierarchical model has the variances that it learned from all the
    # rows. On the others it has learned them afresh, and these were its results before.
    n_flattered: int = 0
    superseded: list[OnFold] = field(default_factory=list)


class Contest:
    def __init__(
        self, validation: Validation, schema: Schema, mean_weight: float, is_centred: bool, n_jobs: int | None
    ) -> None:
        """The other models get their sample weights divided by `mean_weight`."""
        self._given, self._schema, self._n_jobs = validation, schema, n_jobs
        self._mean_weight = mean_weight
        self.has_outcomes = schema.target_units is not None  # the tasks are outcomes in their own units
        if self.has_outcomes and validation.held_out is None and is_centred:
            validation.folds = [_recentred(fold) for fold in validation.folds]
        # A candidate may be tuned on a validation set, but must learn nothing else from it.
        folds = [Fold(*(with_unit_weights(each, mean_weight) for each in fold)) for fold in validation.folds]
        self.validation = replace(
            validation, data=with_unit_weights(validation.data, mean_weight), held_out=None
        )
        self.validation.folds = folds

    @property
    def sizes(self) -> Sizes:
        curves = self._schema.curves
        n_shared_curves = 0 if curves is None else int(np.count_nonzero(~curves.varies))
        return Sizes.of(self.validation.data, self.has_outcomes, n_shared_curves)

    @property
    def n_numeric_features(self) -> int:
        return int(np.count_nonzero(self._schema.sources.kind[: self._schema.n_linear] == "number"))

    def open_with(self, candidate: Hierarchical) -> Entry:
        """At one solve a fold. From now on the others' data have its offsets."""
        given, shared = self._given, self.validation
        hierarchy = candidate._learn(given.data, self._schema, lambda: shared.on_fits(1))
        entry = Entry(candidate, hierarchy.model(given.data, self._schema))
        shared.data = with_offsets(shared.data, entry.member, for_training=True)
        for at, (train, test) in enumerate(given.folds):
            check_cancelled()
            model = entry.member
            if given.held_out is None:
                model = hierarchy.on_part(train, max(candidate.tol, _FOLD_TOL)).model(train, self._schema)
                entry.n_flattered += 1
            entry.folds.append(_judge_hierarchical(model, test, given.score))
            shared.folds[at] = Fold(
                with_offsets(shared.folds[at].train, model, for_training=True),
                with_offsets(shared.folds[at].test, model, for_training=False),
            )
        self._settle_shape(entry)
        return entry

    def relearn(self, entry: Entry, n_folds: int | None = None) -> None:
        """Learns a hierarchical model afresh on the first so many folds, where that is not done yet."""
        folds = self._given.folds
        due = range(len(folds))[len(folds) - entry.n_flattered : n_folds]
        calls = [(_resolved(entry), folds[at], self._schema, self._given.score) for at in due]
        entry.superseded += entry.folds[due.start : due.start + len(due)]
        entry.folds[due.start : due.start + len(due)] = run_jobs(_hierarchical_on_fold, calls, self._n_jobs)
        entry.n_flattered -= len(due)
        self.validation.on_fits(len(due))

    def flattery(self, entry: Entry) -> tuple[float, float]:
        """The least and the most that its summed loss may still rise by, judging from the folds on which it
        has learned afresh."""
        if not (n_done := len(entry.superseded)):
            return 0.0, np.inf
        least, most = self._blender([entry.folds, entry.superseded], n_done).gap_bounds(0, 1)
        return max(least, 0.0) * entry.n_flattered / n_done, max(most, 0.0) * entry.n_flattered / n_done

    def enter(self, candidate: Estimator) -> Entry:
        """Tuned, and fitted again on each fold."""
        given = self._given
        if not isinstance(candidate, Hierarchical):
            assert isinstance(candidate, Penalized)
            return self.complete(candidate, self.choose(candidate), [])
        entry = Entry(candidate, _learned(candidate, given.data, self._schema))
        if given.held_out is not None:
            entry.folds = [_judge_hierarchical(entry.member, given.held_out, given.score)]
        else:
            entry.n_flattered = len(given.folds)
            self.relearn(entry)
        return entry

    def choose(self, candidate: Penalized) -> Choice:
        return candidate._choose(self.validation.data, self.validation, self._schema)

    def judge(self, candidate: Penalized, params: Params, folds: slice) -> list[OnFold]:
        calls = [
            (candidate, fold, self._schema, params, self._given.score)
            for fold in self.validation.folds[folds]
        ]
        return run_jobs(_on_fold, calls, self._n_jobs)

    def complete(self, candidate: Penalized, choice: Choice, heat: list[OnFold]) -> Entry:
        """The fit on all the rows, and on the folds after those of the heat."""
        shared = self.validation
        entry = Entry(candidate, candidate._fit_at(choice, shared.data, shared, self._schema))
        if self._given.held_out is not None:
            entry.folds = [_judge(entry.member.coefficients, shared.folds[0].test, shared.score)]
        else:
            entry.folds = heat + self.judge(candidate, choice.params, slice(len(heat), None))
        self._settle_shape(entry)
        return entry

    @property
    def n_heat_folds(self) -> int:
        """How many folds it takes to drop a candidate. None can under a `scoring`, which the loss may
        belie."""
        count = -(-_HEAT_CELLS // self._given.data.n_tasks)
        return count if count < len(self._given.folds) and self._given.score is negative_loss else 0

    def gain(self, results: list[OnFold], rival: list[OnFold]) -> float:
        """The share of the rival's loss that these results save, on the folds that they have."""
        blender = self._blender([results, rival], len(results))
        ours, theirs = (blender.losses(single).sum() for single in np.eye(2))
        return float(1 - ours / theirs) if theirs > 0 else 0.0

    def hopeless_gap(self, heat: list[OnFold], rivals: list[list[OnFold]]) -> tuple[int, float] | None:
        """If these results cannot earn weight from the best rival's: that rival, and the share by which its
        loss is exceeded."""
        folds, blender = self.validation.folds, self._blender([*rivals, heat], len(heat))
        *theirs, ours = (blender.losses(single).sum() for single in np.eye(len(rivals) + 1))
        leader = int(np.argmin(theirs))
        if not (theirs[leader] > 0 and blender.is_hopeless(len(rivals), leader, len(heat) / len(folds))):
            return None
        return leader, float(ours / theirs[leader] - 1)

    def blender(self, entries: list[Entry]) -> Blender:
        return self._blender([entry.folds for entry in entries], len(self.validation.folds))

    def _blender(self, results: list[list[OnFold]], n_folds: int) -> Blender:
        tests = [fold.test for fold in self.validation.folds[:n_folds]]
        return Blender(
            tests, [[each.forecast for each in folds[:n_folds]] for folds in results], self.has_outcomes
        )

    def weigh(self, entries: list[Entry], complexities: list[int]) -> tuple[Floats, Floats]:
        """`Blender.weigh`, and the blend's score on each fold."""
        weights = self.blender(entries).weigh(complexities, self.flattery(entries[0])[0])
        entrants = np.argsort(complexities, kind="stable")
        scores = self.scores(entries, weights)
        if self._given.score is negative_loss or len(entrants) == 1 or not len(scores):
            return weights, scores
        # Another score may be flat or jump, so it only picks among the blend and the single candidates.
        options = np.vstack([weights, np.eye(len(entries))[entrants]])
        table = np.array([scores, *(self.scores(entries, each) for each in options[1:])])
        means = np.nan_to_num(table.mean(axis=1), nan=-np.inf)
        if not np.isfinite(means.max()):
            raise ValueError("scoring gave no candidate a finite score. Try fewer folds or another scoring.")
        errors = (table - table[means.argmax()]).std(axis=1) / np.sqrt(max(len(scores) - 1, 1))
        best = np.argmax(means + errors >= means.max())
        return options[best], table[best]

    def scores(self, entries: list[Entry], weights: Floats) -> Floats:
        """On each fold. A `scoring` needs a blend's coefficients, which are fitted again and not kept."""
        used = np.flatnonzero(weights)
        if self._given.score is negative_loss:
            scores = self.blender(entries).scores(weights)
            return self._unflattered(entries[used[0]], scores) if len(used) == 1 else scores
        if len(used) == 1:
            return np.array([each.score for each in entries[used[0]].folds])
        blends = (
            sum((weights[k] * self._coefficients(entries[k], at) for k in used), start=np.zeros(1))
            for at in range(len(self._given.folds))
        )
        pairs = zip(self.validation.folds, blends, strict=True)
        return np.array([self._given.score(fold.test, blend) for fold, blend in pairs])

    def _unflattered(self, entry: Entry, scores: Floats) -> Floats:
        """Folds on which it has not learned afresh lose what the others did."""
        if not (n_done := len(entry.superseded)):
            return scores
        before = self._blender([entry.superseded], n_done).scores(np.ones(1))
        return scores - max((before - scores[:n_done]).mean(), 0.0) * (np.arange(len(scores)) >= n_done)

    def foreseen(self, entry: Entry) -> Floats:
        """Each task's summed `expected_losses`, under the weights of the validation losses."""
        losses = np.sum([each.foreseen for each in entry.folds if each.foreseen is not None], axis=0)
        return losses / (
            1.0 if getattr(self._given.folds[0].test, "weight", None) is None else self._mean_weight
        )

    def _coefficients(self, entry: Entry, fold: int) -> Floats:
        candidate: Any = entry.estimator
        if self._given.held_out is not None:
            return entry.member.coefficients
        if isinstance(candidate, Hierarchical):
            return _learned(_resolved(entry), self._given.folds[fold].train, self._schema).coefficients
        return candidate._fold_coefficients(
            self.validation.folds[fold].train, self._schema, entry.member.params
        )

    def _settle_shape(self, entry: Entry) -> None:
        """Deviances compare only at one shape: that of the first validation errors."""
        shared = self.validation
        if shared.data.family.shape and not shared.has_shape and shared.folds:
            shared.score_at_errors([each.forecast for each in entry.folds])


def with_unit_weights(data: Dataset, mean_weight: float) -> Dataset:
    """Strengths and standard errors count weights as rows, so those that are not frequencies must average
    1."""
    if mean_weight == 1 or not isinstance(data, RowData) or data.weight is None:
        return data
    return replace(data, weight=data.weight / mean_weight)


def _recentred(fold: Fold) -> Fold:
    """As if `scale_targets` had centred the columns on the training rows alone. Centred on all n rows, they
    would tell their means to a model that pools the intercepts, and take about 2 / n off its loss."""
    train, test = fold
    if not (isinstance(train, RowData) and isinstance(test, RowData)):
        return fold  # Gram blocks are for so many rows that this is nothing
    centres = task_medians(train)
    if train.family.is_convex:
        sums = np.bincount(
            train.task, train.target * (1 if train.weight is None else train.weight), train.n_tasks
        )
        centres = sums / np.where(train.task_rows > 0, train.task_rows, 1)
    coefficients = np.zeros((1, train.n_tasks + 1, train.n_features + 1))
    coefficients[0, :-1, -1] = centres
    offset = centres[test.task] + (0 if test.offset is None else test.offset)
    return Fold(
        replace(train, target=train.target - centres[train.task]),
        replace(test, offset=offset, offset_terms=(*test.offset_terms, TaskCoefficients(coefficients))),
    )


def _resolved(entry: Entry) -> Any:
    return copy.copy(entry.estimator).set_params(**entry.member.params)


def _learned(candidate: Hierarchical, train: Dataset, schema: Schema) -> Model:
    return candidate._learn(train, schema).model(train, schema)


def _hierarchical_on_fold(candidate: Hierarchical, fold: Fold, schema: Schema, score: Score) -> OnFold:
    return _judge_hierarchical(_learned(candidate, fold.train, schema), fold.test, score)


def _on_fold(candidate: Penalized, fold: Fold, schema: Schema, params: Params, score: Score) -> OnFold:
    return _judge(candidate._fold_coefficients(fold.train, schema, params), fold.test, score)


def _judge_hierarchical(model: Model, test: Dataset, score: Score) -> OnFold:
    found = _judge(model.coefficients, with_offsets(test, model, for_training=False), score)
    # Forecasts have had a test of their own, in _hierarchy/backtest.py.
    is_foreseen = test.family.is_quadratic and getattr(test, "time_feature", None) is None
    return found._replace(foreseen=expected_losses(model, test)) if is_foreseen else found


def _judge(coefficients: Floats, test: Dataset, score: Score) -> OnFold:
    population = np.broadcast_to(coefficients[:, -1:], coefficients.shape)
    return OnFold(
        forecast(test, coefficients),
        np.nan if score is negative_loss else score(test, coefficients),
        None,
        float(test.task_losses(population).sum()) if test.family.is_quadratic else np.nan,
    )

"""Held-out outcomes grouped by task, and scikit-learn's scorers applied task by task."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import get_scorer, log_loss, make_scorer, mean_absolute_error
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest

from groupmtl._data.folds import stable_order
from groupmtl._input.columns import Coded, as_array, as_frame, factorize, locate, typed
from groupmtl._input.features import as_numbers, check_finite
from groupmtl._input.targets import TargetTable, check_classes, read_weights
from groupmtl._input.task_ids import ids_from, ids_in_column
from groupmtl._support.typing import Floats, Ints

_SCORER_TYPE = type(make_scorer(mean_absolute_error))
_NEED_BOTH_CLASSES = ("roc_auc", "average_precision", "d2_log_loss_score", "d2_brier_score")


@dataclass(frozen=True)
class Outcomes:
    """The observed targets of positive weight. Only tasks that have one are in `ids`."""

    truth: Any  # Floats, or Coded labels
    task: Ints
    ids: np.ndarray
    weight: Floats
    where: tuple[Ints, ...]  # each observation's index in y
    shape: tuple[int, ...]
    names: np.ndarray | None  # of y's columns

    @classmethod
    def read(cls, y: Any, task: Any, sample_weight: Any, *, classify: bool) -> "Outcomes":
        table = TargetTable.open(y)
        wide = table.n_columns is not None and (task is None or table.n_columns > 1)
        if wide and task is not None:
            raise ValueError("Tasks are named twice: by the columns of a two-dimensional y, and by task=.")
        targets = table.read(classify=classify, wide=wide)
        weight = read_weights(sample_weight, table, targets)
        weight = np.ones(len(targets.values)) if weight is None else weight
        kept: Ints = np.flatnonzero(weight)
        if targets.row is None or targets.column is None:
            ids = ids_from(0 if task is None else task, table.n_rows, "task")
            where, shape = [kept], [table.n_rows]
        else:
            ids = Coded(table.column_ids, targets.column)
            where, shape = [targets.row[kept], targets.column[kept]], [table.n_rows, len(ids.values)]
        present = factorize(ids.codes[kept])
        truth = Coded(targets.values.values, targets.values.codes[kept]) if classify else targets.values[kept]
        return cls(
            truth,
            present.codes,
            ids.values[present.values],
            weight[kept],
            tuple(where),
            tuple(shape),
            table.names,
        )

    def numbers(self, prediction: Any) -> Floats:
        values = as_numbers(self._observed(prediction), "the predictions").astype(np.float64)
        check_finite(values, "the predictions", "Every observed target needs one.")
        return values

    def labels(self, prediction: Any) -> Coded:
        labels = factorize(self._observed(prediction))
        check_classes(labels.values)
        if labels.codes.min() < 0:
            raise ValueError(
                "Found NaN (missing values) in the predictions. Every observed target needs one."
            )
        return labels

    def _observed(self, prediction: Any) -> np.ndarray:
        array = as_array(prediction)
        if array.squeeze().shape != tuple(size for size in self.shape if size != 1):
            raise ValueError(f"The predictions have shape {array.shape}, but y_true has {self.shape}.")
        array, frame = array.reshape(self.shape), as_frame(prediction)
        if frame is not None and self.names is not None and array.ndim == 2:
            by_name = locate(self.names, typed(list(frame.columns)))
            array = array[:, by_name] if by_name.min() >= 0 else array
        return array[self.where]


class _Replay(BaseEstimator):
    """Stands in for a fitted model: its X is a list of observations, whose predictions it looks up.

    The real model thus predicts once, however many tasks are scored.
    """

    def __init__(self, respond: Callable[[str], np.ndarray]) -> None:
        self.respond = respond

    def predict(self, X: Ints) -> np.ndarray:
        return self.respond("predict")[X]


class _ReplayRegressor(RegressorMixin, _Replay):
    pass


class _ReplayClassifier(ClassifierMixin, _Replay):
    classes_: np.ndarray

    def predict_proba(self, X: Ints) -> Floats:
        probability = self.respond("predict_proba")[X]
        return np.column_stack([1 - probability, probability]) if probability.ndim == 1 else probability

    def decision_function(self, X: Ints) -> Floats:
        return self.respond("decision_function")[X]


@dataclass(frozen=True)
class TaskScorer:
    scoring: Any  # None, a name, or a scikit-learn scorer
    task_column: str | int | None

    @classmethod
    def create(cls, scoring: Any, task_column: str | int | None, kwargs: dict[str, Any]) -> "TaskScorer":
        if callable(scoring) and not isinstance(scoring, _SCORER_TYPE):
            return cls(make_scorer(scoring, **kwargs), task_column)
        if kwargs:
            raise TypeError(f"task_scorer takes {sorted(kwargs)} only together with a metric function.")
        get_scorer(scoring)  # a misspelt name fails here, not as a NaN in every fold
        return cls(scoring, task_column)

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None, task: Any = None) -> float:
        classify = is_classifier(estimator)
        outcomes = Outcomes.read(y, self._ids(estimator, X, task), sample_weight, classify=classify)
        routed = {} if task is None else {"task": task}

        @cache
        def respond(method: str) -> np.ndarray:
            if method == "decision_function" and not hasattr(estimator, method):
                return respond("predict_proba")[:, 1] - 0.5
            return np.asarray(getattr(estimator, method)(X, **routed))[outcomes.where]

        replay: Any = (_ReplayClassifier if classify else _ReplayRegressor)(respond)
        if classify:
            replay.classes_ = estimator.classes_
        truth = outcomes.truth.decoded() if classify else outcomes.truth
        scorer = self._scorer(replay)
        scores = []
        for rows in np.split(stable_order(outcomes.task), np.cumsum(np.bincount(outcomes.task))[:-1]):
            if self.scoring in _NEED_BOTH_CLASSES and (truth[rows] == truth[rows[0]]).all():
                continue
            weights = {} if sample_weight is None else {"sample_weight": outcomes.weight[rows]}
            scores.append(scorer(replay, rows, truth[rows], **weights))
        if np.isnan(scores).all():
            raise ValueError(f"The score {self.scoring!r} is undefined for every task.")
        return float(np.nanmean(scores))

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner="task_scorer")
        for parameter in ("task", "sample_weight"):
            request.score.add_request(param=parameter, alias=True)
        return request

    def _scorer(self, replay: Any) -> Any:
        if self.scoring == "neg_log_loss":  # told the classes, since a task may lack one
            return make_scorer(
                log_loss, response_method="predict_proba", greater_is_better=False, labels=replay.classes_
            )
        return get_scorer(self.scoring or ("accuracy" if is_classifier(replay) else "neg_mean_squared_error"))

    def _ids(self, estimator: Any, X: Any, task: Any) -> Any:
        column = self.task_column
        while column is None and task is None:
            if hasattr(estimator, "best_estimator_"):
                estimator = estimator.best_estimator_
            elif isinstance(estimator, Pipeline):  # the last step's column is one of the transformed X
                X, estimator = estimator[:-1].transform(X) if len(estimator) > 1 else X, estimator[-1]
            else:
                column = getattr(estimator, "task_column", None)
                break
        return task if column is None else ids_in_column(X, column).codes

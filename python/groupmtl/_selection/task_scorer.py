"""scikit-learn's scorers, applied task by task."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import get_scorer, hinge_loss, make_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.metaestimators import available_if

from groupmtl._data.folds import stable_order
from groupmtl._input.columns import listing
from groupmtl._input.task_ids import ids_in_column
from groupmtl._selection.evaluation import Outcomes
from groupmtl._support.typing import Floats, Ints

_SCORER_TYPE = type(get_scorer("r2"))
_LOSS_ENDINGS = ("_error", "_loss", "_deviance")
# What a metric is given, by the name of its second parameter.
_RESPONSES = {
    "y_proba": "predict_proba",
    "y_prob": "predict_proba",
    "y_score": ("decision_function", "predict_proba", "predict"),
    "pred_decision": "decision_function",
}


def _name_of(metric: Any) -> str:
    """Metrics go by name here, since not every version of scikit-learn has them all."""
    return _name_of(metric.func) if isinstance(metric, partial) else getattr(metric, "__name__", "")


def _scorer_from(metric: Callable[..., float], kwargs: dict[str, Any]) -> Any:
    """`make_scorer`, with the sign and the kind of prediction that the metric's own names imply."""
    name, parameters = _name_of(metric), list(inspect.signature(metric).parameters)
    response = _RESPONSES.get(parameters[1], "predict") if len(parameters) > 1 else "predict"
    # The log losses call their probabilities y_pred in some versions.
    if name in ("log_loss", "d2_log_loss_score") or "multi_class" in kwargs | getattr(metric, "keywords", {}):
        response = "predict_proba"
    is_loss = name.endswith(_LOSS_ENDINGS)
    return make_scorer(metric, **{"response_method": response, "greater_is_better": not is_loss} | kwargs)


def _fewest_classes(scorer: Any, n_classes: int) -> int:
    """How many classes a task must hold for its score to be defined."""
    name, kwargs = _name_of(scorer._score_func), scorer._kwargs
    each_against_the_rest = kwargs.get("multi_class") == "ovr" and kwargs.get("average", "macro") == "macro"
    if name == "average_precision_score" or (name == "roc_auc_score" and each_against_the_rest):
        return n_classes
    return 2 if name in ("roc_auc_score", "mean_auc", "d2_log_loss_score", "d2_brier_score") else 1


def _hinge_loss(y_true: Any, pred_decision: Floats, *, labels: Any, sample_weight: Any = None) -> float:
    """For two classes scikit-learn's ignores `labels`, and takes a lone class for the negative one. So each
    class gets a row of no weight."""
    weight = np.ones(len(y_true)) if sample_weight is None else sample_weight
    return hinge_loss(
        np.concatenate([y_true, labels]),
        np.concatenate([pred_decision, np.zeros((len(labels), *pred_decision.shape[1:]))]),
        sample_weight=np.concatenate([weight, np.zeros(len(labels))]),
    )


def _told_the_classes(scorer: Any, classes: np.ndarray) -> Any:
    """A metric infers the classes from the labels that it sees, and a task may lack some of the model's.

    Averages of scores of predicted labels, such as the macro F1, stay over the classes that occur.
    """
    metric, response, kwargs = scorer._score_func, scorer._response_method, dict(scorer._kwargs)
    parameters = inspect.signature(metric).parameters
    if "labels" in parameters and parameters["labels"].default is None and response != "predict":
        kwargs.setdefault("labels", classes)
    positive = parameters.get("pos_label")
    if positive and len(classes) == 2 and positive.default not in classes.tolist():
        # With an average over the classes there is no positive one, and naming it draws a warning.
        average = kwargs.get("average", parameters["average"].default if "average" in parameters else None)
        if response != "predict" or average == "binary":
            kwargs.setdefault("pos_label", classes[1])
    if metric is hinge_loss and "labels" in kwargs:
        metric = _hinge_loss
    return make_scorer(metric, response_method=response, greater_is_better=scorer._sign > 0, **kwargs)


class _Replay(BaseEstimator):
    """Stands in for a fitted model: its X is a list of observations, whose predictions it looks up.

    The real model thus predicts once, however many tasks are scored.
    """

    def __init__(self, model: Any, respond: Callable[[str], np.ndarray]) -> None:
        self.model, self.respond = model, respond

    def predict(self, X: Ints) -> np.ndarray:
        return self.respond("predict")[X]


class _ReplayRegressor(RegressorMixin, _Replay):
    pass


class _ReplayClassifier(ClassifierMixin, _Replay):
    @property
    def classes_(self) -> np.ndarray:
        return self.model.classes_

    @available_if(lambda self: hasattr(self.model, "predict_proba"))
    def predict_proba(self, X: Ints) -> Floats:
        probability = self.respond("predict_proba")[X]
        return np.column_stack([1 - probability, probability]) if probability.ndim == 1 else probability

    @available_if(lambda self: hasattr(self.model, "predict_proba"))
    def predict_log_proba(self, X: Ints) -> Floats:
        return np.log(self.predict_proba(X))

    @available_if(lambda self: hasattr(self.model, "decision_function"))
    def decision_function(self, X: Ints) -> Floats:
        return self.respond("decision_function")[X]


@dataclass(frozen=True)
class TaskScorer:
    scoring: Any  # None, a name, or a scikit-learn scorer
    task_column: str | int | None

    @classmethod
    def create(cls, scoring: Any, task_column: str | int | None, kwargs: dict[str, Any]) -> "TaskScorer":
        if callable(scoring) and not isinstance(scoring, _SCORER_TYPE):
            return cls(_scorer_from(scoring, kwargs), task_column)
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
            return np.asarray(getattr(estimator, method)(X, **routed))[outcomes.where]

        replay = (_ReplayClassifier if classify else _ReplayRegressor)(estimator, respond)
        scorer, truth = self._scorer(classify), outcomes.truth
        fewest = _fewest_classes(scorer, len(estimator.classes_) if classify else 2)
        if classify:
            scorer, truth = _told_the_classes(scorer, estimator.classes_), truth.decoded()
            unknown = set(truth.tolist()) - set(estimator.classes_.tolist())
            if unknown and scorer._response_method != "predict":
                raise ValueError(
                    f"y holds the label {listing(np.array(sorted(unknown)))}, which the model did not see in "
                    f"fit. It has no probability or score, which {self.scoring!r} needs."
                )
        scores = []
        for rows in np.split(stable_order(outcomes.task), np.cumsum(np.bincount(outcomes.task))[:-1]):
            if fewest > 1 and len(np.unique(truth[rows])) < fewest:
                continue
            weights = {} if sample_weight is None else {"sample_weight": outcomes.weight[rows]}
            scores.append(scorer(replay, rows, truth[rows], **weights))
        if np.isnan(scores).all():
            raise ValueError(f"The score {self.scoring!r} is undefined for every task.")
        return float(np.nanmean(scores))

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner="task_scorer")
        request.score.add_request(param="task", alias=True)
        request.score.add_request(param="sample_weight", alias=self._accept_sample_weight())
        return request

    def _accept_sample_weight(self) -> bool:
        """scikit-learn's searches ask this of each of several scorers, by this name."""
        parameters = inspect.signature(self._scorer(False)._score_func).parameters.values()
        return any(each.name == "sample_weight" or each.kind == each.VAR_KEYWORD for each in parameters)

    def _scorer(self, classify: bool) -> Any:
        return get_scorer(self.scoring or ("accuracy" if classify else "neg_mean_squared_error"))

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

"""The HTEMTL paper's measures, overall or per task, and a scorer that averages over tasks.

Each measure takes long data with `task=`, or two-dimensional arrays with a column per task, where cells
that are missing from `y_true` are skipped. With `per_task=True` it returns a dict from task id to value.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import average_precision_score, brier_score_loss, log_loss, roc_auc_score

from groupmtl._input import Ids
from groupmtl._input.columns import listing
from groupmtl._selection.evaluation import Outcomes
from groupmtl._selection.task_scorer import TaskScorer
from groupmtl._support.typing import Floats

__all__ = ["error_rate", "mae", "mean_auc", "rmse", "task_scorer"]


def rmse(
    y_true: Any, y_pred: Any, *, task: Any = None, sample_weight: Any = None, per_task: bool = False
) -> Any:
    """Root mean squared error. The overall figure pools all rows, so large tasks count for more."""
    outcomes = Outcomes.read(y_true, task, sample_weight, classify=False)
    squared = _mean(outcomes, (outcomes.truth - outcomes.numbers(y_pred)) ** 2, per_task)
    return {task: value**0.5 for task, value in squared.items()} if per_task else squared**0.5


def mae(
    y_true: Any, y_pred: Any, *, task: Any = None, sample_weight: Any = None, per_task: bool = False
) -> Any:
    """Mean absolute error. The overall figure pools all rows."""
    outcomes = Outcomes.read(y_true, task, sample_weight, classify=False)
    return _mean(outcomes, np.abs(outcomes.truth - outcomes.numbers(y_pred)), per_task)


def error_rate(
    y_true: Any, y_pred: Any, *, task: Any = None, sample_weight: Any = None, per_task: bool = False
) -> Any:
    """The share of wrong labels. The overall figure pools all rows."""
    outcomes = Outcomes.read(y_true, task, sample_weight, classify=True)
    predicted = outcomes.labels(y_pred)
    if isinstance(predicted.values[0], str) != isinstance(outcomes.truth.values[0], str):
        raise ValueError(
            f"The predicted labels ({listing(predicted.values)}) and the true ones "
            f"({listing(outcomes.truth.values)}) must both be text, or neither."
        )
    wrong = Ids(outcomes.truth.values).locate(predicted.values)[predicted.codes] != outcomes.truth.codes
    return _mean(outcomes, wrong.astype(np.float64), per_task)


def mean_auc(
    y_true: Any, y_score: Any, *, task: Any = None, sample_weight: Any = None, per_task: bool = False
) -> Any:
    """The mean over tasks of the area under the ROC curve, for binary labels.

    `y_score` is the probability or the decision value of the greater label, or both columns of
    `predict_proba`. A task with one class has no such area, and is left out with a warning.
    """
    outcomes = Outcomes.read(y_true, task, sample_weight, classify=True)
    if len(outcomes.truth.values) != 2:
        raise ValueError(f"mean_auc needs two classes, but y_true holds {listing(outcomes.truth.values)}.")
    if len(outcomes.shape) == 1 and np.shape(y_score)[1:] == (2,):
        y_score = np.asarray(y_score)[:, 1]
    score = outcomes.numbers(y_score)
    order = np.lexsort((score, outcomes.task))
    codes, score, weight = outcomes.task[order], score[order], outcomes.weight[order]
    positive = weight * outcomes.truth.codes[order]
    # The area is the weight of pairs in which the positive scores higher, ties counting half.
    ties = np.flatnonzero(np.r_[True, (codes[1:] != codes[:-1]) | (score[1:] != score[:-1])])
    codes = codes[ties]
    positive, negative = np.add.reduceat(positive, ties), np.add.reduceat(weight - positive, ties)
    positives, negatives = np.bincount(codes, positive), np.bincount(codes, negative)
    below = np.cumsum(negative) - negative / 2 - (np.cumsum(negatives) - negatives)[codes]
    defined = (positives > 0) & (negatives > 0)
    if not defined.any():
        raise ValueError("No task has both classes, so there is no area under the ROC curve.")
    if not defined.all():
        message = f"Tasks with one class are left out of the AUC: {listing(outcomes.ids[~defined])}."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=2)
    areas = np.bincount(codes, positive * below)[defined] / (positives * negatives)[defined]
    if per_task:
        return dict(zip(outcomes.ids[defined].tolist(), areas.tolist(), strict=True))
    return float(areas.mean())


def task_scorer(
    scoring: str | Callable[..., float] | None = None, *, task_column: str | int | None = None, **kwargs: Any
) -> Callable[..., float]:
    """A scorer for `GridSearchCV` and the like that scores each task and takes the unweighted mean.

    `scoring` is a scorer's name, a scorer from `make_scorer`, or a metric with `make_scorer`'s keywords.
    An error or a loss, from this module or named as scikit-learn names them, is negated so that higher is
    better. A metric of probabilities or scores is given those, and is told the model's classes, since a
    task may lack some. The default is accuracy or the negative mean squared error.
    Missing cells of a two-dimensional y are skipped, and so is a task whose score is undefined. Ids come
    from the estimator's own `task_column` unless one is given here, or from a routed `task`.
    """
    if callable(scoring) and not kwargs:
        scoring = _SCORER_NAMES.get(scoring, scoring)
    if scoring in (rmse, mae, error_rate):
        kwargs.setdefault("greater_is_better", False)
    return TaskScorer.create(scoring, task_column, kwargs)


# A scorer that is known by its name can be saved with a model.
_SCORER_NAMES: dict[Any, str] = {
    mean_auc: "roc_auc",
    roc_auc_score: "roc_auc",
    average_precision_score: "average_precision",
    log_loss: "neg_log_loss",
    brier_score_loss: "neg_brier_score",
}


def _mean(outcomes: Outcomes, losses: Floats, per_task: bool) -> Any:
    if not per_task:
        return float(np.average(losses, weights=outcomes.weight))
    means = np.bincount(outcomes.task, losses * outcomes.weight) / np.bincount(outcomes.task, outcomes.weight)
    return dict(zip(outcomes.ids.tolist(), means.tolist(), strict=True))

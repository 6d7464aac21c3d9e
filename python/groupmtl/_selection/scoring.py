"""A user's `scoring`, as the score of a fold's coefficients."""

import copy
import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.utils import indexable

from groupmtl._data import Dataset, RowData
from groupmtl._data.problem import ModelSpace, Setting
from groupmtl._families import Family
from groupmtl._fitted import Fitted, Model, TaskCoefficients, Term, known_terms
from groupmtl._input import Schema
from groupmtl._input.columns import take_rows
from groupmtl._input.raw import RawData
from groupmtl._selection.task_scorer import TaskScorer
from groupmtl._selection.validation import Score, negative_loss
from groupmtl._support.typing import Floats

_METRIC_SCORER = type(get_scorer("r2"))
# A candidate whose mean overflows or vanishes should lose, not end the search. Squares stay finite.
_LARGEST_LOG = 300.0


def make_score(estimator: Any, schema: Schema, family: Family, given: RawData) -> Score:
    scoring = getattr(estimator, "scoring", None)
    if scoring is None or scoring == family.scorer_name:
        return negative_loss
    if not (isinstance(scoring, str) or callable(scoring)):
        raise ValueError(f"scoring must be None, the name of one scorer, or a callable, not {scoring!r}.")
    scorer, blank = get_scorer(scoring), copy.copy(estimator)
    vars(blank).pop("_fitted", None)
    blank.unknown_task, blank.cv = "ignore", None
    if isinstance(scorer, _METRIC_SCORER):
        return _MetricScore(scorer, blank, schema, is_named=isinstance(scoring, str))
    parameters = inspect.signature(scorer).parameters.values()
    if any(each.name == "y_true" for each in parameters):
        raise ValueError(
            "scoring takes a scorer of (estimator, X, y), and this is a metric of predictions. Wrap it in "
            "groupmtl.metrics.task_scorer or sklearn.metrics.make_scorer."
        )
    takes_weights = any(each.name == "sample_weight" or each.kind == each.VAR_KEYWORD for each in parameters)
    if given.sample_weight is not None and not takes_weights:
        raise ValueError("The rows have sample weights, so scoring must take a sample_weight argument.")
    return _CallableScore(scorer, blank, schema, given)


def _stand_in(blank: Any, schema: Schema, family: Family, coefficients: Floats, *others: Term) -> Any:
    """An estimator that predicts with these coefficients and further terms, and has nothing else."""
    estimator, nothing = copy.copy(blank), np.empty(0)
    setting, space = Setting(False, False, False), ModelSpace(nothing, nothing, 0.0)
    terms = (TaskCoefficients(coefficients), *others, *known_terms(schema))
    estimator._fitted = Fitted(schema, Model(family, terms, {}, setting, space, [], nothing, nothing))
    return estimator


@dataclass
class _MetricScore:
    """Such a scorer needs only predictions, so it is shown a model whose features are the margins. That pools
    the observed cells of a two-dimensional y, and parses no input again.

    Under `scale_targets`, a scorer given by name sees each column over its scale, so that no unit decides. It
    sees the user's zero, which relative errors and logarithms need. Any other may know the user's units.
    """

    scorer: Any
    blank: Any
    schema: Schema
    is_named: bool

    def __call__(self, test: Dataset, coefficients: Floats) -> float:
        assert isinstance(test, RowData)
        width, classes = len(coefficients), self.schema.classes
        schema = Schema(np.zeros(1, dtype=int), classes, width, None, wide=False, task_column=None)
        identity = np.repeat(np.eye(width, width + 1)[:, None], 2, axis=1)
        truth = test.target + test.target_origin if classes is None else classes[test.target.astype(int)]
        weights = {} if test.weight is None else {"sample_weight": test.weight}
        estimator = _stand_in(self.blank, schema, test.family, identity)
        margins = test.margins(coefficients).T
        if test.family.has_counts:
            margins = margins.clip(-_LARGEST_LOG, _LARGEST_LOG)
        if (units := self.schema.target_units) is not None:
            origins, scales = units.of_tasks(test.task)
            sizes = np.where(scales > 0, scales, np.abs(origins) + (origins == 0)) if self.is_named else 1.0
            truth, margins[:, 0] = ((each * scales + origins) / sizes for each in (truth, margins[:, 0]))
        return float(self.scorer(estimator, margins, truth, **weights))


@dataclass
class _CallableScore:
    scorer: Any
    blank: Any
    schema: Schema
    given: RawData

    def __call__(self, test: Dataset, coefficients: Floats) -> float:
        assert isinstance(test, RowData)
        rows = np.unique(test.rows)
        X, y, task, weight = (
            None if each is None else take_rows(indexable(each)[0], rows) for each in self.given
        )
        estimator = _stand_in(self.blank, self.schema, test.family, coefficients, *test.offset_terms)
        estimator._default_task = task
        if (share := test.own_weights(rows)) is not None:
            weight = share
        extras = {"sample_weight": weight, "task": task if isinstance(self.scorer, TaskScorer) else None}
        return float(self.scorer(estimator, X, y, **{k: v for k, v in extras.items() if v is not None}))

"""Predictions and scores. A regressor and its classifier differ in these and in their loss alone."""

from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from groupmtl._estimator.base import Estimator
from groupmtl._estimator.lazy import distributed, is_lazy
from groupmtl._families import Family, Gaussian, Logistic
from groupmtl._input import Observations, Schema
from groupmtl._input.raw import RawData
from groupmtl._support.typing import Floats, Ints

_BLOCK_CELLS = 1 << 18


def row_margins(features: Any, coef: Floats, task: Ints) -> Floats:
    """Each row under its own task's coefficients, without a copy of them for every row."""
    if sparse.issparse(features):
        row = np.repeat(np.arange(len(task)), np.diff(features.indptr))
        slopes = np.bincount(row, features.data * coef[task[row], features.indices], len(task))
        return slopes + coef[task, -1]
    margins = coef[task, -1]
    step = 1 + _BLOCK_CELLS // features.shape[1]
    for start in range(0, len(task), step):
        rows = slice(start, start + step)
        margins[rows] += np.einsum("ij,ij->i", features[rows], coef[task[rows], :-1])
    return margins


class Predictor(Estimator):
    # Stands in for task= while a scorer, which cannot pass it, calls `predict`.
    _default_task: Any = None

    def _read(self, X: Any, task: Any, y: Any = None, sample_weight: Any = None) -> Observations:
        task = self._default_task if task is None else task
        observed = self._schema.read(
            X, y, sample_weight, task, name=type(self).__name__, scoring=y is not None
        )
        self._report_unknown_tasks(observed.unseen)
        return observed

    def _margins(self, observed: Observations) -> Floats:
        """(n_rows,), (n_rows, n_tasks) for a two-dimensional y, or (n_rows, n_classes). Where cells of a
        two-dimensional y were read, one value for each."""
        coefficients, features = self._model.coefficients, observed.features
        task = np.minimum(observed.task, len(self.tasks_))
        if self._schema.wide:
            margins = features @ coefficients[0, :, :-1].T + coefficients[0, :, -1]
            margins = margins[:, :-1] if observed.row is None else margins[observed.row, task]
        else:
            columns = [row_margins(features, coef, task) for coef in coefficients]
            margins = columns[0] if len(columns) == 1 else np.column_stack(columns)
        if not np.isfinite(margins).all():
            raise ValueError("A prediction overflowed: X holds values far larger than those seen in fit.")
        return margins


class Regressor(RegressorMixin, Predictor):
    def _family(self, schema: Schema) -> Family:
        return Gaussian()

    def predict(self, X: Any, *, task: Any = None) -> Floats:
        """One value per row, or per row and task after a fit on a two-dimensional y. For a Dask DataFrame
        the result is lazy too."""
        if is_lazy(X):
            return distributed().predict(self, "predict", X, task)
        return self._margins(self._read(X, task))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, task: Any = None) -> float:
        """R², pooled over all observed rows or cells."""
        if is_lazy(X):
            return distributed().r2_score(self, RawData(X, y, task, sample_weight))
        observed = self._read(X, task, y, sample_weight)
        return float(r2_score(observed.target, self._margins(observed), sample_weight=observed.weight))


class Classifier(ClassifierMixin, Predictor):
    def _family(self, schema: Schema) -> Family:
        assert schema.classes is not None
        return Logistic(len(schema.classes))

    @property
    def classes_(self) -> np.ndarray:
        assert self._schema.classes is not None
        return self._schema.classes

    def decision_function(self, X: Any, *, task: Any = None) -> Floats:
        """The log odds of `classes_[1]`, or of each class against the rest where there are more than two."""
        if is_lazy(X):
            return distributed().predict(self, "decision_function", X, task)
        return self._margins(self._read(X, task))

    def predict_proba(self, X: Any, *, task: Any = None) -> Floats:
        """A column per class. After a fit on a two-dimensional y, a column per task, for `classes_[1]`."""
        if is_lazy(X):
            return distributed().predict(self, "predict_proba", X, task)
        margins = self.decision_function(X, task=task)
        if self._schema.wide:
            return special.expit(margins)
        if margins.ndim == 1:
            return special.expit(np.column_stack([-margins, margins]))
        return special.softmax(special.log_expit(margins), axis=1)

    def predict(self, X: Any, *, task: Any = None) -> np.ndarray:
        """One label per row, or per row and task after a fit on a two-dimensional y."""
        if is_lazy(X):
            return distributed().predict(self, "predict", X, task)
        indices = self._class_indices(self.decision_function(X, task=task))
        return self.classes_[indices]

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, task: Any = None) -> float:
        """Accuracy, pooled over all observed rows or cells."""
        observed = self._read(X, task, y, sample_weight)
        correct = self._class_indices(self._margins(observed)) == observed.target
        return float(np.average(correct, weights=observed.weight))

    def _class_indices(self, margins: Floats) -> Ints:
        return margins.argmax(axis=1) if len(self.classes_) > 2 else (margins > 0).astype(np.intp)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

"""Predictions and scores. A regressor and its classifier differ in these and in their family alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from groupmtl._estimator.base import Estimator
from groupmtl._estimator.lazy import distributed, is_lazy
from groupmtl._families import FAMILIES, Family, Gaussian, Logistic
from groupmtl._input import Schema
from groupmtl._input.raw import RawData
from groupmtl._support.parameters import check_choice
from groupmtl._support.typing import Floats, Ints


@dataclass(kw_only=True, repr=False, eq=False)
class Regressor(RegressorMixin, Estimator):
    """A model of numbers. A class that joins it to a model must be a dataclass again.

    Parameters
    ----------
    scale_targets : bool or "auto"
        Standardise the columns of a two-dimensional y inside the fit, unless they are counts, so that their
        units do not matter. Predictions, intervals, `coef_` and `intercept_` stay in your units. "auto" does
        so for several columns in Hierarchical, AutoMTL and JointLasso, and not in the others.
    """

    scale_targets: bool | str = "auto"

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("scale_targets", self.scale_targets, "auto", True, False)

    def _family(self, schema: Schema) -> Family:
        return Gaussian()

    def predict(self, X: Any, *, task: Any = None) -> Floats:
        """The mean of y for each row, or for each row and task after a fit on a two-dimensional y. For a Dask
        DataFrame the result is lazy too."""
        if is_lazy(X):
            return distributed().predict(self, "predict", X, task)
        fitted, observed = self._read(X, task)
        return fitted.means(observed)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, task: Any = None) -> float:
        """R², pooled over all observed rows or cells."""
        if is_lazy(X):
            return distributed().r2_score(self, RawData(X, y, task, sample_weight))
        fitted, observed = self._read(X, task, y, sample_weight)
        return float(r2_score(observed.target, fitted.means(observed), sample_weight=observed.weight))


@dataclass(kw_only=True, repr=False, eq=False)
class FamilyRegressor(Regressor):
    """A regressor for any family.

    Parameters
    ----------
    family : {"gaussian", "poisson", "negative_binomial", "student"}
        The distribution of y about its mean. The second and third are for counts, and make the logarithm of
        the mean linear; the last is for wild targets. Shape parameters are learned.
    exposure_column : str, int or None
        For counts, the name or position of the column of X to which the mean is proportional, such as the
        time at risk. It must be positive, and is not a feature.
    """

    family: str = "gaussian"
    exposure_column: str | int | None = None

    def _family(self, schema: Schema) -> Family:
        return FAMILIES[self.family]()

    def _check_params(self) -> None:
        super()._check_params()
        if isinstance(self.family, str) and self.family in ("binomial", "bernoulli", "logistic"):
            raise ValueError(
                f"family={self.family!r} is {self._name}Classifier's. Give it counts of successes and "
                "failures as two rows with sample weights."
            )
        check_choice("family", self.family, *(name for name, each in FAMILIES.items() if not each.has_labels))
        if self.exposure_column is not None and not FAMILIES[self.family].has_counts:
            raise ValueError(
                f"exposure_column is for counts, and family is {self.family!r}. Set family='poisson' or "
                "'negative_binomial', or leave exposure_column=None to use that column as a feature."
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = any(
            each.has_counts and name == self.family for name, each in FAMILIES.items()
        )
        return tags


class Classifier(ClassifierMixin, Estimator):
    def _family(self, schema: Schema) -> Family:
        assert schema.classes is not None
        return Logistic(len(schema.classes))

    @property
    def classes_(self) -> np.ndarray:
        """ndarray of shape (n_classes,): The labels, sorted."""
        assert self._schema.classes is not None
        return self._schema.classes

    def decision_function(self, X: Any, *, task: Any = None) -> Floats:
        """The log odds of `classes_[1]`, or of each class against the rest where there are more than two."""
        if is_lazy(X):
            return distributed().predict(self, "decision_function", X, task)
        fitted, observed = self._read(X, task)
        return fitted.margins(observed)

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

    def predict_log_proba(self, X: Any, *, task: Any = None) -> Floats:
        """The logarithm of `predict_proba`, which stays finite where a probability rounds to zero."""
        if is_lazy(X):
            return distributed().predict(self, "predict_log_proba", X, task)
        margins = self.decision_function(X, task=task)
        if self._schema.wide:
            return special.log_expit(margins)
        if margins.ndim == 1:
            return special.log_expit(np.column_stack([-margins, margins]))
        return special.log_softmax(special.log_expit(margins), axis=1)

    def predict(self, X: Any, *, task: Any = None) -> np.ndarray:
        """One label per row, or per row and task after a fit on a two-dimensional y."""
        if is_lazy(X):
            return distributed().predict(self, "predict", X, task)
        indices = self._class_indices(self.decision_function(X, task=task))
        return self.classes_[indices]

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, task: Any = None) -> float:
        """Accuracy, pooled over all observed rows or cells."""
        if is_lazy(X):
            return distributed().accuracy(self, RawData(X, y, task, sample_weight))
        fitted, observed = self._read(X, task, y, sample_weight)
        correct = self._class_indices(fitted.margins(observed)) == observed.target
        return float(np.average(correct, weights=observed.weight))

    def _class_indices(self, margins: Floats) -> Ints:
        return margins.argmax(axis=1) if len(self.classes_) > 2 else (margins > 0).astype(np.intp)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

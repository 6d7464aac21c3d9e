"""Prediction intervals, for estimators whose terms know their doubt."""

from dataclasses import dataclass
from typing import Any

from groupmtl._estimator.lazy import distributed, is_lazy
from groupmtl._estimator.mixed import MixedEstimator
from groupmtl._estimator.predicting import Classifier, FamilyRegressor
from groupmtl._support.parameters import check_choice, check_level
from groupmtl._support.typing import Floats


@dataclass(kw_only=True, repr=False, eq=False)
class IntervalRegressor(FamilyRegressor, MixedEstimator):
    """A regressor that knows its doubt.

    Parameters
    ----------
    weight_kind : {"frequency", "precision", "inverse_variance"}
        What a sample weight of w says: that the row was seen w times; that its noise variance is the common
        one over w, as for a mean of w values and as in lme4; or that its variance is known to be 1 / w, as in
        a meta-analysis.
    """

    weight_kind: str = "frequency"

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("weight_kind", self.weight_kind, "frequency", "precision", "inverse_variance")

    def predict(self, X: Any, *, task: Any = None, return_std: bool = False) -> Any:
        """One value per row, or per row and task after a fit on a two-dimensional y.

        With `return_std`, also the standard deviation of a new observation there, noise included.
        """
        if is_lazy(X):
            means = super().predict(X, task=task)
            return (means, distributed().predict(self, "_predict_std", X, task)) if return_std else means
        fitted, observed = self._read(X, task)
        means = fitted.means(observed)
        return (means, fitted.deviations(observed)) if return_std else means

    def predict_interval(
        self, X: Any, *, task: Any = None, level: float = 0.9, kind: str = "observation"
    ) -> Floats:
        """Lower and upper bounds, on a last axis of length 2, that hold a new observation with probability
        `level`, or its expected value with `kind="mean"`.

        Known and unseen tasks may be mixed; the less is known of a task, the wider its intervals.
        """
        check_choice("kind", kind, "observation", "mean")
        return _interval(self, X, task, level, kind)

    def _predict_std(self, X: Any, task: Any) -> Floats:
        fitted, observed = self._read(X, task)
        return fitted.deviations(observed)


class IntervalClassifier(Classifier, MixedEstimator):
    def predict_interval(self, X: Any, *, task: Any = None, level: float = 0.9, kind: str = "mean") -> Floats:
        """Lower and upper bounds, on a last axis of length 2, that hold the probability of `classes_[1]` with
        probability `level`. More than two classes, or a two-dimensional y, add an axis for classes or tasks.
        """
        if not (isinstance(kind, str) and kind == "mean"):
            raise ValueError(
                f"A classifier's intervals are for a probability, so kind must be 'mean', not {kind!r}."
            )
        return _interval(self, X, task, level, kind)


def _interval(estimator: MixedEstimator, X: Any, task: Any, level: float, kind: str) -> Floats:
    check_level(level)
    if kind == "mean":
        estimator._posterior("An interval for the mean")
    if is_lazy(X):
        return distributed().predict(estimator, "predict_interval", X, task, level=level, kind=kind)
    fitted, observed = estimator._read(X, task)
    return fitted.mean_bounds(observed, level) if kind == "mean" else fitted.bounds(observed, level)

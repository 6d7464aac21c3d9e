"""Standard errors and prediction intervals, for a regressor whose terms know their doubt."""

from dataclasses import dataclass
from typing import Any

from groupmtl._estimator.lazy import distributed, is_lazy
from groupmtl._estimator.predicting import FamilyRegressor
from groupmtl._support.parameters import check_choice, check_level
from groupmtl._support.typing import Floats


@dataclass(kw_only=True, repr=False, eq=False)
class IntervalRegressor(FamilyRegressor):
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

    def predict_interval(self, X: Any, *, task: Any = None, level: float = 0.9) -> Floats:
        """Lower and upper bounds, on a last axis of length 2, that hold a new observation with probability
        `level`. Known and unseen tasks may be mixed; the less is known of a task, the wider its intervals."""
        check_level(level)
        if is_lazy(X):
            return distributed().predict(self, "predict_interval", X, task, level=level)
        fitted, observed = self._read(X, task)
        return fitted.bounds(observed, level)

    @property
    def coef_se_(self) -> Floats:
        """ndarray of shape (n_tasks, n_coefs): The posterior standard deviation of each entry of `coef_`."""
        errors = self._model.task_term.slope_errors()
        if errors is None:
            raise AttributeError(
                "coef_se_ comes from the hierarchical model, which is too slow to try on data of this size. "
                "To fit it anyway, list HierarchicalRegressor() among the candidates."
            )
        return errors[0]

    def _predict_std(self, X: Any, task: Any) -> Floats:
        fitted, observed = self._read(X, task)
        return fitted.deviations(observed)

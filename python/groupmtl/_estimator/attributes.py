"""The public attributes of a fitted estimator. Each reads the one value that `fit` assigns."""

from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import NotFittedError

from groupmtl._fitted import Fitted, Model
from groupmtl._input import Schema
from groupmtl._support.parameters import Params
from groupmtl._support.typing import Floats


class FittedAttributes:
    _fitted: Fitted

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def _require_fitted(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")
        return self._fitted

    @property
    def _schema(self) -> Schema:
        return self._require_fitted().schema

    @property
    def _model(self) -> Model:
        return self._require_fitted().model

    @property
    def _by_task(self) -> Floats:
        fitted = self._require_fitted()
        coefficients = fitted.schema.in_user_units(fitted.model.coefficients)
        return coefficients[0] if len(coefficients) == 1 else coefficients.swapaxes(0, 1)

    @property
    def tasks_(self) -> np.ndarray:
        """ndarray of shape (n_tasks,): The task ids, sorted or in the order of y's columns. Added tasks go
        last."""
        # Sorting the ids in place would hand every task another's model.
        tasks = self._schema.tasks.view()
        tasks.flags.writeable = False
        return tasks

    @property
    def coef_(self) -> Floats:
        """ndarray of shape (n_tasks, n_coefs) or (n_tasks, n_classes, n_coefs): Each task's slopes, in your
        units. The second shape is for more than two classes."""
        return self._by_task[:-1, ..., :-1]

    @property
    def intercept_(self) -> Floats:
        """ndarray of shape (n_tasks,) or (n_tasks, n_classes): Each task's intercept."""
        return self._by_task[:-1, ..., -1]

    @property
    def population_coef_(self) -> Floats:
        """ndarray of shape (n_coefs,) or (n_classes, n_coefs): The slopes of the typical task, from which an
        unseen task is predicted. Under `scale_targets` they are in standard deviations of a target."""
        return self._by_task[-1, ..., :-1]

    @property
    def population_intercept_(self) -> Any:
        """float or ndarray of shape (n_classes,): The intercept of the typical task."""
        return self._by_task[-1, ..., -1][()]

    @property
    def coef_names_(self) -> np.ndarray:
        """ndarray of shape (n_coefs,): The names of the last axis of `coef_`. A text column has one for each
        level."""
        return self._schema.coef_names[: self._schema.n_linear]

    @property
    def n_features_in_(self) -> int:
        """int: The number of columns of X, the task column included."""
        return self._schema.n_features_in

    @property
    def feature_names_in_(self) -> np.ndarray:
        """ndarray of shape (n_features_in_,): The names of those columns. It exists only if all are text."""
        if self._schema.feature_names_in is None:
            raise AttributeError("feature_names_in_ is set only by fitting on columns with text names.")
        return self._schema.feature_names_in

    @property
    def objective_history_(self) -> Floats:
        """ndarray: The final fit's objective at the start and after each step. It is summed over classes,
        each held at its last value once it has stopped."""
        histories = [solution.history for solution in self._model.solutions]
        length = max(map(len, histories))
        return np.sum([np.pad(each, (0, length - len(each)), mode="edge") for each in histories], axis=0)

    @property
    def objective_(self) -> float:
        """float: The objective that the final fit reached."""
        return float(self.objective_history_[-1])

    @property
    def n_iter_(self) -> int:
        """int: The steps of the final fit, for the class that took the most."""
        return max(solution.n_iter for solution in self._model.solutions)

    @property
    def best_params_(self) -> Params:
        """dict: Every resolved choice. `set_params(**best_params_)` reproduces the fit."""
        return dict(self._model.params)

    @property
    def cv_results_(self) -> dict[str, np.ndarray]:
        """dict of ndarray: An entry for each candidate tried, under GridSearchCV's keys, and none without a
        search. Higher scores are better."""
        values = dict(self._model.trials)
        scores = values.pop("scores", np.empty((0, 1)))
        params = [{name: column[i].item() for name, column in values.items()} for i in range(len(scores))]
        mean = scores.mean(axis=1)
        return {
            "params": np.array(params, dtype=object),
            **{f"param_{name}": column for name, column in values.items()},
            **{f"split{fold}_test_score": column for fold, column in enumerate(scores.T)},
            "mean_test_score": mean,
            "std_test_score": scores.std(axis=1),
            "rank_test_score": rankdata(-np.nan_to_num(mean, nan=-np.inf), method="min").astype(np.int32),
        }

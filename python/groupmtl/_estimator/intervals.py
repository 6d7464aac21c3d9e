"""Standard errors and prediction intervals, from a hierarchical model's posterior."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from groupmtl._data import Dataset
from groupmtl._data.problem import Setting
from groupmtl._estimator.lazy import distributed, is_lazy
from groupmtl._estimator.predicting import Regressor
from groupmtl._fitted import Model
from groupmtl._hierarchy.coordinates import Coordinates
from groupmtl._input import Observations
from groupmtl._support.parameters import is_number
from groupmtl._support.typing import Floats

_BLOCK_CELLS = 1 << 20


def coordinates_of(model: Model) -> Coordinates:
    state = model.solutions[0].state
    return Coordinates(model.space, state["columns"], float(state["target_scale"]))


def predictive_variances(model: Model, observed: Observations, wide: bool) -> Floats:
    """Of a new observation at each row, or at each row and task. Unseen tasks get the population's."""
    coordinates, state = coordinates_of(model), model.solutions[0].state
    covariances, noise, n_rows = state["covariances"], state["noise"], observed.features.shape[0]
    task = np.minimum(observed.task, len(noise) - 1)
    variances = np.empty((n_rows, len(noise) - 1) if wide else n_rows)
    side = covariances.shape[1] + 1
    step = 1 + _BLOCK_CELLS // (side * (len(noise) if wide else side))
    for start in range(0, n_rows, step):
        rows = slice(start, start + step)
        x = coordinates.features(observed.features[rows])
        if wide:
            variances[rows] = np.maximum(((x @ covariances[:-1]) * x).sum(axis=2).T, 0) + noise[:-1]
        else:
            doubt = np.einsum("ni,nij,nj->n", x, covariances[task[rows]], x)
            variances[rows] = np.maximum(doubt, 0) + noise[task[rows]]
    return coordinates.target_scale**2 * variances


def expected_losses(model: Model, train: Dataset, test: Dataset) -> Floats:
    """Each task's summed squared error on `test`, as foreseen by the model that was fitted on `train`."""
    coordinates, state = coordinates_of(model), model.solutions[0].state
    problem = test.problems(Setting(model.setting.fit_intercept, False, True), train)[0]
    columns, units = coordinates.columns, coordinates.space.multiplier[coordinates.columns]
    grams = problem.task_hessians(problem.zeros())[: train.n_tasks, columns[:, None], columns]
    doubt = np.einsum("tij,tij,ij->t", state["covariances"][:-1], grams, np.outer(units, units))
    return coordinates.target_scale**2 * (doubt + state["noise"][:-1] * test.task_rows[: train.n_tasks])


def slope_errors(model: Model) -> Floats:
    """(n_tasks, n_features), in the user's units."""
    variances = np.einsum("tii->ti", model.solutions[0].state["covariances"][:-1])
    return (coordinates_of(model).model_space(np.sqrt(np.maximum(variances, 0))) * model.space.multiplier)[
        :, :-1
    ]


class Intervals(Regressor):
    def predict(self, X: Any, *, task: Any = None, return_std: bool = False) -> Any:
        """One value per row, or per row and task after a fit on a two-dimensional y.

        With `return_std`, also the standard deviation of a new observation there, noise included.
        """
        if is_lazy(X):
            means = super().predict(X, task=task)
            return (means, distributed().predict(self, "_predict_std", X, task)) if return_std else means
        observed = self._read(X, task)
        return (
            (self._margins(observed), self._deviations(observed)) if return_std else self._margins(observed)
        )

    def predict_interval(self, X: Any, *, task: Any = None, level: float = 0.9) -> Floats:
        """Lower and upper bounds, on a last axis of length 2, that hold a new observation with probability
        `level`. Known and unseen tasks may be mixed; the less is known of a task, the wider its intervals."""
        if not is_number(level) or not 0 < level < 1:
            raise ValueError(f"level must lie strictly between 0 and 1, such as 0.9, not {level!r}.")
        if is_lazy(X):
            return distributed().predict(self, "predict_interval", X, task, level=level)
        observed = self._read(X, task)
        reach = ndtri((1 - level) / 2) * np.array([1.0, -1.0])
        return self._margins(observed)[..., None] + self._deviations(observed)[..., None] * reach

    @property
    def coef_se_(self) -> Floats:
        """The posterior standard deviation of each entry of `coef_`."""
        return slope_errors(self._model)

    def _predict_std(self, X: Any, task: Any) -> Floats:
        return self._deviations(self._read(X, task))

    def _variances(self, observed: Observations) -> Floats:
        return predictive_variances(self._model, observed, self._schema.wide)

    def _deviations(self, observed: Observations) -> Floats:
        variances = self._variances(observed)
        if not np.isfinite(variances).all():
            raise ValueError("An interval overflowed: X holds values far larger than those seen in fit.")
        return np.sqrt(variances)

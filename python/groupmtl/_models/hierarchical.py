"""A mixed model: each factor's levels deviate from the population under a prior that the evidence sets."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from groupmtl._data import Dataset, RowData
from groupmtl._estimator.intervals import IntervalClassifier, IntervalRegressor
from groupmtl._estimator.mixed import MixedEstimator
from groupmtl._estimator.registry import public
from groupmtl._fitted import MixedTasks, Model
from groupmtl._hierarchy import version1
from groupmtl._hierarchy.backtest import widening
from groupmtl._hierarchy.fitting import Hierarchy, Options, with_new_rows
from groupmtl._hierarchy.structure import SolveLimits
from groupmtl._input import Schema
from groupmtl._selection.validation import Validation
from groupmtl._support.parameters import check_choice, check_count, check_number, is_auto
from groupmtl._support.progress import ProgressBar

_LIGHT = 0.25  # a mean sample weight below this is hardly meant as a frequency


@dataclass(kw_only=True, repr=False, eq=False)
class Hierarchical(MixedEstimator):
    """A learned prior over the tasks.

    Parameters
    ----------
    varying : "auto" or list of column names or positions
        The columns whose effect differs by task, and `[]` leaves only the intercepts. "auto" takes those that
        vary within tasks, and the learned prior keeps the ones that the evidence supports.
    prior : {"learned", "classical"}
        "classical" is lme4's model: flat population effects, one unstructured covariance for each factor and
        one noise, by REML for the Gaussian family and by maximum likelihood otherwise.
    share_mean : bool or "auto"
        False centres the prior of the slopes on zero. Otherwise their mean is learned.
    standardize : bool or "auto"
        Whether slopes are expected to be alike per standard deviation of their feature, or per unit. "auto"
        lets the evidence choose.
    tol : float
        How close the prior's variances come to their best values, in standard errors.
    max_iter : int
        The limit of each Newton solve.
    """

    varying: Any = "auto"
    prior: str = "learned"
    tol: float = 0.01
    max_iter: int = 500

    _name = "Hierarchical"
    _needs_common_unit = False

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("prior", self.prior, "learned", "classical")
        check_number("tol", self.tol)
        check_count("max_iter", self.max_iter)
        if not is_auto(self.varying) and (
            isinstance(self.varying, str) or not isinstance(self.varying, Iterable)
        ):
            raise ValueError(
                "varying must be 'auto', or a list of the columns whose effect varies by task ([] for "
                f"intercepts only), not {self.varying!r}."
            )

    def _fit_data(self, data: Dataset, validation: Validation, schema: Schema) -> Model:
        return self._learn(data, schema).model(data, schema)

    def _options(self, data: Dataset, schema: Schema) -> Options:
        options = Options(
            fit_intercept=bool(self.fit_intercept),
            share_mean=bool(self.share_mean),
            standardize=None if is_auto(self.standardize) else bool(self.standardize),
            varying=None if is_auto(self.varying) else schema.coef_positions(self.varying, "varying"),
            is_classical=self.prior == "classical",
            weight_kind=getattr(self, "weight_kind", "frequency"),
        )
        _check_weights(data, options.weight_kind)
        return options

    def _learn(
        self, data: Dataset, schema: Schema, on_solve: Callable[[], object] | None = None
    ) -> Hierarchy:
        options = self._options(data, schema)
        with ProgressBar(desc=type(self).__name__, unit=" solves", disable=not self.verbose) as progress:
            hierarchy = Hierarchy.learn(
                data, schema, options, SolveLimits(self.tol, self.max_iter, on_solve or progress.update)
            )
        # Folds and resamples give no intervals.
        if schema.time_column is not None and isinstance(data, RowData) and data.is_whole:
            return replace(hierarchy, widening=widening(data, schema, options))
        return hierarchy

    def _add_tasks(self, model: Model, data: RowData, ids: np.ndarray) -> Model:
        if not isinstance(model.task_term, MixedTasks):
            return version1.with_new_tasks(model, data)
        return with_new_rows(model, data, len(model.task_rows), keeps_old=True)

    def _update(self, model: Model, data: RowData, ids: np.ndarray) -> Model:
        return with_new_rows(model, data, 0, keeps_old=False)

    def _describe_fit(self) -> list[str]:
        if not isinstance(self._model.task_term, MixedTasks):
            return super()._describe_fit()
        # The objective is no likelihood, and would only be mistaken for one.
        converged = all(solution.converged for solution in self._model.solutions)
        return [] if converged else [f"NOT CONVERGED after {self.n_iter_} iteration(s)"]


def _check_weights(data: Dataset, kind: str) -> None:
    if kind == "frequency":
        total = data.task_rows.sum()
        if total < _LIGHT * (len(data.rows) if isinstance(data, RowData) else data.n_tasks):
            warnings.warn(
                f"Sample weights are frequencies, and these add up to {total:.3g} rows, so the fit will be "
                "vague. If they are relative weights, set weight_kind='precision' or divide them by "
                "their mean.",
                stacklevel=5,
            )
    elif not isinstance(data, RowData):
        raise ValueError(
            f"weight_kind={kind!r} is not supported on a Dask DataFrame. Call compute() on it first."
        )
    elif not data.family.has_units:
        raise ValueError(
            f"weight_kind={kind!r} scales the noise, which family={data.family.name!r} does not have. "
            "For counts over different amounts of time or space, set exposure_column."
        )
    elif kind == "inverse_variance" and data.weight is None:
        raise ValueError(
            "weight_kind='inverse_variance' needs sample_weight: 1 over each row's known variance."
        )


@public
@dataclass(kw_only=True, repr=False, eq=False)
class HierarchicalRegressor(IntervalRegressor, Hierarchical):
    """A mixed model that finds its own structure, with intervals and nothing to tune.

    Each task's coefficients, and those of any further factor's levels, are drawn from a Gaussian prior that
    is learned by marginal likelihood. It starts as lme4's `(1 | task)`, and gains slopes, correlations,
    groups of tasks, per-task noise and outlier tasks where the evidence supports them.
    """


@public
class HierarchicalClassifier(IntervalClassifier, Hierarchical):
    """The logistic loss, by expectation propagation; otherwise as `HierarchicalRegressor`."""

"""What an estimator offers when it is a hierarchical model, or has one among its members."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from groupmtl._data import Dataset, RowData
from groupmtl._estimator import mixed_report, tables
from groupmtl._estimator.anatomy import describe_terms, with_anatomy
from groupmtl._estimator.base import Estimator
from groupmtl._estimator.new_tasks import with_more_rows
from groupmtl._fitted import Fitted, MixedTasks, Model, TaskCoefficients
from groupmtl._hierarchy.fitting import Options
from groupmtl._input import Schema
from groupmtl._input.raw import RawData
from groupmtl._nonlinear.extending import with_curves
from groupmtl._nonlinear.growing import grow_trees
from groupmtl._nonlinear.learners import import_lightgbm
from groupmtl._nonlinear.tree_rows import beside_trees, tree_margins
from groupmtl._selection.validation import Validation
from groupmtl._support.locks import lock_of
from groupmtl._support.parameters import check_choice
from groupmtl._support.typing import Floats


@dataclass(kw_only=True, repr=False, eq=False)
class MixedEstimator(Estimator):
    """An estimator with further factors, and with effects that have standard errors.

    Parameters
    ----------
    factors : list, mapping or None
        Further columns of ids, nested or crossed, each with a variance of its own. A list gives them
        intercepts. A mapping also gives each the columns whose effect varies by it, as in `{"school":
        ["year"]}`. A tuple of columns is their combination, for ids that restart within a parent.
    nonlinear : {None, "curves", "trees"}
        "curves" adds smooth curves of numeric columns, and interactions of two columns, where the evidence
        supports them. "trees" adds trees as well, where they validate, and needs LightGBM. `coef_` and the
        tables stay the linear part, so predictions no longer follow from `coef_` alone.
    time_column : str, int or None
        The name or position of the column of X that puts each task's rows in time: numbers, dates or
        durations. Levels may then drift, trends level off past the data, intervals widen with the horizon,
        and AutoMTL's folds validate forward. The column is a feature too, in which dates count as days.
        Predictions no longer follow from `coef_` alone.
    """

    factors: Any = None
    nonlinear: str | None = None
    time_column: str | int | None = None

    _usual_missing = "indicate"
    _usually_scales_targets = True
    _learns_theta = True

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("nonlinear", self.nonlinear, None, "curves", "trees")
        if self.nonlinear == "trees":
            import_lightgbm()

    @abstractmethod
    def _options(self, data: Dataset, schema: Schema) -> Options:
        """Those of the hierarchical model."""

    def _fit_rows(
        self, schema: Schema, validation: Validation, training: RawData, held_out: RawData | None
    ) -> tuple[Schema, Model]:
        schema, model = self._fit_terms(schema, validation, training, held_out)
        return schema, with_anatomy(model, validation.data, schema)

    def _fit_terms(
        self, schema: Schema, validation: Validation, training: RawData, held_out: RawData | None
    ) -> tuple[Schema, Model]:
        if self.nonlinear is None:
            return super()._fit_rows(schema, validation, training, held_out)
        if not isinstance(data := validation.data, RowData):
            raise ValueError(
                f"nonlinear={self.nonlinear!r} is not supported on a Dask DataFrame. "
                "Call compute() on it first."
            )
        options, plain = self._options(data, schema), (data, schema)
        validation.data, schema = curved = with_curves(*plain, options)
        self._prepare(schema, validation, training, held_out)
        rng = check_random_state(self.random_state)
        if self.nonlinear == "curves" or not (grown := grow_trees(plain, curved, options, rng)):
            return schema, self._fit_data(validation.data, validation, schema)
        trees, margins = grown
        validation.data = beside_trees(validation.data, trees, margins)
        if isinstance(test := validation.held_out, RowData):
            validation.held_out = beside_trees(test, trees, tree_margins(trees, test))
        model = self._fit_data(validation.data, validation, schema)
        return schema, replace(model, terms=(*model.terms, trees))

    def _hierarchical(self, purpose: str) -> Fitted:
        """The hierarchical model, for the method or attribute of that name."""
        fitted = self._require_fitted()
        if not isinstance(fitted.model.task_term, MixedTasks):
            raise tables.Unavailable(
                f"{purpose} needs more than a file in format 1 holds, and this model was loaded from one. "
                "Fit it again."
            )
        return fitted

    def _posterior(self, purpose: str) -> TaskCoefficients:
        """The tasks' term, if it knows its doubt. A regressor from a file in format 1 does."""
        term = self._model.task_term
        if not term.has_posterior:
            self._hierarchical(purpose)  # which says what is lacking
        return term

    def _describe_results(self) -> list[str]:
        terms = describe_terms(self._require_fitted())
        try:
            member = self._hierarchical("A table of effects")
        except tables.Unavailable as lack:
            return [
                *mixed_report.without_tables(self._model, self.tasks_, str(lack)),
                *super()._describe_results(),
                *terms,
            ]
        if member.model is self._model:
            return [*mixed_report.results(member), *terms]
        return mixed_report.results_of_blend([*super()._describe_results(), *terms], member)

    def _describe_tasks(self, columns: dict[str, Any]) -> list[str]:
        model = self._model
        if model.members or model.family.n_problems > 1 or not isinstance(model.task_term, MixedTasks):
            return super()._describe_tasks(columns)
        return mixed_report.task_deviations(self._require_fitted(), columns)

    def update(self, X: Any, y: Any, sample_weight: Any = None, *, task: Any = None) -> Self:
        """Take in further rows, of known and new tasks and levels, without the old rows.

        The population and every task move to their new posterior. The variances, the groups and the family's
        shape stay as `fit` learned them. New tasks are appended to `tasks_`. Threads take turns, and a call
        that fails changes nothing.
        """
        with lock_of(self):
            self._hierarchical("update()")
            self._fitted = with_more_rows(self, RawData(X, y, task, sample_weight))
        return self

    @abstractmethod
    def _update(self, model: Model, data: RowData, ids: np.ndarray) -> Model:
        """The data's tasks are the model's and then the new ones, which have these ids."""

    def population_table(self, level: float = 0.95) -> dict[str, np.ndarray]:
        """The population's effects, in your units; `pandas.DataFrame` takes the table as it is.

        The keys are "class" where there are more than two, "feature" (first of all "(intercept)"), "coef",
        "se", and the bounds "lower" and "upper" of an interval at `level`, with Satterthwaite's degrees of
        freedom. A categorical column is given as differences from its first level. An effect that the data
        cannot identify is NaN, with a warning.
        """
        return tables.population_table(self._hierarchical("population_table()"), level)

    def contrast(self, weights: Any, level: float = 0.95) -> dict[str, Any]:
        """A weighted sum of the population's effects, such as `{"arm=c": 1, "arm=b": -1}`.

        `weights` maps names in `coef_names_`, or "(intercept)", to numbers. The result has the numbers
        "coef", "se", "lower" and "upper", as in `population_table`; with more than two classes, each is an
        array over them. A sum that the data cannot identify, such as one level alone, raises a ValueError.
        """
        return tables.contrast(self._hierarchical("contrast()"), weights, level)

    def variance_table(self) -> dict[str, np.ndarray]:
        """How much each effect varies between the levels of each factor, in your units and at your origin.

        The keys are "class" where there are more than two, "factor", "feature", "sd", "correlation" with that
        factor's intercept, and "share" of the variance that factors and noise add over the training rows. The
        last row, where the family has a noise, is the factor "(noise)".
        """
        return tables.variance_table(self._hierarchical("variance_table()"))

    def factor_table(self, name: Any = None) -> dict[str, np.ndarray]:
        """How far each level of one factor, by default the tasks, lies from the population.

        The keys are "class" where there are more than two, "level", "feature" (each effect that varies by the
        factor), "deviation" in your units and at your origin, its standard error "se", and the level's number
        of "rows".
        """
        return tables.factor_table(self._hierarchical("factor_table()"), name)

    @property
    def coef_se_(self) -> Floats:
        """ndarray of the shape of `coef_`: The posterior standard deviation of each of its entries."""
        errors = self._schema.in_user_units(self._posterior("coef_se_").errors(), are_spreads=True)[..., :-1]
        return errors[0] if len(errors) == 1 else errors.swapaxes(0, 1)

    @property
    def log_evidence_(self) -> float:
        """float: The log marginal likelihood of the training rows, by which fits on the same rows can be
        compared. Under `prior="classical"` it is lme4's `logLik`. Rows that come later add their likelihood
        at the variances of `fit`."""
        return tables.log_evidence(self._hierarchical("log_evidence_"))

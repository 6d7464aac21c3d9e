"""What every estimator shares: the parameters, and the way from user input to a fitted model."""

import copy
import numbers
import os
import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from groupmtl._data import Dataset, RowData
from groupmtl._estimator import groups, report
from groupmtl._estimator.attributes import FittedAttributes
from groupmtl._estimator.lazy import distributed, is_lazy, jobs_for
from groupmtl._estimator.new_tasks import with_new_tasks
from groupmtl._estimator.registry import PUBLIC_CLASSES
from groupmtl._families import Family
from groupmtl._fitted import Fitted, Model
from groupmtl._groups.structure import ModelStructure
from groupmtl._hierarchy.added_tasks import fit_like_the_others
from groupmtl._input import Observations, Roles, Schema, listing, read_training
from groupmtl._input.raw import RawData
from groupmtl._input.units import TargetMoments, TargetUnits, check_common_unit
from groupmtl._selection.scoring import make_score
from groupmtl._selection.validation import Validation
from groupmtl._storage import write_estimator
from groupmtl._support.capabilities import CAPABILITIES, check_capability
from groupmtl._support.locks import lock_of
from groupmtl._support.parameters import check_choice, is_auto
from groupmtl._support.threads import kernel_threads
from groupmtl._support.typing import Floats, Ints


# The fields of these dataclasses become the keyword-only parameters that scikit-learn inspects, so a model
# declares only its own.
@dataclass(kw_only=True, repr=False, eq=False)
class Estimator(FittedAttributes, BaseEstimator, metaclass=ABCMeta):
    """A model gives `_fit_data`, and `Regressor` or `Classifier` the family and the predictions.

    Parameters
    ----------
    task_column : str, int or None
        The name or position of the column of X that holds each row's task. Without it, tasks come from
        `task=` or from the columns of a two-dimensional y.
    fit_intercept : bool
        Centre the features on their pooled mean, and fit an intercept for each task.
    share_mean : bool or "auto"
        Write the coefficients as a common vector plus each task's deviation, on which the penalty acts.
        "auto" is searched, and without a search it equals `fit_intercept`.
    standardize : bool or "auto"
        Scale the features by their pooled spread inside the fit; `coef_` stays in your units. It helps mixed
        units and hurts principal components. "auto" is searched, and without a search it equals
        `fit_intercept`.
    unknown_task : {"warn", "error", "ignore"}
        What happens when a row belongs to a task that `fit` did not see. Unless that is an error, it is
        predicted from the population of tasks.
    missing : {"auto", "indicate", "error"}
        What happens to holes in `X`. "indicate" fills a missing number with its column's mean and adds the
        coefficient "column is missing", and makes a missing label a level. "error" refuses them. "auto" is
        "indicate" for Hierarchical and AutoMTL, and "error" for the others.
    random_state : int, RandomState or None
        Seeds the folds and resamples. The same seed gives the same model at any `n_jobs`, to rounding.
    n_jobs : int or None
        None lets the kernels use the cores that OpenMP may. A number also spreads a search's folds with
        joblib, and -1 means all cores.
    verbose : int
        Anything but 0 shows a progress bar.
    """

    task_column: str | int | None = None
    fit_intercept: bool = True
    share_mean: bool | str = "auto"
    standardize: bool | str = "auto"
    unknown_task: str = "warn"
    missing: str = "auto"
    random_state: Any = None
    n_jobs: int | None = None
    verbose: int = 0

    # The model's row in the table of capabilities.
    _name: ClassVar[str]
    # Whether a task with much larger targets would swamp the others.
    _needs_common_unit: ClassVar[bool] = True
    # What missing="auto" and scale_targets="auto" stand for.
    _usual_missing: ClassVar[str] = "error"
    _usually_scales_targets: ClassVar[bool] = False
    # Whether a θ in the solution was learned from the data, rather than given by the user.
    _learns_theta: ClassVar[bool] = False
    # Stands in for task= while a scorer, which cannot pass it, calls `predict`.
    _default_task = None

    @abstractmethod
    def _fit_data(self, data: Dataset, validation: Validation, schema: Schema) -> Model:
        """Fits, without changing `self`."""

    @abstractmethod
    def _family(self, schema: Schema) -> Family:
        """The one that a fit starts from."""

    def _check_params(self) -> None:
        check_choice("fit_intercept", self.fit_intercept, True, False)
        check_choice("share_mean", self.share_mean, "auto", True, False)
        check_choice("standardize", self.standardize, "auto", True, False)
        check_choice("unknown_task", self.unknown_task, "warn", "error", "ignore")
        check_choice("missing", self.missing, "auto", "indicate", "error")
        if self.n_jobs is not None and (not isinstance(self.n_jobs, numbers.Integral) or self.n_jobs == 0):
            raise ValueError(f"n_jobs must be None or an integer other than 0, not {self.n_jobs!r}.")

    @property
    def _takes_holes(self) -> bool:
        return (self._usual_missing if is_auto(self.missing) else self.missing) == "indicate"

    @property
    def _knows_noise(self) -> bool:
        return getattr(self, "weight_kind", None) == "inverse_variance"

    def _scales_targets(self, schema: Schema) -> bool:
        if not (schema.wide and self._family(schema).has_units):
            return False
        wish = getattr(self, "scale_targets", False)
        return self._usually_scales_targets and len(schema.tasks) > 1 if is_auto(wish) else bool(wish)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        task: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        task_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit one linear model per task.

        A row's task comes from `task_column`, from `task`, or from the columns of a two-dimensional `y`,
        in which NaN marks a missing target. Sample weights are frequencies, unless `weight_kind` says
        otherwise. With `X_val` and `y_val`, a search compares its candidates on them in place of `cv`, and
        the model is fitted on `X` alone.
        """
        self._check_params()
        if (X_val is None) != (y_val is None) or (
            X_val is None and not (task_val is sample_weight_val is None)
        ):
            raise ValueError("A validation set needs both X_val and y_val.")
        training = RawData(X, y, task, sample_weight)
        held_out = None if X_val is None else RawData(X_val, y_val, task_val, sample_weight_val)
        with kernel_threads(self.n_jobs):
            schema, validation = self._read_training(training, held_out)
            return self._finish(*self._fit_rows(schema, validation, training, held_out))

    def _fit_rows(
        self, schema: Schema, validation: Validation, training: RawData, held_out: RawData | None
    ) -> tuple[Schema, Model]:
        self._prepare(schema, validation, training, held_out)
        with jobs_for(validation.data, validation.held_out):
            return schema, self._fit_data(validation.data, validation, schema)

    def _prepare(
        self, schema: Schema, validation: Validation, training: RawData, held_out: RawData | None
    ) -> None:
        if held_out is not None:
            validation.held_out, unseen = self._read_held_out(schema, held_out, validation.data)
            self._report_unknown_tasks(unseen)
        validation.score = make_score(self, schema, validation.data.family, held_out or training)

    def _read_training(self, given: RawData, held_out: RawData | None) -> tuple[Schema, Validation]:
        cv = 5 if (chosen := getattr(self, "cv", None)) is None else chosen
        if is_lazy(given.X):
            schema, blocks = distributed().read_training(self, given, held_out, self._takes_holes)
            return schema, Validation(blocks, cv, self.random_state)
        X, y, task, weight = given
        name = type(self).__name__
        schema, observed = read_training(
            X,
            y,
            weight,
            task,
            roles=Roles.of(self),
            takes_holes=self._takes_holes,
            classify=isinstance(self, ClassifierMixin),  # is_classifier builds all the tags
            name=name,
        )
        features, codes = observed.features, observed.task
        check_capability(self._name, len(schema.tasks), features.shape[1], sparse.issparse(features))
        if not (features.shape[1] or self.fit_intercept):
            raise ValueError("X has no feature and fit_intercept=False, which leaves nothing to fit.")
        family = self._family(schema)
        if self._scales_targets(schema):
            moments = TargetMoments.of(observed, len(schema.tasks), robust=not family.is_convex)
            units = TargetUnits.learn(moments, self.fit_intercept, self._knows_noise)
            schema = replace(schema, target_units=units)
        elif schema.wide and family.has_units and self._needs_common_unit:
            check_common_unit(schema.tasks, observed)
        validation = Validation(self._dataset(schema, observed), cv, self.random_state)
        validation.reports_unseen = self.unknown_task != "ignore"
        validation.split_arguments = lambda: (X, y, None if schema.wide else schema.tasks[codes])
        return schema, validation

    def _read_held_out(self, schema: Schema, given: RawData, training: Dataset) -> tuple[Dataset, np.ndarray]:
        """The validation set, and its ids that the training data lacks."""
        if is_lazy(given.X):
            return distributed().read_held_out(self, schema, given, training)
        observed = schema.read(given.X, given.y, given.sample_weight, given.task, name=type(self).__name__)
        self._report_unknown_levels(schema, observed)
        return self._dataset(schema, observed), observed.unseen

    def _dataset(self, schema: Schema, observed: Observations) -> RowData:
        """Unseen tasks become one more, which the population model scores."""
        n_tasks = len(schema.tasks) + (len(observed.unseen) > 0)
        if schema.target_units is not None:
            observed = schema.target_units.standardised(observed, self._knows_noise)
        return RowData.read(observed, n_tasks, self._family(schema), centered=self.fit_intercept)

    def _finish(self, schema: Schema, model: Model) -> Self:
        if not np.isfinite(model.coefficients).all():
            raise ValueError("The coefficients overflowed. Rescale the features or the target.")
        if not all(solution.converged for solution in model.solutions):
            scaling = "" if model.setting.standardize else ", or set standardize=True"
            message = f"{type(self).__name__} did not converge. Raise max_iter or tol{scaling}."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        with lock_of(self):
            self._fitted = Fitted(schema, model)
        return self

    def _restore(self, fitted: Fitted) -> Self:
        """Takes what `load` has read."""
        family, classes = fitted.model.family, fitted.schema.classes
        if not is_classifier(self) == family.has_labels == (classes is not None) or (
            family.has_labels and family != self._family(fitted.schema)
        ):
            raise ValueError("its family does not match its estimator and classes")
        self._fitted = fitted
        return self

    def _read(self, X: Any, task: Any, y: Any = None, weight: Any = None) -> tuple[Fitted, Observations]:
        """The rows, with the model that numbered their tasks: another thread may add tasks meanwhile."""
        fitted, task = self._require_fitted(), self._default_task if task is None else task
        observed = fitted.schema.read(X, y, weight, task, name=type(self).__name__, scoring=y is not None)
        self._report_unknown_tasks(observed.unseen)
        self._report_unknown_levels(fitted.schema, observed)
        return fitted, observed

    def _report_unknown_tasks(self, unseen: np.ndarray) -> None:
        if not len(unseen) or self.unknown_task == "ignore":
            return
        found = f"Task {listing(unseen)} was not seen in fit"
        splitter = "TaskKFold, with the ids as groups"
        if self.task_column is not None:
            splitter = f"TaskKFold(task_column={self.task_column!r})"
        mend = f"To keep every task in every training fold, split with {splitter}; add_tasks fits new tasks."
        if self.unknown_task == "error":
            raise ValueError(f"{found}, and unknown_task='error'. {mend}")
        warnings.warn(f"{found}, so it gets the population model. {mend}", stacklevel=4)

    def _report_unknown_levels(self, schema: Schema, observed: Observations) -> None:
        for found in schema.describe_unseen_levels(observed):
            if self.unknown_task == "error":
                raise ValueError(f"{found} was not seen in fit, and unknown_task='error'.")
            if self.unknown_task == "warn":
                warnings.warn(f"{found} was not seen in fit, so it is taken as a typical one.", stacklevel=4)

    def add_tasks(self, X: Any, y: Any, sample_weight: Any = None, *, task: Any = None) -> Self:
        """Fit new tasks under the learned structure, and append them to `tasks_`.

        Old tasks and the population model stay exactly as they are, and the old data are not needed. Tasks
        are named as in `fit`. An id that the model already has is an error. Threads take turns.
        """
        with lock_of(self):
            self._fitted = with_new_tasks(self, RawData(X, y, task, sample_weight))
        return self

    def _add_tasks(self, model: Model, data: RowData, ids: np.ndarray) -> Model:
        given, is_centred = self._given_groups(model, ids), self._schema.target_units is not None
        return model.with_tasks(data.task_rows, fit_like_the_others(model, data, given, is_centred))

    def _given_groups(self, model: Model, ids: np.ndarray) -> Ints:
        """The column of theta that the user has named for each new task, or -1."""
        return np.full(len(ids), -1)

    def task_groups(self, n_groups: int | None = None) -> Ints:
        """Each task's group, numbered from 0 in the order of `tasks_`.

        Groups may differ by the subspace that their coefficients span, or by their centre. With
        `n_groups=None` the number is found, and it is 1 where the tasks look like one cloud. A number is
        obeyed whether or not the data support it, except that identical tasks are never parted.
        """
        return groups.task_groups(self._structure, len(self.tasks_), n_groups)

    def task_affinity(self) -> Floats:
        """How alike every two tasks are: symmetric, (n_tasks, n_tasks), in [0, 1]. Up to 10,000 tasks."""
        return groups.task_affinity(self._structure, len(self.tasks_))

    def group_stability(self, X: Any, y: Any, *, task: Any = None, sample_weight: Any = None) -> Floats:
        """Per task, the share of 20 bootstrap refits in which it stays in its group.

        Pass the training data. Rows are resampled within each task, and the refits keep `best_params_`.
        """
        return groups.group_stability(self._snapshot(), RawData(X, y, task, sample_weight))

    def _structure_of(self, model: Model) -> ModelStructure:
        return ModelStructure(model, self._learns_theta)

    @property
    def _structure(self) -> ModelStructure:
        return self._structure_of(self._model)

    def _for_resamples(self, data: Dataset) -> tuple["Estimator", Dataset]:
        """The unfitted estimator that `group_stability` refits, and the data as that takes them."""
        return clone(self).set_params(**self.best_params_), data

    def coef_table(self) -> dict[str, np.ndarray]:
        """One row per task and coefficient, in the user's units; `pandas.DataFrame` takes it as it is.

        The keys are "task", "class" where there are more than two, "feature" (last of all "(intercept)"),
        "coef", "population" (the same coefficient of an unseen task) and, where the model has standard
        errors, "se".
        """
        return report.coef_table(self._snapshot())

    def summary(self) -> str:
        """The data, the choices made, the effects and how they vary over tasks. Long lists are cut."""
        return report.summary(self._snapshot())

    @property
    def _selected_features(self) -> np.ndarray | None:
        """A mask (n_problems, n_coefs), from a model that selects. Reports show these first."""
        return None

    def _describe_fit(self) -> list[str]:
        """The lines of `summary` that are particular to the model."""
        return report.describe_solver(self)

    def _describe_results(self) -> list[str]:
        """The tables of `summary`."""
        return report.describe_coefficients(self)

    def _describe_tasks(self, columns: dict[str, Any]) -> list[str]:
        """The last table of `summary`, which begins with these columns."""
        return report.describe_tasks(self, columns)

    @property
    def _repr_html_(self) -> Callable[[], str]:
        """A notebook shows a fitted estimator's summary, where scikit-learn would draw its parameters."""
        diagram = super()._repr_html_  # absent under set_config(display="text"), and then so is this
        return partial(report.as_html, self) if self.__sklearn_is_fitted__() else diagram

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        page = {"text/html": self._repr_html_()} if hasattr(self, "_repr_html_") else {}
        return {"text/plain": repr(self)} | page

    def _snapshot(self) -> Self:
        """A copy that no other thread's `add_tasks` changes."""
        return copy.copy(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, for `groupmtl.load`. A failure leaves an earlier file whole.

        A parameter that is code, such as a scoring function, is left at its default with a warning. Only
        fitting again would use it.
        """
        write_estimator(path, self, self._require_fitted(), PUBLIC_CLASSES)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = CAPABILITIES[self._name].sparse
        tags.input_tags.allow_nan = self._takes_holes
        tags.target_tags.multi_output = True
        return tags

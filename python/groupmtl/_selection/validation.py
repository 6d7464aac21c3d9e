"""How candidates are compared: on which rows, and by which score."""

import numbers
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state

from groupmtl._data import Dataset, Fold, RowData
from groupmtl._families import Family
from groupmtl._selection.blending import forecast_errors
from groupmtl._support.parameters import check_count
from groupmtl._support.typing import Floats, Ints

# A fold's test data and coefficients, to a score for which higher is better.
Score = Callable[[Dataset, Floats], float]


def negative_loss(test: Dataset, coefficients: Floats) -> float:
    """Minus the mean squared error, deviance or log loss. It needs no rows, and is steadier than accuracy."""
    return -float(test.task_losses(coefficients).sum() / test.task_rows.sum())


def _ignores_groups(splitter: Any) -> bool:
    """scikit-learn's splitters warn about groups that they do not use."""
    if not type(splitter).__module__.startswith("sklearn."):
        return False
    return not splitter.get_metadata_routing().consumes("split", ["groups"])


@dataclass
class Validation:
    """Folds are made on first use, so a fit that searches nothing pays nothing."""

    data: Dataset
    cv: Any = 5
    random_state: Any = None
    held_out: Dataset | None = None  # the user's validation set
    score: Score = negative_loss
    split_arguments: Callable[[], tuple[Any, Any, Any]] | None = None  # X, y and groups for a splitter
    reports_unseen: bool = True
    has_shape: bool = False  # whether `score_at` has been called
    needs_rows: bool = False  # Gram blocks forget how many rows made up a weight
    enough_rows: float = np.inf  # of validation, for a frugal search as described in search.py
    on_fits: Callable[[int], object] = lambda count: None  # told of a search's progress

    @property
    def is_frugal(self) -> bool:
        return self.enough_rows < np.inf

    @cached_property
    def folds(self) -> list[Fold]:
        """Empty only where there is a single row."""
        if self.held_out is not None:
            return [Fold(self.data, self.held_out)]
        if isinstance(self.cv, numbers.Integral):
            check_count("cv", self.cv, 2)
            rng = check_random_state(self.random_state)
            if (self.needs_rows or self.score is not negative_loss) and isinstance(self.data, RowData):
                return self.data.row_folds(int(self.cv), rng)
            return self.data.folds(int(self.cv), rng)
        assert self.split_arguments is not None
        splitter, (X, y, groups) = check_cv(self.cv), self.split_arguments()
        splits = splitter.split(X, y, None if _ignores_groups(splitter) else groups)
        folds = [Fold(self._take(train), self._take(test)) for train, test in splits]
        folds = [fold for fold in folds if fold.train.task_rows.any() and fold.test.task_rows.any()]
        if not folds:
            raise ValueError(
                "cv gave no split with both training and test rows. A generator serves only once."
            )
        unseen = np.mean([np.average(train.task_rows == 0, weights=test.task_rows) for train, test in folds])
        if self.reports_unseen and unseen > 0.5:
            warnings.warn(
                f"{unseen:.0%} of cv's validation rows belong to tasks that their training fold lacks, so "
                "the search tunes the population model. To split within tasks, give cv a number or a "
                "TaskKFold; if this is meant, set unknown_task='ignore'.",
                stacklevel=2,
            )
        return folds

    def score_at(self, family: Family) -> None:
        """From now on, every fold's test rows have this one shape."""
        self.folds = [Fold(train, test.with_family(family)) for train, test in self.folds]
        self.has_shape = True

    def score_at_errors(self, forecasts: list[Floats]) -> None:
        """At the shape of the errors that these forecasts make on each fold's test rows. That of the training
        errors would be too narrow."""
        columns = [forecast_errors(test, each) for (_, test), each in zip(self.folds, forecasts, strict=True)]
        self.score_at(self.data.family.fitted_to(*np.hstack(columns)))

    def _take(self, rows: Ints) -> RowData:
        assert isinstance(self.data, RowData)
        n_rows = self.data.features.matrix.shape[0]
        try:
            return self.data.take_rows(np.arange(n_rows)[np.asarray(rows) if len(rows) else []])
        except IndexError as error:
            raise ValueError(f"cv gave indices that do not fit the {n_rows} rows of X: {error}") from None

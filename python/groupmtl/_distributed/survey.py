"""The first pass over a Dask DataFrame: what must be known of the whole before any row can be encoded."""

from dataclasses import dataclass, replace

import numpy as np

from groupmtl._data import RowData
from groupmtl._distributed.partitions import blank_row, read_partition, summarize
from groupmtl._families import Gaussian
from groupmtl._input import Schema, read_training
from groupmtl._input.columns import Coded, factorize
from groupmtl._input.features import _MAX_LEVELS, _check_complete, _is_text, check_levels
from groupmtl._input.raw import RawData
from groupmtl._input.schema import _check_usable
from groupmtl._input.table import Table
from groupmtl._input.task_ids import join_ids, read_ids
from groupmtl._support.typing import Floats


@dataclass(frozen=True)
class _Tally:
    """Distinct values, sorted, with the number or the weight of the rows that hold each."""

    values: np.ndarray
    totals: np.ndarray

    def __add__(self, other: "_Tally") -> "_Tally":
        if np.array_equal(self.values, other.values):
            return _Tally(self.values, self.totals + other.totals)
        joined = factorize(join_ids(self.values, other.values))
        return _Tally(joined.values, np.bincount(joined.codes, np.append(self.totals, other.totals)))


@dataclass(frozen=True)
class _Text:
    levels: _Tally
    categorical: bool
    source: str

    def check(self) -> None:
        check_levels(self.levels.values, self.levels.totals.astype(np.int64), self.categorical, self.source)

    def bounded(self) -> "_Text":
        """An identifier is refused as soon as it shows, before its values pile up."""
        if len(self.levels.values) > _MAX_LEVELS:
            self.check()
        return self


@dataclass(frozen=True)
class _Census:
    tasks: _Tally  # by weight
    texts: dict[int, _Text]  # by position in X
    center: Floats  # near the means of the numeric columns and, last, the mean of the target

    def __add__(self, other: "_Census") -> "_Census":
        for at in self.texts.keys() ^ other.texts.keys():
            raise ValueError(
                f"Found text in some partitions of {(self.texts | other.texts)[at].source} and numbers in "
                "others. Convert the column to one type."
            )
        texts = {
            at: replace(text, levels=text.levels + other.texts[at].levels).bounded()
            for at, text in self.texts.items()
        }
        tasks = self.tasks + other.tasks
        # In this form a constant stays exactly itself.
        share = other.tasks.totals.sum() / (tasks.totals.sum() or 1.0)
        return _Census(tasks, texts, self.center + share * (other.center - self.center))


def _numeric_positions(schema: Schema) -> np.ndarray:
    numeric = set(range(schema.n_features_in)) - {schema.task_column, *schema.levels}
    return schema.coef_positions(numeric, "X")


def _take_census(outline: Schema, part: RawData, name: str) -> _Census:
    table, texts = Table(part.X), {}
    for at in range(table.shape[1]):
        if at != outline.task_column and _is_text(column := table.column(at)):
            coded, source = factorize(column), table.describe(at)
            _check_complete(coded, source)
            texts[at] = _Text(_Tally(coded.values, np.bincount(coded.codes)), coded.categorical, source)
    ids = read_ids(table, outline.task_column, part.task)
    schema = replace(
        outline,
        tasks=outline.tasks if ids is None else ids.values,
        levels={at: text.bounded().levels.values for at, text in texts.items()},
    )
    numeric, n_tasks = _numeric_positions(schema), len(schema.tasks)
    observed = read_partition(schema, part, name)
    if observed is None:
        return _Census(_Tally(schema.tasks, np.zeros(n_tasks)), texts, np.zeros(len(numeric) + 1))
    data = RowData.read(observed, n_tasks, Gaussian(), centered=True)
    center = np.append(data.origin[numeric], data.target_origin)
    return _Census(_Tally(schema.tasks, data.task_rows), texts, center)


def survey(given: RawData, task_column: str | int | None, name: str) -> tuple[Schema, Floats, float]:
    """The schema, and origins for the features and the target."""
    X, y, task, weight = blank_row(given)
    outline, _ = read_training(X, y, weight, task, task_column=task_column, classify=False, name=name)
    census = summarize(lambda part, _: _take_census(outline, part, name), _Census.__add__, given)
    if census is None:
        raise ValueError("X has 0 sample(s) in every partition, while a minimum of 1 is required.")
    for text in census.texts.values():
        text.check()
    tasks = census.tasks
    _check_usable(Coded(tasks.values, np.arange(len(tasks.values))), tasks.totals)
    levels = {at: text.levels.values for at, text in census.texts.items()}
    schema = replace(outline, tasks=tasks.values, levels=levels)
    origin = np.zeros(len(schema.coef_names))
    origin[_numeric_positions(schema)] = census.center[:-1]
    return schema, origin, float(census.center[-1])

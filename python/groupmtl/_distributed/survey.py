"""The first pass over a Dask DataFrame: what must be known of the whole before any row can be encoded."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from groupmtl._distributed.partitions import blank_row, read_partition, summarize
from groupmtl._input import Roles, Schema, read_training
from groupmtl._input.columns import Coded, factorize
from groupmtl._input.encoders import NUMBER, Numbers, warn_of_empty
from groupmtl._input.features import Encoding
from groupmtl._input.ids import join_ids, warn_of_look_alikes
from groupmtl._input.numeric import as_numbers, precision_of
from groupmtl._input.raw import RawData
from groupmtl._input.schema import check_usable
from groupmtl._input.table import Table
from groupmtl._input.targets import TargetTable
from groupmtl._input.task_ids import read_ids
from groupmtl._input.text import MAX_LEVELS, check_levels, is_text
from groupmtl._input.training import check_class_count
from groupmtl._input.units import TargetMoments
from groupmtl._support.typing import Floats


@dataclass(frozen=True)
class _Tally:
    """Distinct values, sorted, with the number or the weight of the rows that hold each."""

    values: np.ndarray
    totals: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    def __add__(self, other: "_Tally") -> "_Tally":
        if self.values.dtype == other.values.dtype and np.array_equal(self.values, other.values):
            return _Tally(self.values, self.totals + other.totals)
        joined = factorize(join_ids(self.values, other.values))
        return _Tally(joined.values, np.bincount(joined.codes, np.append(self.totals, other.totals)))


@dataclass(frozen=True)
class _Text:
    levels: _Tally
    categorical: bool
    has_holes: bool
    source: str

    def __add__(self, other: "_Text | _Mean") -> "_Text":
        has_holes = self.has_holes or other.has_holes
        if isinstance(other, _Text):
            return replace(self, levels=self.levels + other.levels, has_holes=has_holes).bounded()
        # A partition in which the column is all holes does not show its kind.
        if other.weight:
            raise ValueError(
                f"Found text in some partitions of {self.source} and numbers in others. Convert the column "
                "to one type."
            )
        return replace(self, has_holes=has_holes)

    def check(self) -> None:
        check_levels(self.levels.values, self.levels.totals.astype(np.int64), self.categorical, self.source)

    def bounded(self) -> "_Text":
        """An identifier is refused as soon as it shows, before its values pile up."""
        if len(self.levels.values) > MAX_LEVELS:
            self.check()
        return self


@dataclass(frozen=True)
class _Mean:
    value: float
    weight: float  # of the rows that have a number
    has_holes: bool
    precision: float

    @classmethod
    def of(cls, values: np.ndarray, weight: Floats | None) -> "_Mean":
        learned = Numbers.learn(values, weight)
        known = ~np.isnan(values) if learned.flagged else slice(None)
        total = float(len(values[known]) if weight is None else weight[known].sum())
        return cls(learned.fill or 0.0, total, learned.flagged, precision_of(values.dtype))

    def __add__(self, other: "_Text | _Mean") -> "_Text | _Mean":
        if isinstance(other, _Text):
            return other + self
        weight = self.weight + other.weight
        # In this form a constant stays exactly itself.
        value = self.value + other.weight / (weight or 1.0) * (other.value - self.value)
        return _Mean(value, weight, self.has_holes or other.has_holes, max(self.precision, other.precision))


@dataclass(frozen=True)
class _Census:
    tasks: _Tally  # by weight
    columns: dict[int, _Text | _Mean]  # by position in X, and the target under the key _TARGET
    targets: TargetMoments  # of each column of a two-dimensional y
    labels: _Tally  # a classifier's, by weight

    def __add__(self, other: "_Census") -> "_Census":
        columns = {at: each + other.columns[at] for at, each in self.columns.items()}
        ours, theirs = self.labels, other.labels
        labels = ours + theirs if len(ours) and len(theirs) else max(ours, theirs, key=len)
        return _Census(self.tasks + other.tasks, columns, self.targets + other.targets, labels)


_TARGET = -1


def _take_census(outline: Schema, part: RawData, classify: bool, name: str) -> _Census:
    table, texts, numbers = Table(part.X), {}, {}
    for at in outline.encoding.columns.tolist():
        column, source = table.column(at), table.describe(at)
        if is_text(column):
            coded = factorize(column)
            known = coded.codes[coded.codes >= 0]
            levels = _Tally(coded.values, np.bincount(known))
            texts[at] = _Text(levels, coded.categorical, len(known) < len(coded), source).bounded()
        else:
            numbers[at] = as_numbers(column, source)
    ids = read_ids(table, outline.task_column, part.task)
    tasks = outline.tasks if ids is None else ids.values
    # The targets and weights are read without the features, which cannot be encoded yet.
    labels = _Tally(np.empty(0), np.empty(0))
    classes = _classes(part, outline.wide) if classify else None
    bare = Schema(tasks if ids is None else np.arange(len(tasks)), classes, 0, None, outline.wide, None)
    no_features = np.empty((table.shape[0], 0))
    observed = read_partition(
        bare, part._replace(X=no_features, task=None if ids is None else ids.codes), name
    )
    by_column = TargetMoments(*np.zeros((4, len(tasks) * outline.wide)))
    if classes is not None:
        labels = _Tally(classes, np.zeros(len(classes)))
    if observed is None:
        row_weight: Floats | None = np.zeros(table.shape[0])
        totals, target = np.zeros(len(tasks)), _Mean.of(np.empty(0), None)
    else:
        assert observed.target is not None
        row_weight, target = observed.row_weights(), _Mean.of(observed.target, observed.weight)
        totals = np.bincount(observed.task, observed.weight, len(tasks)).astype(np.float64)
        if classes is not None:
            labels.totals[:] = np.bincount(observed.target.astype(np.intp), observed.weight, len(classes))
        elif outline.wide:
            by_column = TargetMoments.of(observed, len(tasks))
    means = {at: _Mean.of(values, row_weight) for at, values in numbers.items()}
    columns: dict[int, _Text | _Mean] = {**texts, **means}
    if outline.means is None and any(each.has_holes for each in columns.values()):
        # This refuses them now, and not a pass later.
        Encoding(outline.encoding.columns, {at: text.levels.values for at, text in texts.items()}).read(table)
    return _Census(_Tally(tasks, totals), columns | {_TARGET: target}, by_column, labels)


def _classes(part: RawData, wide: bool) -> np.ndarray:
    """Those of one partition."""
    if wide and part.y.isna().all(axis=None):
        return np.empty(0)
    return TargetTable.open(part.y, len(part.X)).read(classify=True, wide=wide).values.values


class Survey(NamedTuple):
    schema: Schema
    precision: Floats
    origin: Floats
    target_origin: float
    targets: TargetMoments


def survey(given: RawData, roles: Roles, takes_holes: bool, classify: bool, name: str) -> Survey:
    X, y, task, weight = blank_row(given)
    outline, _ = read_training(
        X, y, weight, task, roles=roles, takes_holes=takes_holes, classify=False, name=name
    )
    census = summarize(lambda part, _: _take_census(outline, part, classify, name), _Census.__add__, given)
    if census is None:
        raise ValueError("X has 0 sample(s) in every partition, while a minimum of 1 is required.")
    tasks, columns = census.tasks, sorted(census.columns.items())
    check_usable(Coded(tasks.values, np.arange(len(tasks.values))), tasks.totals)
    warn_of_look_alikes(tasks.values, "task ids")
    # The last entry of these, at _TARGET, is the target's.
    means = np.zeros(outline.n_features_in + 1)
    precision, levels = np.full(len(means), precision_of(means.dtype)), {}
    for at, column in columns:
        if not (len(column.levels.values) if isinstance(column, _Text) else column.weight):
            warn_of_empty(f"column {given.X.columns[at]!r} of X")
        if isinstance(column, _Text):
            column.check()
            levels[at] = column.levels.values
        else:
            means[at], precision[at] = column.value, column.precision
    schema = replace(outline, tasks=tasks.values, levels=levels)
    if classify:
        labels = census.labels
        warn_of_look_alikes(labels.values, "class labels")
        weight = None if labels.totals.all() else labels.totals
        check_class_count(Coded(labels.values, np.arange(len(labels))), weight, outline.wide)
        schema = replace(schema, classes=labels.values)
    if takes_holes:
        schema = replace(
            schema, means=means[:-1], flagged=tuple(at for at, each in columns if each.has_holes)
        )
    sources = schema.sources
    origin = np.where(sources.kind == NUMBER, means[sources.column], 0.0)
    return Survey(schema, precision[sources.column], origin, float(means[_TARGET]), census.targets)

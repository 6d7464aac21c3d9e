"""One summand of a fitted model's margin."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from groupmtl._input import Observations, Schema
from groupmtl._input.curves import feature_values
from groupmtl._support.typing import Floats, Ints

# Work on rows goes in blocks of about this many numbers: 2 MB, which stays in a processor's cache.
BLOCK_SIZE = 1 << 18


@dataclass(frozen=True)
class Cells:
    """The pairs of row and task at which a model is evaluated.

    They are the rows of long data, or the observed cells of a two-dimensional y. After a fit on such a y, and
    without one, they are *crossed*: every row under every task, of shape (n_rows, n_tasks).
    """

    observed: Observations
    schema: Schema
    terms: tuple["Term", ...] = ()  # the model's, for those that depend on the others
    window: slice | None = None  # a block of the rows; never with cells of y

    @property
    def crossed(self) -> bool:
        return self.schema.wide and self.observed.row is None

    def in_window(self, per_row: Any) -> Any:
        """This block's part of anything that `observed` holds for each row."""
        return per_row if self.window is None else per_row[self.window]

    @cached_property
    def features(self) -> Any:
        return self.in_window(self.observed.features)

    @cached_property
    def task(self) -> Ints:
        """It broadcasts to the cells' shape. Every unseen task has the number after the last known one."""
        n_tasks = len(self.schema.tasks)
        if self.crossed:
            return np.arange(n_tasks)[None]
        return np.minimum(self.in_window(self.observed.task), n_tasks)

    @cached_property
    def times(self) -> Floats:
        """They broadcast to the cells' shape."""
        assert self.schema.time_feature is not None
        return self.from_rows(feature_values(self.features, self.schema.time_feature)[None])[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.features.shape[0], self.task.size) if self.crossed else self.task.shape

    def from_rows(self, values: Floats) -> Floats:
        """Values of shape (n_problems, n_rows, ...) that no task changes, to broadcast over the cells."""
        if self.crossed:
            return values[:, :, None]
        return values if self.observed.row is None else values[:, self.observed.row]


class Doubt(NamedTuple):
    """A term's error is one of its `own` variance, plus `loading @ z` for each source of doubt.

    A source is a standard normal vector z that terms share by its name, such as the error of the population's
    coefficients. So the variance of a sum adds the loadings on each source before it squares them.
    """

    own: Floats  # (n_problems, *cells.shape)
    loadings: dict[str, Floats]  # each (n_problems, *cells.shape, length of z)


@dataclass(frozen=True)
class Term(ABC):
    """What a method returns must broadcast to (n_problems, *cells.shape), and be in the margin's units."""

    @abstractmethod
    def margins(self, cells: Cells) -> Floats: ...

    @abstractmethod
    def fits(self, schema: Schema) -> bool:
        """Whether its sizes are the schema's. `load` asks."""

    def centres(self, cells: Cells) -> Floats:
        """The posterior mean of the term, about which `doubt` lies. Under a curved link `margins` may
        differ."""
        return self.margins(cells)

    def unseen_variances(self, cells: Cells) -> Floats | None:
        """Where a cell's level was not seen in the fit, the variance over the levels that it could be, and
        elsewhere zero. A prediction averages over it. None stands for zeros."""
        return None

    def doubt(self, cells: Cells) -> Doubt | None:
        """The error of `margins`, that of an unseen level included. None where it is not known."""
        return None

    def doubt_in_noise(self, cells: Cells) -> Floats | float:
        """The variance of an error that the fit took for noise. An interval for the mean must add it."""
        return 0.0

    def inflation(self, cells: Cells) -> Floats | float:
        """A factor on the variance of all the terms' doubt."""
        return 1.0

    def numbers_per_row(self, cells: Cells) -> int:
        """How many numbers `doubt` holds at once for each row, which sets the size of its blocks."""
        return 1

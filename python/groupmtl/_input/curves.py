"""Further features that are functions of the given ones: splines of one column, and products of two."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline

from groupmtl._input.column_table import ColumnTable, OneHot
from groupmtl._support.typing import Floats, Ints


def feature_values(matrix: Any, feature: int) -> Floats:
    """One column of a feature matrix in any of its forms."""
    if sparse.issparse(matrix):
        return matrix[:, [feature]].toarray()[:, 0]
    if not isinstance(matrix, ColumnTable):
        return np.asarray(matrix[:, feature], dtype=np.float64)
    starts = np.cumsum([0, *matrix.widths])
    at = int(np.searchsorted(starts, feature, side="right")) - 1
    column = matrix.columns[at]
    return (column.codes == feature - starts[at] if isinstance(column, OneHot) else column).astype(np.float64)


@dataclass(frozen=True)
class Spline:
    """Some functions of one feature, as combinations of B-splines over its training range."""

    feature: int
    knots: Floats  # the two ends are repeated, once more than the degree
    coefficients: Floats  # (B-splines, functions)
    slopes: Floats  # (2, functions): of the straight lines that continue them, below and above the range
    reach: float = 0.0  # how far a trend in time goes on, as in _fitted/damping.py

    @property
    def degree(self) -> int:
        return len(self.knots) - len(self.coefficients) - 1

    @property
    def is_valid(self) -> bool:
        """`load` asks."""
        has_sizes = 0 < self.degree < len(self.coefficients) and len(self.slopes) == 2
        return (
            has_sizes
            and np.diff(self.knots).min() >= 0 < self.knots[-1 - self.degree] - self.knots[self.degree]
        )

    def within(self, x: Floats) -> Floats:
        """(rows, functions), constant past the range and its reach."""
        inside = np.clip(x, self.knots[0], self.knots[-1])
        values = BSpline(self.knots, self.coefficients, self.degree)(inside)
        if self.reach:
            values += self.beyond(inside + self.reach * np.tanh((x - inside) / self.reach))
        return values

    def beyond(self, x: Floats) -> Floats:
        """What the straight lines add to that."""
        return (
            np.column_stack([np.minimum(x - self.knots[0], 0), np.maximum(x - self.knots[-1], 0)])
            @ self.slopes
        )


@dataclass(frozen=True)
class Curves:
    """The splines' functions are numbered in one run. The arrays have an entry for each further feature."""

    splines: tuple[Spline, ...]
    first: Ints  # its function
    second: Ints  # the function by which that is multiplied, or -1
    origin: Floats  # which is subtracted
    block: Ints  # the curve or interaction that it is part of, which has one learned variance
    variances: Floats  # of its shared coefficient, as far as a first look at the rows has shown them
    varies: np.ndarray  # whether that look has found it to differ between tasks

    def __len__(self) -> int:
        return len(self.first)

    @property
    def is_valid(self) -> bool:
        """`load` asks."""
        functions = {*range(sum(each.coefficients.shape[1] for each in self.splines))}
        return (
            len(self) > 0
            and {*self.first, *self.second[self.second != -1]} <= functions
            and self.block.min() >= 0
        )

    @property
    def parents(self) -> Ints:
        """(2, further features): the given features that each comes from, with -1 for no second one."""
        features = [each.feature for each in self.splines for _ in each.coefficients.T]
        return np.array([*features, -1])[[self.first, self.second]]

    def sources(self, names: list[str], first_column: int) -> list[tuple[str, int, str]]:
        """As in the schema, from the given features' names."""
        numbers = 1 + np.arange(len(self)) - np.searchsorted(self.block, self.block)
        return [
            (
                f"{names[a]} (curve {k})" if b < 0 else f"{names[a]} × {names[b]} ({k})",
                first_column + block,
                "curve",
            )
            for a, b, block, k in zip(*self.parents, self.block, numbers, strict=True)
        ]

    def values(self, matrix: Any) -> Floats:
        """A product is constant past the range, where it would otherwise grow as a square."""
        pairs = [(each, feature_values(matrix, each.feature)) for each in self.splines]
        within = np.hstack([*(each.within(x) for each, x in pairs), np.ones((matrix.shape[0], 1))])
        values = within[:, self.first] * within[:, self.second] - self.origin
        alone = self.second < 0
        values[:, alone] += np.hstack([each.beyond(x) for each, x in pairs])[:, self.first[alone]]
        return values

    def appended(self, matrix: Any, precision: Floats) -> tuple[Any, Floats]:
        """The given features and then these, in the same form."""
        values = self.values(matrix)
        precision = np.append(precision, np.full(len(self), np.finfo(np.float64).eps))
        if sparse.issparse(matrix):
            return sparse.hstack([matrix, sparse.csr_array(values)], format="csr"), precision
        if isinstance(matrix, ColumnTable):
            return ColumnTable([*matrix.columns, *np.ascontiguousarray(values.T)]), precision
        return np.hstack([matrix, values]), precision

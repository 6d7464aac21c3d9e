"""What the columns are like, and from that the prior of the shared coefficients.

Effects that the rows can determine get a prior that is nearly flat, and the same in every basis of their
span. So no result depends on a column's origin or on a reference level, even beside a product of columns.
Only where columns are many for the rows, and for the levels of a long list of labels, is a variance learned.
"""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from groupmtl._hierarchy.rows import Rows
from groupmtl._input import Schema
from groupmtl._support.typing import Floats, Ints

# From this many columns on, shrinking them together saves enough degrees of freedom to be worth its bias.
# Fewer stay flat, as treatments with a handful of arms and covariates must.
MANY = 8
# Rows per column from which many columns stay flat all the same. An idle flat column adds 1 / rows to the
# squared error, so 50 risks 2%. Indicators and properties of tasks are usually the effects of interest, and
# get the usual rule of ten. Below four, any column is shrunk.
_ROWS_PER_COVARIATE, _ROWS_PER_CONTRAST, _FEWEST_ROWS = 50, 10, 4
# Up to this many covariates are read one by one, and shrinking would take 40% off a real effect among idle
# ones. So they need fewer rows each, which risks 7%.
_READ_COVARIATES, _ROWS_PER_READ_COVARIATE = 15, 15
# Of the target's variance: the prior variance of each orthonormal direction, four times what any can explain.
_WEAK_VARIANCE = 4.0
# On a link's scale, the prior sd of a level that is seen on a few rows only. It keeps separable rows finite.
_RARE_LEVEL_SD = 2.5
# Likewise of the intercept, for a class that never occurs; and of effects that are meant to be flat.
_INTERCEPT_SD, _FLAT_SD = 10.0, 100.0
# A direction with less of the largest one's variance is collinear: rounding to float32 leaves about 1e-14.
_COLLINEAR = 1e-12


class Ties(NamedTuple):
    """Columns and their learned variances. Variances of one kind are shrunk toward each other."""

    of_column: Ints  # an index into the other fields, or -1 for a column whose prior is fixed
    labels: Ints  # what each variance belongs to, by which another fit can start from it
    kinds: Ints
    anchors: Floats  # the expected log variances

    @classmethod
    def none(cls, n_columns: int) -> "Ties":
        return cls(np.full(n_columns, -1), np.empty(0, int), np.empty(0, int), np.empty(0))


@dataclass(frozen=True)
class SharedBasis:
    """The shared coefficients are `transform @ b`, and the entries of b are independent a priori."""

    transform: Floats
    precisions: Floats  # where they are fixed; zero is flat
    ties: Ties
    is_redundant: bool = False  # whether the prior alone tells some of them apart

    @property
    def is_shrunk(self) -> np.ndarray:
        """By shared coefficient, whether all of its prior is learned."""
        is_learned = self.ties.of_column >= 0
        learned, fixed = (np.abs(self.transform) @ each for each in (is_learned, ~is_learned))
        return (learned > 0) & (fixed == 0)


def text_levels(schema: Schema) -> Ints:
    """For each coefficient, the number of levels of its column, or 0 if it is no level."""
    sources = schema.sources
    is_level = sources.kind == "level"
    return is_level * np.bincount(sources.column, is_level).astype(int)[sources.column]


class Columns:
    """Positions are among the features, with the intercept last."""

    def __init__(self, rows: Rows, schema: Schema, multiplier: Floats, target_scale: float) -> None:
        self._rows, self._multiplier = rows, multiplier
        self._n_knots: int | None = None
        self.intercept = len(multiplier) - 1
        self.slopes = np.flatnonzero(multiplier[: schema.n_linear])
        # The curves' columns, with their expected standard deviations, and those that may vary by task.
        self._curves = self.varying_curves = schema.n_linear + np.flatnonzero(
            multiplier[schema.n_linear : -1]
        )
        self._curve_sizes, self._blocks = np.empty(0), schema.sources.column[self._curves]
        if schema.curves is not None:
            at = self._curves - schema.n_linear
            self._curve_sizes = np.sqrt(schema.curves.variances[at]) / (
                target_scale * multiplier[self._curves]
            )
            self.varying_curves = self._curves[schema.curves.varies[at]]
        n_levels, source = text_levels(schema), schema.sources.column
        self._is_first_level = (n_levels > 0) & np.append(True, source[1:] != source[:-1])[: len(source)]
        self._is_listed = n_levels >= MANY
        # The levels of a long list have one variance, that of the first.
        self._labels = np.where(self._is_listed, np.searchsorted(source, source), np.arange(len(source)))
        self.gram = (rows.features.T * rows.shares) @ rows.features

    @cached_property
    def varies_within_tasks(self) -> np.ndarray:
        within = self._rows.shares @ np.square(self._rows.within_tasks(self._rows.features[:, :-1]))
        return within > 100 * _COLLINEAR * np.diag(self.gram)[:-1]

    def without_first_levels(self, slopes: Ints) -> Ints:
        """As lme4 codes them. Without an intercept, the first text column keeps its own."""
        return slopes[np.isin(slopes, self._independent(slopes))]

    def ties(self, slopes: Ints, standardize: bool, total: float) -> Ties:
        """Slopes are expected to be alike per standard deviation of their feature, or else per unit. At the
        anchors, they add the variance `total` to the margin."""
        labels, of_column = np.unique(self._labels[slopes], return_inverse=True)
        expected = np.ones(len(labels))
        if not standardize and len(labels):
            multipliers = self._multiplier[slopes[np.unique(of_column, return_index=True)[1]]]
            expected = np.maximum(np.square(multipliers.min() / multipliers), 1e-10)
        return Ties(of_column, labels, np.zeros_like(labels), np.log(total * expected / expected.sum()))

    def count_variances(self, slopes: Ints) -> int:
        return len(np.unique(self._labels[slopes]))

    def summed_by_variance(self, slopes: Ints, values: Floats) -> Floats:
        """Each column of `values`, which go by slope, as the sum over the slopes that share its variance."""
        return values @ (self._labels[slopes] == self._labels[slopes, None])

    def sizes_differ(self) -> bool:
        """Whether slopes that are alike per unit could be told from ones alike per standard deviation."""
        multipliers = self._multiplier[self.slopes[~self._is_listed[self.slopes]]]
        return len(multipliers) >= MANY and multipliers.max() > 1.5 * multipliers.min()

    def flat_basis(self, slopes: Ints) -> SharedBasis:
        transform = np.hstack([self._orthonormal(slopes), self._intercept_column()])
        precision = 0.0 if self._rows.family.has_units else _FLAT_SD**-2
        precisions = np.append(np.ones(len(self._curves)), np.full(transform.shape[1], precision))
        basis = np.hstack([self._curve_columns(), transform])
        return self._with_path(SharedBasis(basis, precisions, Ties.none(len(precisions))))

    def learned_basis(self, slopes: Ints, standardize: bool, signal: float, most_rows: float) -> SharedBasis:
        """`signal` is the variance that the columns with a learned prior are expected to explain. The rows
        count as no more than `most_rows`."""
        is_flat = self._stay_flat(slopes, most_rows)
        flat, precisions = self._weakly_bound(self._orthonormal(slopes[is_flat]))
        # The others enter with what the flat ones leave of them, scaled to that.
        shrunk = slopes[~is_flat]
        rest = np.eye(len(self.gram))[:, shrunk] - flat @ (flat.T @ self.gram[:, shrunk])
        left = np.einsum("ij,ij->j", rest, self.gram @ rest)
        kept = left > 100 * _COLLINEAR * np.diag(self.gram)[shrunk]
        shrunk, listed = shrunk[kept], self._is_listed[shrunk[kept]]
        rest = rest[:, kept] / np.where(listed | (not standardize), 1.0, np.sqrt(left[kept]))
        ties = self.ties(shrunk, standardize, signal)
        intercept = self._intercept_column()
        fixed = np.append(
            precisions, [0.0 if self._rows.family.has_units else _INTERCEPT_SD**-2] * intercept.shape[1]
        )
        linear = SharedBasis(
            np.hstack([rest, flat, intercept]),
            np.append(np.zeros(len(shrunk)), fixed),
            ties._replace(
                of_column=np.append(ties.of_column, np.full(len(fixed), -1)),
                kinds=np.where(self._is_listed[ties.labels], 1 + ties.labels, 0),
            ),
            is_redundant=len(self._independent(slopes[is_flat])) + len(shrunk)
            > len(self._independent(slopes)),
        )
        return self._with_path(self._with_curves(linear) if len(self._curves) else linear)

    def widened(self, n_knots: int) -> Self:
        """For the wide features of drift/series.py."""
        wide = copy.copy(self)
        wide._n_knots = n_knots
        return wide

    def _with_path(self, basis: SharedBasis) -> SharedBasis:
        """A shared drift's coefficients are standard normal."""
        if (count := self._n_knots) is None:
            return basis
        return SharedBasis(
            linalg.block_diag(basis.transform, np.eye(count + 1, count)),
            np.append(basis.precisions, np.ones(count)),
            basis.ties._replace(of_column=np.append(basis.ties.of_column, np.full(count, -1))),
            basis.is_redundant or count > 0,
        )

    def _with_curves(self, linear: SharedBasis) -> SharedBasis:
        """Each curve or interaction has one variance, a multiple of the expected one, which sets its
        smoothness."""
        ties = linear.ties
        _, firsts, of_column = np.unique(self._blocks, return_index=True, return_inverse=True)
        return SharedBasis(
            np.hstack([self._curve_columns(), linear.transform]),
            np.append(np.zeros(len(of_column)), linear.precisions),
            Ties(
                np.append(len(ties.labels) + of_column, ties.of_column),
                np.append(ties.labels, self._curves[firsts]),
                np.append(ties.kinds, np.full(len(firsts), -1)),
                np.append(ties.anchors, np.zeros(len(firsts))),
            ),
            is_redundant=True,
        )

    def _curve_columns(self) -> Floats:
        return np.eye(len(self.gram))[:, self._curves] * self._curve_sizes

    def null_space(self) -> Floats:
        """Orthonormal rows that span the combinations of standard coefficients which change no margin. A
        curve's are told apart from the others by their prior."""
        gram = self.gram.copy()
        gram[self._curves] = gram[:, self._curves] = 0
        gram[self._curves, self._curves] = 1
        values, vectors = np.linalg.eigh(gram)
        return vectors[:, values <= _COLLINEAR * values[-1]].T

    def log_volume(self, slopes: Ints) -> float:
        """The log of the Jacobian from `flat_basis` to the coefficients of lme4's model matrix, at a target
        scale of 1. The restricted likelihood integrates over those."""
        kept = self._independent(slopes)
        return float(
            np.log(self._multiplier[kept]).sum() - np.linalg.slogdet(self.gram[np.ix_(kept, kept)])[1] / 2
        )

    def _independent(self, slopes: Ints) -> Ints:
        """Those that no earlier one spans, first levels being tried last."""
        order = slopes[np.argsort(self._is_first_level[slopes], kind="stable")]
        rest, kept = self.gram[np.ix_(order, order)], []
        for at, column in enumerate(order):
            if rest[at, at] > 100 * _COLLINEAR * self.gram[column, column]:
                kept.append(column)
                rest[at:, at:] -= np.outer(rest[at:, at], rest[at, at:] / rest[at, at])
        return np.array(kept, dtype=int)

    def _intercept_column(self) -> Floats:
        return np.eye(len(self.gram))[:, [self.intercept] * bool(self._multiplier[-1])]

    def _orthonormal(self, slopes: Ints) -> Floats:
        """Combinations of these columns that span them, are uncorrelated, and have a mean square of 1."""
        values, vectors = np.linalg.eigh(self.gram[np.ix_(slopes, slopes)])
        kept = values > _COLLINEAR * values.max(initial=0.0)
        transform = np.zeros((len(self.gram), np.count_nonzero(kept)))
        transform[slopes] = vectors[:, kept] / np.sqrt(values[kept])
        # Where tasks differ by far more than the noise, a mixture of columns that are determined well and
        # badly would lose the latter's digits. So the basis is triangular, with the tasks' properties first.
        order = self._independent(slopes)
        order = order[np.argsort(self.varies_within_tasks[order], kind="stable")]
        return transform @ np.linalg.qr(transform.T @ self.gram[:, order], mode="complete")[0]

    def _weakly_bound(self, basis: Floats) -> tuple[Floats, Floats]:
        """Another orthonormal basis of that span, and its prior precisions.

        With a unit, the prior is Zellner's. On a link's scale that would let a rare level run far out, so the
        rows are weighed by their leverage, as in Firth's correction: every level then weighs one.
        """
        if self._rows.family.has_units:
            return basis, np.full(basis.shape[1], 1 / _WEAK_VARIANCE)
        values, vectors = np.linalg.eigh(self._rows.leverage_gram(basis))
        return basis @ vectors, values / _RARE_LEVEL_SD**2

    def _stay_flat(self, slopes: Ints, most_rows: float) -> np.ndarray:
        rows, features = self._rows, self._rows.features[:, slopes]
        n_rows = rows.weight.sum()
        if not rows.family.has_units:  # rare events say less
            events = rows.n_events
            n_rows = 4 * events * (1 - events / n_rows) if rows.family.has_labels else min(n_rows, 4 * events)
        n_rows = min(n_rows, most_rows)
        is_extreme = (features == features.min(axis=0)) | (features == features.max(axis=0))
        of_tasks = ~self.varies_within_tasks[slopes]
        is_contrast = is_extreme.all(axis=0) | of_tasks
        is_flat, unlisted = np.zeros(len(slopes), dtype=bool), ~self._is_listed[slopes]
        are_read = np.count_nonzero(~is_contrast) <= _READ_COVARIATES
        # A treatment of whole tasks stays flat however many indicators describe their rows.
        for members, enough in (
            (of_tasks, _ROWS_PER_CONTRAST),
            (is_contrast, _ROWS_PER_CONTRAST),
            (~is_contrast, _ROWS_PER_READ_COVARIATE if are_read else _ROWS_PER_COVARIATE),
        ):
            count = np.count_nonzero(members & unlisted)
            is_flat |= members & unlisted & (n_rows >= count * (enough if count >= MANY else _FEWEST_ROWS))
        return is_flat

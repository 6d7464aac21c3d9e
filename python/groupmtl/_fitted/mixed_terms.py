"""The terms of the hierarchical model: the tasks' coefficients with their posterior, and each further
factor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from groupmtl._fitted.deviations import Deviations, Population
from groupmtl._fitted.task_coefficients import TaskCoefficients
from groupmtl._fitted.task_prior import TaskPrior
from groupmtl._fitted.term import BLOCK_SIZE, Cells, Doubt, Term
from groupmtl._input import Schema
from groupmtl._support.typing import Floats, Ints


@dataclass(frozen=True)
class MixedTasks(TaskCoefficients):
    """The tuples have an entry for each problem."""

    center: Floats
    units: Floats
    populations: tuple[Population, ...]
    deviations: tuple[Deviations, ...]
    priors: tuple[TaskPrior, ...]
    # By task and last for an unseen one, the variance of a row of precision 1: that by which its rows were
    # weighed, and its posterior mean. Ones where the family has no noise.
    noises: Floats
    expected_noises: Floats
    # What `coefficients` has beyond the posterior mean, on the columns that vary, so that under a curved link
    # it gives the mean of y. Empty under the identity link.
    corrections: tuple[Floats, ...]
    weight_kind: str
    log_evidence: float

    def fits(self, schema: Schema) -> bool:
        return super().fits(schema) and all(
            _fits(each, schema, 0, len(self.units)) for each in self.deviations
        )

    def centres(self, cells: Cells) -> Floats:
        margins = self.margins(cells)
        for out, each, corrections in zip(margins, self.deviations, self.corrections, strict=False):
            z = _by_cell(cells, _standardised(self, cells.features, each.columns))
            out -= (z * np.pad(corrections, ((0, 1), (0, 0)))[cells.task]).sum(axis=-1)
        return margins

    def unseen_variances(self, cells: Cells) -> Floats | None:
        return _unseen_variances(self, 0, cells)

    def doubt(self, cells: Cells) -> Doubt:
        doubt, z = _doubt(self, 0, cells), _by_cell(cells, _standardised(self, cells.features, slice(None)))
        doubt.loadings["population"] += stacked([z @ each.root.T for each in self.populations])
        return doubt

    def numbers_per_row(self, cells: Cells) -> int:
        return _numbers_per_row(self, cells)

    @property
    def has_posterior(self) -> bool:
        return True

    def errors(self) -> Floats:
        errors = np.empty_like(self.coefficients[:, :-1])
        origin = _standardised(self, np.zeros((1, len(self.center))), slice(None))[0]
        for out, population, deviations in zip(errors, self.populations, self.deviations, strict=True):
            columns = deviations.columns
            out[:] = np.linalg.norm(population.root, axis=0)
            out[:, columns] = deviations.errors(np.eye(len(columns)), population.root[:, columns].T)
            out *= self.units
            out[:, -1:] = deviations.errors(origin[None, columns], population.root @ origin)
        return errors


@dataclass(frozen=True)
class FactorEffects(Term):
    """x · (the deviation of the row's level)."""

    factor: int  # counted from the tasks, so the schema's first is 1
    center: Floats
    units: Floats
    deviations: tuple[Deviations, ...]  # for each problem

    def fits(self, schema: Schema) -> bool:
        return 0 < self.factor <= len(schema.factors) and all(
            _fits(each, schema, self.factor, len(self.units)) for each in self.deviations
        )

    def margins(self, cells: Cells) -> Floats:
        return cells.from_rows(
            self.row_margins(cells.features, cells.in_window(cells.observed.factors[self.factor - 1]))
        )

    def row_margins(self, features: Any, levels: Ints) -> Floats:
        """(n_problems, n_rows); zero for an unseen level."""
        margins, step = np.empty((len(self.deviations), len(levels))), 1 + BLOCK_SIZE // len(self.units)
        for out, each in zip(margins, self.deviations, strict=True):
            means = np.pad(each.means, ((0, 1), (0, 0)))
            for start in range(0, len(levels), step):
                rows = slice(start, start + step)
                z = (
                    _standardised(self, features[rows], each.columns)
                    if len(each.columns) > 1
                    else self.units[-1]
                )
                out[rows] = (z * means[np.minimum(levels[rows], len(each.means))]).sum(axis=1)
        return margins

    def slopes(self, feature: int) -> Floats:
        """(n_problems, n_levels + 1), in the user's units; zero for an unseen level."""
        slopes = [np.append(each.means @ (each.columns == feature), 0.0) for each in self.deviations]
        return np.array(slopes) * self.units[feature]

    def unseen_variances(self, cells: Cells) -> Floats | None:
        return _unseen_variances(self, self.factor, cells)

    def doubt(self, cells: Cells) -> Doubt:
        return _doubt(self, self.factor, cells)

    def numbers_per_row(self, cells: Cells) -> int:
        return _numbers_per_row(self, cells)


def sources_agree(terms: Sequence[Term]) -> bool:
    """Whether every loading has the length of its source. `load` asks."""
    tasks, others = terms[0], [term for term in terms if isinstance(term, FactorEffects)]
    if not isinstance(tasks, MixedTasks):
        return not others
    return [term.factor for term in others] == [*range(1, len(others) + 1)] and all(
        each.loadings.shape[2] == len(population.root)
        and all(
            parent.factor < len(factors)
            and parent.loadings.shape[2] == len(factors[parent.factor].columns)
            and parent.levels.max(initial=-1) < len(factors[parent.factor].means)
            for parent in each.parents
        )
        for population, *factors in zip(
            tasks.populations, tasks.deviations, *(term.deviations for term in others), strict=True
        )
        for each in factors
    )


def _n_levels(schema: Schema, factor: int) -> int:
    return len(schema.factors[factor - 1].levels if factor else schema.tasks)


def _fits(deviations: Deviations, schema: Schema, factor: int, n_columns: int) -> bool:
    return (
        len(deviations.means) == _n_levels(schema, factor)
        and set(deviations.columns) <= {*range(n_columns)}
        and all(0 <= each.factor <= len(schema.factors) for each in deviations.parents)
    )


def _standardised(term: MixedTasks | FactorEffects, rows: Any, columns: Ints | slice) -> Floats:
    rows = rows.toarray() if sparse.issparse(rows) else np.asarray(rows)
    return np.column_stack([rows - term.center, np.ones(len(rows))])[:, columns] * term.units[columns]


def _by_cell(cells: Cells, per_row: np.ndarray) -> np.ndarray:
    return cells.from_rows(per_row[None])[0]


def cell_levels(cells: Cells, factor: int) -> Ints:
    """They broadcast to the cells. Every unseen level has the number after the last known one."""
    if not factor:
        return cells.task
    codes = cells.in_window(cells.observed.factors[factor - 1])
    return _by_cell(cells, np.minimum(codes, _n_levels(cells.schema, factor)))


def stacked(by_problem: Sequence[Floats]) -> Floats:
    """Problems differ in their numbers of sources."""
    length = max(each.shape[-1] for each in by_problem)
    return np.array(
        [np.pad(each, [(0, 0)] * (each.ndim - 1) + [(0, length - each.shape[-1])]) for each in by_problem]
    )


def _unseen_variances(term: MixedTasks | FactorEffects, factor: int, cells: Cells) -> Floats | None:
    unseen = np.nonzero(
        np.broadcast_to(cell_levels(cells, factor), cells.shape) == _n_levels(cells.schema, factor)
    )
    if not len(unseen[0]):
        return None
    rows = unseen[0] if cells.observed.row is None else cells.observed.row[unseen[0]]
    variances, step = np.zeros((len(term.deviations), *cells.shape)), 1 + BLOCK_SIZE // len(term.units)
    for out, each in zip(variances, term.deviations, strict=True):
        blocks = (
            _standardised(term, cells.features[part], each.columns)
            for part in np.split(rows, range(step, len(rows), step))
        )
        out[unseen] = each.unseen_share * np.concatenate(
            [np.square(z @ each.prior_root).sum(axis=1) for z in blocks]
        )
    return variances


def _doubt(term: MixedTasks | FactorEffects, factor: int, cells: Cells) -> Doubt:
    found = [
        level_doubt(_by_cell(cells, _standardised(term, cells.features, each.columns)), each, factor, cells)
        for each in term.deviations
    ]
    loadings = {name: stacked([each[name] for _, each in found]) for name in found[0][1]}
    return Doubt(np.array([own for own, _ in found]), loadings)


def level_doubt(
    z: Floats, deviations: Deviations, factor: int, cells: Cells
) -> tuple[Floats, dict[str, Floats]]:
    level = cell_levels(cells, factor)
    is_known = level < len(deviations.means)
    level = np.where(is_known, level, 0)

    def through(stack: Floats) -> Floats:
        product = np.einsum("...q,...qr->...r", z, stack[level]) * is_known[..., None]
        return np.broadcast_to(product, (*cells.shape, stack.shape[2]))

    own = np.broadcast_to(~is_known * np.square(z @ deviations.prior_root).sum(axis=-1), cells.shape)
    loadings = {"population": through(deviations.loadings), f"factor {factor}": through(deviations.roots)}
    for parent in deviations.parents:
        # A row may put its level under another parent than the training rows did.
        loading, is_inside = (
            through(parent.loadings),
            parent.levels[level] == cell_levels(cells, parent.factor),
        )
        loadings[f"factor {parent.factor}"] = loading * is_inside[..., None]
        own = own + ~is_inside * np.square(loading).sum(axis=-1)
    return own, loadings


def _numbers_per_row(term: MixedTasks | FactorEffects, cells: Cells) -> int:
    q = max(len(each.columns) for each in term.deviations)
    width = max(len(term.units), *(each.loadings.shape[2] for each in term.deviations))
    return (q + width) * (len(cells.schema.tasks) if cells.crossed else q) * len(term.deviations)

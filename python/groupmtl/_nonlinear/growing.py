"""Which trees a model gets: several ensembles are grown on the same folds, and weighed by their forecasts.

Each grows beside the pilot, where it mends what that leaves, or beside the pilot's intercepts alone, where it
takes the place of the slopes and curves. The fit that follows has each row's out-of-fold trees as its offset.
So it learns the variances that the trees really leave, and a candidate's validation is not flattered by them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import joblib
import numpy as np
from scipy.optimize import minimize

from groupmtl._data import RowData
from groupmtl._data.features import as_compressed, is_compressed
from groupmtl._data.folds import assign_folds
from groupmtl._data.matching import fingerprints, number_points
from groupmtl._data.sampling import ByObservation
from groupmtl._families import Student
from groupmtl._fitted.trees import Forest, Trees
from groupmtl._hierarchy.fitting import Options
from groupmtl._input import Schema
from groupmtl._input.curves import feature_values
from groupmtl._nonlinear.ensembles import Fold, Grower, Standing
from groupmtl._nonlinear.extending import with_curves
from groupmtl._nonlinear.pilot import Pilot, learn_pilots
from groupmtl._nonlinear.tree_rows import TreeRows, choose_inputs, tree_margins
from groupmtl._support.native import core
from groupmtl._support.threads import run_jobs
from groupmtl._support.typing import Floats, Ints

# Trees are grown on a sample of the observations, because each fold copies their features: at most so many,
# and down to a third of that where the features would pass the second figure.
_MOST_OBSERVATIONS, _MOST_NUMBERS = 200_000, 2e7
_FEWEST_ROWS = 20  # fewer could not show that trees help
_PROBED_ROWS = 300  # they give a variance to about a tenth
# Up to this many rows, a pilot's curves and variances would flatter it on the rows that they were learned
# from. They are learned again on each fold, unless observations × features pass the second figure.
_FEW_ROWS, _FEW_NUMBERS = 300, 20_000
# Beyond so many rows boosting does as well as random trees, in far less room. Beside the intercepts alone, a
# third of them are enough for that.
_MOST_ROWS_OF_RANDOM = 3000
_ROWS_FOR_THREADS = 5000  # below them a step is over before threads have started
# Trees double in size after each step that gains. That takes this much log likelihood in all, and for each
# row.
_FEWEST_LEAVES, _MOST_LEAVES = 8, 128
_LEAST_GAIN, _LEAST_GAIN_EACH = 0.5, 2e-4
_MOST_STEPS, _PATIENCE = 100, 2
# Boosting is given up if ten more steps like the last would leave it this far behind, in log likelihood for
# each observation. It could then earn little weight.
_HOPELESS = 0.2
_RANDOM_TREES = (30, 150)  # over all the folds: on trial, and if they earn weight
_CAUTION = 1.0  # the standard errors by which the trees must improve on the pilot, or all are dropped
_LEAST_WEIGHT = 0.05  # which is worth the trees' room and time
_N_FOLDS = (10, 5)  # of few rows, and of more


@dataclass(frozen=True)
class _Ensemble:
    by_fold: list[Standing]
    forecasts: Floats
    loss: float


def grow_trees(
    plain: tuple[RowData, Schema],
    curved: tuple[RowData, Schema],
    options: Options,
    rng: np.random.RandomState,
) -> tuple[Trees, Floats] | None:
    """From the data without and with their curves: the term, and each observation's out-of-fold margins."""
    whole, schema = curved
    inputs, (n_rows, _) = choose_inputs(whole, schema), whole.features.matrix.shape
    most = np.clip(_MOST_NUMBERS / (1 + whole.n_features), _MOST_OBSERVATIONS / 3, _MOST_OBSERVATIONS)
    is_drawn = (rng.permutation(n_rows) < n_rows * most / len(whole.rows))[whole.rows]
    data = whole if is_drawn.all() else whole.reweighted(is_drawn)
    layout = TreeRows.of(data)
    if not len(inputs) or len(layout.rows) < _FEWEST_ROWS:
        return None
    is_small = len(layout.rows) <= _FEW_ROWS and len(data.rows) * plain[0].n_features <= _FEW_NUMBERS
    table, dealt = layout.read(inputs, data), _deal(data, layout, _N_FOLDS[not is_small], rng)
    folds = [
        Fold(layout, table, len(inputs.numbers), dealt != each, int(rng.randint(2**30)))
        for each in np.unique(dealt)
    ]
    if len(folds) < 2:
        return None
    if is_small and data is whole:
        masks = [each.is_training[layout.cells[0]] for each in folds]
        pilots = [learn_pilots(*with_curves(*plain, options, mask), options, mask) for mask in masks]
    else:
        pilots = [learn_pilots(data, schema, options)] * len(folds)
    found = [_Contest(data, folds, list(each)).run() for each in zip(*pilots, strict=True)]
    if not any(forests for forests, _ in found):
        return None
    trees = Trees(inputs, tuple(forests for forests, _ in found), np.zeros((len(found), len(inputs.factors))))
    margins = np.zeros((len(found), len(whole.rows)))
    margins[:, is_drawn] = [each for _, each in found]
    if data is not whole:
        margins[:, ~is_drawn] = tree_margins(trees, whole.reweighted(~is_drawn))
    probe = table[rng.permutation(len(table))[:_PROBED_ROWS]]
    return _with_level_variances(trees, probe, layout.n_outputs), margins


def _deal(data: RowData, layout: TreeRows, n_folds: int, rng: np.random.RandomState) -> Ints:
    """Each row's fold, within tasks. In a table of counts, the classes at one point stay together."""
    task = layout.ids[0]
    point: Ints = np.arange(len(task))
    if not isinstance(data.sampling, ByObservation):
        matrix = data.features.matrix
        hashes = fingerprints(as_compressed(matrix) if is_compressed(matrix) else matrix)
        point = number_points(task, [hashes[layout.rows], *layout.ids[1:]])
    firsts = np.unique(point, return_index=True)[1]
    if data.time_feature is None:
        dealt = assign_folds(task[firsts], n_folds, rng)
    else:
        # Folds are spans of time. Between its neighbours, trees would pass for knowing a row's drift.
        times = feature_values(data.features.matrix, data.time_feature)[layout.rows]
        order = np.argsort(times[firsts], kind="stable")
        dealt = assign_folds(task[firsts][order], n_folds, None)[np.argsort(order)]
    return np.where(dealt < 0, rng.randint(n_folds, size=len(dealt)), dealt)[point]


def _with_level_variances(trees: Trees, table: Floats, n_outputs: int) -> Trees:
    variances, n_ids = trees.level_variances.copy(), len(trees.inputs.factors)
    known = trees.moments(table, n_outputs)[0]
    for at in range(-n_ids, 0):
        hidden = table.copy()
        hidden[:, at] = np.nan
        variances[:, at] = np.square(trees.moments(hidden, n_outputs)[0] - known).mean(axis=(1, 2))
    return replace(trees, level_variances=variances)


class _Contest:
    """Of one problem."""

    def __init__(self, data: RowData, folds: list[Fold], pilots: list[Pilot]) -> None:
        self._folds, self._pilots, first = folds, pilots, pilots[0]
        self._held = [~each.is_training[each.layout.cells[0]] for each in folds]
        self._n_rows, self._has_time = len(folds[0].inputs), data.time_feature is not None
        self._family, self._targets = first.rows.family, first.rows.target * (not first.rows.family.has_units)
        if isinstance(self._family, Student):
            self._family = replace(self._family, scale=first.scale * float(np.sqrt(first.noise)))
        self._weights = np.ones(len(data.rows)) if data.weight is None else data.weight / data.weight.mean()
        self._unit = 1.0  # of the losses: for Gaussian rows, the pilot's mean squared error

    def run(self) -> tuple[tuple[Forest, ...], Floats]:
        """Each fold's forest, or none, and their out-of-fold margins."""
        growers = [Grower(*each) for each in zip(self._folds, self._pilots, strict=True)]
        if self._family.is_quadratic:
            self._unit = 2 * self._standing(growers).loss / len(self._weights)
            if not self._unit > (1e-10 * self._pilots[0].scale) ** 2:
                return (), np.zeros(len(self._weights))
        found = [self._standing(growers)]
        self._enter(growers, found, self._n_rows <= _MOST_ROWS_OF_RANDOM)
        # Where trees mend nothing, they would not replace the slopes either. In place of a trend in time they
        # would take any column that has moved with it.
        if self._weigh(found)[1:].any() and not self._has_time:
            growers = [
                Grower(fold, pilot.bare()) for fold, pilot in zip(self._folds, self._pilots, strict=True)
            ]
            self._enter(growers, found, self._n_rows <= _MOST_ROWS_OF_RANDOM / 3)
        weights = self._weigh(found)
        used = [(w, each) for w, each in zip(weights[1:], found[1:], strict=True) if w]
        if not (used and self._earn_place(found, weights)):
            return (), np.zeros(len(self._weights))
        forests = tuple(
            Forest.joined([tree.times(w) for w, each in used for tree in each.by_fold[at].trees])
            for at in range(len(self._folds))
        )
        return forests, np.sum([w * self._gathered([s.margins for s in each.by_fold]) for w, each in used], 0)

    def _enter(self, growers: list[Grower], found: list[_Ensemble], with_random: bool) -> None:
        found.append(self._boost(growers, found))
        if with_random:
            found.append(self._average(growers, found))
        found[1:] = [each for each in found[1:] if all(s.trees for s in each.by_fold)]

    def _boost(self, growers: list[Grower], rivals: list[_Ensemble]) -> _Ensemble:
        n_leaves = _FEWEST_LEAVES
        best, leader, idle = self._standing(growers), min(each.loss for each in rivals), 0
        for _ in range(_MOST_STEPS):
            self._each(growers, Grower.boost, n_leaves)
            now = self._standing(growers)
            gain = best.loss - now.loss
            best = now if gain > 0 else best
            idle = 0 if gain > _LEAST_GAIN + _LEAST_GAIN_EACH * len(self._weights) else idle + 1
            n_leaves = n_leaves if idle else min(2 * n_leaves, _MOST_LEAVES)
            if idle == _PATIENCE or not any(each.trees for each in best.by_fold):
                break
            if now.loss - 10 * gain > leader + _HOPELESS * len(self._weights):
                break
        return best

    def _average(self, growers: list[Grower], rivals: list[_Ensemble]) -> _Ensemble:
        self._each(growers, Grower.restart)
        first, most = (-(-each // len(growers)) for each in _RANDOM_TREES)
        self._each(growers, Grower.average, first, 0)
        if self._weigh([*rivals, self._standing(growers)])[-1]:
            self._each(growers, Grower.average, most - first, first)
        return self._standing(growers)

    def _each(self, growers: list[Grower], step: Callable[..., None], *arguments: Any) -> None:
        """Growers change in place, so they need threads."""
        with joblib.parallel_config("threading"):
            n_jobs = core.thread_limit() if len(self._weights) >= _ROWS_FOR_THREADS else 1
            run_jobs(step, [(each, *arguments) for each in growers], n_jobs)

    def _gathered(self, by_fold: list[Floats]) -> Floats:
        values = np.empty(len(self._weights))
        for held, own in zip(self._held, by_fold, strict=True):
            values[held] = own
        return values

    def _standing(self, growers: list[Grower]) -> _Ensemble:
        by_fold = [each.standing for each in growers]
        forecasts = self._gathered([each.forecasts for each in by_fold])
        return _Ensemble(by_fold, forecasts, float(self._losses(forecasts).sum()))

    def _losses(self, forecasts: Floats) -> Floats:
        """In log likelihood."""
        return self._weights * self._family.native().losses(forecasts, self._targets) / self._unit

    def _earn_place(self, found: list[_Ensemble], weights: Floats) -> bool:
        """The cells of one row err together."""
        blend = np.average([each.forecasts for each in found], axis=0, weights=weights)
        gains = np.bincount(
            self._folds[0].layout.cells[0], self._losses(found[0].forecasts) - self._losses(blend)
        )
        return bool(gains.sum() > _CAUTION * np.sqrt(len(gains)) * gains.std())

    def _weigh(self, found: list[_Ensemble]) -> Floats:
        """The blend of the forecasts with the least loss. The first is the pilot's."""
        table, start = np.array([each.forecasts for each in found]), np.eye(len(found))[0]
        weights = minimize(
            lambda w: self._losses(w @ table).sum() / np.sqrt(len(self._weights)),
            start,
            method="SLSQP",
            bounds=[(0, 1)] * len(found),
            constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        ).x
        return weights * (weights >= _LEAST_WEIGHT)

"""Trees grown together with a mixed model, on each fold's training rows.

Given the trees F, the model's effects integrate out, and leave the log evidence -(z - F)' P (z - F) / 2 of
its Gaussian sites z. Its slope in F is each site's precision times the residual that the posterior leaves. So
boosting on the evidence (Sigrist's GPBoost) is boosting on residuals, with a solve of the model now and then.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from groupmtl._fitted.trees import Forest
from groupmtl._nonlinear.learners import Booster, Sample, random_trees
from groupmtl._nonlinear.pilot import Pilot
from groupmtl._nonlinear.tree_rows import TreeRows
from groupmtl._support.typing import Floats

_ROUNDS = 10  # between solves. At a rate of a tenth they go most of the way to the residuals
_HELD_OUT = 1e-9  # the factor on the weight of a row that is only predicted
_LONGEST_STEP = 2.0  # under a curved link


class Standing(NamedTuple):
    """Of one fold, in the user's units."""

    forecasts: Floats  # of its held-out observations: the margin, less a target that has a unit
    margins: Floats  # the trees' part of those
    trees: tuple[Forest, ...]


@dataclass(frozen=True)
class Fold:
    layout: TreeRows
    inputs: Floats  # of all the rows
    n_numbers: int
    is_training: np.ndarray  # by row
    seed: int


class Grower:
    """One fold's trees, beside one pilot."""

    def __init__(self, fold: Fold, pilot: Pilot) -> None:
        self._fold, self._pilot, rows = fold, pilot, pilot.rows
        self._is_held = ~fold.is_training[fold.layout.cells[0]]
        self._engine = pilot.engine(replace(rows, weight=rows.weight * np.where(self._is_held, _HELD_OUT, 1)))
        self._trees: tuple[Forest, ...] = ()
        self._margins = np.zeros(len(rows.target))
        self._booster: Booster | None = None
        self._pulls: Floats  # both are tables of the training rows, from the last solve
        self._weights: Floats
        self.standing = self._solve()
        self._start = self._pulls, self._weights, self.standing

    def restart(self) -> None:
        self._trees, self._margins, self._booster = (), 0 * self._margins, None
        self._pulls, self._weights, self.standing = self._start

    def boost(self, n_leaves: int) -> None:
        self._booster = self._booster or Booster(self._sample())
        if trees := self._booster.grow(self._pulls, self._weights, _ROUNDS, n_leaves):
            self._add(Forest.joined(trees), 1.0)

    def average(self, n_trees: int, n_before: int) -> None:
        """Further random trees of what the pilot leaves."""
        trees = random_trees(self._sample(n_before), *self._start[:2], n_trees)
        self._add(Forest.joined(trees).times(1 / (n_trees + n_before)), n_before / (n_trees + n_before))

    def _sample(self, draw: int = 0) -> Sample:
        fold, longest = self._fold, np.inf if self._pilot.rows.family.has_units else _LONGEST_STEP
        return Sample(fold.inputs[fold.is_training], fold.n_numbers, longest, fold.seed + draw)

    def _add(self, forest: Forest, share_of_old: float) -> None:
        old = self._trees if share_of_old == 1 else [each.times(share_of_old) for each in self._trees]
        self._trees = (*old, forest.times(self._pilot.scale))
        self._margins = share_of_old * self._margins + forest.sums(self._fold.inputs)[self._fold.layout.cells]
        rows = self._pilot.rows
        self._engine.native.set_rows(rows.offset + self._margins, rows.precision)
        self.standing = self._solve()

    def _solve(self) -> Standing:
        pilot, fold, rows, held = self._pilot, self._fold, self._pilot.rows, self._is_held
        native = pilot.solve(self._engine).native
        (precisions, targets, _), effects = native.sites(), native.margins()
        forecasts = (effects + self._margins + rows.offset)[held]
        if rows.family.has_units:
            precisions = precisions / precisions[~held].mean()
            forecasts -= rows.target[held]
        else:
            forecasts = rows.family.averaged(forecasts, native.variances()[held])
        self._weights = fold.layout.table(precisions)[fold.is_training]
        self._pulls = self._weights * fold.layout.table(targets - effects)[fold.is_training]
        return Standing(pilot.scale * forecasts, pilot.scale * self._margins[held], self._trees)

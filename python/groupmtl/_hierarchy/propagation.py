"""Expectation propagation over rows that lie elsewhere.

A pass matches each row's site to the present posterior of its margin, and adds the sites up by task. The
prior is then learned from those sums, as from Gaussian rows, which gives the next posterior. Where that no
longer moves, the sites are stationary, so the evidence has the gradient that it has in memory. Only the
choice between priors differs: they are compared under the sites of the last one chosen, not each under its
own.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from groupmtl._data import PartitionedData
from groupmtl._data.pieces import Piece
from groupmtl._data.problem import Setting
from groupmtl._data.totals import Totals
from groupmtl._families import Family
from groupmtl._hierarchy.calibration import flattenings, left_out, shortfalls
from groupmtl._hierarchy.coordinates import Coordinates
from groupmtl._hierarchy.engine import Engine
from groupmtl._hierarchy.posterior import Posterior, averaged, explain, explain_roughly, means_of
from groupmtl._hierarchy.rows import Rows
from groupmtl._hierarchy.site_rows import Whitened
from groupmtl._hierarchy.structure import COUNT_SHAPES, SolveLimits, Structure
from groupmtl._hierarchy.variances import SHAPE_SPREAD
from groupmtl._solvers.ridge import solve_ridge
from groupmtl._support.native import core
from groupmtl._support.typing import Floats

# Rounds that learn the prior afresh. A choice between two priors that are equally good could swing for ever,
# so the rest keep the last one.
_LEARNING_ROUNDS, _MOST_ROUNDS = 12, 80
# In one round, the root mean square of a task's move in the margins, and the move of the log shape. A
# quadratic says little of these losses further out.
_LONGEST_MOVE = 1.5
_SHORTEST_STRIDE = 0.1
_LEAST_VARIANCE = 1e-6  # of a margin that a million rows fix; nothing finer counts as a move


class _Belief(NamedTuple):
    """Each task's standard coefficients have this mean, and the covariance root root'."""

    means: Floats
    roots: Floats

    @classmethod
    def of(cls, posterior: Posterior, is_classical: bool) -> "_Belief":
        """Maximum likelihood takes the population's effects as known, so their doubt is left out."""
        population, tasks = posterior.population, posterior.factors[0]
        n_tasks, (n_sources, side) = len(tasks.means), population.root.shape
        means, roots = np.tile(population.mean, (n_tasks, 1)), np.zeros((n_tasks, side, n_sources + side))
        means[:, tasks.columns] += tasks.means
        if not is_classical:
            roots[:, :, :n_sources] = population.root.T
            roots[:, tasks.columns, :n_sources] += tasks.loadings
        roots[:, tasks.columns, n_sources : n_sources + len(tasks.columns)] = tasks.roots
        return cls(means, _narrowed(roots))

    def toward(self, other: "_Belief", shares: Floats) -> "_Belief":
        if (shares == 1).all():
            return other
        parts = np.sqrt(1 - shares)[:, None, None] * self.roots, np.sqrt(shares)[:, None, None] * other.roots
        means = self.means + shares[:, None] * (other.means - self.means)
        return _Belief(means, _narrowed(np.concatenate(parts, axis=2)))


def _narrowed(roots: Floats) -> Floats:
    """Square roots of the same covariances."""
    return np.asarray(np.linalg.qr(roots.swapaxes(1, 2), mode="r")).swapaxes(1, 2)


class Propagation:
    """For one problem. `rows` stand for the sites under the present belief."""

    def __init__(
        self, data: PartitionedData, coordinates: Coordinates, index: int, family: Family, belief: _Belief
    ) -> None:
        self._data, self._index, self._family, self._belief = data, index, family, belief
        space, self._shape_stride, self._shape_move = coordinates.space, 1.0, 0.0
        self._source = data, coordinates, index
        # From standard coefficients to those that a piece takes.
        self._map = np.diag(space.multiplier)
        self._map[-1, :-1] = (data.origin - space.center) * space.multiplier[:-1]
        self._grams = self._map.T @ data.grams[:, :-1, :-1] @ self._map
        leverages = _leverage_grams(data, self._map)
        self._whitened = Whitened(self._grams, data.task_rows, data.n_events(index), leverages)
        self._match()

    @classmethod
    def begin(cls, data: PartitionedData, coordinates: Coordinates, index: int) -> "Propagation":
        """From a ridge, whose fit is safeguarded, under which the slopes add a variance of 1 to a margin."""
        space = coordinates.space
        problem = data.problems(Setting(bool(space.multiplier[-1]), True, True, intercept_penalty=1.0))[index]
        point = solve_ridge(problem, max(data.n_features, 1), None, 1e-3, 200).point
        means = (point[:-1] + point[-1]) * problem.space.multiplier
        family = data.family
        if family.shape:
            family = family.fitted_to(*data.errors(problem.space.to_user_units(point + point[-1])[None]))
            family = data.family.with_shape(
                min(family.shape, 1e3)
            )  # beyond it a score hardly shows the way back
        means /= np.where(space.multiplier != 0, space.multiplier, np.inf)
        return cls(data, coordinates, index, family, _Belief(means, np.zeros((*means.shape, 0))))

    @classmethod
    def on_part(
        cls,
        data: PartitionedData,
        coordinates: Coordinates,
        index: int,
        structure: Structure,
        whole: Posterior,
        tol: float,
    ) -> Posterior:
        """`explain_roughly`, for some or all of the rows behind `whole`, from which it starts."""
        is_classical, null_space = structure.treatment != "integrated", whole.population.null_space
        own = cls(data, coordinates, index, structure.family, _Belief.of(whole, is_classical))

        def step(_: int) -> tuple[Posterior, float]:
            return explain_roughly(own.rows, structure, null_space, tol), 0.0

        return own._settle(step, tol, is_classical)[0]

    def learn(
        self,
        learner: Callable[[Rows], tuple[Structure, Engine | None]],
        null_space: Floats,
        limits: SolveLimits,
        is_classical: bool,
    ) -> tuple[Structure, Posterior]:
        structure: Structure
        # The classical prior makes no choices, and is compared digit by digit.
        tol = limits.tol / (10 if is_classical else 1)

        def step(done: int) -> tuple[Posterior, float]:
            nonlocal structure
            engine = None
            if is_classical or done < _LEARNING_ROUNDS:
                structure, engine = learner(self.rows)
                structure = replace(structure, history=structure.history - self._constant)
            structure = replace(structure, family=self.rows.family)
            posterior = explain(self.rows, replace(structure, rivals=()), null_space, limits.tol, engine)
            move, cost = self._move_shape(is_classical)
            return replace(posterior, log_evidence=posterior.log_evidence - cost), move

        posterior, settled = self._settle(step, tol, is_classical)
        limits.converged &= settled
        rivals = [
            (
                weight,
                means_of(
                    self.on_part(*self._source, replace(rival, family=structure.family), posterior, tol)
                ),
            )
            for weight, rival in structure.rivals
        ]
        return structure, averaged(posterior, rivals)

    def _settle(
        self, step: Callable[[int], tuple[Posterior, float]], tol: float, is_classical: bool
    ) -> tuple[Posterior, bool]:
        """`step` gives the posterior under the present sites, and how far the shape has moved. Moves are in
        standard errors. All sites move at once, which can overshoot, and then the stride is halved."""
        counts, stride, last = self._data.task_rows, 1.0, np.inf
        for done in range(_MOST_ROUNDS):
            posterior, change = step(done)
            old, new = self._belief, _Belief.of(posterior, is_classical)
            moves = self._squares((new.means - old.means)[:, :, None])
            before, after = (
                self._squares(each.roots) + _LEAST_VARIANCE * counts + 1e-300 for each in (old, new)
            )
            squares = moves / after + np.square(1 - before / after)
            change = max(change, float(np.sqrt(np.average(squares, weights=counts > 0))))
            if change <= tol or done == _MOST_ROUNDS - 1:
                break
            stride = max(stride / 2, _SHORTEST_STRIDE) if change > last else min(1.2 * stride, 1.0)
            lengths, last = np.sqrt(moves / np.maximum(counts, 1e-300)), change
            self._belief = old.toward(new, np.minimum(stride, _LONGEST_MOVE / np.maximum(lengths, 1e-300)))
            self._match()
        evidence, corrections = posterior.log_evidence + self._constant, self._calibrate(posterior, new)
        return replace(posterior, log_evidence=evidence, corrections=corrections), change <= tol

    def _squares(self, roots: Floats) -> Floats:
        """Each task's summed variance of the margins."""
        return np.maximum(np.einsum("tij,tij->t", roots, self._grams @ roots), 0)

    def _marginals(self, belief: _Belief) -> Callable[[Piece], tuple[Floats, Floats]]:
        means, roots = belief.means @ self._map.T, self._map @ belief.roots
        return lambda piece: (piece.margins(means), piece.variances(roots))

    def _match(self) -> None:
        family, index, marginals = self._family, self._index, self._marginals(self._belief)

        def work(piece: Piece) -> Totals:
            precisions, gaps, heights, *shape = _sites(piece, family, index, *marginals(piece))
            sums = piece.grams(gaps, precisions / piece.weight, heights / piece.weight, 0 * gaps, 0 * gaps)
            sums.values[0, -2:] = shape  # they belong to no task
            return sums

        grams, columns = self._data.gram_sums(work)
        height, self._score, self._information = columns.sum(axis=1)
        hessians, pulls = self._map.T @ grams[:, :-1, :-1] @ self._map, grams[:, -1, :-1] @ self._map
        self.rows, lack = self._whitened.rows(family, self._belief.means, hessians, pulls)
        self._constant = float(height + lack)

    def _move_shape(self, is_classical: bool) -> tuple[float, float]:
        """One step of Fisher's scoring, for the next sites. Returns its length in standard errors, and what
        integrating the shape out takes off the log evidence."""
        if not self._family.shape:
            return 0.0, 0.0
        now, (lower, centre, upper) = np.log(self.rows.family.shape), np.log(COUNT_SHAPES)
        prior = 0.0 if is_classical else SHAPE_SPREAD**-2
        information = max(self._information + prior, 1e-300)
        move = np.clip((self._score - prior * (now - centre)) / information, -_LONGEST_MOVE, _LONGEST_MOVE)
        # The posterior lags a round behind the shape, so the step may overshoot.
        self._shape_stride *= 0.5 if move * self._shape_move < 0 else 1.2
        self._shape_stride, self._shape_move = min(self._shape_stride, 1.0), move
        best = np.clip(now + self._shape_stride * move, lower, upper)
        self._family = self._family.with_shape(np.exp(best))
        cost = (prior * (now - centre) ** 2 + np.log(information / prior)) / 2 if prior else 0.0
        return float(abs(best - now) * np.sqrt(information)), float(cost)

    def _calibrate(self, posterior: Posterior, belief: _Belief) -> Floats:
        """`calibrate`, in a pass for the slopes and one for the intercepts."""
        data, family, index, marginals = self._data, self.rows.family, self._index, self._marginals(belief)
        columns, corrections = posterior.factors[0].columns, np.zeros_like(belief.means)

        def for_slopes(piece: Piece) -> Totals:
            doubt = marginals(piece)
            precisions, gaps, *_ = _sites(piece, family, index, *doubt)
            return piece.totals(flattenings(family, *left_out(*doubt, precisions, gaps, piece.weight)))

        if family.has_labels and len(columns) > 1:
            shares = data.by_task(for_slopes) / np.maximum(data.task_rows, 1e-300)[:, None]
            corrections[:, columns[1:]] = shares * belief.means[:, columns[1:]]
        flattened = (belief.means + corrections) @ self._map.T

        def for_intercepts(piece: Piece) -> Totals:
            gaps, steepness = shortfalls(family, piece.margins(flattened), family.averaged(*marginals(piece)))
            return piece.totals(gaps * steepness, steepness)

        if self._map[-1, -1]:
            gaps, weights = data.by_task(for_intercepts).T
            corrections[:, -1] = gaps / np.maximum(weights, 1e-300)
        return corrections[:, columns]


def _sites(
    piece: Piece, family: Family, index: int, margins: Floats, variances: Floats
) -> tuple[Floats, Floats, Floats, float, float]:
    """The sites' precisions, their targets less the margins, and their logarithms at the margins; and the
    score and information of the log shape."""
    target = family.problem_targets(piece.target)[index]
    return core.matched_sites(family.native(), target, piece.weight, margins, variances)


def _leverage_grams(data: PartitionedData, to_piece: Floats) -> Callable[[Floats], Floats]:
    """`Rows.leverage_gram`. Every round asks for those of the same few bases."""
    known: dict[bytes, Floats] = {}

    def leverage_gram(basis: Floats) -> Floats:
        columns, n_tasks = to_piece @ basis, data.n_tasks

        def work(piece: Piece) -> Totals:
            return piece.grams(
                piece.target, piece.variances(np.broadcast_to(columns, (n_tasks, *columns.shape)))
            )

        if (key := basis.tobytes()) not in known:
            total = data.gram_sums(work)[0].sum(axis=0)[:-1, :-1]
            known[key] = columns.T @ total @ columns / data.task_rows.sum()
        return known[key]

    return leverage_gram

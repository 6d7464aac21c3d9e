"""Learns the variances and correlations of one design, under hyperpriors that the evidence sets.

Every log variance (the noise's, each varying coefficient's, and each shrunk shared coefficient's) is

    anchor + the level of its kind + a deviation of its own.

Levels have a wide normal prior. It matters only where the data say nothing, and keeps a variance off zero.
The deviations within a kind have a normal prior whose spread is learned: a narrow one shrinks the variances
together, and a wide one gives the coefficients heavy tails. cpp/mixed/level_prior.hpp has the correlations.
"""

import numpy as np

from groupmtl._hierarchy.columns import Ties
from groupmtl._hierarchy.engine import NO_SCALES, NOISE, SHAPE, Engine, Hyperprior, Solved
from groupmtl._hierarchy.structure import Likelihood, SolveLimits
from groupmtl._support.native import core
from groupmtl._support.typing import Floats

# The gain in log evidence for which a piece of structure is kept: a Bayes factor of 7.
WORTHWHILE = 2.0
# The tolerance, in standard errors, of every solve but the last. The evidence is then off by a twentieth.
ROUGH = 0.3

_LEVEL_SPREAD = 4.0  # a factor of 50 on a variance is one standard deviation
SHAPE_SPREAD = 2.0
_DEVIATION_SPREADS = np.geomspace(0.1, 3.0, 50)
_REACH = 25.0  # of a log variance below its anchor, which only exact fits meet
# On a link's scale an sd of 10 already makes every row certain, and quadrature fails beyond it.
_LARGEST_LINK_VARIANCE = 100.0
# Once correlations have gained much evidence, this share more decides nothing, and changes no prediction.
_LEAST_PROGRESS = 0.01
# Correlations that use up this share of the rows' degrees of freedom could drive a free noise to zero.
_MOST_SPENT = 0.2
# With more degrees of freedom than this share of the deviations', they learn those by heart, and understate
# their doubt. Under a curved link that spoils the predictions too.
_MOST_MEMORISED = 0.5


def _tolerance(gain: float, q: int) -> float:
    """For correlations between q columns that gain so much: looser as that grows, up to `ROUGH` in each."""
    return float(
        np.clip(np.sqrt(_LEAST_PROGRESS * max(gain, 0.0)) / 2, ROUGH, ROUGH * np.sqrt(q * (q - 1) / 2))
    )


class Variances:
    def __init__(
        self,
        engine: Engine,
        likelihood: Likelihood,
        shared: Ties,
        precisions: Floats,
        factors: list[Ties],
        limits: SolveLimits,
    ) -> None:
        """`precisions` are those of the shared columns without a learned variance."""
        self.engine, self._limits, self._fixed_precisions = engine, limits, precisions
        blocks = [shared, *factors]
        firsts = 2 + np.cumsum([0, *(len(each.labels) for each in blocks)])
        self._shared, *self.of_column = (
            np.where(each.of_column < 0, -1, first + each.of_column)
            for first, each in zip(firsts, blocks, strict=False)
        )
        self._labels = [
            (-1, NOISE),
            (-1, SHAPE),
            *((at, label) for at, each in enumerate(blocks) for label in each.labels),
        ]
        kinds = [
            (-1, NOISE),
            (-1, SHAPE),
            *((at, kind) for at, each in enumerate(blocks) for kind in each.kinds),
        ]
        self._kinds = np.unique(kinds, axis=0, return_inverse=True)[1].ravel()
        self._spreads = np.where(np.bincount(self._kinds) > 1, 1.0, 0.0)
        anchors = np.concatenate([each.anchors for each in blocks])
        largest = (
            np.maximum(anchors, 0) + _REACH
            if engine.rows.family.has_units
            else 0 * anchors + np.log(_LARGEST_LINK_VARIANCE)
        )
        self._anchors = np.append(likelihood.start, anchors)
        self._lower, self._upper = (
            np.append(likelihood.lower, anchors - _REACH),
            np.append(likelihood.upper, largest),
        )
        self._size = len(self._anchors)

        self._correlations = self._size + np.cumsum(
            [0, *(len(each) * (len(each) - 1) // 2 for each in self.of_column)]
        )
        self._correlation_spreads = np.zeros(len(factors))
        self._correlation_costs = np.zeros(len(factors))  # in log evidence
        self._correlation_tolerance = ROUGH
        self.values = np.append(self._anchors, np.zeros(self._correlations[-1] - self._size))
        self.task_scales = NO_SCALES
        self.history: list[float] = []  # of the last solve that moved; each has an objective of its own
        self.solved: Solved
        self.curvature = np.zeros((self._size, self._size))  # of the variances' log posterior

    @property
    def noise(self) -> float:
        return float(np.exp(self.values[NOISE]))

    @property
    def shared_precisions(self) -> Floats:
        return np.where(self._shared < 0, self._fixed_precisions, np.exp(-self.values[self._shared]))

    @property
    def is_correlated(self) -> bool:
        return bool(self._correlation_spreads.any())

    @property
    def fits_exactly(self) -> bool:
        """Whether the noise is all but gone, so that rounding errors are what is left of it."""
        return bool(self._lower[NOISE] < self._upper[NOISE] and self.values[NOISE] < self._lower[NOISE] + 3)

    def start_from(self, other: "Variances") -> None:
        known = dict(zip(other._labels, other.values, strict=False))
        self.values[: self._size] = [
            known.get(*each) for each in zip(self._labels, self.values, strict=False)
        ]

    def adopt_correlations(self, other: "Variances") -> None:
        """Fits the tasks' from those of a like fit, which spares the search for their spread."""
        own, theirs = (slice(*each._correlations[:2]) for each in (self, other))
        self.values[own] = other.values[theirs]
        self._correlation_spreads[0] = other._correlation_spreads[0]
        self._correlation_costs[0] = other._correlation_costs[0]
        self.fit(other._correlation_tolerance)

    def hold(self, parameters: np.ndarray, value: float) -> None:
        for each in (self.values, self._anchors, self._lower, self._upper):
            each[parameters] = value

    def evidence_correction(self) -> float:
        """What integrating the hyperparameters out adds to the log likelihood, by Laplace's method."""
        covariance, gaps = self._prior_covariance(), self.values[: self._size] - self._anchors
        volume = np.linalg.slogdet(np.eye(self._size) + covariance * self._fisher)[1]
        distance = gaps @ np.linalg.solve(covariance, gaps)
        return -float((distance + volume) / 2 + self._correlation_costs.sum())

    def log_evidence(self) -> float:
        return self.solved.log_likelihood + self.evidence_correction()

    def gains(self, factor: int) -> tuple[Floats, Floats]:
        """For each column of a factor: about how much log likelihood its variance adds to none, and the share
        of that variance that a mean level's rows resolve."""
        at = self.of_column[factor]
        shares = self.solved.determined[factor] / self.engine.rows.sizes[factor]
        return self.solved.gradient[at] + self._fisher[at] / 2, np.asarray(np.bincount(at, shares)[at], float)

    def fit(self, tol: float = ROUGH) -> None:
        """Moves the variances to their posterior mode, and any correlations with them."""
        precision = np.asarray(np.linalg.inv(self._prior_covariance()), float)
        self._solve(
            Hyperprior(self._anchors, precision, self._lower, self._upper), self._correlation_spreads, tol
        )
        is_free = self._lower < self._upper
        if self.solved.information.size:
            self.curvature = (self.solved.information + precision) * is_free * is_free[:, None]
        if not self.is_correlated:
            self._fisher = self._fisher_information() * is_free

    def fit_deviations(self, tol: float = ROUGH) -> None:
        """Sets the spread within each kind by the evidence of a Gaussian approximation, and fits again."""
        # A kind that lies far from its anchor, as where one term dwarfs the others, takes the anchor along.
        gaps = np.bincount(self._kinds, self.values[: self._size] - self._anchors) / np.bincount(self._kinds)
        self._anchors = (
            self._anchors + (gaps - np.clip(gaps, -2 * _LEVEL_SPREAD, 2 * _LEVEL_SPREAD))[self._kinds]
        )
        for kind in np.flatnonzero(self._spreads).tolist():
            self._spreads[kind] = _DEVIATION_SPREADS[self._foreseen_evidence(kind, self._anchors).argmax()]
        self.fit(tol)

    def gain_from(self, shared: Ties, factors: list[Ties]) -> float:
        """About how much log evidence these anchors would add."""
        anchors = np.concatenate([self._anchors[:2], *(each.anchors for each in (shared, *factors))])
        return sum(
            self._foreseen_evidence(kind, anchors).max() - self._foreseen_evidence(kind, self._anchors).max()
            for kind in np.flatnonzero(self._spreads).tolist()
        )

    def _foreseen_evidence(self, kind: int, anchors: Floats) -> Floats:
        """For each spread of the deviations, up to a constant. The likelihood of each log variance is taken
        to be normal, and the kind's level to be at its best."""
        members, squares = np.flatnonzero(self._kinds == kind), np.square(_DEVIATION_SPREADS)[:, None]
        information, gaps = self._fisher[members], self.values[members] - anchors[members]
        gradient, growth = self.solved.gradient[members], 1 + squares * information
        level = ((gradient + information * gaps) / growth).sum(axis=1) / (
            (information / growth).sum(axis=1) + _LEVEL_SPREAD**-2
        )
        gaps = gaps - level[:, None]
        fitted = (squares * np.square(gradient) - gaps * (2 * gradient + information * gaps)) / growth
        evidence = ((fitted - np.log(growth)).sum(axis=1) - np.square(level / _LEVEL_SPREAD)) / 2
        return evidence - np.square(np.log(_DEVIATION_SPREADS))  # spreads near 1 are the usual ones

    def fit_correlations(self, factor: int, dependence: float = 1.0) -> float:
        """Doubles the spread of the correlations' prior while the evidence rises. Returns the gain, if kept.

        The variances are held meanwhile. Their estimates are valid whatever the correlations, whereas at the
        joint mode they swell to fit the noise in q² entries. They are freed once the gain exceeds what q idle
        parameters would add. If `dependence` levels count as one, idle parameters add that much more.
        """
        q, at = len(self.of_column[factor]), slice(*self._correlations[factor : factor + 2])
        if q < 2:
            return 0.0
        held = Hyperprior.flat(self.values[: self._size], self.values[: self._size])
        ladder, alone = 0.5 / np.sqrt(q) * 2.0 ** np.arange(6), np.eye(len(self.of_column))[factor]
        kept = self.values, self.solved, self.history, 0.0, 0.0
        self._solve(held, ladder[0] * alone, ROUGH, max_iter=0)
        start = best = self.solved.log_likelihood

        # The gradient and information at zero foretell each spread's evidence well enough to give up early.
        growth = 1 + np.square(ladder)[:, None] * self.solved.correlation_information[factor]
        if not self.engine.rows.family.has_units:
            is_safe = (1 - 1 / growth).sum(axis=1) < _MOST_MEMORISED * self.solved.determined[factor].sum()
            is_safe[0] = True
            ladder, growth = ladder[is_safe], growth[is_safe]
        fitted = np.square(np.outer(ladder, self.solved.gradient[at])) / growth
        foretold = (fitted - dependence * np.log(growth)).sum(axis=1) / 2
        for spread in ladder[max(foretold.argmax() - 1, 0) :] if foretold.max() > WORTHWHILE / 2 else ():
            self._solve(held, spread * alone, _tolerance(best - start or foretold.max(), q))
            volume = dependence * np.log1p(spread**2 * self.solved.correlation_information[factor]).sum()
            cost = (self.values[at] @ self.values[at] / spread**2 + volume) / 2
            if self.solved.log_likelihood - cost < best:
                break
            last, best = best, self.solved.log_likelihood - cost
            if best > start + WORTHWHILE:
                kept = self.values, self.solved, self.history, spread, cost
            if best - last < _LEAST_PROGRESS * (best - start):
                break
        self.values, self.solved, self.history = kept[:3]
        self._correlation_spreads[factor], self._correlation_costs[factor] = kept[3:]
        if best > start + dependence * q / 2 + WORTHWHILE and self._leave_room(factor):
            self._correlation_tolerance = _tolerance(best - start, q)
            self.fit(self._correlation_tolerance)
        else:
            self._solve(held, 0 * alone, ROUGH, max_iter=0)
        return best - start if best > start + WORTHWHILE else 0.0

    def _leave_room(self, factor: int) -> bool:
        """Whether the correlations leave enough degrees of freedom to free the variances beside them."""
        rows, information = self.engine.rows, self.solved.correlation_information[factor]
        spent = np.sum(1 - 1 / (1 + self._correlation_spreads[factor] ** 2 * information))
        if not rows.family.has_units:
            return rows.sizes[factor] > len(self.of_column[factor])  # or else they swell to their bound
        return not rows.learns_noise or spent < _MOST_SPENT * rows.weight.sum()

    def _solve(
        self, hyperprior: Hyperprior, spreads: Floats, tol: float, max_iter: int | None = None
    ) -> None:
        priors = [
            core.scaled_prior(columns, first, spread, NO_SCALES if factor else self.task_scales)
            for factor, (columns, first, spread) in enumerate(
                zip(self.of_column, self._correlations, spreads, strict=False)
            )
        ]
        steps = self._limits.max_iter if max_iter is None else max_iter
        self.solved = self.engine.learn(
            priors, self._shared, self._fixed_precisions, self.values, hyperprior, tol, steps
        )
        self.values = self.solved.parameters
        if max_iter is None:
            self._limits.note(self.solved)
        if len(self.solved.history) > 1 or not self.history:
            self.history = self.solved.history

    def _prior_covariance(self) -> Floats:
        covariance = np.diag(self._spreads[self._kinds] ** 2)
        covariance += _LEVEL_SPREAD**2 * (self._kinds == self._kinds[:, None])
        covariance[SHAPE, SHAPE] = SHAPE_SPREAD**2
        return covariance

    def _fisher_information(self) -> Floats:
        """Of each log variance: half the sum of the squared shares that the rows resolve."""
        root, learned = self.engine.native.shared()[1], self._shared >= 0
        shares = 1 - self.shared_precisions * np.square(root).sum(axis=0)
        at = np.concatenate([self._shared[learned], *self.of_column])
        squares = np.concatenate([np.square(shares[learned]), *self.solved.determined_squares])
        fisher = np.bincount(at, squares, self._size) / 2
        if self.solved.information.size and not self.engine.rows.are_sites:
            fisher[:2] = np.maximum(np.diag(self.solved.information)[:2], 0)
        return fisher

"""Learns the variances and correlations of the prior, under hyperpriors that the evidence sets.

Every log variance (the noise's, each varying coefficient's, and each entry of the mean's) is

    anchor + the level of its kind + a deviation of its own.

Levels have a wide normal prior. It matters only where the data say nothing, and keeps a variance off zero.
The deviations within a kind have a normal prior whose spread is learned, which shrinks them together.
Correlations are exp(S) scaled to a unit diagonal, with a normal prior on the off-diagonal entries of S. A
small spread shrinks toward the diagonal prior, and a large one lets the covariance fall to a low rank.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, minimize

from groupmtl._hierarchy.marginal import Belief, Prior
from groupmtl._hierarchy.tasks import Tasks
from groupmtl._support.typing import Floats, Ints

NOISE, OFFSETS, SLOPES, MEANS, FLAT = range(5)  # the kinds of variance
LEAST_NOISE = 1e-9  # of the target's variance; sums of squares hold too few digits for less
WORTHWHILE = 2.0  # the gain in log evidence for which a piece of structure is kept

_LEVEL_SPREAD = 4.0
_DEVIATION_SPREADS = np.geomspace(0.1, 3.0, 50)
_ROUGH = 0.1  # the tolerance, in standard errors, of every solve but the last
_FINEST = 1e-3  # beyond this a line search follows rounding errors
_LARGEST_EXPONENT = 15.0
# With the usual memory of ten steps, a solve for a low-rank prior magnifies rounding errors a billionfold.
_LBFGS = {"maxcor": 64, "maxls": 10, "ftol": 0.0}


@dataclass(frozen=True)
class Frame:
    """The coordinates in which the prior starts out diagonal, and the sizes expected in them."""

    basis: Floats  # (q, q), for the deviations
    mean: Belief  # the mean's prior, before its columns are rescaled
    inherited: Floats
    kinds: Ints  # of the noise, the q varying coordinates and the columns of the mean's spread
    anchors: Floats  # their expected log variances
    least_noise: float


@dataclass
class Effort:
    """The limits of every solve in a fit, and a record of the longest."""

    tol: float
    max_iter: int
    on_step: Callable[[], object]
    longest: int = 0


class Covariance:
    """The hyperparameters of one prior, as a vector: levels, deviations, then the upper triangle of S."""

    def __init__(self, tasks: Tasks, frame: Frame, effort: Effort) -> None:
        self.tasks, self.frame, self.effort = tasks, frame, effort
        self.task_noise = self.task_scale = np.ones(len(tasks.counts))  # relative to the common ones
        self.history: list[float] = []  # of the last solve that moved; each has an objective of its own
        self._q = len(frame.basis)
        self._upper = np.triu_indices(self._q, 1)
        self._deviations = slice(FLAT + 1, FLAT + 1 + len(frame.kinds))
        self._correlations = slice(self._deviations.stop, None)
        self._values = np.zeros(self._deviations.stop + len(self._upper[0]))
        self._spreads = np.zeros_like(self._values)  # of each value's prior; zero holds it at zero
        self._spreads[:FLAT] = _LEVEL_SPREAD * np.isin(np.arange(FLAT), frame.kinds)
        self._spreads[NOISE] *= not tasks.known_noise
        self._reach = np.full(len(self._values), 12.0)
        self._reach[: FLAT + 1] = 20.0
        self._reach[NOISE] = max(frame.anchors[0] - np.log(frame.least_noise), 1e-3)
        tasks.settle(self.prior())
        self._evaluate(self._values)

    @property
    def noise(self) -> float:
        return float(np.exp(self._log_variances(self._values)[0]))

    @property
    def noise_freedom(self) -> float:
        """The degrees of freedom behind the estimate of the noise."""
        return 2 * float(self._information[NOISE])

    @property
    def correlated(self) -> bool:
        return bool(self._spreads[self._correlations].any())

    def prior(self) -> Prior:
        return self._prior(self._values, self._correlation_root(self._values)[0])

    def log_evidence(self) -> float:
        """With the hyperparameters integrated out, by Laplace's method on the diagonal Fisher information."""
        objective = self._objective(self._values)[0]
        information = np.append(self._information[: self._deviations.stop], self._turned_information)
        return -objective - 0.5 * float(np.log1p(information * np.square(self._spreads)).sum())

    def fit(self, tol: float = _ROUGH) -> None:
        """Moves the variances to their posterior mode, and any correlations with them."""
        for _ in range(6):
            self._descend(self._spreads > 0, tol)
            if not self.tasks.settle(self.prior()):
                break

    def fit_deviations(self, tol: float = _ROUGH) -> None:
        """Sets the spread within each kind by the evidence of a Gaussian approximation, and fits again."""
        at = self._deviations
        for kind in (SLOPES, MEANS):
            members = self.frame.kinds == kind
            if members.sum() > 1:
                information = self._information[at][members]
                pull = self._gradient[at][members] + information * self._values[at][members]
                squares = np.square(_DEVIATION_SPREADS)[:, None]
                growth = 1 + squares * information
                evidence = (squares * np.square(pull) / growth - np.log(growth)).sum(axis=1)
                evidence -= 2 * np.square(np.log(_DEVIATION_SPREADS))  # spreads near 1 are the usual ones
                self._spreads[at][members] = _DEVIATION_SPREADS[evidence.argmax()]
        self.fit(tol)

    def fit_correlations(self) -> None:
        """Doubles the spread of S while the evidence rises, and keeps it if the gain is worthwhile.

        The variances are held meanwhile. Their estimates are valid whatever the correlations, whereas at
        the joint mode they swell to fit the noise in q² entries. Only overwhelming evidence frees them.
        """
        if self._q < 2:
            return
        at = self._correlations
        movable = np.zeros(len(self._values), dtype=bool)
        movable[at] = True
        start = best = self.log_evidence()
        kept = self._values, 0.0, self.history
        for spread in 0.5 / np.sqrt(self._q) * 2.0 ** np.arange(6):
            self._spreads[at] = spread
            self._descend(movable, _ROUGH)
            evidence = self.log_evidence()
            if evidence < best:
                break
            best = evidence
            if evidence > start + WORTHWHILE:
                kept = self._values, spread, self.history
        self._values, self._spreads[at], self.history = kept
        if best > start + 2 * self._q + WORTHWHILE:
            self.fit()
        elif self.correlated and self.tasks.settle(self.prior()):
            self._descend(movable, _ROUGH)
            self.tasks.settle(self.prior())

    def _descend(self, movable: np.ndarray, tol: float) -> None:
        """L-BFGS in units of standard errors, in which the Hessian is near the identity."""
        start, reach = self._values, self._reach[movable]
        history: list[float] = []
        unit = (self._information[movable] + self._spreads[movable] ** -2 + 0.5) ** -0.5

        def moved(step: Floats) -> Floats:
            values = start.copy()
            values[movable] += unit * step
            return values

        def objective(step: Floats) -> tuple[float, Floats]:
            value, gradient = self._objective(moved(step))
            if not history:
                history.append(value)
            return value, unit * gradient[movable]

        if not movable.any():
            self.history = [self._objective(start)[0]]
            return
        result = minimize(
            objective,
            np.zeros(len(unit)),
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds((-reach - start[movable]) / unit, (reach - start[movable]) / unit),
            callback=lambda intermediate_result: history.append(intermediate_result.fun),
            options={"gtol": max(tol, _FINEST), "maxiter": self.effort.max_iter, **_LBFGS},
        )
        if result.nit or not self.history:
            self.history = history
        self._values = moved(result.x)
        self.effort.longest = max(self.effort.longest, result.nit)

    def _objective(self, values: Floats) -> tuple[float, Floats]:
        """The negative log posterior of the hyperparameters, and its gradient."""
        log_evidence = self._evaluate(values)
        pull = values / np.square(np.where(self._spreads > 0, self._spreads, np.inf))
        return 0.5 * float(pull @ values) - log_evidence, pull - self._gradient

    def _evaluate(self, values: Floats) -> float:
        """The restricted log likelihood. Leaves its gradient and Fisher information behind.

        With correlations, only that of S is renewed, and in the eigenbasis of S, where it is nearly diagonal.
        """
        self.effort.on_step()
        root, exponents, axes = self._correlation_root(values)
        marginal = self.tasks.marginal(self._prior(values, root))
        scores = marginal.scores()
        slopes = ((root @ scores.covariance) * (root / np.exp(exponents))).sum(axis=1)
        slopes *= np.square(axes) @ np.exp(exponents)
        # In the eigenbasis of S, the derivative of exp multiplies entry (i, j) by sinh(h) / h, once whitened.
        half_gaps = np.maximum(np.abs(exponents - exponents[:, None]) / 2, 1e-12)
        stretch = np.sinh(half_gaps) / half_gaps
        # The second term undoes the change of the diagonal, which is scaled back to 1.
        turn = 2 * axes @ ((scores.covariance - (root.T * slopes) @ root) * stretch) @ axes.T
        self._gradient = self._spread_out(np.concatenate([[scores.noise], slopes, scores.mean]), turn)
        entries = scores.covariance_information
        self._turned_information = (entries * np.square(stretch))[self._upper]
        if not exponents.any():
            variances = np.concatenate(
                [[scores.noise_information], np.diag(entries) / 4, scores.mean_information]
            )
            self._information = self._spread_out(variances, entries)
        return marginal.log_evidence

    def _spread_out(self, per_variance: Floats, per_entry: Floats) -> Floats:
        levels = np.bincount(self.frame.kinds, per_variance, FLAT + 1)
        return np.concatenate([levels, per_variance, per_entry[self._upper]])

    def _log_variances(self, values: Floats) -> Floats:
        return self.frame.anchors + values[self.frame.kinds] + values[self._deviations]

    def _correlation_root(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        """A root of the correlation matrix, with the eigenvalues and eigenvectors of S."""
        if not values[self._correlations].any():
            return np.eye(self._q), np.zeros(self._q), np.eye(self._q)
        logarithm = np.zeros((self._q, self._q))
        logarithm[self._upper] = values[self._correlations]
        exponents, axes = np.linalg.eigh(logarithm, "U")
        exponents = np.clip(exponents, -_LARGEST_EXPONENT, _LARGEST_EXPONENT)
        root = axes * np.exp(exponents / 2)
        return root / np.linalg.norm(root, axis=1, keepdims=True), exponents, axes

    def _prior(self, values: Floats, root: Floats) -> Prior:
        sizes = np.exp(self._log_variances(values) / 2)
        return Prior(
            factor=self.frame.basis @ (sizes[1 : self._q + 1, None] * root),
            mean=Belief(self.frame.mean.centre, self.frame.mean.spread * sizes[self._q + 1 :]),
            noise=sizes[0] ** 2 * self.task_noise,
            scale=self.task_scale,
            inherited=self.frame.inherited,
        )

"""A loss whose rows lie elsewhere, minimised by Newton's method around any solver of least squares.

One pass gives the quadratic Q that has the loss L's value, gradient g and Hessian H at x. The solver
minimises Q + P, for its own penalty P, and so proposes a step d. If P is convex, then for 0 ≤ t ≤ 1

    P(x + t d) - P(x) ≤ -t (g'd + d'Hd),

so the objective falls wherever L(x + t d) - L(x) - t (g'd + d'Hd) is negative. The safeguard therefore needs
no value of P, and serves every model. Whatever P is, a point that proposes no step is stationary for L + P.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from groupmtl._data.problem import Problem, Solution
from groupmtl._support.native import core
from groupmtl._support.typing import Floats

_MOST_ROUNDS = 60
# A solver that stops at its limit gets this many rounds, which are enough for Newton's method itself.
_UNSOLVED_ROUNDS = 8
_SUFFICIENT = 0.1  # of d'Hd: a whole step gains a half where Q is exact
# Tried in one pass, where a whole step fails. The shortest serves a rate of a million times the pooled one.
_SHARES = np.ldexp(np.ones(20), -np.arange(1, 21))
# A step in the margins leaves an error of about its square, so no finer one need be taken.
_FINEST_REACH = 1e-4
# A step that gains more than this share of the loss is never the last, unless it is short for every task.
_LARGEST_NEGLECT = 1e-5
_JITTER = 1e-10  # makes a Hessian with a unit diagonal invertible


@dataclass(frozen=True)
class Expansion:
    """Each task's loss to second order, in the coefficients that a term takes."""

    coef: Floats
    losses: Floats
    surplus: Floats  # of the Gram matrices' losses over those
    gradient: Floats
    grams: Floats

    @classmethod
    def of(cls, coef: Floats, grams: Floats, losses: Floats) -> "Expansion":
        """`grams` are those of `Piece.expansion`, and are overwritten.

        Solvers measure their tolerance against the objective, so the quadratic gets the loss's own value,
        unless that would take its minimum below zero, which no sum of squares does.
        """
        hessians, gradient = grams[:, :-1, :-1], -grams[:, :-1, -1]
        units = np.sqrt(np.maximum(np.einsum("tii->ti", hessians), 1e-200))
        scaled = hessians / units[:, None] / units[:, :, None] + _JITTER * np.eye(coef.shape[1])
        pulls = gradient / units
        fall = np.einsum("ti,ti->t", pulls, np.linalg.solve(scaled, pulls[..., None])[..., 0])
        doubled, moved = np.maximum(2 * losses, fall), np.einsum("tij,tj->ti", hessians, coef)
        grams[:, :-1, -1] = grams[:, -1, :-1] = moved - gradient
        grams[:, -1, -1] = doubled + np.einsum("ti,ti->t", coef, moved - 2 * gradient)
        return cls(coef, losses, doubled / 2 - losses, gradient, grams)

    def bends(self, step: Floats) -> Floats:
        """Each task's d'Hd."""
        return np.einsum("ti,ti->t", step, np.einsum("tij,tj->ti", self.grams[:, :-1, :-1], step))


class Loss(Protocol):
    """One problem's, on one data set."""

    @property
    def latest(self) -> Expansion:
        """Where the last minimisation ended, and the next begins."""

    def move_to(self, expansion: Expansion) -> None: ...

    def expansion(self, coef: Floats) -> Expansion: ...

    def along(self, coef: Floats, step: Floats, shares: Floats) -> Floats:
        """(n_tasks, n_shares): the losses at these shares of the step."""


@dataclass(frozen=True)
class ExpandedProblem(Problem):
    """It has no `native`: a solver gets its quadratics from `minimised`."""

    loss: Loss
    center: Floats  # that of its space, from the data's origin

    def _coef(self, point: Floats) -> Floats:
        coef = (point[:-1] + self.shared * point[-1]) * self.space.multiplier
        coef[:, -1] -= coef[:, :-1] @ self.center
        return coef

    def _quadratic(self, expansion: Expansion) -> Problem:
        arrays = self.shared, self.shared_ridge, self.task_weight, self.offset_ridge
        native = core.Problem(core.gram_term(expansion.grams), self.center, self.space.multiplier, *arrays)
        fields: dict[str, Any] = {name: getattr(self, name) for name in Problem.__dataclass_fields__}
        fields["native"] = native
        return Problem(**fields)

    def near(self, point: Floats) -> Problem:
        return self._quadratic(self.loss.expansion(self._coef(point)))

    def move_to(self, point: Floats) -> None:
        """The next minimisation begins here."""
        self.loss.move_to(self.loss.expansion(self._coef(point)))

    def minimised(
        self, solve: Callable[[Problem, Solution | None], Solution], start: Solution | None, reach: float
    ) -> Solution:
        reach, weight, solution, n_iter = max(reach, _FINEST_REACH), self.task_weight, start, 0
        for done in range(1, _MOST_ROUNDS + 1):
            here = self.loss.latest
            solution = solve(self._quadratic(here), solution)
            step, n_iter = self._coef(solution.point) - here.coef, n_iter + solution.n_iter
            bends = here.bends(step)
            is_short = (bends <= reach**2 * here.grams[:, -2, -2]).all()
            is_idle = weight @ bends / 2 <= min(reach**2, _LARGEST_NEGLECT) * (weight @ here.losses)
            if (settled := bool(is_short or is_idle)) or (
                done >= _UNSOLVED_ROUNDS and not solution.converged
            ):
                break
            self.loss.move_to(self._stepped(here, step, float(weight @ bends)))
        assert solution is not None
        history = solution.history - weight @ here.surplus
        return replace(solution, history=history, converged=solution.converged and settled, n_iter=n_iter)

    def _stepped(self, here: Expansion, step: Floats, bend: float) -> Expansion:
        weight = self.task_weight
        promise = weight @ np.einsum("ti,ti->t", here.gradient, step) + bend
        whole = self.loss.expansion(here.coef + step)
        if weight @ (whole.losses - here.losses) - promise <= -_SUFFICIENT * bend:
            return whole
        bounds = weight @ self.loss.along(here.coef, step, _SHARES) - _SHARES * promise
        return self.loss.expansion(here.coef + _SHARES[np.nanargmin(bounds)] * step)
